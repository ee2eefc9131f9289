//! Each sink publishes by itself: a destination that is down holds back no other, and the app only at `max_lag`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::time::Duration;

use rustix::process::Signal;

use crate::site::{COPY, Site, assert_says, free_port, lines, table, wait_for};

const DOWN: &str = r#"millrace_sink_down{app="app",sink="far"}"#;
const LAG: &str = r#"millrace_sink_lag_units{app="app",sink="far"}"#;

/// Copies its input to files, and to a TCP receiver that is not there yet.
fn site_with_far_sink(options: &str) -> (Site, u16) {
    let port = free_port();
    let far = format!("  far: {{ tcp: {{ connect: '127.0.0.1:{port}' }}, {options} }}\n");
    (Site::new(&format!("{COPY}{far}supervision: {{ back_off: {{ longest: 100ms }} }}\n")), port)
}

/// The first so many rows that a receiver gets.
fn receive(receiver: &TcpListener, count: usize) -> Vec<String> {
    let (connection, _) = receiver.accept().unwrap();
    connection.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    BufReader::new(connection).lines().skip(1).take(count).map(Result::unwrap).collect()
}

fn deliver(site: &Site, file: u64) {
    site.deliver(&format!("{file}.csv"), table(file * 10..file * 10 + 10));
}

fn staged_files(site: &Site) -> Vec<String> {
    site.names("out/.staging").into_iter().filter(|name| name.starts_with('0')).collect()
}

#[test]
fn the_app_goes_on_without_a_destination_until_the_lag_is_used_up() {
    let (site, port) = site_with_far_sink("max_lag: { units: 3 }");
    let server = site.serve("");
    for file in 0..2 {
        deliver(&site, file);
        server.wait_committed(file as usize + 1);
    }
    assert_eq!(server.app()["state"], "running");
    assert_eq!(site.rows("rows"), lines(0..20));
    assert_eq!(site.names("in/archive"), ["0.csv", "1.csv"]);
    assert_eq!([server.metric(DOWN), server.metric(LAG)], [1.0, 2.0]);
    assert_says(server.app()["lagging"]["far"]["cause"].as_str().unwrap(), &format!("tcp://127.0.0.1:{port}"));
    assert_eq!(server.status_of("POST", "/v1/apps/app/rejects/replay"), 503);

    deliver(&site, 2);
    assert_says(&server.wait_paused(), "The sink `far` has reached its `max_lag`, with 3 units");
    deliver(&site, 3);
    wait_for("the fourth file to be seen", || server.app()["sources"][0]["backlog_files"] == 1);
    assert_eq!(site.rows("rows"), lines(0..30), "the unit that used up the lag has reached the other sink");

    let receiver = TcpListener::bind(("127.0.0.1", port)).unwrap();
    assert_eq!(receive(&receiver, 40), lines(0..40));
    server.wait_committed(4);
    server.wait_state("running");
    assert_eq!([server.metric(DOWN), server.metric(LAG)], [0.0, 0.0]);
    assert_eq!(site.rows("rows"), lines(0..40));
    assert_eq!(staged_files(&site), [""; 0]);
}

#[test]
fn the_size_of_the_waiting_rows_is_limited_too() {
    let (site, _) = site_with_far_sink("max_lag: { size: 1KiB }");
    let server = site.serve("");
    deliver(&site, 0);
    server.wait_committed(1);
    assert_eq!(server.app()["state"], "running");
    site.deliver("large.csv", table(10..1000));
    assert_says(&server.wait_paused(), "cannot send to");
}

#[test]
fn what_waits_for_a_destination_survives_a_kill_and_its_input_is_not_moved_twice() {
    let (site, port) = site_with_far_sink("");
    let server = site.serve("");
    (0..2).for_each(|file| deliver(&site, file));
    server.wait_committed(2);
    server.signal(Signal::KILL);
    drop(server);

    // It is the same file that the unfinished unit has read, and must now count as a duplicate.
    std::fs::rename(site.path("in/archive/0.csv"), site.path("in/0.csv")).unwrap();
    deliver(&site, 2);
    let server = site.serve("");
    server.wait_committed(3);
    wait_for("the duplicate", || server.app()["files"]["duplicate"] == 1);
    assert_eq!(server.metric(LAG), 3.0);
    assert_eq!(site.rows("rows"), lines(0..30));

    let receiver = TcpListener::bind(("127.0.0.1", port)).unwrap();
    assert_eq!(receive(&receiver, 30), lines(0..30));
    wait_for("the sink to catch up", || server.metric(LAG) == 0.0);
    assert_eq!(staged_files(&site), [""; 0]);
}

#[test]
fn a_publisher_that_hangs_holds_back_no_other_sink() {
    let (site, port) = site_with_far_sink("");
    let _receiver = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let _server = site.serve_with_fail_points("sent.before=hang");
    for file in 0..3 {
        deliver(&site, file);
        wait_for("the other sink's file", || site.names("out/rows").len() == file as usize + 1);
    }
    assert_eq!(site.rows("rows"), lines(0..30));
    assert_eq!(site.names("in/archive"), [""; 0], "input is archived only when every sink that is up has its rows");
}

#[test]
fn a_limit_on_retries_stops_the_app_before_its_lag_is_used_up() {
    let (site, _) = site_with_far_sink("retry: { max: 2 }");
    let server = site.serve("");
    server.wait_state("stopped");
    assert_says(server.app()["cause"].as_str().unwrap(), "app.sink.far has used up its retries");
}

#[test]
fn a_single_run_takes_no_input_while_a_destination_is_down() {
    let (site, _) = site_with_far_sink("");
    deliver(&site, 0);
    assert_says(&site.run_once(1, ""), "cannot send to");
    assert_eq!(site.names("in"), ["0.csv"]);
}

#[test]
fn a_sink_with_a_directory_of_its_own_can_fall_behind() {
    let site = Site::new(&format!("{COPY}  far: {{ directory: mount/far }}\n"));
    let server = site.serve("");
    server.wait_state("running");
    std::fs::remove_dir(site.path("mount")).unwrap();
    (0..2).for_each(|file| deliver(&site, file));
    server.wait_committed(2);
    assert_eq!([server.metric(DOWN), server.metric(LAG)], [1.0, 2.0]);
    assert_eq!(site.rows("rows"), lines(0..20));

    std::fs::create_dir(site.path("mount")).unwrap();
    wait_for("the sink to catch up", || server.metric(LAG) == 0.0);
    assert_eq!(site.names("mount/far"), ["000000000001_0.csv", "000000000002_1.csv"]);
}

#[test]
fn max_lag_is_refused_where_nothing_could_wait() {
    let site = Site::new(&COPY.replace("rows: {}", "rows: { max_lag: { units: 5 } }"));
    assert_says(&site.expect(2, "check app.yaml"), "`max_lag` is for a sink that sends committed rows");
}

#[test]
fn each_thread_is_named_after_its_actor() {
    let site = Site::new(COPY);
    let server = site.serve("");
    for (actor, thread) in [("app.chain.1", "app.chain.1"), ("app.publisher.rows", "publisher.rows")] {
        wait_for("the actor's thread", || server.actor(actor)["thread_id"].is_u64());
        let name = std::fs::read_to_string(format!("/proc/{}/comm", server.actor(actor)["thread_id"])).unwrap();
        assert_eq!(name.trim_end(), thread);
    }
}
