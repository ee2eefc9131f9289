//! The layouts of the stored values in format version 2, written down independently of the product's types.
//!
//! bincode stores no names, so only the order and the types of the fields must agree with the product. A value that
//! differs from run to run has a type that prints a placeholder.

#![expect(dead_code, reason = "the fields are read only by `Debug`")]

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Formatter};
use std::ops::Range;

use bincode::Decode;

/// Prints a value that is stored under `key` in an app's database.
pub(super) fn describe_value(key: &[u8], stored: &[u8]) -> String {
    match key {
        [b'h'] => describe::<Head>(stored),
        [b'c'] => describe::<Steps>(stored),
        [b'l' | b'u', ..] => describe::<LedgerEntry>(stored),
        [b'd' | b'f', ..] => describe::<u64>(stored),
        [b'r', ..] => describe::<HeldRejects>(stored),
        [b'n', connector_key @ ..] => describe_connector_state(connector_key, stored),
        b"~synced" => describe::<Varies<u64>>(stored),
        _ => panic!("the key {} has no known layout", key.escape_ascii()),
    }
}

fn describe_connector_state(key: &[u8], stored: &[u8]) -> String {
    match key {
        [b'a', ..] => describe::<Spool>(stored),
        [b'b', ..] => describe::<BeaconRound>(stored),
        [b'e'] => describe::<ExpiryNotice>(stored),
        [b'f', ..] => describe::<RemoteFile>(stored),
        [b'F', ..] => describe::<FollowedFile>(stored),
        [b'g', ..] => describe::<GrowingFile>(stored),
        [b'h' | b'H', ..] => describe::<u64>(stored),
        [b'k', ..] => describe::<ReceivedPart>(stored),
        [b'm', ..] => describe::<MeterSample>(stored),
        [b'M', ..] => describe::<FinishedMember>(stored),
        [b'n', ..] => describe::<Vec<u128>>(stored),
        [b'o', ..] => describe::<FetchedObject>(stored),
        [b'O', ..] => describe::<BTreeMap<i32, PartitionOffset>>(stored),
        [b'p', b'c', ..] => describe::<NatsConsumer>(stored),
        [b'p', b'g', ..] => describe::<RowRange>(stored),
        [b'p', b'i' | b'o', ..] | [b'w'] => describe::<Varies<u64>>(stored),
        [b'p', b'k', ..] => describe::<Vec<RowMark>>(stored),
        [b'p', b'm', ..] => describe::<NatsPosition>(stored),
        [b'p', b'p' | b'r', ..] => describe::<u64>(stored),
        [b'p', b's', ..] => describe::<NatsLosses>(stored),
        [b'p', b'u', ..] => describe::<ImportPosition>(stored),
        [b'p', b'v', ..] => describe::<PolledTable>(stored),
        [b'q', ..] => describe::<FileSequence>(stored),
        [b'r', ..] => describe::<ReadOnlyFile>(stored),
        [b's', ..] => describe::<Sender>(stored),
        [b'S', ..] => describe::<Micros>(stored),
        [b'T', ..] => describe::<TakenFile>(stored),
        [b'u', ..] if key.ends_with(b"\0rename") => describe::<LastRename>(stored),
        [b'u', ..] if key.ends_with(b"\0request\0") => describe::<LastRequest>(stored),
        [b'u', ..] => describe::<String>(stored),
        [b'V', ..] => describe::<Revision>(stored),
        [b'y'] => describe::<Varies<u128>>(stored),
        [b'z', ..] => describe::<NewestUpsert>(stored),
        _ => panic!("the key n{} has no known layout", key.escape_ascii()),
    }
}

/// Checks the format version and the checksum around a stored value, and returns the bytes between them.
pub(super) fn payload(stored: &[u8]) -> &[u8] {
    let (checked, checksum) = stored.split_last_chunk().unwrap();
    assert_eq!(xxhash_rust::xxh3::xxh3_64(checked), u64::from_le_bytes(*checksum));
    assert_eq!(checked[0], 2, "the format version");
    &checked[1..]
}

pub(super) fn decode<T: Decode<()>>(stored: &[u8]) -> T {
    let payload = payload(stored);
    let config = bincode::config::standard().with_limit::<{ 1 << 20 }>();
    match bincode::decode_from_slice(payload, config) {
        Ok((value, used)) if used == payload.len() => value,
        _ => panic!("this is not a {}: {}", std::any::type_name::<T>(), payload.escape_ascii()),
    }
}

pub(super) fn describe<T: Decode<()> + Debug>(stored: &[u8]) -> String {
    format!("{:?}", decode::<T>(stored))
}

/// An inode, a random identity, or a message whose wording may change.
#[derive(Decode)]
struct Varies<T>(T);

impl<T> Debug for Varies<T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("_")
    }
}

/// A time since the epoch. It prints as a placeholder if it is within a month of now, which also checks its unit.
#[derive(Decode)]
struct Time<const PER_SECOND: i128>(i128);
type Micros = Time<1_000_000>;
type Nanos = Time<1_000_000_000>;

