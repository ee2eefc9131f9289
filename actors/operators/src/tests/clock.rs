//! Jumps of the clock, while the app runs and between two runs.

use super::model::MINUTE;
use super::*;

const DAY: i64 = 24 * HOUR;

/// Runs the test with both kinds of jump.
fn with_jumps(app: &str, test: impl Fn(Rig, &dyn Fn(&mut Rig, i64))) {
    test(Rig::new(app), &Rig::jump);
    test(Rig::new(app), &|rig, micros| {
        rig.jump(micros);
        rig.restart(app);
    });
}

fn windowed(window: &str) -> String {
    daily("sinks: { out: { columns: [total, late] } }").replace("tumbling: 1d, time: at, lateness: 1h", window)
}

#[test]
fn delay_goes_on_when_the_clock_is_back() {
    let app = "context: { steps: [{ name: d, delay: 10m }] }\nsinks: { out: { columns: [n] } }";
    with_jumps(app, |mut rig, jump| {
        jump(&mut rig, 5 * DAY);
        assert_eq!(rig.unit("a,,1"), NOTHING);
        jump(&mut rig, -5 * DAY);
        assert_eq!(rig.wait(0), NOTHING);
        rig.now += 5 * MINUTE;
        rig.restart(app);
        assert_eq!([rig.unit("a,,2"), rig.wait(4 * MINUTE)].concat(), NOTHING);
        assert_eq!(rig.wait(2 * MINUTE), ["out: 1"]);
        assert_eq!(rig.wait(5 * MINUTE), ["out: 2"]);
    });
}

#[test]
fn windows_by_arrival_return_to_the_present() {
    with_jumps(&windowed("tumbling: 1h, time: arrival()"), |mut rig, jump| {
        rig.unit("a,,1");
        jump(&mut rig, 5 * DAY);
        assert_eq!(rig.unit("a,,2"), ["out: 1,false"]);
        jump(&mut rig, -5 * DAY);
        assert_eq!(rig.unit("a,,4"), ["out: 4,true", "out: 2,false"]);
        assert_eq!([rig.wait(HOUR), rig.unit("a,,8")].concat(), NOTHING);
        assert_eq!(rig.wait(HOUR), ["out: 8,false"]);
    });
    with_jumps(&windowed("session: 1h, time: arrival()"), |mut rig, jump| {
        jump(&mut rig, 5 * DAY);
        rig.unit("a,,1");
        jump(&mut rig, -5 * DAY);
        assert_eq!([rig.wait(0), rig.unit("a,,2")].concat(), ["out: 1,false"]);
        assert_eq!(rig.wait(HOUR), ["out: 2,false"]);
    });
}

#[test]
fn a_clock_that_is_set_back_gives_no_sliding_window_twice() {
    with_jumps(&windowed("sliding: 3h, every: 1h, time: arrival()"), |mut rig, jump| {
        let mut seen = [rig.unit("a,,1"), rig.wait(2 * HOUR)].concat();
        jump(&mut rig, -2 * HOUR);
        seen.extend([rig.wait(0), rig.wait(9 * HOUR)].concat());
        assert_eq!(seen, ["out: 1,false"; 3]);
    });
}

#[test]
fn one_jump_forgets_no_key_and_no_total() {
    with_jumps(&dedup("{}"), |mut rig, jump| {
        rig.unit("a,2026-03-01,1 b,2026-03-09,2");
        jump(&mut rig, 100 * DAY);
        rig.unit("c,2026-03-09,3");
        jump(&mut rig, -100 * DAY);
        assert_eq!(rig.unit("a,2026-03-01,1"), ["duplicate: 1"]);

        jump(&mut rig, 100 * DAY);
        rig.now += 25 * HOUR;
        rig.unit("d,2026-03-09,4");
        assert_eq!(rig.unit("a,2026-03-01,1"), ["too_old: 1"], "a clock that stays ahead is believed");
    });
    let totals = windowed("tumbling: 1h, time: at").replace("by: [key]", "emit: total\n        keep: 1d");
    with_jumps(&totals, |mut rig, jump| {
        rig.unit("a,2026-03-01,1 a,2026-03-09,2");
        jump(&mut rig, 100 * DAY);
        rig.unit("a,2026-03-09,4");
        jump(&mut rig, -100 * DAY);
        assert_eq!(rig.unit("a,2026-03-01,8"), ["out: 9,true"]);
    });
}

#[test]
fn a_jump_is_no_idle_time() {
    for window in ["session: 1h, time: at, idle: 10m", "tumbling: 3 records, idle: 10m"] {
        with_jumps(&windowed(window), |mut rig, jump| {
            assert_eq!([rig.wait(HOUR), rig.unit("a,2026-03-01,1"), rig.wait(0)].concat(), NOTHING);
            jump(&mut rig, 5 * DAY);
            assert_eq!(rig.wait(0), NOTHING);
            let ending = CloseTrigger { now: rig.now, is_caught_up: true, ..CloseTrigger::default() };
            assert!(!rig.routers[0].is_due(ending), "nor at the end of a single run");
            assert_eq!(rig.unit("a,2026-03-01,2"), NOTHING);
            jump(&mut rig, -5 * DAY);
            assert_eq!(rig.wait(0), NOTHING);
            assert_eq!(rig.wait(11 * MINUTE), ["out: 3,false"]);
        });
    }
}

#[test]
fn a_time_that_only_a_wrong_clock_let_through_makes_nothing_late() {
    with_jumps(&windowed("tumbling: 1h, time: at"), |mut rig, jump| {
        let now = rig.now;
        rig.unit("");
        jump(&mut rig, 5 * DAY);
        rig.unit(&format!("a,{},1", instant(now + 4 * DAY)));
        jump(&mut rig, -5 * DAY);
        assert_eq!(rig.unit(&format!("a,{},2", instant(now))), NOTHING);
        rig.now += HOUR;
        assert_eq!(rig.unit(&format!("a,{},4", instant(now + HOUR))), ["out: 2,false"]);
    });
}
