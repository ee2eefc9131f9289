//! Replaying rejects, retrying failed files, and rating old files again.

use std::fs;

use serde_json::json;

use crate::site::{Site, assert_says};

/// A record can be refused in the chain, after `once` has stored its key, and on one branch of two.
const RATING: &str = "name: app
lookups:
  plans: { file: plans.csv, settle: 0s, key: [who], schema: [who: text, plan: text], stores: { by_who: { key: [who], values: [plan] } } }
  prices: { file: prices.csv, settle: 0s, key: [plan], schema: [plan: text, price: int], stores: { by_plan: { key: [plan], values: [price] } } }
sources:
  drop:
    files: { directory: in, settle: 0s }
    header: { schema: [batch: text] }
    format: { csv: { header: false } }
    schema: [who: text, at: timestamp, units: int]
chain:
  steps:
    - lookup: { store: plans.by_who, key: [who], reject_as: no_plan }
context:
  steps:
    - { name: once, dedup: { key: [who, at], time: at, keep: 36500d } }
    - { name: rated, lookup: { store: prices.by_plan, key: [plan], reject_as: no_price } }
    - name: daily
      aggregate: { by: [who], window: { tumbling: 1d, time: at }, values: { cost: sum(units * price) } }
sinks:
  seen: { from: once, columns: [who, units] }
  rated: { from: rated, columns: [who, cost: units * price, batch: header.batch, file: file.name] }
  daily: { from: daily, columns: [who, cost] }
";

const FIRST: &str = "B1\nann,2026-03-01 10:00:00,1\nbob,2026-03-01 10:00:00,2\ncy,2026-03-01 10:00:00,3\nann,2026-03-01 11:00:00,4.0s\n";
const SECOND: &str = "B2\nbob,2026-03-01 12:00:00,5\ncy,2026-03-01 10:00:00,3\n";

/// `bob` has no price, and `cy` no plan.
fn site() -> Site {
    let site = Site::new(RATING);
    site.write("plans.csv", "who,plan\nann,gold\nbob,silver\n");
    site.write("prices.csv", "plan,price\ngold,10\n");
    site.deliver("a.csv", FIRST);
    site.deliver("b.csv", SECOND);
    site.run_once(0, "");
    site
}

fn mend_lookups(site: &Site) {
    site.write("plans.csv", "who,plan\nann,gold\nbob,silver\ncy,gold\n");
    site.write("prices.csv", "plan,price\ngold,10\nsilver,100\n");
}

#[track_caller]
fn assert_each_passed_once(site: &Site) {
    site.run_once(0, "--flush");
    assert_eq!(site.rows("seen"), ["ann,1", "bob,2", "bob,5", "cy,3"]);
    assert_eq!(site.rows("rated"), ["ann,10,B1,a.csv", "bob,200,B1,a.csv", "cy,30,B1,a.csv", "bob,500,B2,b.csv"]);
    assert_eq!(site.rows("daily"), ["ann,10", "bob,700", "cy,30"]);
    assert_eq!(site.expect(0, "reprocess app.yaml --dry-run"), "1 record held: malformed 1\n");
}

#[test]
fn a_record_resumes_where_it_was_refused_and_passes_once_however_often_it_is_asked_for() {
    let site = site();
    assert_eq!(site.expect(0, "reprocess app.yaml --dry-run"), "5 records held: malformed 1, no_plan 2, no_price 2\n");
    assert_says(&site.expect(0, "reprocess app.yaml"), "5 read = 0 passed + 0 filtered + 5 rejected");
    let again = &site.rejects()[5];
    assert_eq!((&again["file"], &again["record"], &again["reason"]), (&json!("a.csv"), &json!(2), &json!("no_price")));

    mend_lookups(&site);
    site.deliver("later.csv", "B3\n");
    assert_says(&site.expect(0, "reprocess app.yaml"), "5 read = 3 passed + 0 filtered + 1 rejected + 1 duplicate");
    assert_says(&site.expect(0, "reprocess app.yaml"), "1 read = 0 passed");
    assert_eq!(site.names("in"), ["later.csv"], "other input is left alone");
    assert_each_passed_once(&site);
}

#[test]
fn a_replay_that_is_killed_at_any_point_doubles_nothing() {
    for point in ["seal.before", "commit.before", "commit.after", "rename.after", "finish.before"] {
        for nth in 1..=2 {
            let site = site();
            mend_lookups(&site);
            let killed =
                site.command("reprocess app.yaml").env("MILLRACE_FAIL_POINTS", format!("{point}=abort@{nth}")).output();
            assert!(killed.unwrap().status.code().is_none() || nth > 1, "{point}");
            site.expect(0, "reprocess app.yaml");
            assert_each_passed_once(&site);
        }
    }
}

