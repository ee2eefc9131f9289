//! Files that gather many units, and partitioned folders.

use std::fs;

use crate::site::{COPY, Site, assert_says, duckdb, expect_status, lines, table, wait_for};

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
    let spool = site.path("out/.staging/gathered-000000000001.rows");
    let aside = site.path("aside");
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

#[test]
fn an_edit_is_refused_while_gathered_rows_would_not_fit() {
    let site = site(
        "gather: {}, format: fixed, columns: [note: { width: 4 }, id: { width: 3 }], trailer: [n: { value: sum(id), width: 5 }]",
    );
    deliver(&site, 5..6);
    let server = site.serve("");
    server.wait_committed(1);
    for (wide, narrow, said) in
        [("width: 4", "width: 2", "note: it"), ("width: 5", "width: 1", "the trailer of `rows`")]
    {
        site.edit(wide, narrow);
        let (status, answer) = server.request("POST", "/v1/apps/app/reload", &[], "");
        assert!(status >= 400, "{answer}");
        assert_says(&answer, "has gathered 2 rows, and could no longer write them");
        assert_says(&answer, said);
        site.edit(narrow, wide);
    }
    server.stop();
    site.edit("note: { width: 4 }", "note: { width: 3 }");
    site.run_once(0, "--flush");
    assert_eq!(Vec::from_iter(site.outputs().into_values()), ["n10 10\nn11 11\n   21\n"]);
}

#[test]
fn a_file_fails_whose_total_does_not_fit_the_trailer_of_its_folder() {
    let site = site(
        "format: fixed, columns: [note, id: { width: 2 }], partition_by: [note], trailer: [n: { value: sum(id), width: 2 }]",
    );
    site.deliver("a.csv", "id,note\n60,x\n60,x\n1,y\n");
    site.deliver("b.csv", "id,note\n60,x\n60,y\n");
    site.command("run app.yaml --once").output().unwrap();
    assert_eq!(site.outcomes(""), ["a.csv failed", "b.csv committed"]);
    assert_says(site.ledger("")[0]["cause"].as_str().unwrap(), "in note=x/, the trailer of `rows` cannot be written");
    for folder in ["note=x", "note=y"] {
        assert_eq!(site.read(&format!("out/rows/{folder}/000000000002_b.txt")), "60\n60\n");
    }
}

#[test]
fn a_file_fails_that_has_too_many_folders() {
    let site = site("partition_by: [id]");
    site.deliver("a.csv", table(0..10_001));
    site.deliver("b.csv", table(0..2));
    site.command("run app.yaml --once").output().unwrap();
    assert_eq!(site.outcomes(""), ["a.csv failed", "b.csv committed"]);
}

#[test]
fn a_gathered_file_ends_before_the_unit_that_would_overflow_its_trailer() {
    for crash in [None, Some("commit.before=abort"), Some("commit.after=abort")] {
        let site =
            site("gather: {}, format: fixed, columns: [id: { width: 2 }], trailer: [n: { value: sum(id), width: 2 }]");
        site.deliver("a.csv", "id,note\n40,\n");
        site.deliver("b.csv", "id,note\n50,\n");
        site.run_once(0, "");
        site.deliver("c.csv", "id,note\n10,\n20,\n");
        crash.into_iter().for_each(|rule| site.abort_at(rule, ""));
        site.deliver("d.csv", "id,note\n60,\n");
        site.deliver("e.csv", "id,note\n70,\n");
        site.run_once(0, "--flush");
        assert_eq!(Vec::from_iter(site.outputs().into_values()), ["40\n50\n90\n", "10\n20\n60\n90\n", "70\n70\n"]);
    }
}

#[test]
fn rows_that_were_gathered_under_a_wrong_clock_do_not_wait_for_its_time() {
    let site = site("gather: {}");
    deliver(&site, 0..1);
    expect_status(0, &mut site.command_under(&["faketime", "-f", "+100d"], "run app.yaml --once"));
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..2));
}
