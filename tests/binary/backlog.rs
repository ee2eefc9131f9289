//! A stitch does not close a call while its other half waits in a file.

use crate::cluster::Cluster;
use crate::site::{Site, sorted, wait_for};

const CALLS: &str = "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, at: timestamp] }
context:
  steps:
    - { name: calls, stitch: { key: [id], time: at, values: { parts: count(*) }, complete: parts = 2, timeout: 1h } }
sinks:
  rows: { columns: [id, status] }
";

/// One half of a call in each hour of the day. The first file also has a call that never ends.
fn halves(file: usize) -> String {
    let calls = String::from_iter((0..24).map(|hour| format!("{hour},2026-03-01 {hour:02}:0{file}:00\n")));
    format!("id,at\n{}{calls}", ["99,2026-03-01\n", ""][file])
}

#[track_caller]
fn assert_whole(site: &Site) {
    let calls = (0..24).map(|id| format!("{id},complete")).chain(["99,incomplete".to_owned()]);
    assert_eq!(sorted(site.rows("rows")), sorted(calls));
}

#[track_caller]
fn wait_whole(site: &Site) {
    wait_for("every call", || site.rows("rows").len() >= 25);
    assert_whole(site);
}

fn with_both_files(app: &str) -> Site {
    let site = Site::new(app);
    (0..2).for_each(|file| site.deliver(&format!("{file}.csv"), halves(file)));
    site
}

#[test]
fn in_a_single_run_also_after_a_crash() {
    let [straight, site] = [(); 2].map(|()| with_both_files(CALLS));
    straight.run_once(0, "");
    assert_whole(&straight);
    site.abort_at("commit.after=abort@1", "");
    site.run_once(0, "");
    assert_eq!(site.outputs(), straight.outputs());
}

#[test]
fn in_a_server_however_it_takes_its_files() {
    for option in ["settle: 0s", "settle: 300ms", "settle: 0s, read_only: true", "settle: 0s, growing: true"] {
        let site = with_both_files(&CALLS.replace("settle: 0s", option));
        let _server = site.serve("");
        wait_whole(&site);
    }
}

#[test]
fn while_a_file_is_not_ready() {
    let site = with_both_files(&CALLS.replace("settle: 0s", "pattern: 'csv$', marker: '{name}.done'"));
    site.deliver("0.csv.done", "");
    site.run_once(0, "");
    let server = site.serve("");
    // Each of these takes a further look at the directory.
    for file in 2..5 {
        site.deliver(&format!("{file}.csv"), "id,at\n");
        site.deliver(&format!("{file}.csv.done"), "");
        server.wait_committed(file);
    }
    assert!(site.rows("rows").is_empty());
    site.deliver("1.csv.done", "");
    wait_whole(&site);
}

#[test]
fn where_the_other_half_comes_from_another_source() {
    let other = "  other: { files: { directory: other, settle: 0s }, schema: [id: int, at: timestamp] }\ncontext:";
    let site =
        Site::new(&CALLS.replace("context:", other).replace("name: calls,", "name: calls, from: [drop, other],"));
    // So that this source does not hold the step's time back.
    site.write("other/0.csv", "id,at\n23,2026-03-01 23:01:00\n");
    site.run_once(0, "");
    site.deliver("0.csv", halves(0));
    site.write("other/1.csv", halves(1).replace("23,2026-03-01 23:01:00\n", ""));
    site.run_once(0, "");
    assert_whole(&site);
}

#[test]
fn but_not_for_files_that_came_later() {
    let site = with_both_files(&CALLS.replace("settle: 0s", "pattern: 'csv$', marker: '{name}.done'"));
    (0..2).for_each(|file| site.deliver(&format!("{file}.csv.done"), ""));
    site.deliver("2.csv", "id,at\n");
    let server = site.serve("");
    server.wait_committed(2);
    // Each file is let in only once the next one waits.
    let mut file = 2;
    wait_for("the call that never ends", || {
        site.deliver(&format!("{}.csv", file + 1), "id,at\n");
        site.deliver(&format!("{file}.csv.done"), "");
        file += 1;
        server.wait_committed(file);
        site.rows("rows").len() == 25
    });
    assert_whole(&site);
}

#[test]
fn where_another_app_reads_the_files() {
    let files = "files: { directory: in, settle: 0s }";
    let site = with_both_files(&CALLS.replace(files, "import: { stream: halves }"));
    site.write(
        "reader.yaml",
        "name: reader
output: { directory: read }
sources:
  drop: { files: { directory: in, pattern: 'csv$', marker: '{name}.done' }, schema: [id: int, at: timestamp] }
sinks:
  halves: { export: { stream: halves } }
",
    );
    site.deliver("0.csv.done", "");
    let server = site.serve("reader.yaml --state state");
    server.wait_read(25);
    assert!(site.rows("rows").is_empty());
    site.deliver("1.csv.done", "");
    wait_whole(&site);
}

#[test]
fn in_a_cluster() {
    let mut cluster = Cluster::new(Site::new(&CALLS.replace("settle: 0s", "pattern: 'csv$', marker: '{name}.done'")));
    let site = &cluster.site;
    (0..2).for_each(|file| site.deliver(&format!("{file}.csv"), halves(file)));
    site.deliver("0.csv.done", "");
    // So that every files shard brings every keys shard to the end of the day.
    for file in 2..22 {
        let calls = (file * 100..file * 100 + 50).map(|id| format!("{id},2026-03-01 23:30:00\n"));
        site.deliver(&format!("{file}.csv"), format!("id,at\n{}", String::from_iter(calls)));
        site.deliver(&format!("{file}.csv.done"), "");
    }
    cluster.start_all(&["a", "b"]);
    cluster.any().wait_read(25 + 20 * 50);
    assert!(cluster.site.rows("rows").is_empty());
    cluster.site.deliver("1.csv.done", "");
    wait_whole(&cluster.site);
}
