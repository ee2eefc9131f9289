//! The console, in Chromium.

mod audit;
mod browser;
mod contact;
mod controls;
mod deployments;
mod files;
mod graph_edits;
mod lookups;
mod rows;
mod studio;

use serde_json::json;

use crate::site::{COPY, Running, Site, assert_says, wait_for};
use browser::{Browser, ENTER};

/// A server for the site's app, and its console at this page.
fn open(site: &Site, page: &str) -> (Running, Browser) {
    let server = site.serve("");
    let browser = Browser::open(&format!("{}/#/app/{page}", server.url));
    (server, browser)
}

const MARKUP: &str = "<img src=x onerror=document.title='taken'><b>bold";

#[test]
fn an_operator_finds_what_is_wrong_and_mends_it_by_keyboard() {
    let site = Site::of_example("rating");
    site.edit("name: rating", "name: app\nsupervision: { max_restarts: 0 }");
    site.edit(r"pattern: '\.csv(\.gz)?$'", r"pattern: '_(?<number>\d+)'");
    site.edit("    format: csv\n", "    sequence: { number: file.number }\n");
    let server = site.serve("");
    server.wait_committed(2);
    let browser = Browser::open(&server.url);
    let shown = browser.wait_text("Nothing needs attention");
    assert!(
        shown.contains("Records read\n9\n") && shown.contains("chain.0\nrunning") && shown.contains("queue 0"),
        "{shown}"
    );

    site.deliver("calls_005.csv", "switch_id,record_id,kind,imsi,called,started_at,duration,bytes\nSW3,1,SMS,001010000000002,1,2026-03-02 09:00,0,\n");
    browser.wait_text("switches lacks 2 files of its sequence");
    server.call("POST", "/v1/actors/app.chain.1/fail", "");
    browser.wait_text("The app is stopped");
    wait_for("both charts", || browser.evaluate("document.querySelectorAll('.chart').length") == 2);
    browser.photograph("overview");
    browser.activate("See actors");
    browser.wait_text("Last error Action");
    browser.activate("Restart app.chain.1");
    server.wait_state("running");
    browser.photograph("actors");

    browser.activate("Logs");
    browser.wait_text("panicked in a drill");
    browser.photograph("logs");

    browser.activate("Files");
    assert_says(&browser.wait_text("calls_002.csv committed 3 2 0 0 1"), "2 3 to 4");
    browser.tab_to("File name");
    browser.press(&format!("001{ENTER}"));
    wait_for("the search", || !browser.wait_text("calls_001.csv").contains("calls_002.csv"));
    browser.activate("1");
    browser.wait_text("6 read = 4 passed + 0 filtered + 2 rejected + 0 duplicate");
    browser.photograph("files");

    browser.activate("Lookups");
    browser.wait_text("Versions of subscribers");
    site.write("new.csv", "imsi,customer_id,plan\n001019999999999,9007199254740993,gold\n");
    browser.choose_file("File", &site.path("new.csv"));
    browser.tab_to("Even if");
    browser.activate("Load");
    browser.wait_text("Nothing has changed yet");
    browser.activate("Make these changes");
    browser.wait_text("subscribers is at version 2, with 4 rows: 1 added");
    browser.tab_to("imsi");
    browser.press(&format!("001019999999999{ENTER}"));
    browser.wait_text("customer_id\n9007199254740993");
    browser.photograph("lookups");

    browser.activate("Rejects");
    browser.wait_text("SW1,5,VOICE,001019999999999,12025550143,2026-03-01 12:00:00,45,");
    browser.photograph("rejects");
    browser.activate("Replay unknown_subscriber");
    browser.confirm();
    browser.wait_text("Replayed: 1 read = 1 passed");
    assert!(site.rows("voice").iter().any(|row| row.starts_with("SW1,5,9007199254740993,gold")));

    browser.activate("Lookups");
    browser.wait_text("Roll back");
    browser.activate("Roll back");
    browser.wait_text("0 added, 0 changed, 1 removed");
    browser.activate("Make these changes");
    browser.wait_text("subscribers is at version 3, with 3 rows");

    browser.activate("Streams");
    browser.wait_text("Recent rows of switches");
    browser.activate("sink.sms");
    assert_says(&browser.wait_text("SW3 1 100002 1 2026-03-02T09:00:00Z 0.09"), "Recent rows of sink.sms");
    browser.photograph("streams");

    browser.activate("Aggregates");
    browser.wait_text("001010000000003 100003 1 61 0.1525");
    browser.photograph("aggregates");
    browser.assert_no_errors();

    server.stop();
    browser.wait_text("The server does not answer");
}

