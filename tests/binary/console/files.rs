//! Files that fail, are mended, and wait.

use std::fs;

use super::open;
use crate::site::{COPY, Running, Site, assert_says, table, wait_for};

const BAD: &str = "wrong\n1\n";

#[track_caller]
fn wait_failed(server: &Running, files: u64) {
    wait_for("the failure", || server.app()["files"]["failed"] == files);
}

#[test]
fn trying_a_file_again_shows_its_new_unit_until_it_needs_no_more_attention() {
    let site = Site::new(COPY);
    site.deliver("a.csv", BAD);
    let (server, browser) = open(&site, "overview");
    browser.wait_text("1 failed file to mend");
    browser.click("See files");
    browser.click("Try again unit 1");
    assert_eq!(browser.wait_outcome("a.csv has failed again, as unit 2"), "bad");
    browser.wait_text("File to mend");
    browser.photograph("failed-files");

    site.write("in/failed/a.csv", table(0..3));
    server.call("POST", "/v1/apps/app/pause", "");
    browser.click("Try again unit 2");
    assert_eq!(browser.wait_outcome("a.csv is back in the input, and waits to be read."), "warn");
    server.call("POST", "/v1/apps/app/resume", "");
    assert_eq!(browser.wait_outcome("a.csv has committed as unit 3: 3 read = 3 passed"), "good");
    assert_eq!(browser.wait_gone("Failed files").matches("failed, nothing to mend").count(), 2);
    browser.click("Overview");
    browser.wait_text("Nothing needs attention");
    browser.assert_no_errors();
}

#[test]
fn a_mended_copy_settles_a_failure_unless_its_name_is_in_regular_use() {
    let site = Site::new(COPY);
    site.deliver("hourly.csv", table(0..1));
    site.run_once(0, "");
    ["hourly.csv", "once.csv"].iter().for_each(|name| site.deliver(name, BAD));
    site.run_once(1, "");
    let (server, browser) = open(&site, "overview");
    browser.wait_text("2 failed files to mend");
    site.deliver("hourly.csv", table(1..2));
    site.deliver("once.csv", table(2..3));
    server.wait_committed(3);
    assert_says(&browser.wait_text("1 failed file to mend"), "in/failed/hourly.csv");
    browser.click("Files");
    browser.wait_text("in/failed/once.csv has failed, but a later file of that name has committed");
    fs::remove_file(site.path("in/failed/hourly.csv")).unwrap();
    browser.click("Overview");
    browser.wait_text("Nothing needs attention");
}

#[test]
fn a_file_that_stays_in_its_place_needs_attention_until_it_is_mended_there() {
    let site = Site::new(&COPY.replace("settle: 0s", "settle: 0s, read_only: true"));
    site.deliver("a.csv", BAD);
    let (_server, browser) = open(&site, "overview");
    assert_says(&browser.wait_text("1 failed file to mend"), "/in/a.csv");
    site.deliver("a.csv", table(0..1));
    browser.wait_text("Nothing needs attention");
}

#[test]
fn two_failed_files_of_one_name_each_have_their_path() {
    let site = Site::new(COPY);
    let (server, browser) = open(&site, "files");
    for (files, content) in (1..).zip([BAD, "other\n2\n"]) {
        site.deliver("a.csv", content);
        wait_failed(&server, files);
    }
    let names = site.names("in/failed");
    assert_eq!(names.len(), 2);
    for name in &names {
        browser.wait_text(site.path("in/failed").canonicalize().unwrap().join(name).to_str().unwrap());
    }
    let second = names.iter().find(|name| *name != "a.csv").unwrap();
    browser.go("app/files?unit=2");
    assert_says(browser.wait_text("The file is now").split("Books").next().unwrap(), second);
}

#[test]
fn a_search_finds_a_waiting_file_and_is_answered_afresh() {
    let site = Site::new(COPY);
    let (server, browser) = open(&site, "files");
    server.call("POST", "/v1/apps/app/pause", "");
    browser.fill("File name", "late");
    browser.click("Search");
    wait_for("the search", || browser.evaluate("location.hash") == "#/app/files?file=late");
    browser.wait_text("The ledger has no such unit.");
    // With no refresh of its own, the page has only the button to go by.
    browser.evaluate("Object.defineProperty(document, 'hidden', { value: true }).title");
    site.deliver("late.csv", table(0..2));
    site.deliver("other.csv", table(2..3));
    browser.click("Search");
    let shown = browser.wait_text("late.csv waiting");
    assert!(!shown.contains("no such unit") && !shown.contains("other.csv"), "{shown}");
    server.call("POST", "/v1/apps/app/resume", "");
    server.wait_committed(2);
    browser.click("Search");
    assert!(!browser.wait_text("late.csv committed").contains("waiting"));
}

#[test]
fn a_failure_of_a_source_that_keeps_no_copy_is_shown_without_a_button() {
    let site = Site::new("name: app\nsources:\n  posted: { http: {}, schema: [id: int] }\nsinks:\n  rows: {}\n");
    let (server, browser) = open(&site, "files");
    assert_eq!(server.request("POST", "/v1/apps/app/sources/posted", &[], BAD).0, 422);
    assert!(!browser.wait_text("of which the source posted keeps no copy").contains("Try again"));
}
