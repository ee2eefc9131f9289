//! The rows of streams, aggregates and rejects.

use serde_json::json;

use super::open;
use crate::site::{COPY, Site, assert_says, lines, table, wait_for};

#[test]
fn a_stream_shows_its_latest_rows() {
    let site = Site::new(COPY);
    (0..5).for_each(|file| site.deliver(&format!("{file}.csv"), table(file * 30..(file + 1) * 30)));
    let (server, browser) = open(&site, "streams");
    let first_row = || browser.evaluate("document.querySelector('tbody tr').innerText");
    browser.wait_text("4.csv #30 149 n149");
    assert_eq!(first_row(), "4.csv #30\t149\tn149");
    site.deliver("large.csv", table(1000..21_000));
    assert_says(&browser.wait_text("large.csv #20000 20999 n20999"), "large.csv #19981");
    site.deliver("small.csv", table(500..502));
    server.wait_committed(7);
    let sample = server.get("/v1/apps/app/streams/sink.rows");
    let records = Vec::from_iter(sample["rows"].as_array().unwrap().iter().map(|row| row["record"].as_u64().unwrap()));
    assert_eq!(records, Vec::from_iter((19_983..=20_000).chain(1..=2)));
}

#[test]
fn the_columns_that_a_step_computes_are_on_screen() {
    let site = Site::of_example("rating");
    site.edit("name: rating", "name: app");
    let (_server, browser) = open(&site, "streams?name=chain.6.set");
    browser.wait_text("From charge switch_id");
    assert_eq!(browser.evaluate("innerWidth"), 1280);
    assert_eq!(browser.evaluate("document.querySelector('th.new').getBoundingClientRect().right < innerWidth"), true);
}

#[test]
fn an_aggregate_is_found_by_a_part_of_its_key_and_with_pasted_spaces() {
    let site = Site::new(
        "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [imsi: text, plan: int, at: timestamp] }
context:
  steps:
    - { name: daily, aggregate: { by: [imsi, plan], window: { tumbling: 1d, time: at }, values: { calls: count(*) } } }
sinks:
  rows: {}
",
    );
    let others = String::from_iter((100..400).map(|imsi| format!("{imsi},7,2026-03-01\n")));
    site.deliver("a.csv", format!("imsi,plan,at\n001,1,2026-03-01\n001,2,2026-03-01\n002 ,1,2026-03-01\n{others}"));
    let (server, browser) = open(&site, "aggregates");
    browser.wait_text("Further rows");
    for (imsi, plan, found) in [
        ("001", "", json!(["001 1", "001 2"])),
        ("001 ", " 2 ", json!(["001 2"])),
        ("002 ", "", json!(["002  1"])),
        ("", "1", json!(["001 1", "002  1"])),
    ] {
        browser.fill("imsi", imsi);
        browser.fill("plan", plan);
        browser.click("Find key");
        let keys = "[...document.querySelectorAll('tbody tr')].map(({ cells }) => `${cells[2].textContent} ${cells[3].textContent}`).sort()";
        wait_for(imsi, || browser.evaluate(keys) == found);
    }

    let mut rows = 0;
    let mut after = String::new();
    loop {
        let page = server.get(&format!("/v1/apps/app/aggregates/daily?where=plan=7&limit=70{after}"));
        rows += page["rows"].as_array().unwrap().len();
        let Some(next) = page["next"].as_str() else { break };
        after = format!("&after={next}");
    }
    assert_eq!(rows, 300);
    for query in
        ["where=other=1", "where=plan", "where=plan=x", "where=plan=1&where=plan=2", "key=001&key=1&where=plan=1"]
    {
        assert_eq!(server.status_of("GET", &format!("/v1/apps/app/aggregates/daily?{query}")), 400, "{query}");
    }
}

#[test]
fn rejects_are_paged_and_searched_and_a_replay_links_to_its_records() {
    let site =
        Site::new(&COPY.replace("sinks:", "chain: { steps: [reject: { when: id >= 0, reason: unwanted }] }\nsinks:"));
    let (server, browser) = open(&site, "overview");
    wait_for("a point to count from", || server.get("/v1/apps/app/history")[0].is_object());
    site.deliver("a.csv", table(0..130));
    server.wait_committed(1);
    site.deliver("b.csv", table(130..250));
    browser.wait_text("100% of the last 15 minutes' records were rejected");
    browser.click("Rejects");
    browser.wait_text("unwanted 250");
    let mut seen = Vec::new();
    for first in ["130,n130", "230,n230", "80,n80"] {
        browser.wait_text(&format!("\n{first} "));
        let records = browser.evaluate("[...document.querySelectorAll('td code')].map((it) => it.textContent)");
        seen.extend(records.as_array().unwrap().iter().map(|record| record.as_str().unwrap().to_owned()));
        if seen.len() < 250 {
            browser.click("Older rejects");
        }
    }
    assert_eq!(seen, [lines(130..250), lines(0..130)].concat());

    browser.fill("Record or detail contains", "7,N7");
    browser.click("Search");
    assert_says(&browser.wait_text("unwanted 2 "), "77,n77");
    browser.click("Replay unwanted");
    browser.confirm();
    assert_eq!(browser.wait_outcome("2 records failed again, and stay held."), "warn");
    browser.go("app/files?unit=3");
    browser.click("unwanted 2");
    assert_says(&browser.wait_text("By reason, in unit 1"), "Records");
    browser.wait_text("\n7,n7 ");

    server.call("POST", "/v1/apps/app/rejects/write-off?reason=unwanted", r#"{"note": "tests"}"#);
    browser.wait_text("No such record is held.");
    browser.click("Overview");
    browser.wait_text("Nothing needs attention");
}
