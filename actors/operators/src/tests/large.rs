//! Work and memory that must stay in proportion to the input.

use std::sync::atomic::{AtomicUsize, Ordering};

use millrace_checkpoint::{Change, LASTING, MemoryState, StateEntry, StateStore, StoreError};

use super::model::time;
use super::*;

/// Counts the bytes that go to and from the store.
#[derive(Default)]
pub(super) struct Metered(MemoryState, pub(super) AtomicUsize);

impl StateReader for Metered {
    fn get(&self, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.0
            .get(step, key)
            .inspect(|value| _ = self.1.fetch_add(value.as_ref().map_or(0, Vec::len), Ordering::Relaxed))
    }

    fn list(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        self.0.list(step, prefix)
    }
}

impl StateStore for Metered {
    fn write_ahead(&self, step: &str, changes: &[Change]) -> Result<(), StoreError> {
        self.1.fetch_add(changes.iter().map(Change::bytes).sum(), Ordering::Relaxed);
        self.0.write_ahead(step, changes)
    }
}

const UNIT_RECORDS: i64 = 200;

/// Gives one key so many units, and returns the store's traffic, and what a flush gives after a restart.
fn run(step: &str, columns: &str, units: i64, minute: impl Fn(i64) -> i64) -> (usize, Vec<String>) {
    let app = format!("context: {{ steps: [{{ name: s, {step} }}] }}\nsinks: {{ out: {{ columns: [{columns}] }} }}");
    let store = Arc::new(Metered::default());
    // Far less than the key takes.
    let mut rig = Rig::on_store(&app, store.clone(), 20_000);
    for unit in 0..units {
        let lines = (unit * UNIT_RECORDS..(unit + 1) * UNIT_RECORDS).map(|n| format!("a,{},{n}", time(minute(n))));
        assert_eq!(rig.unit(&Vec::from_iter(lines).join(" ")), NOTHING);
    }
    let traffic = store.1.load(Ordering::Relaxed);
    rig.restart(&app);
    let rows = rig.end(true);
    assert!(store.list("s", &[LASTING]).unwrap().is_empty());
    (traffic, rows)
}

/// Returns the rows of 50 units.
#[track_caller]
fn assert_linear(step: &str, columns: &str, minute: impl Fn(i64) -> i64) -> Vec<String> {
    let (few, _) = run(step, columns, 10, &minute);
    let (many, rows) = run(step, columns, 50, &minute);
    assert!(many < 12 * few, "{few} bytes for 10 units, and {many} for 50");
    rows
}

#[test]
fn one_busy_key_costs_in_proportion_to_its_records() {
    for window in ["session: 10m, time: at", "tumbling: 1000000 records"] {
        let rows =
            assert_linear(&format!("sort: {{ by: key, window: {{ {window} }}, order: n DESC }}"), "n", |n| n / 9);
        assert!(rows.into_iter().eq((0..10_000).rev().map(|n| format!("out: {n}"))));
    }
    let stitch =
        "stitch: { key: key, time: at, timeout: 1h, complete: kinds = 0, values: { kinds: count(DISTINCT n div 2) } }";
    assert_eq!(assert_linear(stitch, "kinds", |n| n / 9), ["out: 5000"]);
}

#[test]
fn many_open_sessions_out_of_order_cost_in_proportion() {
    let step = "aggregate: { by: key, window: { session: 2m, time: at, lateness: 99d }, values: { calls: count(*) } }";
    // Every fifth minute is left out, so the others end up in sessions of four.
    let rows = assert_linear(step, "calls", |n| n * 7919 % 10_000 * 5 / 4);
    assert_eq!(rows, ["out: 4"; 2500]);
}

#[test]
fn the_windows_of_garbage_dates_close_a_few_at_a_time() {
    let app = daily("sinks: { out: { columns: [total] } }").replace("tumbling: 1d", "sliding: 1h, every: 1m");
    let mut rig = Rig::new(&app);
    let lines = "a,1971-01-01,1 a,1990-01-01,2 a,2026-03-01,4";
    rig.feed(lines);
    let closing = rig.routers[0].close(CloseTrigger { now: rig.now, ..CloseTrigger::default() });
    assert!(rig.groups[0][0].close(&closing, 1).unwrap().runs.len() <= 3 && rig.routers[0].has_more());

    rig.restart(&app);
    assert_eq!(rig.unit(lines), [["out: 1"; 60], ["out: 2"; 60]].concat());
    assert_eq!(rig.end(true), ["out: 4"; 60]);
    assert!(rig.store.list("a", b"c").unwrap().is_empty());
}
