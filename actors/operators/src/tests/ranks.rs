//! `top` and percentiles against naive models, and the limits of what one key may keep.

use std::cmp::Reverse;

use super::model::{Record, Unit, cases, key, memories, run, shown, sum, time, units};
use super::*;

const WINDOW: &str = "window: { tumbling: 30m, time: at, lateness: 5m }";

/// For each unit and the flush: the start, the lateness and the records of each window that gives rows.
fn closing(units: &[Unit]) -> Vec<Vec<(i64, bool, Vec<Record>)>> {
    let mut open = BTreeMap::<i64, Vec<Record>>::new();
    let mut newest = i64::MIN / 2;
    let mut all = Vec::new();
    for unit in units {
        let closed_before = newest - 5;
        for record in &unit.records {
            newest = newest.max(record.minute);
            open.entry(record.minute.div_euclid(30) * 30).or_default().push(*record);
        }
        let closed = open.extract_if(.., |start, _| start + 30 <= newest - 5);
        all.push(closed.map(|(start, records)| (start, start + 30 <= closed_before, records)).collect());
    }
    all.push(open.into_iter().map(|(start, records)| (start, false, records)).collect());
    all
}

fn by_key(records: &[Record]) -> BTreeMap<u8, Vec<Record>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    records.iter().for_each(|record| keys.entry(record.key).or_default().push(*record));
    keys
}

/// Compares the rows of each unit with those that `rows_of` makes of the windows that close in it.
fn assert_rows(given: Vec<(Vec<String>, u64)>, units: &[Unit], rows_of: impl Fn(i64, bool, &[Record]) -> Vec<String>) {
    for ((given, _), windows) in given.into_iter().zip(closing(units)) {
        let expected = windows.iter().flat_map(|(start, is_late, records)| rows_of(*start, *is_late, records));
        assert_eq!(given, Vec::from_iter(expected));
    }
}

/// SQL's definitions, for a fraction in hundredths. The values must be in order.
fn percentiles(values: &[i64], hundredths: usize) -> (String, String) {
    let Some(last) = values.len().checked_sub(1) else { return Default::default() };
    let position = hundredths as f64 / 100.0 * last as f64;
    let [below, above] = [position.floor(), position.ceil()].map(|at| values[at as usize] as f64);
    let continuous = ((below + (above - below) * position.fract()) * 100.0).round() / 100.0 + 0.0;
    let discrete = (0..=last).find(|at| 100 * (at + 1) >= hundredths * values.len()).unwrap();
    (format!("{continuous:.2}"), values[discrete].to_string())
}

