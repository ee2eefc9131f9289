//! What one unit has written to each sink: its rows, its totals, and the names of its files.

use std::collections::BTreeSet;

use millrace_checkpoint::{Change, Output, Postings, Tally};
use millrace_connectors::api::{AppView, REJECTED};
use millrace_connectors::fault::Fault;
use millrace_formats::value::instant;
use millrace_formats::{Ends, Partition, spool};
use millrace_operators::{Batch, FileFacts};

use super::sink_accounts::SinkAccount;
use super::{PendingState, UnitError};
use crate::engine::sink::Rows;
use crate::engine::unit::UnitInfo;
use crate::plan::{AppPlan, FileName, Naming, PARTITION_PREFIX};
use crate::spool::{Gathered, OutputFile, PartitionTotals, UnwritableRows};

pub(super) struct Outputs {
    /// By sink, with the one for rejects last.
    written: Vec<Written>,
    /// The time of the unit.
    now: i64,
    /// The steps and sinks that must emit all that they hold.
    pub(super) flush: Vec<String>,
}

#[derive(Default)]
struct Written {
    rows: u64,
    /// Counted only for a sink that gathers.
    bytes: u64,
    totals: PartitionTotals,
    /// Whether these rows start a new file, because they do not fit into one with the rows gathered before.
    starts_new_file: bool,
    /// For the sink's account.
    received: Tally,
}

/// Rows for a sink, with what can be worked out from them on any thread.
pub(super) struct SinkRows {
    pub(super) sink: usize,
    batch: Batch,
    tally: Tally,
    /// Counted only for a sink that gathers.
    spooled_bytes: u64,
    encoded: Option<Vec<u8>>,
}

impl SinkRows {
    /// With `encodes`, it also encodes the rows, if that can be done apart from the rest of their file.
    pub(super) fn of(app: &AppPlan, sink: usize, batch: Batch, encodes: bool) -> Self {
        let plan = &app.sinks[sink];
        let rows = || Vec::from_iter(batch.live.set_indices());
        Self {
            sink,
            tally: plan.measures.tally(&batch.columns, &batch.live),
            spooled_bytes: plan.gather.map_or(0, |_| spool::size(&batch.columns, &rows())),
            encoded: encodes.then(|| plan.encode_apart(&batch.columns, &rows())).flatten(),
            batch,
        }
    }

    pub(super) fn into_message(self) -> Rows {
        match self.encoded {
            Some(bytes) => Rows::Encoded { bytes, rows: self.batch.live.count_set_bits() },
            None => Rows::Table(self.batch),
        }
    }
}

/// What happens to a sink's unwritten rows: those of this unit, and those gathered before.
struct Disposition {
    /// The rows that the sink writes out now.
    due: Option<Gathered>,
    /// The rows that stay gathered, if the unit has added to them.
    kept: Option<Gathered>,
}

impl Outputs {
    pub(super) fn new(app: &AppPlan, now: i64) -> Self {
        let written = (0..=app.sinks.len()).map(|_| Written::default());
        Self { written: written.collect(), now, flush: Vec::new() }
    }

    pub(super) fn add(&mut self, app: &AppPlan, SinkRows { sink, batch, tally, spooled_bytes, .. }: &SinkRows) {
        let Written { rows, bytes, totals, received, .. } = &mut self.written[*sink];
        *rows += batch.live.count_set_bits() as u64;
        *bytes += spooled_bytes;
        totals.add(&app.sinks[*sink], &batch.columns, &batch.live);
        *received += tally;
    }

    pub(super) fn add_staged(&mut self, sink: usize, tally: &Tally) {
        self.written[sink].rows += tally.count.cast_unsigned();
        self.written[sink].received += tally;
    }

    pub(super) fn add_rejects(&mut self, app: &AppPlan, lines: usize) {
        self.written[app.sinks.len()].rows += lines as u64;
    }

    /// Decides, for each sink, whether the unit's rows go into the same files as those gathered before. It fails if the
    /// unit's rows cannot be written even alone.
    pub(super) fn arrange(&mut self, app: &AppPlan, pending: &PendingState) -> Result<(), UnitError> {
        for ((plan, written), before) in app.sinks.iter().zip(&mut self.written).zip(&pending.totals) {
            if written.totals.check(plan, before).is_err() {
                let alone = written.totals.check(plan, &PartitionTotals::default());
                alone.map_err(|error| UnitError::unwritable(plan, &error))?;
                written.starts_new_file = true;
            }
        }
        Ok(())
    }

    fn disposition(&self, app: &AppPlan, sink: usize, pending: &PendingState) -> Disposition {
        let written = &self.written[sink];
        let own = Gathered { since: self.now, rows: written.rows, bytes: written.bytes };
        let before = pending.gathered.get(sink).copied().flatten();
        if written.starts_new_file {
            return Disposition { due: before, kept: Some(own) };
        }
        let all = before.map_or(own, |it| Gathered { rows: it.rows + own.rows, bytes: it.bytes + own.bytes, ..it });
        match app.sinks.get(sink).is_none_or(|plan| all.is_due(plan, self.now, &self.flush)) {
            true => Disposition { due: Some(all).filter(|all| all.rows > 0), kept: None },
            false => Disposition { due: None, kept: Some(all).filter(|_| own.rows > 0) },
        }
    }

