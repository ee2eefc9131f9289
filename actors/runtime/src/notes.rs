//! The one place that names what sources and sinks remember between units. A note commits with its unit.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, FileIdentity, StoreError, codec};

use crate::app::SinkPlan;

/// Values are [`Seen`].
const READ_ONLY_FILES: &[u8] = b"r";
/// Values are [`crate::files::growing::Progress`].
const GROWING_FILES: &[u8] = b"g";
/// Values are [`crate::senders::Sender`].
pub(crate) const SENDERS: &[u8] = b"s";
/// Values are [`Numbering`].
const NUMBERINGS: &[u8] = b"q";

/// A file that stays where it is, as it was when it was last taken.
#[derive(Encode, Decode)]
pub(crate) struct Seen {
    pub(crate) identity: FileIdentity,
    /// The unit that has its records, or that it failed in.
    pub(crate) unit: u64,
    pub(crate) has_failed: bool,
}

/// The `{sequence}` in the names of a sink's files.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(crate) struct Numbering {
    /// What the app file said when this was written. Another value there starts the numbers anew.
    pub(crate) first: u64,
    pub(crate) next: u64,
}

pub(crate) fn put(key: Vec<u8>, note: &impl Encode) -> Change {
    Change::Put { key, value: codec::encode(note) }
}

fn key(kind: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    [kind, &parts.join(&0)].concat()
}

pub(crate) fn read_only_file(source: &str, directory: &str, name: &Path) -> Vec<u8> {
    key(READ_ONLY_FILES, &[source.as_bytes(), directory.as_bytes(), name.as_os_str().as_bytes()])
}

/// The start of the keys of all growing files that begin with the bytes of this hash.
pub(crate) fn growing_files(source: &str, beginning: &[u8]) -> Vec<u8> {
    key(GROWING_FILES, &[source.as_bytes(), beginning])
}

pub(crate) fn sender(source: &str, sender: &str) -> Vec<u8> {
    key(SENDERS, &[source.as_bytes(), sender.as_bytes()])
}

pub(crate) fn numbering(sink: &str) -> Vec<u8> {
    key(NUMBERINGS, &[sink.as_bytes()])
}

/// Where each sink's sequence stands. A new one is stored at once, so that any backup has it.
pub(crate) fn numberings(sinks: &[SinkPlan], store: &AppStore) -> Result<Vec<Numbering>, StoreError> {
    let (mut numberings, mut changes) = (Vec::new(), Vec::new());
    for sink in sinks {
        let fresh = Numbering { first: sink.first_sequence, next: sink.first_sequence };
        let stored = store.note(&numbering(&sink.name))?.filter(|stored: &Numbering| stored.first == fresh.first);
        changes.extend((stored.is_none() && sink.has_sequence()).then(|| put(numbering(&sink.name), &fresh)));
        numberings.push(stored.unwrap_or(fresh));
    }
    store.change_notes(&changes).map(|()| numberings)
}

/// Leaves so many numbers of each sink's sequence unused.
pub(crate) fn skip_numbers(store: &AppStore, count: u64) -> Result<(), StoreError> {
    let skipped = |(sink, Numbering { first, next }): (Vec<u8>, _)| {
        put(key(NUMBERINGS, &[&sink]), &Numbering { first, next: next + count })
    };
    store.change_notes(&Vec::from_iter(store.notes(NUMBERINGS)?.into_iter().map(skipped)))
}
