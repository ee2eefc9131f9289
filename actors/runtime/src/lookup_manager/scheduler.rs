//! Starts the loads that no request asks for: reindexing after an edit, the segments' own files and queries, and
//! command files.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::StoreError;
use millrace_connectors::fault::Fault;

use super::catalog::SegmentSlot;
use super::commands::CommandDirectory;
use super::loader::SegmentLoader;
use super::sources::SourcePoller;
use super::{Catalog, KeepGoing, Load, Loaded, LookupError};

/// How often a file that has not settled yet is checked. Only the file system can tell whether it still changes.
const WAIT_STEP: Duration = Duration::from_millis(20);

pub struct LoadScheduler {
    pub(super) loader: SegmentLoader,
    /// One for each segment.
    sources: Vec<SourcePoller>,
    commands: Vec<CommandDirectory>,
    has_reindexed: bool,
}

impl LoadScheduler {
    /// Puts what storage has into the catalog, and loads nothing.
    pub(super) fn open(state: &Path, catalog: Arc<Catalog>) -> Result<Self, Fault> {
        let loader = SegmentLoader { catalog, scratch: state.to_owned() };
        loader.catch_up()?;
        let mut sources = Vec::new();
        let commands = CommandDirectory::of(&loader)?;
        for slot in &loader.catalog.segments {
            sources.push(SourcePoller::open(&loader, slot));
        }
        Ok(Self { loader, sources, commands, has_reindexed: false })
    }

    /// Whether this node loads the segments' sources. In a cluster only one node does, and that is unknown until it has
    /// joined.
    fn has_sources(&self) -> Option<bool> {
        self.loader.catalog.shared.as_ref().map_or(Some(true), |shared| shared.has_sources())
    }

    fn is_pending(&self, segment: usize) -> bool {
        let slot = &self.loader.catalog.segments[segment];
        let is_due = self.sources[segment].is_pending()
            || self.commands.iter().any(|commands| commands.is_pending_for(slot))
            || !self.has_reindexed
                && slot.version().is_none()
                && self.loader.catalog.storage.current(slot.plan.name()) > 0;
        is_due && self.has_sources() != Some(false)
    }

    /// Takes in what other nodes have loaded.
    fn follow(&mut self, asks_etcd: bool) -> Result<(), StoreError> {
        let Catalog { shared: Some(shared), storage, .. } = &*self.loader.catalog else { return Ok(()) };
        if shared.follow(storage, asks_etcd)? {
            self.has_reindexed = false;
            self.loader.catch_up()?;
        }
        Ok(())
    }

    /// If another node's load comes first, this load is made again on top of it.
    pub(super) fn load(&mut self, load: &Load, keep_going: KeepGoing) -> Result<Vec<Loaded>, LookupError> {
        loop {
            self.follow(true)?;
            match self.loader.load(load, keep_going) {
                Err(LookupError::Storage(StoreError::Preempted)) => {}
                answer => return answer,
            }
        }
    }

    /// At the start, makes the apps wait for the loads that are due, so that none begins with outdated rows.
    pub(super) fn hold_back(&self) {
        for (at, slot) in self.loader.catalog.segments.iter().enumerate() {
            let is_pending = self.is_pending(at);
            slot.state.lock().is_held_back = is_pending;
            self.loader.catalog.changes.send_replace(());
        }
    }

    pub(super) fn poll(&mut self, waits_for_queries: bool, keep_going: KeepGoing) -> Result<(), Fault> {
        let polled = self.load_what_is_due(waits_for_queries, keep_going);
        // At a shutdown the loads were interrupted, so the apps keep waiting.
        for (at, slot) in self.loader.catalog.segments.iter().enumerate().filter(|_| keep_going()) {
            let is_pending = polled.is_ok() && self.is_pending(at);
            if !is_pending && std::mem::take(&mut slot.state.lock().is_held_back) {
                self.loader.catalog.changes.send_replace(());
            }
        }
        polled
    }

    fn load_what_is_due(&mut self, waits_for_queries: bool, keep_going: KeepGoing) -> Result<(), Fault> {
        self.follow(false)?;
        let loader = &self.loader;
        if self.has_sources() != Some(true) {
            return Ok(loader.catalog.storage.collect()?);
        }
        for (source, slot) in self.sources.iter_mut().zip(&loader.catalog.segments) {
            if !self.has_reindexed {
                loader.reindex(slot, keep_going)?;
            }
            source.poll_file(loader, slot, keep_going)?;
            source.poll_query(loader, slot, waits_for_queries, keep_going)?;
        }
        self.has_reindexed = true;
        self.commands.iter_mut().try_for_each(|commands| commands.poll(loader, keep_going))?;
        Ok(loader.catalog.storage.collect()?)
    }

    /// For a run with `--once`: loads all that is due. It fails if any load does, so that no older version is used
    /// instead.
    pub(super) fn finish_loading(&mut self) -> Result<(), Fault> {
        self.poll(true, &|| true)?;
        while (0..self.sources.len()).any(|segment| self.is_pending(segment)) {
            std::thread::sleep(WAIT_STEP);
            self.poll(false, &|| true)?;
        }
        let of_source = |(source, slot): (&SourcePoller, &SegmentSlot)| {
            Some(format!("the segment `{}`: {}", slot.plan.name(), source.failure.as_ref()?))
        };
        let of_sources = self.sources.iter().zip(&self.loader.catalog.segments).filter_map(of_source);
        let failure = of_sources.chain(self.commands.iter().filter_map(|commands| commands.failure.clone())).next();
        failure.map_or(Ok(()), |failure| Err(Fault::Fatal(failure)))
    }
}
