//! Loads that would give wrong prices: cut short, never matching, with gaps, or undoing other loads.

use serde_json::{Value, json};

use crate::alerts::receiver;
use crate::site::{COPY, Running, Site, assert_says, table, wait_for};

const APP: &str = "name: app
timezone: Europe/Berlin
lookups:
  deck:
    key: [prefix]
    schema: [prefix: text, rate: int]
    stores: { by: { prefix: prefix, values: [rate] } }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [called: text] }
sinks:
  rows: {}
";
const DECK: &str = "/v1/lookups/deck";

fn deck(rows: u32) -> String {
    (0..rows).fold("prefix,rate\n".to_owned(), |text, row| text + &format!("{},25\n", 4000 + row))
}

fn rate(server: &Running, query: &str) -> Value {
    server.get(&format!("{DECK}/by?{query}"))["values"]["rate"].clone()
}

#[test]
fn by_default_a_load_may_not_take_away_most_of_a_large_segment() {
    let site = Site::new(APP);
    let server = site.serve("");
    let put = |query: &str, rows| server.request("PUT", &format!("{DECK}{query}"), &[], deck(rows));
    assert_eq!([put("", 200).0, put("", 100).0, put("", 49).0], [200, 200, 409]);
    assert_says(&put("", 1).1, "from 100 rows to 1, by more than 50%");
    assert_eq!(server.request("POST", &format!("{DECK}/delete"), &[], deck(51)).0, 409);
    let cut = deck(99);
    assert_says(&server.request("PUT", DECK, &[], &cut[..cut.len() - 2]).1, "its last line has no end");
    assert_eq!(rate(&server, "key=4099123"), 25);
    assert_eq!([put("?force", 1).0, put("", 99).0, put("", 1).0], [200; 3]);
}

#[test]
fn a_prefix_that_can_never_match_fails_the_load_with_its_line() {
    let site = Site::new(APP);
    let server = site.serve("");
    server.call("PUT", DECK, "prefix,rate\n44,1\n+49,2\n*1,3\nsip:,4\n");
    let wrong = "prefix,rate\n44,1\n\"4471, 4477\",25\n4480-4489,25\n4490.0,25\n4491 ,25\n";
    for method in ["PUT", "PATCH"] {
        let (status, said) = server.request(method, DECK, &[], wrong);
        let errors = said.parse::<Value>().unwrap()["errors"].take();
        let lines = Vec::from_iter(errors.as_array().unwrap().iter().map(|error| error["line"].as_u64().unwrap()));
        assert_eq!((status, lines), (422, vec![3, 4, 5, 6]));
        assert_says(&said, "the prefix `4471, 4477` is a list");
    }
    assert_eq!(rate(&server, "key=%2B4930"), 2);
    server.stop();
    site.edit("prefix: prefix,", "prefix: prefix, any_prefix: true,");
    let server = site.serve("");
    server.call("PUT", DECK, "prefix,rate\n262-01,7\n");
    assert_eq!(rate(&server, "key=262-01-5"), 7);
}

#[test]
fn periods_that_end_on_their_last_day_or_second_fail_the_load() {
    let site = Site::new(APP);
    site.edit("key: [prefix]", "key: [prefix, first]");
    site.edit("rate: int]", "first: date, last: timestamp, rate: int]");
    site.edit("values: [rate]", "valid_from: first, valid_to: last, values: [rate]");
    let server = site.serve("");
    let load = |server: &Running, method: &str, rows: &str| {
        server.request(method, DECK, &[], format!("prefix,first,last,rate\n{rows}"))
    };
    // The 29th has 23 hours.
    let by_last_day = "44,,,1\n447,2026-03-30,,3\n447,2026-01-01,2026-03-29,2\n";
    let (status, said) = load(&server, "PUT", by_last_day);
    assert_eq!(status, 422);
    assert_says(&said, "line 4: no row of its key (prefix) is valid from 2026-03-29T00:00:00 to 2026-03-30T00:00:00");
    assert_says(&said, "valid_to: try(last + INTERVAL '1 day')");
    let by_last_second = "447,2026-01-01,2026-03-31 23:59:59,2\n447,2026-04-01,,3\n";
    assert_says(&load(&server, "PUT", by_last_second).1, "INTERVAL '1 second'");

    // Neither a longer gap, nor another key's start, nor a day that has a row of its own is that mistake.
    let sound =
        "447,2026-01-01,2026-01-31,2\n447,2026-01-31,2026-02-01,3\n44,2026-02-02,,1\n447,2026-03-01,2026-03-31,4\n";
    assert_eq!(load(&server, "PUT", sound).0, 200);
    assert_eq!(load(&server, "PATCH", "447,2026-02-01,2026-02-10,5\n").0, 200);
    assert_says(&load(&server, "PATCH", "447,2026-04-01,,6\n").1, "line 2: no row of its key");
    assert_eq!(load(&server, "PATCH", "447,2026-04-01,,6\n447,2026-03-01,2026-04-01,4\n").0, 200);
    server.call("PUT", DECK, "prefix,first,last,rate\n44,,,1\n");
    server.stop();

    site.edit("valid_to: last,", "valid_to: last, allow_gaps: true,");
    let server = site.serve("");
    assert_eq!(load(&server, "PUT", by_last_day).0, 200);
    assert_eq!(rate(&server, "key=4471&at=2026-03-29T12:00:00"), 1);
    server.stop();
    site.edit("valid_to: last, allow_gaps: true,", "valid_to: \"try(last + INTERVAL '1 day')\",");
    let server = site.serve("");
    wait_for("the new index", || server.get(DECK)["rows"] == 3);
    assert_eq!(rate(&server, "key=4471&at=2026-03-29T12:00:00"), 2);
}

