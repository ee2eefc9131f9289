//! Changes to the app file: which apply at once, which are refused, and the ways out.

use rustix::process::Signal;

use crate::site::{Site, expect_status, wait_for};
use crate::workload::Workload;

const APP: &str = "name: app
sources:
  drop:
    files: { directory: in, settle: 0s }
    schema: [who: text, at: timestamp, units: int]
context:
  steps:
    - name: once
      dedup: { key: [who, at], time: at, keep: 15d }
    - name: daily
      aggregate: { by: [who], window: { tumbling: 1d, time: at }, values: { calls: count(*) } }
    - name: weekly
      from: once
      aggregate: { window: { tumbling: 7d, time: at }, values: { calls: count(*) } }
sinks:
  days: { from: daily, columns: [who, calls] }
  weeks: { from: weekly, columns: [calls] }
";

/// One call of `ann` at each of these hours.
fn deliver(site: &Site, hours: &[u8]) {
    let rows: String = hours.iter().map(|hour| format!("ann,2026-03-01 {hour:02}:00:00,{hour}\n")).collect();
    site.deliver(&format!("{hours:?}.csv"), format!("who,at,units\n{rows}"));
}

fn site_with_state() -> Site {
    let site = Site::new(APP);
    deliver(&site, &[1, 2]);
    site.run_once(0, "");
    site
}

#[test]
fn an_app_that_would_lose_state_is_refused_and_check_tells_beforehand() {
    let site = site_with_state();
    for (from, to, said) in [
        ("daily", "days2", "give it `was: daily`"),
        ("tumbling: 1d", "tumbling: 2d", "`--once --flush=daily`"),
        ("[who, at]", "[who, at, units]", "`--reset-state once`"),
        ("calls: count(*)", "calls: sum(units)", "`weekly` has changed its shape"),
        ("sources:", "timezone: Asia/Tokyo\nsources:", "timezone Asia/Tokyo"),
    ] {
        site.edit(from, to);
        expect_status(0, &mut site.command("check app.yaml"));
        assert!(expect_status(2, &mut site.command("check app.yaml --state")).contains(said), "{to}");
        assert!(site.run_once(2, "").contains(said), "{to}");
        site.write("app.yaml", APP);
    }
    let _beside_it = site.serve("");
    assert!(expect_status(0, &mut site.command("check app.yaml --state state")).contains("fits the state"));
}

#[test]
fn was_carries_state_to_a_new_name_and_may_stay() {
    let site = site_with_state();
    site.edit("daily", "by_day");
    site.edit("name: by_day", "name: by_day\n      was: daily");
    site.run_once(0, "");
    deliver(&site, &[2, 3]);
    site.run_once(0, "--flush");
    assert_eq!(site.rows("days"), ["ann,3"]);
}

#[test]
fn flushing_one_step_frees_it_alone() {
    let site = site_with_state();
    assert!(site.run_once(2, "--flush=dialy").contains("did you mean `daily`?"));
    site.run_once(0, "--flush=app.daily");
    assert_eq!((site.rows("days"), site.rows("weeks").len()), (vec!["ann,2".to_owned()], 0));
    site.edit("tumbling: 1d", "tumbling: 2d");
    deliver(&site, &[3]);
    site.run_once(0, "--flush");
    assert_eq!([site.rows("days"), site.rows("weeks")].concat(), ["ann,2", "ann,1", "3"]);
}

#[test]
fn a_reset_forgets_one_step_alone() {
    let site = site_with_state();
    assert!(site.run_once(2, "--reset-state onse").contains("did you mean `once`?"));
    deliver(&site, &[2]);
    assert!(site.run_once(0, "--reset-state once --flush").contains("forgetting the state of `once`"));
    assert_eq!(site.rows("days"), ["ann,3"]);
}

#[test]
fn a_compatible_edit_applies_on_sighup_and_keeps_the_state() {
    let site = site_with_state();
    let server = site.serve("");
    site.edit("keep: 15d", "keep: 30d");
    site.edit("1d, time: at }, values: {", "1d, time: at }, values: { units: sum(units),");
    site.edit("[who, calls] }", "[who, calls, units] }\n  all: { from: once, columns: [units] }");
    site.edit("context:", "chain: { width: 1, steps: [reject: { when: units > 9, reason: long }] }\ncontext:");
    server.signal(Signal::HUP);
    wait_for("the reload", || server.log().contains("is reloaded"));
    assert!(!server.request("GET", "/metrics", &[], "").1.contains("app.chain.1"));
    deliver(&site, &[2, 3, 4, 10]);
    server.wait_committed(2);
    assert_eq!(server.metric(r#"millrace_rejects_total{app="app",reason="long"}"#), 1.0);
    assert_eq!(server.actor("app.sink.all")["restarts"], 0);
    server.stop();
    site.run_once(0, "--flush");
    assert_eq!([site.rows("days"), site.rows("all")].concat(), ["ann,4,", "3", "4"]);
}

#[test]
fn a_bad_edit_leaves_the_old_app_running() {
    let site = site_with_state();
    let server = site.serve("");
    let lookups =
        "lookups: { s: { key: [k], schema: [k: text, v: text], stores: { t: { key: [k], values: [v] } } } }\nsinks:";
    for (from, to, said) in [
        ("keep: 15d", "kep: 15d", "app.yaml:9:42: unknown key `kep`; did you mean `keep`?"),
        ("tumbling: 1d", "tumbling: 2d", "has changed its shape"),
        ("name: app", "name: other", "`name` can change only"),
        ("sinks:", "output: { directory: elsewhere }\nsinks:", "`output` can change only"),
        ("sinks:", lookups, "the segment `s` can change only"),
        ("sinks:", "alerts: { webhook: 'htps://host/open-sesame' }\nsinks:", "not a URL"),
    ] {
        site.edit(from, to);
        let (status, text) = server.request("POST", "/v1/apps/app/reload", &[], "");
        assert!(status == 422 && text.contains(said) && !text.contains("sesame"), "{to}: {status} {text}");
        let has_failed = || server.metric(r#"millrace_app_reload_failed{app="app"}"#);
        assert_eq!(has_failed(), 1.0);
        site.write("app.yaml", APP);
        assert_eq!(has_failed(), 0.0, "the file is as it was");
    }
    assert!(!server.log().contains("sesame"));
    deliver(&site, &[2, 3]);
    server.wait_committed(2);
    assert_eq!(server.get("/v1/apps/app/aggregates/daily")["rows"][0]["calls"], 3);
    assert!(server.call("POST", "/v1/apps/app/reload", "")["reload_error"].is_null());
}

#[test]
fn reloads_in_the_middle_of_work_change_no_byte() {
    let work = Workload::new(16, 1500);
    let site = Workload::site();
    work.deliver(&site, ..);
    let server = site.serve("");
    for groups in 1..5 {
        site.edit(&format!("groups: {groups} }}"), &format!("groups: {} }}", groups + 1));
        server.wait_committed(2 * groups);
        server.call("POST", "/v1/apps/app/reload", "");
    }
    assert_eq!(server.actor("app.context.4")["state"], "running");
    server.stop();
    site.run_once(0, "--flush");
    assert!(site.outputs() == work.undisturbed());
}
