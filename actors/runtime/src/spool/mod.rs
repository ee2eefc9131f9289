//! The rows of a sink that gathers units or has partitions, until they are written as files.
//!
//! Each unit appends to the spool, and commits its length. The unit that ends it stages the files like any other
//! output, and then the spool is deleted.

mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, Output, StoreError};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::publishing::staging::StagedFile;
use millrace_connectors::{connector_state, paths};
use millrace_formats::{FileEncoder, spool};
use millrace_operators::RunningTotal;

use crate::plan::{AppPlan, Gather, SinkPlan};

pub(crate) use totals::FolderTotals;

/// The files that are written side by side. More take further passes over the spool.
const MAX_OPEN_FILES: usize = 64;
/// Rows that were gathered further in the future had a wrong clock, and do not wait for that time to come.
const MAX_CLOCK_LEAD_MICROS: i64 = 60_000_000;

/// What a sink has gathered.
#[derive(Clone, Copy, Encode, Decode)]
pub(crate) struct Gathered {
    /// The time of its first unit.
    pub(crate) since: i64,
    pub(crate) rows: u64,
    /// As [`spool::size`] counts them.
    pub(crate) bytes: u64,
}

impl Gathered {
    /// `flush` names the steps and sinks that must give out all that they hold.
    pub(crate) fn is_due(self, sink: &SinkPlan, now: i64, flush: &[String]) -> bool {
        let is_full = |Gather { bytes, rows, age }| {
            let is_old = i128::from(now - self.since) >= age.as_micros().cast_signed();
            self.bytes >= bytes || self.rows >= rows || is_old || self.since - now > MAX_CLOCK_LEAD_MICROS
        };
        sink.gather.is_none_or(is_full) || flush.contains(&sink.name)
    }
}

/// A spool as it was committed.
#[derive(Encode, Decode)]
pub struct CommittedSpool {
    pub(crate) gathered: Gathered,
    first_unit: u64,
    length: u64,
    columns: String,
}

pub fn committed(store: &AppStore, sink: &str) -> Result<Option<CommittedSpool>, StoreError> {
    store.note(&connector_state::spool(sink))
}

/// By sink.
fn all_committed(store: &AppStore) -> Result<BTreeMap<String, CommittedSpool>, StoreError> {
    let named = |(sink, committed): (Vec<u8>, _)| (String::from_utf8_lossy(&sink).into_owned(), committed);
    Ok(store.notes(&connector_state::spool(""))?.into_iter().map(named).collect())
}

impl CommittedSpool {
    /// The totals of its rows as this sink would write them, or why it could not. The rows were checked when they came,
    /// but against the widths and the format of that time.
    fn survey(&self, output: &Path, sink: &SinkPlan) -> Result<Result<FolderTotals, String>, Fault> {
        let mut totals = FolderTotals::default();
        if !FolderTotals::are_needed(sink) && !sink.format.has_limits() {
            return Ok(Ok(totals));
        }
        let path = paths::spool(output, self.first_unit, &sink.name);
        let mut input = BufReader::new(File::open(&path).doing("read", &path)?.take(self.length));
        while let Some(columns) = spool::read(&sink.schema, &mut input).doing("read", &path)? {
            let rows = columns[0].len();
            if let Some(misfit) = sink.format.unwritable_rows(&sink.schema, &columns, 0..rows).pop() {
                return Ok(Err(misfit.detail));
            }
            totals.add(sink, &columns, &BooleanBuffer::new_set(rows));
        }
        Ok(totals.check(sink, &FolderTotals::default()).map(|()| totals))
    }

    fn unwritable(&self, app: &AppPlan, sink: &str, why: &str) -> String {
        format!(
            "the sink `{sink}` has gathered {} rows, and could no longer write them: {why}\n    \
             help: make room for them; or write them out, {}",
            self.gathered.rows,
            app.flush_hint(sink),
        )
    }
}

/// Those of the rows that the sink has gathered.
pub(crate) fn totals(app: &AppPlan, store: &AppStore, sink: &SinkPlan) -> Result<FolderTotals, Fault> {
    let Some(committed) = committed(store, &sink.name)? else { return Ok(FolderTotals::default()) };
    committed.survey(&app.workplace, sink)?.map_err(|why| Fault::Retryable(committed.unwritable(app, &sink.name, &why)))
}

