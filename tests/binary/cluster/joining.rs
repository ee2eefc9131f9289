//! What a node checks before it takes part, and how a single server becomes a cluster.

use std::fs;

use serde_json::json;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::{Cluster, Etcd};
use crate::site::{COPY, Site, assert_says, expect_status, sorted, table, wait_for};
use crate::workload::Workload;

const IMPORT: &str = "cluster import app.yaml --cluster cluster.yaml";

#[test]
fn a_single_servers_state_moves_in_with_its_windows_keys_ledger_and_lookups() {
    let work = Workload::new(24, 400);
    let mut cluster = Cluster::new(Workload::site());
    work.deliver(&cluster.site, ..11);
    cluster.site.run_once(0, "--set groups=3");
    ["crm.csv", "tariff.csv"].into_iter().for_each(|file| fs::remove_file(cluster.site.path(file)).unwrap());
    let held = cluster.site.expect(0, "reprocess app.yaml --dry-run");
    assert_says(&expect_status(1, &mut cluster.command("a", "")), "`millrace cluster import`");
    // Cut off when all but the last step is done.
    let mut cut_off = cluster.site.command(IMPORT);
    assert!(cut_off.env("MILLRACE_FAIL_POINTS", "stamp.after=abort").output().unwrap().status.code().is_none());
    assert_says(&cluster.site.expect(0, IMPORT), "app is in the cluster, as 4 shards by [imsi]");
    assert_says(&cluster.site.expect(2, IMPORT), "has a state already");
    assert_says(&cluster.site.run_once(1, ""), "belongs to another state");
    assert_says(&cluster.site.expect(0, "files app.yaml"), "may be out of date");

    cluster.start_all(&["a", "b", "c"]);
    assert_eq!(
        cluster.site.expect(0, &format!("reprocess app --dry-run --url {}", cluster.any().url)).len(),
        held.len()
    );
    assert_eq!(cluster.any().get("/v1/apps/app/files")["units"].as_array().unwrap().len(), 11);
    work.deliver(&cluster.site, 11..);
    cluster.finish(&work);
    (0..6).for_each(|copy| cluster.site.deliver(&format!("again-{copy}.csv"), &work.files[copy].1));
    wait_for("the repeats", || cluster.any().app()["files"]["duplicate"] == 6);
}

#[test]
fn unfinished_stitches_move_in_too() {
    let app = "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, at: timestamp] }
context:
  steps: [{ name: pairs, stitch: { key: [id], time: at, values: { parts: count(*) }, complete: parts = 2, timeout: 1d } }]
sinks:
  rows: { columns: [id, parts] }";
    let halves = |minute: u32| {
        format!("id,at\n{}", String::from_iter((0..50).map(|id| format!("{id},2026-03-01 10:0{minute}:00\n"))))
    };
    let mut cluster = Cluster::new(Site::new(app));
    cluster.site.deliver("a.csv", halves(0));
    cluster.site.run_once(0, "");
    cluster.site.expect(0, IMPORT);
    cluster.start_all(&["a", "b"]);
    assert_eq!(cluster.any().app()["held"], 50);
    cluster.site.deliver("b.csv", halves(1));
    cluster.any().wait_read(100);
    assert_eq!(
        (sorted(cluster.site.rows("rows")), &cluster.any().app()["held"]),
        (sorted((0..50).map(|id| format!("{id},2"))), &json!(0))
    );
}

#[test]
fn a_node_refuses_what_is_not_the_clusters() {
    let mut cluster = Cluster::new(Site::new(COPY));
    cluster.start_all(&["a"]);
    cluster.site.deliver("a.csv", table(0..1));
    cluster.any().wait_committed(1);
    let refusal = |cluster: &Cluster, status, options| expect_status(status, &mut cluster.command("b", options));
    assert_says(&refusal(&cluster, 2, "--once"), "cannot be used with");

    let namesake =
        cluster.site.start(cluster.site.command("run app.yaml --cluster cluster.yaml --node a --state other"));
    wait_for("its refusal", || namesake.log().contains("a node of this name is at"));
    namesake.stop();
    let lodger = cluster.site.start(cluster.command("c", &format!("--advertise {}", cluster.any().url)));
    wait_for("its refusal", || lodger.log().contains("the node `a` is at"));
    lodger.stop();
    assert_eq!(cluster.any().get("/v1/cluster")["nodes"][0]["state"], "up");

    cluster.describe("", "directory: elsewhere");
    assert_says(&refusal(&cluster, 1, ""), "cannot read the store");
    cluster.describe("", "directory: store");

    cluster.stop("a");
    fs::rename(cluster.site.path("out"), cluster.site.path("shared")).unwrap();
    cluster.start_with("b", "", "");
    wait_for("both causes", || {
        let causes = ["files-0", "files-1"].map(|shard| cluster.shard(shard)["cause"].to_string());
        causes[0].contains("may hold committed output") && causes[1].contains("all nodes must share")
    });
    fs::rename(cluster.site.path("shared"), cluster.site.path("out")).unwrap();
    cluster.wait_settled();
    cluster.stop("b");

    cluster.etcd.server = None;
    assert_says(&refusal(&cluster, 1, ""), "etcd cannot be used");
    cluster.etcd = Etcd::new(String::new());
    cluster.describe("", "directory: store");
    assert_says(&refusal(&cluster, 1, ""), "belongs to another state than the cluster's");
}

