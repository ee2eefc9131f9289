//! The join by time distance, against a model that sees all records at once.

use std::sync::atomic::Ordering;

use super::large::Metered;
use super::model::{MINUTE, NULL_KEY, Record, UNIT_MINUTES, Unit, cases, key, memories, run, shown, time, units};
use super::*;

/// Even numbers go left, and all others right.
const SIDES: &str = "{ name: l, filter: { where: n % 2 = 0, else: r } }";
const SINKS: &str = "{ o: { from: j, columns: [key, l_at, l_n, r_at, r_n, late] } }";
/// The random records are at most this far behind the newest of the earlier units, apart from the late ones.
const LATENESS: i64 = 8;

fn step(options: &str) -> String {
    format!("{{ name: j, join: {{ left: l, right: r, on: [key], time: at, {options} }} }}")
}

fn app(options: &str) -> String {
    format!(
        "chain: [{SIDES}]\ncontext: {{ steps: [{}] }}\nsinks: {{ o: {{ from: j, columns: [l_n, r_n, late] }} }}",
        step(options)
    )
}

fn is_left(record: &Record) -> bool {
    record.n.is_some_and(|n| n % 2 == 0)
}

fn half(record: Option<Record>) -> String {
    format!("{},{}", shown(record.map(|record| time(record.minute))), shown(record.and_then(|record| record.n)))
}

fn row(records: &[Record]) -> String {
    let [left, right] = [true, false].map(|side| half(records.iter().copied().find(|record| is_left(record) == side)));
    format!("o: {},{left},{right},false", key(records[0].key))
}

/// The sorted rows of each unit, and of the flush.
fn model(units: &[Unit], within: i64, is_nearest: bool) -> Vec<Vec<String>> {
    let numbered = units.iter().enumerate().flat_map(|(at, unit)| unit.records.iter().map(move |record| (*record, at)));
    let (records, arrivals): (Vec<_>, Vec<_>) = numbered.unzip();
    // The first unit after which no record of this minute is on time.
    let unit_past = |minute: i64| {
        let passing = records.iter().position(|record| record.minute - LATENESS > minute);
        passing.map_or(units.len(), |at| arrivals[at])
    };
    let distance = |[left, right]: [usize; 2]| (records[left].minute - records[right].minute).abs();
    let minutes = |pair: [usize; 2]| pair.map(|at| records[at].minute).into_iter();
    let all = (0..records.len()).flat_map(|left| (0..records.len()).map(move |right| [left, right]));
    let mut pairs = Vec::from_iter(all.filter(|[left, right]| {
        let [left_key, right_key] = [left, right].map(|at| records[*at].key);
        let has_sides = is_left(&records[*left]) && !is_left(&records[*right]);
        has_sides && left_key == right_key && left_key != NULL_KEY && distance([*left, *right]) <= within
    }));
    pairs.sort_by_key(|pair| (distance(*pair), minutes(*pair).min(), pair.map(|at| records[at].n.unwrap_or(i64::MAX))));

    let mut rows = vec![Vec::new(); units.len() + 1];
    // For each record, the unit in which it gets its partner, and the last unit in which it loses a better one.
    let mut taken = vec![None; records.len()];
    let mut waits_for = vec![0; records.len()];
    for pair @ [left, right] in pairs {
        let unit = match (taken[left], taken[right]) {
            _ if !is_nearest => arrivals[left].max(arrivals[right]),
            (None, None) => {
                unit_past(minutes(pair).max().unwrap() + distance(pair)).max(waits_for[left].max(waits_for[right]))
            }
            (one, other) => {
                pair.into_iter().for_each(|at| waits_for[at] = waits_for[at].max(one.max(other).unwrap()));
                continue;
            }
        };
        pair.into_iter().for_each(|at| taken[at] = Some(unit));
        rows[unit].push(row(&pair.map(|at| records[at])));
    }
    for (at, record) in records.iter().enumerate().filter(|(at, _)| taken[*at].is_none()) {
        let timeout = unit_past(record.minute + within).max(waits_for[at]);
        rows[if record.key == NULL_KEY { arrivals[at] } else { timeout }].push(row(&[*record]));
    }
    rows.iter_mut().for_each(|rows| rows.sort());
    rows
}

proptest! {
    #![proptest_config(cases(80))]

    #[test]
    fn each_row_comes_in_the_unit_in_which_it_is_certain(
        mut units in units(),
        memory in memories(),
        within in prop::sample::select(vec![0, 1, 3, 6, 20]),
        is_nearest in prop::bool::weighted(0.7),
        is_one_key in any::<bool>(),
    ) {
        for (number, unit) in (0..).zip(&mut units) {
            unit.records.retain(|record| record.minute >= number * UNIT_MINUTES - LATENESS);
            unit.records.iter_mut().filter(|_| is_one_key).for_each(|record| record.key = 0);
        }
        let word = if is_nearest { "nearest" } else { "all" };
        let step = step(&format!("type: full, within: {within}m, lateness: {LATENESS}m, match: {word}"));
        let mut given = Vec::from_iter(run(SIDES, &step, SINKS, memory, &units).into_iter().map(|(rows, _)| rows));
        given.iter_mut().for_each(|rows| rows.sort());
        prop_assert_eq!(given, model(&units, within, is_nearest));
    }

    #[test]
    fn each_record_comes_out_once_however_late_it_is(units in units(), memory in memories()) {
        let step = step("type: full, within: 4m, match: nearest");
        let given = run(SIDES, &step, SINKS, memory, &units);
        let mut halves = Vec::new();
        for row in given.iter().flat_map(|(rows, _)| rows) {
            let fields = Vec::from_iter(row.split(','));
            let present = fields[1..5].chunks(2).filter(|half| !half[0].is_empty());
            halves.extend(present.map(|half| format!("{},{}", fields[0], half.join(","))));
        }
        let records = units.iter().flat_map(|unit| &unit.records);
        let mut expected = Vec::from_iter(records.map(|record| format!("o: {},{}", key(record.key), half(Some(*record)))));
        halves.sort();
        expected.sort();
        prop_assert_eq!(halves, expected);
        prop_assert_eq!(given, run(SIDES, &step, SINKS, 1 << 30, &units));
    }
}

