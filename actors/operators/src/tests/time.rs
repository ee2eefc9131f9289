//! What moves a step's time: calendars, senders, and the clock.

use super::model::{MINUTE, Record, UNIT_MINUTES, cases, key, memories, run, shown, time, units};
use super::*;

fn hourly(options: &str) -> String {
    daily("sinks: { out: { columns: [key, total, late] } }")
        .replace("1d, time: at, lateness: 1h", &format!("1h, time: at{options}"))
}

#[test]
fn weeks_months_and_sliding_days_follow_the_zone() {
    let windows = |window: &str, lines: &str| {
        let app = daily("timezone: Europe/Berlin\nsinks: { w: { columns: [window_start, window_end] } }");
        let mut rig = Rig::new(&app.replace("tumbling: 1d", window));
        [rig.unit(lines), rig.end(true)].concat()
    };
    assert_eq!(windows("tumbling: 1mo", "a,2026-02-28T23:00,1"), ["w: 2026-02-28T23:00:00Z,2026-03-31T22:00:00Z"]);
    assert_eq!(windows("tumbling: 3mo", "a,2026-12-31T22:59,1"), ["w: 2026-09-30T22:00:00Z,2026-12-31T23:00:00Z"]);
    assert_eq!(windows("tumbling: 1w", "a,2026-03-29T21:59,1"), ["w: 2026-03-22T23:00:00Z,2026-03-29T22:00:00Z"]);
    assert_eq!(
        windows("sliding: 2d, every: 1d", "a,2026-10-25T12:00,1"),
        ["w: 2026-10-23T22:00:00Z,2026-10-25T23:00:00Z", "w: 2026-10-24T22:00:00Z,2026-10-26T23:00:00Z"]
    );
    for window in ["sliding: 1200mo, every: 600mo", "sliding: 5200w, every: 2600w", "sliding: 36000d, every: 18000d"] {
        assert_eq!(windows(window, "a,0001-01-01,1 a,9999-12-30,1").len(), 4, "{window}");
    }
    assert_eq!(windows("session: 36000d", "a,0001-01-01,1 a,9999-12-30,1").len(), 2);
}

#[test]
fn the_slowest_sender_that_is_not_idle_sets_the_time() {
    let app = hourly(", idle: 10m");
    let mut rig = Rig::new(&app);
    let send = |rig: &mut Rig, sender, minute| {
        rig.sender = sender;
        rig.unit(&format!("{sender},{},1", time(minute)))
    };
    assert_eq!([send(&mut rig, "slow", 10), send(&mut rig, "fast", 30), send(&mut rig, "fast", 130)].concat(), NOTHING);
    rig.now += HOUR;
    rig.restart(&app);
    assert_eq!(send(&mut rig, "fast", 200), NOTHING, "time without a server is no silence");
    assert_eq!(send(&mut rig, "slow", 70), ["out: fast,1,false", "out: slow,1,false"]);

    assert_eq!([rig.wait(6 * MINUTE), send(&mut rig, "fast", 201)].concat(), NOTHING);
    assert_eq!(rig.wait(5 * MINUTE), ["out: slow,1,false", "out: fast,1,false"]);
    assert_eq!(rig.wait(5 * MINUTE), ["out: fast,2,false"], "with all idle, every window closes");
    assert_eq!(send(&mut rig, "slow", 80), ["out: slow,1,true"]);
}

#[test]
fn without_idle_a_window_waits_for_input() {
    let mut rig = Rig::new(&hourly(""));
    assert_eq!([rig.unit("a,2026-03-01,1"), rig.wait(100 * HOUR)].concat(), NOTHING);
}

#[test]
fn a_total_is_too_old_once_its_window_is_forgotten() {
    let mut rig = Rig::new(&hourly("").replace("by: [key]", "by: [key]\n        emit: total\n        keep: 1d"));
    assert_eq!(rig.unit("a,2026-03-01,1 a,2026-03-04,2"), ["out: a,1,false"]);
    assert_eq!(rig.unit("a,2026-03-01,4"), ["out: a,5,true"]);
    rig.now += 25 * HOUR;
    rig.unit("");
    assert_eq!(rig.unit("a,2026-03-01,8 a,2026-03-02,16"), ["too_old: 1", "out: a,16,true"]);
}

#[test]
fn a_count_window_closes_when_its_key_is_idle() {
    let mut rig = Rig::new(&hourly("").replace("1h, time: at", "3 records, idle: 10m"));
    assert_eq!([rig.unit("a,,1 b,,2"), rig.wait(6 * MINUTE), rig.unit("a,,4")].concat(), NOTHING);
    assert_eq!(rig.wait(6 * MINUTE), ["out: b,2,false"]);
    assert_eq!(rig.wait(6 * MINUTE), ["out: a,5,false"]);
}

