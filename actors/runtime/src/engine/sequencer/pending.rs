//! The sequencer's view of the app's state, which is ahead of the last commit.

use millrace_checkpoint::{AppStore, Sums};
use millrace_connectors::fault::Fault;
use millrace_operators::Router;

use super::revisions::Revisions;
use super::sink_accounts::gathered_sums;
use super::timekeeper::Timekeeper;
use crate::engine::duplicates::RecentFiles;
use crate::engine::exchange;
use crate::meters::Meters;
use crate::numbering::{self, Counters};
use crate::plan::{AppPlan, SinkPlan};
use crate::senders::{self, Senders};
use crate::spool::{self, Gathered};

/// The state as it will be when the units in flight have committed.
pub(in crate::engine) struct PendingState {
    pub(super) next_unit: u64,
    pub(super) routers: Vec<Router>,
    pub(super) timekeeper: Timekeeper,
    /// These four have one entry for each sink.
    pub(super) numberings: Vec<Counters>,
    pub(super) gathered: Vec<Option<Gathered>>,
    pub(super) gathered_sums: Vec<Sums>,
    pub(super) totals: Vec<spool::PartitionTotals>,
    pub(super) senders: Senders,
    pub(in crate::engine) meters: Meters,
    pub(super) revisions: Revisions,
    pub(super) exchange_files: exchange::SentFiles,
    pub(super) recent: RecentFiles,
}

impl PendingState {
    pub(in crate::engine) fn load(app: &AppPlan, store: &AppStore) -> Result<Self, Fault> {
        let steps = app.graph.stateful_steps().iter();
        let expected = exchange::expected_senders(app);
        let gathered = |sink: &SinkPlan| spool::committed(store, &sink.name).map(|spool| Some(spool?.gathered));
        let mut timekeeper = Timekeeper::new(app);
        let routers = steps.map(|step| Router::open(step.clone(), &expected, store, timekeeper.began_at));
        let mut routers = routers.collect::<Result<Vec<_>, _>>()?;
        timekeeper.advance(&mut routers, None, true);
        let gathered = app.sinks.iter().map(gathered).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            next_unit: store.next_unit()?,
            routers,
            timekeeper,
            numberings: numbering::load(&app.sinks, store)?,
            gathered_sums: gathered_sums(app, store, &gathered)?,
            gathered,
            totals: app.sinks.iter().map(|sink| spool::totals(app, store, sink)).collect::<Result<_, _>>()?,
            senders: senders::load(store)?,
            meters: Meters::load(store)?,
            revisions: Revisions::load(store)?,
            exchange_files: exchange::SentFiles::load(app, store)?,
            recent: RecentFiles::default(),
        })
    }
}
