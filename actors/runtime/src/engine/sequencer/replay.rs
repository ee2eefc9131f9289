//! Sends held rejects through the app again.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use millrace_checkpoint::{Action, Books, Held, HeldKey, HeldKind, HeldRecord, RecordConsumer, Replay, Tally};
use millrace_connectors::fault::Fault;
use millrace_connectors::publishing::superseded;
use millrace_formats::Decoded;
use millrace_operators::{ConsumerLog, Consumption, FileValues, RowSource, SourceBatch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Sequencer;
use super::handling::Picked;
use super::unit_run::UnitRun;
use crate::audit::{HeldRejects, Selection};
use crate::engine::exchange;
use crate::engine::shared::Shared;
use crate::engine::unit::{FileTexts, PinnedLookups, UnitInfo, recalled_values, texts};
use crate::plan::{AppPlan, SinkPlan, SourcePlan};

// A field with `serde(default)` is missing in the answers of earlier releases, which a cluster must still merge.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Replayed {
    /// The books of the replayed records. The rows of stateful steps count here too.
    pub records: Books,
    /// The records that passed on some branch and were rejected again on another. They stay held.
    #[serde(default)]
    #[schemars(!default)]
    pub partial: u64,
    /// The rows that passed, and that a database or queue then refused. They are held.
    #[serde(default)]
    #[schemars(!default)]
    pub refused: u64,
    /// The records that passed the chain and were sent to other shards, whose books have them.
    pub handed_on: u64,
    /// The records that were not tried and stay held. The app no longer has their source or step, or a sink or step
    /// that has already taken them.
    pub unfit: u64,
    /// The names of the sources, sinks and steps that made records unfit.
    pub changed: BTreeSet<String>,
    /// False if a pause, a reload, a shutdown or a sink that is behind has ended the replay early. It is safe to ask
    /// again.
    pub complete: bool,
}

/// The file that held rejects came from, as the current app reads it.
pub(super) struct OriginFile<'a> {
    source: &'a SourcePlan,
    name: &'a Path,
    values: FileValues,
    scope: Arc<str>,
}

impl<'a> OriginFile<'a> {
    fn of(app: &'a AppPlan, origin: &'a Replay, envelope: &FileTexts) -> Option<Self> {
        let source = &app.sources[app.source_named(&origin.source)?];
        let name = Path::new(OsStr::from_bytes(&origin.name));
        Some(Self { source, name, values: recalled_values(source, name, envelope), scope: app.scope_of(name).ok()? })
    }
}

