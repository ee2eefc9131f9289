//! What stateful steps store: the shape by which an edit is recognized, and the bytes of their state.

use super::assert_golden;
use super::dump::{APP_DATABASE, read_database, replace_all};
use super::layouts::{Step, Steps, decode, payload};
use crate::site::{Site, expect_status};

const RECORDS: &str = "who,at,n,price,f
ann,2026-03-01 10:00:00,1,1.25,0.5
ann,2026-03-01 10:00:01,2,2.50,1.5
";

/// Runs the app on [`RECORDS`], and prints each step's shape and state.
fn describe_steps(app: &str) -> String {
    let site = Site::new(app);
    site.deliver("calls_north.csv", RECORDS);
    // The state has readings of the wall clock, so that clock stands still. It is later than the file's time.
    let mut command = site.command_under(&["faketime", "-f", "2100-01-01 00:00:00"], "run app.yaml --once");
    expect_status(0, command.envs([("FAKETIME_DONT_FAKE_MONOTONIC", "1"), ("NO_FAKE_STAT", "1"), ("TZ", "UTC")]));

    let entries = read_database(&site.path(APP_DATABASE));
    let steps: Steps = decode(&entries.iter().find(|entry| &*entry.key == b"c").unwrap().value);
    let mut text = String::new();
    for (name, Step { slot, frame, values }) in steps {
        text += &format!("## {name}\nshape: {frame}\n");
        text.extend(values.iter().map(|value| format!("value: {value}\n")));
        // A delay stores its records under the millisecond of their arrival, which varies.
        if frame.starts_with("delay") {
            continue;
        }
        let prefix = [&b"s"[..], &slot.to_be_bytes()].concat();
        for entry in &entries {
            if let Some(key) = entry.key.strip_prefix(&*prefix) {
                // These two kinds of key hold how long the app has run, whose encoded length varies.
                let has_running_time = matches!(key, [b't'] | [b'f', ..]);
                let value = if has_running_time { "_".to_owned() } else { hex::encode(payload(&entry.value)) };
                text += &format!("{} {} = {value}\n", entry.family, hex::encode(key));
            }
        }
    }
    // The steps' own clock starts at the wall clock's time and then runs. These are the high bytes of such a time.
    replace_all(&text, &[("[0-9a-f]{8}4d261d", "<clock>")])
}

#[test]
fn every_kind_of_step_and_window() {
    assert_golden("steps", &describe_steps(include_str!("steps.yaml")));
}

#[test]
fn groups_by_file_name() {
    let app = "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [who: text, at: timestamp] }
context:
  groups: { by_file_name: '_([a-z]+)', chains: { north: 2 } }
  steps: [{ name: once, dedup: { key: [who, at], time: at, keep: 9d } }]
sinks:
  rows: {}
";
    assert_golden("steps_by_file_name", &describe_steps(app));
}

#[test]
fn released_keys_and_the_measures_of_a_window() {
    let app = "name: app
measures: { price: price }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [who: text, at: timestamp, n: int, price: 'decimal(9,2)'] }
context:
  steps:
    - { name: exact, dedup: { key: [who, at], time: at, keep: 9d } }
    - { name: bloom, dedup: { key: [who, at], time: at, keep: 9d, mode: bloom, expected_keys: 9, false_positive_rate: 0.01 } }
    - reject: { when: n = 1, reason: first }
    - { name: daily, aggregate: { window: { tumbling: 1d, time: at }, values: { price: sum(price) } } }
sinks:
  rows: {}
";
    assert_golden("steps_with_rejects", &describe_steps(app));
}
