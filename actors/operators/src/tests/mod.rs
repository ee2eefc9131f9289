//! The wiring of steps, `dedup`, and what all stateful steps have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_checkpoint::{Books, StateReader};
use millrace_formats::value::instant;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

mod backlog;
mod clock;
mod distance;
mod interim;
mod keyed;
mod large;
mod lists;
mod memory;
mod model;
mod ranks;
mod rig;
mod stateless;
mod time;
mod time_bands;
mod windows;

use rig::{Rig, compile};

const HOUR: i64 = 3_600_000_000;
/// 2026-03-01T00:00:00Z
const START: i64 = 1_772_323_200_000_000;

fn dedup(groups: &str) -> String {
    format!(
        "context: {{ groups: {groups}, steps: [{{ name: d, dedup: {{ key: [key, at], time: at, keep: 1d }} }}] }}\n\
         sinks: {{ out: {{ columns: [n] }} }}"
    )
}

fn daily(rest: &str) -> String {
    format!(
        "context:\n  steps:\n    - name: a\n      aggregate:\n        by: [key]\n        \
         window: {{ tumbling: 1d, time: at, lateness: 1h }}\n        values: {{ total: sum(n) }}\n{rest}"
    )
}

const NOTHING: [&str; 0] = [];

/// Each app must have one mistake, whose message has these words.
fn assert_mistakes<const N: usize>(apps: [(String, &str); N]) {
    for (app, said) in apps {
        let found = compile(&app).err().unwrap_or_default();
        assert!(found.contains(said) && !found.contains('\n'), "{app}\n{found}");
    }
}

#[test]
fn all_entries_of_a_set_see_the_incoming_record() {
    let mut rig =
        Rig::new("chain: [set: { n: n + 1, before: n, key: n * 2 }]\nsinks: { out: { columns: [key, n, before] } }");
    assert_eq!(rig.unit("a,,1"), ["out: 2,2,1"]);
}

#[test]
fn the_books_count_each_record_once_through_branches() {
    let mut rig = Rig::new(
        "chain:
  - { name: small, filter: n < 3 }
  - { name: odd, from: in, filter: { where: n % 2 = 1 } }
  - { name: checked, reject: { when: n = 1 OR n = 5, reason: rule } }
  - { name: marked, set: { mark: n * 10 } }
  - { name: unread, from: in, filter: true }
sinks:
  both: { from: [marked, small], columns: [n, mark] }
  again: { from: small, where: 4 div n = 2, columns: [n] }",
    );
    let expected = [
        "both: 0,",
        "both: 1,",
        "both: 3,30",
        "both: 2,",
        "again: 2",
        "expression: 1",
        "rule: 2",
        "rule: 6",
        "malformed: 8",
    ];
    assert_eq!(rig.unit("a,,0 a,,1 a,,3 a,,2 a,,4 a,,5 a,, a,,x"), expected);
    assert_eq!(rig.books, Books { read: 8, passed: 4, filtered: 2, rejected: 2, duplicate: 0 });
}

#[test]
fn dedup_takes_nulls_as_equal_and_needs_a_time() {
    let mut rig = Rig::new(&dedup("{}"));
    let seen = rig.unit(",2026-03-01,1 ,2026-03-01,2 a,2026-03-01,3 a,,4");
    assert_eq!(seen, ["out: 1", "out: 3", "duplicate: 2", "malformed: 4"]);
}

#[test]
fn a_key_is_forgotten_only_when_both_the_clock_and_event_time_have_passed_it() {
    let old = "a,2026-03-01T10:30:00,1";
    let newer = "a,2026-03-05,2";
    let mut by_time = Rig::new(&dedup("{}"));
    by_time.unit(old);
    by_time.unit(newer);
    assert_eq!(by_time.unit(old), ["duplicate: 1"]);

    let mut rig = Rig::new(&dedup("{}"));
    rig.unit(old);
    rig.now += 48 * HOUR;
    rig.unit("a,2099-01-01,0");
    assert_eq!(rig.unit(old), ["duplicate: 1"], "a time ahead of the clock does not count");

    rig.now += 48 * HOUR;
    rig.unit(newer);
    rig.restart(&dedup("{}"));
    let never_forgotten = "a,2026-03-01T10:45:00,3 a,2020-01-01,4";
    assert_eq!(
        rig.unit(&format!("{old} {never_forgotten} {newer}")),
        ["out: 3", "out: 4", "too_old: 1", "duplicate: 4"]
    );
}

