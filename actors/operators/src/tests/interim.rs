//! The interim rows of an aggregate.

use super::model::{Record, Unit, cases, key, memories, run, shown, sum, time, units};
use super::*;

const VALUES: &str = "{ count: count(*), total: sum(n), ones: collect(1), most: max(n), kinds: count(DISTINCT n) }";
const SINKS: &str =
    "{ o: { columns: [window_start, key, count, total, ones: length(ones), most, kinds, late, interim] } }";

/// The rows of each unit and of the flush, for windows of 60 minutes with a lateness of 5.
fn model(units: &[Unit], interval: i64, is_total: bool) -> Vec<Vec<String>> {
    // Each window's and key's records, and how many of them have been in a row.
    let mut held = BTreeMap::<(i64, u8), (Vec<Record>, usize)>::new();
    let mut newest = i64::MIN / 2;
    let mut all = Vec::new();
    for unit in units.iter().map(Some).chain([None]) {
        let before = newest;
        for record in unit.iter().flat_map(|unit| &unit.records) {
            newest = newest.max(record.minute);
            held.entry((record.minute.div_euclid(60) * 60, record.key)).or_default().0.push(*record);
        }
        let mut rows = Vec::new();
        for ((start, its_key), (records, reported)) in &mut held {
            let is_late = start + 60 <= before - 5;
            let is_interim = unit.is_some() && start + 60 > newest - 5;
            let has_changed = records.len() > *reported;
            if (is_late || is_interim) && !has_changed
                || is_interim && newest.div_euclid(interval) == before.div_euclid(interval)
            {
                continue;
            }
            let added = &records[if is_total { 0 } else { *reported }..];
            let whole =
                BTreeSet::from_iter(if is_late { added } else { &records[..] }.iter().filter_map(|record| record.n));
            let additions = format!("{0},{1},{0}", added.len(), shown(sum(added.iter().map(|record| record.n))));
            let others = format!("{},{}", shown(whole.last()), whole.len());
            rows.push(format!("o: {},{},{additions},{others},{is_late},{is_interim}", time(*start), key(*its_key)));
            *reported = records.len();
        }
        all.push(rows);
    }
    all
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn interim_rows_match_a_naive_model(
        units in units(),
        memory in memories(),
        interval in prop::sample::select(vec![1, 10, 20]),
        is_total in any::<bool>(),
    ) {
        let emit = if is_total { ", emit: total, keep: 9d" } else { "" };
        let window = "{ tumbling: 1h, time: at, lateness: 5m }";
        let step = format!("{{ name: a, aggregate: {{ by: [key], window: {window}, values: {VALUES}, interim: {interval}m{emit} }} }}");
        let given = run("", &step, SINKS, memory, &units).into_iter().map(|(rows, _)| rows);
        prop_assert_eq!(Vec::from_iter(given), model(&units, interval, is_total));
    }
}

fn monthly(options: &str) -> String {
    format!(
        "timezone: Europe/Berlin
context: {{ steps: [{{ name: a, aggregate: {{ by: [key], window: {{ tumbling: 1mo, time: at }}, values: {{ n: sum(n) }}{options} }} }}] }}
sinks: {{ o: {{ columns: [key, n] }} }}"
    )
}

#[test]
fn an_edit_may_add_and_remove_interim_and_each_amount_still_comes_once() {
    let [plain, daily] = ["", ", interim: 1d"].map(monthly);
    let shape = |app: &str| compile(app).unwrap().0.stateful_steps()[0].shape().clone();
    assert_eq!(shape(&plain), shape(&daily));
    let mut rig = Rig::new(&plain);
    assert_eq!(rig.unit("a,2026-03-02T10:00Z,1 b,2026-03-03T10:00Z,2"), NOTHING);
    rig.restart(&daily);
    assert_eq!(rig.unit("a,2026-03-03T22:59Z,4"), NOTHING);
    assert_eq!(rig.unit("a,2026-03-03T23:00Z,8"), ["o: a,13", "o: b,2"], "it is midnight in Berlin");
    assert_eq!(rig.unit("a,2026-03-04T10:00Z,16"), NOTHING);
    rig.restart(&plain);
    assert_eq!(rig.unit("a,2026-03-09,32 c,2026-03-09,64"), NOTHING);
    assert_eq!(rig.end(true), ["o: a,48", "o: b,", "o: c,64"]);
    assert!(!StatefulStep::has_state("a", &*rig.store).unwrap() && rig.store.list("a", b"c").unwrap().is_empty());
}

#[test]
fn a_record_that_would_overflow_an_interim_row_is_rejected_whatever_was_edited() {
    let [plain, daily] = ["", ", interim: 1d"].map(monthly);
    let huge = |n: i64| n * 10_i64.pow(18);
    let unit =
        |day: u8, ns: &[i64]| Vec::from_iter(ns.iter().map(|n| format!("a,2026-03-0{day},{}", huge(*n)))).join(" ");
    for memory in [0, 1 << 30] {
        for edited in [&plain, &daily] {
            let mut rig = Rig::on_state(&plain, Arc::default(), memory);
            assert_eq!(rig.unit(&unit(2, &[8])), NOTHING);
            rig.restart(&daily);
            assert_eq!(rig.unit(&unit(3, &[1])), [format!("o: a,{}", huge(9))]);
            rig.restart(edited);
            assert_eq!(rig.unit(&unit(3, &[1, -7])), ["expression: 1"], "the window's sum would overflow");
            assert_eq!(rig.unit(&unit(3, &[-5, -2, -1])), ["expression: 1", "expression: 3"], "the next row's would");
            rig.restart(edited);
            assert_eq!(rig.unit(&unit(3, &[-1, 1])), ["expression: 1"]);
            assert_eq!(rig.end(true), [format!("o: a,{}", huge(-8))]);
        }
    }
}

#[test]
fn windows_of_arrival_give_interim_rows_by_the_clock_and_only_after_a_change() {
    let mut rig = Rig::new(&monthly(", interim: 1h").replace("time: at", "time: arrival()"));
    assert_eq!(rig.unit("a,,1 b,,2"), ["o: a,1", "o: b,2"]);
    assert_eq!(rig.unit("a,,4"), NOTHING);
    assert_eq!(rig.wait(HOUR), ["o: a,4"]);
    rig.now += HOUR;
    assert!(!rig.routers[0].is_due(CloseTrigger { now: rig.now, ..CloseTrigger::default() }));
}

#[test]
fn interim_needs_tumbling_windows_of_time_and_its_additions_cannot_be_upserted() {
    let with = |window: &str| monthly(", interim: 1h").replace("tumbling: 1mo, time: at", window);
    assert_mistakes(
        ["sliding: 2d, every: 1d, time: at", "session: 1d, time: at", "tumbling: 9 files", "tumbling: 9 records"]
            .map(|window| (with(window), "`interim` does not work with this kind of window")),
    );
    let is_additive = |options: &str| compile(&monthly(options)).unwrap().2[0].additive_step.is_some();
    assert_eq!([", interim: 1h", ", interim: 1h, emit: total, keep: 1d"].map(is_additive), [true, false]);
}
