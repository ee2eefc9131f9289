//! Rows that appear below the value that a source has read up to.

use super::Postgres;
use crate::site::{Site, assert_says, lines, sorted, wait_for};

/// Adds the rows with these ids, at the values of an expression of `id`.
fn insert(ids: std::ops::Range<u64>, at: &str) -> String {
    format!("INSERT INTO t SELECT id, 'n' || id, {at} FROM generate_series({}, {}) AS id", ids.start, ids.end - 1)
}

fn database(ty: &str) -> Postgres {
    let postgres = Postgres::new();
    postgres.sql(&format!("CREATE TABLE t (id int, note text, at {ty}); CREATE INDEX ON t (at)"));
    postgres
}

#[track_caller]
fn assert_read(site: &Site, ids: std::ops::Range<u64>) {
    assert!(sorted(site.rows("rows")) == sorted(lines(ids)), "{:?}", site.outcomes(""));
}

#[test]
fn a_row_of_a_long_transaction_is_read_whether_or_not_it_was_seen_writing() {
    let postgres = database("timestamptz");
    let site = postgres.poller("rising: at, timeout: 5s");
    let open = postgres.hold_open(&insert(0..1, "now()"));
    postgres.sql(&insert(1..2, "now()"));
    let server = site.serve("");
    server.wait_read(1);
    postgres.release(open);
    server.wait_read(2);
    postgres.sql(&insert(2..3, "now() - interval '1 day'"));
    server.wait_read(3);
    server.stop();
    site.run_once(0, "");
    assert_read(&site, 0..3);
}

#[test]
fn late_rows_are_read_once_through_crashes_updates_deletions_and_a_rename() {
    let postgres = database("int");
    postgres.sql(&insert(0..9000, "id * 2"));
    let site = postgres.poller("rising: at, per_unit: 3000");
    site.run_once(0, "");
    // Below all, between two, beside a row of the same value, and in place of as many that are deleted.
    let late = [insert(9000..9001, "-5"), insert(9001..9003, "id"), insert(9003..9004, "17001")].join(";");
    postgres.sql(&format!("{late}; UPDATE t SET note = 'edited' WHERE id < 50; DELETE FROM t WHERE id = 8500"));
    site.edit("feed:", "renamed:");
    for point in ["commit.before", "commit.after"] {
        site.abort_at(&format!("{point}=abort"), "");
    }
    site.run_once(0, "");
    assert_read(&site, 0..9004);

    postgres.sql("CREATE TABLE copy AS TABLE t; TRUNCATE t");
    site.run_once(0, "");
    postgres.sql("INSERT INTO t TABLE copy");
    site.run_once(0, "");
    assert_read(&site, 0..9004);
}

#[test]
fn a_value_far_ahead_hides_none_of_the_rows_that_follow() {
    let postgres = database("int");
    postgres.sql(&format!("{}; {}", insert(0..1, "1000000"), insert(1..2, "6000")));
    let site = postgres.poller("rising: at, per_unit: 10");
    site.run_once(0, "");
    postgres.sql(&insert(2..13_000, "id"));
    site.run_once(0, "");
    assert!(site.ledger("").len() > 2, "a range that has grown is read in parts");
    postgres.sql(&insert(13_000..13_003, "(id - 13000) * 6000"));
    site.run_once(0, "");
    assert_read(&site, 0..13_003);
}

#[test]
fn rows_are_not_read_again_when_their_values_are_spelled_anew() {
    let postgres = database("timestamptz");
    let at = "timestamptz '2026-03-01 00:00Z' + id * interval '1.25 s'";
    postgres.sql(&insert(1..5000, at));
    let site = postgres.poller("rising: at, per_unit: 2500");
    site.run_once(0, "");
    for change in ["ALTER DATABASE postgres SET timezone = 'Asia/Tokyo'", "ALTER TABLE t ALTER at TYPE timestamptz(1)"]
    {
        postgres.sql(&format!("DELETE FROM t WHERE id = 4999; {change}"));
        site.run_once(0, "");
    }
    postgres.sql(&insert(0..1, at));
    site.run_once(0, "");
    assert_read(&site, 0..5000);
}

#[test]
fn where_new_rows_cannot_be_told_the_app_stops_with_the_cause() {
    let postgres = database("int");
    postgres.sql(&insert(0..5, "id * 2"));
    let site = postgres.poller("rising: at");
    site.run_once(0, "");
    postgres.sql(&format!("UPDATE t SET note = 'edited' WHERE id = 2; {}", insert(5..6, "4")));
    assert_says(&site.run_once(1, ""), "would miss rows whose `at` is at most 8: one value has more rows");
    postgres.sql("UPDATE t SET at = 5 WHERE id = 5");
    site.run_once(0, "");
    assert_read(&site, 0..6);

    postgres.sql(&format!("TRUNCATE t; {}", insert(6..8, "(id - 6) * 2")));
    assert_says(&site.run_once(1, ""), "seem to have begun anew");
    site.edit("SELECT *", "SELECT id, note, at");
    site.run_once(0, "");
    assert_read(&site, 0..6);
}

#[test]
fn a_vacuum_is_not_waited_for() {
    let postgres = database("int");
    postgres.sql("ALTER TABLE t SET (autovacuum_enabled = off)");
    postgres.sql(&format!("{}; DELETE FROM t WHERE id >= 10", insert(0..100_000, "id")));
    postgres
        .sql("ALTER DATABASE postgres SET vacuum_cost_delay = 100; ALTER DATABASE postgres SET vacuum_cost_limit = 1");
    let _vacuum = postgres.begin("VACUUM t");
    let locks = "SELECT count(*) FROM pg_locks WHERE relation = 't_at_idx'::regclass AND mode = 'RowExclusiveLock'";
    wait_for("the vacuum", || postgres.sql(locks) == "1\n");
    let site = postgres.poller("rising: at, timeout: 1h");
    site.run_once(0, "");
    assert_read(&site, 0..10);
    assert_eq!(postgres.sql(locks), "1\n");
}
