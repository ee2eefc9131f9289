//! All that gives the keeper loads unasked: changed stores, files, queries and command files.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::StoreError;
use millrace_connectors::fault::Fault;

use super::catalog::Slot;
use super::commands::Commands;
use super::keeper::Keeper;
use super::sources::SourcePlan;
use super::{Catalog, Load, Loaded, LookupError, Pulse};

const WAIT_STEP: Duration = Duration::from_millis(20);

pub struct Feeder {
    pub(super) keeper: Keeper,
    /// One for each segment.
    sources: Vec<SourcePlan>,
    commands: Vec<Commands>,
    has_refitted: bool,
}

impl Feeder {
    /// Puts what storage has into the catalog, and loads nothing.
    pub(super) fn open(state: &Path, catalog: Arc<Catalog>) -> Result<Self, Fault> {
        let keeper = Keeper { catalog, scratch: state.to_owned() };
        keeper.catch_up()?;
        let mut sources = Vec::new();
        let commands = Commands::of(&keeper)?;
        for slot in &keeper.catalog.segments {
            sources.push(SourcePlan::survey(&keeper, slot));
        }
        Ok(Self { keeper, sources, commands, has_refitted: false })
    }

    /// In a cluster only one node has, and none knows before it has joined.
    fn has_sources(&self) -> Option<bool> {
        self.keeper.catalog.shared.as_ref().map_or(Some(true), |shared| shared.has_sources())
    }

    fn is_pending(&self, segment: usize) -> bool {
        let slot = &self.keeper.catalog.segments[segment];
        let is_due = self.sources[segment].is_pending()
            || self.commands.iter().any(|commands| commands.is_pending_for(slot))
            || !self.has_refitted
                && slot.version().is_none()
                && self.keeper.catalog.storage.current(slot.plan.name()) > 0;
        is_due && self.has_sources() != Some(false)
    }

    /// Takes in what other nodes have loaded.
    fn follow(&mut self, asks_etcd: bool) -> Result<(), StoreError> {
        let Catalog { shared: Some(shared), storage, .. } = &*self.keeper.catalog else { return Ok(()) };
        if shared.follow(storage, asks_etcd)? {
            self.has_refitted = false;
            self.keeper.catch_up()?;
        }
        Ok(())
    }

    /// On top of whatever other nodes have loaded until it is made.
    pub(super) fn load(&mut self, load: &Load, pulse: Pulse) -> Result<Vec<Loaded>, LookupError> {
        loop {
            self.follow(true)?;
            match self.keeper.load(load, pulse) {
                Err(LookupError::Storage(StoreError::Preempted)) => {}
                answer => return answer,
            }
        }
    }

    /// At the start: no app is to begin with rows that are known to be old.
    pub(super) fn hold_back(&self) {
        for (at, slot) in self.keeper.catalog.segments.iter().enumerate() {
            let is_pending = self.is_pending(at);
            slot.content.lock().is_held_back = is_pending;
            self.keeper.catalog.changes.send_replace(());
        }
    }

    pub(super) fn look(&mut self, waits_for_queries: bool, pulse: Pulse) -> Result<(), Fault> {
        let looked = self.load_what_is_due(waits_for_queries, pulse);
        // Once the server is told to end, nothing has been decided.
        for (at, slot) in self.keeper.catalog.segments.iter().enumerate().filter(|_| pulse()) {
            let is_pending = looked.is_ok() && self.is_pending(at);
            if !is_pending && std::mem::take(&mut slot.content.lock().is_held_back) {
                self.keeper.catalog.changes.send_replace(());
            }
        }
        looked
    }

    fn load_what_is_due(&mut self, waits_for_queries: bool, pulse: Pulse) -> Result<(), Fault> {
        self.follow(false)?;
        let keeper = &self.keeper;
        if self.has_sources() != Some(true) {
            return Ok(keeper.catalog.storage.collect()?);
        }
        for (source, slot) in self.sources.iter_mut().zip(&keeper.catalog.segments) {
            if !self.has_refitted {
                keeper.refit(slot, pulse)?;
            }
            source.look_at_file(keeper, slot, pulse)?;
            source.look_at_query(keeper, slot, waits_for_queries, pulse)?;
        }
        self.has_refitted = true;
        self.commands.iter_mut().try_for_each(|commands| commands.look(keeper, pulse))?;
        Ok(keeper.catalog.storage.collect()?)
    }

    /// For a run that nobody watches: loads all that is due, and lets no older version stand in for what has failed.
    pub(super) fn finish_loading(&mut self) -> Result<(), Fault> {
        self.look(true, &|| true)?;
        while (0..self.sources.len()).any(|segment| self.is_pending(segment)) {
            std::thread::sleep(WAIT_STEP);
            self.look(false, &|| true)?;
        }
        let of_source = |(source, slot): (&SourcePlan, &Slot)| {
            Some(format!("the segment `{}`: {}", slot.plan.name(), source.failure.as_ref()?))
        };
        let of_sources = self.sources.iter().zip(&self.keeper.catalog.segments).filter_map(of_source);
        let failure = of_sources.chain(self.commands.iter().filter_map(|commands| commands.failure.clone())).next();
        failure.map_or(Ok(()), |failure| Err(Fault::Fatal(failure)))
    }
}
