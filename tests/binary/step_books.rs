//! The books, the held rejects and the replay of the rows that stateful steps emit; and records that pass in part.

use serde_json::{Value, json};

use crate::site::{Site, assert_says};

/// A stitched call can be refused on one branch of two.
const CALLS: &str = "name: app
lookups:
  fees: { file: fees.csv, settle: 0s, key: [plan], schema: [plan: text, fee: int], stores: { by_plan: { key: [plan], values: [fee] } } }
sources:
  parts: { files: { directory: in, settle: 0s }, schema: [id: int, plan: text, at: timestamp, price: 'decimal(6,2)'] }
context:
  steps:
    - name: calls
      stitch:
        key: [id]
        time: at
        values: { plan: first(plan), began: min(at), price: sum(price), parts: count(*) }
        complete: parts = 2
        timeout: 6h
    - { name: rated, lookup: { store: fees.by_plan, key: [plan], reject_as: no_fee } }
    - { name: daily, aggregate: { window: { tumbling: 1d, time: began }, values: { fees: sum(fee) } } }
sinks:
  rated: { from: rated, columns: [id, began, price, fee, status] }
  dear: { from: calls, where: price > 5, columns: [id] }
  daily: { from: daily, columns: [fees, late] }
  statistics: { from: ledger, columns: [outcome, step_rows, step_passed, step_rejected, step_partial, incomplete] }
";

/// Call 1 passes, 2 has no fee, 3 has none either but is dear, and 4 never ends.
fn site() -> Site {
    let site = Site::new(CALLS);
    site.write("fees.csv", "plan,fee\nbasic,1\n");
    let calls = [(1, "basic", "0.25"), (2, "gold", ""), (3, "gold", "4.50")];
    let parts = calls.map(|(id, plan, price)| format!("{id},{plan},2026-03-01 10:00:0{id}.5,{price}\n").repeat(2));
    site.deliver("a.csv", format!("id,plan,at,price\n{}4,gold,2026-03-01 10:00:04,1\n", parts.concat()));
    site
}

fn books([read, passed, rejected]: [u64; 3]) -> Value {
    json!({ "read": read, "passed": passed, "filtered": 0, "rejected": rejected, "duplicate": 0 })
}

#[track_caller]
fn assert_each_passed_once(site: &Site) {
    site.run_once(0, "--flush");
    let rated = [
        "1,2026-03-01T10:00:01.5Z,0.50,1,complete",
        "2,2026-03-01T10:00:02.5Z,,10,complete",
        "3,2026-03-01T10:00:03.5Z,9.00,10,complete",
        "4,2026-03-01T10:00:04Z,1.00,10,incomplete",
    ];
    assert_eq!(site.rows("rated"), rated);
    assert_eq!(site.rows("dear"), ["3"]);
    let fees = site.rows("daily").into_iter().map(|row| row.split_once(',').unwrap().0.parse::<u64>().unwrap());
    assert_eq!(fees.sum::<u64>(), 31);
    assert_eq!(site.expect(0, "reprocess app.yaml --dry-run"), "0 records held\n");
}

#[test]
fn the_rows_of_a_step_have_books_wherever_the_records_do() {
    let site = site();
    let line = "4 emitted = 2 passed (1 only in part) + 0 filtered + 2 rejected + 0 duplicate; 1 incomplete";
    assert_says(&site.run_once(0, "--flush"), &format!("step     calls: {line}"));
    assert_eq!(site.rows("statistics"), ["committed,3,2,1,1,0", "flushed,2,1,1,0,1"]);
    let first = json!({ "rows": books([3, 2, 1]), "partial": 1, "complete": 3, "incomplete": 0 });
    assert_eq!(site.ledger("")[0]["steps"], json!({ "calls": first }));
    assert_says(&site.expect(0, "files app.yaml"), "calls: 1 emitted = 0 passed + 0 filtered + 1 rejected");

    let server = site.serve("");
    let calls = json!({ "rows": books([4, 2, 2]), "partial": 1, "complete": 3, "incomplete": 1 });
    assert_eq!(server.app()["steps"]["calls"], calls);
    assert_eq!(server.app()["steps"]["daily"]["rows"], books([1, 1, 0]));
    assert_says(&site.expect(0, &format!("status --url {}", server.url)), &format!("rows of calls: {line}"));
    let newest = &server.get("/v1/apps/app/rejects/records")["records"][0];
    assert_eq!(
        [&newest["given_out_by"], &newest["record"], &newest["file"]],
        [&json!("calls"), &Value::Null, &Value::Null]
    );
    assert_eq!(newest["raw"], "4,gold,2026-03-01T10:00:04Z,1.00,1,incomplete");
}

#[test]
fn a_rejected_row_resumes_below_its_step_and_passes_once() {
    let site = site();
    site.run_once(0, "--flush");
    assert_eq!(site.expect(0, "reprocess app.yaml --dry-run"), "3 records held: no_fee 3\n");
    assert_says(&site.expect(0, "reprocess app.yaml"), "3 read = 0 passed + 0 filtered + 3 rejected");
    site.write("fees.csv", "plan,fee\nbasic,1\ngold,10\n");
    site.edit("- name: calls\n", "- name: whole\n      was: calls\n");
    site.edit("from: calls", "from: whole");
    assert_says(&site.expect(0, "reprocess app.yaml --reason no_fee"), "3 read = 3 passed");
    site.expect(0, "reprocess app.yaml");
    assert_each_passed_once(&site);
}

