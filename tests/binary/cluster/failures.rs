//! The rating job gives its exact answer through each failure, which strikes in the middle of the work.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use super::Cluster;
use crate::s3::Store;
use crate::site::{COPY, Site, UNSHARED, assert_says, lines, sorted, table, wait_for};
use crate::workload::Workload;

const NODES: [&str; 3] = ["a", "b", "c"];
const FILES: usize = 36;
const ROWS: u64 = 600;

/// `strike` comes when windows are open on every node, and files are in hand. More files come while it lasts.
fn through(mut cluster: Cluster, strike: impl FnOnce(&mut Cluster, &mut dyn FnMut(&Cluster))) -> Cluster {
    let work = Workload::new(FILES as u64, ROWS);
    let mut delivered = 0;
    cluster.start_all(&NODES);
    let mut deliver = |cluster: &Cluster| {
        work.deliver(&cluster.site, delivered..delivered + 6);
        delivered += 6;
    };
    deliver(&cluster);
    cluster.any().wait_read(6 * ROWS);
    deliver(&cluster);
    wait_for("a commit", || cluster.site.names("in/archive").len() > 6);
    strike(&mut cluster, &mut deliver);
    work.deliver(&cluster.site, delivered..);
    cluster.finish(&work);
    cluster
}

fn on_a_directory() -> Cluster {
    Cluster::new(Workload::site())
}

