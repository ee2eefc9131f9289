//! Keyed state: each key has an entry, and a timer of its own that says when it is due.

mod entries;
mod large;
mod sealed;
mod timers;

use millrace_checkpoint::StoreError;
use millrace_lookup::{KeyTable, key_hash};

use super::cells::Cells;
use super::input::CellRun;
use super::timeline::Bucket;
use super::{GroupInput, Reply};
use large::Large;

pub(super) use entries::Entries;
pub(super) use large::{Changes, LargeKeys, State};

/// The due time of a deleted entry.
const NEVER: i64 = i64::MAX;
/// Once so many keys are loaded, their rows are processed. Their entries then stay within the processor's cache.
const LOADED_KEYS: usize = if cfg!(test) { 3 } else { 512 };

/// An encoded key, and the namespace that its state belongs to.
#[derive(Clone, Copy)]
pub(super) struct StateKey<'a> {
    pub(super) namespace: &'a str,
    pub(super) key: &'a [u8],
}

pub(super) struct Entry {
    pub(super) due: i64,
    /// Empty if the key has no state.
    pub(super) value: Vec<u8>,
    large: Option<Box<Large>>,
}

/// Where a loaded entry belongs.
struct Origin {
    /// The position of its cell among the runs of the input.
    run: usize,
    /// The key's first row.
    row: usize,
    was_there: bool,
}

/// The entries of all keys in some input, loaded while its rows are processed.
pub(super) struct LoadedEntries<'a> {
    pub(super) input: &'a GroupInput,
    pub(super) entries: Vec<Entry>,
    origins: Vec<Origin>,
    /// For each row of the input, the position of its key.
    owners: Vec<usize>,
}

impl<'a> LoadedEntries<'a> {
    /// For some cells at a time: loads the entries, runs `work` on them, and stores them again. Without `large`, no
    /// value moves to pages.
    pub(super) fn with(
        cells: &mut Cells<Entries>,
        mut large: Option<&mut LargeKeys>,
        input: &'a GroupInput,
        mut work: impl FnMut(&mut LoadedEntries) -> Result<Reply, StoreError>,
    ) -> Result<Reply, StoreError> {
        large.iter_mut().for_each(|large| large.begin_batch());
        let mut reply = Reply::default();
        let mut next = 0;
        while next < input.runs.len() {
            let first = next;
            let mut loaded = Self { input, entries: Vec::new(), origins: Vec::new(), owners: Vec::new() };
            while next < input.runs.len() && loaded.entries.len() < LOADED_KEYS {
                loaded.load(cells, large.as_deref_mut(), &input.runs[next], next - first)?;
                next += 1;
            }
            let mut loaded = LoadedEntries { input: &input.part(first..next), ..loaded };
            reply.append(work(&mut loaded)?);
            loaded.store(cells, large.as_deref_mut())?;
        }
        large.into_iter().for_each(|large| make_room(cells, large));
        Ok(reply)
    }

    /// `number` is the position of the run among those that are loaded.
    fn load(
        &mut self,
        cells: &mut Cells<Entries>,
        mut large: Option<&mut LargeKeys>,
        run: &CellRun,
        number: usize,
    ) -> Result<(), StoreError> {
        let keys = self.input.keys();
        let rows = self.input.rows_of(run);
        let hashes = Vec::from_iter(rows.iter().map(|row| keys.hash(*row)));
        let key_bytes = rows.iter().map(|row| keys.key(*row).len()).sum();
        let mut known = KeyTable::new(size_of::<usize>(), rows.len()).with_room_for(rows.len(), key_bytes);
        cells.with(&self.input.target(run).bucket, run.shard, |cell, storage| {
            cell.warm(&hashes);
            for (row, hash) in rows.iter().copied().zip(hashes) {
                let key = keys.key(row);
                let (place, is_new) = known.find_or_insert(hash, key);
                if is_new {
                    known.payload_mut(place).copy_from_slice(&self.entries.len().to_le_bytes());
                    let entry = cell.get(hash, key, storage)?;
                    self.origins.push(Origin { run: number, row, was_there: entry.is_some() });
                    let mut entry = entry.unwrap_or(Entry { due: i64::MIN, value: Vec::new(), large: None });
                    large.iter_mut().try_for_each(|large| large.load(key, &mut entry, storage))?;
                    self.entries.push(entry);
                }
                self.owners.push(known.payload(place).first_chunk().map_or(0, |at| usize::from_le_bytes(*at)));
            }
            Ok(())
        })
    }

