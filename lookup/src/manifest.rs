//! A segment's manifest: the stored history of its versions, and the layers that each consists of.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use millrace_checkpoint::Digest;
use millrace_checkpoint::codec::{Added, Format};

use crate::definition::Layout;
use crate::layer::StoredLayer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Changes {
    pub added: u64,
    pub replaced: u64,
    pub removed: u64,
    /// Keys that a delete named, but that had no row.
    pub not_found: u64,
}

/// Rows that other loads had changed, and that a load from the segment's own file or query has then overwritten.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Undone {
    pub rows: u64,
    /// The keys of the first few, for display.
    pub keys: Vec<String>,
}

/// A version's entry in the history of its segment.
#[derive(Clone, Debug, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub struct VersionRecord {
    pub version: u64,
    /// Microseconds since the epoch.
    pub loaded_at: i64,
    /// The action that made the version, and where its rows came from. Both are for display.
    pub action: String,
    pub origin: String,
    pub rows: u64,
    pub changes: Changes,
    pub(crate) content: Option<Content>,
    pub undone: Added<Undone>,
}

impl VersionRecord {
    pub fn has_rows(&self) -> bool {
        self.content.is_some()
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct Content {
    pub(crate) layout: Layout,
    pub(crate) next_row: u64,
    pub(crate) layers: Vec<StoredLayer>,
}

#[derive(Clone, Default, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub(crate) struct Manifest {
    /// The newest first.
    pub(crate) records: Vec<VersionRecord>,
    pub(crate) provenance: Provenance,
    /// The rows that the segment's own file or query last gave. They are kept to find what other loads have changed
    /// since.
    pub(crate) sourced: Added<Option<Content>>,
}

impl Manifest {
    pub(crate) fn sourced(&self) -> Option<&Content> {
        // Format 1 has them only among the kept versions.
        self.sourced.as_ref().or_else(|| {
            let at = self.provenance.source?.at;
            self.records.iter().rfind(|record| record.loaded_at >= at)?.content.as_ref()
        })
    }
}

/// What was last loaded into a segment automatically, so that it is not loaded twice.
#[derive(Clone, Copy, Default, Encode, Decode)]
pub struct Provenance {
    pub source: Option<SourceLoad>,
    /// The last command file.
    pub command: Option<Digest>,
}

/// The last full load from the segment's own file or query.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub struct SourceLoad {
    pub content: Digest,
    /// A hash of the options with which it was read.
    pub recipe: Digest,
    /// Microseconds since the epoch.
    pub at: i64,
}

impl Provenance {
    /// Fills the unset fields from `earlier`.
    #[must_use]
    pub fn after(self, earlier: Self) -> Self {
        Self { source: self.source.or(earlier.source), command: self.command.or(earlier.command) }
    }
}

pub(crate) fn stored_layers(manifests: &BTreeMap<String, Manifest>) -> impl Iterator<Item = &StoredLayer> {
    let records = manifests.values().flat_map(|manifest| &manifest.records);
    let sourced = manifests.values().filter_map(Manifest::sourced);
    records.filter_map(|record| record.content.as_ref()).chain(sourced).flat_map(|content| &content.layers)
}
