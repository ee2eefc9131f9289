//! Stores the rows that a destination has refused as held rejects, so that a replay can send them again.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use base64::Engine;
use millrace_checkpoint::codec::Added;
use millrace_checkpoint::{AppStore, Held, HeldKind, HeldRecord, LedgerEntry, Replay, StoreError, Tally};
use serde::Deserialize;

use crate::api::{AppView, REFUSED};
use crate::disk::identity::if_present;
use crate::fault::{Doing, Fault};

const BATCH_BYTES: usize = 1 << 20;
/// The low bits of a batch's number count the batches of one file. The top bit is set, unlike in the numbers of other
/// rejects.
const BATCH_COUNT_BITS: u32 = 20;

/// What a line of the file of refusals says.
pub(super) struct Refusal {
    pub(super) row: Vec<u8>,
    detail: String,
}

#[derive(Deserialize)]
struct Line {
    detail: String,
    raw: String,
    raw_base64: Option<String>,
}

fn parse(line: &[u8]) -> io::Result<Refusal> {
    let Line { detail, raw, raw_base64 } = serde_json::from_slice(line)?;
    let row = match raw_base64 {
        Some(exact) => base64::engine::general_purpose::STANDARD.decode(exact).map_err(io::Error::other)?,
        None => raw.into_bytes(),
    };
    Ok(Refusal { row, detail })
}

/// Reads a file of refusals. A missing file counts as empty.
pub(super) fn read(path: &Path) -> Result<impl Iterator<Item = Result<Refusal, Fault>>, Fault> {
    let file = if_present(File::open(path)).doing("read", path)?;
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    Ok(lines.map(|line| line.and_then(|line| parse(&line)).doing("read", path)))
}

/// The unit under which this unit's refused rows are held. Rows that are refused again in a replay return to their
/// original unit, and keep their age.
pub(super) fn holder(store: &AppStore, unit: u64) -> Result<Option<LedgerEntry>, StoreError> {
    let Some(entry) = store.entry(unit)? else { return Ok(None) };
    let oldest = store.oldest_held()?;
    // For records from another shard, `of_unit` is a unit of that shard.
    match entry.replay.as_ref().filter(|replay| replay.of_unit >= oldest && entry.received.is_none()) {
        Some(replay) => Ok(store.entry(replay.of_unit)?.or(Some(entry))),
        None => Ok(Some(entry)),
    }
}

/// Holds the rows of the file, and notes them in the ledger. Returns how many they are. This can be repeated.
pub(super) fn hold(app: &dyn AppView, store: &AppStore, unit: u64, sink: &str, path: &Path) -> Result<u64, Fault> {
    let entry = store.entry(unit)?;
    let sent_as = entry.into_iter().flat_map(|entry| entry.outputs).find(|output| output.sink == sink);
    let sent_as = sent_as.and_then(|output| output.sent_as).unwrap_or_default();
    let spec = app.sinks().into_iter().find(|spec| spec.name == sink);
    let key = spec.map(|spec| spec.config.upsert_key()).unwrap_or_default();
    let kind = HeldKind::Refused { sink: sink.to_owned(), sent_as, key: key.to_vec(), sent_in: unit };
    let holder = holder(store, unit)?.filter(|_| app.holds_rejects());
    let hash = blake3::hash(format!("{unit} {sink}").as_bytes());
    let mut batch = (u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]) << BATCH_COUNT_BITS) | 1 << 63;

    let mut refusals = read(path)?.peekable();
    let mut refused = Tally::default();
    while refusals.peek().is_some() {
        let mut records = Vec::new();
        let mut bytes = 0;
        while let Some(refusal) = refusals.next_if(|_| bytes < BATCH_BYTES) {
            let Refusal { row, detail } = refusal?;
            bytes += row.len() + detail.len();
            records.push(HeldRecord {
                revision: Default::default(),
                number: 0,
                sums: Added(spec.map(|spec| spec.sums_of_refused(&row)).unwrap_or_default()),
                raw: row,
                reasons: vec![REFUSED.to_owned()],
                step: format!("sink.{sink}"),
                detail,
                consumers: Vec::new(),
                values: Added::default(),
                serial: Added(refused.count.cast_unsigned() + records.len() as u64 + 1),
            });
        }
        refused += &HeldRecord::tally_of(&records);
        let Some(holder) = &holder else { continue };
        let (source, name) = holder.file().unwrap_or_default();
        let held = Held {
            origin: Replay { of_unit: holder.unit, source: source.to_owned(), name: name.to_vec() },
            read_at: holder.committed_at,
            envelope: Vec::new(),
            preamble: Vec::new(),
            records,
            kind: Added(kind.clone()),
        };
        store.hold((holder.unit, batch), &held)?;
        batch += 1;
    }
    store.note_refused(unit, sink, &refused, holder.is_some())?;
    Ok(refused.count.cast_unsigned())
}
