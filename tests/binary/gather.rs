//! Files that gather many units, and partitioned folders.

use std::fs;

use crate::site::{COPY, Site, assert_says, duckdb, lines, table, wait_for};

fn site(sink: &str) -> Site {
    Site::new(&COPY.replace("rows: {}", &format!("rows: {{ {sink} }}")))
}

fn deliver(site: &Site, files: std::ops::Range<u64>) {
    files.for_each(|file| site.deliver(&format!("{file}.csv"), table(file * 2..file * 2 + 2)));
}

#[test]
fn a_file_is_written_when_it_has_enough_also_over_several_runs() {
    for limit in ["rows: 5", "size: 50B"] {
        let site = site(&format!("gather: {{ {limit} }}, name: 'r{{sequence}}.csv', trailer: [n: count(*)]"));
        deliver(&site, 0..2);
        assert_says(&site.run_once(0, ""), "4 rows gathered");
        assert!(site.outputs().is_empty());
        deliver(&site, 2..4);
        site.run_once(0, "");
        site.run_once(0, "--flush=rows");
        let expected =
            [("rows/r1.csv".to_owned(), table(0..6) + "6\n"), ("rows/r2.csv".to_owned(), table(6..8) + "2\n")];
        assert_eq!(site.outputs(), expected.into());
        assert_eq!(site.names("out/.staging"), ["last-000000000005", "stamp"]);
    }
}

#[test]
fn or_when_it_is_old_enough() {
    let site = site("gather: { age: 300ms }");
    let server = site.serve("");
    deliver(&site, 0..3);
    wait_for("the rows", || server.app()["sinks"]["rows"] == 6);
    assert_eq!(site.rows("rows"), lines(0..6));
    assert_eq!(server.metric("millrace_sink_gathered_rows{app=\"app\",sink=\"rows\"}"), 0.0);
}

#[test]
fn a_crash_at_any_step_changes_no_byte() {
    let prepared = || {
        let site = site("gather: { rows: 5 }");
        deliver(&site, 0..1);
        site.run_once(0, "");
        deliver(&site, 1..5);
        site
    };
    let undisturbed = prepared();
    undisturbed.run_once(0, "--flush");
    assert_eq!((undisturbed.rows("rows"), undisturbed.outputs().len()), (lines(0..10), 2));
    for step in ["seal", "commit", "mark", "rename", "finish"] {
        for rule in
            ["before", "after"].map(|side| format!("{step}.{side}=abort@{}", if step == "mark" { 2 } else { 1 }))
        {
            let site = prepared();
            site.abort_at(&rule, "--flush");
            site.run_once(0, "--flush");
            assert_eq!(site.outputs(), undisturbed.outputs(), "{rule}");
            assert_eq!(site.names("out/.staging"), undisturbed.names("out/.staging"), "{rule}");
        }
    }
}

#[test]
fn gathered_rows_are_not_lost_to_an_edit_or_in_silence() {
    let site = site("gather: {}");
    deliver(&site, 0..1);
    site.run_once(0, "");
    site.edit("gather: {}", "gather: {}, columns: [id]");
    assert_says(&site.run_once(2, ""), "`--once --flush=rows`");
    site.edit("columns: [id]", "format: jsonl");
    let (spool, aside) = (site.path("out/.staging/gathered-000000000001.rows"), site.path("aside"));
    fs::rename(&spool, &aside).unwrap();
    assert_says(&site.run_once(1, "--flush"), "holds 2 rows that the sink `rows` has gathered");
    fs::rename(&aside, &spool).unwrap();
    site.run_once(0, "--flush");
    assert_says(&site.read("out/rows/000000000002_rows.jsonl"), r#"{"id":1,"note":"n1"}"#);
}

#[test]
fn duckdb_reads_any_value_back_from_its_folder() {
    let site = site("format: parquet, partition_by: [note]");
    let mut notes = Vec::from_iter((0..150).map(|number| format!("n{number}")));
    notes.extend(["", "../..", "a/b=c%41 +é", "007"].map(String::from));
    let rows = String::from_iter(notes.iter().chain(&notes).enumerate().map(|(id, note)| format!("{id},{note}\n")));
    site.deliver("a.csv", format!("id,note\n{rows}999,{}\n", "é".repeat(50)));
    site.run_once(0, "");
    let query = "SELECT id, coalesce(note, '') FROM read_parquet('out/rows/*/*.parquet', hive_types = {note: 'text'}) ORDER BY id";
    assert_eq!(duckdb(&site, query).replace('"', ""), rows);
    assert_eq!(site.ledger("")[0]["outputs"].as_array().unwrap().len(), notes.len() + 1);
    assert_says(site.rejects()[0]["detail"].as_str().unwrap(), "too long for the name of a folder");
}
