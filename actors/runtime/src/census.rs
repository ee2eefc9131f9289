//! Counts what waits in the input directories, what has not come, and what the state takes on disk.
//!
//! It has a thread of its own, because a backlog matters most when ingestion is held up or stopped.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::app::{Handling, Source};
use crate::fault::Fault;
use crate::files::inbox::REST_PER_SCAN;
use crate::files::{listing, paths};
use crate::pipeline::{Standing, waiting_handovers};
use crate::senders::{self, SenderStatus, Senders};
use crate::{App, clock};

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct Census {
    pub(crate) sources: BTreeMap<String, SourceCensus>,
    pub(crate) handovers: u64,
    pub(crate) state_bytes: u64,
}

#[derive(Clone, Default)]
pub(crate) struct SourceCensus {
    pub(crate) backlog: Backlog,
    /// The senders whose numbers have a gap.
    pub(crate) lacking: Vec<SenderStatus>,
    /// The names of those that have sent nothing for too long. The source as a whole has an empty one.
    pub(crate) silent: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    /// When the oldest file last changed, in microseconds since the epoch.
    pub(crate) since: Option<i64>,
    /// The same, of the whole files that lack nothing but their turn.
    ready_since: Option<i64>,
}

impl Backlog {
    pub(crate) fn age(&self) -> Duration {
        self.since.map(clock::since).unwrap_or_default()
    }
}

/// Keeps the app's census up to date for as long as the app is there.
pub(crate) fn start(standing: &Arc<Standing>) -> Result<(), Fault> {
    let (standing, began): (Weak<Standing>, i64) = (Arc::downgrade(standing), clock::now());
    let count = move || {
        while let Some(took) = standing.upgrade().map(|standing| update(&standing, began)) {
            std::thread::sleep((took * REST_PER_SCAN).clamp(SHORTEST_PERIOD, LONGEST_PERIOD));
        }
    };
    std::thread::Builder::new().spawn(count).map(drop).map_err(Fault::no_thread)
}

/// Returns how long that took.
fn update(standing: &Standing, began: i64) -> Duration {
    let started = Instant::now();
    let app = standing.app();
    let state = standing.state();
    let backlogs = backlogs(standing, &app);
    let totals = standing.totals.lock().clone();
    // After the listing, so that a file which has just left is among those heard of.
    let senders =
        app.sources.iter().any(Source::has_senders).then(|| standing.with_store(|_, store| Ok(senders::load(store)?)));
    let state_bytes = bytes_in(&paths::app_database(state, &app.name));
    let handovers = waiting_handovers(&app).map_or(0, |waiting| waiting.len() as u64);
    let mut census = standing.census.lock();
    let source = |(source, backlog): (&Source, Backlog)| {
        let counted = match senders.as_ref().filter(|_| app.reads(source)) {
            Some(Ok(senders)) => arrivals(source, senders, backlog, began),
            Some(Err(_)) => SourceCensus { backlog, ..census.sources.get(&source.name).cloned().unwrap_or_default() },
            None => SourceCensus { backlog, ..SourceCensus::default() },
        };
        (source.name.clone(), counted)
    };
    *census = Census { sources: app.sources.iter().zip(backlogs).map(source).collect(), handovers, state_bytes };
    standing.history.lock().note(totals, &census);
    started.elapsed()
}

/// Of each source.
pub(crate) fn backlogs(standing: &Standing, app: &App) -> Vec<Backlog> {
    (0..app.sources.len()).map(|source| backlog(standing, app, source)).collect()
}

fn backlog(standing: &Standing, app: &App, position: usize) -> Backlog {
    let mut backlog = Backlog::default();
    let source = &app.sources[position];
    // A directory that cannot be listed pauses the app, which says why.
    let _ = listing::list(app, position, standing.state(), |file| {
        let has_taken = |_: &App, store: &_| standing.has_taken(source, file.directory, file.name, file.stat(), store);
        if source.intake.handling == Handling::Move || !standing.with_store(has_taken)? {
            backlog.files += 1;
            backlog.bytes += file.stat().size;
            let changed_at = Some((file.stat().changed_at / 1000) as i64);
            let is_ready = source.intake.handling != Handling::Growing
                && !source.lacks_marker(&file.directory.path.join(file.name));
            backlog.since = backlog.since.into_iter().chain(changed_at).min();
            backlog.ready_since = backlog.ready_since.into_iter().chain(changed_at.filter(|_| is_ready)).min();
        }
        Ok(())
    });
    backlog
}

/// A source that has never sent anything has been silent since the server `began`.
fn arrivals(source: &Source, senders: &Senders, backlog: Backlog, began: i64) -> SourceCensus {
    // Any file that waits may be from the sender in question.
    let known_until = backlog.ready_since.unwrap_or_else(clock::now);
    let is_silent = |heard_at: i64| {
        source.silent_after.is_some_and(|limit| i128::from(known_until - heard_at) > limit.as_micros().cast_signed())
    };
    let mut census = SourceCensus { backlog, ..SourceCensus::default() };
    let mut has_heard = false;
    for (status, heard_at) in senders::statuses(senders, source) {
        has_heard = true;
        census.silent.extend(is_silent(heard_at).then(|| status.sender.clone()));
        census.lacking.extend((status.missing_files > 0).then_some(status));
    }
    census.silent.extend((!has_heard && is_silent(began)).then(String::new));
    census
}

pub(crate) fn bytes_in(directory: &Path) -> u64 {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}
