//! Control totals, sequence numbers, and the ledger.

use serde_json::json;

use crate::site::{COPY, Site, assert_says, wait_for};

const ENVELOPED: &str = "name: app
sources:
  drop:
    files: { directory: in, pattern: '^(?<switch>[a-z]+)_(?<number>\\d+)', settle: 0s }
    format: { csv: { header: false } }
    record_type: { position: 1 }
    header: { when: H, schema: [kind: text, day: date] }
    trailer: { when: T, schema: [kind: text, count: int, amount: 'decimal(9,2)'] }
    records:
      calls: { when: C, schema: [kind: text, id: int, at: timestamp, amount: 'decimal(9,2)'] }
      texts: { when: S, schema: [kind: text, id: int, at: timestamp] }
    totals:
      - { of: count(*), equals: trailer.count }
      - { of: sum(amount), records: calls, equals: trailer.amount }
    sequence: { sender: file.switch, number: file.number, wraps: { after: 99, to: 1 } }
context:
  steps:
    - { name: once, from: [calls, texts], dedup: { key: [id, at], time: at, keep: 1d } }
sinks:
  rows: { columns: [id, amount, day: header.day, switch: file.switch] }
";

fn file(id: u32, trailer: &str) -> String {
    format!("H,2026-03-01\nC,{id}1,2026-03-01 10:00:00,1.25\nS,{id}2,2026-03-01 10:00:00\n{trailer}\n")
}

#[test]
fn a_trailer_that_disagrees_fails_the_file_with_both_numbers_and_leaves_no_trace() {
    let site = Site::new(ENVELOPED);
    for (name, trailer) in [("a_1", "T,3,1.25"), ("a_2", "T,2,1.20"), ("a_3", ""), ("a_4", "T,2,1.25")] {
        site.deliver(name, file(1, trailer));
    }
    let said = site.run_once(1, "");
    assert_says(&said, "`count(*)` is 2, and `trailer.count` is 3");
    assert_says(&said, "`sum(amount)` is 1.25, and `trailer.amount` is 1.20");
    assert_says(&said, "the file has no trailer");
    assert_eq!(site.names("in/failed"), ["a_1", "a_2", "a_3"]);
    assert_eq!(site.rows("rows"), ["11,1.25,2026-03-01,a", "12,,2026-03-01,a"]);
}

#[test]
fn a_gap_outlasts_a_restart_until_its_files_come_or_it_is_forgotten() {
    let site = Site::new(ENVELOPED);
    site.deliver("a_98", file(1, "T,2,1.25"));
    site.deliver("b_7", file(2, "T,2,1.25"));
    site.run_once(0, "");
    site.deliver("a_02", file(3, "T,2,1.25"));
    site.deliver("b_9", file(4, "T,2,1.25"));
    assert_says(&site.run_once(0, ""), "missing  `drop` lacks these sequence numbers of \"a\": 99 to 1");

    site.deliver("a_2", file(7, "T,2,1.25"));
    assert_says(&site.run_once(1, ""), "its sequence number 2 has come before");
    site.edit("wraps:", "repeats: accept, wraps:");
    site.expect(0, "reprocess app.yaml --failed");

    let server = site.serve("");
    let missing = r#"millrace_sequence_missing_files{app="app",source="drop"}"#;
    wait_for("the gaps", || server.metric(missing) == 3.0);
    site.deliver("a_99", file(5, "T,9,1.25"));
    site.deliver("a_01", file(6, "T,2,1.25"));
    wait_for("the late file", || server.metric(missing) == 2.0);
    assert_eq!(
        server.get("/v1/apps/app/senders")[0]["gaps"],
        json!([{ "first": 99, "last": 99 }]),
        "a failed file is still missing"
    );
    assert_says(&site.expect(1, "senders app.yaml --forget drop/a"), "give the app's name, `app`");
    site.expect(0, &format!("senders app --url {} --forget drop/a", server.url));
    assert_eq!(server.status_of("DELETE", "/v1/apps/app/senders?source=drop&sender=a"), 404);
    wait_for("the other gap alone", || server.metric(missing) == 1.0);
    server.stop();
    assert!(site.expect(0, "senders app.yaml").trim_end().ends_with("9        1  8"));
    site.expect(0, "senders app.yaml --forget drop/b");
    assert_eq!(site.expect(0, "senders app.yaml --json"), "[]\n");
}

