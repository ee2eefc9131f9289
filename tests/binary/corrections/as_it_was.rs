//! With nothing changed, a rerun gives the original rows.

use std::collections::BTreeMap;
use std::fs;

use super::expect_on;
use crate::site::{Site, assert_says, wait_for};

const BUNDLE: &str = "name: app
sources:
  calls: { files: { directory: in, settle: 0s }, schema: [who: text, at: timestamp, minutes: int] }
context:
  steps:
    - { name: once, dedup: { key: [who, at], time: at, keep: 15d } }
    - { name: month, running: { key: [who], time: at, keep: 40d, values: [used: { start: 0, update: before.used + minutes }] } }
    - set: { billable: 'greatest(used, 100) - greatest(before.used, 100)' }
sinks: { rows: { columns: [who, billable] } }
";

/// What a rerun has written below `directory`, like [`Site::outputs`].
fn written(site: &Site, directory: &str) -> BTreeMap<String, String> {
    let root = site.path(directory);
    let files = crate::site::files_below(&root).into_iter();
    let named = files.map(|path| (path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned(), path));
    named
        .filter(|(name, _)| !name.starts_with('.'))
        .map(|(name, path)| (name, fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn one_file_finds_the_bundle_and_the_duplicates_as_they_were() {
    let site = Site::new(BUNDLE);
    site.deliver("d01.csv", "who,at,minutes\nA,2026-03-01 10:00:00,100\nB,2026-03-01 10:00:00,150\nC,never,1\n");
    expect_on(&site, 2, 0, "run app.yaml --once");
    site.deliver("d22.csv", "who,at,minutes\nA,2026-03-09 10:00:00,30\nB,2026-03-01 10:00:00,150\n");
    expect_on(&site, 10, 0, "run app.yaml --once");
    let mut original = site.outputs();
    original.retain(|name, _| name.contains("d22"));
    assert_eq!(original["rows/000000000002_d22.csv"], "who,billable\nA,30\n");

    fs::rename(site.path("state/apps/app/snapshots"), site.path("snapshots")).unwrap();
    assert_says(&site.expect(0, "rerun app.yaml --output one --file d22.csv"), "1 file read only to rebuild the state");
    assert_eq!(written(&site, "one"), original);
    fs::remove_file(site.path("in/archive/d01.csv")).unwrap();
    assert_says(&site.expect(1, "rerun app.yaml --output two --file d22.csv"), "the result depends on it");
    fs::rename(site.path("snapshots"), site.path("state/apps/app/snapshots")).unwrap();
    site.expect(0, "rerun app.yaml --output two --file d22.csv");
    assert_eq!(written(&site, "two"), original);
}

#[test]
fn the_clock_flushes_replays_and_lookup_loads_fall_into_the_same_units() {
    let site = Site::new(
        "name: app
lookups:
  plans: { key: [who], history: 0, schema: [who: text, plan: int], stores: { by_who: { key: [who], values: [plan] } } }
sources:
  calls: { files: { directory: in, settle: 0s }, schema: [who: text, at: timestamp, minutes: int] }
  log: { files: { directory: log, settle: 0s, growing: true }, schema: [who: text, at: timestamp, minutes: int] }
chain:
  steps: [{ name: known, from: [calls, log], lookup: { store: plans.by_who, key: [who], reject_as: unknown } }]
context:
  steps:
    - { name: hours, aggregate: { by: [who], window: { tumbling: 1h, time: at, idle: 300ms }, values: { plans: sum(plan) } } }
    - { name: seen, from: known, aggregate: { window: { tumbling: 1s, time: arrival() }, values: { calls: count(*) } } }
    - { name: later, from: known, delay: 200ms }
    - { name: visits, from: known, aggregate: { by: [who], window: { session: 10m, time: at, idle: 500ms }, values: { calls: count(*) } } }
    - { name: pairs, from: known, stitch: { key: [who], time: at, timeout: 2h, complete: parts = 3, values: { parts: count(*) } } }
    - { name: files, from: known, aggregate: { window: { tumbling: 3 files }, values: { minutes: sum(minutes) } } }
sinks:
  rows: { from: known, columns: [who, plan, record: record_number(), read_in: unit()] }
  hours: { from: hours }
  seen: { from: seen }
  later: { from: later }
  visits: { from: visits }
  pairs: { from: pairs }
  files: { from: files }
",
    );
    fs::create_dir(site.path("log")).unwrap();
    let server = site.serve("");
    let mut random = fastrand::Rng::with_seed(7);
    let mut log = "who,at,minutes\n".to_owned();
    for round in 0..12 {
        let plans = String::from_iter((0..4 + round / 3).map(|who| format!("{who},{round}\n")));
        server.call("PUT", "/v1/lookups/plans", format!("who,plan\n{plans}"));
        let mut call =
            || format!("{},2026-03-01 {:02}:{:02}:00,1\n", random.u8(..7), round + random.u8(..3), random.u8(..60));
        site.deliver(&format!("{round}.csv"), format!("who,at,minutes\n{}", String::from_iter((0..8).map(|_| call()))));
        log += &call();
        fs::OpenOptions::new()
            .create(true)
            .write(true)
            .truncate(false)
            .open(site.path("log/cdr"))
            .and_then(|mut file| std::io::Write::write_all(&mut file, log.as_bytes()))
            .unwrap();
        server.wait_read(9 * (u64::from(round) + 1));
        match round % 4 {
            0 => drop(server.call("POST", "/v1/apps/app/rejects/replay", "")),
            1 => drop(server.call("POST", "/v1/apps/app/flush?step=pairs", "")),
            2 => wait_for("idle sessions", || {
                server.get("/v1/apps/app/aggregates/hours")["rows"].as_array().is_none_or(Vec::is_empty)
            }),
            _ => {}
        }
    }
    server.stop();
    assert!(site.ledger("--outcome flushed --limit 1000").len() > 3 && !site.ledger("--outcome replayed").is_empty());
    site.expect(0, "rerun app.yaml --output again --old-lookups --no-flush");
    let (again, original) = (written(&site, "again"), site.outputs());
    assert_eq!(Vec::from_iter(again.keys()), Vec::from_iter(original.keys()));
    again.iter().for_each(|(name, rows)| assert_eq!(rows, &original[name], "{name}"));
}
