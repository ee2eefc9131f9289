//! Loads through any node.

use std::collections::BTreeSet;
use std::fs;

use super::Cluster;
use crate::site::{Site, assert_says, wait_for};

const APP: &str = "name: app
lookups:
  prices: { key: [id], schema: [id: int, price: int], stores: { by_id: { key: [id], values: [price] } } }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, batch: int] }
chain: { steps: [{ lookup: { store: prices.by_id, key: [id] } }] }
sinks:
  rows: { columns: [price] }
";

fn column(name: &str, rows: u64, value: u64) -> String {
    format!("id,{name}\n{}", String::from_iter((0..rows).map(|id| format!("{id},{value}\n"))))
}

#[test]
fn a_load_reaches_every_node_and_each_unit_sees_one_version() {
    let mut cluster = Cluster::new(Site::new(APP));
    cluster.start_all(&["a", "b", "c"]);
    assert_says(cluster.any().app()["cause"].as_str().unwrap(), "has not been loaded");
    assert_eq!([cluster.any().status_of("GET", "/healthz"), cluster.any().status_of("GET", "/readyz")], [200, 503]);
    for (version, node) in (1..=6).zip(cluster.nodes.values().cycle()) {
        (0..3).for_each(|file| {
            cluster.site.deliver(&format!("{version}-{file}.csv"), column("batch", 9000, version * 3 + file))
        });
        assert_eq!(node.call("PUT", "/v1/lookups/prices", column("price", 9000, version))["version"], version);
        assert!(cluster.nodes.values().all(|node| node.get("/v1/lookups/prices")["version"] == version));
    }
    cluster.any().wait_committed(18);
    for unit in cluster.any().get("/v1/apps/app/files")["units"].as_array().unwrap() {
        let text = cluster.site.read(&format!("out/rows/{}", unit["outputs"][0]["file"].as_str().unwrap()));
        assert_eq!(BTreeSet::from_iter(text.lines().skip(1)), [&*unit["lookups"]["prices"].to_string()].into());
    }

    let folder = fs::read_dir(cluster.site.path("store")).unwrap().next().unwrap().unwrap().path().join("lookups");
    let objects = cluster.site.names(folder.to_str().unwrap());
    assert!(objects.len() < 6 && objects[0].ends_with(".snapshot"), "{objects:?}");
    ["a", "b", "c"].into_iter().for_each(|name| cluster.kill(name));
    cluster.start_all(&["d"]);
    cluster.any().call("POST", "/v1/lookups/prices/rollback", "");
    assert_says(&cluster.any().get("/v1/lookups/prices/by_id?key=7").to_string(), r#""price":5"#);
}

#[test]
fn updates_that_race_on_different_nodes_are_all_kept() {
    let mut cluster = Cluster::new(Site::new(APP));
    cluster.start_all(&["a", "b", "c"]);
    cluster.any().call("PUT", "/v1/lookups/prices", "id,price\n0,0\n");
    std::thread::scope(|scope| {
        for (id, node) in (1..=12).zip(cluster.nodes.values().cycle()) {
            scope.spawn(move || node.call("PATCH", "/v1/lookups/prices", format!("id,price\n{id},1\n")));
        }
    });
    for status in cluster.nodes.values().map(|node| node.get("/v1/lookups/prices")) {
        assert_eq!([&status["version"], &status["rows"]], [13, 13]);
    }
}

#[test]
fn one_node_loads_a_segments_file_and_a_new_index_reaches_all() {
    let site = Site::new(&APP.replace("prices: { key", "prices: { file: prices.csv, settle: 0s, key"));
    site.write("prices.csv", column("price", 2, 1));
    let mut cluster = Cluster::new(site);
    cluster.start_all(&["a", "b"]);
    let wait_version = |cluster: &Cluster, version: u64| {
        wait_for("the version", || {
            cluster.nodes.values().all(|node| node.get("/v1/lookups/prices")["version"] == version)
        });
    };
    wait_version(&cluster, 1);
    cluster.site.write("prices.csv", column("price", 2, 2));
    wait_version(&cluster, 2);

    cluster.site.edit("stores: {", "stores: { by_price: { key: [price, id] },");
    for name in ["a", "b"] {
        cluster.stop(name);
        cluster.start_all(&[name]);
    }
    wait_version(&cluster, 3);
    cluster.site.deliver("a.csv", column("batch", 2, 0));
    cluster.any().wait_committed(1);
    assert_eq!(cluster.site.rows("rows"), ["2", "2"]);
}
