//! The logbook: one line of JSON for each unit, with its input and its lookup versions. It is the content of the output
//! directory's mark, so it survives the state, and tells the restore of a backup what must be read again.
//!
//! It is not synced, and a failed write stops nothing. A restore that finds a gap refuses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use millrace_checkpoint::{AppStore, Digest, LedgerEntry, Outcome, StoreError, durable};
use serde::{Deserialize, Serialize};

use crate::disk::identity::if_present;
use crate::fault::{Doing, Fault};
use crate::paths;

/// At this size the older half is dropped. A unit takes about 250 bytes.
const MAX_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 128 << 20 };
/// The last line is looked for in so many bytes.
const TAIL_BYTES: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

/// What one unit has read.
#[derive(Serialize, Deserialize)]
pub struct LoggedInput {
    #[serde(skip)]
    pub unit: u64,
    /// Its place among all inputs that are to be read again.
    #[serde(skip)]
    pub position: u64,
    pub source: String,
    pub(crate) directory: String,
    name: Name,
    pub(crate) size: u64,
    hash: String,
    pub(crate) committed_at: i64,
    pub has_records: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_member: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_duplicate: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) continues: Option<u64>,
}

impl LoggedInput {
    pub(crate) fn name(&self) -> &Path {
        match &self.name {
            Name::Text(text) => Path::new(text),
            Name::Bytes(bytes) => Path::new(OsStr::from_bytes(bytes)),
        }
    }

    pub fn digest(&self) -> Digest {
        blake3::Hash::from_hex(&self.hash).map_or_else(|_| Digest::default(), Digest::from)
    }
}

/// A backup was restored, and the unit numbers up to this line's were left out.
#[derive(Serialize, Deserialize)]
struct Restored {
    /// The last unit before the restore.
    after: u64,
    /// The last unit in the backup's ledger.
    back_to: u64,
}

#[derive(Serialize, Deserialize)]
struct Line {
    unit: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<LoggedInput>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lookups: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restored: Option<Restored>,
}

impl Line {
    fn of(entry: &LedgerEntry) -> Self {
        let input = entry.input.as_ref().map(|input| LoggedInput {
            unit: entry.unit,
            position: 0,
            source: input.source.clone(),
            directory: input.directory.clone(),
            name: String::from_utf8(input.name.clone()).map_or_else(|_| Name::Bytes(input.name.clone()), Name::Text),
            size: input.identity.size,
            hash: blake3::Hash::from(input.identity.digest).to_string(),
            committed_at: entry.committed_at,
            has_records: entry.outcome == Outcome::Committed && entry.has_records(),
            is_member: input.is_member(),
            is_duplicate: matches!(entry.outcome, Outcome::Duplicate { .. }),
            offset: input.offset,
            continues: *input.continues,
        });
        let has_rated = entry.has_records() || entry.outputs.iter().any(|output| output.rows > 0);
        let lookups = if has_rated { entry.lookups.clone() } else { Vec::new() };
        Self { unit: entry.unit, input, lookups, restored: None }
    }

    fn write_to(&self, text: &mut Vec<u8>) {
        serde_json::to_writer(&mut *text, self).expect("plain data always encodes");
        text.push(b'\n');
    }
}

fn drop_older_half(path: &Path) -> io::Result<()> {
    let shorter = path.with_file_name("logbook.new");
    let mut file = File::open(path)?;
    file.seek(SeekFrom::End(-(MAX_BYTES as i64) / 2))?;
    let mut copy = File::create(&shorter)?;
    io::copy(&mut file, &mut copy)?;
    copy.sync_data()?;
    durable("shorten_logbook", || fs::rename(&shorter, path))
}

fn append(path: &Path, text: &[u8]) {
    let write = || {
        let mut file = File::options().append(true).open(path)?;
        file.write_all(text)?;
        if file.stream_position()? > MAX_BYTES { drop_older_half(path) } else { Ok(()) }
    };
    // Moving the mark reports that it is missing.
    if let Err(error) = if_present(write()) {
        tracing::warn!("cannot write {}, so earlier backups can be restored only by hand: {error}", path.display());
    }
}

/// Adds units that have committed. Call it before the mark moves on from `marked`.
pub fn add<'a>(output: &Path, marked: u64, entries: impl Iterator<Item = &'a LedgerEntry>) {
    let mut text = Vec::new();
    entries.for_each(|entry| Line::of(entry).write_to(&mut text));
    append(&paths::mark(output, marked), &text);
}

/// Visits the lines from this offset on, and leaves out the damaged ones.
fn each_line(mut file: File, offset: u64, mut visit: impl FnMut(Line)) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    for text in BufReader::new(file).split(b'\n') {
        if let Ok(line) = serde_json::from_slice(&text?) {
            visit(line);
        }
    }
    Ok(())
}

fn last_logged(path: &Path) -> io::Result<Option<u64>> {
    let file = File::open(path)?;
    let offset = file.metadata()?.len().saturating_sub(TAIL_BYTES);
    let mut last = None;
    each_line(file, offset, |line| last = Some(line.unit))?;
    Ok(last)
}