proptest! {
    #![proptest_config(cases(30))]

    #[test]
    fn top_matches_a_full_sort(units in units(), memory in memories(), count in 1..5usize) {
        let step = format!("{{ name: t, top: {{ count: {count}, by: [key], order: [n div 10 DESC], {WINDOW} }} }}");
        let given = run("", &step, "{ o: { columns: [window_start, key, at, n, rank, late] } }", memory, &units);
        assert_rows(given, &units, |start, is_late, records| {
            let mut rows = Vec::new();
            for mut records in by_key(records).into_values() {
                records.sort_by_key(|record| (Reverse(record.n.map(|n| n / 10)), record.minute, record.n));
                rows.extend((1..=count).zip(records).map(|(rank, record)| {
                    let fields = format!("{},{},{}", key(record.key), time(record.minute), shown(record.n));
                    format!("o: {},{fields},{},{is_late}", time(start), shown(Some(rank).filter(|_| !is_late)))
                }));
            }
            rows
        });
    }

    #[test]
    fn top_ranks_the_totals_of_an_aggregate_in_the_unit_that_closes_their_window(units in units(), memory in memories()) {
        let steps = format!(
            "{{ name: a, aggregate: {{ by: [key], {WINDOW}, values: {{ total: sum(n) }} }} }}] }}, \
             {{ steps: [{{ name: t, top: {{ count: 2, order: [total DESC] }} }}"
        );
        let given = run("", &steps, "{ o: { columns: [window_start, key, total, rank, late] } }", memory, &units);
        // A late row is ranked if its window is the newest so far, because it then has all the window's records.
        let newest = std::cell::Cell::new(i64::MIN);
        assert_rows(given, &units, |start, is_late, records| {
            let is_ranked = start > newest.replace(newest.get().max(start));
            let totals = by_key(records).into_iter().map(|(key, all)| (Reverse(sum(all.iter().map(|one| one.n))), key));
            let row = |(rank, (Reverse(total), its_key))| {
                let rank = shown(Some(rank).filter(|_| is_ranked));
                format!("o: {},{},{},{rank},{is_late}", time(start), key(its_key), shown(total))
            };
            (1..=2).zip(BTreeSet::from_iter(totals)).map(row).collect()
        });
    }

    #[test]
    fn percentiles_match_their_definitions(
        units in units(),
        memory in memories(),
        hundredths in prop_oneof![Just(0), Just(100), Just(50), 0..100usize],
    ) {
        let fraction = format!("{}.{:02}", hundredths / 100, hundredths % 100);
        let values = [("a", "cont", ""), ("b", "disc", ""), ("c", "cont", "DESC"), ("d", "disc", "DESC")]
            .map(|(name, kind, order)| format!("{name}: percentile_{kind}({fraction}) WITHIN GROUP (ORDER BY n {order})"));
        let values = format!("{}, e: median(n * 1.0) FILTER (WHERE n > 9)", values.join(", "));
        let step = format!("{{ name: p, aggregate: {{ by: [key], {WINDOW}, values: {{ {values} }} }} }}");
        let given = run("", &step, "{ o: { columns: [key, a, b, c, d, e] } }", memory, &units);
        assert_rows(given, &units, |_, _, records| {
            let row = |(its_key, records): (u8, Vec<Record>)| {
                let mut values = Vec::from_iter(records.iter().filter_map(|record| record.n));
                values.sort();
                let (a, b) = percentiles(&values, hundredths);
                values.reverse();
                let (c, d) = percentiles(&values, hundredths);
                values.retain(|n| *n > 9);
                format!("o: {},{a},{b},{c},{d},{}", key(its_key), percentiles(&values, 50).0)
            };
            by_key(records).into_iter().map(row).collect()
        });
    }
}

fn one_step(step: &str, columns: &str) -> String {
    format!("context: {{ steps: [{{ name: s, {step} }}] }}\nsinks: {{ o: {{ columns: [{columns}] }} }}")
}

fn aggregate(value: &str) -> String {
    one_step(&format!("aggregate: {{ {WINDOW}, values: {{ v: \"{value}\" }} }}"), "v")
}

#[test]
fn a_percentile_is_exact_for_the_largest_values_and_a_discrete_one_takes_any_type() {
    let rows = |value: &str| {
        let mut rig = Rig::new(&aggregate(value));
        [rig.unit("b,2026-03-01,9223372036854775807 a,2026-03-01,9223372036854775806"), rig.end(true)].concat()
    };
    assert_eq!(rows("median(n)"), ["o: 9223372036854775806.5"]);
    assert_eq!(rows("median(CAST(n AS decimal(38,18)))"), ["o: 9223372036854775806.5000000000000000000"]);
    assert_eq!(rows("median(CAST(n AS decimal(38,19)))"), ["expression: 1", "expression: 2"]);
    assert_eq!(rows("median(CASE key WHEN 'a' THEN -1e308 ELSE 1e308 END)"), ["o: 0.0"]);
    assert_eq!(rows("percentile_cont(0.25) WITHIN GROUP (ORDER BY n % 2 * 1e0)"), ["o: 0.25"]);
    assert_eq!(rows("percentile_disc(1) WITHIN GROUP (ORDER BY key)"), ["o: b"]);
}