#[test]
fn rejects_of_a_unit_that_never_committed_are_not_held() {
    let site = site();
    site.deliver("c.csv", "B3\ndee,2026-03-01 10:00:00,1\n");
    site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", "hold.after=abort").output().unwrap();
    site.deliver("c.csv", "B3\n");
    let killed = site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", "discard_held.before=abort").output();
    assert!(killed.unwrap().status.code().is_none());
    site.run_once(0, "");
    assert_says(&site.expect(0, "reprocess app.yaml --dry-run --file c.csv"), "0 records");
}

#[test]
fn a_running_server_replays_by_file_reason_and_time_after_its_output_is_gone() {
    let site = site();
    ["out/rejected", "in/archive"].iter().for_each(|gone| fs::remove_dir_all(site.path(gone)).unwrap());
    let server = site.serve("");
    server.call("PATCH", "/v1/lookups/prices", "plan,price\nsilver,100\n");
    let replay =
        |query: &str| server.call("POST", &format!("/v1/apps/app/rejects/replay?{query}"), "")["records"].clone();
    assert_eq!(replay("until=1h")["read"], 0);
    assert_eq!(replay("reason=no_price&file=b*")["passed"], 1);
    assert_eq!(
        server.get("/v1/apps/app/rejects?reason=no_price"),
        json!({ "records": 1, "reasons": { "no_price": 1 } })
    );
    assert_eq!(server.status_of("POST", "/v1/apps/app/rejects/replay?raeson=no_price"), 400);
    server.call("POST", "/v1/apps/app/pause", "");
    assert_eq!(server.status_of("POST", "/v1/apps/app/rejects/replay"), 409);
    server.call("POST", "/v1/apps/app/resume", "");
    assert_says(
        &site.expect(0, &format!("reprocess app --url {} --reason no_price --since 1h", server.url)),
        "1 read = 1 passed",
    );
    assert_eq!(site.rows("rated")[1..], ["bob,500,B2,b.csv", "bob,200,B1,a.csv"]);
    assert_eq!(
        (server.app()["records"]["read"].as_u64(), server.app()["replayed"]["passed"].as_u64()),
        (Some(6), Some(2))
    );
    assert_eq!(site.outcomes("--outcome replayed"), ["b.csv replayed", "a.csv replayed"]);
}

#[test]
fn a_replay_reads_by_todays_rules_and_never_feeds_a_renamed_sink_twice() {
    let site = site();
    mend_lookups(&site);
    site.edit("units: int]", "spelled: text]");
    site.edit(
        "  steps:\n    - lookup",
        "  steps:\n    - set: { units: \"CAST(split_part(spelled, '.', 1) AS int)\" }\n    - lookup",
    );
    site.edit("  seen:", "  shown:");
    assert_says(&site.expect(0, "reprocess app.yaml"), "removed or rewired since: sink.seen");
    assert_eq!(site.rows("shown"), ["cy,3", "ann,4"]);
    site.edit("  shown:", "  seen:");
    assert_says(&site.expect(0, "reprocess app.yaml"), "2 read = 2 passed");
    assert_eq!(site.rows("seen"), ["ann,1", "bob,2", "bob,5"]);
}

#[test]
fn a_file_with_too_many_rejects_fails_whole_and_is_retried_whole() {
    let site = Site::new(&RATING.replace("    header:", "    max_rejects: 25%\n    header:"));
    site.write("plans.csv", "who,plan\nann,gold\nbob,silver\n");
    site.write("prices.csv", "plan,price\ngold,10\n");
    site.deliver("a.csv", FIRST);
    assert_says(
        &site.run_once(1, ""),
        "3 of its 4 records are rejected, 1 of them in part, which is above `max_rejects: 25%` (1 malformed, 1 no_plan, 1 no_price); record 2: prices.by_plan has no row for silver",
    );
    assert!(site.outputs().is_empty());
    assert_says(&site.expect(1, "reprocess app.yaml --failed"), "0 committed, 0 duplicate, 1 failed");

    mend_lookups(&site);
    let server = site.serve("");
    assert_eq!(server.call("POST", "/v1/apps/app/files/retry?file=b.csv", "")["files"], json!([]));
    assert_eq!(server.call("POST", "/v1/apps/app/files/retry", "")["files"], json!(["a.csv"]));
    server.wait_committed(1);
    assert_eq!(server.call("POST", "/v1/apps/app/files/retry", "")["files"], json!([]));
    assert_eq!((site.rows("rated").len(), site.rejects().len(), site.names("in/failed").len()), (3, 1, 0));
}

