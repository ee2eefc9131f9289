//! With the app file, the restore of a backup takes its remaining steps, or refuses.

use std::fs;
use std::process::Command;

use crate::postgres::Postgres;
use crate::site::{COPY, Site, assert_says, expect_status, lines, project, sorted, table};
use crate::workload::Workload;

pub(crate) const RESTORE: &str = "restore saved.tar app.yaml";
pub(crate) const AGAIN: &str = "restore saved.tar app.yaml --write-again";

pub(crate) fn run(site: &Site, name: &str, ids: std::ops::Range<u64>) {
    site.deliver(name, table(ids));
    site.run_once(0, "");
}

pub(crate) fn back_up(site: &Site) {
    site.expect(0, "backup saved.tar --state state");
}

pub(crate) fn lose_state(site: &Site) {
    fs::remove_dir_all(site.path("state")).unwrap();
}

#[test]
fn later_output_is_written_again_only_when_the_operator_says_so() {
    let work = Workload::new(6, 300);
    let mut site = Workload::site();
    site.put_on_another_file_system("in/archive");
    let gathered = "  gathered: { from: calls, columns: [id, customer, charge], gather: { rows: 1000, age: 1d } }";
    site.edit("sinks:", &format!("trace: {{ by: [id] }}\nsinks:\n{gathered}"));
    work.deliver(&site, ..2);
    let server = site.serve("");
    server.wait_committed(2);
    site.expect(0, &format!("backup saved.tar --url {}", server.url));
    work.deliver(&site, 2..);
    server.wait_committed(6);
    drop(server);
    lose_state(&site);

    let before = site.outputs();
    let said = site.expect(1, RESTORE);
    assert_says(&said, "the backup ends at unit 2, and ./out has seen unit 6");
    assert_says(&said, "reads 4 input files again");
    assert!(site.outputs() == before && site.names("in").is_empty() && !site.path("state/apps").exists());

    for rule in ["relocate.after=abort@3", "restore.before=abort"] {
        let ended = site.command(AGAIN).env("MILLRACE_FAIL_POINTS", rule).output().unwrap();
        assert_eq!(ended.status.code(), None, "{rule}: {ended:?}");
    }
    site.expect(0, AGAIN);
    site.run_once(0, "--flush");
    work.verify(&site);
    assert_eq!(site.rows("gathered"), site.rows("calls"));
    assert_eq!((site.names("in/archive").len(), site.names("in/duplicate").len()), (6, 0));
    assert_says(&site.expect(0, "trace app.yaml id=12"), "calls_000.csv");
}

#[test]
fn if_nothing_has_happened_since_the_backup_the_app_just_goes_on() {
    let site = Site::new(COPY);
    run(&site, "a.csv", 0..2);
    back_up(&site);
    lose_state(&site);
    site.expect(0, RESTORE);
    run(&site, "b.csv", 2..4);
    assert_eq!(site.names("out/rows"), ["000000000001_a.csv", "000000000002_b.csv"]);
}

#[test]
fn input_is_read_again_under_its_name_and_needs_no_marker() {
    let options = "pattern: '^[ab]\\.csv$', recursive: true, marker: '{name}.done', archive: { by_day: true }";
    let site = Site::new(&COPY.replace("pattern: '\\.csv(\\.gz)?$'", options));
    let run = |name: &str, ids| {
        site.deliver(&format!("{name}.done"), "");
        run(&site, name, ids);
    };
    run("north/a.csv", 0..2);
    back_up(&site);
    run("north/a.csv", 2..4);
    run("b.csv", 4..6);
    lose_state(&site);
    assert_says(&site.expect(0, AGAIN), "returned 2 input files");
    site.run_once(0, "");
    let files = site.ledger("").into_iter().map(|row| row["file"].as_str().unwrap().to_owned());
    assert_eq!(sorted(files), ["b.csv", "north/a.csv", "north/a.csv"]);
    assert!(!site.path("in/.app.returned").exists());
    assert_eq!(sorted(site.rows("rows")), lines(0..6));
}

#[test]
fn what_it_cannot_do_is_refused_with_every_cause() {
    let site = Site::new(
        "name: app
lookups: { plans: { file: plans.csv, settle: 0s, key: [id], schema: [id: int], stores: { all: { key: [id], values: [id] } } } }
sources: { drop: { files: { directory: in, settle: 0s }, schema: [id: int, note: text] } }
sinks:
  numbered: { name: '{sequence}.csv' }
  partner: { directory: partner }
  gathered: { gather: { rows: 3, age: 1d } }
",
    );
    site.write("plans.csv", "id\n1\n");
    run(&site, "a.csv", 0..2);
    back_up(&site);
    run(&site, "b.csv", 2..4);
    lose_state(&site);
    site.edit("file: plans.csv, settle: 0s, ", "");
    site.edit("sources: {", "sources: { posted: { http: {}, schema: [id: int, note: text] },");
    site.edit(": { name:", ": { from: drop, name:");
    site.edit(": { directory: partner", ": { from: drop, directory: partner");
    site.edit(": { gather:", ": { from: drop, gather:");
    let before = site.outputs();
    let said = site.expect(1, AGAIN);
    for cause in [
        "the segment `plans` lacks the loads",
        "the source `posted` cannot read again",
        "had gathered rows at the backup",
        "partner has 1 file from after the backup",
        "the sink `numbered` may have used further",
    ] {
        assert_says(&said, cause);
    }
    assert!(site.outputs() == before && site.names("in").is_empty());
    site.write("other.yaml", COPY.replace("name: app", "name: other"));
    assert_says(&site.expect(2, "restore saved.tar other.yaml"), "the backup has the apps `app`");
}

#[test]
fn a_table_with_later_rows_is_found_before_anything_is_read_again() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int, note text)");
    let site = postgres.loader("");
    run(&site, "a.csv", 0..2);
    back_up(&site);
    run(&site, "b.csv", 2..4);
    lose_state(&site);
    assert_says(&site.expect(1, RESTORE), "and from `t` in postgres://");
    let said = site.expect(1, AGAIN);
    assert!(site.names("in").is_empty() && !site.path("state/apps").exists());
    let statement = said.split_once("Then run: ").unwrap().1.lines().next().unwrap();
    postgres.sql(&format!("DELETE FROM t WHERE id >= 2; {statement}"));
    site.expect(0, AGAIN);
    site.run_once(0, "");
    assert_eq!(postgres.loaded(), lines(0..4));
}

#[test]
fn a_backup_of_the_first_format_is_restored_with_its_steps() {
    let site = Site::new("");
    expect_status(0, Command::new("cp").arg("-R").arg(project("tests/fixtures/format-1").join(".")).arg(site.path("")));
    lose_state(&site);
    let before = site.outputs();
    site.expect(0, "restore backup.tar app.yaml --write-again --pause");
    let mut published = site.outputs();
    published.retain(|path, _| !before.contains_key(path));
    assert_eq!(
        Vec::from_iter(published.keys()),
        ["days/000000000005_2.csv", "pairs/000000000005_2.csv"],
        "were staged"
    );
    assert!(site.outputs().len() == before.len() + 2 && site.names("in").is_empty());
    assert_says(&site.run_once(1, ""), "state/app.paused");

    lose_state(&site);
    site.edit("first_sequence: 7", "first_sequence: 10");
    site.expect(0, "restore backup.tar app.yaml --write-again --lookups-unchanged");
    site.write("log/lines", site.read("log/lines") + "4\n");
    site.run_once(0, "");
    assert_eq!(site.read("out/ids/10.csv"), "id\n4\n");
}