#[test]
fn top_and_percentiles_keep_little_for_a_key_with_many_records() {
    let session = "window: { session: 1h, time: at }";
    let sliding = "window: { sliding: 1h, every: 30m, time: at }";
    for (step, column, rows) in [
        (format!("top: {{ count: 2, order: [n DESC], {WINDOW} }}"), "n", ["o: 19999", "o: 19998"].as_slice()),
        (format!("top: {{ count: 1, order: [n], {session} }}"), "n", &["o: 0"]),
        (format!("top: {{ count: 1, order: [n DESC], {sliding} }}"), "n", &["o: 19999"; 2]),
        (format!("aggregate: {{ {WINDOW}, values: {{ v: median(n % 10) }} }}"), "v", &["o: 4.5"]),
        (
            "stitch: { key: key, time: at, timeout: 1h, complete: v > 9, values: { v: median(n % 10) } }".into(),
            "v",
            &["o: 4.5"],
        ),
    ] {
        let app = one_step(&step, column);
        let mut rig = Rig::new(&app);
        for unit in 0..100 {
            rig.unit(&Vec::from_iter((200 * unit..200 * (unit + 1)).map(|n| format!("a,2026-03-01,{n}"))).join(" "));
        }
        let stored = rig.store.list("s", b"").unwrap().iter().map(|(_, value)| value.len()).sum::<usize>();
        assert!(stored < 30_000, "{step}: {stored}");
        rig.restart(&app);
        assert_eq!(rig.end(true), rows, "{step}");
    }
}

#[test]
fn a_record_past_the_limit_of_collect_or_of_a_percentile_is_rejected_and_other_keys_go_on() {
    let long = "rpad(CAST(n AS text), 10000)";
    for value in [format!("collect({long})"), format!("percentile_disc(0.5) WITHIN GROUP (ORDER BY {long})")] {
        let values = format!("values: {{ count: count(*), v: \"{value}\" }}");
        for step in [
            format!("aggregate: {{ by: [key], {WINDOW}, {values} }}"),
            format!("stitch: {{ key: key, time: at, timeout: 1h, complete: false, {values} }}"),
        ] {
            let app = one_step(&step, "key, count");
            let mut rig = Rig::new(&app);
            assert_eq!(rig.unit(&Vec::from_iter((0..104).map(|n| format!("a,2026-03-01,{n}"))).join(" ")), NOTHING);
            rig.restart(&app);
            assert_eq!(rig.unit("a,2026-03-01,200 b,2026-03-01,201"), ["expression: 1"], "{step}");
            assert_eq!(rig.end(true), ["o: a,104", "o: b,1"]);
        }
    }
}

#[test]
fn each_mistake_in_a_ranking_gives_one_message() {
    let below = |window: &str| {
        let totals = format!("aggregate: {{ {window}, values: {{ n: sum(n) }} }}");
        one_step(&format!("{totals} }}, {{ name: t, top: {{ count: 1, order: n }}"), "n")
    };
    assert_mistakes([
        (aggregate("percentile_cont(n)"), "needs a fraction and an order"),
        (aggregate("percentile_cont(n, 0.5)"), "WITHIN GROUP"),
        (aggregate("percentile_cont(95) WITHIN GROUP (ORDER BY n)"), "from 0 to 1"),
        (aggregate("percentile_disc(n) WITHIN GROUP (ORDER BY n)"), "from 0 to 1"),
        (aggregate("sum(n) WITHIN GROUP (ORDER BY n)"), "expected an aggregate function"),
        (aggregate("median(at)"), "`percentile_disc` gives one of the values"),
        (aggregate("median(DISTINCT n)"), "DISTINCT"),
        (one_step("top: { count: 1, order: n }", "n"), "`window` is missing"),
        (one_step(&format!("top: {{ count: 0, order: n, {WINDOW} }}"), "n"), "100000"),
        (below("window: { session: 1h, time: at }"), "`window` is missing"),
        (below(&format!("{WINDOW}, interim: 1m")), "`window` is missing"),
        (below("window: { tumbling: 1x, time: at }"), "the length of a window"),
    ]);
}
