//! The one place that names what sources, meters and sinks remember between units. A note commits with its unit.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, Digest, FileIdentity, StoreError, codec};

use crate::app::{Handling, Shard, SinkPlan, Source};

/// Values are [`Seen`].
const READ_ONLY_FILES: &[u8] = b"r";
/// Values are the units that have the records of read-only files, by their hashes.
const READ_ONLY_CONTENTS: &[u8] = b"h";
/// Values are [`crate::files::growing::Progress`].
pub(crate) const GROWING_FILES: &[u8] = b"g";
/// Values say where the file of each of those is.
const FOLLOWED_FILES: &[u8] = b"F";
/// Values are the units that have told of growing files which are held back.
const HELD_BACK_FILES: &[u8] = b"H";
/// Values say when each source of growing files first looked for them.
const FOLLOWING_SINCE: &[u8] = b"S";
/// Values are [`crate::files::earlier::Taken`].
const TAKEN_FILES: &[u8] = b"T";
/// Values are [`crate::senders::Sender`].
pub(crate) const SENDERS: &[u8] = b"s";
/// Values are [`Numbering`].
const NUMBERINGS: &[u8] = b"q";
/// Values say how far each beacon has come.
const BEACONS: &[u8] = b"b";
/// Values are [`crate::meters::Sample`].
pub(crate) const METERS: &[u8] = b"m";

/// Values say how far each source without files has come.
const POSITIONS: &[u8] = b"p";
/// Values are records from a socket that had not committed when the server ended.
const PARKED: &[u8] = b"k";
/// Values are [`Fetched`].
const OBJECTS: &[u8] = b"o";
/// Values are [`crate::files::spool::Kept`].
const SPOOLS: &[u8] = b"a";
/// The value is the identity that a cluster's shards share: the cluster's, or that of the state that was imported.
pub(crate) const FAMILY: &[u8] = b"y";
/// Values say which refused row is the newest of an upsert's key.
pub(crate) const REFUSED_KEYS: &[u8] = b"z";
/// The value is the epoch of the workplace that has a shard's staged files.
pub(crate) const WORKPLACE: &[u8] = b"w";
/// Values are [`millrace_checkpoint::Revision`].
pub(crate) const HELD_TOTALS: &[u8] = b"V";
/// The value says which held rejects an alert has told of.
pub(crate) const EXPIRY_NOTICE: &[u8] = b"e";

/// What a position is counted in.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    /// By source: the records that it has ever brought.
    Records = b'r' as isize,
    /// By source: the parts of its basin.
    Parts = b'p' as isize,
    /// By source: the value of its rising column.
    Rows = b'v' as isize,
    /// By range of a rising column: its bounds and tally, and its rows that have been read.
    Ranges = b'g' as isize,
    Marks = b'k' as isize,
    /// By stream and consumer.
    Messages = b'm' as isize,
    /// By stream and consumer: how far lost messages have been looked for.
    Settled = b's' as isize,
    /// By source: the key of its consumer's position, its stream and its subjects.
    Consumer = b'c' as isize,
    /// By stream: the exporter's state, and its unit.
    Units = b'u' as isize,
    /// By the other shard: the number of the last handover to it, and from it.
    HandedOn = b'o' as isize,
    Received = b'i' as isize,
}

/// A part's preamble, bytes, ends and refusal.
pub(crate) type Parked = (Vec<u8>, Vec<u8>, Vec<u32>, Option<String>);

/// An object of a bucket, as it was when it was last taken.
#[derive(Encode, Decode)]
pub(crate) struct Fetched {
    pub(crate) version: String,
    pub(crate) failed_in: Option<u64>,
}

pub(crate) struct ObjectNote {
    pub(crate) key: Vec<u8>,
    /// Format version 1 has none.
    pub(crate) endpoint: Option<Vec<u8>>,
    pub(crate) fetched: Fetched,
}

/// A file that stays where it is, as it was when it was last taken.
#[derive(Encode, Decode)]
pub(crate) struct Seen {
    pub(crate) identity: FileIdentity,
    pub(crate) failed_in: Option<u64>,
}

/// The `{sequence}` in the names of a sink's files.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Numbering {
    series: String,
    /// What the app file said when this was written. Another value there starts the numbers anew.
    first: u64,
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

