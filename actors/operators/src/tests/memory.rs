//! State beyond its budget, and Bloom filters.

use millrace_checkpoint::LASTING;

use super::*;

fn lines(keys: impl Iterator<Item = usize>, line: impl Fn(usize) -> String) -> String {
    keys.map(line).collect::<Vec<_>>().join(" ")
}

/// With `groups.by` the time, an hour's keys share one cell, which so gets several runs of pages.
fn at_hour(key: usize) -> String {
    format!("k{key},2026-03-01T0{}:00,{key}", key % 3)
}

fn stored_bytes(rig: &Rig, step: &str, prefix: &[u8]) -> usize {
    rig.store.list(step, prefix).unwrap().iter().map(|(key, value)| key.len() + value.len()).sum()
}

#[test]
fn dedup_stays_exact_and_within_any_budget() {
    let app = dedup("{ by: [at] }");
    for memory in [0, 30_000, 200_000] {
        let mut rig = Rig::on_state(&app, Arc::default(), memory);
        let mut seen = BTreeSet::new();
        for unit in 0..12 {
            let fresh = 5000 * unit..5000 * unit + [5000, 40, 1500][unit % 3];
            let keys: Vec<usize> = fresh.chain((0..5000 * unit).step_by(97)).collect();
            if unit % 5 == 4 {
                rig.feed(&lines(100_000..104_000, at_hour));
                rig.restart(&app);
            }
            let passed =
                rig.unit(&lines(keys.iter().copied(), at_hour)).into_iter().filter(|line| line.starts_with("out"));
            let expected = keys.iter().filter(|key| seen.insert(**key)).map(|key| format!("out: {key}"));
            assert!(passed.eq(expected), "unit {unit} in {memory} bytes");
            assert!(rig.groups[0][0].memory() <= memory + 1000);
        }
        let books = rig.books;
        rig.unit(&lines(seen.iter().copied().chain(100_000..104_000), at_hour));
        assert_eq!((rig.books.duplicate - books.duplicate, rig.books.passed - books.passed), (seen.len() as u64, 4000));
        assert!(stored_bytes(&rig, "d", &[LASTING]) > 0 && stored_bytes(&rig, "d", b"") < 32 * (seen.len() + 4000));

        rig.now += 48 * HOUR;
        rig.unit("a,2026-03-09,1");
        assert!(stored_bytes(&rig, "d", b"") < 500, "what is forgotten leaves the store");
    }
}

#[test]
fn a_window_that_does_not_fit_gives_the_same_rows() {
    let app = daily("sinks: { out: { columns: [key, total] } }");
    let long = "x".repeat(300);
    for memory in [0, 100_000, 1 << 30] {
        let mut rig = Rig::on_state(&app, Arc::default(), memory);
        for unit in 1..=10 {
            rig.unit(&lines(0..2000, |key| format!("{long}{key:04},2026-03-01,{}", key as i64 * (5 - unit))));
        }
        assert!(rig.end(true).into_iter().eq((0..2000).map(|key| format!("out: {long}{key:04},{}", -5 * key))));
        assert_eq!(stored_bytes(&rig, "a", b"c"), 0);
    }
}

#[test]
fn an_overflow_is_seen_across_units_restarts_and_folds() {
    let app = daily("sinks: { out: { columns: [total] } }");
    for memory in [0, 1 << 30] {
        let mut rig = Rig::on_state(&app, Arc::default(), memory);
        let step = i64::MIN / 100;
        for unit in 0..100 {
            assert_eq!(rig.unit(&format!("a,2026-03-01,{step}")), NOTHING);
            if unit % 7 == 0 {
                rig.restart(&app);
            }
        }
        assert_eq!(rig.unit("a,2026-03-01,-9 a,2026-03-01,-8 a,2026-03-01,-1"), ["expression: 1", "expression: 3"]);
        assert_eq!(rig.end(true), [format!("out: {}", i64::MIN)]);
    }
}

