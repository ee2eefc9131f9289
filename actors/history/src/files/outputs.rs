//! Ships the files that units stage, and notices when they have been sent, or removed by a consumer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::PathBuf;

use millrace_checkpoint::{Database, LedgerEntry, StoreError, Writes, codec};
use millrace_connectors::api::AppView;
use millrace_connectors::paths;

use super::index::{OUTPUTS, PROGRESS, Progress, ShippedOutput, Table};
use super::transfer::{Upload, Uploader};
use super::{Occasion, Round};

/// One tick looks at so many of the newest files, and at as many of the others in turn.
const FILES_PER_LOOK: usize = 2048;
/// The newest files are those of so many units.
const NEWEST_UNITS: u64 = 256;

#[derive(Default)]
pub(super) struct OutputFiles {
    progress: Progress,
    /// The key at which the next look goes on, without the prefix.
    cursor: Vec<u8>,
    /// The files that the last look has missed. Each is looked for once more, because it may have been on its way to
    /// another file system, or its whole disk may have been failing.
    missed: Vec<ShippedOutput>,
}

fn staged_by(entry: &LedgerEntry) -> impl Iterator<Item = ShippedOutput> {
    let staged = entry.outputs.iter().filter(|output| output.file.is_some() || output.sent_as.is_some());
    staged.map(|output| ShippedOutput {
        unit: entry.unit,
        committed_at: entry.committed_at,
        table: Table { sink: output.sink.clone(), directory: output.directory.clone() },
        part: output.part,
        file: output.file.clone().filter(|_| output.sent_as.is_none()),
        object: String::new(),
        bytes: 0,
    })
}

fn registrations(app: &dyn AppView) -> BTreeSet<(Table, PathBuf)> {
    let mut found = BTreeSet::new();
    for sink in app.sinks() {
        let table = Table { sink: sink.name.clone(), directory: sink.directory.clone() };
        found.extend(sink.config.registrations(&table.path(app)).into_iter().map(|file| (table.clone(), file)));
    }
    found
}

/// An error counts as "it is there", so that the history keeps the file.
fn is_missing(output: &ShippedOutput, round: Round) -> bool {
    output.places(&*round.places.app).iter().all(|path| path.try_exists().is_ok_and(|exists| !exists))
}

/// A file expires only if it is published for consumers. One that is staged or exported is still to be delivered.
fn has_expired(output: &ShippedOutput, round: Round) -> bool {
    let app = &*round.places.app;
    let is_exported =
        || app.sinks().iter().any(|sink| sink.name == output.table.sink && sink.config.exported_stream().is_some());
    round.clock.since(output.committed_at) > round.keep && !is_exported() && !output.staged(app).exists()
}

impl OutputFiles {
    pub(super) fn load(database: &Database) -> Result<Self, StoreError> {
        Ok(Self { progress: database.get(PROGRESS)?.unwrap_or_default(), ..Self::default() })
    }

    /// Uploads the files of the units since the last round. A new log also takes the published files that are still
    /// there.
    pub(super) fn upload(
        &mut self,
        round: Round,
        is_new: bool,
        uploader: &mut Uploader,
        changes: &mut Writes,
    ) -> Result<(), StoreError> {
        let app = &*round.places.app;
        let mut progress = Progress { next_unit: round.next_unit, ..self.progress.clone() };
        // Each sink's files share an object, because they are likely to go at about the same time.
        let mut by_table = BTreeMap::<Table, Vec<ShippedOutput>>::new();
        round.database.ledger_of(self.progress.next_unit..round.next_unit, |entry| {
            let is_wanted =
                |output: &ShippedOutput| !is_new || !has_expired(output, round) && !is_missing(output, round);
            for output in staged_by(&entry).filter(is_wanted) {
                by_table.entry(output.table.clone()).or_default().push(output);
            }
            (round.beat)();
        })?;
        for (table, outputs) in by_table {
            let upload =
                |output: &ShippedOutput| Upload { key: output.key(), places: output.places(app), range: 0..u64::MAX };
            let (object, ends) = uploader.put(&Vec::from_iter(outputs.iter().map(upload)))?;
            for (output, end) in outputs.into_iter().zip(ends) {
                if output.file.is_some() {
                    progress.tables.entry(table.clone()).or_default();
                }
                match end {
                    Some(bytes) => {
                        changes.put(&output.key(), &ShippedOutput { object: object.clone(), bytes, ..output })
                    }
                    None if is_new || paths::waiver(app.workplace()).exists() => {}
                    // Nothing is published before it is shipped, so this file is lost, or its disk is not mounted.
                    None => return Err(lost(&output, round)),
                }
            }
        }
        let registrations = registrations(app);
        if registrations != progress.registrations && round.has_output()? {
            progress.registrations = registrations;
        }
        for (table, identity) in &mut progress.tables {
            *identity = table.identify(app).or(*identity);
        }
        if is_new || progress != self.progress {
            changes.put(PROGRESS, &progress);
            self.progress = progress;
        }
        Ok(())
    }

    /// Takes files that have gone or expired out of the index. Returns whether there were any.
    pub(super) fn forget_gone(&mut self, round: Round, changes: &mut Writes) -> Result<bool, StoreError> {
        let mut gone = std::mem::take(&mut self.missed);
        gone.retain(|output| is_missing(output, round));
        let mut gone = BTreeMap::from_iter(gone.into_iter().map(|output| (output.key(), output)));
        let mut missed = BTreeMap::new();
        let mut look_from = |first: &[u8]| {
            let mut next = Vec::new();
            let mut seen = 0;
            let scanned = round.database.scan_until(OUTPUTS, first, |key, value| {
                let output: ShippedOutput = codec::decode(value)?;
                let is_missing = is_missing(&output, round);
                if is_missing && round.occasion == Occasion::End || has_expired(&output, round) {
                    gone.insert(output.key(), output);
                } else if is_missing {
                    missed.insert(output.key(), output);
                    return Ok(ControlFlow::Continue(()));
                } else {
                    seen += 1;
                }
                if seen < FILES_PER_LOOK {
                    return Ok(ControlFlow::Continue(()));
                }
                next = key.to_vec();
                Ok(ControlFlow::Break(()))
            });
            scanned.map(|()| next)
        };
        look_from(&round.next_unit.saturating_sub(NEWEST_UNITS).to_be_bytes())?;
        self.cursor = look_from(&self.cursor)?;
        if gone.is_empty() && missed.is_empty() || !round.has_output()? {
            return Ok(false);
        }
        missed.retain(|key, _| !gone.contains_key(key));
        self.missed = missed.into_values().collect();
        gone.keys().for_each(|key| changes.delete(key));
        Ok(!gone.is_empty())
    }
}

fn lost(output: &ShippedOutput, round: Round) -> StoreError {
    let app = &*round.places.app;
    StoreError::Unavailable(format!(
        "{} is missing, so unit {} cannot be shipped. Put the file back. If it is lost for good, move the state away \
         and run `millrace restore`, which goes back to before that unit",
        output.staged(app).display(),
        output.unit,
    ))
}
