//! Measures the waiting input, the missing and silent senders, and the size of the state on disk.
//!
//! It has a thread of its own, because a backlog matters most when ingestion is blocked or stopped. It polls, because
//! only a listing can tell what waits in a directory.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_connectors::api::WaitingFiles;
use millrace_connectors::clock;
use millrace_connectors::fault::Fault;
use millrace_connectors::file_store::REST_PER_SCAN;

use super::{AppResources, RunningApp, waiting_exchange_files};
use crate::observe::{Backlog, SourceBacklog};
use crate::plan::{AppPlan, SourcePlan};
use crate::senders::{self, Senders};
use crate::state_paths;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);

/// Keeps the app's backlog figures up to date until the app is dropped.
pub(crate) fn start(running: &Arc<RunningApp>) -> Result<(), Fault> {
    let running = Arc::downgrade(running);
    let began = clock::now();
    let count = move || {
        while let Some(took) = running.upgrade().map(|running| update(&running, began)) {
            std::thread::sleep((took * REST_PER_SCAN).clamp(SHORTEST_PERIOD, LONGEST_PERIOD));
        }
    };
    std::thread::Builder::new().name("backlog-monitor".into()).spawn(count).map(drop).map_err(Fault::no_thread)
}

/// Measures once, and returns how long that took.
fn update(RunningApp { control, resources, stats }: &RunningApp, began: i64) -> Duration {
    let started = Instant::now();
    let app = control.app();
    let state = resources.lock().path();
    let waiting_files = waiting_files(resources, &app);
    let totals = stats.totals.borrow().clone();
    // The senders are read after the listing, so that a file which has just left the directory is counted here.
    let senders = app
        .sources
        .iter()
        .any(SourcePlan::has_senders)
        .then(|| resources.with_store(|store| senders::load(store).map_err(Fault::from)));
    let state_bytes = bytes_in(&state_paths::app_database(state, &app.name));
    let exchange_files = waiting_exchange_files(&app).map_or(0, |waiting| waiting.len() as u64);
    let mut shown = stats.backlog.lock();
    let source = |(source, waiting): (&SourcePlan, WaitingFiles)| {
        let counted = match senders.as_ref().filter(|_| app.reads_source(source)) {
            Some(Ok(senders)) => arrivals(source, senders, waiting, began),
            Some(Err(_)) => SourceBacklog { waiting, ..shown.sources.get(&source.name).cloned().unwrap_or_default() },
            None => SourceBacklog { waiting, ..SourceBacklog::default() },
        };
        (source.name.clone(), SourceBacklog { down: source.config.down_hosts(&resources.connectors), ..counted })
    };
    *shown =
        Backlog { sources: app.sources.iter().zip(waiting_files).map(source).collect(), exchange_files, state_bytes };
    stats.history.lock().record(totals, &shown);
    started.elapsed()
}

/// Lists what waits for each source.
pub(crate) fn waiting_files(resources: &AppResources, app: &AppPlan) -> Vec<WaitingFiles> {
    let of_source = |source: &SourcePlan| {
        let mut waiting = WaitingFiles::default();
        source.config.visit_waiting_files(app, &resources.connectors, resources, &mut |file| waiting.add(file));
        waiting
    };
    app.sources.iter().map(of_source).collect()
}

/// Adds the gaps and the silent senders. A source or host that has never had a file counts as silent since the server
/// `began`.
fn arrivals(source: &SourcePlan, senders: &Senders, waiting: WaitingFiles, began: i64) -> SourceBacklog {
    // Any waiting file may be from a sender that seems silent, so silence is measured only up to the oldest one.
    let known_until = waiting.ready_since.unwrap_or_else(clock::now);
    let is_silent = |last_file_at: i64| {
        source
            .silent_after
            .is_some_and(|limit| i128::from(known_until - last_file_at) > limit.as_micros().cast_signed())
    };
    let mut counted = SourceBacklog { waiting, ..SourceBacklog::default() };
    let mut unheard =
        if source.sending_hosts().is_empty() { vec![String::new()] } else { source.sending_hosts().to_vec() };
    for (status, last_file_at) in senders::statuses(senders, source) {
        unheard.retain(|name| !name.is_empty() && *name != status.sender);
        counted.silent.extend(is_silent(last_file_at).then(|| status.sender.clone()));
        counted.with_gaps.extend((status.missing_files > 0).then_some(status));
    }
    counted.silent.extend(unheard.into_iter().filter(|_| is_silent(began)));
    counted
}

pub(crate) fn bytes_in(directory: &Path) -> u64 {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}
