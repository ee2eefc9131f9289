//! Alerts, through a real Prometheus and through the webhook.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::site::{COPY, Owned, Running, Site, assert_says, expect_status, free_port, project, table, wait_for};
use crate::workload::Workload;

#[test]
fn the_rules_pass_their_tests_and_each_has_a_runbook_entry() {
    expect_status(0, Command::new("promtool").args(["test", "rules"]).arg(project("ops/alerts.test.yml")));
    let [rules, tests, runbook] = ["ops/alerts.yml", "ops/alerts.test.yml", "docs/runbook.md"]
        .map(|path| fs::read_to_string(project(path)).unwrap());
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(runbook.contains(&format!("## {alert}\n")) && tests.contains(alert), "{alert}");
        assert!(rules.contains(&format!("runbook.md#{}\n", alert.to_lowercase())), "{alert}");
    }
}

#[test]
fn every_metric_in_the_rules_the_dashboard_and_the_manual_exists_from_the_start() {
    let site = Workload::site();
    let sinks = "{ a: { export: { stream: a } }, b: { udp: { connect: 'localhost:9' } }, c: { gather: {} } }";
    site.write("live.yaml", format!("name: live\noutput: {{ directory: live }}\nsources: {{ s: {{ tcp: {{ listen: 0 }}, schema: [a: int] }} }}\nsinks: {sinks}"));
    let server = site.serve("live.yaml --state state");
    wait_for("the actors", || server.actor("lookup-manager.checkpointer.app")["state"] == "running");
    let mut cluster = Cluster::new(Workload::site());
    cluster.start_all(&["a"]);
    let scrape = |server: &Running| {
        site.write("scraped", server.request("GET", "/metrics", &[], "").1);
        expect_status(
            0,
            Command::new("promtool").args(["check", "metrics"]).stdin(File::open(site.path("scraped")).unwrap()),
        );
        site.read("scraped")
    };
    let scraped = scrape(&server) + &scrape(cluster.any());
    let names = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        words.filter(|word| word.starts_with("millrace_")).map(str::to_owned).collect()
    };
    for file in ["ops/alerts.yml", "ops/dashboard.json", "docs/monitoring.md"] {
        for name in names(&fs::read_to_string(project(file)).unwrap()) {
            assert!(names(&scraped).contains(&name), "{file} uses {name}");
        }
    }
    let manual = fs::read_to_string(project("docs/monitoring.md")).unwrap();
    for declared in scraped.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names) {
        assert!(manual.contains(&declared), "the manual lacks {declared}");
    }
}

