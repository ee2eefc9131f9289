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

use millrace_operators::{FileValues, Lookups, Pass};
use parking_lot::Mutex;

use super::budget::Permit;
use super::duplicates::ContentSummary;
use super::exchange::{EncodedFrame, ExchangeHeader};
use crate::observe::alerts::RunMarkerEntry;
use crate::plan::{SequenceTag, SourcePlan};
use crate::values::one_value;

/// The files that have become units and have not been archived yet.
pub(super) type InFlight = Arc<Mutex<HashSet<PathBuf>>>;

/// A unit's input. While it exists, the source does not take the same file again. It is dropped once the file has been
/// archived, or the unit is abandoned.
pub(super) struct UnitInput {
    pub(super) file: InputFile,
    pub(super) content: Content,
    pub(super) ack: Ack,
    pub(super) content_summary: ContentSummary,
    /// Set if an earlier unit has read the start of the file, and this one reads only what was added.
    pub(super) grown: Option<Box<GrownFile>>,
    in_flight: InFlight,
    /// This is dropped before the permits, so that the run marker no longer lists the file when the next unit starts.
    _marker_entry: RunMarkerEntry,
    /// One permit of the source's limit on units in flight, and one of the app's.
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

    /// The path at which the whole file can be read.
    pub(super) fn path(&self) -> &Path {
        match &self.content {
            Content::InternalFile { path, .. } | Content::Member(path) => (**path).as_ref(),
            _ => &self.file.version.path,
        }
    }
}

impl Drop for UnitInput {
    fn drop(&mut self) {
        self.in_flight.lock().remove(&self.file.version.path);
    }
}

/// The lookup versions that a unit sees.
pub(super) type PinnedLookups = Lookups;

/// What a chain sends the sequencer about one unit. A unit that cannot be read may have only an `End`.
pub(super) enum ChainMessage {
    Begin(Box<UnitMetadata>),
    Batch(Box<ChainBatch>),
    End(Result<ReadOutcome, Fault>),
}

/// What is known of a file before its first record.
#[derive(Default)]
pub(super) struct UnitMetadata {
    pub(super) texts: FileTexts,
    pub(super) sequence_tag: SequenceTag,
    /// The source's senders that windows must wait for, even if they have sent nothing yet.
    pub(super) expected_senders: Vec<String>,
    pub(super) lookups: PinnedLookups,
    /// Set if another shard has sent the records.
    pub(super) exchange_header: Option<ExchangeHeader>,
    /// Set if the file has grown, and only the added records are read.
    pub(super) grown: Option<Box<GrownFile>>,
}

pub(super) struct ChainBatch {
    pub(super) pass: Pass,
    pub(super) raw: RawRecords,
    /// The records for other shards. It is `None` if the contexts run here.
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
    /// The file is gone or has changed. If it is still there, the source finds it again.
    Changed,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ReadCounts {
    pub(super) records: u64,
    pub(super) unknown_tags: u64,
}

/// A file's group and its own fields, as pairs of name and text.
pub(super) type FileTexts = Vec<(String, String)>;

pub(super) fn texts(source: &SourcePlan, values: &FileValues, scope: &str) -> FileTexts {
    let fields = source.file_fields.fields.iter().zip(values.row());
    let texts =
        fields.map(|(field, value)| (field.name.clone(), Printer::new(field.ty, value).text(0).unwrap_or_default()));
    texts.chain([("group".to_owned(), scope.to_owned())]).collect()
}

/// The inverse of [`texts`]: rebuilds a file's own fields, with the types that its source has now.
pub(super) fn recalled_values(source: &SourcePlan, name: &Path, texts: &FileTexts) -> FileValues {
    let envelope = source.file_fields.fields[source.name_fields()..].iter().map(|field| {
        one_value(field.ty, texts.iter().find(|(name, _)| *name == field.name).map_or("", |(_, text)| text))
    });
    source.file_values(name, envelope.collect())
}

/// Identifies a unit to the contexts and sinks, and has the values that its outputs are named after.
#[derive(Default)]
pub(super) struct UnitInfo {
    pub(super) unit: u64,
    pub(super) stem: String,
    pub(super) source: String,
    /// The path of the unit's file, relative to the source's directory.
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