impl<const PER_SECOND: i128> Debug for Time<PER_SECOND> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let seconds_from_now = self.0 / PER_SECOND - i128::from(jiff::Timestamp::now().as_second());
        if seconds_from_now.abs() < 30 * 86_400 { f.write_str("<time>") } else { self.0.fmt(f) }
    }
}

#[derive(Decode)]
struct Bytes(Vec<u8>);

impl Debug for Bytes {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}

#[derive(Decode)]
struct Digest([u8; 32]);

impl Debug for Digest {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "#{}", hex::encode(&self.0[..6]))
    }
}

/// Declares structs that can be decoded and printed.
macro_rules! layouts {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[derive(Debug, Decode)] pub(super) struct $name { $($field: $type),* })*
    };
}

// The ledger and the held rejects.
layouts! {
    Head {
        id: Varies<u128>, next_unit: u64, oldest_unit: u64, oldest_held: u64, totals: Totals, clock: Option<Clock>,
    }
    Clock { wall: Micros, confirmed: Micros, set_back: Option<(u64, Micros)> }
    Totals {
        committed_files: u64, duplicate_files: u64, failed_files: u64, records: Books, replayed: Books, handed_on: u64,
        held: u64, unknown_tags: u64, rows: Counts, refused: Counts, rejects: Counts, partial: u64,
        steps: BTreeMap<String, StepBooks>, given_up: u64,
    }
    Books { read: u64, passed: u64, filtered: u64, rejected: u64, duplicate: u64 }
    StepBooks { rows: Books, partial: u64, complete: u64, incomplete: u64 }
    LedgerEntry {
        unit: u64, committed_at: Micros, input: Option<Input>, replay: Option<Origin>, received: Option<Received>,
        outcome: Outcome, books: Books, handed_on: u64, held: u64, rejects: Counts, unknown_tags: u64,
        lookups: Vec<(String, u64)>, outputs: Vec<Output>, partial: u64, steps: BTreeMap<String, StepBooks>,
        given_up: Counts, handling: Option<Handling>, correction: Option<Correction>, postings: Option<Postings>,
        step_times: Vec<Varies<(u64, Vec<u8>)>>, rules: Varies<u64>,
    }
    Handling { action: Action, taken: BTreeMap<String, BTreeMap<String, Vec<(u64, u64)>>> }
    Edit { series: String, position: u64, before: Bytes, after: Bytes, values: Vec<Bytes> }
    Correction {
        first_unit: u64, note: String, sinks: BTreeMap<String, SinkCorrection>, overrides: Vec<LookupOverride>,
        time_fields: Vec<String>, units: Vec<(u64, u64)>,
    }
    SinkCorrection { changed: u64, added: u64, removed: u64, amounts: Vec<(String, String)> }
    LookupOverride { segment: String, version: u64, units: Vec<(u64, u64)>, calls: Option<(i64, i64)> }
    Posting { account: Account, movement: Movement, place: String, count: i64, sums: Sums }
    Sum { digits: Bytes, scale: u8, values: i64 }
    Input {
        source: String, directory: String, name: Bytes, identity: FileIdentity, offset: Option<u64>, known_by: KnownBy,
        fingerprint: Option<Digest>, continues: Option<u64>,
    }
    FileIdentity { inode: Varies<u64>, size: u64, changed_at: Nanos, digest: Digest }
    Origin { of_unit: u64, source: String, name: Bytes }
    Received { shard: String, unit: u64, source: String, name: Bytes }
    Output {
        sink: String, directory: Option<String>, file: Option<String>, rows: u64, part: u32, sent_as: Option<String>,
        refused: u64,
    }
    HeldRejects {
        origin: Origin, read_at: Micros, envelope: Vec<(String, String)>, preamble: Bytes, records: Vec<HeldRecord>,
        kind: HeldKind,
    }
    HeldRecord {
        number: u64, raw: Bytes, reasons: Vec<String>, step: String, detail: Varies<String>, takers: Vec<Taker>,
        values: Vec<Bytes>, revision: Option<Revision>, serial: u64, sums: Sums,
    }
    Taker { label: String, slot: Option<Varies<u64>>, copy: u64, lineage: u64, memo: Bytes }
    Revision { slot: Varies<u64>, subject: u128, unit: u64, serial: u64 }
    ExpiryNotice { end: u64, at: Micros }
}

type Counts = BTreeMap<String, u64>;
type Sums = BTreeMap<String, Sum>;
pub(super) type Steps = BTreeMap<String, Step>;

#[derive(Debug, Decode)]
pub(super) struct Step {
    pub(super) slot: u64,
    pub(super) frame: String,
    pub(super) values: Vec<String>,
}

/// They are stored in the order of the steps' slots, which are random. So they print in the order of their text.
#[derive(Decode)]
struct Postings(Vec<Posting>);

