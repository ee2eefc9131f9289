//! Brings the output and the input in line with the last commit, before a generation begins.

use std::fs;
use std::sync::Arc;

use millrace_checkpoint::{AppStore, LedgerEntry};
use millrace_connectors::api::{Heartbeat, Resources};
use millrace_connectors::connector_state;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::logbook;
use millrace_connectors::paths::{self};
use millrace_connectors::publishing::staging;
use millrace_connectors::publishing::staging::{OutputLock, Stamp};
use millrace_connectors::publishing::{Committers, superseded};

use super::archiver::archive;
use super::outbox::Outbox;
use super::publisher::Publication;
use crate::plan::AppPlan;
use crate::supervisor::no_heartbeat;
use crate::{spool, state};

/// Refuses an output directory that is not the one with the committed files. With the stamp on a new one, the history
/// would take them for consumed. A new directory is accepted only at the server's start. One that appears later is
/// most likely the empty mount point of a disk that has gone.
fn claim_output(app: &AppPlan, store: &AppStore, unfinished: &[Arc<LedgerEntry>], is_start: bool) -> Result<(), Fault> {
    let marked = staging::marked_unit(&app.workplace)?;
    if !state::check_output(app, store, marked)? {
        let output = app.workplace.display();
        let waiver = paths::waiver(&app.workplace);
        if app.history.is_some() && !waiver.exists() && millrace_history::has_output_files(store.database())? {
            return Err(Fault::Retryable(format!(
                "{output} is not the directory that holds this app's output. Put that one back, or mount it. If it is \
                 lost, the history still has its files and gathered rows: stop the server, move the state away, and \
                 run `millrace restore`. To go on without them instead, create the file {}",
                waiver.display(),
            )));
        }
        let held = match unfinished.iter().find(|entry| !entry.outputs.is_empty()) {
            Some(entry) => Some(format!("the committed output of unit {}", entry.unit)),
            None => (!is_start).then(|| "this app's output".to_owned()),
        };
        if let Some(held) = held.filter(|_| !waiver.exists()) {
            fs::metadata(&app.workplace).doing("look at", &app.workplace)?;
            return Err(Fault::Retryable(format!(
                "{output} is not the directory that holds {held}. Put that one back; \
                 or, if it is lost for good, create the file {} to go on without it",
                waiver.display(),
            )));
        }
        Stamp::new(&app.name, store.id()?).put_on(&app.workplace)?;
    }
    if let Some(marked) = marked.filter(|_| app.shard().is_none()) {
        logbook::catch_up(&app.workplace, marked, store)?;
    }
    staging::move_mark(&app.workplace, marked, store.next_unit()? - 1)
}

/// All that a recovery works on.
#[derive(Clone, Copy)]
pub(super) struct Recovery<'a> {
    pub(super) app: &'a AppPlan,
    pub(super) store: &'a AppStore,
    pub(super) connectors: &'a Resources,
    pub(super) committers: &'a Committers,
    /// Whether no generation of this server has begun yet.
    pub(super) is_start: bool,
    /// Whether the app may go on while a destination is down.
    pub(super) can_lag: bool,
}

impl Recovery<'_> {
    /// Publishes what has committed, archives its input, and deletes what no commit names. It tries every destination,
    /// also one that has nothing waiting. The outbox that it returns has what could not be published, and why.
    pub(super) fn run(self, heartbeat: &Heartbeat) -> Result<Outbox, Fault> {
        let Self { app, store, committers, .. } = self;
        // The last run may have ended between a commit and its shipping. Nothing of that commit may leave before.
        store.database().ship()?;
        store.finish_correction(&**heartbeat)?;
        let unfinished = Vec::from_iter(store.unfinished()?.into_iter().map(Arc::new));
        claim_output(app, store, &unfinished, self.is_start)?;
        self.connectors.of_app::<OutputLock>().renew(&app.workplace);
        let outbox = Outbox::new(app, store.next_unit()? - 1, self.can_lag);
        outbox.add(app, &unfinished);
        committers.adopt(app);
        self.publish_side_by_side(&outbox, heartbeat)?;
        let archived_until = store.note(connector_state::ARCHIVED_UNTIL)?.unwrap_or(0);
        archive(app, store, &outbox, &unfinished, archived_until)?;
        if unfinished.iter().any(|entry| !entry.given_up.is_empty()) {
            superseded::forget_expired(store)?;
        }
        store.discard_uncommitted()?;
        spool::recover(app, store)?;
        staging::clear(&app.workplace, |unit| outbox.is_unfinished(unit))?;
        // The history must learn which files were cut, before they grow again.
        store.database().ship()?;
        Ok(outbox)
    }

    /// Each sink has a thread, so that a destination which does not answer holds back no other.
    fn publish_side_by_side(self, outbox: &Outbox, heartbeat: &Heartbeat) -> Result<(), Fault> {
        let Self { app, store, connectors, committers, .. } = self;
        let publish = move |queue| loop {
            Publication { app, store, connectors, committers, outbox, queue }.attempt(true, heartbeat)?;
            if outbox.failure(queue).is_some() || outbox.due(queue).entries.is_empty() {
                return Ok(());
            }
        };
        std::thread::scope(|scope| {
            let start =
                |queue| std::thread::Builder::new().name("recovery".into()).spawn_scoped(scope, move || publish(queue));
            let threads = Vec::from_iter((0..=app.sinks.len()).map(start));
            threads.into_iter().try_for_each(|thread| {
                thread.map_err(Fault::no_thread)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }
}

/// Finishes every committed unit of a state that no app is running on, or says why it cannot.
pub fn finish_committed(app: &AppPlan, store: &AppStore, connectors: &Resources) -> Result<(), Fault> {
    let recovery =
        Recovery { app, store, connectors, committers: &Committers::default(), is_start: true, can_lag: false };
    recovery.run(&no_heartbeat())?.cause_to_pause().map_or(Ok(()), Err)
}
