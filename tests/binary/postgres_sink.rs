//! Loading into PostgreSQL.

use crate::postgres::{PASSWORD, Postgres};
use crate::site::{COPY, Site, assert_says, expect_status, lines, table, wait_for};

#[test]
fn every_type_arrives_as_it_was_over_tls() {
    let postgres = Postgres::new();
    postgres.sql(
        r#"CREATE SCHEMA "My""s"; CREATE TABLE "My""s".t ("T; --" text, i int8, f float8, b bool, m numeric(38,9), d date,
           s timestamptz, y bytea, is_tls bool)"#,
    );
    postgres.sql(
        r#"CREATE FUNCTION is_tls() RETURNS bool RETURN (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid());
           ALTER TABLE "My""s".t ALTER is_tls SET DEFAULT is_tls(); ALTER DATABASE postgres SET timezone = 'Asia/Tokyo'"#,
    );
    let sink = format!(
        "rows: {{ postgres: {{ url: '{}?sslmode=require', password: '${{SECRET}}', table: 'My\"s.t' }} }}",
        postgres.url()
    );
    let schema = "['T; --': text, i: int, f: float, b: bool, m: 'decimal(38,9)', d: date, s: timestamp, y: bytes]";
    let site = Site::new(&COPY.replace("rows: {}", &sink).replace("[id: int, note: text]", schema));
    let row =
        "\"\\N\t\\.\r\né\",-9223372036854775808,1e-300,true,-0.000000001,0001-01-01,2026-03-01T00:00:00.000001Z,005cff";
    site.deliver("a.csv", format!("T; --,i,f,b,m,d,s,y\n{row}\n,1,,,,,,\n"));
    let run = |status, password: &str, is_trusted| {
        let mut command = site.command("run app.yaml --once");
        command.envs([("SSL_CERT_FILE", postgres.certificate())].into_iter().filter(|_| is_trusted));
        let said = expect_status(status, command.env("SECRET", password));
        assert!(!said.contains(password), "{said}");
        said
    };
    assert_says(&run(1, PASSWORD, false), "SSL_CERT_FILE");
    assert_says(&run(1, "a wrong one", true), "password authentication failed");
    run(0, PASSWORD, true);
    let found =
        postgres.sql(r#"SET timezone = 'UTC'; SELECT to_json("T; --"), i, f, b, m, d, s, y, is_tls FROM "My""s".t"#);
    let expected = r#""\\N\t\\.\r\né"|-9223372036854775808|1e-300|t|-0.000000001|0001-01-01|2026-03-01 00:00:00.000001+00|\x005cff|t"#;
    assert_eq!(found, format!("{expected}\n|1|||||||t\n"));
}

#[test]
fn a_crash_on_either_side_of_either_commit_loads_and_sets_aside_once() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int CHECK (id >= 0), note text)");
    let site = postgres.loader("");
    let points =
        ["commit.after", "postgres.before", "postgres.after", "sent.after", "note_refused.after", "finish.before"];
    for (file, point) in (0..).zip(points) {
        site.deliver(&format!("{file}.csv"), table(file * 10..file * 10 + 10) + "-1,bad\n");
        site.abort_at(&format!("{point}=abort"), "");
        site.run_once(0, "");
    }
    assert_eq!((postgres.loaded(), site.rejects().len()), (lines(0..60), 6));
    assert_eq!(site.serve("").metric("millrace_sink_refused_rows_total{app=\"app\",sink=\"rows\"}"), 6.0);
    assert_eq!(postgres.sql("SELECT sink, unit FROM millrace_commits"), "rows|6\n");
    assert_eq!(site.names("out/.staging"), ["last-000000000006", "stamp"]);
}

#[test]
fn a_sink_falls_behind_while_its_database_is_down_and_then_catches_up() {
    let mut postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int, note text); ALTER DATABASE postgres SET synchronous_commit = off");
    let site = postgres.loader("");
    let server = site.serve("");
    site.deliver("a.csv", table(0..10));
    server.wait_committed(1);
    postgres.crash();
    postgres.start();

    let _lock = postgres.begin("LOCK t; SELECT pg_sleep(600)");
    wait_for("the lock", || {
        postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1\n"
    });
    site.deliver("b.csv", table(10..20));
    wait_for("the load", || postgres.sql("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1\n");
    postgres.crash();
    assert_says(&server.wait_sink_down("rows"), "cannot send to `t` in postgres://127.0.0.1");

    site.deliver("c.csv", table(20..30));
    server.wait_committed(3);
    postgres.start();
    server.wait_caught_up();
    assert_eq!(postgres.loaded(), lines(0..30));
    assert!(!server.log().contains(PASSWORD));
}

