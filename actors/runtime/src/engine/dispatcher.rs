//! Puts the units of all sources into one order.

use std::sync::Arc;

use actix::Addr;
use millrace_connectors::api::Split;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};

use super::budget::{MAX_UNITS_IN_FLIGHT, Permit, Reserve, take};
use super::chain::{Chain, Read};
use super::sequencer::actor::{SequencerActor, Take};
use super::shared::Shared;
use super::suspects::Charge;
use super::unit::{Claim, InFlight};
use crate::observe::Traffic;
use crate::plan::{Shard, SourcePlan};

/// A file waits behind at most so many units of each source with a lower priority.
const MAX_UNITS_OF_LOWER_PRIORITY: usize = 16;

pub(super) struct Dispatcher {
    pub(super) shared: Arc<Shared>,
    pub(super) in_flight: InFlight,
    pub(super) wind_down: watch::Receiver<bool>,
    /// How many units have asked for their place in the order.
    tickets: watch::Sender<u64>,
    /// For the units of each source.
    places: Vec<Arc<Semaphore>>,
    /// Whether each source has files that wait for their turn.
    waiting: watch::Sender<Vec<bool>>,
    /// For each group of variant C.
    crews: Vec<Crew>,
    sequencer: Addr<SequencerActor>,
    /// How many units each crew has had. They are sent under this lock.
    dealt: Mutex<Vec<usize>>,
}

struct Crew {
    chains: Vec<(Addr<Chain>, Arc<Traffic>)>,
    /// Those that have no unit, the longest idle first. Only `idle_first` asks.
    idle: tokio::sync::Mutex<mpsc::UnboundedReceiver<usize>>,
    returns: mpsc::UnboundedSender<usize>,
}

/// Travels with a unit, and makes its chain idle again when it is dropped.
pub(super) struct Shift {
    chain: usize,
    returns: mpsc::UnboundedSender<usize>,
}

impl Drop for Shift {
    fn drop(&mut self) {
        // Nobody listens once the generation has ended.
        let _ = self.returns.send(self.chain);
    }
}

impl Crew {
    fn new(chains: Vec<(Addr<Chain>, Arc<Traffic>)>) -> Self {
        let (returns, idle) = mpsc::unbounded_channel();
        (0..chains.len()).for_each(|chain| drop(Shift { chain, returns: returns.clone() }));
        Self { chains, idle: idle.into(), returns }
    }

    async fn first_idle(&self) -> Shift {
        let chain = self.idle.lock().await.recv().await.expect("the crew holds a sender");
        Shift { chain, returns: self.returns.clone() }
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
        let crews = Vec::from_iter(
            shared.app.chains.widths.iter().map(|width| Crew::new(chains.by_ref().take(*width).collect())),
        );
        let places = |source: &SourcePlan| {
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
            places: sources.iter().map(|source| Arc::new(Semaphore::new(places(source)))).collect(),
            waiting: watch::Sender::new(vec![false; sources.len()]),
            dealt: Mutex::new(vec![0; crews.len()]),
            crews,
            sequencer,
            shared,
        }
    }

    pub(super) fn set_waiting(&self, source: usize, has_files: bool) {
        self.waiting.send_if_modified(|waiting| std::mem::replace(&mut waiting[source], has_files) != has_files);
    }

    /// Ends when this source has room for one more unit.
    pub(super) async fn place(&self, source: usize) -> Permit {
        take(&self.places[source], 1).await
    }

    /// Ends when this source may have one more unit.
    pub(super) async fn turn(&self, source: usize) -> Permit {
        let place = self.place(source).await;
        let sources = &self.shared.app.sources;
        let goes_first = |(other, waits): (&SourcePlan, &bool)| {
            *waits && other.capabilities().priority > sources[source].capabilities().priority
        };
        let _ = self.waiting.subscribe().wait_for(|waiting| !sources.iter().zip(waiting).any(goes_first)).await;
        place
    }

    /// Ends when a later unit than the one with this ticket waits for its place.
    pub(super) async fn contended(&self, ticket: u64) {
        let _ = self.tickets.subscribe().wait_for(|last| *last > ticket).await;
    }

    /// Returns the unit's ticket.
    pub(super) async fn dispatch(&self, split: Split, turn: Permit) -> u64 {
        let Shared { app, budget, resources, .. } = &*self.shared;
        let mut ticket = 0;
        self.tickets.send_modify(|last| (ticket, *last) = (*last + 1, *last + 1));
        let file = split.file.clone();
        let content = split.content.clone();
        let chain = split.chain;
        if let Some(cause) = &split.failure {
            resources.suspects.lock().condemn(&file.version, cause.clone());
        }
        let is_alone = resources.suspects.lock().charge(&file.version) == Some(Charge::Suspected);
        let places = [turn, budget.for_unit(is_alone).await];
        let claim = Claim::new(split, &self.in_flight, resources.incidents.in_hand.note(&file.version), places);
        let scope = app.scope_of(&file.name);
        let group =
            app.file_grouping().zip(scope.as_ref().ok()).map_or(0, |(grouping, scope)| grouping.group_of(scope, 0));
        let (sender, pieces) = mpsc::unbounded_channel();
        let reserve = Reserve::new();
        let crew = &self.crews[group];
        let shift = if app.chains.is_idle_first && chain.is_none() { Some(crew.first_idle().await) } else { None };
        // Under one lock, so that each chain has its units in the sequencer's order and the oldest is never queued.
        let dealt = &mut self.dealt.lock()[group];
        let chain =
            chain.or(shift.as_ref().map(|shift| shift.chain)).unwrap_or_else(|| std::mem::replace(dealt, *dealt + 1));
        let (chain, traffic) = &crew.chains[chain % crew.chains.len()];
        chain.do_send(Read {
            file,
            content,
            scope,
            reserve: reserve.clone(),
            pieces: sender,
            _shift: shift,
            _queued: traffic.enqueue(),
        });
        self.sequencer.do_send(Take { claim, reserve, pieces, queued: self.shared.traffic.sequencer.enqueue() });
        ticket
    }
}
