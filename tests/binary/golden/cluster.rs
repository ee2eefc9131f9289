//! What a cluster keeps in etcd, in its store and in the shared output directory, and its metrics and actors.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::{Value, json};

use super::dump::{Dump, frames, json_leaves, masked, replace_all};
use super::interfaces::{actor_names, metric_lines};
use super::layouts::{ExchangeHeader, describe, payload};
use super::sorted_lines;
use crate::cluster::Cluster;
use crate::site::{Site, files_below, wait_for};

/// No node has the tag `absent`, so records wait in files for the shards by key until the test edits that rule.
const APP: &str = "name: app
lookups:
  plans: { key: [id], schema: [id: int, plan: text], stores: { by_id: { key: [id], values: [plan] } } }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, at: timestamp] }
chain:
  width: 1
  steps: [filter: id > 0, { name: checked, reject: { when: id = 2, reason: unlucky } }]
context:
  steps: [{ name: once, dedup: { key: [id, at], time: at, keep: 1d } }]
sinks:
  rows: {}
cluster:
  shards: 2
  placement: [{ shards: files-0, relocatable: false }, { shards: keys-*, tags: [absent] }]
";

fn etcd_entries(cluster: &Cluster) -> Vec<(String, Value)> {
    let everything = json!({ "key": BASE64_STANDARD.encode([0]), "range_end": BASE64_STANDARD.encode([0]) });
    let text = |encoded: &Value| String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap_or("")).unwrap());
    let entry = |entry: &Value| {
        let value = text(&entry["value"]).unwrap();
        (text(&entry["key"]).unwrap(), value.parse().unwrap_or(Value::String(value)))
    };
    cluster.etcd.call("kv/range", &everything)["kvs"].as_array().unwrap().iter().map(entry).collect()
}

/// How many entries and revisions there are depends on timing, and so does the shard that is the first to act.
fn without_numbers(line: &str) -> String {
    let masks = [
        (r"-[0-9a-f]{16}\b", "-<writer>"),
        (r"\b\d{12}", "<number>"),
        (r"(files|keys)-\d\.\d+/", "$1-N.<revision>/"),
        (r"(files|keys)-\d", "$1-N"),
    ];
    replace_all(&masked(line), &masks)
}

fn file_names(site: &Site, directory: &str) -> Vec<String> {
    let name = |path: &Path| without_numbers(path.strip_prefix(site.path("")).unwrap().to_str().unwrap());
    files_below(&site.path(directory)).iter().map(|path| name(path)).collect()
}

/// The first file that has records for a shard by key: its header, and then a hash of each further value.
fn describe_exchange_file(site: &Site) -> String {
    let mut paths = files_below(&site.path("out"));
    paths.sort();
    let mut contents = paths.iter().filter_map(|path| fs::read(path).ok());
    let content = contents.find(|content| String::from_utf8_lossy(content).contains("2026-03-01")).unwrap();
    let frames = frames(&content);
    let rest = frames[1..].iter().map(|frame| format!("{} bytes, {}\n", frame.len(), blake3::hash(payload(frame))));
    format!("{}\n{}", describe::<ExchangeHeader>(frames[0]), String::from_iter(rest))
}

#[test]
fn etcd_the_store_and_the_shards() {
    let mut cluster = Cluster::new(Site::new(APP));
    let mut dump = Dump::default();
    cluster.start_with("a", "--tag edge", "");
    wait_for("a first load", || cluster.any().request("PUT", "/v1/lookups/plans", &[], "id,plan\n1,gold\n").0 == 200);
    cluster.site.deliver("a.csv", "id,at\n0,2026-03-01\n1,2026-03-01\n2,2026-03-01\n");
    cluster.any().wait_committed(1);
    dump.section("records that wait for another shard", &describe_exchange_file(&cluster.site));
    let mut shared_files = file_names(&cluster.site, "out");

    cluster.site.edit("tags: [absent]", "exlocate: false");
    cluster.any().call("POST", "/v1/apps/app/reload", "");
    cluster.wait_settled();
    wait_for("the record", || cluster.any().app()["records"]["passed"] == 1);
    let metrics = metric_lines(cluster.any());
    let actors = actor_names(cluster.any());
    let is_of_cluster = Regex::new("^millrace_(cluster|etcd|store|node|app_mixed|shard|handed|waiting|records_read)");
    let is_of_cluster = is_of_cluster.unwrap();
    dump.section("metrics", &sorted_lines(metrics.into_iter().filter(|line| is_of_cluster.is_match(line))));
    dump.section("actors", &sorted_lines(actors));

    let has_entry =
        |part: &str| etcd_entries(&cluster).iter().any(|(key, value)| format!("{key}{value}").contains(part));
    wait_for("a snapshot of the lookups", || {
        cluster.any().call("PUT", "/v1/lookups/plans", "id,plan\n1,gold\n");
        file_names(&cluster.site, "store").iter().any(|name| name.ends_with("lookups/<number>-<writer>.snapshot"))
    });
    cluster.any().call("POST", "/v1/actors/app.sequencer@files-0/fail", "");
    wait_for("the restart budget", || has_entry("/budgets/"));
    cluster.wait_settled();
    cluster.any().call("POST", "/v1/apps/app/pause", "");
    wait_for("the last keys", || has_entry("/paused/") && has_entry("/clock") && has_entry("\"writer\""));
    let leaves = etcd_entries(&cluster)
        .into_iter()
        .flat_map(|(key, value)| json_leaves(&format!("{key} "), &value, &[".last_error"]));
    // Whether a shard has a snapshot yet depends on timing. The lookups' head shows the same fields.
    let leaves = leaves.filter(|leaf| !(leaf.contains("/heads/") && leaf.contains(".snapshot")));
    dump.section("etcd", &sorted_lines(leaves.map(|leaf| without_numbers(&leaf))));

    cluster.nodes.clear();
    let objects = file_names(&cluster.site, "store").into_iter().map(|name| name.replace(".snapshot", ""));
    dump.section("the store", &sorted_lines(objects));
    shared_files.extend(file_names(&cluster.site, "out"));
    dump.section("the output directory", &sorted_lines(shared_files));
    let mut databases = files_below(&cluster.site.path("disk-a"));
    databases.retain(|path| path.ends_with("apps/app/CURRENT"));
    databases.sort();
    for database in databases.iter().map(|path| path.parent().unwrap()) {
        let title = without_numbers(database.strip_prefix(cluster.site.path("")).unwrap().to_str().unwrap());
        dump.database(&title, database, |key| key.starts_with(b"n") && !key.starts_with(b"nT"));
    }
    dump.assert_golden("cluster");
}
