//! An app's streams, and the steps between them.

mod builder;
mod call_times;
mod citing;
mod context_reader;
mod held_rows;
mod measured;
mod outline;
mod partitioning;
mod pipeline;
mod sink_reader;
mod step_reader;
mod takers;
mod traced;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringViewArray};
use millrace_checkpoint::StoreError;
use millrace_formats::{Malformed, Records, Schema};

use crate::consumers::SINK_LABEL;
use crate::pass::Reason;
use crate::stateful::Sender;
use crate::steps::{Stateless, StepRun, Union};
use crate::{
    ConsumerLog, FileValues, Grouping, Lookups, Measure, MeasureColumns, Meter, Pass, RemoteTable, StatefulStep,
    StreamId,
};

pub use builder::GraphBuilder;
pub use call_times::CallTimes;
pub use context_reader::CONTEXT_LIST;
pub use held_rows::{RowSource, held_fields, held_values};
pub(crate) use measured::{FlowPlan, FlowStep};
pub use outline::{GraphNode, RowCondition};
pub use partitioning::{ExchangePoint, Partitioning, partition_of};
pub(crate) use pipeline::{PIPELINE, Pipeline};
pub use step_reader::STEP_LIST;
pub(crate) use traced::TracedStreams;

/// What `from` calls the stream that has a row for each unit.
pub const LEDGER: &str = "ledger";

#[derive(Default)]
pub struct Graph {
    /// Each stream's name, or its place in the app file where it has none.
    labels: Vec<Arc<str>>,
    nodes: Vec<GraphNode>,
    chain: Vec<Step>,
    /// The steps of all contexts, in order.
    context: Vec<Step>,
    stateful: Vec<Arc<StatefulStep>>,
    groupings: Vec<Grouping>,
    meters: Vec<Meter>,
    remote_tables: Vec<Arc<dyn RemoteTable>>,
    /// Whether the first context's groups go by file name.
    has_file_groups: bool,
    /// The ledger's stream, if a sink reads it.
    ledger: Option<StreamId>,
    /// For each sink and stateful step, by label, the lineage fingerprint of its input.
    fingerprints: BTreeMap<String, u64>,
    partitioning: Partitioning,
    /// Whether an expression calls `record_number()` or `unit()`, and whether one calls `unit()`.
    cites_records: bool,
    cites_units: bool,
    /// Set if the app has `trace`.
    traced: Option<Arc<TracedStreams>>,
    measures: Vec<Measure>,
    /// Set if the app has measures.
    flow: Option<Arc<FlowPlan>>,
}

/// A source's streams, one for each record type.
pub struct SourceStreams {
    name: Arc<str>,
    streams: Vec<StreamId>,
}

/// Consecutive records of one file.
pub struct SourceBatch<'a> {
    pub rows: usize,
    /// Gives the number that the record in a row has in its input.
    pub number_of: &'a dyn Fn(usize) -> u64,
    pub types: Vec<Records>,
    pub malformed: Vec<Malformed>,
    pub file: &'a mut FileValues,
    /// The value captured from the file's name in variant C, or empty.
    pub scope: &'a str,
    /// The number of the chain. `sender` is the file's sender, or empty if the source has no senders. Both are `None`
    /// in a replay.
    pub channel: Option<usize>,
    pub sender: Option<Arc<str>>,
    /// In a replay, the sinks and steps that have already consumed each record.
    pub consumers: ConsumerLog,
    /// In a rerun, the rows of the records that must be rejected again, each with the step or source that does so.
    pub withheld: Vec<(usize, Arc<str>)>,
}

pub struct Sink {
    pub name: String,
    pub schema: Schema,
    /// The fields of their file that its rows have.
    pub file_fields: Vec<String>,
    /// A step above the sink that can emit several rows for one key, each with only what was added since the last.
    pub additive_step: Option<Arc<str>>,
    /// Whether its rows come from a step with `emit: total`, so that a later row replaces an earlier one.
    pub has_totals: bool,
    pub measures: MeasureColumns,
}

pub struct Step {
    label: Arc<str>,
    output: StreamId,
    operator: Operator,
    rejects_whole_records: bool,
}

enum Operator {
    Union(Union),
    Stateless(StreamId, Box<dyn Stateless>),
    /// The position among the graph's stateful steps.
    Stateful(usize),
}

impl Operator {
    fn inputs(&self, stateful: &[Arc<StatefulStep>]) -> Vec<StreamId> {
        match self {
            Self::Union(union) => union.inputs().collect(),
            Self::Stateless(input, _) => vec![*input],
            Self::Stateful(position) => vec![stateful[*position].input()],
        }
    }
}