#[test]
fn etcd_is_reached_with_tls_a_certificate_and_a_password() {
    let site = Site::new(COPY);
    let key = rcgen::KeyPair::generate().unwrap();
    let mut wishes = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    // etcd's JSON gateway takes no certificate with a common name once users are on.
    wishes.distinguished_name = rcgen::DistinguishedName::new();
    wishes.distinguished_name.push(rcgen::DnType::OrganizationName, "Test");
    let cert = wishes.self_signed(&key).unwrap().pem();
    let key = key.serialize_pem();
    [("cert.pem", &*cert), ("key.pem", &key), ("password", "open-sesame\n")]
        .into_iter()
        .for_each(|(name, text)| site.write(name, text));
    let [cert_file, key_file] = ["cert.pem", "key.pem"].map(|name| site.path(name).display().to_string());
    let etcd = Etcd::new(format!(
        "--cert-file {cert_file} --key-file {key_file} --client-cert-auth --trusted-ca-file {cert_file}"
    ));

    let chain = [Certificate::from_pem(cert.as_bytes()).unwrap()];
    let own = ClientCert::new_with_certs(&chain, PrivateKey::from_pem(key.as_bytes()).unwrap());
    let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&chain)).client_cert(Some(own));
    let tls = tls.unversioned_rustls_crypto_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).tls_config(tls.build()).build().into();
    let [start, end] = ["/millrace/trial/", "/millrace/trial0"]
        .map(|key| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, key));
    for (route, body) in [
        ("user/add", json!({ "name": "root", "password": "root" })),
        ("role/add", json!({ "name": "root" })),
        ("user/grant", json!({ "user": "root", "role": "root" })),
        ("user/add", json!({ "name": "nodes", "password": "open-sesame" })),
        ("role/add", json!({ "name": "trial" })),
        ("role/grant", json!({ "name": "trial", "perm": { "permType": "READWRITE", "key": start, "range_end": end } })),
        ("user/grant", json!({ "user": "nodes", "role": "trial" })),
        ("enable", json!({})),
    ] {
        agent.post(format!("{}/v3/auth/{route}", etcd.url())).send(body.to_string()).unwrap();
    }

    let mut cluster = Cluster { nodes: Default::default(), site, etcd };
    for (options, said) in [
        ("cert: cert.pem, key: key.pem", "certificate"),
        ("ca: cert.pem, user: nodes, password: { file: password }", "etcd cannot be used"),
        ("ca: cert.pem, cert: cert.pem, key: key.pem", "user name is empty"),
        ("ca: cert.pem, cert: cert.pem, key: key.pem, user: nodes, password: close-sesame", "authentication failed"),
        ("ca: cert.pem, cert: cert.pem, key: cert.pem", "holds no unencrypted private key"),
    ] {
        cluster.describe(options, "directory: store");
        let refusal = expect_status(1, &mut cluster.command("a", ""));
        assert!(refusal.contains(said) && !refusal.contains("sesame"), "{options}: {refusal}");
    }
    cluster.describe(
        "ca: cert.pem, cert: cert.pem, key: key.pem, user: nodes, password: { file: password }",
        "directory: store",
    );
    cluster.start_all(&["a", "b"]);
    // It forgets its tokens.
    cluster.etcd.server = None;
    cluster.etcd.start();
    cluster.site.deliver("a.csv", table(0..1));
    cluster.any().wait_committed(1);
    cluster.stop("a");
    assert_says(&cluster.site.read("a.log"), "has left the cluster");
}

#[test]
fn nodes_pass_the_callers_token_on_over_tls() {
    let mut cluster = Cluster::new(Site::new(COPY));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    cluster.site.write("cert.pem", made.cert.pem());
    cluster.site.write("key.pem", made.signing_key.serialize_pem());
    for name in ["a", "b"] {
        let mut command = cluster.command(name, "--tls-cert cert.pem --tls-key key.pem");
        command.envs([("MILLRACE_TOKEN", "full"), ("MILLRACE_READ_TOKEN", "read"), ("SSL_CERT_FILE", "cert.pem")]);
        cluster.nodes.insert(name.into(), cluster.site.start_as(name, command));
    }
    let ask = |token: &str, words: &str| {
        let mut command = cluster.site.command(&format!("{words} --url {}", cluster.any().url));
        let ended = command.envs([("MILLRACE_TOKEN", token), ("SSL_CERT_FILE", "cert.pem")]).output().unwrap();
        String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned()
    };
    wait_for("both nodes", || {
        ask("read", "actors").contains("lookup-manager@b") && ask("read", "status").contains(" running ")
    });
    assert_says(&ask("read", "pause app"), "may only read");
    assert_says(&ask("full", "pause app"), " paused ");

    let mut stranger = cluster.command("c", "--tls-cert cert.pem --tls-key key.pem");
    stranger.envs([("MILLRACE_TOKEN", "other"), ("SSL_CERT_FILE", "cert.pem")]);
    let _stranger = cluster.site.start_as("c", stranger);
    wait_for("the cause", || ask("full", "resume app").contains("the node `c` has other tokens"));
}
