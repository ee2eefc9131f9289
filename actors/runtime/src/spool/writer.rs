//! Appends to a sink's spool, and writes the spool out as staged files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use arrow_array::ArrayRef;
use millrace_checkpoint::{Change, Output};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::publishing::staging::StagedFile;
use millrace_connectors::{connector_state, paths};
use millrace_formats::{FileEncoder, spool};
use millrace_operators::RunningTotal;

use super::{CommittedSpool, Gathered, totals};
use crate::plan::{AppPlan, SinkPlan};

/// How many files are written at once. More partitions take further passes over the spool.
const MAX_OPEN_FILES: usize = 64;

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
    /// Continues the `committed` spool, or starts a new one with this unit.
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

    pub(crate) fn to_change(&self, sink: &SinkPlan, gathered: Gathered) -> Change {
        let committed =
            CommittedSpool { gathered, first_unit: self.first_unit, length: self.length, columns: sink.columns() };
        connector_state::put(connector_state::spool(&sink.name), &committed)
    }

    /// Visits the batches of the first so many rows. Returns the reader, positioned after them.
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

    /// Starts a new spool with the rows that are left after those of `whole`, if there are any.
    pub(crate) fn remainder(
        &self,
        app: &AppPlan,
        sink: &SinkPlan,
        unit: u64,
        whole: &Output,
    ) -> Result<Option<Self>, Fault> {
        if self.rows <= whole.rows {
            return Ok(None);
        }
        let mut input = self.each_batch(sink, whole.rows, |_| Ok(()))?;
        let mut remainder = Self::open(&app.workplace, &sink.name, None, unit)?;
        remainder.length = std::io::copy(&mut input, &mut remainder.file).doing("write", &remainder.path)?;
        remainder.rows = self.rows - whole.rows;
        Ok(Some(remainder))
    }

    /// Writes the spool's first `whole.rows` rows as staged files, one for each partition. Returns each output, with
    /// its path if it still has to be synced. `progress` is called for each batch.
    pub(crate) fn write_out(
        &self,
        app: &AppPlan,
        sink: &SinkPlan,
        unit: u64,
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
        let row = sink.trailer_row(&self.running_totals).map_err(|error| Fault::Retryable(error.to_string()))?;
        self.encoder.finish(sink.trailer.as_ref().map(|trailer| &trailer.schema).zip(row.as_deref()), bytes);
        self.file.write(bytes)?;
        Ok((self.output, self.file.seal()?))
    }
}
