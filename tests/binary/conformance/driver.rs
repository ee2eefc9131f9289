//! The crashes and outages that every connector goes through.
//!
//! The driver lets Millrace list the fail points that it passes, so a new point is covered without a change here.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::Signal;

use super::process::Millrace;
use super::{Fixture, Guarantee, Outage, Role};
use crate::site::{free_port, lines, wait_for};

const BATCH_RECORDS: u64 = 3;
const AROUND_THE_COMMIT: [&str; 2] = ["commit.before", "commit.after"];
/// These steps only sync, so a kill beside them is the same as a kill at the neighbouring point.
const SYNC_STEPS: [&str; 2] = ["seal.", "sync_directory."];
/// Some fixtures start a process or open a connection each time that they look for records.
const REST_BETWEEN_LOOKS: Duration = Duration::from_millis(25);

/// How often a run has passed each fail point.
type Passes = BTreeMap<String, usize>;

pub(super) fn verify(connector: &str, role: Role, guarantee: Guarantee, fixture: &mut dyn Fixture) {
    let app = fixture.site().read("app.yaml");
    fixture.site().write("app.yaml", app + "\nsupervision: { back_off: { longest: 200ms } }\n");
    let mut driver = Driver { fixture, role, guarantee, port: free_port(), next_id: 1 };
    // The first run creates the state, so it passes points that no later run does.
    driver.run_undisturbed();
    let usual = driver.run_undisturbed();
    assert!(AROUND_THE_COMMIT.iter().all(|point| usual.contains_key(*point)), "{usual:?}");

    driver.kill_millrace_at_each(&usual);
    driver.kill_millrace_during_recovery(&usual);
    if driver.fixture.outage() != Outage::Impossible {
        // A connector's own points, such as `postgres.before`, lie around its requests to the peer.
        let mut points = Vec::from_iter(usual.keys().map(String::as_str).filter(|point| point.starts_with(connector)));
        if points.is_empty() {
            points.push("commit.before");
        }
        points.into_iter().for_each(|point| driver.kill_peer_at(point));
    }
}

struct Driver<'a> {
    fixture: &'a mut dyn Fixture,
    role: Role,
    guarantee: Guarantee,
    port: u16,
    /// All ids from 1 up to this one have been fed.
    next_id: u64,
}

