//! The rows of a sink that gathers units or has partitions, until they are written as files.
//!
//! Each unit appends to the spool, and commits its length. The unit that ends it stages the files like any other
//! output, and then the spool is deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, Output, StoreError};
use millrace_formats::{FileEncoder, spool};
use millrace_operators::Tally;

use super::identity::if_present;
use super::paths;
use super::staging::StagedFile;
use crate::app::{Gather, SinkPlan};
use crate::fault::{Doing, Fault};
use crate::{App, notes};

/// The files that are written side by side. More take further passes over the spool.
const MAX_OPEN_FILES: usize = 64;
/// Of one unit, or of what is gathered.
const MAX_FOLDERS: usize = 10_000;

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
            self.bytes >= bytes || self.rows >= rows || i128::from(now - self.since) >= age.as_micros().cast_signed()
        };
        sink.gather.is_none_or(is_full) || flush.contains(&sink.name)
    }
}

/// A spool as it was committed.
#[derive(Encode, Decode)]
pub(crate) struct Kept {
    pub(crate) gathered: Gathered,
    first_unit: u64,
    length: u64,
    columns: String,
}

pub(crate) fn kept(store: &AppStore, sink: &str) -> Result<Option<Kept>, StoreError> {
    store.note(&notes::spool(sink))
}

/// By sink.
fn all_kept(store: &AppStore) -> Result<BTreeMap<String, Kept>, StoreError> {
    let named = |(sink, kept): (Vec<u8>, _)| (String::from_utf8_lossy(&sink).into_owned(), kept);
    Ok(store.notes(&notes::spool(""))?.into_iter().map(named).collect())
}

/// What would become of gathered rows that this app could not write.
pub(crate) fn misfits(app: &App, store: &AppStore) -> Result<Vec<String>, StoreError> {
    let misfit = |(name, Kept { gathered, columns, .. }): (String, Kept)| {
        let fits = app.sinks.iter().any(|sink| sink.name == name && sink.gather.is_some() && sink.columns() == columns);
        (!fits).then(|| {
            format!(
                "  the sink `{name}` has gathered {} rows, and now it is gone, has no `gather` or has other columns\n    \
                 they were: {columns}\n    \
                 help: write them out, {}",
                gathered.rows,
                app.way_to_flush(&name),
            )
        })
    };
    Ok(all_kept(store)?.into_iter().filter_map(misfit).collect())
}

/// Cuts each spool back to what has committed, and deletes those that no commit names.
pub(crate) fn recover(output: &Path, store: &AppStore) -> Result<(), Fault> {
    let (staging, waiver, mut named) = (paths::staging(output), paths::waiver(output), BTreeSet::new());
    for (sink, Kept { gathered, first_unit, length, .. }) in all_kept(store)? {
        let path = paths::spool(output, first_unit, &sink);
        let file = if_present(File::options().write(true).open(&path)).doing("open", &path)?;
        if let Some(file) = file.filter(|file| file.metadata().is_ok_and(|found| found.len() >= length)) {
            file.set_len(length).doing("write", &path)?;
            named.insert(path);
        } else if waiver.exists() {
            tracing::warn!("going on without the {} rows that the sink `{sink}` had gathered", gathered.rows);
            store.change_notes(&[Change::Delete { key: notes::spool(&sink) }])?;
        } else {
            return Err(Fault::Surroundings(format!(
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
}

/// One folder's file, while it is written.
struct Part {
    file: StagedFile,
    encoder: FileEncoder,
    tallies: Vec<Tally>,
    output: Output,
}

impl Spool {
    /// Goes on with the one that was `kept`, or starts one with this unit.
    pub(crate) fn open(output: &Path, sink: &str, kept: Option<Kept>, unit: u64) -> Result<Self, Fault> {
        let (first_unit, length) = kept.map_or((unit, 0), |kept| (kept.first_unit, kept.length));
        let path = paths::spool(output, first_unit, sink);
        Ok(Self {
            file: File::options().append(true).create(true).open(&path).doing("open", &path)?,
            path,
            first_unit,
            length,
        })
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes).doing("write", &self.path)
    }

    pub(crate) fn note(&self, sink: &SinkPlan, gathered: Gathered) -> Change {
        let kept = Kept { gathered, first_unit: self.first_unit, length: self.length, columns: sink.columns() };
        notes::put(notes::spool(&sink.name), &kept)
    }

    fn each_batch(
        &self,
        sink: &SinkPlan,
        mut visit: impl FnMut(&[ArrayRef]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut input = BufReader::new(File::open(&self.path).doing("read", &self.path)?);
        while let Some(columns) = spool::read(&sink.schema, &mut input).doing("read", &self.path)? {
            visit(&columns)?;
        }
        Ok(())
    }

    /// Stages the files that `whole` stands for, and returns each with its path if it is not on disk yet. `progress` is
    /// called for each batch.
    pub(crate) fn write_out(
        &self,
        app: &App,
        (sink, unit): (&SinkPlan, u64),
        whole: &Output,
        progress: impl Fn(),
    ) -> Result<Vec<(Output, Option<PathBuf>)>, Fault> {
        let (mut done, mut folders, mut bytes) = (Vec::new(), BTreeSet::from([String::new()]), Vec::new());
        if sink.format.has_partitions() {
            folders.clear();
            self.each_batch(sink, |columns| {
                progress();
                folders.extend(sink.format.folders(&sink.schema, columns).into_keys());
                let too_many =
                    || format!("`partition_by` gives the sink `{}` over {MAX_FOLDERS} folders at once", sink.name);
                if folders.len() > MAX_FOLDERS { Err(Fault::Surroundings(too_many())) } else { Ok(()) }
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
                let tallies = sink.trailer.as_ref().map(|trailer| trailer.begin()).unwrap_or_default();
                parts.insert(
                    folder,
                    Part { file, encoder: FileEncoder::new(&sink.format, &sink.schema), tallies, output },
                );
            }
            self.each_batch(sink, |columns| {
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

impl Part {
    fn add(&mut self, sink: &SinkPlan, columns: &[ArrayRef], rows: &[usize], bytes: &mut Vec<u8>) -> Result<(), Fault> {
        if let Some(trailer) = &sink.trailer {
            let live = BooleanBuffer::collect_bool(columns[0].len(), |row| rows.binary_search(&row).is_ok());
            trailer.add(&mut self.tallies, columns, &live);
        }
        self.output.rows += rows.len() as u64;
        self.encoder.encode(columns, rows, bytes);
        self.file.write(bytes)
    }

    fn finish(mut self, sink: &SinkPlan, bytes: &mut Vec<u8>) -> Result<(Output, Option<PathBuf>), Fault> {
        let row = sink.trailer_row(&self.tallies).map_err(Fault::Surroundings)?;
        self.encoder.finish(sink.trailer.as_ref().map(|trailer| &trailer.schema).zip(row.as_deref()), bytes);
        self.file.write(bytes)?;
        Ok((self.output, self.file.seal()?))
    }
}
