//! A Millrace server that may end at any moment, even before its API is up.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};

use crate::site::{Owned, wait_for};

pub(super) struct Millrace {
    pub(super) child: Owned,
    /// The address of the API, which is the same after a restart.
    pub(super) address: String,
    log: PathBuf,
}

impl Millrace {
    pub(super) fn spawn(mut command: Command, port: u16, log: PathBuf) -> Self {
        let address = format!("127.0.0.1:{port}");
        command.args(["--listen", &address]).stderr(File::create(&log).unwrap());
        Self { child: Owned(command.spawn().unwrap()), address, log }
    }

    pub(super) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub(super) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.0.try_wait().unwrap()
    }

    pub(super) fn has_ended(&mut self) -> bool {
        self.exit_status().is_some()
    }

    pub(super) fn is_frozen(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/stat", self.child.0.id())).unwrap().contains(") T ")
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill_process(Pid::from_child(&self.child.0), signal).unwrap();
        }
    }

    /// Repeats `attempt` until it succeeds or the process has ended.
    pub(super) fn try_while_alive(&mut self, what: &str, mut attempt: impl FnMut(&Self) -> bool) {
        wait_for(what, || self.has_ended() || attempt(self));
    }

    /// Sends an order to the API, unless the process ends first.
    pub(super) fn order(&mut self, route: &str) {
        self.try_while_alive(route, |millrace| {
            let request = ureq::post(format!("http://{}{route}", millrace.address));
            request.config().proxy(None).build().send_empty().is_ok()
        });
    }
}

impl Drop for Millrace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Millrace's log:\n{}", self.log());
        }
    }
}