/// Where the replay of a batch enters the current app.
pub(super) enum EntryPoint<'a> {
    Source(OriginFile<'a>),
    BelowStep(RowSource<'a>),
    /// The sink's position.
    Sink(usize),
}

impl<'a> EntryPoint<'a> {
    /// The error is the name of the source, step or sink that the app no longer has.
    pub(super) fn of(shared: &'a Shared, held: &'a Held) -> Result<Self, &'a str> {
        match &*held.kind {
            HeldKind::Records => OriginFile::of(&shared.app, &held.origin, &held.envelope)
                .map(Self::Source)
                .ok_or(held.origin.source.as_str()),
            HeldKind::Rows { step, slot, fields } => {
                let source = shared.app.graph.row_source(current_name(shared, step, *slot), fields);
                source.map(Self::BelowStep).ok_or(step.as_str())
            }
            HeldKind::Refused { sink, sent_as, key, .. } => {
                let is_alike = |plan: &SinkPlan| {
                    plan.name == *sink && plan.sent_as().as_ref() == Some(sent_as) && plan.config.upsert_key() == key
                };
                shared.app.sinks.iter().position(is_alike).map(Self::Sink).ok_or(sink.as_str())
            }
        }
    }

    /// Returns the records that are rejected again.
    pub(super) async fn replay(
        mut self,
        run: &mut UnitRun<'_>,
        shared: &Shared,
        preamble: &[u8],
        records: Vec<HeldRecord>,
        lookups: &PinnedLookups,
    ) -> Result<Vec<HeldRecord>, Fault> {
        let app = &shared.app;
        let consumptions =
            |record: &HeldRecord| record.consumers.iter().filter_map(|consumer| resolve(shared, consumer)).collect();
        let consumers = ConsumerLog::of_replay(records.iter().map(consumptions).collect());
        let (pass, outgoing) = match &mut self {
            Self::Source(OriginFile { source, values, scope, .. }) => {
                let Decoded { types, malformed, .. } =
                    source.decoding.decode_again(preamble, records.iter().map(|record| &record.raw[..]));
                let rows = records.len();
                let number_of = &|row: usize| records[row].number;
                let batch = SourceBatch {
                    rows,
                    number_of,
                    types,
                    malformed,
                    file: values,
                    scope,
                    channel: None,
                    sender: None,
                    consumers,
                    withheld: run.withheld(&records),
                };
                let mut pass = app.graph.run_chain(&source.streams, batch, lookups)?;
                let record = |row: usize| (records[row].number, records[row].raw.as_slice().into());
                let outgoing = exchange::split_off(app, &mut pass, preamble, record);
                (pass, outgoing)
            }
            Self::BelowStep(source) => {
                let rows = Vec::from_iter(records.iter().map(|record| &record.values[..]));
                (app.graph.resume_below(source, &rows, consumers)?, None)
            }
            Self::Sink(sink) => {
                stage_again(run, shared, *sink, &records).await;
                return Ok(Vec::new());
            }
        };
        run.replay_batch(pass, outgoing, records).await
    }
}

/// Stages refused rows again. If the destination refuses them again after the commit, they are held as new rejects.
async fn stage_again(run: &mut UnitRun<'_>, shared: &Shared, sink: usize, records: &[HeldRecord]) {
    let mut staged = Vec::new();
    let mut tally = Tally::of(records.len() as u64);
    for record in records {
        shared.app.sinks[sink].encode_refused(&record.raw, &mut staged);
        tally.add_sums(&shared.app.sinks[sink].sums_of_refused(&record.raw));
    }
    run.books.passed += records.len() as u64;
    run.stage(sink, staged, &tally).await;
}

/// Leaves out the refused rows whose sink has sent a later row with the same key.
pub(super) fn not_superseded(
    shared: &Shared,
    entry_point: &EntryPoint,
    records: Vec<HeldRecord>,
) -> Result<Vec<HeldRecord>, Fault> {
    let EntryPoint::Sink(sink) = entry_point else { return Ok(records) };
    let mut newest = Vec::new();
    for record in records {
        if !superseded::is_superseded(&shared.store, &shared.app.sinks[*sink], &record.raw)? {
            newest.push(record);
        }
    }
    Ok(newest)
}

/// The step's current name. A stateful step that has been renamed is recognised by the slot of its state.
fn current_name<'a>(shared: &'a Shared, name: &'a str, slot: Option<u64>) -> &'a str {
    shared.store.slots().find(|(_, known)| slot == Some(*known)).map_or(name, |(step, _)| step)
}

/// Finds a sink or step that has already taken the record in the current app. If it is gone or wired differently, a
/// replay could count the record twice.
fn resolve(shared: &Shared, consumer: &RecordConsumer) -> Option<Consumption> {
    let label = current_name(shared, &consumer.label, consumer.slot);
    let consumption = Consumption { label: label.into(), copy: consumer.copy, memo: consumer.memo.clone() };
    (consumption.is_only_observed() || shared.app.graph.lineage(label)? == consumer.lineage).then_some(consumption)
}

impl Replayed {
    pub(super) fn pick_selected(
        &mut self,
        shared: &Shared,
        batches: Vec<(HeldKey, Held)>,
        selection: &Selection,
    ) -> Vec<Picked> {
        let pick = |(key, held)| {
            let is_selected = selection.records_of(&held);
            self.pick(shared, key, held, is_selected)
        };
        batches.into_iter().filter_map(pick).collect()
    }

