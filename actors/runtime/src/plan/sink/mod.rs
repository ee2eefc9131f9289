//! An entry of `sinks`.

mod limits;
mod read;

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_connectors::api::{Payload, SinkSpec};
use millrace_connectors::disk::same_path;
use millrace_connectors::files::LocalFiles;
use millrace_formats::OutputFormat;
use millrace_operators::{RunningTotal, Trailer};

use super::FileName;

pub(crate) use limits::{Gather, MaxLag};
pub(super) use read::options;

pub struct SinkPlan {
    pub(crate) spec: SinkSpec,
    pub(crate) trailer: Option<Trailer>,
    /// Whether any of its rows are records of the input, as opposed to rows of windows or of the ledger.
    pub(crate) has_records: bool,
    /// This is `None` for a sink that writes no files.
    pub(crate) file_name: Option<FileName>,
    pub(crate) first_sequence: u64,
    /// The sink's `directory` and `name` as written in the app file. They identify its numbering after the sink is
    /// renamed.
    pub(crate) series: String,
    pub(crate) gather: Option<Gather>,
    pub(crate) max_lag: MaxLag,
    /// This overrides the `retry` in `supervision`.
    pub(super) max_retries: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("the trailer of `{sink}` cannot be written: {why}")]
pub(crate) struct TrailerError {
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
        self.trailer = None;
        self.gather = None;
    }

    pub(crate) fn has_sequence(&self) -> bool {
        self.file_name.as_ref().is_some_and(FileName::has_sequence)
    }

    pub(crate) fn discards(&self) -> bool {
        self.payload == Payload::Nothing
    }

    /// Whether its rows go to a spool first, and are encoded when their files are known.
    pub(crate) fn spools(&self) -> bool {
        self.gather.is_some() || self.format.has_partitions()
    }

    /// The row that ends a file with these totals, if the sink has a `trailer`.
    pub(crate) fn trailer_row(&self, totals: &[RunningTotal]) -> Result<Option<Vec<ArrayRef>>, TrailerError> {
        let Some(trailer) = &self.trailer else { return Ok(None) };
        let unwritable = |why: String| TrailerError { sink: self.name.clone(), why };
        let row = trailer.row(totals).map_err(|error| unwritable(error.to_string()))?;
        match self.format.unwritable_rows(&trailer.schema, &row, 0..1).pop() {
            Some(refused) => Err(unwritable(refused.detail)),
            None => Ok(Some(row)),
        }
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
            Payload::RemoteFiles => (*self.config).same_as(&*other.config),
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
