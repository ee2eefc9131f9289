//! Puts the units of all sources into one order.

use std::sync::Arc;

use actix::Addr;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};

use super::Shared;
use super::budget::{MAX_UNITS_IN_FLIGHT, Permit, Reserve, take};
use super::chain::{Chain, Read};
use super::sequencer::{Sequencer, Take};
use super::suspects::Charge;
use super::unit::{Claim, InFlight};
use crate::app::{Handling, Source};
use crate::files::growing::Cut;
use crate::files::inbox::InputFile;

/// A file waits behind at most so many units of each source with a lower priority.
const MAX_UNITS_OF_LOWER_PRIORITY: usize = 16;

pub(super) struct Dispatcher {
    pub(super) shared: Arc<Shared>,
    pub(super) in_flight: InFlight,
    /// For the units of each source.
    places: Vec<Arc<Semaphore>>,
    /// Whether each source has files that wait for their turn.
    waiting: watch::Sender<Vec<bool>>,
    /// The chains of each group of variant C. The next to get a unit is at the front.
    chains: Mutex<Vec<Vec<Addr<Chain>>>>,
    sequencer: Addr<Sequencer>,
}

impl Dispatcher {
    pub(super) fn new(shared: Arc<Shared>, chains: Vec<Addr<Chain>>, sequencer: Addr<Sequencer>) -> Self {
        let (mut chains, sources) = (chains.into_iter(), &shared.app.sources);
        let chains = shared.app.widths.iter().map(|width| chains.by_ref().take(*width).collect()).collect();
        let places = |Source { intake, .. }: &Source| match intake.handling {
            // The next part starts where the last has been committed.
            Handling::Growing => 1,
            _ if sources.iter().any(|other| other.intake.priority > intake.priority) => MAX_UNITS_OF_LOWER_PRIORITY,
            _ => MAX_UNITS_IN_FLIGHT,
        };
        Self {
            in_flight: InFlight::default(),
            places: sources.iter().map(|source| Arc::new(Semaphore::new(places(source)))).collect(),
            waiting: watch::Sender::new(vec![false; sources.len()]),
            chains: Mutex::new(chains),
            sequencer,
            shared,
        }
    }

    pub(super) fn set_waiting(&self, source: usize, has_files: bool) {
        self.waiting.send_if_modified(|waiting| std::mem::replace(&mut waiting[source], has_files) != has_files);
    }

    /// Ends when this source may have one more unit.
    pub(super) async fn turn(&self, source: usize) -> Permit {
        let (place, sources) = (take(&self.places[source], 1).await, &self.shared.app.sources);
        let goes_first =
            |(other, waits): (&Source, &bool)| *waits && other.intake.priority > sources[source].intake.priority;
        let _ = self.waiting.subscribe().wait_for(|waiting| !sources.iter().zip(waiting).any(goes_first)).await;
        place
    }

    pub(super) async fn dispatch(&self, file: InputFile, cut: Option<Arc<Cut>>, turn: Permit) {
        let Shared { app, budget, standing, .. } = &*self.shared;
        let is_alone = standing.suspects.lock().charge(&file.sighted) == Some(Charge::Suspected);
        let claim = Claim::new(file.clone(), cut.clone(), &self.in_flight, [turn, budget.for_unit(is_alone).await]);
        let scope = app.scope_of(&file.name);
        let group =
            app.file_grouping().zip(scope.as_ref().ok()).map_or(0, |(grouping, scope)| grouping.group_of(scope, 0));
        let ((sender, pieces), reserve) = (mpsc::unbounded_channel(), Reserve::new());
        // Under one lock, so that each chain has its units in the sequencer's order and the oldest is never queued.
        let chains = &mut self.chains.lock()[group];
        chains[0].do_send(Read { file, cut, scope, reserve: reserve.clone(), pieces: sender });
        chains.rotate_left(1);
        self.sequencer.do_send(Take { claim, reserve, pieces });
    }
}
