//! TCP with TLS, against OpenSSL's client and server.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use super::app;
use crate::peer::certify;
use crate::site::{COPY, Owned, Site, assert_says, free_port, lines, table, wait_for};

const SERVER: &str = "tls: { certificate: server.crt, key: server.key, ca: ca.crt }";
const CLIENT: &str = "tls: { certificate: client.crt, key: client.key, ca: ca.crt }";

/// It shows the certificate of this name, and demands one that the authority has signed.
fn openssl(site: &Site, role: &str, name: &str, port: u16) -> Owned {
    let side = if role == "client" { "s_client -connect" } else { "s_server -Verify 1 -accept" };
    let words =
        format!("{side} 127.0.0.1:{port} -quiet -verify_return_error -CAfile ca.crt -cert {name}.crt -key {name}.key");
    let mut command = Command::new("openssl");
    command.args(words.split(' ')).current_dir(site.path("")).stdin(Stdio::piped()).stdout(Stdio::piped());
    Owned(command.stderr(Stdio::null()).spawn().unwrap())
}

fn say(peer: &mut Owned, text: &str) {
    peer.0.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
}

fn hear(peer: &mut Owned, count: usize) -> Vec<String> {
    BufReader::new(peer.0.stdout.as_mut().unwrap()).lines().skip(1).take(count).map(Result::unwrap).collect()
}

#[test]
fn a_source_reads_only_from_a_peer_that_it_trusts() {
    for (side, tls, role) in [("listen", SERVER, "client"), ("connect", CLIENT, "server")] {
        let port = free_port();
        let site = Site::new(&app(&format!("tcp: {{ {side}: '127.0.0.1:{port}', {tls} }}, cut: {{ age: 20ms }}"), ""));
        certify(&site);
        let server = site.serve("");
        wait_for("the port", || side == "connect" || server.log().contains("listens on tcp"));
        let mut stranger = openssl(&site, role, "stranger", port);
        let _ = stranger.0.stdin.as_mut().unwrap().write_all(table(0..1).as_bytes());
        wait_for("the refusal", || server.log().contains("has no TLS with"));
        drop(stranger);
        let mut peer = openssl(&site, role, role, port);
        say(&mut peer, &table(1..1000));
        wait_for("the rows", || site.rows("rows").len() >= 999);
        server.stop();
        assert_eq!(site.rows("rows"), lines(1..1000));
    }
}

#[test]
fn a_sink_sends_only_to_a_peer_that_it_trusts() {
    for (side, tls, role) in [("listen", SERVER, "client"), ("connect", CLIENT, "server")] {
        let port = free_port();
        let sink = format!("rows: {{ tcp: {{ {side}: '127.0.0.1:{port}', {tls} }} }}");
        let site = Site::new(&(COPY.replace("rows: {}", &sink) + "supervision: { back_off: { longest: 200ms } }"));
        certify(&site);
        let server = site.serve("");
        site.deliver("a.csv", table(0..20_000));
        server.wait_sink_down("rows");
        let stranger = openssl(&site, role, "stranger", port);
        wait_for("the refusal", || server.log().contains("certificate"));
        drop(stranger);
        assert_eq!(hear(&mut openssl(&site, role, role, port), 20_000), lines(0..20_000));
    }
}

#[test]
fn a_check_notices_that_the_server_refuses_our_certificate() {
    let port = free_port();
    let sink = format!("rows: {{ tcp: {{ connect: '127.0.0.1:{port}', {CLIENT} }} }}");
    let site = Site::new(&COPY.replace("rows: {}", &sink));
    certify(&site);
    let _peer = openssl(&site, "server", "server", port);
    drop(super::connect(&format!("127.0.0.1:{port}")));
    site.expect(0, "check app.yaml --connect");
    site.edit("client.crt, key: client.key", "stranger.crt, key: stranger.key");
    wait_for("the refusal", || {
        String::from_utf8_lossy(&site.command("check app.yaml --connect").output().unwrap().stdout)
            .contains("UnknownCA")
    });
    site.edit("connect:", "listen:");
    site.edit("certificate: stranger.crt, key: stranger.key, ", "");
    assert_says(&site.expect(2, "check app.yaml"), "needs a `certificate`");
}
