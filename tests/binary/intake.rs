//! Files as they really arrive.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use crate::site::{COPY, Site, gzip};
use crate::workload::Workload;

#[test]
fn a_reject_has_its_place_its_cause_and_its_bytes() {
    let site =
        Site::new(&COPY.replace("sinks:", "chain: { steps: [{ name: invert, set: { id: 6 div id } }] }\nsinks:"));
    site.deliver("a.csv.gz", gzip(b"id,note\r\n0,\"a\nb\"\r\n\r\n2,caf\xe9\r\n3,fine\r\n"));
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["2,fine"]);
    let expected = [
        json!({ "file": "a.csv.gz", "record": 1, "step": "invert", "reason": "expression",
                "detail": "division by zero, in `6 div id`", "raw": "0,\"a\nb\"" }),
        json!({ "file": "a.csv.gz", "record": 2, "step": "drop", "reason": "malformed",
                "detail": "note: `caf\u{fffd}` is not UTF-8; set the file's `encoding` in the format",
                "raw": "2,caf\u{fffd}", "raw_base64": "MixjYWbp" }),
    ];
    assert_eq!(site.rejects(), expected);
}

#[test]
fn a_file_is_known_by_its_bytes_and_no_move_overwrites() {
    let site = Site::new(COPY);
    let one = "id,note\n1,a\n";
    let two = "id,note\n2,b\n";
    for files in
        [&[("a.csv", one), ("b.csv", one)][..], &[("a.csv", two), ("b.csv", one)], &[("c.csv", ""), ("d.csv", "")]]
    {
        files.iter().for_each(|(name, text)| site.deliver(name, text));
        site.run_once(0, "");
    }
    assert_eq!(site.rows("rows"), ["1,a", "2,b"]);
    assert_eq!(site.names("in/archive"), ["000000000003_a.csv", "a.csv", "c.csv", "d.csv"]);
    assert_eq!(site.names("in/duplicate"), ["000000000004_b.csv", "b.csv"]);
    assert_eq!(site.read("in/archive/a.csv"), one);
}

#[test]
fn odd_names_are_taken_and_other_entries_are_left_alone() {
    let site = Site::new(COPY);
    let names = [b"caf\xe9 \"1\"\n.csv".to_vec(), format!("{}.csv", "é".repeat(125)).into_bytes()];
    for (id, name) in names.iter().enumerate() {
        site.write(Path::new("in").join(OsStr::from_bytes(name)), format!("id,note\n{id},x\n"));
    }
    site.deliver(".hidden.csv", "id,note\n8,x\n");
    site.deliver("upload.csv.tmp", "id,note\n9,x\n");
    std::fs::create_dir(site.path("in/folder.csv")).unwrap();
    std::os::unix::fs::symlink("nowhere", site.path("in/dangling.csv")).unwrap();
    site.run_once(0, "");
    assert_eq!(
        (site.rows("rows"), site.names("in")),
        (vec!["0,x".into(), "1,x".into()], vec!["upload.csv.tmp".into()])
    );
}

#[test]
fn a_file_is_not_taken_while_it_grows() {
    let site = Site::new(&COPY.replace("settle: 0s", "settle: 3s"));
    let server = site.serve("");
    let mut file = std::fs::File::create(site.path("in/a.csv")).unwrap();
    for part in ["id,no", "te\n1,", "a\n2", ",b\n"] {
        file.write_all(part.as_bytes()).unwrap();
        std::thread::sleep(Duration::from_millis(200));
    }
    drop(file);
    server.wait_committed(1);
    assert_eq!(site.rows("rows"), ["1,a", "2,b"]);
    server.stop();

    site.edit("settle: 3s", "settle: 300ms");
    site.deliver("b.csv", "id,note\n3,c\n");
    site.run_once(0, "");
    assert_eq!(site.rows("rows").len(), 3, "--once waits for what is there to settle");
}

#[test]
fn an_unreadable_file_leaves_no_trace_so_its_resend_counts_in_full() {
    let work = Workload::new(2, 12_000);
    let site = Workload::site();
    let whole = gzip(&work.files[0].1);
    site.deliver("a.csv.gz", &whole[..whole.len() - 100]);
    site.deliver("b.csv", work.files[0].1.replace(',', ";"));
    let said = site.run_once(1, "--flush");
    assert!(said.contains("cut short") && said.contains("delimiter: ';'"), "{said}");
    assert_eq!((site.names("in/failed").len(), site.outputs().len()), (2, 0));
    work.deliver(&site, ..);
    site.run_once(0, "--flush");
    work.verify(&site);
}

#[test]
fn a_file_too_large_to_hold_streams_through_and_is_taken_back_if_it_fails() {
    let app = COPY.replace("note: text", "at: timestamp, note: text").replace(
        "sinks:\n  rows: {}",
        "context: { steps: [{ name: once, dedup: { key: [id, at], time: at, keep: 1d } }] }\nsinks:\n  rows: { columns: [id] }",
    );
    let site = Site::new(&app);
    let note = "x".repeat(50_000);
    // 120 MB, which is more than the budget for all units together.
    let member =
        |part: u32| gzip((0..100).map(|id| format!("{},2026-03-01,{note}\n", 100 * part + id)).collect::<String>());
    let large = [vec![gzip("id,at,note\n")], (0..24).map(member).collect()].concat().concat();
    site.deliver("a.csv", "id,at,note\n5,2026-03-01,first\n");
    site.deliver("b.csv.gz", &large[..large.len() - 10]);
    site.deliver("c.csv.gz", &large);
    site.deliver("d.csv.gz", &large);
    let said = site.run_once(1, "");
    assert!(said.contains("2,401 read = 2,400 passed + 0 filtered + 0 rejected + 1 duplicate"), "{said}");
    assert_eq!(
        (site.names("in/failed"), site.names("in/duplicate")),
        (vec!["b.csv.gz".into()], vec!["d.csv.gz".into()])
    );
    assert_eq!(site.names("out/rows"), ["000000000001_a.csv", "000000000003_c.csv"]);
}

#[test]
fn a_backlog_longer_than_the_queue_keeps_its_order() {
    let site = Site::new(COPY);
    (0..700).for_each(|id| site.deliver(&format!("{id:03}.csv"), format!("id,note\n{},x\n", id % 600)));
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), (0..600).map(|id| format!("{id},x")).collect::<Vec<_>>());
    assert_eq!(site.names("in/duplicate").len(), 100);
}
