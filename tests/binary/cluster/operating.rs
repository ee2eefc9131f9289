//! Placement, budgets, alerts, and the whole cluster through any node.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::Cluster;
use crate::alerts::receiver;
use crate::site::{COPY, Site, assert_says, sorted, squeezed, table, wait_for};
use crate::workload::Workload;

#[test]
fn shards_keep_to_their_rules_and_one_without_a_node_is_an_alert() {
    let (url, events) = receiver();
    let mut cluster = Cluster::new(Site::new(&format!(
        "{COPY}alerts: {{ webhook: '{url}', authorization: Bearer sesame }}
cluster:
  shards: 3
  placement:
    - {{ shards: files-0, tags: [edge], relocatable: false }}
    - {{ shards: [files-1, files-2], exlocate: true }}"
    )));
    let wait_cause =
        |cluster: &Cluster, shard: &str, cause: Value| wait_for(shard, || cluster.shard(shard)["cause"] == cause);
    cluster.start_with("a", "", "");
    wait_cause(&cluster, "files-0", "no node has the tags edge".into());
    let too_early = "`a` cannot start it: files-0 has not run in ./out; all nodes must share that directory";
    wait_cause(&cluster, "files-1", too_early.into());
    wait_cause(&cluster, "files-2", "`exlocate` leaves it no node".into());
    assert_eq!(cluster.any().metric(r#"millrace_shard_owned{app="app",shard="files-0"}"#), 0.0);
    cluster.start_with("b", "--tag edge", "");
    cluster.wait_settled();
    let holders = ["files-0", "files-1", "files-2"].map(|shard| cluster.holder(shard));
    assert!(holders == ["b", "a", "b"] || holders == ["b", "b", "a"], "{holders:?}");
    cluster.start_with("c", "--tag edge --tag other", "");
    cluster.wait_settled();
    assert_eq!(cluster.holder("files-0"), "b");

    let mut heard = 0;
    let mut hear = |what: &str| {
        let line = |event: &Value| {
            ["alert", "status", "subject", "node"].map(|field| event[field].as_str().unwrap()).join(" ")
        };
        let position = || events.lock().unwrap()[heard..].iter().position(|event| line(event) == what);
        wait_for(what, || position().is_some());
        heard += position().unwrap() + 1;
    };
    let forget = format!("cluster forget b --url {}", cluster.any().url);
    assert_says(&cluster.site.expect(1, &forget), "is up; stop it first");
    cluster.kill("b");
    hear("node_lost firing b a");
    hear("shard_unowned firing files-0 a");
    assert_says(
        cluster.any().app()["cause"].as_str().unwrap(),
        "files-0: no node runs it: it is not relocatable, and waits for the node `b`",
    );
    let said = squeezed(&cluster.site.expect(0, &format!("cluster --url {}", cluster.any().url)));
    assert!(said.contains("\nb lost 0\n") && said.contains("\napp files-0 unowned\nbecause: it is not"), "{said}");
    cluster.site.expect(0, &forget);
    hear("shard_unowned resolved files-0 a");
    assert_eq!(cluster.holder("files-0"), "c");
}

#[test]
fn a_restart_budget_outlives_a_move() {
    let mut cluster = Cluster::new(Site::new(&format!(
        "{COPY}supervision: {{ max_restarts: 1, within: 1h }}\ncluster: {{ shards: 1 }}"
    )));
    let name = "app.chain.0@files-0";
    let path = "/v1/actors/app.chain.0@files-0";
    for (node, state) in [("a", "running"), ("b", "stopped")] {
        cluster.start_all(&[node]);
        cluster.any().call("POST", &format!("{path}/fail"), "");
        wait_for(state, || cluster.any().actor(name)["restarts"] == 1 && cluster.any().actor(name)["state"] == state);
        cluster.stop(node);
    }
    cluster.start_all(&["c"]);
    assert_says(cluster.any().app()["cause"].as_str().unwrap(), "has used up its restarts");
    cluster.site.deliver("a.csv", table(0..1));
    cluster.site.expect(0, &format!("actors --restart {name} --url {}", cluster.any().url));
    cluster.any().wait_committed(1);
    assert_eq!(cluster.any().status_of("POST", "/v1/actors/app.chain.0@files-1/restart"), 404);
}

#[test]
fn a_pause_holds_on_every_node_and_outlasts_them() {
    let mut cluster = Cluster::new(Site::new(COPY));
    cluster.start_all(&["a", "b"]);
    assert_eq!(
        cluster.any().call("POST", "/v1/apps/app/pause", "")["cause"],
        "an operator has paused it: `millrace resume app`"
    );
    (0..8).for_each(|file| cluster.site.deliver(&format!("{file}.csv"), table(file..file + 1)));
    ["a", "b"].into_iter().for_each(|name| cluster.stop(name));
    cluster.start_all(&["c", "d"]);
    wait_for("the backlog", || cluster.any().app()["sources"][0]["backlog_files"] == 8);
    assert_eq!(cluster.any().app()["files"]["committed"], 0);
    assert_eq!(cluster.nodes["d"].call("POST", "/v1/apps/app/resume", "")["state"], "running");
    cluster.any().wait_committed(8);
}

/// The entries of all pages.
fn paged(cluster: &Cluster, path: &str, (list, cursor): (&str, &str)) -> Vec<Value> {
    let mut entries = Vec::new();
    let mut from = String::new();
    loop {
        let page = cluster.any().get(&format!("{path}{from}"));
        entries.extend(page[list].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { return entries };
        from = format!("&{cursor}={}", String::from_iter(form_urlencoded::byte_serialize(next.as_bytes())));
    }
}

#[test]
fn any_node_shows_the_whole_cluster() {
    let work = Workload::new(8, 300);
    let site = Workload::site();
    site.edit("lateness: 1h", "lateness: 9d");
    let mut cluster = Cluster::new(site);
    cluster.start_all(&["a", "b", "c"]);
    work.deliver(&cluster.site, ..);
    wait_for("the books", || cluster.nodes.values().all(|node| node.app()["records"] == work.books));

    let units = paged(&cluster, "/v1/apps/app/files?limit=7", ("units", "before"));
    assert_eq!(json!(units), cluster.any().get("/v1/apps/app/files")["units"]);
    let of_kind = |outcome: &'static str| units.iter().filter(move |unit| unit["outcome"] == outcome);
    assert_eq!((of_kind("committed").count(), of_kind("received").count()), (8, 32));
    let handed_on: u64 = of_kind("committed").map(|unit| unit["handed_on"].as_u64().unwrap()).sum();
    assert_eq!(handed_on, of_kind("received").map(|unit| unit["records"]["read"].as_u64().unwrap()).sum::<u64>());
    assert_eq!(cluster.any().status_of("GET", "/v1/apps/app/files?unit=1"), 400);
    let said = cluster.site.expect(0, &format!("files app --shard keys-2 --unit 1 --url {}", cluster.any().url));
    assert!(squeezed(&said).lines().nth(1).unwrap().starts_with("keys-2 1 "), "{said}");

    let open = paged(&cluster, "/v1/apps/app/aggregates/daily?limit=70", ("rows", "after"));
    let row = |row: &Value| {
        format!("{},{},{}", row["window_start"].as_str().unwrap(), row["imsi"].as_str().unwrap(), row["calls"])
    };
    let nodes = sorted(cluster.any().get("/v1/logs").as_array().unwrap().iter().map(|line| line["node"].to_string()));
    assert_eq!([&nodes[0], &nodes[nodes.len() - 1]], [r#""a""#, r#""c""#]);
    assert_eq!(cluster.any().get("/v1/apps/app/streams/drop")["count"], 2400);
    cluster.finish(&work);
    let written = cluster.site.rows("usage").into_iter().map(|row| row.rsplit_once(',').unwrap().0.to_owned());
    assert_eq!(sorted(open.iter().map(row)), sorted(written));
}

#[test]
fn a_new_layout_is_refused_and_a_changed_step_needs_a_reset() {
    let work = Workload::new(2, 100);
    let mut cluster = Cluster::new(Workload::site());
    cluster.start_all(&["a"]);
    work.deliver(&cluster.site, ..);
    cluster.any().wait_read(200);
    cluster.site.edit("sinks:", "cluster: { shards: 5 }\nsinks:");
    let (status, said) = cluster.any().request("POST", "/v1/apps/app/reload", &[], "");
    assert!(status == 422 && said.contains("as 4 shards by [imsi], and its file now gives 5"), "{said}");
    assert_says(&crate::site::expect_status(2, &mut cluster.command("b", "")), "cannot be cut anew");

    cluster.site.edit("shards: 5", "shards: 4");
    cluster.site.edit("tumbling: 1d", "tumbling: 2d");
    cluster.stop("a");
    cluster.start_with("a", "", "");
    wait_for("the misfit", || cluster.shard("keys-0")["cause"].to_string().contains("`daily` has changed its shape"));
    cluster.stop("a");
    cluster.start_with("a", "--reset-state daily", "");
    cluster.wait_settled();
}

#[test]
fn files_that_stay_where_they_are_keep_their_shards() {
    let mut cluster = Cluster::new(Site::new(COPY));
    cluster.start_all(&["a"]);
    let reload = |old: &str, new: &str| {
        cluster.site.edit(old, new);
        cluster.any().request("POST", "/v1/apps/app/reload", &[], "")
    };
    assert_eq!(reload("    files:", "    silent_after: 1h\n    files:").0, 200);
    assert_eq!(reload("settle: 0s", "settle: 0s, read_only: true").0, 200);
    let (status, said) = reload("    silent_after: 1h\n", "");
    assert!(status == 422 && said.contains("to files-0, and would now send them by their names"), "{said}");
}

#[test]
fn an_edit_that_the_shards_refuse_leaves_the_layout_as_it_was() {
    let app = COPY.replace("rows: {}", "rows: { gather: { age: 1h } }");
    let mut cluster = Cluster::new(Site::new(&format!("{app}cluster: {{ shards: 2 }}\n")));
    cluster.start_all(&["a"]);
    (0..12).for_each(|file| cluster.site.deliver(&format!("{file}.csv"), table(file..file + 1)));
    cluster.any().wait_committed(12);
    let keyed = "context: { steps: [{ name: n, aggregate: { by: [id], window: { tumbling: 2 records }, values: { n: count(*) } } }] }\nsinks:";
    cluster.site.edit("sinks:", keyed);
    assert_eq!(cluster.any().status_of("POST", "/v1/apps/app/reload"), 422);
    cluster.site.edit(keyed, "sinks:");
    cluster.any().call("POST", "/v1/apps/app/reload", "");
    cluster.start_all(&["b"]);
}

#[test]
fn a_shard_that_starts_later_has_the_grammar_that_its_node_has_read() {
    let mut cluster = Cluster::new(Site::of_example("tap3"));
    cluster.start_all(&["a", "b"]);
    let grammars = cluster.site.names(".").into_iter().filter(|name| name.ends_with(".asn"));
    assert_eq!(grammars.map(|name| std::fs::remove_file(cluster.site.path(name)).unwrap()).count(), 1);
    cluster.stop("b");
    cluster.wait_settled();
}

#[test]
fn app_files_that_differ_are_an_alert_until_a_reload() {
    let (url, events) = receiver();
    let app = format!("{COPY}alerts: {{ webhook: '{url}', authorization: Bearer sesame }}\n");
    let mut cluster = Cluster::new(Site::new(&app));
    cluster.start_all(&["a"]);
    cluster.site.edit("rows: {}", "rows: { where: id > 0 }");
    cluster.start_all(&["b", "c"]);
    let said = cluster.site.expect(0, &format!("cluster --url {}", cluster.any().url));
    assert_says(&said, "app: its file, or a parameter in its rules, differs between the nodes [a] and [b, c]");
    assert_eq!(cluster.any().metric(r#"millrace_app_mixed{app="app"}"#), 1.0);
    let has_heard = |status: &str| {
        events.lock().unwrap().iter().any(|event| event["alert"] == "app_mixed" && event["status"] == status)
    };
    wait_for("the alert", || has_heard("firing"));
    cluster.any().call("POST", "/v1/apps/app/reload", "");
    wait_for("its end", || has_heard("resolved"));
}

#[test]
fn a_parameter_that_differs_is_an_alert_where_it_bears_on_results() {
    let app = COPY.replace("rows: {}", "rows: { where: \"id > ${least}\" }") + "chain: { width: \"${width}\" }";
    let mut cluster = Cluster::new(Site::new(&app));
    for (node, least, width) in [("a", 0, 1), ("b", 0, 2), ("c", 5, 1)] {
        cluster.start_with(node, &format!("--set least={least} --set width={width}"), "");
    }
    cluster.wait_settled();
    assert_says(cluster.any().get("/v1/cluster")["mixed"]["app"].as_str().unwrap(), "[a, b] and [c]");
}

#[test]
fn a_shard_that_is_pinned_by_an_edit_goes_to_its_tag_first() {
    let mut cluster = Cluster::new(Site::new(&format!("{COPY}cluster: {{ shards: 1 }}")));
    cluster.start_all(&["a"]);
    cluster.start_with("b", "--tag edge", "");
    cluster.wait_settled();
    cluster.site.edit("shards: 1", "shards: 1, placement: [{ shards: files-0, tags: [edge], relocatable: false }]");
    cluster.any().call("POST", "/v1/apps/app/reload", "");
    wait_for("the move", || cluster.holder("files-0") == "b" && cluster.shard("files-0")["state"] == "running");
    cluster.stop("b");
    cluster.start_with("c", "--tag edge", "");
    wait_for("the wait", || cluster.shard("files-0")["cause"].to_string().contains("waits for the node `b`"));
}

#[test]
fn commands_get_an_answer_while_shards_move() {
    let work = Workload::new(6, 100);
    let mut cluster = Cluster::new(Workload::site());
    cluster.start_all(&["a"]);
    work.deliver(&cluster.site, ..);
    let a = cluster.nodes.remove("a").unwrap();
    let started = Instant::now();
    std::thread::scope(|scope| {
        // The others end when this goes, also by a panic.
        let moving = Arc::new(());
        for commands in [&["reload"][..], &["pause", "resume"], &["rejects/replay?file=none"]] {
            let a = &a;
            let moving = Arc::downgrade(&moving);
            scope.spawn(move || {
                while moving.strong_count() > 0 {
                    for command in commands {
                        let status = a.status_of("POST", &format!("/v1/apps/app/{command}"));
                        assert!([200, 409, 503].contains(&status), "{command}: {status}");
                    }
                    // A takeover starts anew after a reload, so on any machine one must come to fit between two.
                    std::thread::sleep(started.elapsed() / 20);
                }
            });
        }
        for _ in 0..3 {
            cluster.start_with("b", "", "");
            wait_for("its share", || cluster.any().log().matches("runs the shard").count() >= 4);
            cluster.stop("b");
        }
    });
    cluster.nodes.insert("a".into(), a);
    cluster.wait_settled();
    cluster.finish(&work);
}
