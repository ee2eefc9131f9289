//! Loads of a segment, and their preview.

use serde_json::json;

use super::{Browser, open};
use crate::site::{COPY, Running, Site, assert_says, wait_for};

const DECK: &str = "/v1/lookups/deck";

fn deck(price_of_7: &str) -> String {
    let rows = (0..1505).map(|prefix| format!("{prefix},{}\n", if prefix == 7 { price_of_7 } else { "0.10" }));
    format!("prefix,price\n{}", String::from_iter(rows))
}

fn loaded() -> (Site, Running, Browser) {
    let site = Site::new(&format!(
        "{COPY}lookups:
  deck: {{ key: [prefix], schema: [prefix: int, price: 'decimal(6,2)'], stores: {{ all: {{ key: [prefix], values: [price] }} }} }}"
    ));
    let (server, browser) = open(&site, "lookups");
    browser.wait_text("has not been loaded yet");
    server.call("PUT", DECK, deck("0.10"));
    browser.wait_text("in use");
    (site, server, browser)
}

#[test]
fn a_file_that_was_mended_on_disk_is_asked_for_again() {
    let (site, server, browser) = loaded();
    site.write("deck.csv", deck("free"));
    browser.choose_file("File", &site.path("deck.csv"));
    browser.click("Load");
    assert_eq!(browser.wait_outcome("line 9"), "bad");
    site.write("deck.csv", deck("0.2"));
    browser.click("Load");
    browser.wait_text("deck.csv has changed on disk since you chose it. Choose it again.");
    browser.choose_file("File", &site.path("deck.csv"));
    browser.click("Load");
    browser.click("Make these changes");
    browser.wait_text("deck is at version 2");
    assert!(server.get(DECK)["last_error"].is_null());
}

#[test]
fn a_load_shows_what_it_changes_and_no_more() {
    let (site, server, browser) = loaded();
    site.write("gone.csv", "prefix\n9001\n9002\n");
    browser.choose_file("File", &site.path("gone.csv"));
    browser.select("Its rows", "are removed");
    browser.click("Load");
    assert_eq!(browser.wait_outcome("0 removed, 2 not found"), "warn");
    let deleted = server.call("POST", &format!("{DECK}/delete"), site.read("gone.csv"));
    assert_eq!([&deleted["version"], &deleted["not_found"], &server.get(DECK)["version"]], [1, 2, 1]);

    site.write("deck.csv", deck("0.25"));
    browser.choose_file("File", &site.path("deck.csv"));
    browser.select("Its rows", "replace all");
    browser.click("Load");
    assert_says(&browser.wait_text("1,505 rows: 0 added, 1 changed, 0 removed"), "changed 7 0.10 → 0.25\n");
    browser.photograph("lookup-preview");
    assert_eq!(server.get(DECK)["version"], 1);
    browser.click("Make these changes");
    assert_eq!(browser.wait_outcome("deck is at version 2"), "good");
    browser.wait_text("init, api 1,505 0 1 0 in use");

    // A preview is of one version.
    browser.click("Roll back to version 1");
    browser.wait_text("changed 7 0.25 → 0.10");
    server.call("PATCH", DECK, "prefix,price\n8,0.5\n2000,1\n");
    wait_for("the preview to go", || !browser.wait_gone("Make these changes").contains("deck is at version 2"));
    let back = server.call("POST", &format!("{DECK}/rollback?to=1"), "");
    assert_eq!(json!([back["added"], back["replaced"], back["removed"]]), json!([0, 2, 1]));
    browser.assert_no_errors();
}
