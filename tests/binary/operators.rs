//! The stream operators in a real server: through kills and failed files, by the clock, and in a replay.

use crate::site::{Site, assert_says, wait_for};

/// Stitches by call, rates, totals by account, and puts the calls through each other stateful step.
pub(crate) const CALLS: &str = "name: app
params: { chains: 2, groups: 1, memory: 256MiB }
state: { memory: '${memory}' }
sources:
  drop:
    files: { directory: in, settle: 0s }
    schema: [call: int, account: int, kind: text, at: timestamp, seconds: int]
    max_rejects: 20%
chain:
  width: ${chains}
  steps:
    - reject: { when: seconds < 0, reason: negative }
    - { name: parts, punctuate: { when: call % 50 = 0 } }
    - split: { by: kind, streams: [starts: start, stops: stop] }
context:
  - groups: { by: [call], count: '${groups}' }
    steps:
      - { name: pairs, join: { left: starts, right: stops, on: [call], type: full, window: { tumbling: 1h, time: at, lateness: 1h } } }
      - name: calls
        from: parts
        stitch:
          key: [call]
          time: at
          values: { account: first(account), began: min(at), seconds: sum(seconds), parts: count(DISTINCT kind) }
          complete: parts = 2
          timeout: 3h
      - { name: rated, set: { charge: seconds * 0.01 } }
  - groups: { by_value: account % 3, names: [0, 1] }
    steps:
      - { name: spent, running: { key: [account], time: began, keep: 1d, values: [total: { start: 0, update: before.total + seconds }] } }
      - { name: totals, aggregate: { by: [account], window: { sliding: 2h, every: 1h, time: began }, values: { charge: sum(charge) } } }
      - { name: visits, from: rated, aggregate: { by: [account], window: { session: 20m, time: began }, values: { calls: count(*) } } }
      - { name: longest, from: parts, sort: { window: { tumbling: 1 punctuation }, order: [seconds DESC] } }
sinks:
  pairs: { from: pairs }
  spent: { from: spent }
  totals: { from: totals }
  visits: { from: visits }
  longest: { from: longest }
";

/// Calls whose two parts may lie files apart, in either order. The third file has too many rejects.
pub(crate) fn deliver_calls(site: &Site, files: usize, calls_per_file: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut lines = vec![String::new(); files];
    for call in 0..calls_per_file * files {
        let account = random.u32(..40);
        for kind in ["start", "stop"].into_iter().take(if random.u8(..20) == 0 { 1 } else { 2 }) {
            let file = (call / calls_per_file + random.usize(..2)).min(files - 1);
            let minute = call * 60 / calls_per_file + random.usize(..30);
            let seconds = if file == 2 && call % 2 == 0 { -1 } else { random.i32(0..900) };
            lines[file] +=
                &format!("{call},{account},{kind},2026-03-01 {:02}:{:02}:00,{seconds}\n", minute / 60, minute % 60);
        }
    }
    for (file, lines) in lines.iter().enumerate() {
        site.deliver(&format!("{file:02}.csv"), format!("call,account,kind,at,seconds\n{lines}"));
    }
}

#[test]
fn every_stateful_step_gives_the_same_bytes_through_kills_a_failed_file_and_other_groups() {
    let [straight, site] = [(); 2].map(|()| Site::new(CALLS));
    deliver_calls(&straight, 12, 600);
    std::fs::remove_file(straight.path("in/02.csv")).unwrap();
    straight.deliver("02.csv", "not,these,columns\n1,2,3\n");
    straight.run_once(1, "--flush");
    assert!(["pairs", "spent", "totals", "visits", "longest"].iter().all(|sink| straight.rows(sink).len() > 100));

    deliver_calls(&site, 12, 600);
    for (groups, point) in (1..).zip(["after=abort@1", "before=abort@2", "after=abort@1", "before=abort@1"]) {
        let mut run = site.command(&format!("run app.yaml --once --flush --set groups={groups} --set memory=1MiB"));
        run.env("MILLRACE_FAIL_POINTS", format!("commit.{point}")).output().unwrap();
    }
    site.command("run app.yaml --once --flush").output().unwrap();
    assert_eq!(site.names("in/failed"), ["02.csv"]);
    assert!(site.outputs() == straight.outputs());
}

