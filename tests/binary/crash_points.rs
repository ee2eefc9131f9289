//! The server is aborted on each side of each durable step, and must still give the bytes of an undisturbed run.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use crate::site::Site;
use crate::workload::Workload;

const RUN: &str = "run app.yaml --once --flush";

/// With a duplicate file and a broken one, and with the archive and one table on another file system.
fn site(work: &Workload) -> Site {
    let mut site = Workload::site();
    work.deliver(&site, ..);
    site.deliver("calls_000_again.csv", &work.files[0].1);
    site.deliver("calls_000_broken.csv", "no,such,columns\n1,2,3\n");
    site.put_on_another_file_system("in/archive");
    site.put_on_another_file_system("out/usage");
    site
}

/// All that a run leaves outside the state.
#[derive(Debug, Default, PartialEq)]
struct Seen {
    taken: BTreeMap<String, String>,
    left: Vec<String>,
    books: String,
}

impl Seen {
    /// As a consumer does, so that a file which is published twice would show.
    fn take_outputs(&mut self, site: &Site) {
        for (path, text) in site.outputs() {
            fs::remove_file(site.path(format!("out/{path}"))).unwrap();
            assert!(self.taken.insert(path.clone(), text).is_none(), "{path} was published twice");
        }
    }

    fn finish(mut self, site: &Site) -> Self {
        let ended = site.command(RUN).output().unwrap();
        assert!(matches!(ended.status.code(), Some(0 | 1)), "{ended:?}");
        self.take_outputs(site);
        for directory in ["in", "in/archive", "in/duplicate", "in/failed", "out/.staging", "out/usage"] {
            let entries = fs::read_dir(site.path(directory)).unwrap();
            self.left.extend(entries.map(|entry| format!("{directory}/{:?}", entry.unwrap().file_name())));
        }
        self.left.sort();
        Self { books: site.serve("").books().to_string(), ..self }
    }
}

/// Returns whether the run got as far as the point.
fn abort_at(site: &Site, point: &str, nth: usize) -> bool {
    let status = site.command(RUN).env("MILLRACE_FAIL_POINTS", format!("{point}=abort@{nth}")).output().unwrap().status;
    status.signal() == Some(rustix::process::Signal::ABORT.as_raw())
}

/// Aborts at every pass of every point that a run meets on what `prepare` leaves. Returns the points.
fn abort_everywhere(prepare: impl Fn(&Site) + Sync) -> Vec<String> {
    let work = Workload::new(2, 60);
    let prepared = || {
        let site = site(&work);
        prepare(&site);
        site
    };
    let undisturbed = Seen::default().finish(&site(&work));
    let listing = prepared().command(RUN).env("MILLRACE_FAIL_POINTS", "list").output().unwrap().stderr;
    let mut passes = BTreeMap::<String, usize>::new();
    for point in String::from_utf8_lossy(&listing).lines().filter_map(|line| line.strip_prefix("fail point ")) {
        if point.ends_with(".before") || point.ends_with(".after") {
            *passes.entry(point.to_owned()).or_default() += 1;
        }
    }
    let try_side = |side: &str| {
        for (point, passes) in passes.iter().filter(|(point, _)| point.ends_with(side)) {
            for nth in 1..=*passes {
                let site = prepared();
                let mut seen = Seen::default();
                seen.take_outputs(&site);
                // Units that share a commit pass some points less often.
                assert!(abort_at(&site, point, nth) || nth > 1, "{point} was not reached");
                seen.take_outputs(&site);
                assert_eq!(seen.finish(&site), undisturbed, "after an abort at {point}, pass {nth}");
            }
        }
    };
    std::thread::scope(|threads| {
        threads.spawn(|| try_side(".before"));
        try_side(".after");
    });
    passes.into_keys().filter_map(|point| Some(point.strip_suffix(".after")?.to_owned())).collect()
}

#[test]
fn an_abort_at_any_durable_step_changes_no_byte() {
    let points = abort_everywhere(|_| {});
    let expected = "commit copy create_state declare_steps delete_original finish hold mark rename seal \
                    stamp switch_version sync_directory take_in write_ahead write_rows";
    assert_eq!(points.join(" "), expected);
}

#[test]
fn nor_does_one_during_recovery() {
    let points = abort_everywhere(|site| {
        // One file comes later, so that there is work left however many units have shared the first commit.
        let last = site.path(format!("in/{}", site.names("in").pop().unwrap()));
        fs::rename(&last, site.path("later")).unwrap();
        let unflushed = site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", "rename.after=abort").output();
        assert!(unflushed.unwrap().status.code().is_none());
        fs::rename(site.path("later"), last).unwrap();
        site.write("out/.staging/000000000099.calls", "what no commit names");
    });
    assert!(points.contains(&"clear_staging".to_owned()));
}

#[test]
fn a_commit_whose_answer_is_lost_counts_once() {
    let work = Workload::new(3, 200);
    let site = Workload::site();
    work.deliver(&site, ..);
    let server = site.serve_with_fail_points("commit=error@1");
    server.wait_committed(3);
    assert!(server.log().contains("has lost the answer"));
    assert_eq!(server.app()["records"], work.books);
    server.stop();
    site.run_once(0, "--flush");
    assert!(site.outputs() == work.undisturbed());
}
