//! NATS JetStream, against a server of each test's own. `ops/dev test` puts it on the path.

use std::process::{Command, Stdio};

use async_nats::ConnectOptions;
use async_nats::jetstream::{self, Context, stream};

use crate::site::{COPY, Owned, Site, assert_says, free_port, lines, table, wait_for};

const PASSWORD: &str = "only-for-this-test";

struct Nats {
    server: Option<Owned>,
    root: tempfile::TempDir,
    port: u16,
}

impl Nats {
    fn new() -> Self {
        let mut nats = Self { server: None, root: tempfile::tempdir().unwrap(), port: free_port() };
        std::fs::write(nats.root.path().join("password"), format!("{PASSWORD}\n")).unwrap();
        nats.start();
        nats.create_stream();
        nats
    }

    fn start(&mut self) {
        let options = format!("-js -sd . -a 127.0.0.1 -p {} --user tester --pass {PASSWORD}", self.port);
        let mut command = Command::new("nats-server");
        self.server = Some(Owned(
            command.args(options.split(' ')).current_dir(&self.root).stderr(Stdio::null()).spawn().unwrap(),
        ));
        wait_for("NATS", || std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    fn with<T>(&self, work: impl AsyncFnOnce(Context) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let options = ConnectOptions::with_user_and_password("tester".into(), PASSWORD.into());
        runtime.block_on(async {
            work(jetstream::new(options.connect(format!("127.0.0.1:{}", self.port)).await.unwrap())).await
        })
    }

    fn create_stream(&self) {
        let config = stream::Config {
            name: "CALLS".into(),
            subjects: vec!["calls.>".into()],
            max_message_size: 1000,
            ..Default::default()
        };
        self.with(async |jetstream| jetstream.create_stream(config).await.map(drop)).unwrap();
    }

    fn publish(&self, subject: &'static str, messages: Vec<String>) {
        self.with(async |jetstream| {
            for message in messages {
                jetstream.publish(subject, message.into()).await.unwrap().await.unwrap();
            }
        });
    }

    fn messages(&self) -> Vec<String> {
        self.with(async |jetstream| {
            let (stream, mut messages) = (jetstream.get_stream("CALLS").await.unwrap(), Vec::new());
            for sequence in 1..=stream.cached_info().state.last_sequence {
                messages
                    .push(String::from_utf8(stream.get_raw_message(sequence).await.unwrap().payload.into()).unwrap());
            }
            messages
        })
    }

    /// How many messages are not acknowledged, and how many deliveries there have been.
    fn consumer(&self) -> (u64, u64) {
        let info = self.with(async |jetstream| {
            jetstream.get_stream("CALLS").await.unwrap().consumer_info("millrace-app").await.unwrap()
        });
        (info.num_ack_pending as u64 + info.num_pending, info.delivered.consumer_sequence)
    }

    fn options(&self) -> String {
        let password = self.root.path().join("password");
        format!("url: 'nats://127.0.0.1:{}', user: tester, password: {{ file: '{}' }}", self.port, password.display())
    }

    fn source(&self, age: &str) -> Site {
        let source =
            format!("nats: {{ {}, stream: CALLS, subject: calls.in, ack_wait: 200ms, timeout: 2s }}", self.options());
        let rest =
            format!("format: {{ csv: {{ header: false }} }}, cut: {{ age: {age} }}, schema: [id: int, note: text]");
        Site::new(&format!("name: app\nsources:\n  feed: {{ {source}, {rest} }}\nsinks:\n  rows: {{}}\n"))
    }

    fn sink(&self) -> Site {
        Site::new(&COPY.replace("rows: {}", &format!("rows: {{ nats: {{ {}, subject: calls.out }} }}", self.options())))
    }
}

/// A redelivery may come after later messages.
fn sorted_rows(site: &Site) -> Vec<String> {
    let mut rows = site.rows("rows");
    rows.sort_by_key(|row| row.split(',').next().unwrap().parse::<u64>().unwrap());
    rows
}

#[test]
fn a_message_is_acknowledged_after_its_commit_and_known_when_it_comes_again() {
    let nats = Nats::new();
    let site = nats.source("50ms");
    nats.publish("calls.other", lines(900..905));
    for (first, point) in [(0, "commit.before"), (100, "commit.after"), (200, "finish.after")] {
        nats.publish("calls.in", lines(first..first + 100));
        site.abort_at(&format!("{point}=abort"), "");
        assert_eq!(nats.consumer().0, 100, "{point}");
        site.run_once(0, "");
        assert_eq!(nats.consumer().0, 0, "{point}");
    }
    assert!(nats.consumer().1 > 300, "some have come twice");
    assert_eq!(sorted_rows(&site), lines(0..300));
}

#[test]
fn redeliveries_while_a_unit_is_open_are_neither_taken_nor_acknowledged() {
    let nats = Nats::new();
    let site = nats.source("1m");
    nats.publish("calls.in", [lines(0..5), vec![String::new(), "x,y".into()]].concat());
    let server = site.serve("");
    wait_for("the consumer", || {
        nats.with(async |jetstream| jetstream.get_stream("CALLS").await.unwrap().cached_info().state.consumer_count)
            == 1
    });
    wait_for("redeliveries", || nats.consumer().1 >= 21);
    assert_eq!(nats.consumer().0, 7);
    server.stop();
    site.run_once(0, "");
    assert_eq!((sorted_rows(&site), site.rejects().len()), (lines(0..5), 1));
}

#[test]
fn a_source_outlasts_a_killed_server_a_deleted_consumer_and_a_new_stream() {
    let mut nats = Nats::new();
    let site = nats.source("20ms");
    let server = site.serve("");
    nats.publish("calls.in", lines(0..200));
    server.wait_read(1);
    nats.server = None;
    assert_says(&server.wait_paused(), "cannot read the stream `CALLS` on nats://127.0.0.1");
    nats.start();
    nats.publish("calls.in", lines(200..300));
    server.wait_read(300);
    nats.with(async |jetstream| jetstream.delete_consumer_from_stream("millrace-app", "CALLS").await.unwrap());
    nats.publish("calls.in", lines(300..310));
    server.wait_read(310);
    nats.with(async |jetstream| jetstream.delete_stream("CALLS").await.unwrap());
    nats.create_stream();
    nats.publish("calls.in", lines(310..320));
    server.wait_read(320);
    assert_eq!(sorted_rows(&site), lines(0..320));
    assert!(!server.log().contains(PASSWORD));
}

#[test]
fn a_sink_publishes_each_row_once_through_crashes() {
    let nats = Nats::new();
    let site = nats.sink();
    site.deliver("a.csv", table(0..2500) + &format!("1,{}\n", "x".repeat(1000)));
    for rule in [
        "commit.after=abort",
        "nats.published=abort@2",
        "nats.published=abort",
        "sent.before=abort",
        "sent.after=abort",
    ] {
        site.abort_at(rule, "");
    }
    site.run_once(0, "");
    assert!(nats.messages() == lines(0..2500));
    assert_eq!((site.rejects().len(), &site.rejects()[0]["reason"]), (1, &"refused".into()));
    site.edit("calls.out", "nowhere");
    assert_says(&site.run_once(1, ""), "no JetStream stream takes this subject");
}

#[test]
fn a_sink_waits_for_a_killed_server() {
    let mut nats = Nats::new();
    let site = nats.sink();
    let server = site.serve("");
    site.deliver("a.csv", table(0..10));
    server.wait_committed(1);
    nats.server = None;
    site.deliver("b.csv", table(10..20));
    assert_says(&server.wait_paused(), "cannot send to `calls.out` on nats://127.0.0.1");
    nats.start();
    server.wait_committed(2);
    assert_eq!(nats.messages(), lines(0..20));
}

#[test]
fn older_messages_of_another_servers_stream_are_no_repeats() {
    let (first, second) = (Nats::new(), Nats::new());
    second.publish("calls.in", lines(5..10));
    first.publish("calls.in", lines(0..5));
    let site = first.source("20ms");
    site.run_once(0, "");
    site.edit(&first.options(), &second.options());
    assert_says(&site.run_once(0, ""), "is not the one that was read before");
    assert_eq!(site.rows("rows"), lines(0..10));
    site.edit("format: { csv: { header: false } }, ", "");
    assert_says(&site.run_once(2, ""), "needs a `format`");
}
