//! Closes the windows that are due in a unit, and runs the rows that they emit through the steps below.

use std::sync::Arc;

use arrow_array::ArrayRef;
use futures_util::future::try_join_all;
use millrace_checkpoint::{Books, StepBooks, StepChanges};

use millrace_connectors::fault::Fault;
use millrace_operators::{CloseTrigger, EmittedRows, StatefulStep};

use super::UnitRun;
use crate::engine::context::EndUnit;
use crate::engine::rejects::{Origin, slot_of};

impl UnitRun<'_> {
    /// Closes windows in each stateful step in turn, so that the rows which one step emits still reach the next.
    pub(in crate::engine::sequencer) async fn close_windows(
        &mut self,
        trigger: CloseTrigger,
        flush: &[String],
    ) -> Result<(), Fault> {
        self.outputs.flush = flush.to_vec();
        for (position, step) in self.sequencer.shared.app.clone().graph.stateful_steps().iter().enumerate() {
            self.close(position, CloseTrigger { is_flush: flush.iter().any(|name| name == step.name()), ..trigger })
                .await?;
        }
        Ok(())
    }

    /// Emits what is due in one step, and collects the step's state changes.
    pub(super) async fn close(&mut self, position: usize, trigger: CloseTrigger) -> Result<(), Fault> {
        self.close_some(position, trigger).await?;
        while self.sequencer.pending.routers[position].has_more() {
            self.close_some(position, trigger).await?;
        }
        let step = self.sequencer.shared.app.graph.stateful_steps()[position].name().to_owned();
        self.state.push(StepChanges { step, changes: self.sequencer.pending.routers[position].settle() });
        Ok(())
    }

    async fn close_some(&mut self, position: usize, trigger: CloseTrigger) -> Result<(), Fault> {
        let shared = self.sequencer.shared.clone();
        let now = self.sequencer.now();
        let router = &mut self.sequencer.pending.routers[position];
        let step = &shared.app.graph.stateful_steps()[position];
        let close_plan = Arc::new(router.close(CloseTrigger { now, ..trigger }));
        let ends = self.sequencer.downstream.contexts[step.context()].iter().map(|group| {
            group.send(EndUnit { step: position, close_plan: close_plan.clone(), info: self.info.clone() })
        });
        let mut ended = try_join_all(ends).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.state.push(StepChanges { step: step.name().to_owned(), changes: router.finish(&mut ended) });

        let mut emitted = EmittedRows::new(step, &*shared.store, ended);
        let earlier = self.steps.get(step.name()).map_or(0, |books| books.rows.read);
        let mut books = StepBooks::default();
        while let Some(columns) = emitted.next_batch()? {
            self.sequencer.pending.routers[position].count_emitted(&columns);
            books += self.take_rows(step, columns, earlier + books.rows.read).await?;
        }
        (books.complete, books.incomplete) = emitted.ended_stitches();
        if books.rows.read > 0 {
            *self.steps.entry(step.name().to_owned()).or_default() += books;
        }
        Ok(())
    }

    /// Runs the rows that this step has emitted through the steps below it. They follow `earlier` rows of the unit.
    async fn take_rows(
        &mut self,
        step: &Arc<StatefulStep>,
        columns: Vec<ArrayRef>,
        earlier: u64,
    ) -> Result<StepBooks, Fault> {
        let shared = self.sequencer.shared.clone();
        let read = columns[0].len() as u64;
        let slot = slot_of(&shared, step.name()).expect("the state has every step of its app");
        let subjects = if shared.app.keep_rejects.is_zero() { Vec::new() } else { step.revision_keys(&columns) };
        let revisions: Arc<[_]> = self.sequencer.pending.revisions.number(slot, self.info.unit, &subjects).into();
        let pass = shared.app.graph.begin_below(step, columns.clone());
        let origin =
            Origin::Rows { step: step.clone(), columns, emitted_at: self.now, revisions: revisions.clone(), earlier };
        let (result, permit) = self.run_rows(pass, origin).await?;
        self.connector_state.extend(self.sequencer.pending.revisions.marker_changes(
            slot,
            &subjects,
            &revisions,
            &result.rejects.lines,
        ));
        let books = StepBooks { rows: Books { read, ..result.books }, partial: result.partial, ..StepBooks::default() };
        self.send_to_sinks(result, permit);
        Ok(books)
    }
}
