//! One unit's way from the sequencer through the contexts and sinks to the checkpointer.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::Addr;
use futures_util::future::try_join_all;
use millrace_checkpoint::{Books, Commit, Input, LedgerEntry, Outcome, StepChanges};
use millrace_lookup::Version;
use millrace_operators::{ClosedRows, Delivery, Pass, Settled};
use tokio::sync::oneshot;

use super::budget::{Permit, Reserve};
use super::checkpointer::{Checkpointer, Prepared};
use super::context::{EndUnit, Group, Push};
use super::rejects::Origin;
use super::sequencer::Order;
use super::sink::{Label, Rows, Seal, Sink, Write};
use super::unit::{ChainBatch, Claim};
use crate::clock;
use crate::fault::Fault;

pub(super) struct Downstream {
    /// The groups of each context.
    pub(super) contexts: Vec<Vec<Addr<Group>>>,
    /// The sink for rejects comes last.
    pub(super) sinks: Vec<Addr<Sink>>,
    pub(super) checkpointer: Addr<Checkpointer>,
}

pub(super) struct UnitRun<'a> {
    order: &'a mut Order,
    label: Arc<Label>,
    /// One reading of the clock serves the whole unit.
    now: i64,
    books: Books,
    rejects: BTreeMap<String, u64>,
    has_written: Vec<bool>,
    state: Vec<StepChanges>,
}

impl<'a> UnitRun<'a> {
    pub(super) fn new(order: &'a mut Order, label: Label) -> Self {
        let has_written = vec![false; order.downstream.sinks.len()];
        Self {
            order,
            label: Arc::new(label),
            now: clock::now(),
            books: Books::default(),
            rejects: BTreeMap::new(),
            has_written,
            state: Vec::new(),
        }
    }

    pub(super) async fn take_batch(
        &mut self,
        ChainBatch { pass, raw, lookups, permit }: ChainBatch,
    ) -> Result<(), Fault> {
        let books = self.complete(pass, Origin::Records(raw), permit, &lookups).await?;
        self.books += books;
        Ok(())
    }

    /// Runs the contexts' steps, and hands what comes out to the sinks.
    async fn complete(
        &mut self,
        mut pass: Pass,
        origin: Origin,
        permit: Permit,
        lookups: &[Arc<Version>],
    ) -> Result<Books, Fault> {
        let Order { life, shared, routers, downstream, .. } = self.order;
        life.working(self.label.file.as_ref());
        for step in shared.app.graph.context_steps() {
            let Some(position) = step.run(&mut pass, lookups) else { continue };
            let Some(mut routed) = routers[position].route(&mut pass, self.now) else { continue };
            let groups = &downstream.contexts[shared.app.graph.stateful_steps()[position].context()];
            let pushes = routed
                .shares
                .drain(..)
                .map(|(group, share)| groups[group].send(Push { step: position, share, label: self.label.clone() }));
            let refusals = try_join_all(pushes).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
            routers[position].settle(&mut pass, routed, refusals.into_iter().flatten().collect());
        }
        let Settled { deliveries, rejects, books } = pass.settle();
        for alike in rejects.chunk_by(|one, next| one.reason() == next.reason()) {
            match self.rejects.get_mut(alike[0].reason()) {
                Some(lines) => *lines += alike.len() as u64,
                None => drop(self.rejects.insert(alike[0].reason().to_owned(), alike.len() as u64)),
            }
        }
        let tables = deliveries.into_iter().map(|Delivery { sink, batch }| (sink, Rows::Table(batch)));
        let rejects = (!rejects.is_empty()).then(|| (downstream.sinks.len() - 1, Rows::Rejects(rejects, origin)));
        let permit = Arc::new(permit);
        for (sink, rows) in tables.chain(rejects) {
            self.has_written[sink] = true;
            downstream.sinks[sink].do_send(Write { label: self.label.clone(), rows, _permit: permit.clone() });
        }
        Ok(books)
    }

    /// Ends the unit for each stateful step in turn, so that the rows which one gives out still reach the next.
    pub(super) async fn close_windows(&mut self, lookups: &[Arc<Version>], flush: &[String]) -> Result<(), Fault> {
        let (shared, reserve) = (self.order.shared.clone(), Reserve::new());
        reserve.open();
        for (position, step) in shared.app.graph.stateful_steps().iter().enumerate() {
            let is_flushed = flush.iter().any(|name| name == step.name());
            let (closing, mut changes) = self.order.routers[position].end_unit(self.now, is_flushed);
            let (closing, groups) = (Arc::<[_]>::from(closing), &self.order.downstream.contexts[step.context()]);
            let ends = groups.iter().map(|group| {
                group.send(EndUnit { step: position, closing: closing.clone(), label: self.label.clone() })
            });
            let mut ended = try_join_all(ends).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
            ended.iter_mut().for_each(|group| changes.append(&mut group.changes));
            self.state.push(StepChanges { step: step.name().to_owned(), changes });

            let mut closed = ClosedRows::new(step, &*shared.store, ended);
            while let Some((columns, scopes)) = closed.next_batch()? {
                let origin = Origin::Rows(step.output_schema().clone(), columns.clone());
                let pass = shared.app.graph.begin_below(step, columns, scopes);
                let permit = shared.budget.for_batch(pass.memory(), &reserve).await;
                // The books count source records, and these rows are none.
                self.complete(pass, origin, permit, lookups).await?;
            }
        }
        Ok(())
    }

    /// Hands the unit to the checkpointer, without waiting for its outputs to be synced.
    pub(super) async fn commit(
        self,
        file: Option<(Claim, Input)>,
        outcome: Outcome,
        read: u64,
        lookups: &[Arc<Version>],
    ) {
        let (Order { shared, downstream, .. }, books) = (self.order, Books { read, ..self.books });
        // The store checks this too, but only here does a panic point to the file.
        assert!(books.balance(), "the books do not balance: {books:?}");
        let seal = |(sink, _): (&Addr<Sink>, _)| {
            let (answer, sealed) = oneshot::channel();
            sink.do_send(Seal(answer));
            sealed
        };
        let outputs =
            downstream.sinks.iter().zip(self.has_written).filter(|(_, has_written)| *has_written).map(seal).collect();
        let (claim, input) = file.unzip();
        let versions =
            shared.app.segments.iter().zip(lookups).map(|(plan, version)| (plan.name().to_owned(), version.number()));
        let entry = LedgerEntry {
            unit: self.label.unit,
            committed_at: self.now,
            input,
            outcome,
            books,
            rejects: self.rejects,
            lookups: versions.collect(),
            outputs: Vec::new(),
        };
        let permit = shared.budget.for_commit(self.state.iter().map(StepChanges::bytes).sum()).await;
        downstream.checkpointer.do_send(Prepared {
            commit: Commit { entry, state: self.state },
            outputs,
            claim,
            permit,
        });
    }
}
