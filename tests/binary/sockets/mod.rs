//! TCP, UDP, and standard input and output.

mod kills;
mod tls;

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::site::{COPY, Running, Site, assert_says, free_port, lines, table, wait_for};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));
const COUNT: &str = "running: { key: [note], time: \"TIMESTAMP '2026-03-01'\", keep: 1d, values: [nth: { start: 0, update: before.nth + 1 }] }";
const LABELS: &str = "{app=\"app\",source=\"feed\"}";

pub(crate) fn app(source: &str, sink: &str) -> String {
    let source = format!("{{ {source}, schema: [id: int, note: text] }}");
    format!("name: app\nsources:\n  feed: {source}\nsinks:\n  rows: {{ {sink} }}\n")
}

fn listening(port: u16, more: &str) -> Site {
    Site::new(&app(&format!("tcp: {{ listen: {port} {more} }}, cut: {{ age: 20ms }}"), ""))
}

pub(crate) fn connect(address: &str) -> TcpStream {
    let mut stream = None;
    wait_for(address, || TcpStream::connect(address).map(|found| stream = Some(found)).is_ok());
    stream.inspect(|stream| stream.set_read_timeout(PATIENCE).unwrap()).unwrap()
}

pub(crate) fn sender(port: u16, text: &str) -> TcpStream {
    let mut stream = connect(&format!("127.0.0.1:{port}"));
    stream.write_all(text.as_bytes()).map(|()| stream).unwrap()
}

fn send(stream: &mut TcpStream, ids: std::ops::Range<u64>) {
    stream.write_all((lines(ids).join("\n") + "\n").as_bytes()).unwrap();
}

fn receive(stream: TcpStream) -> impl Iterator<Item = String> {
    stream.set_read_timeout(PATIENCE).unwrap();
    BufReader::new(stream).lines().map(Result::unwrap)
}

#[track_caller]
fn expect(received: &mut impl Iterator<Item = String>, text: &str) {
    assert_eq!(Vec::from_iter(received.take(text.lines().count())), Vec::from_iter(text.lines()));
}

fn wait_buffered(server: &Running) {
    wait_for("records in the buffer", || server.metric(&format!("millrace_source_buffer_bytes{LABELS}")) > 0.0);
}