impl Step {
    /// Runs a stateless step. For a stateful step it only returns the position, because the caller must run that on the
    /// groups.
    pub fn run(&self, pass: &mut Pass, lookups: &Lookups) -> Result<Option<usize>, StoreError> {
        pass.rejects_whole_records = self.rejects_whole_records;
        pass.enter_step(self.output);
        pass.log_step(self.output);
        let output = match &self.operator {
            Operator::Stateful(position) => return Ok(Some(*position)),
            Operator::Union(union) => union.gather(pass),
            Operator::Stateless(input, operator) => {
                let Some(mut batch) = pass.get(*input) else { return Ok(None) };
                operator.apply(&mut batch, &mut StepRun { step: &self.label, pass, lookups })?;
                // A sink has delivered its rows by now.
                if !self.label.starts_with(SINK_LABEL) {
                    pass.withhold(&self.label, &mut batch);
                }
                Some(batch)
            }
        };
        // Without input, leave the output alone: the pass may have begun with that stream.
        if let Some(batch) = output {
            pass.put(self.output, batch);
        }
        Ok(None)
    }
}

impl Graph {
    pub fn run_chain(&self, source: &SourceStreams, batch: SourceBatch, lookups: &Lookups) -> Result<Pass, StoreError> {
        let mut pass = Pass::new(
            self.labels.len(),
            batch.rows,
            batch.sender.map(|sender| (source.name.clone(), sender)),
            batch.consumers,
        );
        pass.record_history(self.traced.as_ref());
        self.identify(&mut pass, None, batch.number_of);
        let given = || {
            let channel: ArrayRef = Arc::new(Int64Array::from(vec![batch.channel.map(|channel| channel as i64)]));
            let group = self.has_file_groups.then(|| Arc::new(StringViewArray::from(vec![batch.scope])) as ArrayRef);
            [channel].into_iter().chain(group).collect()
        };
        pass.log_flow(self.flow.as_ref());
        pass.refuse_malformed(&source.name, batch.malformed);
        pass.withheld = batch.withheld;
        pass.withhold_at_source(&source.name);
        pass.log_rejects_of_source(&source.name);
        for (stream, Records { mut columns, rows }) in source.streams.iter().zip(batch.types) {
            let length = columns[0].len();
            columns.extend(batch.file.columns(length, given));
            pass.begin(*stream, columns, rows);
        }
        for step in &self.chain {
            assert!(step.run(&mut pass, lookups)?.is_none(), "a chain has no stateful step");
        }
        Ok(pass)
    }

    /// What its `query` steps ask.
    pub fn remote_tables(&self) -> &[Arc<dyn RemoteTable>] {
        &self.remote_tables
    }

    /// A pass that starts with rows that a stateful step has emitted.
    pub fn begin_below(&self, step: &StatefulStep, columns: Vec<ArrayRef>) -> Pass {
        let mut pass = self.begin(step.output, columns, Some((step.name().into(), "".into())));
        pass.record_emitter(step.name());
        pass
    }

    /// A pass that starts with a row of the ledger, or `None` if no sink reads the ledger.
    pub fn begin_ledger(&self, row: impl FnOnce() -> Vec<ArrayRef>) -> Option<Pass> {
        self.ledger.map(|stream| self.begin(stream, row(), None))
    }

    fn begin(&self, stream: StreamId, columns: Vec<ArrayRef>, sender: Option<Sender>) -> Pass {
        let mut pass = Pass::new(self.labels.len(), columns[0].len(), sender, ConsumerLog::default());
        pass.record_history(self.traced.as_ref());
        pass.log_flow(self.flow.as_ref().filter(|_| self.ledger != Some(stream)));
        pass.begin(stream, columns, None);
        pass
    }

    /// The lineage fingerprint of a sink's or stateful step's input. It changes if an edit numbers the copies of a
    /// record differently.
    pub fn lineage(&self, label: &str) -> Option<u64> {
        self.fingerprints.get(label).copied()
    }

    pub fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    pub fn nodes(&self) -> &[GraphNode] {
        &self.nodes
    }

    pub fn context_steps(&self) -> &[Step] {
        &self.context
    }

    /// The stateful steps, in the order in which records reach them.
    pub fn stateful_steps(&self) -> &[Arc<StatefulStep>] {
        &self.stateful
    }

    /// Whether any records of this source reach a stateful step.
    pub fn has_state_for(&self, source: &str) -> bool {
        self.stateful.iter().flat_map(|step| step.upstreams()).any(|upstream| **upstream == *source)
    }

    /// Every reason for which a record can be rejected. A reason may come more than once.
    pub fn reasons(&self) -> impl Iterator<Item = &str> {
        let named = self.chain.iter().chain(&self.context).filter_map(|step| match &step.operator {
            Operator::Stateless(_, operator) => operator.reason(),
            _ => None,
        });
        Reason::BUILT_IN.iter().chain(named).map(Reason::name)
    }

    pub fn measures(&self) -> &[Measure] {
        &self.measures
    }

    pub fn meters(&self) -> &[Meter] {
        &self.meters
    }

    /// One for each context.
    pub fn groupings(&self) -> &[Grouping] {
        &self.groupings
    }
}
