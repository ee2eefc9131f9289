use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream;

use super::{CURRENT, Nats, PASSWORD, USUAL, calls};
use crate::site::{Site, assert_says, lines, wait_for};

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
    nats.kill();
    assert_says(&server.wait_paused(), "cannot read the stream `CALLS` on nats://127.0.0.1");
    nats.start();
    nats.publish("calls.in", lines(200..300));
    server.wait_read(300);
    nats.with(async |jetstream| jetstream.delete_consumer_from_stream("millrace-app", "CALLS").await.unwrap());
    nats.publish("calls.in", lines(300..310));
    server.wait_read(310);
    nats.with(async |jetstream| jetstream.delete_stream("CALLS").await.unwrap());
    nats.create_stream(calls());
    nats.publish("calls.in", lines(310..320));
    server.wait_read(320);
    assert_eq!(sorted_rows(&site), lines(0..320));
    assert!(!server.log().contains(PASSWORD));
}

#[test]
fn older_messages_of_another_servers_stream_are_no_repeats() {
    let first = Nats::new();
    let second = Nats::new();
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

#[test]
fn messages_that_had_not_committed_keep_their_place_after_a_crash() {
    let nats = Nats::new();
    let site = nats.source("50ms");
    site.edit("ack_wait: 200ms", "ack_wait: 1h");
    nats.publish("calls.in", lines(0..50));
    nats.publish("calls.other", lines(900..905));
    nats.publish("calls.in", lines(50..100));
    site.abort_at("commit.before=abort", "");
    nats.publish("calls.in", lines(100..110));
    let server = site.serve("");
    server.wait_read(110);
    assert_eq!(site.rows("rows"), lines(0..110));
}

#[test]
fn messages_that_the_stream_has_discarded_unread_are_counted_in_an_alert() {
    for (program, replicas) in [(USUAL, 1), (CURRENT, 3)] {
        let config = stream::Config { subjects: vec!["calls.in".into()], max_messages: 10, ..calls() };
        let nats = Nats::of(program, replicas, "", config);
        let site = nats.source("20ms");
        site.edit("timeout: 2s", "timeout: 1m");
        nats.publish("calls.in", lines(0..15));
        assert!(!site.run_once(0, "").contains("has lost"), "what had gone before the first run is no loss");
        nats.publish("calls.in", lines(15..62));
        assert_says(&site.run_once(0, ""), "has lost 37 messages of the stream `CALLS`");
        assert_eq!(sorted_rows(&site), [lines(5..15), lines(52..62)].concat());

        nats.publish("calls.in", lines(62..65));
        nats.with(async |jetstream| jetstream.get_stream("CALLS").await.unwrap().delete_message(64).await.unwrap());
        assert_says(&site.run_once(0, ""), "has lost 1 messages");
        nats.publish("calls.in", lines(65..69));
        nats.with(async |jetstream| jetstream.get_stream("CALLS").await.unwrap().purge().await.unwrap());
        assert_says(&site.run_once(0, ""), "has lost 4 messages");
        assert!(!site.run_once(0, "").contains("has lost"), "each loss is reported once");
    }
}

#[test]
fn a_source_of_one_subject_reports_only_what_it_had_not_got_past() {
    let nats = Nats::of(USUAL, 1, "", stream::Config { max_messages: 10, ..calls() });
    let site = nats.source("20ms");
    for first in [0, 2, 4] {
        nats.publish("calls.in", lines(first..first + 2));
        nats.publish("calls.other", lines(900..907));
        assert!(!site.run_once(0, "").contains("has lost"));
    }
    nats.publish("calls.in", lines(6..9));
    nats.publish("calls.other", lines(900..912));
    assert_says(&site.run_once(0, ""), "has lost up to 5 messages");
    assert_eq!(sorted_rows(&site), lines(0..6));
}

fn create_consumer(nats: &Nats, config: pull::Config) {
    let config = pull::Config {
        durable_name: Some("millrace-app".into()),
        filter_subject: "calls.in".into(),
        ack_policy: AckPolicy::Explicit,
        ..config
    };
    nats.with(async |jetstream| jetstream.create_consumer_on_stream(config, "CALLS").await.map(drop)).unwrap();
}

#[test]
fn a_consumer_of_headers_is_refused() {
    let nats = Nats::new();
    create_consumer(&nats, pull::Config { headers_only: true, ..Default::default() });
    nats.publish("calls.in", lines(0..5));
    assert_says(&nats.source("20ms").run_once(1, ""), "delivers only headers");
    assert_eq!(nats.consumer(), (5, 0));
}

#[test]
fn the_limits_of_a_server_and_of_a_consumer_are_kept() {
    for program in [USUAL, CURRENT] {
        let limited = Nats::of(program, 1, "max_request_batch: 7, max_ack_pending: 20", calls());
        let usual = Nats::of(program, 1, "", calls());
        let max_expires = Duration::from_secs(1);
        create_consumer(&usual, pull::Config { max_batch: 3, max_bytes: 300, max_expires, ..Default::default() });
        let rows = [lines(0..50), vec![format!("50,{}", "x".repeat(900))], lines(51..60)].concat();
        for nats in [limited, usual] {
            nats.publish("calls.in", rows.clone());
            let site = nats.source("20ms");
            site.run_once(0, "");
            assert_eq!(sorted_rows(&site), rows);
        }
    }
}

/// Passes the bytes on, each some time after it has come.
fn delay(mut from: TcpStream, mut to: TcpStream) {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = [0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            let _ = sender.send((Instant::now() + Duration::from_millis(150), bytes[..count].to_vec()));
        }
    });
    std::thread::spawn(move || {
        receiver.iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        })
    });
}

#[test]
fn a_server_that_is_far_away_is_read() {
    let nats = Nats::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = nats.source("20ms");
    let port = nats.ports[0];
    site.edit(&format!("127.0.0.1:{port}"), &listener.local_addr().unwrap().to_string());
    site.edit("ack_wait: 200ms, timeout: 2s", "timeout: 1m");
    std::thread::spawn(move || {
        let near = listener.accept().unwrap().0;
        let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
        delay(near.try_clone().unwrap(), far.try_clone().unwrap());
        delay(far, near);
    });
    nats.publish("calls.in", lines(0..100));
    let server = site.serve("");
    server.wait_read(100);
    assert_eq!(site.rows("rows"), lines(0..100));
}

#[test]
fn another_consumer_for_the_same_subject_repeats_nothing() {
    let nats = Nats::new();
    let site = nats.source("20ms");
    nats.publish("calls.in", lines(0..5));
    site.run_once(0, "");
    nats.publish("calls.in", lines(5..8));
    site.edit("stream: CALLS", "stream: CALLS, consumer: second");
    site.run_once(0, "");
    assert_eq!(sorted_rows(&site), lines(0..8));
}