#[test]
fn each_connection_has_its_own_header_and_no_part_of_a_line_passes() {
    let port = free_port();
    let site = listening(port, ", max_record: 100B");
    let server = site.serve("");
    let mut one = sender(port, "id,note\n1,\"a\nb\"\n2,ha");
    let mut other = sender(port, "note,id\n");
    server.wait_read(1);
    other.write_all(format!("x,3\n{},4\ny,5\nz,66", "long".repeat(100_000)).as_bytes()).unwrap();
    drop(other);
    server.wait_read(5);
    one.write_all(b"lves\n").unwrap();
    server.wait_read(6);
    let mut wrong = sender(port, "no,such\n1,2\n");
    assert_eq!(wrong.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    server.wait_read(7);

    assert_eq!(site.rows("rows"), ["1,\"a", "b\"", "3,x", "5,y", "2,halves"]);
    let rejects = site.rejects();
    for (reject, said) in rejects.iter().zip(["max_record", "ended before this line", "`id`"]) {
        assert_says(reject["detail"].as_str().unwrap(), said);
    }
    assert_eq!((rejects.len(), &rejects[1]["raw"], &rejects[1]["record"]), (3, &"z,66".into(), &5.into()));
    assert_eq!(server.call("POST", "/v1/apps/app/rejects/replay", "")["records"]["read"], 0, "a remnant is not held");
}

#[test]
fn a_connection_past_the_limit_is_reset_and_counted() {
    let port = free_port();
    let site = listening(port, ", max_connections: 1");
    let server = site.serve("");
    let _first = sender(port, &table(0..1));
    server.wait_read(1);
    let second = TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| stream.read(&mut [0]));
    assert_eq!(second.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(server.metric(&format!("millrace_source_refused_connections_total{LABELS}")), 1.0);
    assert_eq!(server.metric(&format!("millrace_source_connections{LABELS}")), 1.0);
    assert_says(&server.log(), &format!("listens on tcp://127.0.0.1:{port}"));
}

#[test]
fn a_connection_outlasts_panics_reloads_and_a_commit_whose_answer_is_lost() {
    let port = free_port();
    let site = listening(port, "");
    let server = site.serve_with_fail_points("commit=error@2;sink=panic@4");
    let mut stream = sender(port, "id,note\n");
    for (round, actor) in (0..).zip(["ingestion.feed", "chain.0", "sequencer", "sink.rows"]) {
        send(&mut stream, round * 3000..round * 3000 + 1000);
        server.call("POST", &format!("/v1/actors/app.{actor}/fail"), "");
        send(&mut stream, round * 3000 + 1000..round * 3000 + 2000);
        server.wait_read(round * 3000 + 2000);
        send(&mut stream, round * 3000 + 2000..round * 3000 + 3000);
        server.call("POST", "/v1/apps/app/reload", "");
    }
    server.wait_read(12_000);
    assert_says(&server.log(), "has lost the answer");
    assert_says(&server.log(), "at the fail point sink");
    assert!(site.rows("rows") == lines(0..12_000));
}

#[test]
fn records_that_always_cause_a_panic_are_rejected_and_can_be_replayed() {
    let port = free_port();
    let site = listening(port, "");
    site.edit("sinks:", &format!("context:\n  steps:\n    - {{ name: counted, {COUNT} }}\nsinks:"));
    let server = site.serve_with_fail_points("context=panic@1;context=panic@2");
    let _stream = sender(port, &table(0..3));
    server.wait_read(3);
    assert_eq!(site.rejects().len(), 3);
    assert_says(site.rejects()[0]["detail"].as_str().unwrap(), "tried again alone");
    assert_eq!(server.call("POST", "/v1/apps/app/rejects/replay", "")["records"]["passed"], 3);
}

#[test]
fn an_orderly_end_commits_what_has_come_or_keeps_it_and_a_kill_repeats_nothing() {
    let port = free_port();
    let site = Site::new(&app(&format!("tcp: {{ listen: {port} }}, cut: {{ age: 1m }}"), ""));
    let server = site.serve("");
    let _open = sender(port, &table(0..10));
    wait_buffered(&server);
    server.stop();
    assert_eq!(site.rows("rows"), lines(0..10));

    for ids in [10..20, 20..30] {
        let server = site.serve("");
        server.call("POST", "/v1/apps/app/pause", "");
        let _open = sender(port, &table(ids));
        wait_for("the connection", || server.metric(&format!("millrace_source_connections{LABELS}")) == 1.0);
        server.stop();
    }
    assert_says(&site.read("server.log"), "20 records of the source `feed` have not committed");
    site.edit("1m", "20ms");
    let server = site.serve("");
    server.call("POST", "/v1/apps/app/resume", "");
    server.wait_read(30);
    drop(server);
    let server = site.serve("");
    drop(sender(port, &table(30..40)));
    server.wait_read(40);
    assert_eq!(site.rows("rows"), lines(0..40));
}

#[test]
fn a_sender_is_held_back_while_the_app_is_paused() {
    let port = free_port();
    let site = Site::new(&app(&format!("tcp: {{ listen: {port} }}"), "discard: true"));
    let server = site.serve("");
    server.call("POST", "/v1/apps/app/pause", "");
    let mut stream = sender(port, "id,note\n");
    let line = format!("1,{}\n", "x".repeat(65_000));
    let sending = std::thread::spawn(move || (0..3000).for_each(|_| stream.write_all(line.as_bytes()).unwrap()));
    let buffered = || server.metric(&format!("millrace_source_buffer_bytes{LABELS}")) / f64::from(1 << 20);
    wait_for("a full buffer", || buffered() >= 128.0);
    assert!(!sending.is_finished() && buffered() < 130.0);
    server.call("POST", "/v1/apps/app/resume", "");
    server.wait_read(3000);
    assert_eq!(server.app()["records"]["passed"], 3000);
}

#[test]
fn a_client_source_waits_for_its_server_and_connects_again() {
    let address = format!("[::1]:{}", free_port());
    let site = Site::new(&app(&format!("tcp: {{ connect: '{address}' }}, cut: {{ age: 20ms }}"), ""));
    let server = site.serve("");
    wait_for("a failed attempt", || server.log().contains("keeps trying"));
    for first in [0, 5] {
        TcpListener::bind(&address).unwrap().accept().unwrap().0.write_all(table(first..first + 5).as_bytes()).unwrap();
        server.wait_read(first + 5);
    }
    assert_eq!(site.rows("rows"), lines(0..10));
}

#[test]
fn a_port_that_is_taken_pauses_the_app_until_it_is_free() {
    let port = free_port();
    let site = listening(port, "");
    let holder = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let server = site.serve("");
    assert_says(&server.wait_paused(), &format!("127.0.0.1:{port}: Address already in use"));
    drop(holder);
    drop(sender(port, &table(0..2)));
    server.wait_read(2);
}

#[test]
fn every_datagram_is_read_or_counted_as_dropped() {
    let address = format!("[::1]:{}", free_port());
    let source =
        format!("udp: {{ listen: '{address}' }}, format: {{ csv: {{ header: false }} }}, cut: {{ age: 20ms }}");
    let site = Site::new(&app(&source, ""));
    let server = site.serve("");
    let socket = UdpSocket::bind("[::1]:0").unwrap();
    wait_for("the socket", || server.log().contains("listens on udp"));
    for datagram in ["1,a", "2,b\n3,c\n", "x"] {
        socket.send_to(datagram.as_bytes(), &address).unwrap();
    }
    server.wait_read(4);
    assert_eq!((site.rows("rows").join(" "), site.rejects().len()), ("1,a 2,b 3,c".into(), 1));

    server.signal(Signal::STOP);
    (0..3000).for_each(|_| _ = socket.send_to(format!("1,{}", "x".repeat(30_000)).as_bytes(), &address).unwrap());
    server.signal(Signal::CONT);
    let dropped = || server.metric(&format!("millrace_source_dropped_datagrams_total{LABELS}")) as u64;
    wait_for("all datagrams", || server.app()["records"]["read"].as_u64().unwrap() + dropped() == 3004);
    assert!(dropped() > 0);
}

#[test]
fn a_tcp_sink_sends_what_has_committed_and_waits_for_its_receiver() {
    let port = free_port();
    let site = Site::new(&COPY.replace("rows: {}", &format!("rows: {{ tcp: {{ connect: 'localhost:{port}' }} }}")));
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    site.deliver("a.csv", table(0..3));
    site.abort_at("commit.before=abort", "");
    site.abort_at("commit.after=abort", "");
    for _ in 0..2 {
        assert_eq!(Vec::from_iter(receive(listener.accept().unwrap().0)), ["id,note"]);
    }
    let server = site.serve("");
    expect(&mut receive(listener.accept().unwrap().0), &table(0..3));
    drop(listener);

    site.deliver("b.csv", table(3..6));
    assert_says(&server.wait_sink_down("rows"), &format!("cannot send to tcp://localhost:{port}"));
    site.deliver("c.csv", table(6..9));
    expect(&mut receive(TcpListener::bind(("127.0.0.1", port)).unwrap().accept().unwrap().0), &table(3..9));
    server.wait_caught_up();
}

#[test]
fn rows_that_wait_for_a_sink_that_has_changed_are_not_dropped() {
    let port = free_port();
    let site = Site::new(&COPY.replace("rows: {}", &format!("rows: {{ tcp: {{ listen: {port} }} }}")));
    site.deliver("a.csv", table(0..3));
    assert_says(&site.run_once(1, ""), "no client is connected");
    site.edit("rows: {", "rows: { columns: [note],");
    assert_says(&site.run_once(1, ""), "unit 1 has committed a csv stream of id, note for the sink `rows`");
    site.edit(" columns: [note],", "");
    let server = site.serve("");
    let mut first = receive(connect(&format!("127.0.0.1:{port}")));
    expect(&mut first, &table(0..3));
    let mut second = receive(connect(&format!("127.0.0.1:{port}")));
    site.deliver("b.csv", table(3..5));
    expect(&mut first, &lines(3..5).join("\n"));
    expect(&mut second, &table(3..5));
    drop((first, second));
    server.stop();
}

#[test]
fn immediate_rows_pass_a_context_before_their_commit_and_let_other_units_by() {
    let port = free_port();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new(&format!(
        "name: app
sources:
  feed: {{ tcp: {{ listen: {port} }}, cut: {{ age: 1m }}, schema: [id: int, note: text] }}
  drop: {{ files: {{ directory: in, settle: 0s }}, schema: [id: int, note: text] }}
context:
  steps:
    - {{ name: all, from: [feed, drop], {COUNT} }}
sinks:
  rows: {{ where: id <> 2, tcp: {{ connect: '{}' }}, delivery: immediate }}
",
        listener.local_addr().unwrap()
    ));
    let server = site.serve("");
    let mut received = receive(listener.accept().unwrap().0);
    let mut stream = sender(port, "id,note\n1,a\n");
    expect(&mut received, "id,note,nth\n1,a,1");
    stream.write_all(b"2,a\n3,a\n").unwrap();
    expect(&mut received, "3,a,3");
    assert_eq!(server.app()["records"]["read"], 0);
    site.deliver("a.csv", "id,note\n4,a\n");
    expect(&mut received, "4,a,4");
    server.wait_read(4);
    assert_eq!((&server.app()["records"]["filtered"], &server.app()["sinks"]["rows"]), (&1.into(), &3.into()));
}

#[test]
fn a_udp_sink_sends_each_row_alone_and_rejects_one_that_is_too_long() {
    for delivery in ["committed", "immediate"] {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let sink = format!("rows: {{ udp: {{ connect: '{}' }}, delivery: {delivery} }}", socket.local_addr().unwrap());
        let site = Site::new(&COPY.replace("rows: {}", &sink));
        site.deliver("a.csv", format!("id,note\n1,\"a\nb\"\n2,{}\n3,c\n", "x".repeat(70_000)));
        site.run_once(0, "");
        socket.set_read_timeout(PATIENCE).unwrap();
        for expected in ["1,\"a\nb\"\n", "3,c\n"] {
            let mut bytes = [0; 100];
            let length = socket.recv(&mut bytes).unwrap();
            assert_eq!(&bytes[..length], expected.as_bytes());
        }
        assert_says(site.rejects()[0]["detail"].as_str().unwrap(), "one message may have 65507");
    }
}

#[test]
fn standard_input_and_output_make_a_filter() {
    let site = Site::new(&app("stdin: {}, cut: { size: 1KiB }", "stdout: {}, where: id > 0"));
    let run = |input: String| {
        site.write("input", input);
        let input = std::fs::File::open(site.path("input")).unwrap();
        let ended = site.command("run app.yaml --once").stdin(input).stderr(Stdio::piped()).output().unwrap();
        (ended.status.code(), String::from_utf8(ended.stdout).unwrap(), String::from_utf8(ended.stderr).unwrap())
    };
    let (status, out, said) = run(table(0..50_000).trim_end().to_owned());
    assert!(status == Some(0) && out == table(1..50_000), "{said}");
    assert_says(&said, "49,999  standard output");
    assert!(site.ledger("").len() > 1);
    let (status, out, said) = run("id;note\n1;a\n".into());
    assert_eq!((status, &*out), (Some(1), ""));
    assert_says(&said, "delimiter");
}

#[test]
fn options_that_cannot_work_are_refused() {
    for (source, sink, said) in [
        ("tcp: { listen: 'example.org:1' }", "", "expected a port, or an IP address"),
        ("tcp: { listen: 1, connect: 'a:1' }", "", "not both"),
        ("tcp: { connect: 9000 }", "", "expected HOST:PORT"),
        ("tcp: { listen: 1 }, files: { directory: in }", "", "`tcp` does not go with `files`"),
        ("udp: { listen: 1 }, max_rejects: 1%", "", "`max_rejects` does not go with `udp`"),
        ("stdin: {}, cut: { age: 2m }", "", "1m at most"),
        ("stdin: {}", "delivery: immediate", "`delivery` is for"),
        ("stdin: {}", "stdout: {}, format: parquet", "for whole files"),
        ("stdin: {}", "stdout: {}, gather: {}", "`gather` does not go with `stdout`"),
        ("stdin: {}", "nats: { url: 'nats://me:${PATH}@host', subject: a }", "a login goes in"),
    ] {
        assert_says(&Site::new(&app(source, sink)).expect(2, "check app.yaml"), said);
    }
}

#[test]
fn a_reload_can_rename_a_source_that_holds_records_and_swap_ports() {
    let port = free_port();
    let other = free_port();
    let site = listening(port, "");
    site.edit("sinks:", &format!("  idle: {{ tcp: {{ listen: {other} }}, schema: [id: int, note: text] }}\nsinks:"));
    site.edit("rows: {", "rows: { from: [feed, idle]");
    let server = site.serve("");
    server.call("POST", "/v1/apps/app/pause", "");
    let _open = sender(port, &table(0..3));
    wait_buffered(&server);
    site.edit("feed", "renamed");
    server.call("POST", "/v1/apps/app/reload", "");
    server.call("POST", "/v1/apps/app/resume", "");
    server.wait_read(3);

    site.edit(&format!("listen: {other}"), &format!("listen: {}", free_port()));
    site.edit(&format!("listen: {port}"), &format!("listen: {other}"));
    server.call("POST", "/v1/apps/app/reload", "");
    drop(sender(other, &table(3..4)));
    server.wait_read(4);
    assert_eq!((site.rows("rows"), &site.ledger("")[1]["source"]), (lines(0..4), &"renamed".into()));
}

#[test]
fn a_slow_receiver_that_answers_gets_every_row_of_a_run_that_ends() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sink = format!("rows: {{ tcp: {{ connect: '{}' }} }}", listener.local_addr().unwrap());
    let site = Site::new(&COPY.replace("rows: {}", &sink));
    site.deliver("a.csv", table(0..50_000));
    let receiver = std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        let mut received = Vec::new();
        let mut bytes = [0; 16_384];
        while let Ok(count @ 1..) = stream.read(&mut bytes) {
            received.extend_from_slice(&bytes[..count]);
            std::thread::sleep(Duration::from_millis(20));
            stream.write_all(b"ok\n").unwrap();
        }
        received
    });
    site.run_once(0, "");
    assert!(receiver.join().unwrap() == table(0..50_000).as_bytes());
}

