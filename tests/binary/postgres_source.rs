//! Polling PostgreSQL by a rising column.

use crate::postgres::Postgres;
use crate::site::{Site, assert_says, lines, wait_for};

fn site(postgres: &Postgres, more: &str) -> Site {
    let poll = format!("{}, query: 'SELECT * FROM t', every: 20ms, {more}", postgres.options());
    Site::new(&format!(
        "name: app\nsources:\n  feed: {{ postgres: {{ {poll} }}, schema: [id: int, note: text] }}\nsinks:\n  rows: {{}}\n"
    ))
}

fn insert(ids: std::ops::Range<u64>) -> String {
    format!("INSERT INTO t SELECT id, 'n' || id FROM generate_series({}, {}) AS id", ids.start, ids.end - 1)
}

#[test]
fn each_row_is_read_once_through_crashes_and_a_rename() {
    let postgres = Postgres::new();
    postgres.sql(&format!("CREATE TABLE t (id int, note text); {}", insert(0..30)));
    let site = site(&postgres, "rising: id, per_unit: 4, after: 4");
    for point in ["commit.before", "commit.after", "finish.before"] {
        site.abort_at(&format!("{point}=abort"), "");
    }
    site.run_once(0, "");
    assert_eq!((site.rows("rows"), site.ledger("").len()), (lines(5..30), 7));
    postgres.sql(&insert(30..33));
    site.edit("feed:", "renamed:");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(5..33));
    site.edit("rising: id", "rising: note");
    assert_says(&site.run_once(1, ""), "has read up to id = 32");
}

#[test]
fn ties_stay_together_and_any_value_can_be_the_last() {
    let postgres = Postgres::new();
    postgres.sql(r"CREATE TABLE t (id int, note text, y bytea); INSERT INTO t VALUES (1, 'a''\', '\x00ff'), (2, 'a''\', ''), (3, 'b', NULL), (4, NULL, NULL)");
    let site = site(&postgres, "rising: note, per_unit: 1");
    site.edit("note: text", "note: text, y: bytes");
    site.run_once(0, "");
    assert_eq!((site.rows("rows").join(" "), site.ledger("").len()), (r"1,a'\,00ff 2,a'\, 3,b,".into(), 2));
    site.edit("y: bytes", "z: bytes");
    postgres.sql("INSERT INTO t VALUES (5, 'c')");
    assert_says(&site.run_once(1, ""), "`z`");
    site.edit(", z: bytes", "");
    site.run_once(0, "");
    assert_eq!(site.rows("rows")[3..], ["5,c"]);
}

#[test]
fn a_lower_value_that_commits_later_is_not_passed_over_and_an_outage_is_waited_out() {
    let mut postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int, note text); CREATE TABLE go ()");
    let waits = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$";
    let _slow = postgres.begin(&format!("{}; {waits}", insert(0..1)));
    let is_running = |text: &str| {
        postgres.sql(&format!("SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {text}"))
            == "1\n"
    };
    wait_for("the slow writer", || is_running("wait_event = 'PgSleep'"));
    postgres.sql(&insert(1..2));
    let site = site(&postgres, "rising: id");
    let server = site.serve("");
    wait_for("the poll", || is_running("query LIKE '%pg_locks%'"));
    postgres.sql("INSERT INTO go DEFAULT VALUES");
    server.wait_read(2);

    postgres.crash();
    assert_says(&server.wait_paused(), "cannot query postgres://127.0.0.1");
    postgres.start();
    postgres.sql(&insert(2..4));
    server.wait_read(4);
    server.wait_state("running");
    assert_eq!(site.rows("rows"), lines(0..4));
}