fn lines(records: &[(i64, i64)]) -> String {
    Vec::from_iter(records.iter().map(|(minute, n)| format!("a,{},{n}", time(*minute)))).join(" ")
}

#[test]
fn a_late_record_takes_a_partner_that_still_waits_or_comes_out_alone_in_any_type_of_join() {
    let mut rig = Rig::new(&app("within: 5m, match: nearest"));
    assert_eq!(rig.unit(&lines(&[(0, 2), (20, 4)])), NOTHING);
    assert_eq!(rig.unit(&lines(&[(1, 1), (19, 3)])), ["o: ,1,true"]);
    assert_eq!(rig.unit(&lines(&[(22, 6)])), ["o: 4,3,true"]);
}

#[test]
fn late_records_find_their_partners_in_the_files_that_wait() {
    for word in ["all", "nearest"] {
        let app = app(&format!("within: 5m, match: {word}"));
        let mut rig = Rig::new(&app);
        rig.unit(&lines(&[(1000, 0)]));
        rig.now += MINUTE;
        rig.read_until = rig.now - 1;
        assert_eq!(rig.unit(&lines(&[(0, 2), (50, 4)])), NOTHING);
        rig.restart(&app);
        let mut rows = rig.unit(&lines(&[(1, 1)]));
        rig.read_until = crate::ALL_READ;
        rows.extend(rig.wait(MINUTE));
        assert_eq!(rows, ["o: 2,1,true", "o: 4,,true"]);
    }
}

#[test]
fn stragglers_in_a_backlog_that_never_empties_do_not_hold_up_their_key() {
    let mut rig = Rig::new(&app("type: full, within: 2m, match: nearest"));
    let mut rows = Vec::new();
    for unit in 0..30 {
        rig.now += MINUTE;
        rig.read_until = rig.now - 3 * MINUTE;
        rows.extend(rig.unit(&lines(&[(-10 * unit - 100, 8), (10 * unit, 2), (10 * unit + 1, 3), (10 * unit + 5, 4)])));
    }
    for row in ["o: 2,3,false", "o: 4,,false", "o: 8,,true"] {
        assert!(rows.iter().filter(|given| *given == row).count() >= 20, "{row}: {rows:?}");
    }
}

#[test]
fn a_key_that_never_pauses_gives_its_pairs_as_it_goes_at_a_steady_cost() {
    let traffic = |units: i64| {
        let store = Arc::new(Metered::default());
        // A quarter of all records wait, and each is within reach of hundreds.
        let app = app(&format!("within: 500m, lateness: {}m, match: nearest", units * 50));
        let mut rig = Rig::on_store(&app, store.clone(), 20_000);
        let mut rows = Vec::new();
        for unit in 0..units {
            rows.extend(rig.unit(&lines(&Vec::from_iter((200 * unit..200 * (unit + 1)).map(|n| (n, n))))));
        }
        let traffic = store.1.load(Ordering::Relaxed);
        assert_eq!(rows.len() as i64, 75 * units - 1);
        rig.restart(&app);
        rows.extend(rig.end(true));
        assert!(rows.into_iter().eq((0..100 * units).map(|pair| format!("o: {},{},false", 2 * pair, 2 * pair + 1))));
        traffic
    };
    let [short, long] = [20, 80].map(traffic);
    assert!(long < 6 * short, "{short} and {long}");
}

#[test]
fn the_options_of_the_two_kinds_of_join_do_not_mix() {
    let window = "window: { tumbling: 1h, time: at }";
    assert_mistakes([
        (app("type: full"), "`window` or `within` is missing"),
        (app(&format!("within: 5s, {window}")), "not both"),
        (app(window), "`time` goes with `within` | move it into `window`"),
        (app("within: 5s").replace("time: at, ", ""), "`time` is missing"),
        (app("within: 5s, match: closest"), "unknown choice"),
    ]);
    let shape = |options: &str| compile(&app(options)).unwrap().0.stateful_steps()[0].shape().to_string();
    assert_eq!(shape("within: 60s"), shape("within: 1m, lateness: 1h, idle: 1h, type: left"));
    assert_ne!(shape("within: 60s"), shape("within: 61s"));
    assert_ne!(shape("within: 60s"), shape("within: 60s, match: nearest"));
}