#[test]
fn a_real_prometheus_fires_after_a_drill_and_can_run_the_dashboard() {
    let site = Workload::site();
    let server = site.serve("");
    let config = json!({
        "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
        "rule_files": [project("ops/alerts.yml")],
        "scrape_configs": [{ "job_name": "millrace", "static_configs": [{ "targets": [server.url.strip_prefix("http://")] }] }],
    });
    site.write("prometheus.yml", config.to_string());
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"]);
    let log = site.path("prometheus.log");
    let child = Owned(command.current_dir(site.path("")).stderr(File::create(&log).unwrap()).spawn().unwrap());
    wait_for("Prometheus", || site.read("prometheus.log").contains("Server is ready"));
    let said = site.read("prometheus.log");
    let address = said.split_once("\"Listening on\" address=").unwrap().1.split_whitespace().next().unwrap();
    let prometheus = Running { child, url: format!("http://{address}"), log };
    let query = |text: &str| {
        let text: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
        prometheus.get(&format!("/api/v1/query?query={text}"))["data"]["result"].as_array().unwrap().clone()
    };

    wait_for("a scrape", || !query("millrace_actor_failures_total").is_empty());
    assert!(query(r#"ALERTS{alertstate="firing"}"#).is_empty());
    server.call("POST", "/v1/actors/app.chain.0/fail", "");
    let firing = r#"ALERTS{alertname="MillraceActorFailed",alertstate="firing",actor="app.chain.0"}"#;
    wait_for("the alert", || query(firing).len() == 1);

    let dashboard: Value = fs::read_to_string(project("ops/dashboard.json")).unwrap().parse().unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let text = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m").replace("$instance", ".*");
        wait_for(&text, || !query(&text).is_empty());
    }
}

/// A [`receiver`] that a test can wait for.
pub(crate) struct Webhook(String, Arc<Mutex<Vec<Value>>>);

impl Webhook {
    pub(crate) fn new() -> Self {
        let (url, events) = receiver();
        Self(url, events)
    }

    pub(crate) fn section(&self) -> String {
        format!("alerts: {{ webhook: '{}', authorization: Bearer sesame }}\n", self.0)
    }

    /// Waits for an alert with its status, such as `sink_down firing`, and returns the whole event.
    pub(crate) fn hear(&self, wanted: &str) -> String {
        let is_it =
            |event: &&Value| ["alert", "status"].map(|field| event[field].as_str().unwrap()).join(" ") == wanted;
        let find = || self.1.lock().unwrap().iter().find(is_it).map(Value::to_string);
        wait_for(wanted, || find().is_some());
        find().unwrap()
    }
}

/// Answers 503 to its first request, and keeps the bodies of the others.
pub(crate) fn receiver() -> (String, Arc<Mutex<Vec<Value>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let events = Arc::<Mutex<Vec<Value>>>::default();
    let url = format!("http://{}/hook/open-sesame", listener.local_addr().unwrap());
    let kept = events.clone();
    std::thread::spawn(move || {
        for (number, connection) in listener.incoming().enumerate() {
            let mut connection = BufReader::new(connection.unwrap());
            let head: Vec<String> =
                (&mut connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            assert!(
                head[0].starts_with("POST /hook/open-sesame ") && head.contains(&"authorization: Bearer sesame".into())
            );
            let mut body =
                vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap()];
            connection.read_exact(&mut body).unwrap();
            kept.lock().unwrap().extend((number > 0).then(|| serde_json::from_slice(&body).unwrap()));
            let status = if number == 0 { 503 } else { 200 };
            write!(connection.get_mut(), "HTTP/1.1 {status} -\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
                .unwrap();
        }
    });
    (url, events)
}

#[test]
fn the_webhook_hears_of_every_kind_of_trouble_once() {
    let (url, events) = receiver();
    let site = Workload::site();
    let alerts = format!("alerts: {{ webhook: '{url}', authorization: Bearer sesame, backlog_age: 1h }}\nsinks:");
    site.edit("sinks:", &alerts);
    site.edit("max_restarts: 2", "max_restarts: 0");
    let server = site.serve("");
    let mut heard = 0;
    let mut hear = |expected: &[&str]| {
        wait_for(expected[0], || events.lock().unwrap().len() >= heard + expected.len());
        let line = |event: &Value| ["alert", "status", "subject"].map(|field| event[field].as_str().unwrap()).join(" ");
        let mut lines: Vec<String> = events.lock().unwrap()[heard..].iter().map(line).collect();
        lines.sort();
        assert_eq!(lines, expected);
        heard += expected.len();
    };
    server.call("POST", "/v1/actors/app.chain.0/fail", "");
    hear(&["actor_failed firing app.chain.0", "actor_stopped firing app.chain.0"]);
    server.call("POST", "/v1/actors/app.chain.0/restart", "");
    hear(&["actor_stopped resolved app.chain.0"]);
    site.deliver("a.csv", "no,such,columns\n1,2,3\n");
    hear(&["file_failed firing app"]);
    site.deliver("b.csv", format!("id,imsi,called,at,seconds\n{}", "malformed\n".repeat(100)));
    hear(&["reject_rate firing app"]);
    server.call("POST", "/v1/apps/app/pause", "");
    hear(&["app_paused firing app"]);
    site.deliver("c.csv", "");
    site.edit("backlog_age: 1h", "backlog_age: 0s, lookup_age: 0s");
    server.call("POST", "/v1/apps/app/reload", "");
    hear(&["backlog_growing firing drop", "stale_lookup firing crm", "stale_lookup firing tariff"]);
    assert!(events.lock().unwrap()[3]["text"].as_str().unwrap().contains("\"a.csv\" failed"));
    assert!(server.log().contains("it answers 503") && !server.log().contains("sesame"));
}

#[test]
fn the_webhook_hears_of_a_gap_of_its_closing_and_of_silence() {
    let (url, events) = receiver();
    let site = Site::new(&format!("{COPY}alerts: {{ webhook: '{url}', authorization: Bearer sesame }}"));
    site.edit(
        "    schema:",
        "    sequence: { sender: 'left(file.name, 1)', number: 'substr(file.name, 2, 1)' }\n    schema:",
    );
    let server = site.serve("");
    let hear = |count: usize| {
        wait_for("the event", || events.lock().unwrap().len() == count);
        ["alert", "status", "subject"]
            .map(|field| events.lock().unwrap()[count - 1][field].as_str().unwrap().to_owned())
            .join(" ")
    };
    ["a1.csv", "a3.csv"].iter().for_each(|name| site.deliver(name, ""));
    assert_eq!(hear(1), "sequence_gap firing drop/a");
    site.deliver("a2.csv", "");
    assert_eq!(hear(2), "sequence_gap resolved drop/a");
    site.edit("    schema:", "    silent_after: 1ms\n    schema:");
    server.call("POST", "/v1/apps/app/reload", "");
    assert_eq!(hear(3), "source_silent firing drop/a");
}

#[test]
fn a_run_that_fails_tells_the_webhook_before_it_exits() {
    let (url, events) = receiver();
    let site = Site::new(&format!("{COPY}alerts: {{ webhook: '{url}', authorization: Bearer sesame }}"));
    site.run_once(0, "");
    site.write("out/rows", "a file where the table's directory belongs");
    site.deliver("a.csv", "id,note\n1,a\n");
    site.run_once(1, "");
    assert_eq!(events.lock().unwrap()[0]["alert"], "app_paused");
}

#[test]
fn a_receiver_that_never_answers_holds_nothing_up() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new(&format!("{COPY}alerts: {{ webhook: 'http://{}/' }}", silent.local_addr().unwrap()));
    let server = site.serve("");
    site.deliver("a.csv", "no,such,columns\n1,2,3\n");
    let _held_open = silent.accept().unwrap();
    site.deliver("b.csv", "id,note\n1,a\n");
    server.wait_committed(1);
    assert_eq!(server.metric(r#"millrace_webhook_events_total{app="app",outcome="delivered"}"#), 0.0);
    server.stop();
}

#[test]
fn a_reload_mends_the_url_for_events_that_wait() {
    let (url, events) = receiver();
    let wrong = TcpListener::bind("127.0.0.1:0").unwrap();
    let wrong_url = format!("http://{}/", wrong.local_addr().unwrap());
    let site = Site::new(&format!("{COPY}alerts: {{ webhook: '{wrong_url}', authorization: Bearer sesame }}"));
    let server = site.serve("");
    site.deliver("a.csv", "no,such,columns\n1,2,3\n");
    let first_try = wrong.accept().unwrap();
    site.edit(&wrong_url, &url);
    server.call("POST", "/v1/apps/app/reload", "");
    drop((first_try, wrong));
    wait_for("the event", || events.lock().unwrap().iter().any(|event| event["alert"] == "file_failed"));
}

#[test]
fn a_secret_in_the_wrong_place_is_not_shown() {
    let site = Site::new(&format!("{COPY}alerts: ${{HOOK}}"));
    let said = expect_status(2, site.command("check app.yaml").env("HOOK", "https://example.org/open-sesame"));
    assert!(said.contains("expected a map") && !said.contains("sesame"), "{said}");
}

/// An app whose webhook is down, and a function that gives it one that works and returns what that one hears.
fn with_a_webhook_that_is_down() -> (Site, impl Fn(&Site) -> Arc<Mutex<Vec<Value>>>) {
    let down = format!("http://127.0.0.1:{}/", free_port());
    let site = Site::new(&format!("{COPY}alerts: {{ webhook: '{down}', authorization: Bearer sesame }}"));
    let mend = move |site: &Site| {
        let (url, events) = receiver();
        site.edit(&down, &url);
        events
    };
    (site, mend)
}

fn heard(events: &Mutex<Vec<Value>>, field: &str) -> Vec<String> {
    events.lock().unwrap().iter().map(|event| event[field].as_str().unwrap().to_owned()).collect()
}

#[test]
fn alerts_and_their_counts_outlive_a_kill_and_come_once() {
    let (site, mend) = with_a_webhook_that_is_down();
    let actors = ["app.chain.0", "lookup-manager"];
    let server = site.serve("");
    for actor in actors {
        server.call("POST", &format!("/v1/actors/{actor}/fail"), "");
        wait_for("the failure", || server.actor(actor)["restarts"] == 1);
    }
    drop(server);

    let events = mend(&site);
    let server = site.serve("");
    wait_for("the events", || events.lock().unwrap().len() == 3);
    wait_for("their end", || server.metric(r#"millrace_webhook_waiting_events{app="app"}"#) == 0.0);
    server.stop();
    let server = site.serve("");
    for actor in actors {
        assert_eq!(server.metric(&format!("millrace_actor_failures_total{{actor=\"{actor}\"}}")), 1.0);
    }
    assert_eq!(server.metric(r#"millrace_incidents_total{app="app",alert="unclean_end"}"#), 1.0);
    server.stop();
    assert_eq!(heard(&events, "alert"), ["actor_failed", "actor_failed", "unclean_end"]);
    assert_says(&heard(&events, "text")[2], "with no file in flight");
}

#[test]
fn a_file_that_fails_just_before_a_crash_is_told_after_it() {
    let (site, mend) = with_a_webhook_that_is_down();
    site.deliver("a.csv", "no,such,columns\n1,2,3\n");
    site.abort_at("commit.after=abort", "");
    let events = mend(&site);
    let _server = site.serve("");
    wait_for("the event", || heard(&events, "alert").contains(&"file_failed".to_owned()));
}

#[test]
fn a_start_after_a_kill_names_the_files_that_were_in_hand() {
    let (site, mend) = with_a_webhook_that_is_down();
    let server = site.serve_with_fail_points("sink=hang:second");
    site.deliver("first.csv", table(0..1));
    server.wait_committed(1);
    wait_for("its end", || server.metric(r#"millrace_queue_units{app="app"}"#) == 0.0);
    site.deliver("second.csv", table(1..2));
    wait_for("the sink", || server.actor("app.sink.rows")["queue"] == 1);
    drop(server);

    let events = mend(&site);
    let server = site.serve("");
    wait_for("the event", || !events.lock().unwrap().is_empty());
    assert_eq!(
        heard(&events, "text"),
        ["app: the last run of `app` was killed or has crashed, with \"second.csv\" in flight"]
    );
    server.stop();
    assert!(!site.run_once(0, "").contains("killed"));
}

#[test]
fn a_node_keeps_its_shards_alerts_through_a_kill() {
    let (site, mend) = with_a_webhook_that_is_down();
    let mut cluster = Cluster::new(site);
    cluster.start_all(&["a"]);
    cluster.any().call("POST", "/v1/actors/app.chain.0@files-1/fail", "");
    wait_for("the failure", || cluster.any().actor("app.chain.0@files-1")["restarts"] == 1);
    cluster.nodes.clear();
    let events = mend(&cluster.site);
    cluster.start_all(&["a"]);
    let has = |alert: &str, speaker: &str, name: &str| {
        events.lock().unwrap().iter().any(|event| event["alert"] == alert && event[speaker] == name)
    };
    wait_for("the events", || has("actor_failed", "shard", "files-1") && has("unclean_end", "node", "a"));
}

#[test]
fn stitched_calls_without_a_rate_or_an_end_are_alerts_although_every_record_passes() {
    let (url, events) = receiver();
    let site = Site::new(&format!(
        "name: app
sources:
  parts: {{ files: {{ directory: in, settle: 0s }}, schema: [id: int, at: timestamp] }}
context:
  steps:
    - name: calls
      stitch: {{ key: [id], time: at, values: {{ parts: count(*) }}, complete: parts = 2, timeout: 1h }}
    - reject: {{ when: id >= 0, reason: no_rate }}
sinks:
  rows: {{}}
alerts: {{ webhook: '{url}', authorization: Bearer sesame }}"
    ));
    let parts = |ids: std::ops::Range<u32>| String::from_iter(ids.map(|id| format!("{id},2026-03-01 10:00:00\n")));
    site.deliver("a.csv", format!("id,at\n{}{}", parts(0..250), parts(0..200)));
    let server = site.serve("");
    wait_for("the rejects", || !events.lock().unwrap().is_empty());
    server.call("POST", "/v1/apps/app/flush", "");
    wait_for("the stitches", || events.lock().unwrap().len() == 2);
    let texts = [
        "app: 200 of the last 200 rows that `calls` emitted were rejected",
        "app: 50 of the last 250 stitches of `calls` ended incomplete",
    ];
    assert_eq!(heard(&events, "text"), texts);
    assert_eq!(server.metric(r#"millrace_step_rows_total{app="app",step="calls",outcome="rejected"}"#), 250.0);
    assert_eq!(server.metric(r#"millrace_stitches_total{app="app",step="calls",status="incomplete"}"#), 50.0);
}
