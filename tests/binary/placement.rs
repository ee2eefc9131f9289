//! Which actors share a thread.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use crate::site::{COPY, Running, Site, assert_says, free_port, wait_for};
use crate::workload::Workload;

const PLACED: &str = "placement:
  colocate:
    - { name: front, members: [app.ingestion.*, app.chain.0] }
    - { members: [app.chain.0, app.sequencer] }
    - { name: back, members: app.sink.* }
  exlocate:
    - { name: chains, members: [app.chain.*] }
";

/// The actors on each thread that has several, as the operating system knows it.
fn shared(server: &Running) -> Vec<String> {
    let mut threads = BTreeMap::<u64, (BTreeSet<String>, Vec<String>)>::new();
    crate::site::wait_for("every actor to run", || {
        server
            .get("/v1/actors")
            .as_array()
            .unwrap()
            .iter()
            .all(|actor| actor["state"] == "running" && actor["thread_id"].is_u64())
    });
    for actor in server.get("/v1/actors").as_array().unwrap() {
        let (names, actors) = threads.entry(actor["thread_id"].as_u64().unwrap()).or_default();
        names.insert(actor["thread"].as_str().unwrap().to_owned());
        actors.push(actor["name"].as_str().unwrap().replace("app.", ""));
    }
    let several = threads.into_values().filter(|(_, actors)| actors.len() > 1);
    BTreeSet::from_iter(
        several.map(|(names, actors)| format!("{} = {}", Vec::from_iter(names).join(" "), actors.join(" "))),
    )
    .into_iter()
    .collect()
}

#[test]
fn groups_decide_the_threads_and_an_overlay_replaces_and_removes_them() {
    let site = Site::new(&format!("{COPY}{PLACED}"));
    assert_eq!(
        shared(&site.serve("")),
        ["app:back = sink.rows sink.rejected", "app:front = ingestion.drop chain.0 sequencer"]
    );

    site.write(
        "overlay.yaml",
        "placement: { colocate: [{ name: front, members: [app.chain.1, app.sink.rows] }, { name: back }] }",
    );
    let server = site.serve("--overlay overlay.yaml");
    let expected = ["app.chain.0 = chain.0 sequencer", "app:front = chain.1 sink.rows"];
    assert_eq!(shared(&server), expected);
    server.call("POST", "/v1/apps/app/reload", "");
    assert_eq!(shared(&server), expected);
}

#[test]
fn contradictions_and_patterns_that_match_nothing_are_mistakes() {
    let site = Site::new(&format!("{COPY}{PLACED}"));
    for (overlay, said) in [
        (
            "placement: { colocate: [members: [app.sequencer, app.chain.1]] }",
            "`chains` keeps `app.chain.0` and `app.chain.1` apart",
        ),
        ("placement: { exlocate: [members: [app.sequencer, app.ingestion.drop]] }", "the `colocate` group `front`"),
        ("placement: { colocate: [members: [app.chian.*]] }", "no actor's name matches `app.chian.*`"),
        ("placement: { colocate: [name: frnt] }", "did you mean `front`?"),
        ("placement: { colocate: [name: back], exlocate: [name: back] }", "already a group called `back`"),
        ("{ app: other, placement: {} }", "unknown app `other`"),
    ] {
        site.write("overlay.yaml", overlay);
        let found = site.expect(2, "check app.yaml --overlay overlay.yaml");
        assert!(found.starts_with("overlay.yaml:1:") && found.contains(said), "{found}");
    }
    site.edit("members: [app.chain.0, app.sequencer]", "members: [app.chain.*]");
    assert_says(&site.run_once(2, ""), "but they share a thread");
}

#[test]
fn a_whole_app_on_one_thread_gives_the_same_bytes_and_survives_a_drill() {
    let work = Workload::new(6, 400);
    let site = Workload::site();
    site.write("app.yaml", site.read("app.yaml") + "\nplacement: { colocate: [members: '*'] }");
    work.deliver(&site, ..3);
    let server = site.serve("");
    server.call("POST", "/v1/actors/app.chain.0/fail", "");
    crate::site::wait_for("the restart", || server.actor("app.chain.0")["restarts"] == 1);
    server.wait_committed(3);
    assert_eq!(server.actor("app.sequencer")["restarts"], 0);
    server.stop();
    work.deliver(&site, 3..);
    site.run_once(0, "--flush");
    assert!(site.outputs() == work.undisturbed());
}

#[test]
fn the_way_to_an_immediate_sink_is_one_thread_unless_the_app_places_its_actors() {
    let site = Site::new(&format!("{COPY}  live: {{ stdout: {{}}, delivery: immediate }}\n"));
    assert_eq!(shared(&site.serve("")), ["app:immediate = ingestion.drop chain.0 chain.1 sequencer sink.live"]);
    site.write("overlay.yaml", "placement: { exlocate: [members: app.chain.*] }");
    assert_eq!(shared(&site.serve("--overlay overlay.yaml")), [""; 0]);
}

#[test]
fn a_connection_is_read_on_that_thread_and_outlasts_its_actors() {
    let port = free_port();
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new(&format!(
        "name: app
sources:
  feed: {{ tcp: {{ listen: {port} }}, format: line, schema: [text: text], cut: {{ age: 10ms }} }}
sinks:
  live: {{ tcp: {{ connect: '{}' }}, format: line, delivery: immediate }}",
        receiver.local_addr().unwrap()
    ));
    let server = site.serve("");
    wait_for("the port", || server.log().contains("listens on tcp"));
    let mut sender = TcpStream::connect(("127.0.0.1", port)).unwrap();
    writeln!(sender, "before").unwrap();
    server.wait_read(1);
    let thread = server.actor("app.chain.0")["thread_id"].clone();
    server.call("POST", "/v1/actors/app.chain.0/fail", "");
    wait_for("the restart", || server.actor("app.chain.0")["restarts"] == 1);
    writeln!(sender, "after").unwrap();
    server.wait_read(2);
    assert_eq!(server.actor("app.chain.0")["thread_id"], thread);
    let tasks = std::fs::read_dir(format!("/proc/{}/task", server.child.0.id())).unwrap();
    assert!(
        !tasks
            .flat_map(|task| std::fs::read_to_string(task?.path().join("comm")))
            .any(|name| name.starts_with("listener."))
    );
    let heard = std::thread::spawn(move || std::io::read_to_string(receiver.accept().unwrap().0).unwrap());
    server.stop();
    assert_eq!(heard.join().unwrap(), "before\nafter\n");
}
