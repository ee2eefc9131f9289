//! Closes that wait for the files which were there when they fell due.

use super::model::MINUTE;
use super::*;

const STITCH: &str = "context: { steps: [{ name: s, stitch: { key: key, time: at, timeout: 1h, complete: parts = 2, values: { parts: count(*) } } }] }
sinks: { out: { columns: [key, status] } }";

/// With files that have been waiting since before its start.
fn behind(app: &str) -> Rig {
    let mut rig = Rig::new(app);
    rig.read_until = rig.now - MINUTE;
    rig
}

/// One file, a minute after the last.
fn file(rig: &mut Rig, lines: &str) -> Vec<String> {
    rig.now += MINUTE;
    rig.unit(lines)
}

fn catch_up(rig: &mut Rig) -> Vec<String> {
    rig.read_until = rig.now + 1;
    rig.wait(1)
}

#[test]
fn a_stitch_waits_for_the_files_that_were_there_also_through_a_restart() {
    let mut rig = behind(STITCH);
    assert_eq!(file(&mut rig, "a,2026-03-01T01:00, b,2026-03-01T02:00, c,2026-03-01T23:00,"), NOTHING);
    rig.restart(STITCH);
    assert_eq!(rig.wait(MINUTE), NOTHING);
    assert_eq!(file(&mut rig, "a,2026-03-01T01:01,"), ["out: a,complete"]);
    assert_eq!(catch_up(&mut rig), ["out: b,incomplete"]);
    assert_eq!(rig.end(true), ["out: c,incomplete"]);
}

#[test]
fn each_key_waits_for_the_files_of_its_own_moment_in_a_backlog_that_never_empties() {
    let mut rig = behind(STITCH);
    file(&mut rig, "first,2026-03-01T01:00, newest,2026-03-09,");
    let mut closed = Vec::new();
    for number in 0..4 {
        // It is always two files behind, and each has a record from long before the step's time.
        rig.read_until = rig.now - MINUTE + 1;
        rig.restart(STITCH);
        closed.push(file(&mut rig, &format!("k{number},2026-03-01,")).join(" "));
    }
    assert_eq!(closed, ["", "out: first,incomplete", "out: k0,incomplete", "out: k1,incomplete"]);
    assert_eq!(catch_up(&mut rig), ["out: k2,incomplete", "out: k3,incomplete"]);
}

#[test]
fn idle_input_closes_nothing_while_a_file_waits() {
    let mut rig = behind(&STITCH.replace("timeout", "idle: 10m, timeout"));
    assert_eq!([file(&mut rig, "a,2026-03-01,"), rig.wait(0), rig.wait(HOUR)].concat(), NOTHING);
    assert_eq!(catch_up(&mut rig), ["out: a,incomplete"]);
}

#[test]
fn a_session_waits_and_a_shared_window_does_not() {
    let shared = daily("sinks: { out: { columns: [key, total, late] } }");
    assert_eq!(file(&mut behind(&shared), "a,2026-03-01,1 b,2026-03-09,2"), ["out: a,1,false"]);

    let mut rig = behind(&shared.replace("tumbling: 1d", "session: 10m"));
    let seen = [file(&mut rig, "a,2026-03-02T01:00,1 b,2026-03-09,2"), file(&mut rig, "a,2026-03-02T01:05,4")];
    assert_eq!(seen.concat(), NOTHING);
    assert_eq!(catch_up(&mut rig), ["out: a,5,false"]);
    assert_eq!([file(&mut rig, "a,2026-03-01T01:00,8"), file(&mut rig, "a,2026-03-01T01:05,16")].concat(), NOTHING);
    assert_eq!(catch_up(&mut rig), ["out: a,24,true"]);
}

#[test]
fn a_join_waits_with_its_windows_and_with_its_late_records() {
    for (window, windows) in [("tumbling: 1h", 1), ("sliding: 2h, every: 1h", 2)] {
        let app = format!(
            "chain: [{{ name: l, filter: {{ where: n < 10, else: r }} }}]
context: {{ steps: [{{ name: j, join: {{ left: l, right: r, on: key, window: {{ {window}, time: at }} }} }}] }}
sinks: {{ out: {{ from: j, columns: [l_n, r_n, late] }} }}"
        );
        let mut rig = behind(&app);
        assert_eq!(
            [file(&mut rig, "a,2026-03-02,1 b,2026-03-09,2"), file(&mut rig, "a,2026-03-02,11")].concat(),
            NOTHING
        );
        assert_eq!(catch_up(&mut rig), vec!["out: 1,11,false"; windows]);

        assert_eq!(file(&mut rig, "a,2026-03-01,3"), NOTHING);
        rig.restart(&app);
        assert_eq!(file(&mut rig, "a,2026-03-01,13"), NOTHING);
        assert_eq!(catch_up(&mut rig), vec!["out: 3,13,true"; windows]);
        rig.restart(&app);
        assert_eq!(rig.end(true), NOTHING);
        assert!(!StatefulStep::has_state("j", &*rig.store).unwrap() && rig.store.list("j", b"c").unwrap().is_empty());
    }
}

#[test]
fn a_running_key_goes_on_in_a_waiting_file_and_still_starts_anew_after_keep() {
    let mut rig = behind(
        "context: { steps: [{ name: r, running: { key: key, time: at, keep: 1d, values: [total: { start: 0, update: before.total + n }] } }] }
sinks: { out: { columns: [key, total] } }",
    );
    file(&mut rig, "a,2026-03-01,1 b,2026-03-01,2 c,2026-03-01,4 d,2026-03-09,8");
    assert_eq!(file(&mut rig, "a,2026-03-01T12:00,16 b,2026-03-09,32"), ["out: a,17", "out: b,32"]);
    catch_up(&mut rig);
    assert_eq!(file(&mut rig, "c,2026-03-01,64"), ["out: c,64"]);
}