#[test]
fn at_the_end_a_stalled_immediate_sink_keeps_no_other_app_from_committing() {
    let stalled = free_port();
    let healthy = free_port();
    let app = |name: &str, port: u16, sink: &str| {
        format!(
            "name: {name}
output: {{ directory: {name} }}
sources:
  feed: {{ tcp: {{ listen: {port} }}, cut: {{ age: 1m }}, format: line, schema: [text: text] }}
sinks:
  rows: {sink}"
        )
    };
    let site = Site::new(&app("app", healthy, "{}"));
    site.write(
        "stalled.yaml",
        app("stalled", stalled, "{ stdout: {}, delivery: immediate }\nsupervision: { stalled_after: 1s }"),
    );
    let mut command = site.command("run stalled.yaml app.yaml --state state");
    command.stdout(std::process::Stdio::piped());
    let server = site.start(command);
    let [mut flood, mut sender] = [stalled, healthy].map(|port| connect(&format!("127.0.0.1:{port}")));
    std::thread::spawn(move || flood.write_all(format!("{}\n", "x".repeat(999)).repeat(2000).as_bytes()));
    sender.write_all(b"kept\n").unwrap();
    wait_for("the stall", || server.actor("stalled.sink.rows")["stalled"] == true);
    server.signal(rustix::process::Signal::TERM);
    wait_for("the other app's file", || site.names("app/rows").len() == 1);
}

#[test]
fn a_receiver_that_reads_nothing_is_given_up_and_gets_its_unit_again() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sink = format!("rows: {{ tcp: {{ connect: '{}', timeout: 300ms }} }}", listener.local_addr().unwrap());
    let site = Site::new(&COPY.replace("rows: {}", &sink));
    let rows = format!("id,note\n{}", format!("1,{}\n", "x".repeat(100_000)).repeat(400));
    site.deliver("a.csv", &rows);
    assert_says(&site.run_once(1, ""), "it has read nothing for 300ms");
    drop(listener.accept());
    site.edit("300ms", "2m");
    let receiver = std::thread::spawn(move || std::io::read_to_string(listener.accept().unwrap().0).unwrap());
    site.run_once(0, "");
    assert!(receiver.join().unwrap() == rows);
}
