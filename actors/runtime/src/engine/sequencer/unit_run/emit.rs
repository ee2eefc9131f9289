//! Closes the windows that are due in a unit, and runs the rows that they emit through the steps below.

use std::sync::Arc;

use millrace_checkpoint::StepChanges;
use millrace_connectors::fault::Fault;
use millrace_operators::{CloseTrigger, EmittedRows};

use super::UnitRun;
use super::flight::Departure;
use crate::engine::context::run_all;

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

    /// Emits what is due in one step, and collects the changes of the step's router.
    pub(super) async fn close(&mut self, position: usize, trigger: CloseTrigger) -> Result<(), Fault> {
        self.finish_passes().await?;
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
        let plan = Arc::new(router.close(CloseTrigger { now, ..trigger }));
        let groups = self.sequencer.downstream.contexts[step.context()].iter_mut();
        let tasks =
            groups.filter(|_| plan.concerns_groups_of(step)).map(|it| it.close(position, plan.clone(), &self.info));
        let closed = run_all(tasks.collect(), !self.open.has_had_large && !plan.is_large()).await?;
        self.state.push(StepChanges { step: step.name().to_owned(), changes: router.finish(&closed) });

        let mut emitted = EmittedRows::new(step, &*shared.store, closed);
        let mut earlier = self.steps.get(step.name()).map_or(0, |books| books.rows.read);
        while let Some(rows) = emitted.next_batch()? {
            let count = rows.rows() as u64;
            let permit = self.permit_for(rows.memory()).await?;
            self.depart(Departure::Emitted { position, rows: Box::new(rows), earlier, emitted_at: self.now }, permit)
                .await?;
            earlier += count;
        }
        self.finish_passes().await?;
        if let Some(books) = self.steps.get_mut(step.name()) {
            let (complete, incomplete) = emitted.ended_stitches();
            books.complete += complete;
            books.incomplete += incomplete;
        }
        Ok(())
    }
}
