//! `check`, `init` and `demo`.

use crate::site::{COPY, Site, expect_status};
use crate::workload::Workload;

#[test]
fn every_mistake_is_reported_at_its_place_before_any_file_is_touched() {
    let site = Workload::site();
    assert_eq!(expect_status(0, &mut site.command("check app.yaml")), "app.yaml: ok\n");
    site.edit("seconds < 0", "secnds < 0");
    site.edit("tariff.by_prefix", "tariff.by_prefx");
    site.edit("keep: 15d", "kep: 15d");
    site.edit("from: daily", "from: dayly");
    site.edit("within: 1h }", "within: 1h }\ntimezone: Europe/Berlni");
    let said = site.run_once(2, "");
    let found: Vec<&str> =
        said.lines().filter(|line| line.starts_with("app.yaml") || line.contains("help:")).map(str::trim).collect();
    let expected = [
        "app.yaml:21:23: unknown field `secnds`",
        "help: did you mean `seconds`?",
        "app.yaml:24:24: unknown store `tariff.by_prefx`",
        "help: did you mean `tariff.by_prefix`?",
        "app.yaml:32:47: unknown key `kep`",
        "help: did you mean `keep`?",
        "app.yaml:40:18: unknown stream `dayly`: no source or step above this has that name",
        "help: did you mean `daily`?",
        "app.yaml:42:11: unknown time zone `Europe/Berlni`",
        "help: did you mean `Europe/Berlin`?",
    ];
    assert_eq!(found, expected);
    assert!(!site.path("state").exists() && !site.path("out").exists());
}

#[test]
fn bad_usage_is_status_2() {
    let site = Workload::site();
    assert!(site.run_once(2, "--set chain=4").contains("did you mean `chains`?"));
    assert!(site.run_once(2, "--set chains=0").contains("from 1 to 256"));
    for arguments in ["run app.yaml --flush", "run missing.yaml", "init x --example nothing", "init ."] {
        expect_status(2, &mut site.command(arguments));
    }
}

#[test]
fn an_expression_of_any_depth_is_refused_or_run_but_never_crashes() {
    let nested = |depth: usize, open: &str| format!("{}id{}", open.repeat(depth), ")".repeat(depth));
    for (expression, status) in [
        (nested(40, "abs("), 0),
        (nested(5000, "("), 2),
        (["id"; 200].join(" + "), 0),
        (["id"; 24_000].join(" + "), 2),
        (["id"; 24_000].join(" div "), 2),
        (["id"; 30_000].join(" + "), 2),
        (format!("id{}", "::int".repeat(20_000)), 2),
    ] {
        let site = Site::new(&format!("{COPY}chain:\n  steps:\n    - set:\n        id: {expression}"));
        site.deliver("a.csv", "id,note\n1,a\n");
        site.run_once(status, "");
    }
}

#[test]
fn each_example_runs_on_its_sample_files() {
    let site = Site::new("");
    for (example, books, sink, first_row) in [
        ("minimal", "3 read = 2 passed", "events", "1,00447700900123,12.50,2026-03-01T12:00:00Z"),
        ("rating", "9 read = 6 passed", "usage", "2026-03-01T00:00:00Z,100001,3,215,0.3983,false"),
        ("regions", "6 read = 4 passed", "hourly", "2026-07-01T08:00:00Z,2026-07-01T09:00:00Z,N1,2,310,false"),
    ] {
        expect_status(0, &mut site.command(&format!("init {example} --example {example}")));
        assert!(expect_status(0, &mut site.command(&format!("run {example}/app.yaml --once --flush"))).contains(books));
        let table = format!("{example}/out/{sink}");
        assert_eq!(site.read(&format!("{table}/{}", site.names(&table)[0])).lines().nth(1), Some(first_row));
    }
}

#[test]
fn the_demo_loads_its_lookups_through_the_api_and_leaves_an_app_that_runs() {
    let site = Site::new("");
    let said = expect_status(0, &mut site.command("demo demo --records 4000"));
    assert!(said.contains("/v1/lookups/tariff") && said.contains("4,000 read"), "{said}");
    let closed_days = site.names("demo/out/usage").len();
    expect_status(0, &mut site.command("run demo/app.yaml --once --flush"));
    assert!(closed_days > 0 && site.names("demo/out/usage").len() == closed_days + 1);
}