#[test]
fn delay_keeps_the_order_and_the_gaps_through_a_restart() {
    let app = "context: { groups: { by: key, count: 3 }, steps: [{ name: d, delay: 10m }] }\nsinks: { out: { columns: [n] } }";
    let mut rig = Rig::new(app);
    let lines = Vec::from_iter((0..1000).map(|n| format!("k{},,{n}", n % 9)));
    assert_eq!([rig.unit(&lines.join(" ")), rig.wait(3 * MINUTE), rig.unit("z,,-1")].concat(), NOTHING);
    rig.restart(app);
    assert_eq!(rig.wait(7 * MINUTE - 1), NOTHING);
    assert!(rig.wait(2000).into_iter().eq((0..1000).map(|n| format!("out: {n}"))));
    assert_eq!(rig.wait(3 * MINUTE - 2000), NOTHING);
    assert_eq!(rig.wait(2000), ["out: -1"]);
}

#[test]
fn a_sender_whose_times_lie_ahead_holds_nothing_back() {
    let mut rig = Rig::new(&hourly(", idle: 10m"));
    rig.sender = "ahead";
    assert_eq!([rig.unit("a,2099-01-01,1"), rig.wait(MINUTE)].concat(), NOTHING);
    rig.sender = "sound";
    assert_eq!(rig.unit("b,2026-03-01,2 b,2026-03-02,4"), ["out: b,2,false"]);
}

#[test]
fn silence_adds_up_over_restarts() {
    let app = hourly(", idle: 10m");
    let mut closed = Vec::new();
    let mut rig = Rig::new(&app);
    rig.sender = "retired";
    rig.unit("a,2026-03-01,1");
    for hour in 1..=5 {
        rig.now += HOUR;
        rig.restart(&app);
        rig.sender = "busy";
        rig.now += 4 * MINUTE;
        closed.push(rig.unit(&format!("b,{},1", time(60 * hour))).len());
    }
    assert_eq!(closed, [0, 0, 3, 1, 1]);
}

#[test]
fn a_new_timeout_or_idle_applies_to_the_keys_that_are_there_and_downtime_is_not_idle() {
    let stitch = "context: { steps: [{ name: s, stitch: { key: key, time: at, timeout: 1h, complete: false, values: {} } }] }\nsinks: { o: {} }";
    let mut rig = Rig::new(stitch);
    rig.unit("a,2026-03-01T10:00,1");
    rig.restart(&stitch.replace("1h", "1d"));
    assert_eq!(rig.unit("b,2026-03-01T12:00,1 c,2026-03-01T01:00,1"), NOTHING);
    rig.restart(&stitch.replace("1h", "2h"));
    assert_eq!(rig.wait(0), ["o: c,incomplete", "o: a,incomplete"]);

    let counted = |options: &str| hourly("").replace("1h, time: at", &format!("3 records{options}"));
    let mut rig = Rig::new(&counted(""));
    rig.unit("a,,1 b,,2");
    rig.now += HOUR;
    rig.restart(&counted(", idle: 10m"));
    assert_eq!([rig.unit("c,,4"), rig.wait(MINUTE), rig.unit("a,,8")].concat(), NOTHING);
    assert_eq!(rig.wait(9 * MINUTE), ["out: b,2,false", "out: c,4,false"]);
}

proptest! {
    #![proptest_config(cases(36))]

    #[test]
    fn delay_matches_the_model(minutes in 1..40i64, memory in memories(), units in units()) {
        let mut expected = vec![(Vec::new(), 0); units.len() + 1];
        for (number, unit) in units.iter().enumerate() {
            // The first unit that ends more than the delay later, or else the flush.
            let due = units.len().min(number + (minutes / UNIT_MINUTES) as usize + 1);
            let row = |record: &Record| format!("out: {},{},{}", key(record.key), time(record.minute), shown(record.n));
            expected[due].0.extend(unit.records.iter().map(row));
        }
        prop_assert_eq!(run("", &format!("{{ name: d, delay: {minutes}m }}"), "{ out: {} }", memory, &units), expected);
    }
}

#[test]
fn a_mark_stands_before_or_after_its_record() {
    for (position, totals) in
        [("before", ["out: a,1,false", "out: a,6,false"]), ("after", ["out: a,3,false", "out: a,4,false"])]
    {
        let chain = format!("chain: [punctuate: {{ when: n = 2, position: {position} }}]\n");
        let mut rig = Rig::new(&(chain + &hourly("").replace("1h, time: at", "1 punctuation")));
        assert_eq!(rig.unit("a,,1 a,,2 a,,4"), totals);
    }
}
