//! The keys of connector state: what sources, sinks and meters store between units. It commits together with its unit.
//!
//! The first byte of a key says what kind of value it has. All kinds are listed here, so that no two share a byte.

use bincode::Encode;
use millrace_checkpoint::Change;
use millrace_checkpoint::codec;

/// For each file that stays in its directory: the file as it was last read.
pub const READ_ONLY_FILES: &[u8] = b"r";
/// For each hash of such a file: the unit that has its records.
pub const READ_ONLY_CONTENTS: &[u8] = b"h";
/// For each growing file: how far it has been read.
pub const GROWING_FILES: &[u8] = b"g";
/// For each growing file: where it was last seen.
pub const FOLLOWED_FILES: &[u8] = b"F";
/// For each growing file that is held back: the unit that has reported it.
pub const HELD_BACK_FILES: &[u8] = b"H";
/// For each source of growing files: when it first looked for them.
pub const FOLLOWING_SINCE: &[u8] = b"S";
/// For each whole file that may grow or be edited later: its size and hashes when its records were counted.
pub const COUNTED_FILES: &[u8] = b"T";
/// For each member of an archive that is being read, or that may be retried: the outcome of its unit.
pub const FINISHED_MEMBERS: &[u8] = b"M";
/// For each sender: its sequence numbers, and when it last sent a file.
pub const SENDERS: &[u8] = b"s";
/// For each sink, and for each partition in its file names: the next `{sequence}`.
pub const NUMBERINGS: &[u8] = b"q";
/// For each beacon: how many records it has made.
pub const BEACONS: &[u8] = b"b";
/// For each series of a `meter` step: its value.
pub const METERS: &[u8] = b"m";
/// How far a source has read. The second byte is a [`Position`].
pub const POSITIONS: &[u8] = b"p";
/// Records from a socket that had not committed when the server stopped.
pub const PERSISTED_RECORDS: &[u8] = b"k";
/// For each object in a bucket: the version that was last read.
pub const OBJECTS: &[u8] = b"o";
/// For each file on another host that has been read, and is still there: its version and the outcome.
pub const REMOTE_FILES: &[u8] = b"f";
/// For each partition of a topic: the offset of the next message.
pub const OFFSETS: &[u8] = b"O";
/// For each recent unit of a source whose senders repeat themselves: the hashes of its messages.
pub(crate) const RECENT_MESSAGES: &[u8] = b"n";
/// For each sink whose destination cannot tell what it has: the request or the rename that was begun last.
pub(crate) const SENDING: &[u8] = b"u";
/// For each sink that gathers: how much of its spool has committed.
pub(crate) const SPOOLS: &[u8] = b"a";
/// The identity that a cluster's shards share: the cluster's, or that of the state that was imported.
pub const FAMILY: &[u8] = b"y";
/// For each key of an upsert whose newest row was refused: that row.
pub(crate) const REFUSED_KEYS: &[u8] = b"z";
/// The epoch of the lease whose directory has a shard's staged files.
pub const WORKPLACE: &[u8] = b"w";
/// For each total that is held as a reject and has no newer one: its revision.
pub const HELD_TOTALS: &[u8] = b"V";
/// Up to where an alert has announced that held rejects will expire.
pub const EXPIRY_NOTICE: &[u8] = b"e";
/// The last unit whose input has been archived while a sink still had to publish it.
pub const ARCHIVED_UNTIL: &[u8] = b"A";
/// Set in a state that was restored from a backup. Its sources may have returned files.
pub const RESTORED: &[u8] = b"R";
/// How much of the trail has committed.
pub const TRAIL_END: &[u8] = b"t";

/// The kinds that belong to the state of the steps. A rerun starts with them, and a correction replaces them.
pub const OF_STEPS: &[&[u8]] = &[HELD_TOTALS];

/// The kinds of position that a source stores.
#[derive(Clone, Copy)]
pub enum Position {
    /// For each streaming source: how many records it has read in total.
    Records = b'r' as isize,
    /// For each listener: the number of the first batch in its receive buffer that has not committed.
    Batches = b'p' as isize,
    /// For each polled query: the last value of its rising column.
    Rows = b'v' as isize,
    /// For each range of a rising column: its bounds and checksum. `RowHashes` has the hashes of its rows.
    Ranges = b'g' as isize,
    RowHashes = b'k' as isize,
    /// For each message stream and consumer: the sequence numbers that have been read.
    Messages = b'm' as isize,
    /// For each message stream and consumer: how far it has been checked for lost messages.
    Losses = b's' as isize,
    /// For each source of messages: the key of its consumer's position, its stream and its subjects.
    Consumer = b'c' as isize,
    /// For each imported stream: the identity of the exporter's state, and the last unit that was imported.
    Units = b'u' as isize,
    /// For each other shard: the number of the last batch sent to it. `Received` has the last one from it.
    HandedOn = b'o' as isize,
    Received = b'i' as isize,
}

pub fn put(key: Vec<u8>, value: &impl Encode) -> Change {
    Change::Put { key, value: codec::encode(value) }
}

pub fn key(kind: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    [kind, &parts.join(&0)].concat()
}

pub fn sender(source: &str, sender: &str) -> Vec<u8> {
    key(SENDERS, &[source.as_bytes(), sender.as_bytes()])
}

pub fn position(kind: Position, owner: &str) -> Vec<u8> {
    key(POSITIONS, &[&[kind as u8], owner.as_bytes()])
}

/// With an empty `hash`, this is the prefix of all such keys of the sink.
pub(crate) fn refused_key(sink: &str, hash: &[u8]) -> Vec<u8> {
    key(REFUSED_KEYS, &[sink.as_bytes(), hash])
}

pub fn held_total(slot: u64, subject: u128) -> Vec<u8> {
    key(HELD_TOTALS, &[&slot.to_be_bytes(), &subject.to_be_bytes()])
}

pub fn spool(sink: &str) -> Vec<u8> {
    key(SPOOLS, &[sink.as_bytes()])
}

pub fn series(meter: &str, labels: &[String]) -> Vec<u8> {
    key(METERS, &[meter.as_bytes(), &codec::encode_key(labels)])
}