    /// Picks the `wanted` records of a batch that the app still fits. It counts the unfit ones.
    pub(super) fn pick(
        &mut self,
        shared: &Shared,
        key: HeldKey,
        held: Held,
        wanted: impl Fn(&HeldRecord) -> bool,
    ) -> Option<Picked> {
        let missing = EntryPoint::of(shared, &held).err().map(str::to_owned);
        Picked::of(key, held, |record| {
            if !wanted(record) {
                return false;
            }
            let lost = record.consumers.iter().filter(|consumer| resolve(shared, consumer).is_none());
            let changed = Vec::from_iter(lost.map(|consumer| consumer.label.clone()).chain(missing.clone()));
            let is_fit = changed.is_empty();
            self.unfit += u64::from(!is_fit);
            self.changed.extend(changed);
            is_fit
        })
    }
}

impl Sequencer {
    pub(super) async fn replay(&mut self, selection: &Selection) -> Result<Replayed, Fault> {
        let shared = self.shared.clone();
        let end = self.all_committed().await?;
        let mut replayed = Replayed::default();
        // A refused row must not be sent again before a newer row of its key has been published.
        if shared.outbox.is_any_sink_behind() {
            return Ok(replayed);
        }
        let mut rejects = HeldRejects::new(&shared.store, selection, end);
        let refused_before = self.refused_rows()?;
        while !*self.wind_down.borrow() {
            let Some(mut batches) = self.supervisor.work(None, || rejects.next_chunk())? else {
                replayed.complete = true;
                break;
            };
            let origin = batches[0].1.origin.clone();
            // A row that this replay has sent may have been refused and held again already.
            batches.retain(|(_, held)| !matches!(*held.kind, HeldKind::Refused { sent_in, .. } if sent_in >= end));
            let picked = replayed.pick_selected(&shared, batches, selection);
            if !picked.is_empty() {
                let lookups = shared.resources.catalog.pin(&shared.app)?;
                self.send_again(&origin, Action::Replay, picked, lookups, &mut replayed).await?;
            }
        }
        if replayed.unfit > 0 {
            let unfit = replayed.unfit;
            let changed = Vec::from_iter(replayed.changed.iter().cloned()).join(", ");
            tracing::warn!(
                "{unfit} of the rejects stay held, because these sources, steps or sinks were removed or rewired since: \
                 {changed}"
            );
        }
        self.end_replay(&mut replayed, refused_before).await?;
        Ok(replayed)
    }

    /// How many rows the destinations have refused so far.
    pub(super) fn refused_rows(&self) -> Result<u64, Fault> {
        Ok(self.shared.store.totals()?.refused_by_sink.values().sum())
    }

    /// Waits until the replay's units are published, and counts the rows that were refused.
    pub(super) async fn end_replay(&mut self, replayed: &mut Replayed, refused_before: u64) -> Result<(), Fault> {
        self.all_committed().await?;
        // A sink that has fallen behind meanwhile may still refuse some of the rows.
        replayed.complete &= !self.shared.outbox.is_any_sink_behind();
        replayed.refused = self.refused_rows()? - refused_before;
        if replayed.refused > 0 {
            tracing::warn!("{} of the rows were refused by their destination, and are held", replayed.refused);
        }
        Ok(())
    }

    /// Numbers a unit that deals with the rejects of an earlier one. Its outputs are named after that unit's file.
    pub(super) fn info_of_replay(&mut self, origin: &Replay, envelope: &FileTexts) -> UnitInfo {
        let unit = self.number();
        match OriginFile::of(&self.shared.app, origin, envelope) {
            Some(OriginFile { source, name, values, scope }) => {
                UnitInfo::of_file(unit, source, name, texts(source, &values, &scope))
            }
            None => UnitInfo::of_flush(unit),
        }
    }
}
