//! Puts the units of all sources into one order, and assigns each to a chain.

use std::sync::Arc;

use actix::Addr;
use millrace_connectors::api::{Content, Split};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};

use super::budget::{MAX_UNITS_IN_FLIGHT, Permit, Reserve, take};
use super::chain::{Chain, Read};
use super::poison_files::PoisonStatus;
use super::script::Repeat;
use super::sequencer::actor::{SequencerActor, Take};
use super::shared::Shared;
use super::unit::{InFlight, UnitInput};
use crate::observe::Traffic;
use crate::plan::{Shard, SourcePlan};

/// A source may have only this many units in flight if another has a higher priority, whose files wait behind them.
const MAX_UNITS_OF_LOWER_PRIORITY: usize = 16;

pub(super) struct Dispatcher {
    pub(super) shared: Arc<Shared>,
    pub(super) in_flight: InFlight,
    pub(super) wind_down: watch::Receiver<bool>,
    /// How many units have been dispatched or wait to be. Each unit's ticket is its number in this count.
    tickets: watch::Sender<u64>,
    /// Limits the units in flight, for each source.
    unit_permits: Vec<Arc<Semaphore>>,
    /// Whether each source has input that is waiting to be dispatched.
    waiting: watch::Sender<Vec<bool>>,
    /// One pool for each group of variant C. The other variants have a single pool.
    pools: Vec<ChainPool>,
    sequencer: Addr<SequencerActor>,
    /// How many units each pool has had in round robin.
    dispatched: Mutex<Vec<usize>>,
}

struct ChainPool {
    chains: Vec<(Addr<Chain>, Arc<Traffic>)>,
    /// The chains without a unit, the longest idle first. Only `distribute: idle_first` uses this.
    idle: tokio::sync::Mutex<mpsc::UnboundedReceiver<usize>>,
    returns: mpsc::UnboundedSender<usize>,
}

/// Travels with a unit, and makes its chain idle again when it is dropped.
pub(super) struct BusyChain {
    chain: usize,
    returns: mpsc::UnboundedSender<usize>,
}

impl Drop for BusyChain {
    fn drop(&mut self) {
        // The receiver is gone once the generation has ended.
        let _ = self.returns.send(self.chain);
    }
}

impl ChainPool {
    fn new(chains: Vec<(Addr<Chain>, Arc<Traffic>)>) -> Self {
        let (returns, idle) = mpsc::unbounded_channel();
        (0..chains.len()).for_each(|chain| drop(BusyChain { chain, returns: returns.clone() }));
        Self { chains, idle: idle.into(), returns }
    }

    async fn first_idle(&self) -> BusyChain {
        let chain = self.idle.lock().await.recv().await.expect("the pool holds a sender");
        BusyChain { chain, returns: self.returns.clone() }
    }
}

impl Dispatcher {
    pub(super) fn new(
        shared: Arc<Shared>,
        chains: Vec<Addr<Chain>>,
        sequencer: Addr<SequencerActor>,
        wind_down: watch::Receiver<bool>,
    ) -> Self {
        let mut chains = chains.into_iter().zip(shared.traffic.chains.clone());
        let sources = &shared.app.sources;
        let pools = Vec::from_iter(
            shared.app.chains.widths.iter().map(|width| ChainPool::new(chains.by_ref().take(*width).collect())),
        );
        let unit_permits = |source: &SourcePlan| {
            let priority = source.capabilities().priority;
            match source.config.max_units_in_flight(shared.app.chains.widths[0]) {
                _ if matches!(shared.app.shard(), Some(Shard::Keys(_))) => MAX_UNITS_IN_FLIGHT,
                Some(limit) => limit,
                None if sources.iter().any(|other| other.capabilities().priority > priority) => {
                    MAX_UNITS_OF_LOWER_PRIORITY
                }
                None => MAX_UNITS_IN_FLIGHT,
            }
        };
        Self {
            in_flight: InFlight::default(),
            wind_down,
            tickets: watch::Sender::new(0),
            unit_permits: sources.iter().map(|source| Arc::new(Semaphore::new(unit_permits(source)))).collect(),
            waiting: watch::Sender::new(vec![false; sources.len()]),
            dispatched: Mutex::new(vec![0; pools.len()]),
            pools,
            sequencer,
            shared,
        }
    }