#[test]
fn a_source_is_silent_until_a_file_comes() {
    let site = Site::new(&COPY.replace("    schema:", "    silent_after: 3s\n    schema:"));
    let server = site.serve("");
    let silent = r#"millrace_source_silent{app="app",source="drop"}"#;
    wait_for("the silence", || server.metric(silent) == 1.0);
    let mut files = 0..;
    wait_for("its end", || {
        site.deliver(&format!("{}.csv", files.next().unwrap()), "");
        server.metric(silent) == 0.0
    });
    wait_for("the next", || server.metric(silent) == 1.0);
}

#[test]
fn the_ledger_is_searched_the_same_way_on_the_state_and_through_the_api_and_is_a_stream() {
    let statistics =
        "  statistics: { from: ledger, columns: [unit, file, outcome, of_unit, read, rejected, lookups, outputs] }
lookups: { notes: { file: notes.csv, settle: 0s, key: [id], schema: [id: int], stores: { by_id: { key: [id], values: [id] } } } }";
    let site = Site::new(&format!("{}{statistics}", COPY.replace("rows: {}", "rows: { from: drop }")));
    site.write("notes.csv", "id\n1\n");
    let first = "id,note\n1,a\nx,b\n";
    for (name, content) in [("a.csv", first), ("b\x1b.csv", first), ("c.csv", "nothing\n")] {
        site.deliver(name, content);
    }
    site.run_once(1, "");
    let expected = [
        "1,a.csv,committed,,2,1,notes=1,rows/000000000001_a.csv rejected/000000000001_a.jsonl",
        "2,b\x1b.csv,duplicate,1,0,0,,",
        "3,c.csv,failed,,0,0,,",
    ];
    assert_eq!(site.rows("statistics"), expected);

    let unit = site.ledger("--unit 1").remove(0);
    let checksum = blake3::hash(first.as_bytes()).to_string();
    assert_eq!(
        (&unit["checksum"], &unit["bytes"], &unit["rejects"]),
        (&json!(checksum), &json!(16), &json!({ "malformed": 1 }))
    );
    assert_eq!(unit["outputs"][0], json!({ "sink": "rows", "file": "000000000001_a.csv", "rows": 1, "refused": 0 }));
    let server = site.serve("");
    for (option, value, units) in [
        ("file", "?.csv", &[3, 1][..]),
        ("outcome", "failed", &[3]),
        ("reason", "malformed", &[1]),
        ("checksum", &checksum[..8], &[2, 1]),
        ("source", "other", &[]),
        ("since", "1h", &[3, 2, 1]),
        ("until", "2026-01-01", &[]),
        ("before", "3", &[2, 1]),
        ("limit", "2", &[3, 2]),
    ] {
        let page = server.get(&format!("/v1/apps/app/files?{option}={value}"));
        assert_eq!(
            Vec::from_iter(page["units"].as_array().unwrap().iter().map(|unit| &unit["unit"])),
            Vec::from_iter(units.iter().copied()),
            "{option}"
        );
        assert_eq!(page["next"], if option == "limit" { json!(2) } else { json!(null) });
        assert_eq!(site.expect(0, &format!("files app.yaml --json --{option} {value}")), format!("{page:#}\n"));
    }
    for query in ["fille=a", "since=soon", "limit=0", "outcome=fine", "unit=1&unit=2"] {
        assert_eq!(server.status_of("GET", &format!("/v1/apps/app/files?{query}")), 400);
    }
    let table = site.expect(0, &format!("files app --long --url {}", server.url));
    assert!(table.contains("b\\u{1b}.csv") && table.contains("no column `id`") && table.contains(&checksum), "{table}");
}
