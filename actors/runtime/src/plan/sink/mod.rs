//! An entry of `sinks`.

mod corrections;
mod limits;
mod read;
mod sequence;

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_connectors::api::{Payload, SinkSpec};
use millrace_connectors::disk::same_path;
use millrace_connectors::files::LocalFiles;
use millrace_formats::{Ends, FileEncoder, OutputFormat, UnwritableEnd};
use millrace_operators::{FileFacts, FileTotals, Summaries};

use super::FileName;

pub(crate) use corrections::Corrections;
pub(crate) use limits::{Gather, MaxLag};
pub(super) use read::options;
pub(crate) use sequence::FileSequence;

pub struct SinkPlan {
    pub(crate) spec: SinkSpec,
    pub(crate) summaries: Summaries,
    /// Whether any of its rows are records of the input, as opposed to rows of windows or of the ledger.
    pub(crate) has_records: bool,
    /// Whether the trail keeps every row that the sink takes.
    pub(crate) keeps_rows: bool,
    /// This is `None` for a sink that writes no files.
    pub(crate) file_name: Option<FileName>,
    /// This is `None` if neither the file names nor the header or trailer have a sequence number.
    pub(crate) sequence: Option<FileSequence>,
    pub(crate) gather: Option<Gather>,
    pub(crate) max_lag: MaxLag,
    pub(crate) corrections: Option<Corrections>,
    /// This overrides the `retry` in `supervision`.
    pub(super) max_retries: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("the {part} of `{sink}` cannot be written: {why}")]
pub(crate) struct SummaryError {
    part: &'static str,
    sink: String,
    why: String,
}

impl Deref for SinkPlan {
    type Target = SinkSpec;

    fn deref(&self) -> &SinkSpec {
        &self.spec
    }
}

impl SinkPlan {
    /// Makes the sink write files in the app's output directory, unless it discards its rows.
    pub(super) fn keep_local(&mut self) {
        if self.discards() {
            return;
        }
        let spec = &mut self.spec;
        if spec.payload == Payload::TableRows {
            spec.format = OutputFormat::default();
        }
        self.file_name.get_or_insert_with(|| FileName::usual(&spec.format.extension()));
        spec.payload = Payload::LocalFiles;
        spec.config = Arc::new(LocalFiles);
        spec.directory = None;
        spec.is_immediate = false;
        self.max_lag = MaxLag::NONE;
    }

    /// Makes a local sink write each unit's rows as CSV, or else discard them. It still rejects what its own format
    /// cannot hold.
    pub(crate) fn make_plain(&mut self, keeps_rows: bool) {
        self.file_name = keeps_rows.then(|| FileName::numbered(".csv"));
        self.spec.payload = if keeps_rows { Payload::LocalFiles } else { Payload::Nothing };
        self.spec.config = Arc::new(LocalFiles);
        self.spec.format = OutputFormat::default();
        self.spec.has_exact_names = false;
        self.summaries = Summaries::default();
        self.sequence = None;
        self.gather = None;
    }

    pub(crate) fn discards(&self) -> bool {
        self.payload == Payload::Nothing
    }

    /// Whether its rows go to a spool first, and are encoded when their files are known.
    pub(crate) fn spools(&self) -> bool {
        self.gather.is_some() || self.format.has_partitions() || self.format.encloses() || self.summaries.has_header()
    }

    /// Encodes rows as the sink would stage them, but for compression. `None` if only the sink itself can, because the
    /// bytes depend on the rest of the file, or are not staged.
    pub(crate) fn encode_apart(&self, columns: &[ArrayRef], rows: &[usize]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.file_name {
            _ if self.discards() || self.is_immediate || self.spools() => return None,
            None => self.encode_rows(columns, rows, &mut bytes),
            Some(_) => FileEncoder::lines(&self.format, &self.schema, columns, rows, &mut bytes)?,
        }
        Some(bytes)
    }

    /// The header and the trailer of a file with these totals.
    pub(crate) fn ends(&self, totals: &FileTotals, facts: FileFacts) -> Result<Ends, SummaryError> {
        let unwritable = |UnwritableEnd { part, why }| SummaryError { part, sink: self.name.clone(), why };
        let ends = self.summaries.ends(totals, facts).map_err(unwritable)?;
        self.format.unwritable_ends(&ends).map_or(Ok(ends), |error| Err(unwritable(error)))
    }

    pub(super) fn shares_stream_with(&self, other: &Self) -> bool {
        let stream = self.config.exported_stream();
        stream.is_some() && stream == other.config.exported_stream()
            || self.config.writes_standard_output() && other.config.writes_standard_output()
    }

    /// Whether the two would write files of the same name.
    pub(super) fn collides_with(&self, other: &Self, base: &Path) -> bool {
        let directories = self.directory.as_ref().zip(other.directory.as_ref());
        let has_same_place = match self.payload {
            Payload::RemoteFiles => (*self.config).dyn_eq(&*other.config),
            Payload::LocalFiles
            | Payload::ArrowFiles
            | Payload::Stream
            | Payload::Datagrams(_)
            | Payload::Messages
            | Payload::TableRows
            | Payload::Nothing => directories.is_some_and(|(mine, its)| same_path(&base.join(mine), &base.join(its))),
        };
        self.file_name == other.file_name && has_same_place
    }
}