#[test]
fn a_rerun_rates_the_archive_again_beside_a_running_server_and_touches_nothing_else() {
    let site = site();
    site.deliver("a.csv", "B3\nann,2026-03-02 10:00:00,7\n");
    let server = site.serve("");
    server.wait_committed(3);
    server.call("PUT", "/v1/lookups/prices", "plan,price\ngold,11\nsilver,100\n");
    let before = (site.outputs(), site.names("in/archive"), server.books());
    let rerun = "rerun app.yaml --output again/out";
    assert!(
        site.command(rerun)
            .env("MILLRACE_FAIL_POINTS", "commit.after=abort@1")
            .output()
            .unwrap()
            .status
            .code()
            .is_none()
    );
    site.expect(0, rerun);
    let rows = |table: &str| -> String {
        let body = |name: &String| site.read(&format!("{table}/{name}")).split_once('\n').unwrap().1.to_owned();
        site.names(table).iter().map(body).collect()
    };
    assert_eq!(rows("again/out/rated"), "ann,11,B1,a.csv\nbob,200,B1,a.csv\nbob,500,B2,b.csv\nann,77,B3,a.csv\n");
    assert_eq!(rows("again/out/daily"), "ann,11\nbob,700\nann,77\n");
    assert!(
        before == (site.outputs(), site.names("in/archive"), server.books()) && !site.path("again/out/.state").exists()
    );
    assert_says(&site.expect(2, rerun), "is not empty");

    site.expect(0, "rerun app.yaml --output one --empty-state in/archive/b.csv");
    assert_eq!(rows("one/rated"), "bob,500,B2,b.csv\n");
    site.write("in/archive/b.csv", SECOND.replace('5', "6"));
    assert_says(
        &site.expect(1, "rerun app.yaml --output two"),
        "\"b.csv\" of unit 2 is not in the archive as it was read",
    );
    site.expect(0, "rerun app.yaml --output two --file a.csv --empty-state");
}

#[test]
fn a_rerun_knows_a_rotated_log_by_its_content() {
    let site = Site::new(
        "name: app
sources:
  calls: { files: { directory: in, settle: 0s, growing: true }, schema: [at: timestamp, minutes: int] }
context:
  steps:
    - { name: bundle, running: { time: at, keep: 40d, values: [used: { start: 0, update: before.used + minutes }] } }
sinks:
  rows: { columns: [used] }
",
    );
    for content in ["at,minutes\n2026-03-01,1\n", "at,minutes\n2026-03-01,1\n2026-03-02,2\n"] {
        fs::write(site.path("in/log"), content).unwrap();
        site.run_once(0, "");
    }
    fs::rename(site.path("in/log"), site.path("in/log.1")).unwrap();
    site.deliver("log", "at,minutes\n2026-03-03,4\n");
    site.run_once(0, "");
    site.expect(0, "rerun app.yaml --output out/new in/log");
    assert_eq!(site.rows("new/rows"), ["7"]);
    site.expect(0, "rerun app.yaml --output out/old in/log.1");
    site.expect(0, "rerun app.yaml --output out/all in/log.1 in/log");
    assert_eq!(site.rows("all/rows"), ["1", "3", "7"]);
}

#[test]
fn a_rerun_of_a_stateful_app_never_leaves_out_earlier_input() {
    let site = Site::new(
        "name: app
sources:
  calls: { files: { directory: in, settle: 0s }, schema: [at: timestamp, minutes: int] }
  notes: { files: { directory: notes, settle: 0s }, schema: [note: text] }
context:
  steps:
    - { name: bundle, from: calls, running: { time: at, keep: 40d, values: [used: { start: 0, update: before.used + minutes }] } }
sinks:
  rows: { from: bundle, columns: [used] }
  notes: { from: notes }
",
    );
    site.write("notes/n.csv", "note\nhello\n");
    site.run_once(0, "");
    for day in 1..=3 {
        site.deliver(&format!("d{day}.csv"), format!("at,minutes\n2026-03-0{day},10\n"));
    }
    site.run_once(0, "");
    site.write("mended/d3.csv", "at,minutes\n2026-03-03,11\n");
    for (name, selection) in [("selected", "--file d2.csv"), ("named", "in/archive/d2.csv --source calls")] {
        site.expect(0, &format!("rerun app.yaml --output out/{name} {selection}"));
        assert_eq!(site.rows(&format!("{name}/rows")), ["20"]);
    }
    let said = site.expect(2, "rerun app.yaml --output refused mended/d3.csv --source calls");
    assert_says(&said, "leaves out earlier input: \"d1.csv\" of unit 2");
    let accepted =
        [("--source calls", 3), ("--file d1.csv", 1), ("--source notes", 0), ("--file d2.csv --empty-state", 1)];
    for (number, (selection, files)) in accepted.into_iter().enumerate() {
        site.expect(0, &format!("rerun app.yaml --output {number} {selection}"));
        assert_eq!(site.names(&format!("{number}/rows")).len(), files, "{selection}");
    }
}

