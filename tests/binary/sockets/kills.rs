//! What a socket or standard input has brought, through a kill of the server.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::process::Stdio;

use super::{app, connect, expect, receive, send, sender, wait_buffered};
use crate::cluster::Cluster;
use crate::site::{COPY, Site, assert_says, free_port, lines, table, wait_for};

const JOURNAL: &str = "state/apps/app/received";

/// Its units stay open.
fn patient(source: &str) -> Site {
    Site::new(&app(&format!("{source}, cut: {{ age: 1m }}"), ""))
}

/// Sends these records, and kills the server when it has read them.
fn read_and_kill(site: &Site, port: u16, ids: std::ops::Range<u64>) {
    let last = format!("n{}", ids.end - 1);
    let _server = site.serve("");
    let _open = sender(port, &table(ids));
    wait_journaled(site, &last);
}

fn wait_journaled(site: &Site, text: &str) {
    let has_it = |name: &String| {
        fs::read(site.path(JOURNAL).join(name)).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    };
    wait_for(text, || site.names(JOURNAL).iter().any(has_it));
}

#[test]
fn what_tcp_has_read_commits_once_through_kills_and_crashes_in_recovery() {
    let port = free_port();
    let site = patient(&format!("tcp: {{ listen: {port} }}"));
    read_and_kill(&site, port, 0..10);
    read_and_kill(&site, port, 10..20);
    for rule in ["change_notes.before=abort", "journal.parked=abort", "commit.before=abort", "commit.after=abort"] {
        site.abort_at(rule, "");
    }
    site.edit("1m", "20ms");
    let server = site.serve("");
    let mut stream = sender(port, &table(20..30));
    server.wait_read(30);
    server.call("POST", "/v1/apps/app/pause", "");
    send(&mut stream, 30..40);
    wait_journaled(&site, "n39");
    drop(server);
    fs::remove_file(site.path("state/app.paused")).unwrap();
    site.run_once(0, "");
    assert_eq!((site.rows("rows"), site.rejects().len()), (lines(0..40), 0));
}

#[test]
fn datagrams_and_standard_input_survive_a_kill() {
    let port = free_port();
    let site = patient(&format!("udp: {{ listen: {port} }}"));
    let server = site.serve("");
    wait_for("the socket", || server.log().contains("listens on udp"));
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(table(0..3).as_bytes(), ("127.0.0.1", port)).unwrap();
    wait_buffered(&server);
    drop(server);

    site.edit(&format!("udp: {{ listen: {port} }}"), "stdin: {}");
    let mut command = site.command("run app.yaml");
    command.stdin(Stdio::piped());
    let server = site.start(command);
    server.child.0.stdin.as_ref().unwrap().write_all(table(3..6).as_bytes()).unwrap();
    wait_journaled(&site, "n5");
    drop(server);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..6));
}

#[test]
fn a_row_that_was_sent_at_once_commits_after_a_kill() {
    let port = free_port();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = patient(&format!("tcp: {{ listen: {port} }}"));
    let fast = format!("  fast: {{ tcp: {{ connect: '{}' }}, delivery: immediate }}\n", listener.local_addr().unwrap());
    site.edit("sinks:\n", &format!("sinks:\n{fast}"));
    let server = site.serve("");
    let _open = sender(port, &table(0..3));
    expect(&mut receive(listener.accept().unwrap().0), &table(0..3));
    drop(server);
    site.edit(&fast, "");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..3));
}

#[test]
fn a_unit_does_not_commit_before_an_immediate_sink_has_sent_its_rows() {
    let app = COPY.replace("rows: {}", "rows: { stdout: {}, delivery: immediate }");
    let site = Site::new(&format!("{app}supervision: {{ stalled_after: 1s }}"));
    site.deliver("a.csv", table(0..3));
    let server = site.serve_with_fail_points("sink=hang");
    wait_for("the stall", || server.actor("app.sink.rows")["stalled"] == true);
    drop(server);
    assert_says(&site.run_once(0, ""), &table(0..3));
}

#[test]
fn the_journal_shrinks_with_each_commit_and_a_power_cut_may_tear_its_files() {
    let port = free_port();
    let site = Site::new(&app(&format!("tcp: {{ listen: {port} }}, cut: {{ age: 20ms }}"), "columns: [id]"));
    let server = site.serve("");
    let mut stream = sender(port, "id,note\n");
    // Each takes more than one read, and so is a part of its own.
    let mut send_large = |ids: std::ops::Range<u64>| {
        ids.for_each(|id| stream.write_all(format!("{id},{}n{id}\n", "x".repeat(900_000)).as_bytes()).unwrap());
    };
    send_large(0..10);
    server.wait_read(10);
    wait_for("an empty journal", || site.names(JOURNAL).is_empty());
    server.call("POST", "/v1/apps/app/pause", "");
    send_large(10..17);
    // A part is counted once it is written.
    wait_for("all parts", || server.metric("millrace_source_buffer_bytes{app=\"app\",source=\"feed\"}") > 6.3e6);
    drop(server);

    let first = fs::File::options().write(true).open(site.path(JOURNAL).join("feed.10")).unwrap();
    first.set_len(first.metadata().unwrap().len() - 1).unwrap();
    fs::remove_file(site.path("state/app.paused")).unwrap();
    assert_says(&site.run_once(0, ""), "were not written whole");
    assert_eq!(site.rows("rows"), Vec::from_iter((0..14).chain(15..17).map(|id| id.to_string())));
}

#[test]
fn a_sender_waits_while_the_journal_cannot_be_written() {
    let port = free_port();
    let site = patient(&format!("tcp: {{ listen: {port} }}"));
    let server = site.serve("");
    let mut stream = connect(&format!("127.0.0.1:{port}"));
    site.write(JOURNAL, "a file in the place of the directory");
    stream.write_all(table(0..2).as_bytes()).unwrap();
    wait_for("the error", || server.log().contains("only in memory"));
    send(&mut stream, 2..4);
    fs::remove_file(site.path(JOURNAL)).unwrap();
    wait_journaled(&site, "n3");
    drop(server);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..4));
}

#[test]
fn records_of_a_source_that_is_gone_are_reported_and_kept() {
    let port = free_port();
    let site = patient(&format!("tcp: {{ listen: {port} }}"));
    read_and_kill(&site, port, 0..3);
    site.edit("feed:", "renamed:");
    assert_says(&site.run_once(0, ""), "3 records that the source `feed` has read have not committed");
    site.edit("renamed:", "feed:");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..3));
}

#[test]
fn the_next_node_commits_what_a_killed_one_had_read() {
    let port = free_port();
    let mut cluster = Cluster::new(patient(&format!("tcp: {{ listen: {port} }}")));
    cluster.start_all(&["a"]);
    let _open = sender(port, &table(0..3));
    wait_for("the records", || {
        let metrics = cluster.any().request("GET", "/metrics", &[], "").1;
        metrics.lines().any(|line| line.starts_with("millrace_source_buffer_bytes") && !line.ends_with(" 0"))
    });
    cluster.kill("a");
    cluster.site.edit("1m", "20ms");
    cluster.start_all(&["b"]);
    cluster.any().wait_read(3);
    assert_eq!(cluster.site.rows("rows"), lines(0..3));
}