/// The last unit in the ledger, which is 0 for a new state. `None` if all entries have expired.
fn last_unit(store: &AppStore) -> Result<Option<u64>, StoreError> {
    Ok(store.last_entry()?.map(|entry| entry.unit).or((store.oldest_unit()? <= 1).then_some(0)))
}

/// Adds what a crash has kept out, and that a backup was restored. Call it before the mark moves on from `marked`.
pub fn catch_up(output: &Path, marked: u64, store: &AppStore) -> Result<(), StoreError> {
    let path = paths::mark(output, marked);
    let logged = last_logged(&path).ok().flatten().unwrap_or(marked);
    let last = store.next_unit()? - 1;
    if logged >= last {
        return Ok(());
    }
    // The last line may be torn.
    let mut text = vec![b'\n'];
    store.database().ledger_of(logged + 1..last + 1, |entry| Line::of(&entry).write_to(&mut text))?;
    if let Some(back_to) = last_unit(store)?.filter(|unit| *unit < last) {
        let restored = Some(Restored { after: logged.max(marked).max(back_to), back_to });
        Line { unit: last, input: None, lookups: Vec::new(), restored }.write_to(&mut text);
    }
    append(&path, &text);
    Ok(())
}

/// What an app has done since a backup.
#[derive(Default)]
pub struct LaterUnits {
    /// In the order in which they were read.
    pub inputs: Vec<LoggedInput>,
    /// For each segment, the versions that records have met.
    pub versions: BTreeMap<String, BTreeSet<u64>>,
}

/// Why the units since a backup are not known.
#[derive(Debug, thiserror::Error)]
pub enum UnknownUnits {
    #[error("is lost, or is older than the backup")]
    Lost,
    #[error("does not say what unit {0} has read")]
    Gap(u64),
    #[error("has been taken back to unit {0} by the restore of an older backup")]
    TakenBack(u64),
}

/// The inputs that were read, and then those that a restore has returned and that have not been read since.
fn joined(mut read: Vec<LoggedInput>, mut returned: Vec<LoggedInput>) -> Vec<LoggedInput> {
    let key = |input: &LoggedInput| (input.source.clone(), input.digest(), input.has_records);
    let mut counts = HashMap::<_, usize>::new();
    read.iter().for_each(|input| *counts.entry(key(input)).or_default() += 1);
    returned.retain(|input| counts.get_mut(&key(input)).filter(|left| **left > 0).map(|left| *left -= 1).is_none());
    read.append(&mut returned);
    read
}

/// `marked` is `None` if the output directory does not belong to the backup's state.
pub fn since(backup: &AppStore, output: &Path, marked: Option<u64>) -> Result<Result<LaterUnits, UnknownUnits>, Fault> {
    let mut reached = backup.next_unit()? - 1;
    // The mark may lack only the units that were not finished.
    let finished = backup.unfinished()?.first().map_or(reached, |entry| entry.unit - 1);
    let Some(marked) = marked.filter(|marked| *marked >= finished) else { return Ok(Err(UnknownUnits::Lost)) };
    let last_in_backup = last_unit(backup)?.unwrap_or(reached);
    let mut later = LaterUnits::default();
    let mut returned = Vec::new();
    let mut taken_back = None;
    let visit = |Line { unit, input, lookups, restored }: Line| {
        let before = restored.as_ref().map_or(unit.saturating_sub(1), |restored| restored.after);
        if unit <= reached || before > reached {
            return;
        }
        reached = unit;
        if let Some(Restored { back_to, .. }) = restored {
            taken_back = taken_back.or(Some(back_to).filter(|unit| *unit < last_in_backup));
            returned = joined(std::mem::take(&mut later.inputs), std::mem::take(&mut returned));
        }
        later.inputs.extend(input.map(|input| LoggedInput { unit, ..input }));
        for (segment, version) in lookups {
            later.versions.entry(segment).or_default().insert(version);
        }
    };
    let path = paths::mark(output, marked);
    File::open(&path).and_then(|file| each_line(file, 0, visit)).doing("read", &path)?;
    if let Some(unit) = taken_back {
        return Ok(Err(UnknownUnits::TakenBack(unit)));
    } else if reached < marked {
        return Ok(Err(UnknownUnits::Gap(reached + 1)));
    }
    later.inputs = joined(later.inputs, returned);
    later.inputs.iter_mut().zip(0..).for_each(|(input, position)| input.position = position);
    Ok(Ok(later))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_logbook_keeps_the_newest_units_without_a_gap() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("last");
        fs::write(&path, "").unwrap();
        for unit in 1..=2000 {
            let mut text = Vec::new();
            Line { unit, input: None, lookups: Vec::new(), restored: None }.write_to(&mut text);
            append(&path, &text);
            assert!(path.metadata().unwrap().len() <= MAX_BYTES);
        }
        let mut units = Vec::new();
        each_line(File::open(&path).unwrap(), 0, |line| units.push(line.unit)).unwrap();
        assert!(units.len() > 100 && units.iter().copied().eq(units[0]..=2000), "{units:?}");
    }
}