#[test]
fn in_variant_c_state_belongs_to_the_captured_value() {
    let mut rig = Rig::new(&dedup("{ by_file_name: (.), chains: { x: 1 } }"));
    for (scope, seen) in [("x", "out: 1"), ("y", "out: 1"), ("z", "out: 1"), ("y", "duplicate: 1")] {
        rig.scope = scope;
        assert_eq!(rig.unit("a,2026-03-01,1"), [seen]);
    }
    rig.restart(&dedup("{ by_file_name: (.), chains: { z: 1 } }"));
    for scope in ["x", "z"] {
        rig.scope = scope;
        assert_eq!(rig.unit("a,2026-03-01,1"), ["duplicate: 1"]);
    }
}

#[test]
fn a_window_closes_when_event_time_passes_it_and_late_records_come_as_additions() {
    let mut rig = Rig::new(&daily("sinks: { out: {} }"));
    assert_eq!(
        rig.unit("b,2026-03-01T10:00,1 a,2026-03-01T11:00, ,2026-03-01,5 b,2026-03-02T00:59,2 c,2099-01-01,9"),
        NOTHING
    );
    let day = "out: 2026-03-01T00:00:00Z,2026-03-02T00:00:00Z";
    let closed = rig.unit("b,2026-03-02T01:00,4 b,2026-03-01T12:00,8");
    assert_eq!(closed, [format!("{day},a,,false"), format!("{day},b,9,false"), format!("{day},,5,false")]);

    rig.restart(&daily("sinks: { out: { columns: [key, total, late] } }").replace("1h", "90d"));
    assert_eq!(rig.unit("b,2026-03-01,16 b,2026-03-01,32"), ["out: b,48,true"], "more lateness opens nothing again");
    assert_eq!(rig.end(true), ["out: b,6,false", "out: c,9,false"]);
    assert_eq!(rig.unit("b,2026-03-02,1 b,2026-03-03,1"), ["out: b,1,true"], "only what was flushed is closed");
}

#[test]
fn windows_follow_the_zone_through_its_short_and_long_days() {
    let windows = |length: &str, lines: &str| {
        let app = daily("timezone: Europe/Berlin\nsinks: { w: { columns: [window_start, window_end] } }");
        let mut rig = Rig::new(&app.replace("1d", length));
        [rig.unit(lines), rig.end(true)].concat()
    };
    assert_eq!(windows("1d", "a,2026-03-29T12:00,1"), ["w: 2026-03-28T23:00:00Z,2026-03-29T22:00:00Z"]);
    assert_eq!(windows("1d", "a,2026-10-25T22:59,1"), ["w: 2026-10-24T22:00:00Z,2026-10-25T23:00:00Z"]);
    assert_eq!(windows("6h", "a,2026-03-29T04:00,1"), ["w: 2026-03-29T04:00:00Z,2026-03-29T10:00:00Z"]);
    assert_eq!(windows("1h", "a,2026-10-25T00:30,1 a,2026-10-25T01:30,1").len(), 2);
    assert_eq!(windows("7d", "a,0001-01-01,1 a,9999-12-31T23:59,1").len(), 2);
}

#[test]
fn a_sum_that_would_overflow_rejects_its_record_and_changes_no_value() {
    let values = "{ total: sum(n), count: count(n), low: min(n * 0.5), last: max(at), real: sum(n * 1e0) }";
    let sinks = "sinks: { out: { columns: [count, total, low, last, real] } }";
    let mut rig = Rig::new(&daily(sinks).replace("{ total: sum(n) }", values));
    assert_eq!(
        rig.unit("a,2026-03-01,9223372036854775807 a,2026-03-01T09:00,1 a,2026-03-01T08:00,-7 a,2026-03-01,"),
        ["expression: 2"]
    );
    assert_eq!(rig.end(true), ["out: 2,9223372036854775800,-3.5,2026-03-01T08:00:00Z,9.223372036854776e18"]);
}

#[test]
fn a_later_context_totals_the_rows_of_an_earlier_one_in_the_same_unit() {
    let mut rig = Rig::new(
        "context:
  - groups: { by: [key], count: 3 }
    steps:
      - { name: each, aggregate: { by: [key], window: { tumbling: 1h, time: at }, values: { n: sum(n) } } }
      - reject: { when: n > 50, reason: too_much }
  - steps:
      - { name: all, aggregate: { window: { tumbling: 1d, time: window_start }, values: { rows: count(*), n: sum(n) } } }
sinks: { out: { columns: [rows, n] } }",
    );
    assert_eq!(
        rig.unit("a,2026-03-01T01:00,1 b,2026-03-01T01:00,2 c,2026-03-01T01:00,99 a,2026-03-01T02:00,4"),
        ["too_much: 3"]
    );
    assert_eq!(rig.end(true), ["out: 3,7"]);
    assert_eq!(rig.books, Books { read: 4, passed: 4, ..Books::default() });
}

