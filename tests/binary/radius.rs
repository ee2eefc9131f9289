//! RADIUS accounting, with FreeRADIUS's radclient as the sender.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::alerts::Webhook;
use crate::site::{Owned, Running, Site, assert_says, free_port, wait_for};

pub(crate) const SECRET: &str = "only-for-this-test";

pub(crate) fn app(port: u16, more: &str, schema: &str) -> String {
    let source =
        format!("radius: {{ listen: {port}, secret: {SECRET} {more} }}, cut: {{ age: 20ms }}, schema: {schema}");
    format!("name: app\nsources:\n  feed: {{ {source} }}\nsinks:\n  rows: {{}}\n")
}

/// It sends the requests, which blank lines divide, until each has an answer with the right signature.
pub(crate) fn radclient(port: u16, secret: &str, requests: &str) -> Owned {
    let mut command = Command::new("radclient");
    command.args(["-q", "-p", "50", "-r", "1000", "-t", "1", &format!("127.0.0.1:{port}"), "acct", secret]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(requests.as_bytes()).unwrap();
    Owned(child)
}

pub(crate) fn send(port: u16, requests: &str) {
    assert!(radclient(port, SECRET, requests).0.wait().unwrap().success());
}

pub(crate) fn serve(site: &Site, fail_points: &str) -> Running {
    let server = site.serve_with_fail_points(fail_points);
    wait_for("the port", || server.log().contains("listens on udp"));
    server
}

#[test]
fn a_record_has_its_vendors_attributes_and_counts_once_however_often_it_is_sent() {
    let port = free_port();
    let schema = "[acct_status_type: text, user_name: text, framed_ip_address: text, input_bytes: int, event_time: timestamp, \
                  imsi: { type: text, path: 3gpp_imsi }, cisco_avpair: list(text), client: text]";
    let site = Site::new(
        &app(port, ", dictionaries: /usr/share/freeradius/dictionary", schema)
            .replace("rows: {}", "rows: { format: jsonl }"),
    );
    let request = "Acct-Status-Type = Stop, User-Name = \"é \\\"x\\\"\", NAS-Identifier = bng1, Framed-IP-Address = 10.0.0.7, \
                   Acct-Input-Octets = 5, Acct-Input-Gigawords = 2, Event-Timestamp = 1772359200, 3GPP-IMSI = 262010000000001, \
                   Cisco-AVPair = \"a=1\"";
    let server = serve(&site, "");
    send(port, request);
    server.stop();
    let server = serve(&site, "");
    send(port, &format!("{request}, Acct-Delay-Time = 30, Proxy-State = 0x01"));
    send(port, &format!("{request}, Cisco-AVPair = \"b=2\""));
    server.stop();
    let row = |pairs| {
        format!(
            r#"{{"acct_status_type":"Stop","user_name":"é \"x\"","framed_ip_address":"10.0.0.7","input_bytes":8589934597,"event_time":"2026-03-01T10:00:00Z","imsi":"262010000000001","cisco_avpair":[{pairs}],"client":"127.0.0.1"}}"#
        ) + "\n"
    };
    assert_eq!(String::from_iter(site.outputs().into_values()), row(r#""a=1""#) + &row(r#""a=1","b=2""#));
}

#[test]
fn the_answer_waits_for_the_commit() {
    let port = free_port();
    let site = Site::new(&app(port, "", "[user_name: text]"));
    let server = serve(&site, "commit.before=freeze@1");
    let mut client = radclient(port, SECRET, "User-Name = a");
    server.wait_frozen();
    server.signal(Signal::KILL);
    drop(server);
    assert_eq!((client.0.try_wait().unwrap(), site.rows("rows")), (None, vec![]));
    let server = serve(&site, "");
    assert!(client.0.wait().unwrap().success());
    server.stop();
    assert_eq!(site.rows("rows"), ["a"]);
}

#[test]
fn a_wrong_secret_gets_no_answer_and_raises_an_alert() {
    let port = free_port();
    let webhook = Webhook::new();
    let site = Site::new(&(app(port, ", clients: { 127.0.0.0/8: its-own }", "[user_name: text]") + &webhook.section()));
    let server = serve(&site, "");
    let mut wrong = radclient(port, SECRET, "User-Name = a");
    let alert = webhook.hear("source_down firing");
    assert!(
        alert.contains("another secret") && !alert.contains("its-own") && !server.log().contains("its-own"),
        "{alert}"
    );
    assert_eq!(wrong.0.try_wait().unwrap(), None);
    drop(wrong);
    assert!(radclient(port, "its-own", "User-Name = b").0.wait().unwrap().success());
    webhook.hear("source_down resolved");
    server.stop();
    assert_eq!(site.rows("rows"), ["b"]);
}

#[test]
fn a_field_that_no_dictionary_has_is_a_mistake() {
    let site = Site::new(&app(1813, "", "[acct_sesion_id: text]"));
    assert_says(&site.expect(2, "check app.yaml"), "the schema has `acct_sesion_id`, but no dictionary");
}
