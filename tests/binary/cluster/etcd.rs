//! An etcd that is slow, or is set up in a way that nodes cannot use.

use std::fs::File;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::Cluster;
use crate::site::{COPY, Owned, Site, assert_says, expect_status, free_port, wait_for};

#[test]
fn a_node_that_starts_waits_for_an_etcd_that_is_slow() {
    let cluster = Cluster::new(Site::new(COPY));
    let etcd = Pid::from_child(&cluster.etcd.server.as_ref().unwrap().0);
    kill_process(etcd, Signal::STOP).unwrap();
    let log = File::create(cluster.site.path("a.log")).unwrap();
    let mut node = Owned(cluster.command("a", "--listen 127.0.0.1:0").stderr(log).spawn().unwrap());
    let mut wait_for_line = |line: &str| {
        wait_for(line, || {
            assert!(node.0.try_wait().unwrap().is_none(), "{}", cluster.site.read("a.log"));
            cluster.site.read("a.log").contains(line)
        });
    };
    wait_for_line("is given more time");
    kill_process(etcd, Signal::CONT).unwrap();
    wait_for_line("this node is in the cluster");
}

#[test]
fn an_etcd_without_its_gateway_is_named_as_the_cause() {
    let site = Site::new(COPY);
    let [url, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let config = format!(
        "name: one\ndata-dir: data\nlisten-client-urls: {url}\nadvertise-client-urls: {url}\nlisten-peer-urls: {peer}\n\
         initial-advertise-peer-urls: {peer}\ninitial-cluster: one={peer}\nenable-grpc-gateway: false\n"
    );
    site.write("etcd.yaml", config);
    let mut etcd = Command::new("etcd");
    etcd.args(["--config-file", "etcd.yaml"]).current_dir(site.path(""));
    let _etcd = Owned(etcd.stderr(File::create(site.path("etcd.log")).unwrap()).spawn().unwrap());
    wait_for("etcd", || site.read("etcd.log").contains("serving"));
    site.write("cluster.yaml", format!("name: trial\netcd: {{ endpoints: '{url}' }}\nstore: {{ directory: store }}"));
    let refusal =
        expect_status(1, &mut site.command("run app.yaml --cluster cluster.yaml --node a --listen 127.0.0.1:0"));
    assert_says(&refusal, "needs `enable-grpc-gateway: true`");
}
