//! Rating again: reruns from the state as it was, and corrections.

mod as_it_was;
mod choices;
mod destinations;
mod month;

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::site::{Site, expect_status};

/// Calls with a price by zone, and no state.
const RATED: &str = "name: app
lookups:
  tariffs: { file: tariffs.csv, key: [zone], schema: [zone: text, price: 'decimal(6,2)'], stores: { by_zone: { key: [zone], values: [price] } } }
sources:
  calls: { files: { directory: in, settle: 0s }, schema: [id: int, zone: text, at: timestamp, minutes: int] }
chain:
  steps:
    - lookup: { store: tariffs.by_zone, key: [zone], reject_as: no_rate }
    - name: rated
      set: { charge: minutes * price }
sinks:
  rows:
    from: rated
    columns: [id, charge]
    corrections: { key: [id], amounts: [charge] }
";

fn set_prices(site: &Site, prices: &str) {
    site.write("tariffs.csv", format!("zone,price\n{prices}\n"));
}

/// Each call is `id,zone,day of March,minutes`.
fn deliver_calls(site: &Site, name: &str, calls: &[&str]) {
    let line = |call: &&str| {
        let [id, zone, day, minutes] = Vec::from_iter(call.split(','))[..] else { panic!("{call}") };
        format!("{id},{zone},2026-03-{day:0>2} 12:00:00,{minutes}\n")
    };
    site.deliver(name, format!("id,zone,at,minutes\n{}", String::from_iter(calls.iter().map(line))));
}

/// `millrace` at six in the morning, so many days after the end of February 2026.
fn command_on(site: &Site, day: i32, arguments: &str) -> Command {
    let date = jiff::civil::date(2026, 2, 28) + jiff::Span::new().days(day);
    let mut command = site.command_under(&["faketime", "-f", &format!("@{date} 06:00:00")], arguments);
    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("TZ", "UTC");
    command
}

#[track_caller]
fn expect_on(site: &Site, day: i32, status: i32, arguments: &str) -> String {
    expect_status(status, &mut command_on(site, day, arguments))
}

#[track_caller]
fn report(site: &Site, options: &str) -> Value {
    let said = site.expect(0, &format!("rerun app.yaml --corrections --json {options}"));
    said[said.find('{').unwrap()..=said.rfind('}').unwrap()].parse().unwrap()
}

fn cents(amount: &str) -> i64 {
    assert_eq!(amount.len() - amount.find('.').unwrap(), 3, "{amount}");
    amount.replace('.', "").parse().unwrap()
}

/// The sum of the last column, for each value of the first columns, without those that come to nothing.
fn net(rows: &[String], key_columns: usize) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for row in rows {
        let cells = Vec::from_iter(row.split([',', '|']));
        *sums.entry(cells[..key_columns].join(",")).or_default() += cents(cells[cells.len() - 1]);
    }
    sums.retain(|_, sum| *sum != 0);
    sums
}
