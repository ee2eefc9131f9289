//! Keyed state: each key has an entry, and a timer of its own that says when it is due.

mod entries;
mod large;
mod sealed;

use millrace_checkpoint::StoreError;
use millrace_lookup::{KeyTable, Keys, key_hash};

use super::GroupInput;
use super::cells::Cells;
use super::timeline::Bucket;
use large::Large;

pub(super) use entries::Entries;
pub(super) use large::{Changes, LargeKeys, State};

/// The due time of a deleted entry.
const NEVER: i64 = i64::MAX;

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

/// The entries of all keys in a group's input, loaded while its rows are processed.
pub(super) struct LoadedEntries<'a> {
    pub(super) input: &'a GroupInput,
    pub(super) keys: Keys,
    pub(super) entries: Vec<Entry>,
    /// For each key, the position of its cell in the input, and whether it had an entry.
    origins: Vec<(usize, bool)>,
    /// For each row of the input, the position of its key.
    owners: Vec<usize>,
}

impl<'a> LoadedEntries<'a> {
    /// Loads the entries, runs `work` on them, and stores them again. Without `large`, no value moves to pages.
    pub(super) fn with<T>(
        cells: &mut Cells<Entries>,
        mut large: Option<&mut LargeKeys>,
        input: &'a GroupInput,
        work: impl FnOnce(&mut Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let keys = input.keys();
        let owners = vec![0; input.rows.len()];
        let mut loaded = Self { input, keys: Keys::default(), entries: Vec::new(), origins: Vec::new(), owners };
        large.iter_mut().for_each(|large| large.begin_batch());
        for (number, run) in input.runs.iter().enumerate() {
            let mut known = KeyTable::new(size_of::<usize>(), run.positions.len());
            let hashes = Vec::from_iter(input.positions(run).map(|position| key_hash(keys.get(position))));
            cells.with(&run.target.bucket, run.shard, |cell, storage| {
                cell.warm(&hashes);
                for (position, hash) in input.positions(run).zip(&hashes) {
                    let key = keys.get(position);
                    let (place, is_new) = known.find_or_insert(*hash, key);
                    if is_new {
                        known.payload_mut(place).copy_from_slice(&loaded.entries.len().to_le_bytes());
                        let entry = cell.get(*hash, key, storage)?;
                        loaded.origins.push((number, entry.is_some()));
                        let mut entry = entry.unwrap_or(Entry { due: i64::MIN, value: Vec::new(), large: None });
                        large.iter_mut().try_for_each(|large| large.load(key, &mut entry, storage))?;
                        loaded.entries.push(entry);
                        loaded.keys.push(key);
                    }
                    loaded.owners[position] =
                        known.payload(place).first_chunk().map_or(0, |at| usize::from_le_bytes(*at));
                }
                Ok(())
            })?;
        }
        let result = work(&mut loaded)?;
        let mut entries = loaded.keys.iter().zip(&mut loaded.entries).zip(&loaded.origins).peekable();
        for (number, run) in input.runs.iter().enumerate() {
            cells.with(&run.target.bucket, run.shard, |cell, storage| {
                while let Some(((key, entry), (_, was_there))) = entries.next_if(|(_, (its_run, _))| *its_run == number)
                {
                    large.iter_mut().try_for_each(|large| large.save(key, entry, true, storage))?;
                    if *was_there || !entry.value.is_empty() {
                        cell.put(key, entry, storage);
                    }
                }
                Ok(())
            })?;
        }
        large.into_iter().for_each(|large| make_room(cells, large));
        Ok(result)
    }

    pub(super) fn owner(&self, key: usize) -> StateKey<'_> {
        StateKey { namespace: &self.input.runs[self.origins[key].0].target.bucket.namespace, key: self.keys.get(key) }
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
                if let Some(mut entry) = cell.get(key_hash(key), key, storage)?.filter(|entry| entry.due <= until) {
                    large.iter_mut().try_for_each(|large| large.load(key, &mut entry, storage))?;
                    expire(key, &mut entry)?;
                    large.iter_mut().try_for_each(|large| large.save(key, &mut entry, false, storage))?;
                    cell.put(key, &entry, storage);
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