#[test]
fn text_from_files_stays_text() {
    let site = Site::new(
        "name: app
lookups:
  names: { file: names.csv, key: [id], schema: [id: int, name: text], stores: { by_id: { key: [id], values: [name] } } }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, note: text, at: timestamp] }
context:
  steps:
    - { name: notes, aggregate: { by: [note], window: { tumbling: 1d, time: at }, values: { all: count(*) } } }
sinks:
  rows: {}
",
    );
    site.write("names.csv", format!("id,name\n1,{MARKUP}\n"));
    site.deliver(&format!("{MARKUP}.csv"), format!("id,note,at\n1,{MARKUP},2026-03-01\n{MARKUP},,\n"));
    site.deliver(&format!("{MARKUP}.txt"), format!("{MARKUP}\n1\n"));
    let server = site.serve("");
    wait_for("both files", || server.app()["files"]["failed"] == 1);
    let browser = Browser::open(&server.url);
    let assert_plain = || {
        browser.wait_text(MARKUP);
        assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
        assert_ne!(browser.evaluate("document.title"), "taken");
    };
    assert_plain();
    for (page, mark) in [
        ("Streams", "Recent rows"),
        ("Files", "Outcome Read"),
        ("Rejects", "Held"),
        ("Aggregates", "window_end"),
        ("Logs", "Level"),
    ] {
        browser.activate(page);
        browser.wait_text(mark);
        assert_plain();
    }
    browser.activate("Lookups");
    browser.wait_text("Try a key");
    browser.tab_to("id");
    browser.press(&format!("1{ENTER}"));
    assert_plain();
    browser.assert_no_errors();
}

#[test]
fn it_asks_for_a_token_and_follows_the_theme() {
    let site = Site::of_example("minimal");
    let mut command = site.command("run app.yaml");
    command.env("MILLRACE_TOKEN", "may all").env("MILLRACE_READ_TOKEN", "may look");
    let server = site.start(command);
    let browser = Browser::open(&server.url);
    assert!(!browser.wait_text("Sign in").contains("minimal"));
    browser.photograph("sign-in");
    browser.press(&format!("wrong{ENTER}"));
    browser.wait_text("does not accept that token");
    browser.press(&format!("may look{ENTER}"));
    browser.wait_text("Nothing needs attention");
    for (page, mark) in
        [("actors", "minimal.sequencer"), ("corrections", "The ledger has no"), ("overview", "Dataflow")]
    {
        browser.go(&format!("minimal/{page}"));
        assert_says(&browser.wait_text(mark), "Read only");
        assert_eq!(browser.evaluate("document.querySelectorAll('main button').length"), 0, "{page}");
    }
    browser.activate("Sign out");
    browser.wait_text("Sign in");
    browser.press(&format!("may all{ENTER}"));
    browser.wait_text("Nothing needs attention");
    browser.activate("Pause");
    browser.wait_text("The app is paused");

    let is_dark = || browser.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128") == true;
    for scheme in ["light", "dark"] {
        browser.prefer(scheme);
        assert_eq!(is_dark(), scheme == "dark");
    }
    browser.tab_to("Theme");
    browser.press("L");
    browser.send("/refresh", json!({}));
    browser.wait_text("The app is paused");
    assert!(!is_dark());
    browser.assert_no_errors();
}

#[test]
fn a_link_to_what_is_not_there_opens_nothing_else() {
    let site = Site::of_example("rating");
    let (_server, browser) = open(&site, "overview");
    assert!(!browser.wait_text("This server has no app app. Its apps are: rating.").contains("Books"));
    for (address, said) in [
        ("rating/bills", "This server has no page bills."),
        ("rating/streams?name=other", "The app has no such stream."),
        ("rating/lookups?segment=other", "This server has no segment other."),
        ("rating/aggregates?step=other", "The app has no aggregate other"),
    ] {
        browser.go(address);
        browser.wait_text(said);
    }
    browser.assert_no_errors();
}

#[test]
fn the_log_is_filtered_by_level() {
    let site = Site::new(COPY);
    let (server, browser) = open(&site, "logs");
    server.call("POST", "/v1/actors/app.sequencer/fail", "");
    assert_says(&browser.wait_text("panicked in a drill"), "the console is at");
    browser.fill("Containing", "info ");
    assert_says(&browser.wait_gone("panicked in a drill"), "the console is at");
    browser.fill("Containing", " ");
    browser.select("Level", "errors");
    assert!(!browser.wait_text("panicked in a drill").contains("the console is at"));
}