impl Driver<'_> {
    fn kill_millrace_at_each(&mut self, passes: &Passes) {
        for (point, count) in passes {
            self.crash_at_first_pass(point);
            self.run_undisturbed();
            // How often a point is passed depends on timing, so a later pass may not come.
            for pass in 2..=*count {
                self.crash_at(point, pass);
                self.run_undisturbed();
            }
        }
    }

    /// Kills Millrace a second time, at each point that only a recovery passes.
    fn kill_millrace_during_recovery(&mut self, usual: &Passes) {
        for first_point in AROUND_THE_COMMIT {
            self.crash_at_first_pass(first_point);
            let recovery = self.run_undisturbed();
            for second_point in recovery.keys().filter(|point| !usual.contains_key(*point)) {
                self.crash_at_first_pass(first_point);
                self.crash_at(second_point, 1);
                self.run_undisturbed();
            }
        }
    }

    fn kill_peer_at(&mut self, point: &str) {
        println!("killing the peer at {point}");
        let mut millrace = self.start(&format!("{point}=freeze@1"));
        self.feed(&mut millrace);
        wait_for(point, || millrace.is_frozen());
        let logged_before = millrace.log().len();
        self.fixture.kill_peer(&mut millrace);
        millrace.signal(Signal::CONT);
        if self.role == Role::Sink {
            self.feed(&mut millrace);
        }
        match self.fixture.outage() {
            Outage::Impossible | Outage::Silent => {}
            Outage::Reported => wait_for("a warning of the outage", || {
                let log = millrace.log();
                ["WARN", "ERROR"].iter().any(|level| log[logged_before..].contains(level))
            }),
            Outage::NeedsRestart => {
                self.stop(&mut millrace);
                millrace = self.start("");
            }
        }
        self.fixture.restart_peer(&mut millrace);
        self.catch_up_and_check(&mut millrace);
    }

    fn crash_at_first_pass(&mut self, point: &str) {
        wait_for(point, || self.crash_at(point, 1));
    }

    /// Feeds a batch to a server that aborts at this pass of the point. Returns whether it got that far.
    fn crash_at(&mut self, point: &str, pass: usize) -> bool {
        println!("killing Millrace at {point}, pass {pass}");
        let mut millrace = self.start(&format!("{point}=abort@{pass}"));
        let batch = self.feed(&mut millrace);
        self.wait_for_records(&mut millrace, batch);
        self.stop(&mut millrace);
        millrace.exit_status().unwrap().signal() == Some(Signal::ABORT.as_raw())
    }

    fn run_undisturbed(&mut self) -> Passes {
        let mut millrace = self.start("list");
        self.catch_up_and_check(&mut millrace);
        let mut passes = Passes::new();
        for point in millrace.log().lines().filter_map(|line| line.strip_prefix("fail point ")) {
            if !SYNC_STEPS.iter().any(|step| point.starts_with(step)) {
                *passes.entry(point.to_owned()).or_default() += 1;
            }
        }
        passes
    }

    /// Feeds one more batch, which must arrive under any guarantee. Then stops the server and checks all records.
    fn catch_up_and_check(&mut self, millrace: &mut Millrace) {
        let batch = self.feed(millrace);
        let (required, allows_repeats) = match self.guarantee {
            Guarantee::ExactlyOnce => (1..self.next_id, false),
            Guarantee::AtLeastOnce => (1..self.next_id, true),
            Guarantee::AtMostOnce => (batch, false),
        };
        self.wait_for_records(millrace, required.clone());
        self.stop(millrace);
        assert!(millrace.exit_status().unwrap().success(), "Millrace has failed");

        let mut counts = BTreeMap::from_iter(lines(1..self.next_id).into_iter().map(|record| (record, 0)));
        for record in self.fixture.arrived() {
            *counts.get_mut(&record).unwrap_or_else(|| panic!("`{record}` has arrived, but was never fed")) += 1;
        }
        let lost = Vec::from_iter(lines(required).into_iter().filter(|record| counts[record] == 0));
        assert!(lost.is_empty(), "the guarantee is {:?}, but these are lost: {lost:?}", self.guarantee);
        counts.retain(|_, count| *count > 1 && !allows_repeats);
        assert!(counts.is_empty(), "the guarantee is {:?}, but these are repeated: {counts:?}", self.guarantee);
    }

    fn start(&mut self, fail_points: &str) -> Millrace {
        let mut command = self.fixture.site().command("run app.yaml");
        self.fixture.prepare(command.env("MILLRACE_FAIL_POINTS", fail_points));
        Millrace::spawn(command, self.port, self.fixture.site().path("server.log"))
    }

    fn feed(&mut self, millrace: &mut Millrace) -> Range<u64> {
        let batch = self.next_id..self.next_id + BATCH_RECORDS;
        self.next_id = batch.end;
        self.fixture.feed(millrace, batch.clone());
        batch
    }

    /// Also returns when the server has ended.
    fn wait_for_records(&mut self, millrace: &mut Millrace, ids: Range<u64>) {
        let records = lines(ids.clone());
        millrace.try_while_alive(&format!("the records {ids:?}, of which some seem to be lost"), |_| {
            std::thread::sleep(REST_BETWEEN_LOOKS);
            let arrived = self.fixture.arrived();
            records.iter().all(|record| arrived.contains(record))
        });
    }

    fn stop(&mut self, millrace: &mut Millrace) {
        millrace.signal(Signal::TERM);
        wait_for("the server to end", || {
            self.fixture.serve();
            millrace.has_ended()
        });
    }
}