#[test]
fn the_examples_stitch_calls_and_run_campaigns() {
    let site = Site::of_example("kamailio");
    assert_says(&site.expect(0, "run app.yaml --once"), "held     1 record in unfinished stitches");
    assert!(!site.expect(0, "run app.yaml --once --flush=calls").contains("held"));
    assert_eq!(Vec::from_iter(site.ledger("").iter().map(|unit| unit["held"].as_u64().unwrap())), [2, 1, 1, 0]);
    site.expect(0, "run app.yaml --once --flush=attempts");
    let calls = [
        "7c1e55@pbx.example.org,2001,2002,2026-03-02T09:00:00Z,200,95",
        "b940aa@pbx.example.org,2002,2003,2026-03-02T09:02:00Z,200,300",
        "e25c97@pbx.example.org,2001,2003,2026-03-02T09:03:20Z,486,0",
    ];
    assert_eq!(site.rows("calls"), calls);
    assert_eq!(site.rows("unmatched"), ["03fd61@pbx.example.org,2003,2001,2026-03-02T09:08:20Z,"]);

    let site = Site::of_example("campaigns");
    site.expect(0, "run app.yaml --once");
    assert_eq!(site.rows("bundle_offers"), ["447700900001,2026-03-02,2026-03-02T12:00:00Z,960"]);
    assert_eq!(site.rows("apologies"), ["447700900002,2026-03-02,2026-03-02T12:22:00Z,5"]);
}

fn app(chain: &str, context: &str, sinks: &str) -> Site {
    Site::new(&format!(
        "name: app
sources:
  drop: {{ files: {{ directory: in, settle: 0s }}, schema: [key: text, at: timestamp, n: int] }}
chain: {{ steps: [{chain}] }}
context: {{ steps: [{context}] }}
sinks: {{ {sinks} }}"
    ))
}

#[test]
fn time_alone_closes_idle_windows_and_ends_delays() {
    let site = app(
        "",
        "{ name: held, delay: 200ms }, { name: hourly, aggregate: { window: { tumbling: 1h, time: at, idle: 300ms }, values: { n: sum(n) } } }",
        "hourly: { columns: [n, late] }",
    );
    let server = site.serve("");
    for (file, row) in [("a.csv", "1,false"), ("b.csv", "2,true")] {
        site.deliver(file, format!("key,at,n\nk,2026-03-01,{}\n", &row[..1]));
        wait_for(row, || site.rows("hourly").last().is_some_and(|last| last == row));
    }
    server.stop();
    assert_eq!(site.outcomes("")[..2], ["a.csv committed", "- flushed"]);
}

#[test]
fn the_slower_of_two_sources_keeps_a_window_open() {
    let site = app(
        "",
        "{ name: h, from: [drop, slow], aggregate: { window: { tumbling: 1h, time: at }, values: { n: sum(n) } } }",
        "h: { columns: [n, late] }",
    );
    site.edit(
        "sources:\n",
        "sources:\n  slow: { files: { directory: slow, settle: 0s }, schema: [at: timestamp, n: int] }\n",
    );
    site.deliver("a.csv", "key,at,n\nk,2026-03-01 00:10,1\nk,2026-03-01 05:00,2\n");
    site.run_once(0, "");
    site.write("slow/a.csv", "at,n\n2026-03-01 00:20,4\n2026-03-01 01:00,8\n");
    site.run_once(0, "");
    assert_eq!(site.rows("h"), ["5,false"]);
}