#[test]
fn stored_state_stays_in_proportion_to_what_is_held() {
    let app = daily("sinks: { out: { columns: [total] } }");
    let mut rig = Rig::new(&app);
    (0..500).for_each(|_| drop(rig.unit("a,2026-03-01,1")));
    assert!(rig.store.list("a", b"").unwrap().len() < 30);
    rig.restart(&app);
    assert_eq!(rig.end(true), ["out: 500"]);
    assert!(!StatefulStep::has_state("a", &*rig.store).unwrap() && rig.store.list("a", b"c").unwrap().is_empty());
}

#[test]
fn a_value_that_is_added_is_null_where_it_has_missed_records() {
    let before = daily("sinks: { out: { columns: [key, total] } }");
    let values = "total: sum(n), count: count(*), mean: avg(n), kinds: count(DISTINCT n), latest: last(n)";
    let after = before.replace("total: sum(n)", values).replace("total]", "total, count, mean, kinds, latest]");
    let mut rig = Rig::new(&before);
    rig.unit("a,2026-03-01,1 b,2026-03-01,2");
    rig.restart(&after);
    // Enough units for the cell's log to be folded.
    (0..100).for_each(|_| drop(rig.unit("a,2026-03-01,4")));
    rig.unit("c,2026-03-01,8 a,2026-03-02,16");
    rig.restart(&after);
    assert_eq!(
        rig.end(true),
        ["out: a,401,,,,", "out: b,2,,,,", "out: c,8,1,8.000000,1,8", "out: a,16,1,16.000000,1,16"]
    );
}

#[test]
fn windows_that_a_flush_can_split_give_additions() {
    let additive_step = |window: &str| {
        let app = daily("sinks: { out: {} }").replace("tumbling: 1d, time: at, lateness: 1h", window);
        compile(&app).unwrap().2[0].additive_step.is_some()
    };
    let split = ["tumbling: 1h, time: arrival()", "session: 1h, time: arrival()", "sliding: 2 files, every: 1 file"];
    assert_eq!(split.map(additive_step), [true; 3]);
    assert_eq!(["tumbling: 1 file", "tumbling: 5 records"].map(additive_step), [false; 2]);
}

#[test]
fn the_shape_holds_what_state_depends_on_and_nothing_else() {
    let shape = |app: &str| compile(app).unwrap().0.stateful_steps()[0].shape().to_string();
    let by_key = dedup("{ by: [key], count: 2 }");
    assert_eq!(shape(&by_key), "dedup by [key: text, at: timestamp], time at, groups by [key], timezone UTC");
    assert_eq!(shape(&by_key), shape(&by_key.replace("count: 2", "count: 5").replace("1d", "2d")));
    let values = |values: &str| shape(&daily("sinks: { out: {} }").replace("{ total: sum(n) }", values));
    assert_eq!(
        values("{ b: sum(n), a: count(*) }"),
        "aggregate by [key: text], time at, window tumbling 1d, groups by [], timezone UTC, values [a = count(*): int, b = sum(n): int]",
    );
    assert_eq!(values("{ b: sum(n), a: count(*) }"), values("{ a: COUNT( * ), b: SUM( n ) }"));
    let stitch = "context: { steps: [{ name: s, stitch: { key: key, time: at, timeout: 1h, complete: true, values: {} } }] }\nsinks: { o: {} }";
    assert_eq!(shape(stitch), shape(&stitch.replace("1h", "2h, interim: 1h")));
    assert_ne!(shape(stitch), shape(&stitch.replace("1h", "1h, emit: total")));
}

#[test]
fn a_stored_shape_tells_whether_its_step_held_rows_back() {
    let could_flush = |key: &str| {
        let frame = format!("{key} by [], time at, groups by [], timezone UTC");
        StatefulStep::could_flush(&millrace_checkpoint::Shape { frame, values: Vec::new() })
    };
    assert_eq!(["aggregate", "sort", "top", "join", "stitch", "delay"].map(could_flush), [true; 6]);
    assert_eq!(["dedup", "running", "custom"].map(could_flush), [false; 3]);
    assert!(could_flush("of_a_later_release"), "an unknown step may hold rows");
}