#[test]
fn a_new_file_names_the_changes_through_the_api_that_it_undoes() {
    let (url, events) = receiver();
    let site = Site::new(APP);
    site.edit("key: [prefix]", "key: [prefix]\n    file: deck.csv\n    settle: 0s\n    history: 0");
    site.edit("sinks:", &format!("alerts: {{ webhook: '{url}', authorization: Bearer sesame }}\nsinks:"));
    site.write("deck.csv", "prefix,rate\n1,1\n2,1\n3,1\n4,1\n5,1\n");
    let server = site.serve("");
    wait_for("the file", || server.get(DECK)["version"] == 1);
    server.call("PATCH", DECK, "prefix,rate\n1,9\n2,9\n4,1\n6,9\n");
    server.call("POST", &format!("{DECK}/delete"), "prefix\n3\n");
    let undone = json!({ "rows": 4, "keys": ["prefix=1", "prefix=2", "prefix=3", "prefix=6"] });
    assert_eq!(server.call("POST", &format!("{DECK}/refresh?dry_run"), "")["undone"], undone);
    server.stop();

    // It takes over the change to 2, and makes its own to 4 and 5, with a further field.
    site.edit("rate: int]", "rate: int, zone: text]");
    site.write("deck.csv", "prefix,rate,zone\n1,1,a\n2,9,a\n3,1,a\n4,2,a\n5,2,a\n");
    let server = site.serve("");
    wait_for("the new file", || server.get(DECK)["version"] == 4);
    let undone = json!({ "rows": 3, "keys": ["prefix=1", "prefix=3", "prefix=6"] });
    assert_eq!(server.get(DECK)["history"][0]["undone"], undone);
    let listed = site.expect(0, &format!("lookup list deck --url {}", server.url));
    assert_says(&listed, "Version 4 undid earlier changes to 3 rows:\n  prefix=1\n");
    let alert = || events.lock().unwrap().iter().find(|event| event["alert"] == "lookup_changes_undone").cloned();
    wait_for("the alert", || alert().is_some());
    assert_says(alert().unwrap()["text"].as_str().unwrap(), "3 of its rows: prefix=1; prefix=3; prefix=6");

    site.write("deck.csv", "prefix,rate,zone\n1,5,a\n");
    wait_for("the third file", || server.get(DECK)["version"] == 5);
    assert_eq!(server.get(DECK)["history"][0]["undone"], Value::Null);
}

#[test]
fn an_edit_alone_undoes_no_change_through_the_api() {
    let site = Site::new(APP);
    site.edit("key: [prefix]", "key: [prefix]\n    file: deck.csv\n    settle: 0s");
    site.write("deck.csv", "prefix,rate\n1,1\n");
    let server = site.serve("");
    wait_for("the file", || server.get(DECK)["version"] == 1);
    server.call("PATCH", DECK, "prefix,rate\n1,9\n");
    server.stop();

    site.edit("key: [prefix]", "key: [prefix]\n    steps: [set: { prefix: trim(prefix) }]");
    assert_says(&site.run_once(1, ""), "would undo later changes to 1 of its rows: prefix=1");
    let server = site.serve("");
    let rate = || server.get(&format!("{DECK}/by?key=1"))["values"]["rate"].clone();
    assert_eq!(rate(), 9);
    site.expect(0, &format!("lookup init deck --force --url {}", server.url));
    assert_eq!(rate(), 1);
}

#[test]
fn a_new_type_or_field_undoes_no_change_through_the_api() {
    let edits = [("'decimal(8,4)'", "'decimal(9,5)'"), ("'decimal(8,4)'", "float"), ("float", "float, zone: text")];
    for (old, new) in edits {
        let site = Site::new(&format!(
            "{COPY}lookups:
  deck: {{ file: deck.csv, settle: 0s, key: [prefix], schema: [prefix: text, rate: {old}], stores: {{ by: {{ key: [prefix], values: [rate] }} }} }}\n"
        ));
        site.write("deck.csv", "prefix,rate,zone\n1,1,a\n2,2,a\n");
        let server = site.serve("");
        wait_for("the file", || server.get(DECK)["version"] == 1);
        server.call("PATCH", DECK, "prefix,rate\n1,9\n");
        server.stop();

        site.edit(old, new);
        assert_says(&site.expect(0, "check app.yaml --state"), "it is not loaded over them");
        site.deliver("a.csv", table(0..1));
        let server = site.serve("");
        let refusal = "would undo later changes to 1 of its rows: prefix=1.";
        wait_for("the refusal", || server.app()["cause"].as_str().unwrap_or_default().contains(refusal));
        assert!(site.outputs().is_empty());
        site.write("deck.csv", "prefix,rate,zone\n1,9,a\n2,2,a\n");
        server.wait_committed(1);
        assert_eq!(server.get(DECK)["history"][0]["undone"], Value::Null, "{new}");
    }
}