/// Each record has two legs, which meet again. The second is rejected, before `meeting` or after it.
fn legs(meeting: &str, sink: &str) -> Site {
    let site = Site::new(&format!(
        "name: app
sources:
  drop: {{ files: {{ directory: in, settle: 0s }}, schema: [id: int, at: timestamp] }}
context:
  steps:
    - {{ name: a, from: drop, set: {{ leg: \"'a'\" }} }}
    - {{ name: b, from: drop, set: {{ leg: \"'b'\" }} }}
{meeting}
sinks:
  rows: {sink}"
    ));
    site.deliver("a.csv", "id,at\n1,2026-03-01\n");
    site.run_once(0, "");
    site.edit("id = 1", "id = 0");
    site
}

#[test]
fn copies_of_a_record_on_branches_that_meet_are_replayed_apart() {
    let site =
        legs("    - { name: c, from: a, reject: { when: id = 1, reason: r } }", "{ from: [c, b], columns: [leg] }");
    site.edit("[c, b]", "[b, c]");
    assert_says(&site.expect(0, "reprocess app.yaml"), "stay held");
    site.edit("[b, c]", "[c, b]");
    site.expect(0, "reprocess app.yaml");
    assert_eq!(site.rows("rows"), ["b", "a"]);

    let dedup = "    - { name: once, from: [a, b], dedup: { key: [at], time: at, keep: 1d } }\n    - reject: { when: id = 1, reason: r }";
    let site = legs(dedup, "{ columns: [leg] }");
    site.expect(0, "reprocess app.yaml");
    assert_eq!(site.rows("rows"), ["a"]);
}

#[test]
fn a_step_that_has_had_a_record_is_known_under_a_new_name() {
    let usage = |name: &str| {
        format!(
            "    - {{ {name}, from: a, aggregate: {{ window: {{ tumbling: 1d, time: at }}, values: {{ n: count(*) }} }} }}\n"
        )
    };
    let site = legs(
        &(usage("name: usage") + "    - { from: b, reject: { when: id = 1, reason: r } }"),
        "{ from: usage, columns: [n] }",
    );
    site.edit(&usage("name: usage"), &(usage("name: daily, was: usage") + &usage("name: usage")));
    site.edit("from: usage", "from: [daily, usage]");
    site.expect(0, "reprocess app.yaml");
    site.run_once(0, "--flush");
    assert_eq!(site.rows("rows"), ["1", "1"]);
}

#[test]
fn a_retry_that_is_repeated_or_cut_off_takes_its_own_file_and_no_other() {
    for point in ["put_back.before", "put_back.after"] {
        let site = Site::new(&crate::site::COPY.replace("settle: 0s", "marker: '{name}.done'"));
        for content in ["id;note\n1;old\n", "id;note\n1;new\n"] {
            site.deliver("a.csv", content);
            site.deliver("a.csv.done", "");
            let rule = if content.contains("new") { "finish.before=abort" } else { "" };
            site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", rule).output().unwrap();
        }
        site.edit("    schema:", "    format: { csv: { delimiter: ';' } }\n    schema:");
        let retry = "reprocess app.yaml --failed --unit 2";
        site.command(retry).env("MILLRACE_FAIL_POINTS", format!("{point}=abort")).output().unwrap();
        assert_says(&site.expect(0, retry), "1 committed");
        assert_says(&site.expect(0, retry), "0 committed");
        assert_eq!(site.rows("rows"), ["1,new"]);
    }
}

#[test]
fn a_replay_checks_a_key_that_an_edit_has_changed() {
    let site = Site::new(
        "name: app
sources: { drop: { files: { directory: in, settle: 0s }, schema: [called: text, at: timestamp] } }
chain: { steps: [set: { called: called }] }
context:
  steps:
    - { name: once, dedup: { key: [called, at], time: at, keep: 36500d } }
    - reject: { when: \"called LIKE '%+%' OR called = '2'\", reason: wrong }
sinks: { billed: { columns: [called] } }
",
    );
    site.deliver("a.csv", "called,at\n+1,2026-03-01\n+2,2026-03-01\n1,2026-03-01\n");
    site.run_once(0, "");
    site.edit("called: called", "called: \"ltrim(called, '+')\"");
    assert_says(&site.expect(0, "reprocess app.yaml"), "2 read = 0 passed + 0 filtered + 1 rejected + 1 duplicate");
    // The record that is left has stored both of its keys, and is a duplicate of neither.
    site.edit("called: \"ltrim(called, '+')\"", "called: called");
    assert_says(&site.expect(0, "reprocess app.yaml"), "1 read = 0 passed + 0 filtered + 1 rejected");
    site.edit("called: called", "called: \"ltrim(called, '+')\"");
    site.edit(" OR called = '2'", "");
    site.expect(0, "reprocess app.yaml");
    assert_eq!(site.rows("billed"), ["1", "2"]);
}