#[test]
fn rows_that_the_database_refuses_are_set_aside_with_its_reasons() {
    let postgres = Postgres::new();
    postgres.sql(
        "CREATE TABLE notes (note text PRIMARY KEY); INSERT INTO notes SELECT 'n' || generate_series(0, 4999); \
         CREATE TABLE t (id int2 UNIQUE, note text NOT NULL REFERENCES notes DEFERRABLE INITIALLY DEFERRED)",
    );
    let site = postgres.loader("");
    let mut all = lines(0..5000);
    let bad = [
        (0, "70000,n1", "column id"),
        (2500, "7,n7", "already exists"),
        (2501, "9000,", "not-null"),
        (2502, "9001,a\0", "0x00"),
        (5004, "9002,x", "foreign key"),
    ];
    bad.iter().for_each(|(at, line, _)| all.insert(*at, line.to_string()));
    site.deliver("a.csv", format!("id,note\n{}\n", all.join("\n")));
    assert_says(&site.run_once(0, ""), "which has refused 5");
    assert_eq!(postgres.loaded(), lines(0..5000));
    assert_eq!((site.names("out/rejected"), site.rejects().len()), (vec!["000000000001_rows.refused.jsonl".into()], 5));
    for (reject, (_, line, reason)) in site.rejects().iter().zip(bad) {
        assert_says(reject["detail"].as_str().unwrap(), reason);
        assert_eq!(
            (reject["raw"].as_str().unwrap().replace('\t', ",").replace("\\N", ""), &reject["file"]),
            (line.into(), &"a.csv".into())
        );
    }
    assert_eq!(site.ledger("")[0]["outputs"][0]["refused"], 5);
}

#[test]
fn an_upsert_keeps_the_last_row_of_each_key() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int UNIQUE, note varchar(4))");
    let site = postgres.loader(", upsert: [id]");
    site.deliver("a.csv", "id,note\n1,a\n2,b\n1,c\n3,d\n3,too long\n,no\n");
    site.deliver("b.csv", "id,note\n2,\n4,e\n");
    site.run_once(0, "");
    assert_eq!((postgres.loaded().join(" "), site.rejects().len()), ("1,c 2, 3,d 4,e".into(), 2));
}

#[test]
fn a_table_that_does_not_fit_is_found_before_any_input_is_taken() {
    let postgres = Postgres::new();
    for (columns, said) in [
        ("", "does not exist"),
        ("id numeric", "no column `note`"),
        ("id numeric(9,2), note text", "keeps 2 decimals of 4"),
        ("id numeric(9,4), note text", "needs a unique index"),
        ("id int, note text", "keeps 0 decimals of 4"),
        ("id real, note text", "cannot hold every decimal(9,4)"),
        ("id numeric, note text, more int NOT NULL", "`more` is NOT NULL and has no default"),
    ] {
        postgres.sql(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE {} ({columns})",
            if columns.is_empty() { "u" } else { "t" }
        ));
        let site = postgres.loader(", upsert: [id]");
        site.edit("id: int", "id: 'decimal(9,4)'");
        site.deliver("a.csv", table(0..1));
        assert_says(&site.run_once(1, ""), said);
        assert_eq!(site.names("in"), ["a.csv"]);
    }
}

#[test]
fn check_refuses_to_upsert_additions_over_a_total() {
    let app = |step: &str| {
        let steps = format!("context:\n  steps:\n    - {{ name: sums, {step} }}\n    - {{ filter: n > 0 }}\nsinks:");
        let sink = "rows: { postgres: { url: 'postgres://host/db', table: t, upsert: [id] } }";
        Site::new(&COPY.replace("note: text", "at: timestamp").replace("sinks:", &steps).replace("rows: {}", sink))
    };
    let aggregate = "aggregate: { by: [id], values: { n: count(*) }, window: { tumbling: 1d, time: at }";
    let stitch = "stitch: { key: [id], time: at, values: { n: count(*) }, complete: n > 9, timeout: 1h, interim: 1m";
    for (step, total) in [(aggregate, "emit: total, keep: 9d"), (stitch, "emit: total")] {
        assert_says(
            &app(&format!("{step} }}")).expect(2, "check app.yaml"),
            "a further row of `sums` holds only what has been added",
        );
        app(&format!("{step}, {total} }}")).expect(0, "check app.yaml");
    }
}
