use std::process::Command;
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};

use super::{CURRENT, Nats, USUAL, VERSION_2_10, calls};
use crate::cluster::Cluster;
use crate::site::{Site, assert_says, expect_status, lines, sorted, table, wait_for};

const SHORT_WINDOW: Duration = Duration::from_millis(100);

/// Until the stream has forgotten the id of a message that is published now, and so those of all earlier ones.
fn outlast_duplicate_window(nats: &Nats) {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Msg-Id", format!("after-{}", nats.info().state.last_sequence));
    let is_new = || {
        nats.with(async |jetstream| {
            let sent = jetstream.publish_with_headers("calls.probe", headers.clone(), "".into()).await.unwrap();
            sent.await.is_ok_and(|ack| !ack.duplicate)
        })
    };
    wait_for("the probe", is_new);
    wait_for("the end of the duplicate window", is_new);
}

/// A cluster may fail a run while it elects a leader.
fn run_until_sent(site: &Site) {
    wait_for("a run that sends all", || site.command("run app.yaml --once").output().unwrap().status.success());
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
    nats.kill();
    site.deliver("b.csv", table(10..20));
    assert_says(&server.wait_sink_down("rows"), "cannot send to `calls.out` on nats://127.0.0.1");
    nats.start();
    server.wait_committed(2);
    server.wait_caught_up();
    assert_eq!(nats.messages(), lines(0..20));
}

#[test]
fn a_full_replicated_stream_loses_no_row() {
    for program in [VERSION_2_10, CURRENT] {
        let full = stream::Config {
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            max_messages: 100,
            num_replicas: 3,
            duplicate_window: Duration::from_secs(3600),
            ..calls()
        };
        let nats = Nats::of(program, 3, "", full.clone());
        let site = nats.sink();
        site.deliver("a.csv", table(0..500));
        assert_says(&site.run_once(1, ""), "maximum messages exceeded");
        let cause = if program == CURRENT { "maximum messages exceeded" } else { "a duplicate that it has not stored" };
        assert_says(&site.run_once(1, ""), cause);
        let roomy = stream::Config { max_messages: 1000, duplicate_window: SHORT_WINDOW, ..full };
        nats.with(async |jetstream| jetstream.update_stream(roomy).await.unwrap());
        run_until_sent(&site);
        assert_eq!(sorted(nats.messages()), sorted(lines(0..500)), "{program}");
    }
}

#[test]
fn no_row_is_repeated_after_the_duplicate_window() {
    for (program, replicas) in [(USUAL, 1), (CURRENT, 3)] {
        let mut nats = Nats::of(program, replicas, "", stream::Config { duplicate_window: SHORT_WINDOW, ..calls() });
        let site = nats.sink();
        site.deliver("a.csv", table(0..2200));
        for rule in ["nats.published=abort", "nats.published=abort", "nats.keep.before=abort"] {
            site.abort_at(rule, "");
            nats.publish("calls.out", lines(9000..9003));
            outlast_duplicate_window(&nats);
        }
        site.run_once(0, "");
        site.deliver("b.csv", table(2200..2300));
        site.abort_at("nats.published=abort", "");
        outlast_duplicate_window(&nats);
        if replicas > 1 {
            nats.kill_leader();
        }
        run_until_sent(&site);
        assert!(nats.messages() == lines(0..2300), "{program}");
    }
}

#[test]
fn rows_that_the_server_has_acknowledged_and_lost_are_sent_again() {
    for program in [USUAL, CURRENT] {
        let mut nats = Nats::of(program, 1, "", calls());
        let root = nats.root.path().to_owned();
        let copy = |from: &str, to: &str| {
            let _ = std::fs::remove_dir_all(root.join(to));
            expect_status(0, Command::new("cp").args(["-a", from, to]).current_dir(&root));
        };
        let site = nats.sink();
        site.deliver("a.csv", table(0..1200));
        site.abort_at("nats.published=abort", "");
        nats.kill();
        copy("store-0", "synced");
        let cut_power = |nats: &mut Nats| {
            nats.kill();
            copy("synced", "store-0");
            nats.start();
        };
        nats.start();
        site.deliver("b.csv", table(1200..1210));
        site.run_once(0, "");

        cut_power(&mut nats);
        // Another publisher takes the sequence numbers of the lost rows.
        nats.publish("calls.out", lines(9000..9300));
        site.abort_at("nats.published=abort", "");
        site.run_once(0, "");
        assert!(nats.messages() == lines(0..1210), "{program}");

        let server = site.serve("");
        site.deliver("c.csv", table(1210..1220));
        server.wait_committed(3);
        cut_power(&mut nats);
        wait_for("the lost rows, without a further unit", || nats.info().state.messages >= 1220);
        assert!(nats.messages() == lines(0..1220), "{program}");
    }
}

#[test]
fn a_copy_is_deleted_when_the_stream_still_has_its_rows_minutes_later() {
    let nats = Nats::new();
    let site = nats.sink();
    site.deliver("a.csv", table(0..2));
    site.deliver("b.csv", table(2..4));
    site.run_once(0, "");
    let kept = "out/.staging/published/rows";
    expect_status(
        0,
        Command::new("touch").args(["-d", "5 minutes ago", "000000000001.acks"]).current_dir(site.path(kept)),
    );
    site.run_once(0, "");
    assert_eq!(site.names(kept), ["000000000002", "000000000002.acks"]);
}

#[test]
fn a_count_of_delivered_rows_from_the_first_release_is_kept() {
    let nats = Nats::new();
    let site = nats.sink();
    site.deliver("a.csv", table(0..5));
    site.abort_at("commit.after=abort", "");
    site.write("out/.staging/000000000001.rows.sent", "3");
    site.run_once(0, "");
    assert_eq!(nats.messages(), lines(3..5));
}

#[test]
fn the_next_node_has_the_copies_of_a_killed_one() {
    let mut nats = Nats::new();
    let root = nats.root.path().to_owned();
    expect_status(0, Command::new("cp").args(["-a", "store-0", "synced"]).current_dir(&root));
    let mut cluster = Cluster::new(nats.sink());
    cluster.start_all(&["a"]);
    cluster.site.deliver("a.csv", table(0..10));
    cluster.any().wait_committed(1);
    cluster.kill("a");
    nats.kill();
    std::fs::remove_dir_all(root.join("store-0")).unwrap();
    std::fs::rename(root.join("synced"), root.join("store-0")).unwrap();
    nats.start();
    cluster.start_all(&["b"]);
    wait_for("the lost rows", || nats.info().state.messages >= 10);
    assert_eq!(nats.messages(), lines(0..10));
}

#[test]
fn a_row_that_is_too_large_is_held_and_sent_once_by_a_replay() {
    let nats = Nats::new();
    let site = nats.sink();
    let large = format!("2,{}", "x".repeat(1000));
    site.deliver("a.csv", format!("{}{large}\n", table(0..2)));
    site.run_once(0, "");
    let roomy = stream::Config { max_message_size: 5000, ..calls() };
    nats.with(async |jetstream| jetstream.update_stream(roomy).await.unwrap());
    site.run_once(0, "");
    assert_eq!(nats.messages(), lines(0..2));
    site.expect(0, "reprocess app.yaml");
    site.expect(0, "reprocess app.yaml");
    assert_eq!(nats.messages(), [lines(0..2), vec![large]].concat());
}
