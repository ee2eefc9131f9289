//! `check --connect`, for the systems whose own tests do not run it.

use crate::nats::Nats;
use crate::postgres::Postgres;
use crate::s3::Store;
use crate::site::{Site, assert_says, free_port};

#[test]
fn each_connection_and_right_is_tried_and_nothing_is_left() {
    let (postgres, nats, store) = (Postgres::new(), Nats::new(), Store::new());
    postgres.sql("CREATE TABLE t (id int, note text)");
    let (database, queue, bucket) = (postgres.options(), nats.options(), store.options("calls"));
    let schema = "schema: [id: int, note: text]";
    let site = Site::new(&format!(
        "name: app
sources:
  polled: {{ postgres: {{ {database}, query: SELECT * FROM t, rising: id }}, {schema} }}
  queued: {{ nats: {{ {queue}, stream: CALLS }}, format: jsonl, {schema} }}
  stored: {{ s3: {{ {bucket} }}, {schema} }}
sinks:
  loaded: {{ from: polled, postgres: {{ {database}, table: t }} }}
  sent: {{ from: polled, nats: {{ {queue}, subject: calls.out }} }}
  uploaded: {{ from: polled, s3: {{ {} }} }}
",
        store.options("rated")
    ));
    let said = site.expect(0, "check app.yaml --connect");
    assert_eq!(said.matches("\n  ok ").count(), 7, "{said}");
    assert_eq!(postgres.sql("SELECT to_regclass('millrace_commits') IS NULL"), "t\n");
    assert_eq!(site.names(""), ["app.yaml"]);

    for (from, to) in [
        ("rising: id", "rising: number"),
        ("stream: CALLS", "stream: OTHER"),
        ("table: t", "table: u"),
        ("calls.out", "other"),
    ] {
        site.edit(from, to);
    }
    site.edit(
        "sinks:\n",
        &format!("sinks:\n  posted: {{ from: polled, http: {{ url: 'http://127.0.0.1:{}/' }} }}\n", free_port()),
    );
    let said = site.expect(1, "check app.yaml --connect");
    for part in [
        "but not `number`",
        "FAILED  source queued",
        "\"u\" does not exist",
        "FAILED  sink sent",
        "FAILED  sink posted",
        "5 connections failed",
    ] {
        assert_says(&said, part);
    }
}
