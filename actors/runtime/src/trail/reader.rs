//! Reads a trail, with or without a server that is writing it: which units it has, and the rows of a sink.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use millrace_checkpoint::AppStore;
use millrace_connectors::fault::Fault;
use millrace_formats::Schema;

use super::directory::{committed, list, path_of};
use super::file::TrailFile;
use super::frame::{Frame, FrameReader, Head, Position};
use super::index::FrameEntry;

/// The trail as it was when it was opened.
pub struct Trail {
    directory: PathBuf,
    files: Vec<ListedFile>,
}

struct ListedFile {
    first: Position,
    most_bytes: u64,
    /// It is read when it is first needed.
    file: OnceLock<Option<TrailFile>>,
}

/// Rows that one unit gave a sink. A unit can have several such batches.
pub struct KeptRows {
    pub unit: u64,
    /// The names and types that the sink's columns had then.
    pub schema: Arc<Schema>,
    pub columns: Vec<ArrayRef>,
}

/// Has one batch in memory at a time.
pub struct RowReader<'a> {
    sink: String,
    kept: Vec<RangeInclusive<u64>>,
    files: std::vec::IntoIter<&'a TrailFile>,
    /// The file that is being read, and the offsets of its frames that are still to come.
    current: Option<(&'a TrailFile, FrameReader, std::vec::IntoIter<u64>)>,
}

impl Trail {
    /// Has the units that have committed in this store.
    pub fn open(directory: &Path, store: &AppStore) -> Result<Self, Fault> {
        Ok(Self::of(directory, committed(directory, store)?))
    }

    /// Opens the trail of a run that has ended cleanly, so that all of its units have committed.
    pub fn open_finished(directory: &Path) -> Result<Self, Fault> {
        Ok(Self::of(directory, list(directory)?.into_iter().map(|first| (first, u64::MAX)).collect()))
    }

    fn of(directory: &Path, files: Vec<(Position, u64)>) -> Self {
        let listed = |(first, most_bytes)| ListedFile { first, most_bytes, file: OnceLock::new() };
        Self { directory: directory.to_owned(), files: files.into_iter().map(listed).collect() }
    }

    /// The files that have a frame of these units, oldest first.
    pub(super) fn files(&self, units: &RangeInclusive<u64>) -> Result<Vec<&TrailFile>, Fault> {
        let first = Position { unit: *units.start(), serial: 0 };
        let from = self.files.partition_point(|listed| listed.first <= first).saturating_sub(1);
        let mut files = Vec::new();
        for listed in self.files[from..].iter().take_while(|listed| listed.first.unit <= *units.end()) {
            if listed.file.get().is_none() {
                let opened = TrailFile::open(path_of(&self.directory, listed.first), listed.first, listed.most_bytes)?;
                listed.file.get_or_init(|| opened);
            }
            files.extend(listed.file.get().and_then(Option::as_ref).filter(|file| file.extent().next > first));
        }
        Ok(files)
    }

    /// The frames that may have this hash, in the files of these units. The newest comes first.
    pub(super) fn frames_with<'a>(
        &'a self,
        hash: u64,
        units: &RangeInclusive<u64>,
    ) -> Result<impl Iterator<Item = Result<(&'a TrailFile, FrameEntry), Fault>> + use<'a>, Fault> {
        let in_file = move |file: &'a TrailFile| {
            let reader = file.reader()?;
            let positions = file.frames_with(&reader, hash)?;
            let frames = if positions.is_empty() { Default::default() } else { file.frames(&reader)? };
            Ok(Vec::from_iter(positions.into_iter().rev().filter_map(|at| Some(Ok((file, frames.get(at)?.clone()))))))
        };
        Ok(self
            .files(units)?
            .into_iter()
            .rev()
            .flat_map(move |file| in_file(file).unwrap_or_else(|fault| vec![Err(fault)])))
    }

    /// Those of the `units` that are whole in the files that fit.
    pub(super) fn whole_units(
        &self,
        units: &RangeInclusive<u64>,
        fits: impl Fn(&TrailFile) -> bool,
    ) -> Result<Vec<RangeInclusive<u64>>, Fault> {
        let mut runs = Vec::<(Position, Position)>::new();
        for file in self.files(units)?.into_iter().filter(|file| fits(file)) {
            match runs.last_mut().filter(|(_, next)| *next == file.first) {
                Some((_, next)) => *next = file.extent().next,
                None => runs.push((file.first, file.extent().next)),
            }
        }
        let whole = |(first, next): (Position, Position)| {
            let first = first.unit + u64::from(first.serial > 0);
            first.max(*units.start())..=next.unit.saturating_sub(1).min(*units.end())
        };
        Ok(runs.into_iter().map(whole).filter(|units| !units.is_empty()).collect())
    }

    /// Those of the `units` for which the trail has all rows of the sink, in order. Such a unit may have given the sink
    /// no rows. Of any other unit nothing is known: its rows were not kept, or have expired.
    pub fn kept(&self, sink: &str, units: RangeInclusive<u64>) -> Result<Vec<RangeInclusive<u64>>, Fault> {
        self.whole_units(&units, |file| file.layout.sink(sink).is_some())
    }

    /// The rows that the sink took in those of the `units` that are [kept](Self::kept), in the order in which it took
    /// them.
    pub fn rows(&self, sink: &str, units: RangeInclusive<u64>) -> Result<RowReader<'_>, Fault> {
        let files = self.files(&units)?.into_iter();
        Ok(RowReader { sink: sink.to_owned(), kept: self.kept(sink, units)?, files, current: None })
    }
}

impl RowReader<'_> {
    /// Returns `None` after the last batch.
    pub fn next_batch(&mut self) -> Result<Option<KeptRows>, Fault> {
        loop {
            if let Some((file, reader, offsets)) = &mut self.current {
                for offset in offsets {
                    let Frame { head: Head::Block(block), data, .. } = reader.frame(offset)? else { continue };
                    let sink = file.layout.sink(&self.sink);
                    let Some(rows) = block.rows.iter().find(|rows| Some(rows.sink) == sink) else { continue };
                    let schema = file.sinks[rows.sink].clone();
                    let columns = rows.table.columns(reader, data, schema.fields.iter().map(|field| field.ty))?;
                    return Ok(Some(KeptRows { unit: block.unit, schema, columns }));
                }
            }
            let Some(file) = self.files.next() else { return Ok(None) };
            let reader = file.reader()?;
            let frames = file.frames(&reader)?;
            let wanted = frames.iter().filter(|frame| self.kept.iter().any(|units| units.contains(&frame.unit)));
            self.current = Some((file, reader, Vec::from_iter(wanted.map(|frame| frame.offset)).into_iter()));
        }
    }
}
