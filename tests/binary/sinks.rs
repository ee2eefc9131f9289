//! Output as a loader wants it.

use std::fs;

use crate::site::{COPY, Site, assert_says};

const BILLING: &str = "billing:
    where: id > 0
    directory: exports/billing
    name: '{source}/B{sequence:4}_{stem}.dat'
    first_sequence: 41
    format: fixed
    columns: [id: { width: 3, pad: '0' }, text: { value: note, width: 2 }]
    trailer: [kind: { value: \"'T'\", width: 1 }, records: { value: count(*), width: 1 }, total: { value: sum(id), width: 4 }]
  nowhere: { discard: true }";

fn site() -> Site {
    Site::new(&COPY.replace("rows: {}", BILLING))
}

#[test]
fn the_sequence_has_no_gap_for_files_that_fail_are_empty_or_are_cut_off_by_a_crash() {
    let site = site();
    let too_many = format!("id,note\n{}", "1,x\n".repeat(10));
    for (name, content) in
        [("a", "id,note\n1,a\n20,bc\n3,long\n"), ("b", "id,note\n0,a\n"), ("c", &too_many), ("d", "id,note\n4,\n")]
    {
        site.deliver(&format!("{name}.csv"), content);
    }
    for point in ["commit.before", "commit.after"] {
        site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", format!("{point}=abort")).output().unwrap();
    }
    assert_says(&site.run_once(1, ""), "discarded by `nowhere`");
    assert_eq!(site.names("exports/billing/drop"), ["B0041_a.dat", "B0042_d.dat"]);
    assert_eq!(site.read("exports/billing/drop/B0041_a.dat"), "001a \n020bc\nT2  21\n");
    assert_eq!(site.rejects()[0]["detail"], "text: it has 4 bytes, and its `width` is 2");
    assert_says(
        site.ledger("--file c.csv")[0]["cause"].as_str().unwrap(),
        "the trailer of `billing` cannot be written: records:",
    );
    assert!(!site.path("out/nowhere").exists());
}

#[test]
fn after_a_restore_no_number_is_used_again_until_the_app_names_one() {
    let site = site();
    site.run_once(0, "");
    site.expect(0, "backup old.tar --state state");
    let next_name = |id: u32| {
        site.deliver("a.csv", format!("id,note\n{id},a\n"));
        site.run_once(0, "");
        let name = site.names("exports/billing/drop").remove(0);
        fs::remove_dir_all(site.path("exports/billing")).unwrap();
        name
    };
    assert_eq!(next_name(1), "B0041_a.dat");
    fs::remove_dir_all(site.path("state")).unwrap();
    site.expect(0, "restore old.tar --state state");
    fs::remove_file(site.path("state/app.paused")).unwrap();
    assert!(next_name(2).len() > "B0041_a.dat".len());
    site.edit("first_sequence: 41", "first_sequence: 43");
    assert_eq!(next_name(3), "B0043_a.dat");
    site.edit("  billing:", "  renamed:");
    assert_eq!(next_name(4), "B0044_a.dat");
    site.edit("  renamed:", "  billing:");
    assert_eq!(next_name(5), "B0045_a.dat");
}

#[test]
fn names_that_could_clash_or_feed_the_input_are_refused() {
    for (sinks, said) in [
        ("rows: { directory: in }", "would be taken as input"),
        ("rows: { name: '{stem}.csv' }", "`{unit}` or `{sequence}`"),
        ("a: { directory: x }\n  b: { directory: x }", "the same names"),
        ("rows: { name: '{unit}.csv.gz' }", "set `compression`"),
        ("rows: { format: parquet, trailer: [n: count(*)] }", "no trailer"),
    ] {
        assert_says(&Site::new(&COPY.replace("rows: {}", sinks)).expect(2, "check app.yaml"), said);
    }
}

#[test]
fn a_trailer_that_a_window_overflows_holds_the_app_and_fails_no_file() {
    let site = Site::new(
        "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [n: int, at: timestamp] }
context:
  steps: [{ name: daily, aggregate: { window: { tumbling: 1d, time: at }, values: { n: sum(n) } } }]
sinks:
  days: { format: fixed, columns: [n: { width: 2 }], trailer: [n: { value: sum(n), width: 1 }] }",
    );
    site.deliver("a.csv", "n,at\n10,2026-03-01\n1,2026-03-03\n");
    assert_says(&site.run_once(1, ""), "the trailer of `days` cannot be written");
    site.edit("width: 1", "width: 2");
    assert_says(&site.run_once(0, ""), "1 committed");
}