    /// The outputs of this unit, as the ledger will have them.
    pub(super) fn named(&self, app: &AppPlan, info: &UnitInfo, pending: &PendingState) -> Vec<Output> {
        let of_sink = |sink| self.files(app, sink, info, pending).unwrap_or_default();
        (0..self.written.len()).flat_map(of_sink).map(|file| file.output).collect()
    }

    /// The files that this unit ends for the sink at this position. A sink that writes no files has one output too.
    pub(super) fn files(
        &self,
        app: &AppPlan,
        sink: usize,
        info: &UnitInfo,
        pending: &PendingState,
    ) -> Result<Vec<OutputFile>, UnwritableRows> {
        let Some(due) = self.disposition(app, sink, pending).due else { return Ok(Vec::new()) };
        let plan = app.sinks.get(sink);
        let prefix = if plan.is_some_and(|plan| plan.has_exact_names) { String::new() } else { app.name_prefix() };
        let sequence = |partition: &Partition| pending.numberings.get(sink).map_or(0, |it| it.next(&partition.key()));
        let output = |partition: &Partition, rows: u64, part: u32| {
            let value = |name: &str| {
                let column = name.strip_prefix(PARTITION_PREFIX);
                let named = partition.named.iter().find(|(known, _)| Some(known.as_str()) == column);
                named.map_or_else(|| info.text(name), |(_, value)| value.as_str())
            };
            let time = instant(due.since);
            let naming = Naming {
                prefix: &prefix,
                unit: info.unit,
                sequence: sequence(partition),
                time,
                zone: &app.zone,
                value: &value,
            };
            let name = match plan {
                Some(plan) => plan.file_name.as_ref().map(|name| name.render(&naming)),
                None => Some(FileName::usual("jsonl").render(&naming)),
            };
            Output {
                sink: plan.map_or(REJECTED, |plan| &plan.name).to_owned(),
                directory: plan.and_then(|plan| plan.directory.clone()),
                file: name.map(|name| partition.folder.clone() + &name),
                rows,
                part,
                sent_as: plan.and_then(|plan| plan.sent_as()),
                refused: 0,
            }
        };
        let Some(plan) = plan.filter(|plan| PartitionTotals::are_needed(plan)) else {
            let output = output(&Partition::default(), due.rows, 0);
            return Ok(vec![OutputFile { partition: String::new(), output, ends: Ends::default() }]);
        };
        let mut totals = pending.totals[sink].clone();
        if !self.written[sink].starts_new_file {
            totals.merge(plan, &self.written[sink].totals);
        }
        let mut files = Vec::new();
        let mut names = BTreeSet::new();
        for (part, (path, totals)) in (0..).zip(totals.files()) {
            let partition = plan.format.partition(path);
            let facts = FileFacts { sequence: sequence(&partition), time: due.since, closed_at: self.now };
            let ends =
                plan.ends(totals, facts).map_err(|error| UnwritableRows::Summary { path: path.clone(), error })?;
            let output = output(&partition, totals.rows, part);
            if let Some(name) = output.file.clone().filter(|name| !names.insert(name.clone())) {
                return Err(UnwritableRows::SameName { sink: plan.name.clone(), name });
            }
            files.push(OutputFile { partition: path.clone(), output, ends });
        }
        Ok(files)
    }

    /// Posts the sink's account. Call it after [`Self::settle`].
    pub(super) fn post(
        &self,
        app: &AppPlan,
        sink: usize,
        files: &[OutputFile],
        keeps_received: bool,
        pending: &mut PendingState,
        postings: &mut Postings,
    ) {
        let Some(plan) = app.sinks.get(sink) else { return };
        let account = SinkAccount {
            received: &self.written[sink].received,
            written: files.iter().map(|file| file.output.rows).sum(),
            gathered: pending.gathered[sink].map_or(0, |gathered| gathered.rows),
            keeps_received,
        };
        account.post(&plan.name, &mut pending.gathered_sums[sink], postings);
    }

    /// Uses up the sequence numbers of the sink's `files`, and adds their counters to `changes`. Returns all that the
    /// sink has gathered, if it keeps this unit's rows for a later file.
    pub(super) fn settle(
        &self,
        app: &AppPlan,
        sink: usize,
        files: &[OutputFile],
        pending: &mut PendingState,
        changes: &mut Vec<Change>,
    ) -> Result<Option<Gathered>, Fault> {
        let Some(plan) = app.sinks.get(sink) else { return Ok(None) };
        let Disposition { due, kept } = self.disposition(app, sink, pending);
        for key in BTreeSet::from_iter(files.iter().map(|file| plan.format.partition(&file.partition).key())) {
            let change = pending.numberings[sink].advance(plan, &key);
            changes.extend(change.map_err(|error| Fault::Retryable(error.to_string()))?);
        }
        if due.is_some() {
            pending.gathered[sink] = None;
            pending.totals[sink] = PartitionTotals::default();
        }
        if kept.is_some() {
            pending.gathered[sink] = kept;
            pending.totals[sink].merge(plan, &self.written[sink].totals);
        }
        Ok(kept)
    }
}
