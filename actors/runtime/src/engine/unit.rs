//! A unit on its way from ingestion to the commit.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::FileIdentity;
use millrace_connectors::api::{Ack, Content, InputFile, Split};
use millrace_connectors::disk::identity::FileVersion;
use millrace_connectors::fault::Fault;
use millrace_connectors::file_store::earlier::GrownFile;
use millrace_formats::RawRecords;
use millrace_formats::value::Printer;
use millrace_lookup::Version;
use millrace_operators::{FileValues, Pass};
use parking_lot::Mutex;

use super::budget::Permit;
use super::duplicates::ContentSummary;
use super::exchange::{EncodedFrame, ExchangeHeader};
use crate::observe::alerts::RunMarkerEntry;
use crate::plan::{SequenceTag, SourcePlan};
use crate::values::one_value;

/// The files that have become units and have not been moved yet.
pub(super) type InFlight = Arc<Mutex<HashSet<PathBuf>>>;

/// Keeps a file from being taken twice. It is dropped once the file has been moved, or its unit given up.
pub(super) struct UnitInput {
    pub(super) file: InputFile,
    pub(super) content: Content,
    pub(super) ack: Ack,
    pub(super) content_summary: ContentSummary,
    /// Set if an earlier unit has read the start of the file, and this one reads only what was added.
    pub(super) grown: Option<Box<GrownFile>>,
    in_flight: InFlight,
    /// Before the places, so that it is off the record when the next unit takes one.
    _marker_entry: RunMarkerEntry,
    /// Among the units of its source, and among those of its app.
    _unit_permits: [Permit; 2],
}

impl UnitInput {
    pub(super) fn new(
        Split { file, content, ack, .. }: Split,
        in_flight: &InFlight,
        marker_entry: RunMarkerEntry,
        unit_permits: [Permit; 2],
    ) -> Self {
        in_flight.lock().insert(file.version.path.clone());
        Self {
            file,
            content,
            ack,
            content_summary: ContentSummary::default(),
            grown: None,
            in_flight: in_flight.clone(),
            _marker_entry: marker_entry,
            _unit_permits: unit_permits,
        }
    }

    /// Where the whole of its file is.
    pub(super) fn path(&self) -> &Path {
        if let Content::InternalFile { path, .. } = &self.content { (**path).as_ref() } else { &self.file.version.path }
    }
}

impl Drop for UnitInput {
    fn drop(&mut self) {
        self.in_flight.lock().remove(&self.file.version.path);
    }
}

/// The versions that a unit sees, in the order of the app's segments.
pub(super) type PinnedLookups = Vec<Arc<Version>>;

/// What a chain sends the sequencer about one unit. Only the end is sure to come.
pub(super) enum ChainMessage {
    Begin(UnitMetadata),
    Batch(Box<ChainBatch>),
    End(Result<ReadOutcome, Fault>),
}

/// What is known of a file before its first record.
#[derive(Default)]
pub(super) struct UnitMetadata {
    pub(super) texts: FileTexts,
    pub(super) sequence_tag: SequenceTag,
    pub(super) lookups: PinnedLookups,
    /// Where its records have been sent by another shard.
    pub(super) exchange_header: Option<ExchangeHeader>,
    /// Where only its further records are read.
    pub(super) grown: Option<Box<GrownFile>>,
}

pub(super) struct ChainBatch {
    pub(super) pass: Pass,
    pub(super) raw: RawRecords,
    /// Absent where the contexts run here.
    pub(super) outgoing: Option<Vec<EncodedFrame>>,
    pub(super) permit: Permit,
}

/// How reading a file went.
pub(super) enum ReadOutcome {
    Whole {
        identity: FileIdentity,
        counts: ReadCounts,
        content_summary: ContentSummary,
    },
    Unreadable {
        identity: FileIdentity,
        cause: String,
    },
    /// It is gone, or has changed. If it is still there it will be found again.
    Changed,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ReadCounts {
    pub(super) records: u64,
    pub(super) unknown_tags: u64,
}

/// A file's group and its own fields, by name.
pub(super) type FileTexts = Vec<(String, String)>;

pub(super) fn texts(source: &SourcePlan, values: &FileValues, scope: &str) -> FileTexts {
    let fields = source.file_fields.fields.iter().zip(values.row());
    let texts =
        fields.map(|(field, value)| (field.name.clone(), Printer::new(field.ty, value).text(0).unwrap_or_default()));
    texts.chain([("group".to_owned(), scope.to_owned())]).collect()
}

/// The other way round: a file's own fields, as its source reads them today.
pub(super) fn recalled_values(source: &SourcePlan, name: &Path, texts: &FileTexts) -> FileValues {
    let envelope = source.file_fields.fields[source.name_fields()..].iter().map(|field| {
        one_value(field.ty, texts.iter().find(|(name, _)| *name == field.name).map_or("", |(_, text)| text))
    });
    source.file_values(name, envelope.collect())
}

/// What a unit's outputs are named after.
#[derive(Default)]
pub(super) struct UnitInfo {
    pub(super) unit: u64,
    pub(super) stem: String,
    pub(super) source: String,
    /// Of the file that its records are from, from that file's directory.
    pub(super) path: Option<PathBuf>,
    pub(super) texts: FileTexts,
    /// The file to blame for a panic.
    pub(super) file: Option<Arc<FileVersion>>,
}

impl UnitInfo {
    pub(super) fn of_flush(unit: u64) -> Self {
        Self { unit, stem: "flush".to_owned(), ..Self::default() }
    }

    pub(super) fn of_file(unit: u64, source: &SourcePlan, path: &Path, mut texts: FileTexts) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = source.decoding.format().stem(&name).to_owned();
        texts.push(("input".to_owned(), name.into_owned()));
        Self { unit, stem, source: source.name.clone(), path: Some(path.to_owned()), texts, file: None }
    }

    pub(super) fn text(&self, name: &str) -> &str {
        match (name, self.texts.iter().find(|(known, _)| known == name)) {
            (_, Some((_, text))) => text,
            ("stem" | "input", _) => &self.stem,
            ("source", _) => &self.source,
            _ => "",
        }
    }
}