pub(crate) fn taken_file(source: &str, directory: &str, name: &Path) -> Vec<u8> {
    key(TAKEN_FILES, &[source.as_bytes(), directory.as_bytes(), name.as_os_str().as_bytes()])
}

/// No directory has an empty name.
pub(crate) fn taken_inode(source: &str, inode: u64) -> Vec<u8> {
    key(TAKEN_FILES, &[source.as_bytes(), &[], &inode.to_be_bytes()])
}

pub(crate) fn read_only_content(digest: &Digest) -> Vec<u8> {
    key(READ_ONLY_CONTENTS, &[digest])
}

/// Refuses a source that would read its files again, because it has remembered them in another way.
pub(crate) fn check_handling(sources: &[Source], store: &AppStore) -> Result<Result<(), String>, StoreError> {
    for Source { name, intake, .. } in sources {
        let (kind, was) = if intake.handling == Handling::Growing {
            (READ_ONLY_FILES, "read_only")
        } else {
            (GROWING_FILES, "growing")
        };
        if store.has_notes(&key(kind, &[name.as_bytes(), &[]]))? {
            return Ok(Err(format!(
                "the source `{name}` was `{was}`, and would now read its files a second time\n    \
                 help: put it back as it was; or take those files out of its reach, and give it a new name"
            )));
        }
    }
    Ok(Ok(()))
}

/// The start of the keys of all growing files that begin with the bytes of this hash.
pub(crate) fn growing_files(source: &str, beginning: &[u8]) -> Vec<u8> {
    key(GROWING_FILES, &[source.as_bytes(), beginning])
}

/// `growing_file` is a key, or the start of one, from [`growing_files`].
pub(crate) fn followed_file(growing_file: &[u8]) -> Vec<u8> {
    [FOLLOWED_FILES, &growing_file[GROWING_FILES.len()..]].concat()
}

/// The same.
pub(crate) fn held_back_file(growing_file: &[u8], inode: u64) -> Vec<u8> {
    [HELD_BACK_FILES, &growing_file[GROWING_FILES.len()..], &inode.to_be_bytes()].concat()
}

pub(crate) fn following_since(source: &str) -> Vec<u8> {
    key(FOLLOWING_SINCE, &[source.as_bytes()])
}

pub(crate) fn sender(source: &str, sender: &str) -> Vec<u8> {
    key(SENDERS, &[source.as_bytes(), sender.as_bytes()])
}

pub(crate) fn beacon(source: &str) -> Vec<u8> {
    key(BEACONS, &[source.as_bytes()])
}

pub(crate) fn position(kind: Position, owner: &str) -> Vec<u8> {
    key(POSITIONS, &[&[kind as u8], owner.as_bytes()])
}

/// Without a number, the start of the keys of all.
pub(crate) fn parked(source: &str, part: Option<u64>) -> Vec<u8> {
    key(PARKED, &[source.as_bytes(), part.map(u64::to_be_bytes).as_ref().map_or(&[], |number| number)])
}

/// How many records are parked for each source that has any.
pub(crate) fn parked_records(store: &AppStore) -> Result<BTreeMap<String, usize>, StoreError> {
    let mut records = BTreeMap::new();
    for (key, (_, _, ends, _)) in store.notes::<Parked>(PARKED)? {
        let source = key.split(|byte| *byte == 0).next().unwrap_or_default();
        *records.entry(String::from_utf8_lossy(source).into_owned()).or_default() += ends.len();
    }
    Ok(records)
}

fn object_url(place: &str, name: &[u8]) -> Vec<u8> {
    [place.trim_end_matches('/').as_bytes(), b"/", name].concat()
}

/// `name` is its path from `place`. It is the same object under any other prefix.
pub(crate) fn object(place: &str, name: &[u8], endpoint: &str) -> Vec<u8> {
    key(OBJECTS, &[&object_url(place, name), endpoint.as_bytes()])
}