#[test]
fn a_meter_counts_each_record_once_and_its_labels_stay_text() {
    let site = app("meter: { name: seen }, meter: { name: amount, value: sum(n), labels: [key] }", "", "rows: {}");
    let server = site.serve("");
    assert_eq!(server.metric("millrace_meter_seen_total{app=\"app\"}"), 0.0);
    site.deliver("a.csv", "key,at,n\na,,1\n\"x\\\"\"\n\",,2\n");
    server.wait_committed(1);
    drop(server);
    site.deliver(
        "b.csv",
        format!("key,at,n\na,,4\n{}", String::from_iter((0..1100).map(|key| format!("k{key},,1\n")))),
    );
    site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", "commit.before=abort").output().unwrap();
    let server = site.serve("");
    server.wait_committed(2);
    assert_eq!(server.metric("millrace_meter_seen_total{app=\"app\"}"), 1103.0);
    for (label, value) in [("a", 5.0), (r#"x\\\"\n"#, 2.0), ("(others)", 102.0)] {
        assert_eq!(server.metric(&format!("millrace_meter_amount{{app=\"app\",key=\"{label}\"}}")), value);
    }
}

#[test]
fn a_replay_repeats_no_element_and_shows_running_values_as_they_were() {
    let site = app(
        "meter: { name: seen }, explode: { of: key, separator: ';', into: [part: int] }",
        "{ name: r, running: { time: at, keep: 1d, values: [total: { start: 0, update: before.total + part }] } }, reject: { when: part = 2, reason: two }",
        "rows: { columns: [part, total] }",
    );
    site.deliver("a.csv", "key,at,n\n1;2;4,2026-03-01,\n8,2026-03-01,\n");
    site.run_once(0, "");
    site.edit("part = 2", "false");
    site.expect(0, "reprocess app.yaml");
    site.deliver("b.csv", "key,at,n\n16,2026-03-01,\n");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["1,1", "4,7", "8,15", "2,3", "16,31"]);
    assert_eq!(site.serve("").metric("millrace_meter_seen_total{app=\"app\"}"), 3.0);
}

#[test]
fn a_record_stays_held_while_its_list_differs_from_the_one_that_has_been_written_in_part() {
    let steps = "set: { list: key }, { name: parts, explode: { of: list, separator: ';', into: [part: int] } }";
    let site = app(
        &format!("{steps}, {{ name: sound, reject: {{ when: part % 2 = 0, reason: even }} }}"),
        "",
        "rows: { columns: [part] }",
    );
    site.deliver("a.csv", "key,at,n\n0;1;2;3,,\n0;4,,\n");
    site.run_once(0, "");
    site.edit("part % 2 = 0", "false");
    site.edit("list: key", "list: 'substr(key, 3)'");
    assert_says(&site.expect(0, "reprocess app.yaml"), "2 read = 1 passed + 0 filtered + 1 rejected");
    site.edit("'substr(key, 3)'", "key");
    site.expect(0, "reprocess app.yaml");
    assert_eq!(site.rows("rows"), ["1", "3", "4", "0", "2"]);
}

#[test]
fn a_replay_tells_the_copies_of_nested_unions_apart_and_knows_a_record_that_now_takes_another_branch() {
    let site = app(
        "{ name: x, set: { via: 1 } }, { name: y, from: drop, set: { via: 2 } }, { name: checked, reject: { when: n = 1, reason: one } }, \
         { name: z, from: drop, set: { via: 3 } }, { name: u, union: [x, checked] }, \
         { name: parts, from: z, explode: { of: key, separator: ';', into: [via: int] } }, { name: sound, reject: { when: n = 1, reason: one } }, \
         { from: drop, split: { streams: [ones: n = 1], else: others } }",
        "",
        "nested: { from: [u, z], columns: [via] }, mixed: { from: [sound, z], columns: [via] }, either: { from: [ones, z, others], columns: [via] }",
    );
    site.deliver("a.csv", "key,at,n\n7;8,,1\n");
    site.run_once(0, "");
    site.edit("n = 1", "n = 2");
    site.expect(0, "reprocess app.yaml");
    assert_eq!(site.rows("nested"), ["1", "3", "2"]);
    assert_eq!(site.rows("mixed"), ["3", "7", "8"]);
    assert_eq!(site.rows("either").len(), 2);
}
