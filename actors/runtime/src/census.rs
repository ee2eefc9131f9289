//! Counts what waits in the input directories, and what the state takes on disk.
//!
//! It has a thread of its own, because a backlog matters most when ingestion is held up or stopped.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::fault::Fault;
use crate::files::identity::Stat;
use crate::files::inbox::{self, REST_PER_SCAN};
use crate::files::paths;
use crate::pipeline::Standing;
use crate::{App, clock};

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct Census {
    /// By source.
    pub(crate) backlogs: BTreeMap<String, Backlog>,
    pub(crate) state_bytes: u64,
    pub(crate) lookup_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    /// When the oldest file last changed, in microseconds since the epoch.
    pub(crate) since: Option<i64>,
}

impl Backlog {
    pub(crate) fn age(&self) -> Duration {
        self.since.map(clock::since).unwrap_or_default()
    }
}

/// Keeps the app's census up to date for as long as the app is there.
pub(crate) fn start(standing: &Arc<Standing>, state: &Path) -> Result<(), Fault> {
    let (standing, state): (Weak<Standing>, PathBuf) = (Arc::downgrade(standing), state.to_owned());
    let count = move || {
        while let Some(app) = standing.upgrade().map(|standing| standing.app()) {
            let (started, census) = (Instant::now(), take(&app, &state));
            standing.upgrade().inspect(|standing| *standing.census.lock() = census);
            std::thread::sleep((started.elapsed() * REST_PER_SCAN).clamp(SHORTEST_PERIOD, LONGEST_PERIOD));
        }
    };
    std::thread::Builder::new().spawn(count).map(drop).map_err(Fault::no_thread)
}

fn take(app: &App, state: &Path) -> Census {
    let backlog = |source: usize| {
        let mut backlog = Backlog::default();
        let count = |_, stat: Stat| {
            (backlog.files, backlog.bytes) = (backlog.files + 1, backlog.bytes + stat.size);
            backlog.since = backlog.since.into_iter().chain([(stat.changed_at / 1000) as i64]).min();
        };
        // A directory that cannot be listed pauses the app, which says why.
        let _ = inbox::list(&app.sources[source].directory, app.wanted_by(source), count);
        (app.sources[source].name.clone(), backlog)
    };
    Census {
        backlogs: (0..app.sources.len()).map(backlog).collect(),
        state_bytes: bytes_in(&paths::app_database(state, &app.name)),
        lookup_bytes: bytes_in(&paths::lookup_database(state)),
    }
}

fn bytes_in(directory: &Path) -> u64 {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}