    pub(super) fn set_waiting(&self, source: usize, has_files: bool) {
        self.waiting.send_if_modified(|waiting| std::mem::replace(&mut waiting[source], has_files) != has_files);
    }

    /// Waits until this source is below its limit of units in flight.
    pub(super) async fn acquire_permit_ignoring_priority(&self, source: usize) -> Permit {
        take(&self.unit_permits[source], 1).await
    }

    /// Waits until this source is below its limit, and no source with a higher priority has input waiting.
    pub(super) async fn acquire_permit(&self, source: usize) -> Permit {
        let permit = self.acquire_permit_ignoring_priority(source).await;
        let sources = &self.shared.app.sources;
        let goes_first = |(other, waits): (&SourcePlan, &bool)| {
            *waits && other.capabilities().priority > sources[source].capabilities().priority
        };
        let _ = self.waiting.subscribe().wait_for(|waiting| !sources.iter().zip(waiting).any(goes_first)).await;
        permit
    }

    /// Waits until a later unit than the one with this ticket is ready to be dispatched.
    pub(super) async fn contended(&self, ticket: u64) {
        let _ = self.tickets.subscribe().wait_for(|last| *last > ticket).await;
    }

    /// Sends the unit to a chain and to the sequencer. Returns the unit's ticket.
    pub(super) async fn dispatch(&self, split: Split, permit: Permit, repeat: Option<Arc<Repeat>>) -> u64 {
        let Shared { app, budget, resources, .. } = &*self.shared;
        let mut ticket = 0;
        self.tickets.send_modify(|last| {
            *last += 1;
            ticket = *last;
        });
        let file = split.file.clone();
        let content = split.content.clone();
        let chain = split.chain;
        let waiting_senders = split.waiting_senders.clone();
        let scope = app.scope_of(&file.name);
        let misplaced = || {
            scope
                .as_ref()
                .ok()
                .filter(|_| matches!(content, Content::Member(_)))
                .and_then(|scope| app.why_not_here(scope))
        };
        if let Some(cause) = split.failure.clone().or_else(misplaced) {
            resources.poison_files.lock().mark_as_failed(&file.version, cause);
        }
        let is_alone = resources.poison_files.lock().status(&file.version) == Some(PoisonStatus::Suspected);
        let unit_permits = [permit, budget.for_unit(is_alone).await];
        let input =
            UnitInput::new(split, &self.in_flight, resources.incidents.run_marker.add(&file.version), unit_permits);
        let group =
            app.file_grouping().zip(scope.as_ref().ok()).map_or(0, |(grouping, scope)| grouping.group_of(scope, 0));
        let (sender, messages) = mpsc::unbounded_channel();
        let reserve = Reserve::new();
        let pool = &self.pools[group];
        let busy_chain = if app.chains.is_idle_first && chain.is_none() { Some(pool.first_idle().await) } else { None };
        // Both messages are sent under one lock. So each chain gets its units in the sequencer's order, and the oldest
        // unit never waits behind a later one.
        let dispatched = &mut self.dispatched.lock()[group];
        let chain = chain
            .or(busy_chain.as_ref().map(|busy_chain| busy_chain.chain))
            .unwrap_or_else(|| std::mem::replace(dispatched, *dispatched + 1));
        let (chain, traffic) = &pool.chains[chain % pool.chains.len()];
        chain.do_send(Read {
            file,
            content,
            waiting_senders,
            scope,
            reserve: reserve.clone(),
            messages: sender,
            repeat: repeat.clone(),
            _busy_chain: busy_chain,
            _queued: traffic.enqueue(),
        });
        self.sequencer.do_send(Take {
            input,
            repeat,
            reserve,
            messages,
            queued: self.shared.traffic.sequencer.enqueue(),
        });
        ticket
    }
}
