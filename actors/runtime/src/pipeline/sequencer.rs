//! The actor that takes units strictly in order, numbers them, and decides what becomes of each.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::{Digest, FileIdentity, Input, Outcome};
use millrace_operators::Router;
use tokio::sync::{mpsc, watch};

use super::Shared;
use super::budget::{HOLD_BYTES, MAX_UNITS_IN_FLIGHT, Reserve};
use super::sink::Label;
use super::unit::{Claim, InputFile, Piece, Reading};
use super::unit_run::{Downstream, UnitRun};
use crate::fault::{Doing, Fault};
use crate::files::identity::identify;
use crate::supervisor::Life;

/// The next unit, and what its chain is making of it.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct Take {
    pub(super) claim: Claim,
    pub(super) reserve: Reserve,
    pub(super) pieces: mpsc::UnboundedReceiver<Piece>,
}

/// Answered when every unit before it has committed.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct Finish {
    /// The steps whose open windows to close first.
    pub(super) flush: Vec<String>,
}

pub(super) struct Sequencer {
    life: Life,
    /// Lent to the handler that is running.
    order: Option<Order>,
}

impl Sequencer {
    pub(super) fn new(
        life: Life,
        shared: Arc<Shared>,
        routers: Vec<Router>,
        downstream: Downstream,
        wind_down: watch::Receiver<bool>,
        next_unit: u64,
    ) -> Self {
        let order =
            Order { life: life.clone(), shared, routers, downstream, wind_down, next_unit, recent: VecDeque::new() };
        Self { life, order: Some(order) }
    }

    fn work(
        &mut self,
        work: impl AsyncFnOnce(&mut Order) -> Result<(), Fault> + 'static,
    ) -> AtomicResponse<Self, Result<(), Fault>> {
        let mut order = self.order.take().expect("handlers run one at a time");
        let work = async move { (work(&mut order).await, order) };
        AtomicResponse::new(Box::pin(work.into_actor(self).map(|(result, order), sequencer, context| {
            sequencer.order = Some(order);
            sequencer.life.idle();
            sequencer.life.check(result, context)
        })))
    }
}

impl Actor for Sequencer {
    type Context = Context<Self>;
}

impl Handler<Take> for Sequencer {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, unit: Take, _: &mut Context<Self>) -> Self::Result {
        self.work(async |order| {
            let result = order.take(unit).await;
            if matches!(result, Err(Fault::Surroundings(_) | Fault::Rollback)) {
                // The units before this one are sound.
                order.shared.budget.commits_done().await;
            }
            result
        })
    }
}

impl Handler<Finish> for Sequencer {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, Finish { flush }: Finish, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |order| order.finish(&flush).await)
    }
}

pub(super) struct Order {
    pub(super) life: Life,
    pub(super) shared: Arc<Shared>,
    pub(super) routers: Vec<Router>,
    pub(super) downstream: Downstream,
    wind_down: watch::Receiver<bool>,
    next_unit: u64,
    /// The latest units that had records. The ledger may not have them yet.
    recent: VecDeque<(Digest, u64)>,
}

