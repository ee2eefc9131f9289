//! The actor that finds a source's files and makes units of them.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, Addr, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_operators::Grouping;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Shared;
use super::budget::Reserve;
use super::chain::{Chain, Read};
use super::sequencer::{Sequencer, Take};
use super::suspects::Charge;
use super::unit::{Claim, InFlight, InputFile};
use crate::fault::Fault;
use crate::files::identity::Sighted;
use crate::files::inbox::{Inbox, REST_PER_SCAN};
use crate::supervisor::Life;

const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(5);

/// Take files for as long as the actor lives.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct Watch;

/// Take the files that are there now, once they have settled.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct TakeWhatIsThere;

/// Puts the units of all sources into one order.
pub(super) struct Dispatcher {
    shared: Arc<Shared>,
    in_flight: InFlight,
    /// The chains of each group of variant C. The next to get a unit is at the front.
    chains: Mutex<Vec<Vec<Addr<Chain>>>>,
    sequencer: Addr<Sequencer>,
}

impl Dispatcher {
    pub(super) fn new(shared: Arc<Shared>, chains: Vec<Addr<Chain>>, sequencer: Addr<Sequencer>) -> Self {
        let mut chains = chains.into_iter();
        let chains = shared.app.widths.iter().map(|width| chains.by_ref().take(*width).collect()).collect();
        Self { shared, in_flight: InFlight::default(), chains: Mutex::new(chains), sequencer }
    }

    async fn dispatch(&self, file: InputFile) {
        let is_alone = self.shared.standing.suspects.lock().charge(&file.sighted) == Some(Charge::Suspected);
        let claim = Claim::new(file.clone(), &self.in_flight, self.shared.budget.for_unit(is_alone).await);
        let grouping = self.shared.app.file_grouping();
        let scope = grouping.map_or(Ok(Arc::from("")), |grouping| captured(grouping, &file));
        let group = grouping.zip(scope.as_ref().ok()).map_or(0, |(grouping, scope)| grouping.group_of(scope, 0));
        let ((sender, pieces), reserve) = (mpsc::unbounded_channel(), Reserve::new());
        // Under one lock, so that each chain has its units in the sequencer's order and the oldest is never queued.
        let chains = &mut self.chains.lock()[group];
        chains[0].do_send(Read { file, scope, reserve: reserve.clone(), pieces: sender });
        chains.rotate_left(1);
        self.sequencer.do_send(Take { claim, reserve, pieces });
    }

    fn scan(&self, life: &Life, source: usize, inbox: &mut Inbox, after: &OsStr) -> Result<(), Fault> {
        let (this, wants) = (&self.shared.app.sources[source], self.shared.app.wanted_by(source));
        // Copied before the listing: a file that is listed and then archived must not look new.
        let in_flight = self.in_flight.lock().clone();
        let is_new = |name: &OsStr| name > after && wants(name) && !in_flight.contains(&this.directory.join(name));
        life.work(None, || inbox.scan(&this.directory, this.settle, is_new))
    }

    /// Returns whether there were any.
    async fn dispatch_ready(&self, source: usize, inbox: &mut Inbox) -> bool {
        let ready = inbox.take_ready();
        for (name, stat) in &ready {
            let sighted = Sighted { path: self.shared.app.sources[source].directory.join(name), stat: *stat };
            self.dispatch(InputFile { source, sighted: Arc::new(sighted) }).await;
        }
        !ready.is_empty()
    }

    async fn watch(&self, life: &Life, source: usize) -> Result<(), Fault> {
        let mut inbox = Inbox::default();
        loop {
            let started = Instant::now();
            self.scan(life, source, &mut inbox, OsStr::new(""))?;
            let rest = (started.elapsed() * REST_PER_SCAN).clamp(SHORTEST_POLL, LONGEST_POLL);
            let Shared { app, standing, .. } = &*self.shared;
            let may_take = !standing.is_paused() && standing.catalog.pin(app).is_ok();
            let found_any = may_take && self.dispatch_ready(source, &mut inbox).await;
            tokio::time::sleep(if found_any { SHORTEST_POLL } else { rest }).await;
        }
    }

    async fn take_what_is_there(&self, life: &Life, source: usize) -> Result<(), Fault> {
        let mut rest = Some(OsString::new());
        while let Some(after) = rest {
            let mut inbox = Inbox::default();
            self.scan(life, source, &mut inbox, &after)?;
            if !inbox.time_left().is_zero() {
                tokio::time::sleep(inbox.time_left()).await;
                self.scan(life, source, &mut inbox, &after)?;
            }
            self.dispatch_ready(source, &mut inbox).await;
            inbox
                .unsettled()
                .for_each(|name| tracing::warn!("{name:?} has not settled, so it is left for the next run"));
            rest = inbox.cut_after;
        }
        Ok(())
    }
}

/// The value that picks the file's group, or why there is none.
fn captured(grouping: &Grouping, file: &InputFile) -> Result<Arc<str>, String> {
    let Grouping::ByFileName { pattern, .. } = grouping else { return Ok(Arc::from("")) };
    let name = file.sighted.name().to_string_lossy();
    let value = pattern.captures(&name).and_then(|captures| captures.get(1)).map(|value| Arc::from(value.as_str()));
    value.ok_or_else(|| format!("its name does not match `by_file_name: {pattern}`, so it belongs to no group"))
}

pub(super) struct Ingestion {
    life: Life,
    dispatcher: Arc<Dispatcher>,
    source: usize,
}

impl Ingestion {
    pub(super) fn new(life: Life, dispatcher: Arc<Dispatcher>, source: usize) -> Self {
        Self { life, dispatcher, source }
    }

    fn work(&self, work: impl Future<Output = Result<(), Fault>> + 'static) -> AtomicResponse<Self, Result<(), Fault>> {
        let checked = |result, ingestion: &mut Self, context: &mut _| ingestion.life.check(result, context);
        AtomicResponse::new(Box::pin(work.into_actor(self).map(checked)))
    }
}

impl Actor for Ingestion {
    type Context = Context<Self>;
}

impl Handler<Watch> for Ingestion {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, _: Watch, _: &mut Context<Self>) -> Self::Result {
        let (dispatcher, life, source) = (self.dispatcher.clone(), self.life.clone(), self.source);
        self.work(async move { dispatcher.watch(&life, source).await })
    }
}

impl Handler<TakeWhatIsThere> for Ingestion {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, _: TakeWhatIsThere, _: &mut Context<Self>) -> Self::Result {
        let (dispatcher, life, source) = (self.dispatcher.clone(), self.life.clone(), self.source);
        self.work(async move { dispatcher.take_what_is_there(&life, source).await })
    }
}
