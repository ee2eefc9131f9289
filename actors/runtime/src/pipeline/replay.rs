//! Sends held rejects through the app again. They leave the store in the commit that has what came of them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use millrace_checkpoint::{Books, Held, HeldKey, HeldRecord, Taker};
use millrace_formats::Decoded;
use millrace_operators::{Ending, FileValues, SourceBatch, Takers, Taking};
use schemars::JsonSchema;
use serde::Serialize;

use super::Shared;
use super::order::Order;
use super::unit::{Counts, Label, recalled_values, texts};
use super::unit_run::{Cause, UnitRun};
use crate::App;
use crate::app::Source;
use crate::audit::{HeldRejects, Selection};
use crate::fault::Fault;

/// Of held rejects, in one unit.
const MAX_UNIT_BYTES: usize = 32 << 20;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Replayed {
    pub records: Books,
    /// Records that have got through the chain, and are in the books of other shards.
    pub handed_on: u64,
    /// Records that stay held untried, because the app no longer has their source, or a sink or step that took them.
    pub unfit: u64,
    /// Those sources, sinks and steps.
    pub changed: BTreeSet<String>,
    /// False where a pause, a reload or a shutdown has cut it short.
    pub complete: bool,
}

/// The file that held rejects are from, as the app reads it today.
struct File<'a> {
    source: &'a Source,
    name: &'a Path,
    values: FileValues,
    scope: Arc<str>,
}

impl<'a> File<'a> {
    fn of(app: &'a App, held: &'a Held) -> Option<Self> {
        let (source, name) =
            (&app.sources[app.source_named(&held.origin.source)?], Path::new(OsStr::from_bytes(&held.origin.name)));
        Some(Self {
            source,
            name,
            values: recalled_values(source, name, &held.envelope),
            scope: app.scope_of(name).ok()?,
        })
    }
}

/// The taker as the app has it today. Without one, the record could reach it a second time.
fn resolve(Shared { app, store, .. }: &Shared, taker: &Taker) -> Option<Taking> {
    let label = store.slots().find(|(_, slot)| taker.slot == Some(*slot)).map_or(&*taker.label, |(step, _)| step);
    let taking = Taking { label: label.into(), copy: taker.copy, memo: taker.memo.clone() };
    (taking.is_only_noted() || app.graph.lineage(label)? == taker.lineage).then_some(taking)
}

impl Order {
    pub(super) async fn replay(&mut self, selection: &Selection) -> Result<Replayed, Fault> {
        let (shared, end, mut replayed) = (self.shared.clone(), self.all_committed().await?, Replayed::default());
        let mut rejects = HeldRejects::new(&shared.app, &shared.store, selection, end);
        let (mut gathered, mut bytes) = (Vec::<(HeldKey, Held)>::new(), 0);
        while !replayed.complete && !*self.wind_down.borrow() {
            let next = self.life.work(None, || rejects.next_batch())?;
            let joins = |((unit, _), _): &(HeldKey, Held)| gathered.first().is_none_or(|((first, _), _)| first == unit);
            if !next.as_ref().is_some_and(joins) || bytes >= MAX_UNIT_BYTES {
                self.replay_unit(std::mem::take(&mut gathered), selection, &mut replayed).await?;
                bytes = 0;
            }
            replayed.complete = next.is_none();
            bytes += next.as_ref().map_or(0, |(_, held)| held.bytes());
            gathered.extend(next);
        }
        if replayed.unfit > 0 {
            let (unfit, changed) = (replayed.unfit, Vec::from_iter(replayed.changed.iter().cloned()).join(", "));
            tracing::warn!(
                "{unfit} of the rejects stay held, since these have had them and are gone or wired anew: {changed}"
            );
        }
        self.all_committed().await.map(|_| replayed)
    }

    /// The batches are all from one file.
    async fn replay_unit(
        &mut self,
        batches: Vec<(HeldKey, Held)>,
        selection: &Selection,
        replayed: &mut Replayed,
    ) -> Result<(), Fault> {
        let (shared, Some((_, first))) = (self.shared.clone(), batches.first().cloned()) else { return Ok(()) };
        let app = &shared.app;
        let is_due = |record: &HeldRecord| {
            selection.has_record(record) && record.takers.iter().all(|taker| resolve(&shared, taker).is_some())
        };
        let records = || batches.iter().flat_map(|(_, held)| &held.records);
        let file = File::of(app, &first);
        let due = records().filter(|record| file.is_some() && is_due(record)).count() as u64;
        replayed.unfit += records().filter(|record| selection.has_record(record)).count() as u64 - due;
        let takers = records().filter(|record| selection.has_record(record)).flat_map(|record| &record.takers);
        replayed
            .changed
            .extend(takers.filter(|taker| resolve(&shared, taker).is_none()).map(|taker| taker.label.clone()));
        replayed.changed.extend(file.is_none().then(|| first.origin.source.clone()));
        let Some(File { source, name, mut values, scope }) = file.filter(|_| due > 0) else { return Ok(()) };

        let lookups = self.shared.standing.catalog.pin(app).map_err(Fault::Surroundings)?;
        let label = Label::of_file(self.number(), source, name, texts(source, &values, &scope));
        let (mut run, mut left) = (UnitRun::new(self, label, lookups.clone()), Vec::new());
        run.outbound.provenance.replay = Some(first.origin.clone());
        for (key, mut held) in batches.into_iter().filter(|(_, held)| held.records.iter().any(is_due)) {
            let records: Vec<HeldRecord> = held.records.extract_if(.., |record| is_due(record)).collect();
            let Decoded { types, malformed, .. } =
                source.feed.decode_again(&held.preamble, records.iter().map(|record| &record.raw[..]));
            let takers = Takers::of_replay(
                records
                    .iter()
                    .map(|record| record.takers.iter().filter_map(|taker| resolve(&shared, taker)).collect())
                    .collect(),
            );
            let batch = SourceBatch {
                rows: records.len(),
                types,
                malformed,
                file: &mut values,
                scope: &scope,
                channel: None,
                sender: None,
                takers,
            };
            let pass = app.graph.run_chain(&source.streams, batch, &lookups)?;
            held.records.extend(run.replay_batch(pass, records, &held.preamble).await?);
            held.records.sort_by_key(|record| record.number);
            left.push((key, Some(held).filter(|held| !held.records.is_empty())));
        }
        run.close_windows(Ending::default(), &[]).await?;
        replayed.records += Books { read: due - run.outbound.records, ..run.books };
        replayed.handed_on += run.outbound.records;
        run.commit(Cause::Replay(left), Counts { records: due, unknown_tags: 0 }).await?.map_err(Fault::Surroundings)
    }
}