impl Order {
    async fn take(&mut self, Take { claim, reserve, mut pieces }: Take) -> Result<(), Fault> {
        if *self.wind_down.borrow() {
            return Ok(());
        }
        reserve.open();
        let sighted = claim.file.sighted.clone();
        self.life.working(Some(&sighted));
        let mut held = hold(&mut pieces).await?;
        let identity = match held.back() {
            Some(Piece::End(Err(fault))) => return Err(fault.clone()),
            Some(Piece::End(Ok(Reading::Disturbed))) => None,
            Some(Piece::End(Ok(Reading::Unreadable { identity, cause }))) => {
                return self.set_aside(claim, *identity, Outcome::Failed { cause: cause.clone() }).await;
            }
            Some(Piece::End(Ok(Reading::Whole { identity, .. }))) => Some(*identity),
            // Too large to hold, so it is hashed ahead of its chain: no context may see a duplicate.
            _ => identify(&sighted.path).doing("read", &sighted.path)?,
        };
        let Some(identity) = identity else {
            tracing::warn!("{:?} changed or went away as it was taken, so none of it counts yet", sighted.name());
            return Ok(());
        };
        if let Some(of_unit) = self.unit_with(&identity.digest)? {
            return self.set_aside(claim, identity, Outcome::Duplicate { of_unit }).await;
        }

        let (shared, unit, input) = (self.shared.clone(), self.next_unit, self.input(&claim.file, identity));
        let label = self.label(Some(&claim.file));
        let mut run = UnitRun::new(self, label);
        let reading = loop {
            let piece = if held.is_empty() { pieces.recv().await } else { held.pop_front() };
            match piece.ok_or(Fault::PeerGone)? {
                Piece::Batch(batch) => run.take_batch(*batch).await?,
                Piece::End(reading) => break reading?,
            }
        };
        let (records, lookups) = match reading {
            Reading::Whole { identity: read, records, lookups } if read == identity => (records, lookups),
            Reading::Unreadable { cause, .. } => {
                shared.standing.suspects.lock().condemn(&sighted, cause);
                return Err(Fault::Rollback);
            }
            _ => return Err(Fault::Rollback),
        };
        run.close_windows(&lookups, &[]).await?;
        run.commit(Some((claim, input)), Outcome::Committed, records, &lookups).await;
        if records > 0 {
            self.recent.push_front((identity.digest, unit));
            self.recent.truncate(MAX_UNITS_IN_FLIGHT);
        }
        Ok(())
    }

    /// Commits a unit that leaves no output and no state.
    async fn set_aside(&mut self, claim: Claim, identity: FileIdentity, outcome: Outcome) -> Result<(), Fault> {
        let (input, label) = (self.input(&claim.file, identity), self.label(Some(&claim.file)));
        UnitRun::new(self, label).commit(Some((claim, input)), outcome, 0, &[]).await;
        Ok(())
    }

    async fn finish(&mut self, flush: &[String]) -> Result<(), Fault> {
        let mut steps = self.shared.app.graph.stateful_steps().iter().zip(&self.routers);
        let is_due =
            steps.any(|(step, router)| flush.iter().any(|name| name == step.name()) && router.has_open_windows());
        self.life.working(None);
        if is_due && !*self.wind_down.borrow() {
            let lookups = self.shared.standing.catalog.pin(&self.shared.app).map_err(Fault::Surroundings)?;
            let label = self.label(None);
            let mut run = UnitRun::new(self, label);
            run.close_windows(&lookups, flush).await?;
            run.commit(None, Outcome::Committed, 0, &lookups).await;
        }
        self.shared.budget.commits_done().await;
        Ok(())
    }

    fn unit_with(&self, digest: &Digest) -> Result<Option<u64>, Fault> {
        match self.recent.iter().find(|(recent, _)| recent == digest) {
            Some((_, unit)) => Ok(Some(*unit)),
            None => Ok(self.shared.store.unit_with(digest)?),
        }
    }

    /// Gives the next unit its number. If that unit does not commit, the generation ends, so numbers have no gaps.
    fn label(&mut self, file: Option<&InputFile>) -> Label {
        let unit = self.next_unit;
        self.next_unit += 1;
        let Some(file) = file else { return Label { unit, stem: "flush".to_owned(), file: None } };
        let name = file.sighted.name().to_string_lossy();
        let stem = millrace_formats::stem(&name, &self.shared.app.sources[file.source].format).to_owned();
        Label { unit, stem, file: Some(file.sighted.clone()) }
    }

    fn input(&self, file: &InputFile, identity: FileIdentity) -> Input {
        Input {
            source: self.shared.app.sources[file.source].name.clone(),
            name: file.sighted.name().as_bytes().to_vec(),
            identity,
        }
    }
}

/// A unit's pieces up to its end, or as many as may be held.
async fn hold(pieces: &mut mpsc::UnboundedReceiver<Piece>) -> Result<VecDeque<Piece>, Fault> {
    let (mut held, mut bytes) = (VecDeque::new(), 0);
    while bytes < HOLD_BYTES && !matches!(held.back(), Some(Piece::End(_))) {
        let piece = pieces.recv().await.ok_or(Fault::PeerGone)?;
        if let Piece::Batch(batch) = &piece {
            bytes += batch.permit.num_permits();
        }
        held.push_back(piece);
    }
    Ok(held)
}
