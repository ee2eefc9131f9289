//! Chromium, driven through WebDriver. It acts by keyboard alone.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};

use crate::site::{Owned, free_port, squeezed, wait_for};

pub(crate) const ENTER: &str = "\u{e007}";
const TAB: &str = "\u{e004}";
/// More than any page of the tests has controls.
const MAX_TABS: usize = 200;

pub(crate) struct Browser {
    agent: ureq::Agent,
    session: String,
    _driver: Owned,
}

impl Browser {
    pub(crate) fn open(address: &str) -> Self {
        let port = free_port();
        let driver = Command::new("chromedriver").arg(format!("--port={port}")).stdout(Stdio::null()).spawn().unwrap();
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut browser = Self { agent, session: format!("http://127.0.0.1:{port}/session"), _driver: Owned(driver) };
        wait_for("chromedriver", || browser.agent.get(format!("http://127.0.0.1:{port}/status")).call().is_ok());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,1000",
        ];
        // It does not start as root otherwise.
        arguments.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wishes =
            json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let session = browser.send("", json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.send("/url", json!({ "url": address }));
        browser
    }

    #[track_caller]
    pub(crate) fn send(&self, command: &str, body: Value) -> Value {
        let mut reply = self.agent.post(format!("{}{command}", self.session)).send(body.to_string()).unwrap();
        let mut answer: Value = reply.body_mut().read_to_string().unwrap().parse().unwrap();
        assert!(reply.status().is_success(), "{command} {body}: {answer}");
        answer["value"].take()
    }

    #[track_caller]
    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until the page shows this, and returns all that it shows.
    #[track_caller]
    pub(crate) fn wait_text(&self, part: &str) -> String {
        let mut shown = String::new();
        wait_for(part, || {
            let now = squeezed(self.evaluate("document.body.innerText").as_str().unwrap());
            if now != shown {
                // A test shows its output only if it fails.
                println!("The page shows:\n{now}");
            }
            shown = now;
            shown.contains(part)
        });
        shown
    }

    pub(crate) fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.send(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    /// Presses Tab until the focus is on the control that a screen reader's name for starts so.
    #[track_caller]
    pub(crate) fn tab_to(&self, name: &str) {
        let focused = "(it => it === document.body ? '' : it.ariaLabel ?? (it.labels?.[0] ?? it).textContent)(document.activeElement)";
        for _ in 0..MAX_TABS {
            self.press(TAB);
            if self.evaluate(focused).as_str().unwrap().trim_start().starts_with(name) {
                return;
            }
        }
        panic!("the keyboard does not reach `{name}` in:\n{}", self.wait_text(""));
    }

    #[track_caller]
    pub(crate) fn activate(&self, name: &str) {
        self.tab_to(name);
        self.press(ENTER);
    }

    pub(crate) fn confirm(&self) {
        self.send("/alert/accept", json!({}));
    }

    /// The system's file dialog is out of WebDriver's reach.
    pub(crate) fn choose_file(&self, file: &Path) {
        let found = self.send("/element", json!({ "using": "css selector", "value": "input[type=file]" }));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.send(&format!("/element/{element}/value"), json!({ "text": file }));
    }

    /// Into `tmp` in the target directory, for people to look at.
    pub(crate) fn photograph(&self, name: &str) {
        let picture = self.send("/goog/cdp/execute", json!({ "cmd": "Page.captureScreenshot", "params": {} }));
        let bytes = base64::engine::general_purpose::STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("console-{name}.png")), bytes).unwrap();
    }

    /// No script has failed, and nothing has been asked of another host, which the page's policy would report.
    #[track_caller]
    pub(crate) fn assert_no_errors(&self) {
        let log = self.send("/se/log", json!({ "type": "browser" }));
        let errors = Vec::from_iter(log.as_array().unwrap().iter().filter(|line| line["source"] != "network"));
        assert!(errors.is_empty(), "{errors:?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium would outlive its driver.
        let _ = self.agent.delete(&self.session).call();
    }
}