#[test]
fn a_node_is_killed_and_its_disk_is_wiped() {
    let cluster = through(on_a_directory(), |cluster, deliver| {
        // It is also the one that loads the lookups.
        cluster.kill("a");
        deliver(cluster);
        cluster.wait_settled();
        assert_eq!(cluster.any().metric(r#"millrace_node_up{node="a"}"#), 0.0);
        deliver(cluster);
        cluster.kill("b");
        cluster.start_all(&["b"]);
    });
    assert_eq!(cluster.any().get("/v1/lookups/crm")["version"], 1);
}

#[test]
fn a_node_is_frozen_past_its_lease() {
    through(on_a_directory(), |cluster, deliver| {
        let frozen = cluster.nodes.remove("b").unwrap();
        frozen.signal(Signal::STOP);
        deliver(cluster);
        cluster.wait_settled();
        deliver(cluster);
        frozen.signal(Signal::CONT);
        wait_for("its loss", || frozen.log().contains("has lost the shard"));
        cluster.nodes.insert("b".into(), frozen);
        cluster.wait_settled();
    });
}

#[test]
fn a_node_that_wakes_in_the_middle_of_a_commit_neither_commits_nor_publishes() {
    for point in ["seal.before=freeze@9", "commit.before=freeze@5", "commit.after=freeze@5", "rename.before=freeze@9"] {
        let work = Workload::new(12, 300);
        let mut cluster = on_a_directory();
        cluster.start_with("z", "", &format!("{UNSHARED};{point}"));
        cluster.wait_settled();
        work.deliver(&cluster.site, ..);
        cluster.nodes["z"].wait_frozen();
        let frozen = cluster.nodes.remove("z").unwrap();
        cluster.start_all(&["a", "b"]);
        cluster.finish(&work);
        let books = |cluster: &Cluster| (cluster.site.outputs(), cluster.any().get("/v1/apps/app/files?limit=1000"));
        let before = books(&cluster);

        frozen.signal(Signal::CONT);
        wait_for("its loss", || frozen.log().matches("has lost the shard").count() == 8);
        cluster.nodes.insert("z".into(), frozen);
        cluster.wait_settled();
        assert!(books(&cluster) == before, "{point}");
        cluster.finish(&work);
    }
}

#[test]
fn a_node_that_wakes_as_it_archives_leaves_a_new_file_of_that_name_to_be_read() {
    let mut cluster = Cluster::new(Site::new(COPY));
    cluster.start_with("z", "", "take_in.before=freeze@1");
    cluster.wait_settled();
    cluster.site.deliver("a.csv", table(0..3));
    cluster.nodes["z"].wait_frozen();
    let frozen = cluster.nodes.remove("z").unwrap();
    cluster.start_all(&["a"]);
    wait_for("the other to archive it", || cluster.site.names("in/archive") == ["a.csv"]);

    cluster.any().call("POST", "/v1/apps/app/pause", "");
    cluster.any().wait_state("paused");
    cluster.site.deliver("a.csv", table(3..6));
    frozen.signal(Signal::CONT);
    wait_for("its second thought", || frozen.log().contains("the new file is back"));
    cluster.any().call("POST", "/v1/apps/app/resume", "");
    wait_for("both files' rows", || sorted(cluster.site.rows("rows")) == lines(0..6));
}

#[test]
fn etcd_is_down_for_longer_than_a_lease() {
    through(on_a_directory(), |cluster, deliver| {
        cluster.etcd.server = None;
        deliver(cluster);
        assert_says(&cluster.any().wait_paused(), "etcd cannot be used");
        wait_for("the metric", || cluster.any().metric("millrace_cluster_joined") == 0.0);
        assert_eq!(cluster.any().status_of("GET", "/readyz"), 503);
        let archived = cluster.site.names("in/archive");
        deliver(cluster);
        std::thread::sleep(std::time::Duration::from_secs(super::LEASE_SECONDS + 1));
        assert!(cluster.site.names("in/archive").len() <= archived.len() + 6 && cluster.site.names("in").len() >= 12);
        cluster.etcd.start();
    });
}

#[test]
fn the_shared_directory_is_gone_for_a_while() {
    through(on_a_directory(), |cluster, deliver| {
        fs::rename(cluster.site.path("store"), cluster.site.path("away")).unwrap();
        deliver(cluster);
        assert_says(&cluster.any().wait_paused(), "cannot write to the store");
        assert!(!cluster.site.path("store").exists());
        fs::rename(cluster.site.path("away"), cluster.site.path("store")).unwrap();
    });
}

#[test]
fn s3_is_down_and_a_node_dies_meanwhile() {
    let mut store = Store::new();
    let cluster = on_a_directory();
    cluster.describe("", &format!("s3: {{ {} }}", store.options("state")));
    let cluster = through(cluster, |cluster, deliver| {
        store.server = None;
        deliver(cluster);
        assert_says(&cluster.any().wait_paused(), "cannot write to the store s3://lake/state/trial-");
        cluster.kill("c");
        wait_for("a failed takeover", || {
            cluster.any().get("/v1/cluster").to_string().contains("cannot read the store")
        });
        store.start();
    });
    wait_for("old commits to go", || {
        let keys = store.download("state", &cluster.site);
        keys.iter().any(|key| key.ends_with(".snapshot"))
            && !keys.iter().any(|key| key.contains("app.keys-0/000000000001-"))
    });
}

#[test]
fn the_nodes_are_restarted_in_turn() {
    let cluster = through(on_a_directory(), |cluster, deliver| {
        for name in NODES {
            cluster.stop(name);
            assert_says(&cluster.site.read(&format!("{name}.log")), "this node has left the cluster");
            deliver(cluster);
            cluster.start_all(&[name]);
        }
    });
    assert!(cluster.any().get("/v1/cluster")["nodes"].as_array().unwrap().iter().all(|node| node["state"] == "up"));
}

#[test]
fn a_node_is_added() {
    let cluster = through(on_a_directory(), |cluster, deliver| {
        cluster.start_with("d", "", "");
        deliver(cluster);
        cluster.wait_settled();
    });
    let status = cluster.any().get("/v1/cluster");
    let own = status["shards"].as_array().unwrap().iter().filter(|shard| shard["node"] == "d");
    let stage = |shard: &Value| shard["shard"].as_str().unwrap().split_once('-').unwrap().0.to_owned();
    assert_eq!(Vec::from_iter(own.map(stage)), ["files", "keys"]);
}

#[test]
fn a_node_dies_at_each_step_of_a_commit_and_of_a_takeover() {
    let points = "seal.after@4 upload.after@14 submit.before@14 submit.after@14 commit.after@2 take_staged.after@1 \
                  mark.after@18 stamp.after@3 rename.after@2 change_notes.before@2 change_notes.after@2 finish.before@2 \
                  delete_handover.before@2 write_ahead.after@2";
    let points = Vec::from_iter(points.split_whitespace());
    let work = Workload::new(3 * points.len() as u64, 200);
    let mut cluster = on_a_directory();
    for (round, point) in points.iter().enumerate() {
        work.deliver(&cluster.site, 3 * round..3 * round + 3);
        cluster.start_with("a", "", &format!("{UNSHARED};{}", point.replace('@', "=abort@")));
        let node = &mut cluster.nodes.get_mut("a").unwrap().child.0;
        wait_for(point, || node.try_wait().unwrap().is_some());
        cluster.kill("a");
        cluster.etcd.end_leases();
    }
    cluster.start_all(&["a"]);
    cluster.finish(&work);
    assert_eq!(fs::read_dir(cluster.site.path("out/.shards")).unwrap().count(), 8);
}

#[test]
fn a_commit_whose_answer_is_lost_counts_once() {
    let work = Workload::new(12, 300);
    let mut cluster = on_a_directory();
    let rules = (30..60).step_by(5).map(|nth| format!("submit=error@{nth};"));
    cluster.start_with("a", "", &String::from_iter(rules));
    cluster.wait_settled();
    for file in 0..12 {
        work.deliver(&cluster.site, file..=file);
        cluster.any().wait_read(300 * (file as u64 + 1));
    }
    assert_says(&cluster.any().log(), "has lost the answer");
    cluster.kill("a");
    cluster.etcd.end_leases();
    cluster.start_all(&["b"]);
    cluster.finish(&work);
}

#[test]
fn shards_leave_a_node_that_cannot_start_them() {
    let work = Workload::new(8, 100);
    let mut cluster = Cluster::new(Workload::site());
    cluster.start_all(&["a"]);
    // Its `out` is another directory, as when a mount is missing.
    fs::create_dir(cluster.site.path("bare")).unwrap();
    fs::copy(cluster.site.path("app.yaml"), cluster.site.path("bare/app.yaml")).unwrap();
    let command = cluster.site.command("run bare/app.yaml --cluster cluster.yaml --node b --state disk-b");
    let broken = cluster.site.start_as("b", command);
    wait_for("its failure", || broken.log().contains("cannot start here"));
    work.deliver(&cluster.site, ..);
    cluster.finish(&work);
    assert_eq!(broken.status_of("GET", "/readyz"), 503);
}
