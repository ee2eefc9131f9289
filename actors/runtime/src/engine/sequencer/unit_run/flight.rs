//! The stretches of a pass between its turns. Each can run on a worker, because none needs the sequencer's state.

use std::sync::Arc;
use std::time::Duration;

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Books, Postings, Tally};
use millrace_connectors::fault::Fault;
use millrace_operators::{
    ContextPass, Delivery, EmittedBatch, Flow, Outlooks, Pass, PassHistory, PassOutcome, Reading, Reply, RevisionKey,
};

use crate::engine::context::{NumberedTask, run_all};
use crate::engine::rejects::{Origin, Rejects};
use crate::engine::script::Repeat;
use crate::engine::sequencer::outputs::SinkRows;
use crate::engine::shared::Shared;
use crate::engine::unit::{PinnedLookups, UnitInfo};

/// What all passes of a unit have in common.
pub(super) struct UnitScope {
    pub(super) shared: Arc<Shared>,
    pub(super) info: Arc<UnitInfo>,
    pub(super) lookups: PinnedLookups,
    pub(super) repeat: Option<Arc<Repeat>>,
}

/// What a pass begins with.
pub(super) enum Departure {
    Pass {
        pass: Box<Pass>,
        origin: Origin,
        /// False if the contexts run on other shards.
        runs_contexts: bool,
    },
    /// Rows that the stateful step at `position` has emitted, after `earlier` rows in the same unit.
    Emitted { position: usize, rows: Box<EmittedBatch>, earlier: u64, emitted_at: i64 },
}

/// What the sequencer must know of a batch that a step has emitted.
pub(super) struct Emission {
    pub(super) position: usize,
    pub(super) tally: Tally,
    pub(super) subjects: Vec<RevisionKey>,
}

/// A pass, with all that travels along.
pub(super) struct Flight<P> {
    pub(super) pass: P,
    pub(super) origin: Origin,
    pub(super) emission: Option<Emission>,
}

/// Where a pass waits for its turn.
pub(super) enum Arrival {
    /// At the router of the stateful step with this position.
    Router(usize, Box<Flight<ContextPass>>),
    /// After its last step.
    End(Box<Flight<ContextPass>>),
    Finished(Box<PassResult>),
}

/// What has become of the records or rows of one pass.
pub(super) struct PassResult {
    pub(super) rows: Vec<SinkRows>,
    /// The rows for the sinks whose rows the trail keeps.
    pub(super) kept: Vec<Delivery>,
    pub(super) rejects: Rejects,
    pub(super) books: Books,
    pub(super) partial: u64,
    pub(super) records: usize,
    /// Set if the app traces.
    pub(super) history: Option<PassHistory>,
    pub(super) postings: Postings,
    pub(super) readings: Vec<Reading>,
    pub(super) pauses: Vec<(Arc<str>, Duration)>,
    pub(super) emission: Option<Emission>,
}

impl Departure {
    pub(super) fn records(&self) -> usize {
        match self {
            Self::Pass { pass, .. } => pass.records(),
            Self::Emitted { rows, .. } => rows.rows(),
        }
    }
}

impl UnitScope {
    /// `reading_unit` is the unit that has read the records, or has emitted the rows.
    pub(super) fn begin(
        &self,
        departure: Departure,
        number: u64,
        outlooks: &Outlooks,
        reading_unit: u64,
    ) -> Result<Arrival, Fault> {
        let app = &self.shared.app;
        let (Flight { mut pass, origin, emission }, runs_contexts) = match departure {
            Departure::Pass { pass, origin, runs_contexts } => {
                (Flight { pass: *pass, origin, emission: None }, runs_contexts)
            }
            Departure::Emitted { position, rows, earlier, emitted_at } => {
                let step = app.graph.stateful_steps()[position].clone();
                let columns = rows.columns(&step)?;
                let subjects = if app.keep_rejects.is_zero() { Vec::new() } else { step.revision_keys(&columns) };
                let emission = Some(Emission { position, tally: step.tally_emitted(&columns), subjects });
                let pass = app.graph.begin_below(&step, columns.clone());
                let origin = Origin::Rows { step, columns, emitted_at, revisions: Vec::new(), earlier };
                (Flight { pass, origin, emission }, true)
            }
        };
        app.graph.identify(&mut pass, Some(reading_unit), |row| origin.number(row).unwrap_or(0));
        let flight = Box::new(Flight { pass: ContextPass::new(pass, number, outlooks), origin, emission });
        if runs_contexts { self.advance(flight) } else { Ok(Arrival::End(flight)) }
    }

    fn advance(&self, mut flight: Box<Flight<ContextPass>>) -> Result<Arrival, Fault> {
        Ok(match flight.pass.advance(&self.shared.app.graph, &self.lookups)? {
            Some(position) => Arrival::Router(position, flight),
            None => Arrival::End(flight),
        })
    }

    /// Has the groups do a stateful step, and runs the steps after it.
    pub(super) async fn push(
        &self,
        mut flight: Box<Flight<ContextPass>>,
        tasks: Vec<NumberedTask<Reply>>,
        is_small: bool,
    ) -> Result<Arrival, Fault> {
        flight.pass.complete(&self.shared.app.graph, run_all(tasks, is_small).await?)?;
        self.advance(flight)
    }

    /// Counts a pass that has settled. Unless it `encodes` the sinks' rows and the rejects, the sinks do.
    pub(super) fn finish(&self, Flight { mut pass, origin, emission }: Flight<Pass>, encodes: bool) -> Arrival {
        let sinks = &self.shared.app.sinks;
        let written = self.repeat.as_ref().and_then(|repeat| repeat.written_records(&pass));
        let records = pass.records();
        let history = pass.take_history();
        let Flow { postings, rejected: sums } = pass.take_flow(origin.arrival());
        let PassOutcome { deliveries, rejects, books, partial, consumers, readings, pauses } = pass.finish();
        let kept = deliveries.iter().filter(|delivery| sinks[delivery.sink].keeps_rows).cloned().collect();
        let sink_rows = |Delivery { sink, mut batch }| {
            if let Some(written) = &written {
                let is_written = BooleanBuffer::collect_bool(batch.live.len(), |row| written.value(batch.origin(row)));
                batch.live = &batch.live & &is_written;
            }
            (batch.live.count_set_bits() > 0).then(|| SinkRows::of(&self.shared.app, sink, batch, encodes))
        };
        let rows = deliveries.into_iter().filter_map(sink_rows).collect();
        let mut rejects = Rejects { lines: rejects, consumers, origin, written, sums, encoded: None };
        rejects.encoded = encodes.then(|| rejects.encode(&self.info));
        Arrival::Finished(Box::new(PassResult {
            rows,
            kept,
            rejects,
            books,
            partial,
            records,
            history,
            postings,
            readings,
            pauses,
            emission,
        }))
    }
}
