//! Runs the stateless steps on one batch. A worker can do that as well as the chain.

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_formats::{Decoded, RawRecords};
use millrace_operators::{ConsumerLog, FileValues, Pass, RunningTotal, SourceBatch};

use crate::engine::exchange::{self, EncodedFrame};
use crate::engine::script::Repeat;
use crate::engine::shared::Shared;
use crate::engine::unit::PinnedLookups;
use crate::plan::{AppPlan, SourcePlan};

/// What all batches of a unit have in common.
#[derive(Clone)]
pub(super) struct UnitConstants {
    pub(super) shared: Arc<Shared>,
    pub(super) source: usize,
    pub(super) channel: usize,
    pub(super) lookups: PinnedLookups,
    pub(super) repeat: Option<Arc<Repeat>>,
    pub(super) values: FileValues,
    pub(super) scope: Arc<str>,
    pub(super) sender: Arc<str>,
}

/// A batch that has been through the chain's steps.
pub(super) struct RunBatch {
    pub(super) pass: Pass,
    pub(super) raw: RawRecords,
    /// The records for other shards. It is `None` if the contexts run here.
    pub(super) outgoing: Option<Vec<EncodedFrame>>,
    /// The batch's part of each of its source's control totals.
    pub(super) totals: Vec<RunningTotal>,
}

impl RunBatch {
    /// In a cluster, takes out the records whose contexts run on other shards.
    pub(super) fn split(app: &AppPlan, mut pass: Pass, raw: RawRecords) -> Self {
        let record = |row| (raw.record_number(row), raw.bytes(row));
        let outgoing = exchange::split_off(app, &mut pass, raw.preamble(), record);
        Self { pass, raw, outgoing, totals: Vec::new() }
    }
}

impl UnitConstants {
    pub(super) fn source(&self) -> &SourcePlan {
        &self.shared.app.sources[self.source]
    }

    pub(super) fn run(&mut self, decoded: Decoded) -> Result<RunBatch, StoreError> {
        let app = &self.shared.app;
        let source = &app.sources[self.source];
        let totals = source.totals.iter().map(|total| total.of(&decoded)).collect();
        let Decoded { types, malformed, raw } = decoded;
        let withheld = self.repeat.as_ref().map(|repeat| repeat.withheld(raw.rows(), |row| raw.record_number(row)));
        let batch = SourceBatch {
            rows: raw.rows(),
            number_of: &|row| raw.record_number(row),
            types,
            malformed,
            file: &mut self.values,
            scope: &self.scope,
            channel: Some(self.channel),
            sender: Some(self.sender.clone()),
            consumers: ConsumerLog::default(),
            withheld: withheld.unwrap_or_default(),
        };
        let pass = app.graph.run_chain(&source.streams, batch, &self.lookups)?;
        Ok(RunBatch { totals, ..RunBatch::split(app, pass, raw) })
    }
}