    fn store(mut self, cells: &mut Cells<Entries>, mut large: Option<&mut LargeKeys>) -> Result<(), StoreError> {
        let keys = self.input.keys();
        let mut entries = self.entries.iter_mut().zip(&self.origins).peekable();
        for (number, run) in self.input.runs.iter().enumerate() {
            cells.with(&self.input.target(run).bucket, run.shard, |cell, storage| {
                while let Some((entry, origin)) = entries.next_if(|(_, origin)| origin.run == number) {
                    let key = keys.key(origin.row);
                    large.iter_mut().try_for_each(|large| large.save(key, entry, true, storage))?;
                    if origin.was_there || !entry.value.is_empty() {
                        cell.put(keys.hash(origin.row), key, entry, storage);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(super) fn owner(&self, key: usize) -> StateKey<'a> {
        let Origin { run, row, .. } = self.origins[key];
        let input = self.input;
        StateKey { namespace: &input.target(&input.runs[run]).bucket.namespace, key: input.keys().key(row) }
    }

    /// Moves the key's timer forward for a record of this time.
    pub(super) fn renew(&mut self, key: usize, time: i64) {
        self.entries[key].due = self.entries[key].due.max(time).max(self.input.floor);
    }

    /// Each row's key and position in the input, sorted by key and then by position.
    pub(super) fn by_key(&self) -> Vec<(usize, usize)> {
        let mut order = Vec::from_iter(self.owners.iter().copied().zip(0..));
        order.sort_unstable();
        order
    }

    /// For each position, whether the key's next row comes from the same record.
    pub(super) fn is_continued(&self) -> Vec<bool> {
        let mut is_continued = vec![false; self.owners.len()];
        if let Some(origins) = &self.input.origins {
            let mut next = vec![None; self.entries.len()];
            for (position, key) in self.owners.iter().enumerate().rev() {
                let origin = origins[self.input.rows[position]];
                is_continued[position] = next[*key].replace(origin) == Some(origin);
            }
        }
        is_continued
    }

    /// The pairs of `by_key`, in rounds. The first round has each key's first row, the second has each key's second
    /// row, and so on.
    pub(super) fn rounds(&self) -> Vec<Vec<(usize, usize)>> {
        let mut rounds = Vec::new();
        let mut counts = vec![0; self.entries.len()];
        for (position, key) in self.owners.iter().enumerate() {
            if counts[*key] == rounds.len() {
                rounds.push(Vec::new());
            }
            rounds[counts[*key]].push((*key, position));
            counts[*key] += 1;
        }
        rounds
    }
}

fn make_room(cells: &mut Cells<Entries>, large: &mut LargeKeys) {
    large.trim();
    cells.leave_free(large.claim());
}

/// Passes each entry that is due by `until` to `expire`, which must clear it or move its timer past `until`. Returns
/// when the cell's next key is due.
pub(super) fn sweep(
    cells: &mut Cells<Entries>,
    mut large: Option<&mut LargeKeys>,
    bucket: &Bucket,
    shard: u8,
    until: i64,
    mut expire: impl FnMut(&[u8], &mut Entry) -> Result<(), StoreError>,
) -> Result<i64, StoreError> {
    let mut next = cells.peek(bucket, shard, |summary| summary.next_due)?.flatten();
    if next.is_some_and(|next| next <= until) {
        cells.with(bucket, shard, |cell, storage| {
            for key in cell.take_timers(until, storage)?.iter() {
                let hash = key_hash(key);
                if let Some(mut entry) = cell.get(hash, key, storage)?.filter(|entry| entry.due <= until) {
                    large.iter_mut().try_for_each(|large| large.load(key, &mut entry, storage))?;
                    expire(key, &mut entry)?;
                    large.iter_mut().try_for_each(|large| large.save(key, &mut entry, false, storage))?;
                    cell.put(hash, key, &entry, storage);
                }
            }
            sealed::drop_spent(storage);
            next = storage.header.summary.next_due;
            Ok(())
        })?;
        large.into_iter().for_each(|large| make_room(cells, large));
    }
    Ok(next.unwrap_or(NEVER))
}
