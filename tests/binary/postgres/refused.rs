//! Rows that the database has refused are held, and sent again.

use serde_json::Value;

use super::Postgres;
use crate::site::{Site, assert_says, lines, table, wait_for};

fn held(site: &Site, selection: &str) -> Vec<Value> {
    let list: Value = site.expect(0, &format!("rejects app.yaml --json {selection}")).parse().unwrap();
    list["records"].as_array().unwrap().clone()
}

fn allow_below(postgres: &Postgres, id: u64) {
    postgres.sql(&format!("ALTER TABLE t DROP CONSTRAINT IF EXISTS low, ADD CONSTRAINT low CHECK (id < {id})"));
}

#[test]
fn refused_rows_are_selected_like_rejects_and_stay_held_until_they_pass() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int, note text)");
    allow_below(&postgres, 3);
    let site = postgres.loader("");
    site.deliver("a.csv", table(0..6) + "x,malformed\n");
    site.deliver("b.csv", table(6..8));
    site.run_once(0, "");
    let counted = site.expect(0, "reprocess app.yaml --dry-run");
    assert!(counted.starts_with("6 record") && counted.contains("refused"), "{counted}");
    let first = &held(&site, "--reason refused --file a.csv")[0];
    assert_eq!([&first["raw"], &first["step"]], ["3\tn3", "sink.rows"]);
    assert_says(first["detail"].as_str().unwrap(), "violates check constraint");

    allow_below(&postgres, 5);
    assert_says(&site.expect(0, "reprocess app.yaml --reason refused"), "3 of the rows were refused");
    assert_eq!(postgres.loaded(), lines(0..5));
    assert_eq!(held(&site, "--reason refused --unit 1").len(), 1);

    allow_below(&postgres, 100);
    site.edit("rows:", "renamed:");
    assert_says(&site.expect(0, "reprocess app.yaml --reason refused"), "3 of the rejects stay held");
    site.edit("renamed:", "rows:");
    site.expect(0, "reprocess app.yaml --file a.csv");
    assert_eq!(postgres.loaded(), lines(0..6));
    for _ in 0..2 {
        site.expect(0, "reprocess app.yaml");
    }
    assert_eq!(postgres.loaded(), lines(0..8));
    assert_eq!(held(&site, "").len(), 1);
}

#[test]
fn a_refused_row_is_sent_again_once_through_any_crash() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int, note text)");
    let site = postgres.loader("");
    let points = [
        "commit.before",
        "commit.after",
        "postgres.before",
        "postgres.after",
        "sent.after",
        "hold.after",
        "note_refused.after",
        "finish.before",
    ];
    for (first, point) in (0..).step_by(3).zip(points) {
        let rule = format!("{point}=abort");
        allow_below(&postgres, first + 1);
        site.deliver(&format!("{first}.csv"), table(first..first + 3));
        site.abort_at(&rule, "");
        site.run_once(0, "");
        assert_eq!(held(&site, "").len(), 2, "{point}");

        allow_below(&postgres, first + 2);
        let cut_off = site.command("reprocess app.yaml").env("MILLRACE_FAIL_POINTS", &rule).output().unwrap();
        assert_eq!(cut_off.status.code(), None, "{point}");
        site.expect(0, "reprocess app.yaml");
        assert_eq!(held(&site, "").len(), 1, "{point}");

        allow_below(&postgres, first + 3);
        site.expect(0, "reprocess app.yaml");
        assert_eq!(postgres.loaded(), lines(0..first + 3), "{point}");
    }
}

#[test]
fn a_replayed_upsert_overwrites_no_newer_row() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int UNIQUE, note varchar(3))");
    let site = postgres.loader(", upsert: [id]");
    site.deliver("a.csv", "id,note\n1,first\n1,new\n2,old\n2,second\n3,third\n4,fourth\n5,fifth\n,lost\n,gone\n");
    site.deliver("b.csv", "id,note\n3,new\n4,newer\n5,much too long\n");
    let server = site.serve("");
    wait_for("the refusals", || server.get("/v1/apps/app/rejects")["records"] == 9);
    postgres.sql("ALTER TABLE t ALTER note TYPE varchar(6)");
    let replay = || site.expect(0, &format!("reprocess app --url {}", server.url));
    assert_says(&replay(), "9 read = 5 passed + 4 filtered");
    assert_eq!(postgres.loaded(), ["1,new", "2,second", "3,new", "4,newer"]);

    site.deliver("c.csv", "id,note\n5,new\n");
    wait_for("the newer row", || postgres.loaded().len() == 5);
    postgres.sql("ALTER TABLE t ALTER note TYPE text");
    replay();
    assert_eq!(postgres.loaded()[4], "5,new");
    assert_eq!(held(&site, "").len(), 2, "rows without a key do not replace each other");
}

#[test]
fn refused_rows_are_given_up_after_their_time() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int UNIQUE CHECK (id = 0), note text)");
    let site = postgres.loader(", upsert: [id]");
    site.edit("sinks:", "rejects: { keep: 1s }\nsinks:");
    site.deliver("a.csv", table(0..3));
    let server = site.serve("");
    let units = || server.get("/v1/apps/app/files")["units"].as_array().unwrap().clone();
    wait_for("their end", || units().iter().any(|unit| unit["given_up"]["refused"] == 2));
    assert!(held(&site, "").is_empty());
}