/// The notes of this object at all endpoints.
pub(crate) fn objects(store: &AppStore, place: &str, name: &[u8]) -> Result<Vec<ObjectNote>, StoreError> {
    let prefix = object(place, name, "");
    let at_endpoint = |(endpoint, fetched): (Vec<u8>, _)| ObjectNote {
        key: [&prefix[..], &endpoint].concat(),
        endpoint: Some(endpoint),
        fetched,
    };
    let mut notes = Vec::from_iter(store.notes(&prefix)?.into_iter().map(at_endpoint));
    let key = key(OBJECTS, &[&object_url(place, name)]);
    notes.extend(store.note(&key)?.map(|fetched| ObjectNote { key, endpoint: None, fetched }));
    Ok(notes)
}

/// With an empty hash, the start of the keys of all.
pub(crate) fn refused_key(sink: &str, hash: &[u8]) -> Vec<u8> {
    key(REFUSED_KEYS, &[sink.as_bytes(), hash])
}

pub(crate) fn held_total(slot: u64, subject: u128) -> Vec<u8> {
    key(HELD_TOTALS, &[&slot.to_be_bytes(), &subject.to_be_bytes()])
}

pub(crate) fn spool(sink: &str) -> Vec<u8> {
    key(SPOOLS, &[sink.as_bytes()])
}

pub(crate) fn series(meter: &str, labels: &[String]) -> Vec<u8> {
    key(METERS, &[meter.as_bytes(), &codec::encode_key(labels)])
}

pub(crate) fn numbering(sink: &str) -> Vec<u8> {
    key(NUMBERINGS, &[sink.as_bytes()])
}

/// Where each sink's sequence stands. A new one is stored at once, so that any backup has it.
pub(crate) fn numberings(sinks: &[SinkPlan], store: &AppStore) -> Result<Vec<Numbering>, StoreError> {
    let mut numberings = Vec::new();
    let mut changes = Vec::new();
    let stored = store.notes::<Numbering>(NUMBERINGS)?;
    let has_left = |name: &[u8]| sinks.iter().all(|sink| sink.name.as_bytes() != name);
    for sink in sinks {
        let own = stored.iter().find(|(name, _)| name == sink.name.as_bytes());
        let earlier =
            own.or_else(|| stored.iter().find(|(name, earlier)| has_left(name) && earlier.series == sink.series));
        let next = earlier
            .filter(|(_, earlier)| earlier.first == sink.first_sequence)
            .map_or(sink.first_sequence, |(_, earlier)| earlier.next);
        let numbering = Numbering { series: sink.series.clone(), first: sink.first_sequence, next };
        if sink.has_sequence() && own.is_none_or(|(_, own)| *own != numbering) {
            changes.extend(earlier.map(|(name, _)| Change::Delete { key: key(NUMBERINGS, &[name]) }));
            changes.push(put(self::numbering(&sink.name), &numbering));
        }
        numberings.push(numbering);
    }
    store.change_notes(&changes).map(|()| numberings)
}

/// Leaves so many numbers of each sink's sequence unused.
pub(crate) fn skip_numbers(store: &AppStore, count: u64) -> Result<(), StoreError> {
    let skipped = |(sink, numbering): (Vec<u8>, Numbering)| {
        put(key(NUMBERINGS, &[&sink]), &Numbering { next: numbering.next + count, ..numbering })
    };
    store.change_notes(&Vec::from_iter(store.notes(NUMBERINGS)?.into_iter().map(skipped)))
}

/// What deletes the notes that another part of a divided state keeps. Every part goes on with the sinks' numbers.
pub(crate) fn narrowing(shard: Shard) -> Vec<Change> {
    let of_first_shard =
        [GROWING_FILES, FOLLOWED_FILES, HELD_BACK_FILES, FOLLOWING_SINCE, SENDERS, BEACONS, METERS, POSITIONS, PARKED];
    let of_files_shards = [READ_ONLY_FILES, TAKEN_FILES, READ_ONLY_CONTENTS, OBJECTS];
    let kinds = match shard {
        Shard::FIRST => Vec::new(),
        Shard::Files(_) => of_first_shard.to_vec(),
        Shard::Keys(_) => [&of_first_shard[..], &of_files_shards].concat(),
    };
    kinds.iter().map(|kind| Change::DeleteRange { start: kind.to_vec(), end: vec![kind[0] + 1] }).collect()
}
