//! A server that hangs, or comes back as another.

use std::fs::File;

use rustix::process::Signal;
use serde_json::json;

use super::{Browser, ENTER, open};
use crate::site::{COPY, Owned, Site, assert_says, free_port, wait_for};

#[test]
fn a_frozen_server_is_reported_while_its_request_still_waits() {
    let site = Site::new(COPY);
    let (server, browser) = open(&site, "overview");
    browser.wait_text("Nothing needs attention");
    // An answer that was under way may end the first warning at once, so the page is noted as it is then.
    browser.evaluate(
        "new MutationObserver(() => window.warned ??= [document.body.innerText, document.title, document.querySelector('header .good')])
            .observe(document.querySelector('#offline'), { childList: true })",
    );
    server.signal(Signal::STOP);
    // The browser's own clock runs ahead by six seconds and stops, so the load of the machine does not matter.
    browser.devtools("Emulation.setVirtualTimePolicy", json!({ "policy": "advance", "budget": 6000 }));
    wait_for("the warning", || browser.evaluate("window.warned").is_array());
    let warned = browser.evaluate("window.warned");
    assert_says(warned[0].as_str().unwrap(), "The server does not answer. The last contact was at ");
    assert_says(warned[0].as_str().unwrap(), "app unknown");
    assert_eq!([&warned[1], &warned[2]], [&json!("(unknown) Overview of app - Millrace"), &json!(null)]);
    server.signal(Signal::CONT);
    assert_says(&browser.wait_gone("The server does not answer"), "app running");
}

#[test]
fn a_server_that_comes_back_with_a_new_token_asks_for_it() {
    let site = Site::new(COPY);
    let address = format!("127.0.0.1:{}", free_port());
    let start = |token: &str| {
        let mut command = site.command(&format!("run app.yaml --listen {address}"));
        let server = Owned(
            command.env("MILLRACE_TOKEN", token).stderr(File::create(site.path("log")).unwrap()).spawn().unwrap(),
        );
        wait_for("the API", || site.read("log").contains("the console is at"));
        server
    };
    let first = start("first");
    let browser = Browser::open(&format!("http://{address}/"));
    browser.fill("Token", &format!("first{ENTER}"));
    browser.wait_text("Nothing needs attention");
    drop(first);
    browser.wait_text("The server does not answer");
    let _second = start("second");
    assert!(!browser.wait_text("Sign in").contains("does not answer"));
    browser.fill("Token", &format!("second{ENTER}"));
    browser.wait_text("Nothing needs attention");
}