impl Debug for Postings {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "[{}]", crate::site::sorted(self.0.iter().map(|posting| format!("{posting:?}"))).join(", "))
    }
}

#[derive(Debug, Decode)]
enum Account {
    Records,
    Emitted(String),
    Flow,
    Step(Varies<u64>),
    Sink(String),
    Rejects(u64),
    Refusals(u64),
}

#[derive(Debug, Decode)]
enum Movement {
    Read,
    Replayed,
    Emitted,
    Copied,
    Added,
    Received,
    Passed,
    Delivered,
    Taken,
    TakenBefore,
    Filtered,
    Duplicate,
    Rejected,
    Released,
    Written,
    Refused,
    WrittenOff,
    GivenUp,
    Corrected,
    Closing,
    Uncounted,
}

#[derive(Debug, Decode)]
enum Action {
    Replay,
    Edit { note: String, edits: Vec<Edit> },
    WriteOff { note: String },
    Expiry,
}

#[derive(Debug, Decode)]
enum KnownBy {
    Content,
    Key,
    Nothing,
}

#[derive(Debug, Decode)]
enum Outcome {
    Committed,
    Duplicate { of_unit: u64, of_shard: Option<String> },
    Failed { cause: Varies<String> },
}

#[derive(Debug, Decode)]
enum HeldKind {
    Records,
    Rows { step: String, slot: Option<Varies<u64>>, fields: Vec<(String, String)> },
    Refused { sink: String, sent_as: String, key: Vec<String>, sent_in: u64 },
}

// The state of sources, meters and sinks.
layouts! {
    ReadOnlyFile { identity: FileIdentity, failed_in: Option<u64> }
    TakenFile { unit: u64, size: u64, digest: Digest, content: Digest, sample: Vec<(u64, Digest)> }
    FinishedMember { outcome: Outcome, has_records: bool }
    GrowingFile { offset: u64, records: u64, marks: Vec<RecordMark>, failed_in: Option<u64> }
    RecordMark { record: u64, place: Range<u64>, hash: Digest, is_one_line: bool }
    FollowedFile {
        directory: String, name: Bytes, first_name: Bytes, inode: Varies<u64>, size: u64, modified: Micros,
        unread_bytes: u64, has_rested: bool, lost_at: Option<Micros>,
    }
    Sender { heard_at: Micros, span: Option<(i128, i128)>, gaps: Vec<(i128, i128)>, unlisted: u64 }
    BeaconRound { start: u64, end: u64, strands: u64, made: u64 }
    ReceivedPart { preamble: Bytes, bytes: Bytes, ends: Vec<u32>, refusal: Option<Varies<String>> }
    ImportPosition { exporter_state: Varies<u128>, unit: u64 }
    FetchedObject { version: String, failed_in: Option<u64> }
    PolledTable { outline: String, column: String, last: String, coverage_id: Varies<u64>, coverage_basis: String }
    RowRange { above: Option<String>, up_to: String, rows_and_sum: Option<(i64, i64)>, changed_at: Micros }
    RowMark { value: i64, content: i32, is_gone: bool }
    NatsPosition { taken: Bytes, newest: Nanos, stream_created: Nanos }
    NatsConsumer { position_key: Bytes, stream: String, subjects: Vec<String> }
    NatsLosses { stream_created: Nanos, settled: u64, old_end: u64, old_gaps: u64 }
    MeterSample { meter: String, labels: Vec<String>, value: f64 }
    FileSequence { series: String, first: u64, next: u64 }
    Spool { since: Micros, rows: u64, bytes: u64, first_unit: u64, length: u64, columns: String }
    NewestUpsert { row: Option<Digest>, unit: u64 }
}

// Files beside the database.
layouts! {
    JournalEntry { number: u64, part: ReceivedPart }
    UnitInFlight { path: Bytes, inode: Varies<u64>, size: u64, changed_at: Nanos, earlier_crashes: u32 }
    RemoteFile { size: u64, modified: Micros, digest: Digest, unit: u64, has_failed: bool, must_stay: bool }
    LastRename { state: Varies<String>, destination: Varies<String>, file: (u64, u32), hidden: Option<Varies<String>> }
    LastRequest { file: (u64, u32), first: u64, rows: u64 }
    PartitionOffset { next: i64, last: Option<(i64, Varies<u64>)>, start: u32 }
    AckRun { first_row: u64, first_sequence: u64, count: u64 }
    ExchangeHeader {
        from: Received, sender: Option<String>, replay: Option<Origin>, expected_senders: Vec<String>,
        texts: Vec<(String, String)>, signature: String,
    }
}

#[derive(Debug, Decode)]
#[expect(private_interfaces, reason = "other modules only print this type")]
pub(super) enum NatsAcks {
    Head { id_prefix: String, has_lines: bool, created: Nanos, delivered: Vec<Range<u64>>, lost: Vec<Range<u64>> },
    Acks { runs: Vec<AckRun>, in_doubt_after: Option<u64> },
}