#[test]
fn a_replay_of_rows_that_is_killed_at_any_point_doubles_nothing() {
    for point in ["seal.before", "commit.before", "commit.after", "rename.after"] {
        let site = site();
        site.run_once(0, "--flush");
        site.write("fees.csv", "plan,fee\nbasic,1\ngold,10\n");
        let killed = site.command("reprocess app.yaml").env("MILLRACE_FAIL_POINTS", format!("{point}=abort")).output();
        assert!(killed.unwrap().status.code().is_none(), "{point}");
        site.expect(0, "reprocess app.yaml");
        assert_each_passed_once(&site);
    }
}

#[test]
fn rows_stay_held_while_their_step_gives_out_rows_of_another_kind() {
    let site = site();
    site.run_once(0, "--flush");
    site.write("fees.csv", "plan,fee\nbasic,1\ngold,10\n");
    site.edit("price: sum(price)", "price: count(price)");
    assert_says(&site.expect(0, "reprocess app.yaml"), "removed or rewired since: calls");
    site.edit("price: count(price)", "price: sum(price)");
    site.expect(0, "reprocess app.yaml");
    assert_each_passed_once(&site);
}

#[test]
fn the_reasons_that_max_rejects_lists_leave_out_duplicates() {
    let site = Site::new(
        "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, max_rejects: 10%, schema: [id: int, at: timestamp] }
context:
  steps:
    - { name: once, dedup: { key: [id, at], time: at, keep: 1d } }
sinks: { rows: {} }
",
    );
    site.deliver("a.csv", "id,at\n1,2026-03-01 08:00:00\n1,2026-03-01 08:00:00\nx,2026-03-01 08:00:00\n");
    assert_says(
        &site.run_once(1, ""),
        "1 of its 3 records are rejected, which is above `max_rejects: 10%` (1 malformed)",
    );
}

#[test]
fn a_record_with_rejected_elements_has_passed_only_in_part_and_counts_against_max_rejects() {
    let site = Site::new(
        "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, max_rejects: 50%, schema: [volumes: text] }
chain:
  steps:
    - explode: { of: volumes, separator: ';', into: [volume: int] }
    - reject: { when: volume > 1, reason: unrated }
sinks:
  rows: { columns: [volume] }
",
    );
    site.deliver("a.csv", "volumes\n1;2;3;4\n1\n");
    assert_says(&site.run_once(0, ""), "2 read = 2 passed (1 only in part) + 0 filtered + 0 rejected");
    assert_eq!(site.ledger("")[0]["partial"], 1);
    site.deliver("b.csv", "volumes\n1;2;3;4\n");
    assert_says(&site.run_once(1, ""), "1 of its 1 records are rejected, 1 of them in part");
    assert_eq!(site.rows("rows"), ["1", "1"]);
    assert_eq!(site.serve("").app()["partial"], 1);
}

#[test]
fn a_held_total_is_never_replayed_over_a_newer_one() {
    let steps = [
        "aggregate: { by: [plan], window: { tumbling: 1h, time: at }, values: { calls: count(*) }, emit: total, keep: 9d }",
        "stitch: { key: [plan], time: at, values: { calls: count(*) }, complete: false, timeout: 9d, interim: 1m, emit: total }",
    ];
    for step in steps {
        let site = Site::new(&format!(
            "name: app
sources:
  drop: {{ files: {{ directory: in, settle: 0s }}, schema: [plan: text, at: timestamp] }}
context:
  steps:
    - {{ name: totals, {step} }}
    - reject: {{ when: calls < 4, reason: early }}
sinks:
  rows: {{ columns: [plan, calls] }}
"
        ));
        let deliver = |minute: u32, plans: &[&str]| {
            let lines = String::from_iter(plans.iter().map(|plan| format!("{plan},2026-03-01 10:{minute}:00\n")));
            site.deliver(&format!("{minute}.csv"), format!("plan,at\n{lines}"));
        };
        deliver(10, &["a", "b", "c"]);
        deliver(20, &["a", "b", "c"]);
        site.deliver("25.csv", "plan,at\nz,2026-03-01 11:00:00\n");
        deliver(30, &["a", "b"]);
        deliver(40, &["a"]);
        site.run_once(0, "");
        assert_eq!(site.rows("rows"), ["a,4"], "{step}");
        site.edit("calls < 4", "calls < 0");
        assert_says(&site.expect(0, "reprocess app.yaml"), "5 read = 2 passed + 0 filtered + 0 rejected + 3 duplicate");
        assert_eq!(site.rows("rows"), ["a,4", "c,2", "b,3"], "{step}");
        assert_eq!(site.expect(0, "reprocess app.yaml --dry-run"), "0 records held\n");
    }
}
