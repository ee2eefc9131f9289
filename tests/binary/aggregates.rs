//! Open windows, read through the API.

use serde_json::Value;

use crate::site::{Running, Site};
use crate::workload::Workload;

const ROUTE: &str = "/v1/apps/app/aggregates/daily";

fn all_pages(server: &Running, limit: usize) -> Vec<Value> {
    let mut rows = Vec::new();
    let mut after = String::new();
    loop {
        let page = server.get(&format!("{ROUTE}?limit={limit}{after}"));
        let found = page["rows"].as_array().unwrap();
        rows.extend(found.iter().cloned());
        let Some(next) = page["next"].as_str() else { return rows };
        assert_eq!(found.len(), limit);
        after = format!("&after={next}");
    }
}

#[test]
fn pages_hold_what_a_flush_would_write_and_survive_a_kill() {
    let work = Workload::new(3, 1000);
    let site = Workload::site();
    site.edit("lateness: 1h", "lateness: 30h");
    work.deliver(&site, ..);
    let server = site.serve("--set groups=2");
    server.wait_committed(3);
    let rows = all_pages(&server, 37);
    let of_one: Vec<&Value> = rows.iter().filter(|row| row["imsi"] == "00007").collect();
    assert!(of_one.len() > 1 && server.get(&format!("{ROUTE}?key=00007"))["rows"] == serde_json::json!(of_one));
    for (query, status) in
        [("key=1&key=2", 400), ("limit=0", 400), ("limit=10001", 400), ("after=x", 400), ("keys=1", 400)]
    {
        assert_eq!(server.status_of("GET", &format!("{ROUTE}?{query}")), status, "{query}");
    }
    assert_eq!(server.status_of("GET", "/v1/apps/app/aggregates/calls"), 404);
    drop(server);
    assert!(all_pages(&site.serve("--set groups=3"), 1000) == rows);

    let closed = site.rows("usage").len();
    site.run_once(0, "--flush");
    let line = |row: &Value| ["window_start", "imsi", "calls", "charge"].map(|name| row[name].to_string()).join(",");
    let mut lines: Vec<String> = rows.iter().map(|row| line(row).replace('"', "")).collect();
    lines.sort();
    assert!(lines == site.rows("usage")[closed..]);
}

#[test]
fn rows_of_variant_c_say_whose_they_are() {
    let site = Site::new(
        "name: app
sources: { drop: { files: { directory: in, settle: 0s }, schema: [at: timestamp] } }
context:
  groups: { by_file_name: '^(\\w+)-', chains: { default: 1 } }
  steps: [{ name: daily, aggregate: { window: { tumbling: 1d, time: at }, values: { calls: count(*) } } }]
sinks: { rows: {} }",
    );
    site.deliver("north-1.csv", "at\n2026-03-01\n");
    site.deliver("south-1.csv", "at\n2026-03-01\n2026-03-01\n");
    let server = site.serve("");
    server.wait_committed(2);
    let seen: Vec<String> =
        all_pages(&server, 1).iter().map(|row| format!("{} {}", row["@group"], row["calls"])).collect();
    assert_eq!(seen, [r#""north" 1"#, r#""south" 2"#]);
}
