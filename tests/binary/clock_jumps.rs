//! Stateful steps after one run with the clock far ahead.

use crate::site::{Site, expect_status, wait_for};

fn site(step: &str, columns: &str) -> Site {
    Site::new(&format!(
        "name: app
sources:
  drop: {{ files: {{ directory: in, settle: 0s }}, schema: [n: int, at: timestamp] }}
context: {{ steps: [{{ name: step, {step} }}] }}
sinks: {{ rows: {{ columns: [{columns}] }} }}"
    ))
}

fn run_ahead(site: &Site) {
    expect_status(0, &mut site.command_under(&["faketime", "-f", "+100d"], "run app.yaml --once"));
}

#[test]
fn delay_lets_its_records_go() {
    let site = site("delay: 200ms", "n");
    site.deliver("a.csv", "n,at\n1,\n");
    run_ahead(&site);
    site.deliver("b.csv", "n,at\n2,\n");
    wait_for("both records", || {
        site.run_once(0, "");
        site.rows("rows") == ["1", "2"]
    });
}

#[test]
fn arrival_is_the_present_again() {
    let site =
        site("aggregate: { window: { tumbling: 1s, time: arrival() }, values: { n: sum(n) } }", "n, window_start");
    site.deliver("a.csv", "n,at\n1,\n");
    run_ahead(&site);
    site.deliver("b.csv", "n,at\n2,\n");
    let _server = site.serve("");
    wait_for("both windows", || site.rows("rows").len() == 2);
    let rows = site.rows("rows");
    let start = |n: &str| rows.iter().find_map(|row| row.strip_prefix(n)).unwrap();
    assert!(start("2,") < start("1,"), "{rows:?}");
}

#[test]
fn dedup_still_knows_its_keys() {
    let site = site("dedup: { key: [n, at], time: at, keep: 1d }", "n");
    site.deliver("a.csv", "n,at\n1,2026-03-01\n2,2026-03-09\n");
    site.run_once(0, "");
    site.deliver("b.csv", "n,at\n3,2026-03-09\n");
    run_ahead(&site);
    site.deliver("c.csv", "n,at\n1,2026-03-01\n");
    site.run_once(0, "");
    assert_eq!(site.rejects()[0]["reason"], "duplicate");
}