/// What would become of gathered rows that this app could not write.
pub(crate) fn misfits(app: &AppPlan, store: &AppStore) -> Result<Vec<String>, StoreError> {
    let misfit = |(name, committed): (String, CommittedSpool)| {
        let is_same =
            |sink: &&SinkPlan| sink.name == name && sink.gather.is_some() && sink.columns() == committed.columns;
        let Some(sink) = app.sinks.iter().find(is_same) else {
            return Some(format!(
                "  the sink `{name}` has gathered {} rows, and now it is gone, has no `gather` or has other columns\n    \
                 they were: {}\n    \
                 help: write them out, {}",
                committed.gathered.rows,
                committed.columns,
                app.flush_hint(&name),
            ));
        };
        // A spool that cannot be read is no fault of the edit, and recovery says what to do about it.
        let why = committed.survey(&app.workplace, sink).ok()?.err()?;
        Some(format!("  {}", committed.unwritable(app, &name, &why)))
    };
    Ok(all_committed(store)?.into_iter().filter_map(misfit).collect())
}

/// Cuts each spool back to what has committed, and deletes those that no commit names.
pub(crate) fn recover(output: &Path, store: &AppStore) -> Result<(), Fault> {
    let staging = paths::staging(output);
    let waiver = paths::waiver(output);
    let mut named = BTreeSet::new();
    for (sink, CommittedSpool { gathered, first_unit, length, .. }) in all_committed(store)? {
        let path = paths::spool(output, first_unit, &sink);
        let file = if_present(File::options().write(true).open(&path)).doing("open", &path)?;
        if let Some(file) = file.filter(|file| file.metadata().is_ok_and(|found| found.len() >= length)) {
            file.set_len(length).doing("write", &path)?;
            named.insert(path);
        } else if waiver.exists() {
            tracing::warn!("going on without the {} rows that the sink `{sink}` had gathered", gathered.rows);
            store.change_notes(&[Change::Delete { key: connector_state::spool(&sink) }])?;
        } else {
            return Err(Fault::Retryable(format!(
                "{} is missing or cut short, and holds {} rows that the sink `{sink}` has gathered. Put it back; or, if \
                 it is lost for good or was written out since a backup, create the file {} to go on without it",
                path.display(),
                gathered.rows,
                waiver.display(),
            )));
        }
    }
    for entry in fs::read_dir(&staging).doing("list", &staging)? {
        let entry = entry.doing("list", &staging)?;
        if paths::is_spool(entry.file_name().as_bytes()) && !named.contains(&entry.path()) {
            fs::remove_file(entry.path()).doing("delete", &entry.path())?;
        }
    }
    Ok(())
}

pub(crate) struct Spool {
    pub(crate) path: PathBuf,
    file: File,
    first_unit: u64,
    length: u64,
    rows: u64,
}

/// One folder's file, while it is written.
struct PartitionFile {
    file: StagedFile,
    encoder: FileEncoder,
    running_totals: Vec<RunningTotal>,
    output: Output,
}

impl Spool {
    /// Goes on with the one that was `committed`, or starts one with this unit.
    pub(crate) fn open(output: &Path, sink: &str, committed: Option<CommittedSpool>, unit: u64) -> Result<Self, Fault> {
        let rows = committed.as_ref().map_or(0, |committed| committed.gathered.rows);
        let (first_unit, length) = committed.map_or((unit, 0), |committed| (committed.first_unit, committed.length));
        let path = paths::spool(output, first_unit, sink);
        Ok(Self {
            file: File::options().append(true).create(true).open(&path).doing("open", &path)?,
            path,
            first_unit,
            length,
            rows,
        })
    }

    pub(crate) fn append(&mut self, bytes: &[u8], rows: usize) -> Result<(), Fault> {
        self.rows += rows as u64;
        self.length += bytes.len() as u64;
        self.file.write_all(bytes).doing("write", &self.path)
    }

    pub(crate) fn note(&self, sink: &SinkPlan, gathered: Gathered) -> Change {
        let committed =
            CommittedSpool { gathered, first_unit: self.first_unit, length: self.length, columns: sink.columns() };
        connector_state::put(connector_state::spool(&sink.name), &committed)
    }

