//! A file that records which rows of one unit the stream has acknowledged, and at which sequence numbers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use roaring::RoaringTreemap;

use crate::disk::entries;
use crate::disk::identity::if_present;

/// A row's number, counted from 1, and its sequence number in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(super) struct StoredRow {
    pub(super) row: u64,
    pub(super) sequence: u64,
}

/// Consecutive rows at consecutive sequence numbers.
#[derive(Clone, Copy, Encode, Decode)]
struct Run {
    first: StoredRow,
    count: u64,
}

impl Run {
    fn nth(self, offset: u64) -> StoredRow {
        StoredRow { row: self.first.row + offset, sequence: self.first.sequence + offset }
    }

    fn rows(self) -> Range<u64> {
        self.first.row..self.first.row + self.count
    }
}

#[derive(Clone, Encode, Decode)]
pub(super) struct Head {
    /// A message's id is this prefix followed by the row's number.
    pub(super) id_prefix: String,
    pub(super) has_lines: bool,
    /// When the stream was created, in nanoseconds.
    pub(super) stream_created: i128,
    /// Rows that were delivered and cannot be looked up, such as those that went to another stream.
    pub(super) delivered: Vec<Range<u64>>,
    /// Rows that the stream has acknowledged and then lost.
    pub(super) lost: Vec<Range<u64>>,
}

#[derive(Encode, Decode)]
enum Entry {
    Head(Head),
    Acks { runs: Vec<Run>, in_doubt_after: Option<u64> },
}

pub(super) struct DeliveryLog {
    path: PathBuf,
    pub(super) head: Head,
    runs: Vec<Run>,
    /// While rows are being published: above this sequence, the stream may have rows whose acknowledgement is not here.
    pub(super) in_doubt_after: Option<u64>,
}

fn add(runs: &mut Vec<Run>, acks: &[StoredRow]) {
    for ack in acks {
        match runs.last_mut() {
            Some(run) if run.nth(run.count) == *ack => run.count += 1,
            _ => runs.push(Run { first: *ack, count: 1 }),
        }
    }
}

fn set_of(ranges: impl Iterator<Item = Range<u64>>) -> RoaringTreemap {
    let mut rows = RoaringTreemap::new();
    ranges.for_each(|range| _ = rows.insert_range(range));
    rows
}

impl DeliveryLog {
    pub(super) fn new(path: PathBuf, head: Head) -> Self {
        Self { path, head, runs: Vec::new(), in_doubt_after: None }
    }

    /// A truncated entry is ignored. Its rows are then in doubt, and are looked up in the stream.
    pub(super) fn load(path: &Path) -> io::Result<Option<Self>> {
        let Some((entries, _)) = if_present(entries::read(path))? else { return Ok(None) };
        let mut entries = entries.into_iter();
        let Some(Entry::Head(head)) = entries.next() else {
            return Err(io::Error::other(format!("{} is damaged; delete it to go on without it", path.display())));
        };
        let mut log = Self::new(path.to_owned(), head);
        for entry in entries {
            if let Entry::Acks { runs, in_doubt_after } = entry {
                log.runs.extend(runs);
                log.in_doubt_after = in_doubt_after;
            }
        }
        log.runs.sort_unstable_by_key(|run| run.first.sequence);
        Ok(Some(log))
    }

    /// Replaces the file, durably.
    pub(super) fn save(&self) -> io::Result<()> {
        let mut bytes = Vec::new();
        entries::append(&Entry::Head(self.head.clone()), &mut bytes);
        entries::append(&Entry::Acks { runs: self.runs.clone(), in_doubt_after: self.in_doubt_after }, &mut bytes);
        let new = self.path.with_extension("new");
        let mut file = File::create(&new)?;
        file.write_all(&bytes)?;
        file.sync_data()?;
        fs::rename(new, &self.path)?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
    }

    pub(super) fn add(&mut self, acks: &[StoredRow]) {
        add(&mut self.runs, acks);
    }

    /// Adds the rows, and appends them to the file. The file is not synced, because the stream can be asked again.
    pub(super) fn append(&mut self, acks: &[StoredRow]) -> io::Result<()> {
        self.add(acks);
        let mut runs = Vec::new();
        add(&mut runs, acks);
        let mut bytes = Vec::new();
        entries::append(&Entry::Acks { runs, in_doubt_after: self.in_doubt_after }, &mut bytes);
        File::options().append(true).open(&self.path)?.write_all(&bytes)
    }

    pub(super) fn id(&self, row: u64) -> String {
        format!("{}{row}", self.head.id_prefix)
    }

    /// The rows that need not be published again.
    pub(super) fn done(&self) -> RoaringTreemap {
        set_of(self.runs.iter().map(|run| run.rows()).chain(self.head.delivered.iter().cloned()))
    }

    pub(super) fn missing(&self) -> RoaringTreemap {
        set_of(self.head.lost.iter().cloned()) - self.done()
    }

    pub(super) fn ack_count(&self) -> u64 {
        self.runs.iter().map(|run| run.count).sum()
    }

    /// The acknowledgement at this index. After `load`, they are in the order of the stream.
    pub(super) fn ack(&self, mut position: u64) -> Option<StoredRow> {
        for run in &self.runs {
            if position < run.count {
                return Some(run.nth(position));
            }
            position -= run.count;
        }
        None
    }

    /// Forgets all acknowledgements but the first `kept`, and returns their rows.
    pub(super) fn truncate(&mut self, mut kept: u64) -> Vec<Range<u64>> {
        let mut forgotten = Vec::new();
        for run in &mut self.runs {
            let own = kept.min(run.count);
            kept -= own;
            forgotten.extend((own < run.count).then(|| run.first.row + own..run.rows().end));
            run.count = own;
        }
        self.runs.retain(|run| run.count > 0);
        forgotten
    }
}