#[test]
fn each_mistake_in_the_wiring_gives_one_message() {
    let sinks = "\nsinks: { out: {} }";
    assert_mistakes([
        (dedup("{ by: [n], count: 2 }"), "the groups go by `n`, which is not part of this step's key"),
        (dedup("{ by: [kye] }"), "unknown field `kye` | did you mean `key`?"),
        (dedup("{ by_file_name: x }"), "exactly one value"),
        (dedup("{}").replace("[key, at]", "[key]"), "`time` must be part of the key"),
        (dedup("{}").replace("name: d, ", ""), "needs a `name`"),
        (daily(sinks).replace("total: sum(n)", "key: sum(n)"), "`key` twice"),
        (daily(sinks).replace("sum(n)", "sum(n) + 1"), "expected an aggregate function"),
        (daily(sinks).replace("time: at", "time: n"), "expected timestamp, found int"),
        (format!("chain: [dedup: {{}}]{sinks}"), "cannot run in the chain"),
        (format!("chain: [{{ from: d, filter: true }}]\n{}", dedup("{}")), "unknown stream `d`"),
        (format!("chain: [filter: true, {{ from: in, filter: true }}]{sinks}"), "must say `from`"),
        (format!("chain: [{{ name: in, filter: true }}]{sinks}"), "already a stream called `in`"),
        (format!("chain: [{{ filter: true, set: {{}} }}]{sinks}"), "both `filter` and `set`"),
        (format!("chain: [filtr: true]{sinks}"), "did you mean `filter`?"),
        (format!("chain: [filter: n]{sinks}"), "expected a condition"),
        ("chain: [{ name: s, set: { n: key } }]\nsinks: { o: { from: [in, s] } }".into(), "`n` is int in one"),
        ("chain: [set: { x: nn }, filter: x > 1]\nsinks: { o: { columns: [x] } }".into(), "unknown field `nn`"),
    ]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn dedup_and_aggregate_match_a_naive_model_through_restarts_and_regrouping(
        units in prop::collection::vec(
            (prop::option::of(1..6usize), prop::collection::vec((0..9u8, -7..3i64, -5..50i64), 0..25)),
            1..40,
        ),
        memory in prop::sample::select(vec![0, 20_000, 1 << 30]),
    ) {
        let app = |groups: usize| format!(
            "context:
  groups: {{ by: [key], count: {groups} }}
  steps:
    - {{ name: d, dedup: {{ key: [key, at], time: at, keep: 9d }} }}
    - {{ name: a, aggregate: {{ by: [key], window: {{ tumbling: 6h, time: at, lateness: 2h }}, values: {{ t: sum(n), m: max(n) }} }} }}
sinks: {{ out: {{ columns: [window_start, key, t, m, late] }} }}"
        );
        let mut rig = Rig::on_state(&app(1), Arc::default(), memory);
        let mut keys = BTreeSet::new();
        let mut open = BTreeMap::new();
        let mut newest = i64::MIN / 2;
        let time = |hour: i64| instant(START + hour * HOUR);
        for (number, (restart, records)) in (0..).zip(units) {
            if let Some(groups) = restart {
                rig.feed(&format!("k1,{},1000 k2,{},1000", time(number), time(number + 90)));
                rig.restart(&app(groups));
            }
            let mut expected = Vec::new();
            let mut lines = Vec::new();
            let closed_before = newest - 2;
            for (record, (key, offset, n)) in (1..).zip(records) {
                let hour = number + offset;
                lines.push(format!("k{key},{},{n}", time(hour)));
                if keys.insert((key, hour)) {
                    newest = newest.max(hour);
                    let (total, most) = open.entry((hour.div_euclid(6) * 6, key)).or_insert((0, n));
                    *total += n;
                    *most = n.max(*most);
                } else {
                    expected.push(format!("duplicate: {record}"));
                }
            }
            for ((start, key), (total, most)) in open.extract_if(.., |(start, _), _| start + 6 <= newest - 2) {
                expected.push(format!("out: {},k{key},{total},{most},{}", time(start), start + 6 <= closed_before));
            }
            prop_assert_eq!(rig.unit(&lines.join(" ")), expected);
        }
        let rest = open.into_iter().map(|((start, key), (total, most))| format!("out: {},k{key},{total},{most},false", time(start)));
        prop_assert_eq!(rig.end(true), rest.collect::<Vec<_>>());
    }
}
