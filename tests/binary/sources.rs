//! Where a source finds its files, when and in which order it takes them, and where they go.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::site::{COPY, Site, assert_says, wait_for};

fn site(files: &str) -> Site {
    Site::new(&COPY.replace(r"directory: in, pattern: '\.csv(\.gz)?$', settle: 0s", files))
}

fn record(id: u32) -> String {
    format!("id,note\n{id},x\n")
}

#[test]
fn nested_directories_keep_their_paths_and_an_archive_keeps_its_days() {
    let site = site("directory: [in, more], recursive: true, settle: 0s, archive: { directory: in/kept, keep: 30d }");
    for (id, path) in (1..).zip([
        "in/north/a.csv",
        "more/a.csv",
        "in/.hidden/a.csv",
        "in/kept/2020-01-01/a.csv",
        "in/kept/notes/a.csv",
    ]) {
        site.write(path, record(id));
    }
    site.write("in/south/deep/a.csv", "nothing\n");
    site.run_once(1, "");
    assert_eq!(site.outcomes(""), ["a.csv committed", "north/a.csv committed", "south/deep/a.csv failed"]);
    let day = |unit: usize| site.ledger("")[unit]["committed_at"].as_str().unwrap()[..10].to_owned();
    for path in
        [format!("in/kept/{}/a.csv", day(0)), format!("in/kept/{}/north/a.csv", day(1)), "in/kept/notes/a.csv".into()]
    {
        assert!(site.path(&path).exists(), "{path}");
    }
    assert!(!site.path("in/kept/2020-01-01").exists());
    site.write("in/failed/south/deep/a.csv", record(9));
    site.expect(0, "reprocess app.yaml --failed");
    assert_eq!(site.rows("rows"), ["2,x", "1,x", "9,x"]);
}

#[test]
fn files_are_taken_by_name_time_or_capture() {
    for (order, expected) in
        [("name", ["10,x", "9,x", "8,x"]), ("time", ["9,x", "8,x", "10,x"]), ("file.n", ["8,x", "9,x", "10,x"])]
    {
        let site = site(&format!(r"directory: in, settle: 0s, pattern: '_(?<n>\d+)', order: {order}"));
        for (name, id, age) in [("a_10", 10, 1), ("b_9", 9, 3), ("c_8", 8, 2)] {
            site.deliver(name, record(id));
            File::open(site.path(format!("in/{name}")))
                .unwrap()
                .set_modified(SystemTime::now() - Duration::from_secs(age))
                .unwrap();
        }
        site.run_once(0, "");
        assert_eq!(site.rows("rows"), expected);
    }
}

#[test]
fn a_source_with_priority_goes_before_the_backlog_of_another() {
    for is_once in [true, false] {
        let urgent = "  urgent: { files: { directory: urgent, settle: 0s, priority: 1 }, schema: [id: int, note: text] }\nsinks:";
        let site = Site::new(&COPY.replace("sinks:", urgent).replace("rows: {}", "rows: { from: [drop, urgent] }"));
        (0..80).for_each(|id| site.write(format!("{}/{id:02}.csv", if id < 40 { "in" } else { "urgent" }), record(id)));
        if is_once {
            drop(site.run_once(0, ""))
        } else {
            site.serve("").wait_committed(80)
        }
        assert_eq!(site.rows("rows"), Vec::from_iter((40..80).chain(0..40).map(|id| format!("{id},x"))));
    }
}

#[test]
fn a_file_waits_for_its_marker_and_takes_it_along() {
    let site = site("directory: in, marker: '{stem}.done'");
    site.deliver("a.csv", record(1));
    site.deliver("b.csv", "nothing\n");
    site.deliver("b.done", "");
    assert_says(&site.run_once(1, ""), "wait for their markers, such as \"a.csv\"");
    assert_eq!(site.names("in"), ["a.csv"]);
    site.deliver("a.done", "");
    site.write("in/failed/b.csv", record(2));
    let server = site.serve("");
    server.wait_committed(1);
    server.call("POST", "/v1/apps/app/files/retry", "");
    server.wait_committed(2);
    assert!(site.names("in").is_empty());
}

#[test]
fn a_name_counts_as_a_duplicate_only_where_the_source_says_so() {
    let site = site("directory: in, settle: 0s, duplicates: name");
    for content in ["nothing\n".to_owned(), String::new(), record(1), record(2), String::new()] {
        site.deliver("a.csv", content);
        site.command("run app.yaml --once").output().unwrap();
    }
    assert_eq!(
        site.outcomes(""),
        ["failed", "committed", "committed", "duplicate", "committed"].map(|outcome| format!("a.csv {outcome}"))
    );
}

#[test]
fn a_read_only_directory_is_never_written_and_each_file_counts_once() {
    let site = site("directory: in, settle: 0s, read_only: true, poll: 20ms");
    site.deliver("a.csv", record(1));
    site.deliver("b.csv", "id;note\n2;x\n");
    site.run_once(1, "");
    let untouched = fs::metadata(site.path("in")).unwrap().modified().unwrap();
    assert_says(&site.run_once(0, ""), "0 committed, 0 duplicate, 0 failed");
    site.expect(1, "reprocess app.yaml --failed");
    assert_eq!(fs::metadata(site.path("in")).unwrap().modified().unwrap(), untouched);

    let server = site.serve("");
    site.deliver("a.csv", record(1));
    wait_for("the copy", || server.app()["files"]["duplicate"] == 1);
    site.deliver("b.csv", record(2));
    server.wait_committed(2);
    wait_for("an empty backlog", || server.metric(r#"millrace_backlog_files{app="app",source="drop"}"#) == 0.0);
    assert_eq!((site.rows("rows"), site.ledger("").len()), (vec!["1,x".to_owned(), "2,x".to_owned()], 5));
    fs::remove_dir_all(site.path("in")).unwrap();
    server.wait_state("paused");
}

#[test]
fn several_formats_feed_one_schema() {
    let site = Site::new(
        "name: app
schemas:
  call: [id: int, at: timestamp]
sources:
  new: { files: { directory: in, pattern: jsonl, settle: 0s }, format: jsonl, schema: call, layout: { id: { path: call.id } } }
  old:
    files: { directory: in, settle: 0s }
    format: fixed
    timezone: Asia/Tokyo
    schema: call
    layout: { id: { length: 2 }, at: { length: 10, format: '%y%m%d%H%M' } }
sinks:
  rows: { from: [new, old] }",
    );
    site.deliver("a.txt", "072603010900\n");
    site.deliver("b.jsonl.gz", crate::site::gzip(r#"{"call": {"id": 8}, "at": "2026-03-01T00:00:00Z"}"#));
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["8,2026-03-01T00:00:00Z", "7,2026-03-01T00:00:00Z"]);
}

#[test]
fn a_directory_may_have_the_name_of_an_archived_file() {
    let site = site("directory: in, recursive: true, settle: 0s");
    for (id, name) in [(1, "x"), (2, "x/y")] {
        site.deliver(name, record(id));
        site.run_once(0, "");
    }
    assert_eq!(site.read("in/archive/000000000002_x/y"), record(2));
    site.expect(0, "rerun app.yaml --output again");
}

#[test]
fn an_archive_that_is_emptied_has_no_other_use() {
    let site = site("directory: in, archive: { directory: out/rows, keep: 1d }");
    assert_says(&site.expect(2, "check app.yaml"), "which has another use");
}
