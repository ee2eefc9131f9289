//! Poisonous files, stalls, overrides, pauses, and apps side by side.

use crate::site::{COPY, Site, wait_for};
use crate::workload::Workload;

#[test]
fn a_file_that_makes_any_actor_panic_twice_is_set_aside() {
    for point in ["chain", "context", "sink"] {
        let work = Workload::new(4, 300);
        let site = Workload::site();
        work.deliver(&site, ..);
        site.deliver("calls_001_poison.csv", "id,imsi,called,at,seconds\n777777,00001,129,2026-03-09 12:00:00,5\n");
        let server = site.serve_with_fail_points(&format!("{point}=panic:poison"));
        server.wait_committed(4);
        assert_eq!(site.names("in/failed"), ["calls_001_poison.csv"]);
        assert!(server.app()["last_failed_file"].as_str().unwrap().contains(&format!("again app.{point}.")));
        assert_eq!(server.app()["records"], work.books);
        server.stop();
        site.run_once(0, "--flush");
        work.verify(&site);
    }
}

#[test]
fn one_panic_or_any_number_of_drills_blame_no_file() {
    let site = Site::new(COPY);
    (0..40).for_each(|n| site.deliver(&format!("{n:02}.csv"), format!("id,note\n{}", format!("{n},a\n").repeat(2000))));
    let server = site.serve_with_fail_points("sink=panic@2");
    (0..4).for_each(|_| drop(server.call("POST", "/v1/actors/app.sequencer/fail", "")));
    server.wait_committed(40);
    assert_eq!((site.names("in/failed").len(), server.actor("app.sink.rows")["restarts"].as_u64()), (0, Some(1)));
}

#[test]
fn three_poisonous_files_in_a_row_stop_the_app() {
    let site = Site::new(&format!("{COPY}supervision: {{ max_restarts: 100, back_off: {{ longest: 50ms }} }}"));
    for (id, name) in ["1_poison", "2_sound", "3_poison", "4_poison", "5_poison", "6_sound"].iter().enumerate() {
        site.deliver(&format!("{name}.csv"), format!("id,note\n{id},a\n"));
    }
    let server = site.serve_with_fail_points("sink=panic:poison");
    server.wait_state("stopped");
    assert!(server.app()["cause"].as_str().unwrap().contains("3 files in a row"));
    assert_eq!(site.names("in"), ["5_poison.csv", "6_sound.csv"]);
    server.call("POST", "/v1/actors/app.sink.rows/restart", "");
    server.wait_committed(2);
    assert_eq!(site.names("in/failed").len(), 4);
}

#[test]
fn the_watchdog_reports_an_actor_that_hangs_and_none_that_idles() {
    let site = Site::new(&format!("{COPY}supervision: {{ stalled_after: 300ms }}"));
    let server = site.serve_with_fail_points("sink=hang:second");
    site.deliver("first.csv", "id,note\n1,a\n");
    server.wait_committed(1);
    site.deliver("second.csv", "id,note\n2,b\n");
    wait_for("the metrics", || {
        [r#"millrace_actor_stalled{actor="app.sink.rows"}"#, r#"millrace_queue_units{app="app"}"#]
            .map(|series| server.metric(series))
            == [1.0; 2]
    });
    let (status, refusal) = server.request("GET", "/readyz", &[], "");
    assert!(status == 503 && refusal.contains("app.sink.rows"), "{refusal}");
    wait_for("the report", || server.log().contains("app.sink.rows holds work and makes no progress"));
    for idle in ["app.chain.0", "app.chain.1", "app.sink.rejected", "app.sequencer"] {
        assert_eq!(server.actor(idle)["stalled"], false, "{idle}");
    }
}

#[test]
fn overrides_pick_actors_by_name_and_a_stopped_app_leaves_the_others_running() {
    let overrides = "supervision: { overrides: [{ actors: ['*.chain.*', lookup-manager], max_restarts: 0 }] }";
    let site = Site::new(&format!("{COPY}{overrides}"));
    site.write(
        "other.yaml",
        COPY.replace("name: app", "name: other").replace(": in,", ": in2,") + "output: { directory: out2 }",
    );
    let server = site.serve("other.yaml --state state");
    server.call("POST", "/v1/actors/app.sink.rows/fail", "");
    wait_for("a restart", || server.actor("app.sink.rows")["restarts"] == 1);
    for actor in ["app.chain.0", "lookup-manager"] {
        server.call("POST", &format!("/v1/actors/{actor}/fail"), "");
        wait_for(actor, || server.actor(actor)["state"] == "stopped");
    }
    site.write("in2/a.csv", "id,note\n1,a\n");
    wait_for("the other app", || server.get("/v1/apps/other")["files"]["committed"] == 1);
    assert_eq!((server.status_of("POST", "/v1/apps/app/reload"), server.status_of("GET", "/healthz")), (409, 200));
    server.call("POST", "/v1/apps/app/pause", "");
    assert_eq!(server.app()["state"], "stopped");
    server.stop();

    site.edit("*.chain.*", "*.chains.*");
    assert!(site.run_once(2, "").contains("app.yaml:8:39: no actor's name matches `*.chains.*`"));
}

#[test]
fn a_pause_outlasts_the_server_and_shows_the_backlog() {
    let site = Site::new(COPY);
    let server = site.serve("");
    assert_eq!(server.call("POST", "/v1/apps/app/pause", "")["state"], "paused");
    site.deliver("a.csv", "id,note\n1,a\n");
    drop(server);
    assert!(site.run_once(1, "").contains("an operator has paused it"));

    let server = site.serve("");
    let source = r#"{app="app",source="drop"}"#;
    wait_for("the backlog to age", || server.metric(&format!("millrace_backlog_age_seconds{source}")) > 0.5);
    assert_eq!(server.metric(&format!("millrace_backlog_files{source}")), 1.0);
    assert_eq!(server.metric(&format!("millrace_backlog_bytes{source}")), 12.0);
    assert_eq!(server.call("POST", "/v1/apps/app/resume", "")["state"], "running");
    server.wait_committed(1);
    wait_for("the backlog to go", || server.metric(&format!("millrace_backlog_age_seconds{source}")) == 0.0);
}
