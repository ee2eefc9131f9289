use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{FileServer, both};
use crate::alerts::Webhook;
use crate::site::{Site, assert_says, gzip, lines, sorted, table, wait_for};
use crate::sockets::app;

fn collector(server: &FileServer, more: &str) -> Site {
    Site::new(&app(&server.source(more), ""))
}

#[test]
fn a_file_is_left_moved_renamed_or_deleted_only_after_its_commit() {
    for server in both() {
        for (number, (after, left, moved)) in [
            ("delete", &[][..], &[][..]),
            ("{ move: done }", &[], &["a b é.csv"]),
            ("{ rename: '{name}.done' }", &["a b é.csv.done"], &["a b é.csv"]),
            ("leave", &["a b é.csv", "a b é.csv.done"], &["a b é.csv"]),
        ]
        .into_iter()
        .enumerate()
        {
            let site = collector(&server, &format!(r"settle: 0s, pattern: '\.csv$', after: {after}"));
            server.put("a b é.csv", table(0..number as u64 + 1));
            let before = server.names("");
            site.expect(0, "check app.yaml --connect");
            assert_eq!(server.names(""), before);
            site.abort_at("commit.before=abort", "");
            assert!(server.names("").contains(&"a b é.csv".into()), "{after}");
            site.run_once(0, "");
            site.run_once(0, "");
            assert_eq!(site.rows("rows"), lines(0..number as u64 + 1), "{after}");
            assert_eq!(Vec::from_iter(server.names("").into_iter().filter(|name| name != "done")), left, "{after}");
            assert_eq!(server.names("done"), moved, "{after}");
        }
    }
}

#[test]
fn a_file_waits_for_its_marker_and_folders_and_compression_are_read() {
    for server in both() {
        let site = collector(&server, "marker: '{name}.ok', recursive: true, after: delete");
        server.put("a.csv", table(0..2));
        server.put("north/b.csv.gz", gzip(table(2..4)));
        server.put("north/b.csv.gz.ok", "");
        site.run_once(0, "");
        assert_eq!((site.rows("rows"), server.names("north")), (lines(2..4), vec![]));
        server.put("a.csv.ok", "");
        site.run_once(0, "");
        assert_eq!(sorted(site.rows("rows")), lines(0..4));
    }
}

#[test]
fn a_file_that_is_left_and_grows_counts_each_record_once() {
    let server = FileServer::sftp("");
    let site = collector(&server, "settle: 0s");
    server.put("a.csv", table(0..2));
    site.run_once(0, "");
    server.put("a.csv", table(0..5));
    site.command("run app.yaml --once").output().unwrap();
    let rows = site.rows("rows");
    assert!(rows == lines(0..5) || rows == lines(0..2) && site.outcomes("")[1].contains("failed"), "{rows:?}");
}

#[test]
fn a_file_that_may_not_be_read_does_not_hold_up_the_others() {
    for server in both() {
        let site = collector(&server, "settle: 0s");
        server.put("a.csv", table(0..1));
        server.put("b.csv", table(1..2));
        let allow =
            |mode| fs::set_permissions(server.site.path("home/drop/a.csv"), Permissions::from_mode(mode)).unwrap();
        allow(0o000);
        assert_says(&site.run_once(1, ""), "a.csv");
        assert_eq!(site.rows("rows"), lines(1..2));
        allow(0o644);
        site.run_once(0, "");
        assert_eq!(sorted(site.rows("rows")), lines(0..2));
    }
}

#[test]
fn each_host_is_a_sender_and_one_that_is_down_stops_no_other() {
    let [north, mut south] = [(); 2].map(|()| FileServer::sftp(""));
    let hosts = [("north", &north), ("south", &south)]
        .map(|(name, it)| format!("{name}: {{ host: '127.0.0.1:{}', {} }}", it.port, it.login()));
    let source = format!(
        "sftp: {{ hosts: {{ {} }}, directory: drop, settle: 0s, every: 50ms }}, sequence: {{ number: 'left(file.name, 1)' }}",
        hosts.join(", ")
    );
    let webhook = Webhook::new();
    let site = Site::new(&(app(&source, "columns: [id, host: file.host]") + &webhook.section()));
    south.kill();
    south.put("1.csv", table(1..2));
    south.put("3.csv", table(3..4));
    north.put("1.csv", table(11..12));
    north.put("2.csv", table(12..13));
    let server = site.serve("");
    server.wait_committed(2);
    assert_says(&webhook.hear("source_down firing"), "south");
    assert_eq!(server.metric("millrace_source_hosts_down{app=\"app\",source=\"feed\"}"), 1.0);
    south.start();
    wait_for("the other host", || site.rows("rows").len() == 4);
    assert_eq!(sorted(site.rows("rows")), ["1,south", "11,north", "12,north", "3,south"]);
    webhook.hear("source_down resolved");
    assert_says(&webhook.hear("sequence_gap firing"), "feed/south");
}

#[test]
fn a_failed_file_is_listed_until_it_is_mended_and_a_waiting_one_by_its_name() {
    for server in both() {
        let site = collector(&server, "settle: 0s, marker: '{name}.done'");
        [("a.csv", "wrong\n1\n"), ("a.csv.done", ""), ("b.csv", "id,note\n")]
            .iter()
            .for_each(|(name, text)| server.put(name, text));
        let running = site.serve("");
        wait_for("the failure", || running.failed_paths().len() == 1);
        assert_says(&running.failed_paths()[0], "/a.csv");
        wait_for("the waiting file", || running.get("/v1/apps/app/files/waiting?file=b.csv")["files"][0]["bytes"] == 8);
        server.put("a.csv", table(0..2));
        running.wait_committed(1);
        assert!(running.failed_paths().is_empty());
    }
}
