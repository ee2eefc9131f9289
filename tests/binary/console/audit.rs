//! Trace, reconciliation, editing rejects, and corrections.

use super::{Browser, open};
use crate::site::{Running, Site, assert_says, sorted, wait_for};

fn rated() -> (Site, Running, Browser) {
    let site = Site::new(
        "name: app
lookups:
  tariffs: { key: [zone], schema: [zone: text, price: 'decimal(6,2)'], stores: { by_zone: { key: [zone], values: [price] } } }
sources:
  calls: { files: { directory: in, settle: 0s }, schema: [id: int, zone: text, at: timestamp, minutes: int] }
chain:
  steps:
    - lookup: { store: tariffs.by_zone, key: [zone], reject_as: no_rate }
    - set: { charge: minutes * price }
sinks:
  rows: { columns: [id, charge], corrections: { key: [id], amounts: [charge] } }
trace: { by: [id, zone], time: at }
measures: { charge: charge }
",
    );
    site.deliver(
        "a.csv",
        "id,zone,at,minutes\n1,uk,2026-03-01,10\n2,uk,2026-03-10,3\n3,ukk,2026-03-01,1\n4,xx,2026-03-01,1\n",
    );
    let (server, browser) = open(&site, "overview");
    server.call("PUT", "/v1/lookups/tariffs", "zone,price\nuk,0.20\n");
    server.wait_committed(1);
    (site, server, browser)
}

#[test]
fn a_reject_is_edited_or_written_off_and_the_trace_and_the_books_show_it() {
    let (site, _server, browser) = rated();
    browser.go("app/rejects");
    browser.click("Edit 1:3");
    browser.fill("The whole record", "3,uj,2026-03-01,1");
    browser.photograph("edit-reject");
    browser.click("Save and replay");
    assert_eq!(browser.wait_outcome("rejected again, as no_rate"), "warn");
    browser.click("Edit 1:3");
    browser.fill("Or one field", "zone");
    browser.fill("Its new value", "uk");
    browser.fill("Why", "a typo");
    browser.click("Save and replay");
    assert_eq!(browser.wait_outcome("Edited and replayed: 1 read = 1 passed"), "good");
    browser.click("Write off 1:4");
    browser.answer("a test call");
    browser.wait_text("Wrote off 1 reject.");
    browser.wait_text("No rejected record is held.");
    assert_eq!(site.rows("rows"), ["1,2.00", "2,0.60", "3,0.20"]);

    browser.click("Trace");
    browser.fill("id", "3 ");
    browser.click("Search");
    let story = browser.wait_text("Found 1 record.");
    ["Record 3 of a.csv", "as no_rate", "a typo", "3,uk,2026-03-01,1", "id=3 charge=0.20"]
        .iter()
        .for_each(|part| assert_says(&story, part));
    browser.photograph("trace");

    browser.click("Reconciliation");
    browser.fill("Since", "30d");
    browser.click("Show the range");
    browser.wait_text("to now: 4 units (1 to 4)");
    assert_says(&browser.wait_text("The books balance."), "3 2.80\n");
    browser.photograph("reconciliation");
    browser.assert_no_errors();
}

#[test]
fn corrections_are_shown_before_they_are_sent() {
    let (site, server, browser) = rated();
    server.call("PATCH", "/v1/lookups/tariffs", "zone,price\nuk,0.15\n");
    browser.go("app/corrections");
    browser.fill("Calls before", "2026-03-05");
    browser.click("Work out the corrections");
    assert_eq!(browser.wait_outcome("Tick what was wrong."), "bad");
    browser.click("The app, which has been edited");
    browser.fill("File name", "none.csv");
    browser.click("Work out the corrections");
    assert_eq!(browser.wait_outcome("It failed at"), "bad");
    browser.click("The app, which has been edited");
    browser.fill("File name", " ");
    browser.click("The rows of tariffs");
    browser.click("Work out the corrections");
    assert_says(&browser.wait_text("This was a dry run"), "rows 1 0 0 charge 2.00 1.50 -0.50");
    browser.photograph("corrections");
    assert_eq!(site.rows("rows"), ["1,2.00", "2,0.60"]);

    // What is applied is what was shown.
    browser.fill("Calls before", "2026-03-20");
    let shown = browser.wait_text("The form has changed since.");
    assert!(
        shown.contains("Of the calls before 2026-03-05, with the rows of tariffs.") && !shown.contains("\nApply\n")
    );
    browser.fill("Calls before", "2026-03-05");
    server.call("PATCH", "/v1/lookups/tariffs", "zone,price\nuk,9\n");
    browser.click("Apply the corrections");
    browser.answer("the wrong deck");
    assert_says(&browser.wait_text("The corrections have committed as unit 2."), "rows: charge -0.50\nthe wrong deck");
    wait_for("the corrections", || site.rows("rows").len() > 2);
    assert_eq!(sorted(site.rows("rows")), ["1,-2.00", "1,1.50", "1,2.00", "2,0.60"]);
    assert_eq!(server.app()["state"], "running");
    assert_eq!(server.log().matches("a.csv").count(), 1, "the rerun is not in the server's log");
    browser.assert_no_errors();
}