    /// Visits the batches of its first so many rows, and returns the input behind them.
    fn each_batch(
        &self,
        sink: &SinkPlan,
        mut rows: u64,
        mut visit: impl FnMut(&[ArrayRef]) -> Result<(), Fault>,
    ) -> Result<BufReader<File>, Fault> {
        let mut input = BufReader::new(File::open(&self.path).doing("read", &self.path)?);
        while rows > 0
            && let Some(columns) = spool::read(&sink.schema, &mut input).doing("read", &self.path)?
        {
            rows = rows.saturating_sub(columns[0].len() as u64);
            visit(&columns)?;
        }
        Ok(input)
    }

    /// A spool that begins with this unit and has the rows of this one that `whole` leaves, if there are any.
    pub(crate) fn rest(
        &self,
        app: &AppPlan,
        (sink, unit): (&SinkPlan, u64),
        whole: &Output,
    ) -> Result<Option<Self>, Fault> {
        if self.rows <= whole.rows {
            return Ok(None);
        }
        let mut input = self.each_batch(sink, whole.rows, |_| Ok(()))?;
        let mut rest = Self::open(&app.workplace, &sink.name, None, unit)?;
        rest.length = std::io::copy(&mut input, &mut rest.file).doing("write", &rest.path)?;
        rest.rows = self.rows - whole.rows;
        Ok(Some(rest))
    }

    /// Stages the files that `whole` stands for, from its first rows, and returns each with its path if it is not on
    /// disk yet. `progress` is called for each batch.
    pub(crate) fn write_out(
        &self,
        app: &AppPlan,
        (sink, unit): (&SinkPlan, u64),
        whole: &Output,
        progress: impl Fn(),
    ) -> Result<Vec<(Output, Option<PathBuf>)>, Fault> {
        let mut done = Vec::new();
        let mut folders = BTreeSet::from([String::new()]);
        let mut bytes = Vec::new();
        if sink.format.has_partitions() {
            folders.clear();
            self.each_batch(sink, whole.rows, |columns| {
                progress();
                folders.extend(sink.format.folders(&sink.schema, columns).into_keys());
                Ok(())
            })?;
        }
        for folders in Vec::from_iter((0..).zip(&folders)).chunks(MAX_OPEN_FILES) {
            let mut parts = BTreeMap::new();
            for &(part, folder) in folders {
                let file = StagedFile::create(paths::staged(&app.workplace, unit, &sink.name, part))?;
                let output = Output {
                    file: whole.file.as_ref().map(|name| folder.clone() + name),
                    rows: 0,
                    part,
                    ..whole.clone()
                };
                let running_totals = sink.trailer.as_ref().map(|trailer| trailer.begin()).unwrap_or_default();
                parts.insert(
                    folder,
                    PartitionFile {
                        file,
                        encoder: FileEncoder::new(&sink.format, &sink.schema),
                        running_totals,
                        output,
                    },
                );
            }
            self.each_batch(sink, whole.rows, |columns| {
                progress();
                let sorted = sink.format.folders(&sink.schema, columns);
                sorted.iter().try_for_each(|(folder, rows)| {
                    parts.get_mut(folder).map_or(Ok(()), |part| part.add(sink, columns, rows, &mut bytes))
                })
            })?;
            parts.into_values().try_for_each(|part| part.finish(sink, &mut bytes).map(|part| done.push(part)))?;
        }
        match done.iter().map(|(output, _)| output.rows).sum::<u64>() {
            rows if rows == whole.rows => Ok(done),
            rows => {
                Err(Fault::Fatal(format!("{} is damaged: it has {rows} rows of {}", self.path.display(), whole.rows)))
            }
        }
    }
}

impl PartitionFile {
    fn add(&mut self, sink: &SinkPlan, columns: &[ArrayRef], rows: &[usize], bytes: &mut Vec<u8>) -> Result<(), Fault> {
        if let Some(trailer) = &sink.trailer {
            trailer.add(&mut self.running_totals, columns, &totals::mask(columns[0].len(), rows));
        }
        self.output.rows += rows.len() as u64;
        self.encoder.encode(columns, rows, bytes);
        self.file.write(bytes)
    }

    fn finish(mut self, sink: &SinkPlan, bytes: &mut Vec<u8>) -> Result<(Output, Option<PathBuf>), Fault> {
        let row = sink.trailer_row(&self.running_totals).map_err(Fault::Retryable)?;
        self.encoder.finish(sink.trailer.as_ref().map(|trailer| &trailer.schema).zip(row.as_deref()), bytes);
        self.file.write(bytes)?;
        Ok((self.output, self.file.seal()?))
    }
}
