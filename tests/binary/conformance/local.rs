//! Fixtures for the connectors that need no network: files, the beacon, and streams between apps.

use std::ops::Range;
use std::process::Command;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{Fixture, Millrace, Outage, sink_site};
use crate::site::{Site, wait_for};

/// The peer is the input or the output directory. While it is down, a plain file has its name.
pub(super) struct Files {
    site: Site,
    directory: &'static str,
}

impl Files {
    pub(super) fn with_peer(directory: &'static str) -> Self {
        let site = sink_site("");
        site.write("swapped", "");
        Self { site, directory }
    }

    fn swap_directory(&self) {
        let directory = self.site.path(self.directory);
        renameat_with(CWD, directory, CWD, self.site.path("swapped"), RenameFlags::EXCHANGE).unwrap();
    }
}

impl Fixture for Files {
    fn site(&self) -> &Site {
        &self.site
    }

    fn outage(&self) -> Outage {
        Outage::Reported
    }

    fn kill_peer(&mut self, _: &mut Millrace) {
        self.swap_directory();
    }

    fn restart_peer(&mut self, _: &mut Millrace) {
        self.swap_directory();
    }
}

pub(super) struct Beacon(Site);

impl Beacon {
    pub(super) fn new() -> Self {
        Self(Site::new(
            "name: app
sources:
  feed: { beacon: { count: 1 } }
sinks:
  rows: { columns: [id: number, note: \"'n' || CAST(number AS text)\"] }
",
        ))
    }
}

impl Fixture for Beacon {
    fn site(&self) -> &Site {
        &self.0
    }

    /// A beacon numbers its own records, so this raises its count.
    fn feed(&mut self, millrace: &mut Millrace, ids: Range<u64>) {
        let old_count = (ids.start - 1).max(1);
        self.0.edit(&format!("count: {old_count} "), &format!("count: {} ", ids.end - 1));
        millrace.order("/v1/apps/app/reload");
    }

    fn outage(&self) -> Outage {
        Outage::Impossible
    }
}

/// The app `app` exports a stream, and `importer` writes it to files. The peer is one of the two apps.
pub(super) struct TwoApps {
    site: Site,
    peer: &'static str,
    /// Sends the order that makes the peer panic. It is a thread, because a frozen server does not answer.
    drill: Option<std::thread::JoinHandle<()>>,
}

impl TwoApps {
    pub(super) fn with_peer(peer: &'static str) -> Self {
        let site = sink_site("export: { stream: calls }");
        let importer = "name: importer
output: { directory: imported }
sources:
  calls: { import: { stream: calls }, schema: [id: int, note: text] }
sinks:
  rows: { directory: out/imported }
";
        site.write("importer.yaml", importer);
        Self { site, peer, drill: None }
    }
}

impl Fixture for TwoApps {
    fn site(&self) -> &Site {
        &self.site
    }

    fn prepare(&mut self, command: &mut Command) {
        command.args(["importer.yaml", "--state", "state"]);
    }

    fn arrived(&mut self) -> Vec<String> {
        self.site.rows("imported")
    }

    fn outage(&self) -> Outage {
        Outage::Reported
    }

    /// Both apps share a process, so the peer dies of a panic. Its supervisor restarts it.
    fn kill_peer(&mut self, millrace: &mut Millrace) {
        let url = format!("http://{}/v1/actors/{}.sequencer/fail", millrace.address, self.peer);
        let order = move || ureq::post(&url).config().proxy(None).build().send_empty().is_ok();
        self.drill = Some(std::thread::spawn(move || wait_for("the drill", &order)));
    }

    fn restart_peer(&mut self, _: &mut Millrace) {
        self.drill.take().unwrap().join().unwrap();
    }
}
