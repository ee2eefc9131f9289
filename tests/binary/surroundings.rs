//! Bad surroundings pause an app with the cause, spend no restart, and clear by themselves.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::site::{COPY, Owned, Running, Site, assert_says, lines, table, wait_for};
use crate::workload::Workload;

/// A real file system of 4 MiB. It is mounted in a namespace of its own, which needs no privileges.
struct SmallDisk {
    root: PathBuf,
    _holder: Owned,
}

impl SmallDisk {
    fn at(site: &Site, directory: &str) -> Self {
        let (mount, script) =
            (site.path("mount"), r#"mount -t tmpfs -o size=4m small "$0" && echo mounted && exec cat"#);
        fs::create_dir(&mount).unwrap();
        let mut unshare = Command::new("unshare");
        unshare.args(["-rm", "sh", "-c", script]).arg(&mount).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = Owned(unshare.spawn().unwrap());
        let said = BufReader::new(holder.0.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "this test needs user namespaces");
        let root = PathBuf::from(format!("/proc/{}/root{}", holder.0.id(), mount.display()));
        fs::create_dir(root.join("data")).unwrap();
        symlink(root.join("data"), site.path(directory)).unwrap();
        Self { root, _holder: holder }
    }

    fn fill(&self) {
        let full = io::copy(&mut io::repeat(0), &mut File::create(self.root.join("ballast")).unwrap());
        assert_eq!(full.unwrap_err().kind(), ErrorKind::StorageFull);
    }

    fn clear(&self) {
        fs::remove_file(self.root.join("ballast")).unwrap();
    }
}

fn ride_out(site: &Site, server: Running, cause: &str, spoil: impl FnOnce(), mend: impl FnOnce()) {
    let work = Workload::new(4, 600);
    work.deliver(site, ..1);
    server.wait_committed(1);
    server.call("POST", "/v1/apps/app/pause", "");
    work.deliver(site, 1..);
    spoil();
    server.request("POST", "/v1/apps/app/resume", &[], "");
    wait_for(cause, || server.app()["cause"].as_str().is_some_and(|found| found.contains(cause)));
    assert_eq!(server.metric(r#"millrace_app_state{app="app",state="paused"}"#), 1.0);
    // So that recovery itself meets the fault, several times.
    wait_for("retries", || server.log().matches("is paused: ").count() >= 3);
    mend();
    server.call("POST", "/v1/apps/app/resume", "");
    server.wait_committed(4);
    server.wait_state("running");
    assert!(server.get("/v1/actors").as_array().unwrap().iter().all(|actor| actor["restarts"] == 0));
    server.stop();
    site.run_once(0, "--flush");
    assert!(site.outputs() == work.undisturbed(), "{cause}");
    assert_eq!(site.names("in/archive").len(), 4);
}

#[test]
fn a_full_disk_is_ridden_out() {
    for directory in ["out", "state", "in/archive"] {
        let site = Workload::site();
        let disk = SmallDisk::at(&site, directory);
        ride_out(&site, site.serve(""), "No space left on device", || disk.fill(), || disk.clear());
    }
}

#[test]
fn a_vanished_directory_is_waited_for() {
    for (directory, cause) in [("in", "cannot list"), ("out", "No such file"), ("state/apps", "is gone")] {
        let site = Workload::site();
        let rename = |from: &str, to: &str| fs::rename(site.path(from), site.path(to)).unwrap();
        ride_out(&site, site.serve(""), cause, || rename(directory, "away"), || rename("away", directory));
    }
}

#[test]
fn a_bare_mount_point_is_not_taken_for_the_output() {
    let site = Workload::site();
    let rename = |from: &str, to: &str| fs::rename(site.path(from), site.path(to)).unwrap();
    let unmount = || {
        rename("out", "away");
        fs::create_dir(site.path("out")).unwrap();
    };
    ride_out(&site, site.serve(""), "is not the directory that holds", unmount, || rename("away", "out"));
}

#[test]
fn a_reload_does_not_make_a_vanished_directory_anew() {
    let site = Site::new(COPY);
    symlink("circle.csv", site.path("in/circle.csv")).unwrap();
    site.run_once(0, "");
    let server = site.serve("");
    fs::rename(site.path("in"), site.path("away")).unwrap();
    server.wait_state("paused");
    server.call("POST", "/v1/apps/app/reload", "");
    assert!(!site.path("in").exists());
}

#[test]
fn a_denied_permission_is_waited_for() {
    for path in ["in/calls_002.csv", "in/archive", "out/calls", "out/.staging"] {
        let site = Workload::site();
        // In a user namespace even root is bound by permissions.
        let server = site.start(site.command_under(&["unshare", "-U"], "run app.yaml"));
        let allow = |mode| fs::set_permissions(site.path(path), Permissions::from_mode(mode)).unwrap();
        ride_out(&site, server, "Permission denied", || allow(0), || allow(0o755));
    }
}

#[test]
fn a_sink_that_has_used_up_its_retries_stops() {
    let site = Site::new(&COPY.replace("rows: {}", "rows: { retry: { max: 2 } }"));
    let server = site.serve("");
    site.write("out/rows", "a file where the table's directory belongs");
    site.deliver("a.csv", "id,note\n1,a\n");
    server.wait_state("stopped");
    let sink = server.actor("app.sink.rows");
    assert!(sink["state"] == "stopped" && sink["restarts"] == 0, "{sink}");

    fs::remove_file(site.path("out/rows")).unwrap();
    server.call("POST", "/v1/actors/app.sink.rows/restart", "");
    server.wait_caught_up();
    assert_eq!(site.rows("rows"), ["1,a"]);
}

#[test]
fn committed_output_is_not_given_up_without_an_operators_word() {
    let site = Site::new(COPY);
    site.deliver("a.csv", "id,note\n1,a\n");
    site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", "commit.after=abort").output().unwrap();
    fs::rename(site.path("out"), site.path("away")).unwrap();
    assert!(site.run_once(1, "").contains("committed output of unit 1"));
    fs::create_dir(site.path("out/.staging")).unwrap();
    site.write("out/.staging/lost", "");
    site.run_once(0, "");
    assert_eq!(site.names("in/archive"), ["a.csv"]);
}

#[test]
fn a_copy_to_the_archive_keeps_its_time_and_overwrites_nothing() {
    let mut site = Site::new(&COPY.replace("settle: 0s", "settle: 0s, archive: kept"));
    site.put_on_another_file_system("kept");
    let modified = |path: &str| Path::metadata(&site.path(path)).unwrap().modified().unwrap();
    for (text, archived) in [("id,note\n1,a\n", "kept/a.csv"), ("id,note\n2,b\n", "kept/000000000002_a.csv")] {
        site.deliver("a.csv", text);
        let written = modified("in/a.csv");
        site.run_once(0, "");
        assert_eq!((site.read(archived).as_str(), modified(archived)), (text, written));
    }
    site.edit("archive: kept", "archive: ./in");
    assert!(site.run_once(2, "").contains("archived files would be taken again"));
}

#[test]
fn a_file_that_replaces_one_on_its_way_to_the_archive_is_read() {
    // On its way to another file system it has another name, so its sender cannot overwrite it there.
    let both = vec![table(3..6), table(0..3)];
    for (point, is_far, archived) in [
        ("take_in.before=freeze@1", false, vec![table(3..6)]),
        ("take_in.before=freeze@2", true, vec![table(3..6)]),
        ("copy.before=freeze@1", true, both.clone()),
        ("copy.after=freeze@1", true, both.clone()),
        ("delete_original.before=freeze@1", true, both),
    ] {
        let mut site = Site::new(COPY);
        if is_far {
            site.put_on_another_file_system("in/archive");
        }
        let server = site.serve_with_fail_points(point);
        site.deliver("a.csv", table(0..3));
        server.wait_frozen();
        site.deliver("a.csv", table(3..6));
        server.signal(Signal::CONT);
        wait_for(point, || site.rows("rows") == lines(0..6) && site.names("in").is_empty());
        server.stop();
        let texts = site.names("in/archive").into_iter().map(|name| site.read(&format!("in/archive/{name}")));
        assert_eq!(Vec::from_iter(texts), archived, "{point}");
    }
}

#[test]
fn it_is_also_read_after_a_crash_and_where_its_sender_has_removed_its_directory() {
    let site = Site::new(&COPY.replace("settle: 0s", "settle: 0s, recursive: true"));
    let mut server = site.serve_with_fail_points("take_in.before=freeze;take_in.after=abort");
    site.write("north/a.csv", table(0..3));
    fs::rename(site.path("north"), site.path("in/north")).unwrap();
    server.wait_frozen();
    site.write("in/north/a.csv", table(3..16));
    server.signal(Signal::CONT);
    assert_eq!(server.child.0.wait().unwrap().code(), None);
    fs::remove_dir(site.path("in/north")).unwrap();

    assert_says(&site.run_once(0, ""), "the new file is back");
    assert_eq!((site.rows("rows"), site.read("in/archive/north/a.csv")), (lines(0..16), table(3..16)));
}
