//! The trail's files: their reader, their retention, and what happens when one is lost or damaged.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;

use millrace_runtime::trail::{KeptRows, Trail};
use serde_json::json;

use super::{found, found_ids, search};
use crate::site::{COPY, Site, assert_says, table};

const TRAIL: &str = "state/apps/app/trail";

fn app(trace: &str) -> String {
    format!("{COPY}{trace}\n")
}

fn run(site: &Site, trace: &str, ids: std::ops::Range<u64>) {
    site.write("app.yaml", app(trace));
    site.deliver(&format!("{}.csv", ids.start), table(ids));
    site.run_once(0, "");
}

/// Which units the reader knows, and how many rows it gives of each.
fn kept(site: &Site, sink: &str) -> (Vec<RangeInclusive<u64>>, Vec<(u64, usize)>) {
    let trail = Trail::open_finished(&site.path(TRAIL)).unwrap();
    let mut reader = trail.rows(sink, 0..=u64::MAX).unwrap();
    let mut counts = Vec::<(u64, usize)>::new();
    while let Some(KeptRows { unit, columns, .. }) = reader.next_batch().unwrap() {
        match counts.last_mut().filter(|(last, _)| *last == unit) {
            Some((_, rows)) => *rows += columns[0].len(),
            None => counts.push((unit, columns[0].len())),
        }
    }
    (trail.kept(sink, 0..=u64::MAX).unwrap(), counts)
}

#[test]
fn a_unit_without_rows_differs_from_one_that_was_not_kept() {
    let site = Site::new(COPY);
    run(&site, "trace: { by: id }", 0..3);
    run(&site, "", 3..5);
    site.deliver("0_again.csv", table(0..3));
    run(&site, "trace: { by: id }", 5..9);
    run(&site, "trace: { by: note }", 9..10);
    assert_eq!(kept(&site, "rows"), (vec![1..=1, 3..=5], vec![(1, 3), (4, 4), (5, 1)]));
    assert_eq!(kept(&site, "other"), (vec![], vec![]));
    assert_eq!(search(&site, "note=n0")["searched"], json!([{ "first": 5, "last": 5 }]));
    site.write("app.yaml", app("trace: { by: [note, id] }"));
    assert_says(
        &site.expect(0, "trace app.yaml id=4"),
        "Records found: 0. Units searched: 1, 3 to 4. The last unit is 5",
    );
    assert_eq!(site.path("state/apps").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_unit_that_spans_two_files_is_whole_only_with_both() {
    let site = Site::new(&app("trace: { by: id }").replace("rows: {}", "rows: { discard: true }"));
    let note = "x".repeat(500_000);
    site.deliver(
        "a.csv",
        String::from_iter(["id,note\n".to_owned()].into_iter().chain((0..180).map(|id| format!("{id},{note}\n")))),
    );
    site.deliver("b.csv", table(180..182));
    site.run_once(0, "");
    let files = site.names(TRAIL);
    assert!(files.len() == 2 && files[1].starts_with("000000000001-"), "{files:?}");
    assert_eq!(kept(&site, "rows"), (vec![1..=2], vec![(1, 180), (2, 2)]));
    for id in [0, 179] {
        let row = &found(&site, &format!("id={id}"))[0]["story"][0]["events"][0];
        assert!(row["values"]["note"] == note && row["written_in"] == 1);
    }
    fs::remove_file(site.path(TRAIL).join(&files[0])).unwrap();
    assert_eq!(kept(&site, "rows"), (vec![2..=2], vec![(2, 2)]));
}

#[test]
fn lists_and_structs_are_kept_with_their_types() {
    let columns = "rows: { format: jsonl, columns: [pair: \"[struct(id AS n, note AS s), NULL]\", half: id * 0.5] }";
    let site = Site::new(&app("trace: { by: id }").replace("rows: {}", columns));
    site.deliver("a.csv", "id,note\n1,a\n3,\n");
    site.run_once(0, "");
    let values = &found(&site, "id=3")[0]["story"][0]["events"][0]["values"];
    assert_eq!(*values, json!({ "pair": r#"[{"n":3,"s":null},null]"#, "half": "1.5" }));
}

#[test]
fn files_are_deleted_when_all_of_their_units_have_expired() {
    let site = Site::new(COPY);
    run(&site, "trace: { by: id }", 0..2);
    run(&site, "trace: { by: [id, note] }", 2..4);
    run(&site, "trace: { by: id, keep: 1h }", 4..6);
    assert_eq!(site.names(TRAIL).len(), 3);
    run(&site, "trace: { by: id, keep: 1ms }", 6..8);
    assert_eq!(site.names(TRAIL), ["000000000003-000000.trail"]);
    assert_eq!(found_ids(&site, ""), ["3:1", "3:2", "4:1", "4:2"]);
    run(&site, "", 8..9);
    assert!(site.names(TRAIL).is_empty(), "the last `keep` outlasts the section");
}

#[test]
fn damage_never_stops_the_app_and_never_gives_a_wrong_story() {
    let site = Site::new(COPY);
    run(&site, "trace: { by: id }", 0..50);
    run(&site, "trace: { by: [id, note] }", 50..100);
    run(&site, "trace: { by: [id, note] }", 100..150);
    let [closed, open] = &Vec::from_iter(site.names(TRAIL).iter().map(|name| site.path(TRAIL).join(name)))[..] else {
        panic!()
    };
    let whole = fs::read(closed).unwrap();
    let story = search(&site, "id=7");
    let mut refusals = 0;
    for at in (0..700).step_by(41).chain((whole.len() - 60..whole.len()).step_by(11)) {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x10;
        fs::write(closed, bytes).unwrap();
        let ended = site.command("trace app.yaml --json id=7").output().unwrap();
        if ended.status.success() {
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&ended.stdout).unwrap(), story, "byte {at}");
        } else {
            assert_says(&String::from_utf8_lossy(&ended.stderr), "000000000001-000000.trail is damaged");
            refusals += 1;
        }
    }
    assert!(refusals > 5);

    fs::remove_file(closed).unwrap();
    let bytes = fs::read(open).unwrap();
    fs::write(open, &bytes[..bytes.len() - 100]).unwrap();
    site.deliver("last.csv", table(150..151));
    assert_says(&site.run_once(0, ""), "the trail lacks the units 3 to 3");
    assert_eq!(search(&site, "id=7")["searched"], json!([{ "first": 2, "last": 2 }, { "first": 4, "last": 4 }]));
    assert_eq!(["id=60", "id=150"].map(|query| found_ids(&site, query)), [["2:11"], ["4:1"]]);
}
