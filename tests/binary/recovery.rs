//! Nothing is lost or repeated when the server or one of its actors dies.

use std::time::Duration;

use crate::site::{COPY, Site, UNSHARED, wait_for};
use crate::workload::Workload;

#[test]
fn kills_in_the_middle_of_work_change_no_byte() {
    let work = Workload::new(24, 2500);
    let site = Workload::site();
    let mut chance = fastrand::Rng::with_seed(1);
    for turn in 0..8 {
        work.deliver(&site, 3 * turn..3 * turn + 3);
        let archived = site.names("in/archive").len();
        let server = site.serve(&format!("--set chains={} --set groups={}", chance.u8(1..4), chance.u8(1..4)));
        if chance.bool() {
            wait_for("progress", || site.names("in/archive").len() > archived);
        }
        std::thread::sleep(Duration::from_millis(chance.u64(..25)));
        drop(server);
    }
    site.run_once(0, "--flush");
    assert!(site.outputs() == work.undisturbed());
    assert_eq!(site.serve("").app()["records"], work.books);
}

#[test]
fn sigterm_ends_between_two_units_and_keeps_open_windows() {
    let work = Workload::new(20, 2000);
    let site = Workload::site();
    work.deliver(&site, ..);
    let server = site.serve("");
    server.wait_committed(1);
    server.stop();
    assert_eq!(site.names("out/calls").len(), site.names("in/archive").len());
    site.run_once(0, "--flush");
    assert!(site.outputs() == work.undisturbed());
}

#[test]
fn every_actor_can_fail_and_only_it_counts_the_restart() {
    let site = Workload::site();
    let server = site.serve("--set groups=2");
    let names: Vec<String> = server
        .get("/v1/actors")
        .as_array()
        .unwrap()
        .iter()
        .map(|actor| actor["name"].as_str().unwrap().into())
        .collect();
    let work = Workload::new(2 * names.len() as u64, 1500);
    for (turn, name) in names.iter().enumerate() {
        work.deliver(&site, 2 * turn..2 * turn + 2);
        server.wait_committed(2 * turn + 1);
        server.call("POST", &format!("/v1/actors/{name}/fail"), "");
        wait_for(name, || server.actor(name)["restarts"] == 1 && server.actor(name)["state"] == "running");
    }
    server.wait_committed(work.files.len());
    for name in &names {
        assert_eq!(server.metric(&format!("millrace_actor_failures_total{{actor=\"{name}\"}}")), 1.0);
    }
    server.stop();
    site.run_once(0, "--flush");
    assert!(site.outputs() == work.undisturbed());
}

#[test]
fn past_its_budget_an_actor_stays_stopped_until_an_operator_restarts_it() {
    let work = Workload::new(1, 100);
    let site = Workload::site();
    let server = site.serve("");
    let actor = "/v1/actors/app.chain.1";
    (0..3).for_each(|_| drop(server.call("POST", &format!("{actor}/fail"), "")));
    server.wait_state("stopped");
    work.deliver(&site, ..);
    assert_eq!(server.metric("millrace_actor_stopped{actor=\"app.chain.1\"}"), 1.0);
    assert_eq!((server.status_of("POST", &format!("{actor}/fail")), server.status_of("GET", "/readyz")), (409, 503));
    assert_eq!(server.actor("app.chain.1")["restarts"], 2);

    server.call("POST", &format!("{actor}/restart"), "");
    server.wait_committed(1);
    server.call("POST", &format!("{actor}/fail"), "");
    wait_for("a fresh budget", || server.actor("app.chain.1")["restarts"] == 3);
}

#[test]
fn one_state_has_one_server_and_one_output_has_one_state() {
    let site = Site::new(COPY);
    let server = site.serve("");
    assert!(site.run_once(1, "").contains("another server is using the state"));
    assert!(site.run_once(1, "--state other").contains("another state of this app"));
    server.stop();
    site.edit("name: app", "name: renamed");
    assert!(site.run_once(1, "").contains("the app `app`"));
}

#[test]
fn state_far_beyond_its_budget_gives_the_same_bytes_through_aborts() {
    let work = Workload::new(6, 15_000);
    let site = Workload::site();
    // So that the keys of a whole hour share a cell, and are enough to be sealed into pages.
    site.edit("    by: [imsi]\n    count: ${groups}", "    by: [same]");
    site.edit("charge: rate * seconds", "charge: rate * seconds, same: 0");
    site.edit("key: [imsi, id, at]", "key: [same, imsi, id, at]");
    let roomy = Workload::site();
    roomy.write("app.yaml", site.read("app.yaml"));
    work.deliver(&roomy, ..);
    roomy.run_once(0, "--flush");
    site.edit("supervision:", "state: { memory: 1MiB }\nsupervision:");
    work.deliver(&site, ..);
    for point in ["write_ahead.after=abort@60", "commit.before=abort@2", "commit.after=abort@2"] {
        site.abort_at(&format!("{UNSHARED};{point}"), "");
    }
    site.run_once(0, "--flush");
    work.verify(&site);
    assert!(site.outputs() == roomy.outputs());
    crate::site::expect_status(0, &mut site.command("check app.yaml --state"));
}
