//! `--write-again` gives the later records their original rows, or changes nothing.

use std::fs;

use crate::archives::packed;
use crate::backup_steps::{AGAIN, RESTORE, back_up, lose_state, run};
use crate::postgres::Postgres;
use crate::site::{COPY, Site, assert_says, files_below, lines, sorted, table};

/// Each row shows its place in the order of all records.
const COUNTING: &str = "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, note: text] }
  other: { files: { directory: other, settle: 0s }, schema: [id: int, note: text] }
context:
  steps:
    - { from: [drop, other], set: { at: \"TIMESTAMP '2026-01-01 00:00:00'\" } }
    - name: counted
      running: { time: at, keep: 36500d, values: [place: { start: 0, update: before.place + 1 }] }
sinks:
  rows: { columns: [id, place] }
";

const PRICED: &str = "name: app
lookups: { prices: { file: prices.csv, settle: 0s, key: [id], schema: [id: int, price: int], stores: { all: { key: [id], values: [price] } } } }
sources: { drop: { files: { directory: in, settle: 0s }, schema: [id: int, note: text] } }
chain: { steps: [lookup: { store: prices.all, key: [id] }] }
sinks: { rows: { columns: [id, price] } }
";

#[track_caller]
fn assert_refused(site: &Site, cause: &str) {
    let tops = ["in", "out"].map(|top| site.path(top));
    let files = || sorted(tops.iter().filter(|top| top.exists()).flat_map(|top| files_below(top)));
    let before = files();
    assert_says(&site.expect(1, AGAIN), cause);
    assert!(files() == before && !site.path("state/apps").exists());
}

fn rename(site: &Site, from: &str, to: &str) {
    fs::rename(site.path(from), site.path(to)).unwrap();
}

/// The backup has `a.csv`, and lacks `b.csv` and `c.csv`.
fn three_files(site: Site) -> Site {
    run(&site, "a.csv", 0..1);
    back_up(&site);
    run(&site, "b.csv", 1..2);
    run(&site, "c.csv", 2..3);
    lose_state(&site);
    site
}

#[test]
fn input_that_has_left_the_archive_is_named() {
    let site = three_files(Site::new(COPY));
    rename(&site, "in/archive", "away");
    assert_refused(&site, r#"no longer has "b.csv" of unit 2, "c.csv" of unit 3"#);
    rename(&site, "away", "in/archive");
    site.write("in/archive/b.csv", table(7..8));
    assert_refused(&site, r#"no longer has "b.csv" of unit 2."#);
    site.deliver("b.csv", table(1..2));
    fs::remove_file(site.path("in/archive/b.csv")).unwrap();
    assert_says(&site.expect(1, RESTORE), "reads 2 input files again");
    site.expect(0, AGAIN);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..3));
}

#[test]
fn an_output_directory_that_does_not_know_every_unit_is_not_trusted() {
    let site = three_files(Site::new(COPY));
    let logbook = site.read("out/.staging/last-000000000003");
    let units = Vec::from_iter(logbook.split_inclusive('\n'));
    site.write("out/.staging/last-000000000003", [units[0], units[2]].concat());
    assert_refused(&site, "does not say what unit 2 has read");
    rename(&site, "out/.staging/last-000000000003", "out/.staging/last-000000000001");
    site.write("out/.staging/last-000000000001", units[0]);
    assert_refused(&site, "the archive has 2 later files");
    fs::remove_dir_all(site.path("out")).unwrap();
    assert_refused(&site, "./out is lost");
}

#[test]
fn a_unit_that_a_crash_has_kept_out_of_the_logbook_is_added() {
    let site = Site::new(COPY);
    run(&site, "a.csv", 0..1);
    back_up(&site);
    site.deliver("b.csv", table(1..2));
    site.abort_at("commit.after=abort", "");
    site.run_once(0, "");
    lose_state(&site);
    assert_says(&site.expect(0, AGAIN), "returned 1 input file,");
}

#[test]
fn a_zip_file_is_needed_and_a_failed_file_is_not() {
    let site = Site::new(&COPY.replace("pattern: '\\.csv(\\.gz)?$', ", ""));
    run(&site, "a.csv", 0..1);
    back_up(&site);
    site.deliver("b.zip", packed("b.zip", &[("1.csv", table(1..2).as_bytes()), ("2.csv", table(2..3).as_bytes())]));
    site.deliver("c.zip", "PK\x03\x04 cut short");
    site.command("run app.yaml --once").output().unwrap();
    fs::remove_file(site.path("in/failed/c.zip")).unwrap();
    lose_state(&site);
    rename(&site, "in/archive/b.zip", "b.zip");
    assert_refused(&site, r#"no longer has "b.zip""#);
    rename(&site, "b.zip", "in/archive/b.zip");
    site.expect(0, AGAIN);
    site.run_once(0, "");
    assert_eq!((site.rows("rows"), site.names("in/archive")), (lines(0..3), vec!["a.csv".into(), "b.zip".into()]));
}

#[test]
fn files_that_stay_in_their_directory_must_still_be_there() {
    for handling in ["read_only", "growing"] {
        let site = Site::new(&COPY.replace("settle: 0s", &format!("settle: 0s, {handling}: true")));
        let site = three_files(site);
        rename(&site, "in/b.csv", "b.csv");
        assert_refused(&site, r#"its directory no longer has "b.csv" of unit 2."#);
        rename(&site, "b.csv", "in/b.csv");
        site.expect(0, AGAIN);
        site.run_once(0, "");
        assert_eq!(sorted(site.rows("rows")), lines(0..3));
    }
    let site = three_files(Site::new(&COUNTING.replace("in, settle: 0s", "in, settle: 0s, read_only: true")));
    assert_refused(&site, "would read its later records in another order");
}

#[test]
fn files_are_read_in_their_original_order_through_crashes_and_further_restores() {
    let mut site = Site::new(COUNTING);
    site.put_on_another_file_system("in/archive");
    let places = |count: u64| Vec::from_iter((0..count).map(|id| format!("{id},{}", id + 1)));
    for (id, path) in
        (0..).zip(["in/x.csv", "in/x.csv", "other/z.csv", "in/x.csv", "in/b.csv", "other/a.csv", "in/x.csv"])
    {
        site.write(path, table(id..id + 1));
        site.run_once(0, "");
        if id == 0 {
            back_up(&site);
        }
    }
    assert_eq!(site.rows("rows"), places(7));
    // These wait already. One sorts first, and one has a name that is in use.
    site.deliver("a.csv", table(7..8));
    site.deliver("x.csv", table(8..9));
    for rule in ["commit.after=abort@2", "take_in.after=abort@2"] {
        lose_state(&site);
        site.expect(0, AGAIN);
        site.abort_at(rule, "");
    }
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), places(9));

    lose_state(&site);
    site.expect(0, AGAIN);
    site.deliver("0.csv", table(9..10));
    let server = site.serve("");
    server.wait_committed(10);
    server.wait_caught_up();
    server.stop();
    assert_eq!(site.rows("rows"), places(10));
    assert_eq!(site.names("in/archive").len() + site.names("other/archive").len(), 10);
    site.expect(0, "rerun app.yaml --output again");
}

#[test]
fn a_backup_whose_output_an_older_one_has_withdrawn_is_refused() {
    let site = Site::new(COPY);
    run(&site, "a.csv", 0..1);
    site.expect(0, "backup older.tar --state state");
    run(&site, "b.csv", 1..2);
    back_up(&site);
    lose_state(&site);
    site.expect(0, "restore older.tar app.yaml --write-again");
    site.run_once(0, "");
    lose_state(&site);
    assert_refused(&site, "taken back to unit 1");
}

#[test]
fn a_lookup_file_that_has_changed_is_refused() {
    let prices = |price: u64| format!("id,price\n0,{price}\n1,{price}\n2,{price}\n3,{price}\n");
    let site = Site::new(PRICED);
    site.write("prices.csv", prices(10));
    let site = three_files(site);
    site.write("prices.csv", prices(99));
    assert_refused(&site, "the file or query of the segment `prices` has changed");
    site.write("prices.csv", prices(10));
    site.expect(0, AGAIN);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["0,10", "1,10", "2,10"]);

    // The file looks as it did at the backup, but one record has met other prices.
    site.write("prices.csv", prices(99));
    run(&site, "d.csv", 3..4);
    site.write("prices.csv", prices(10));
    lose_state(&site);
    assert_refused(&site, "Later records have met version 2");
    site.expect(1, &format!("{AGAIN} --lookups-unchanged"));
    site.expect(0, &format!("{AGAIN} --pause"));
}

#[test]
fn a_lookup_query_that_gives_other_rows_is_refused() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE prices AS SELECT generate_series(0, 2) AS id, 10 AS price");
    let query = format!("postgres: {{ {}, every: 1h, query: 'SELECT * FROM prices ORDER BY id' }}", postgres.options());
    let site = three_files(Site::new(&PRICED.replace("file: prices.csv, settle: 0s", &query)));
    postgres.sql("UPDATE prices SET price = 99");
    assert_refused(&site, "the file or query of the segment `prices` has changed");
    postgres.sql("UPDATE prices SET price = 10");
    site.expect(0, AGAIN);
}