#[test]
fn what_a_failed_unit_wrote_for_new_buckets_is_deleted() {
    let mut rig = Rig::on_state(&dedup("{ by: [at] }"), Arc::default(), 0);
    rig.feed(&lines(0..4000, at_hour));
    assert!(stored_bytes(&rig, "d", b"") > 0);
    rig.restart(&dedup("{ by: [at] }"));
    assert_eq!(stored_bytes(&rig, "d", b""), 0);
}

fn bloom(expected_keys: usize, rate: f64) -> String {
    dedup("{}").replace(
        "keep: 1d",
        &format!("keep: 1d, mode: bloom, expected_keys: {expected_keys}, false_positive_rate: {rate}"),
    )
}

#[test]
fn a_bloom_filter_misses_no_duplicate_and_keeps_its_rate_also_when_overfull() {
    const KEYS: usize = 64_000;
    const TRIED: usize = 8_000;
    for (expected_keys, rate) in [(KEYS, 0.02), (KEYS / 20, 0.02), (KEYS, 1e-9)] {
        let mut rig = Rig::new(&bloom(expected_keys, rate));
        let seen = [0..KEYS - 500, KEYS - 500..KEYS].map(|keys| rig.unit(&lines(keys, at_hour))).concat();
        rig.restart(&bloom(expected_keys, rate));
        let before = rig.books.duplicate;
        rig.unit(&lines(KEYS..KEYS + TRIED, at_hour));
        let found = (rig.books.duplicate - before) as f64 / TRIED as f64;
        assert!(found <= rate && (rate < 0.01 || found > rate / 20.0), "{found} for {expected_keys} keys at {rate}");
        let bits_per_key = rig.groups[0][0].memory() as f64 * 8.0 / KEYS as f64;
        assert!(expected_keys < KEYS || bits_per_key < 2.0 * (3.0 - rate.log2()), "{bits_per_key}");

        rig.restart(&bloom(10, 0.5));
        let before = rig.books.passed;
        rig.unit(&lines(
            seen.iter().rev().step_by(3).filter_map(|line| line.strip_prefix("out: ")?.parse().ok()),
            at_hour,
        ));
        assert_eq!(rig.books.passed, before, "other options lose no key");
    }
}

#[test]
fn bloom_filters_take_memory_for_real_keys_only() {
    let mut rig = Rig::new(&bloom(100_000_000_000, 1e-9));
    rig.unit(&lines(0..3000, |key| format!("k,{}-01-01,1", 2000 + key)));
    assert!(rig.groups[0][0].memory() < 2 << 20);

    let mut rig = Rig::new(&bloom(10, 1e-9));
    rig.unit(&lines(0..40_000, at_hour));
    rig.restart(&bloom(1_000_000, 1e-9));
    rig.unit(&lines(39_000..80_000, at_hour));
    assert_eq!(rig.books.duplicate, 1000);
    assert!(rig.groups[0][0].memory() < 8 << 20, "a higher estimate adds one filter of that size");
}

#[test]
fn only_cells_with_rows_are_held_when_windows_close() {
    let app = daily("sinks: { out: {} }");
    let mut rig = Rig::new(&app);
    rig.unit("a,2026-03-01,1");
    rig.restart(&app);
    let closing = rig.routers[0].close(CloseTrigger { now: rig.now, is_flush: true, ..CloseTrigger::default() });
    assert_eq!(rig.groups[0][0].close(&closing, 1).unwrap().runs.len(), 1);
}

#[test]
fn the_options_of_a_bloom_filter_are_checked() {
    assert_mistakes([
        (bloom(10, 1.0), "expected a rate from 1e-15 to 0.5"),
        (bloom(0, 0.1), "a whole number from 1"),
        (bloom(10, 0.1).replace("mode: bloom", "mode: blom"), "did you mean `bloom`?"),
        (bloom(10, 0.1).replace("mode: bloom, ", ""), "needs `mode: bloom`"),
        (bloom(10, 0.1).replace("expected_keys: 10, ", ""), "`expected_keys` is missing"),
    ]);
}
