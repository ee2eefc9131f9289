//! The entries of evicted cells, in runs. A run stores its items in pages by hash, so it needs no index. Its timer
//! pages list the same keys again, by due time.

use std::ops::Range;

use bincode::{Decode, Encode};
use millrace_checkpoint::{StoreError, codec};
use millrace_lookup::{Keys, key_hash};

use super::entries::{Item, Summary};
use super::{Entry, NEVER};
use crate::stateful::storage::CellStorage;

/// The average size of a page.
pub(super) const PAGE_BYTES: usize = if cfg!(test) { 128 } else { 4 << 10 };
const TIMER_PAGE_BYTES: usize = 4 * PAGE_BYTES;
/// A new run absorbs the previous one, unless that is more than this many times as large.
const MERGE_FACTOR: usize = 4;
/// Runs are merged in memory, and so only up to this size.
const MAX_MERGED_BYTES: usize = 32 << 20;

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Run {
    pages: Range<u64>,
    /// The timer pages that have not fired completely. The first timer page directly follows `pages`.
    timers: Range<u64>,
    /// All timers before this time have fired.
    next_due: i64,
    bytes: u64,
}

impl Run {
    /// The hash's top bits are the same in a whole shard, so its low ones pick the page.
    fn page_of(&self, hash: u64) -> u64 {
        self.pages.start + ((u64::from(hash as u32) * (self.pages.end - self.pages.start)) >> 32)
    }
}

fn items(mut rest: &[u8]) -> impl Iterator<Item = Result<Item<'_>, StoreError>> {
    std::iter::from_fn(move || (!rest.is_empty()).then(|| Item::read(&mut rest).inspect_err(|_| rest = &[])))
}

pub(super) fn find(hash: u64, key: &[u8], storage: &CellStorage<Summary>) -> Result<Option<Entry>, StoreError> {
    for run in storage.header.summary.runs.iter().rev() {
        let page = storage.page(run.page_of(hash))?;
        if let Some(item) = items(codec::decode(&page)?).find(|item| item.as_ref().map_or(true, |item| item.key == key))
        {
            return item.map(Item::entry);
        }
    }
    Ok(None)
}

/// Fires the timers up to `until`, appends their keys to `keys`, and returns the time of the next timer.
pub(super) fn take_timers(until: i64, storage: &mut CellStorage<Summary>, keys: &mut Keys) -> Result<i64, StoreError> {
    let mut runs = std::mem::take(&mut storage.header.summary.runs);
    for run in &mut runs {
        let first = run.next_due;
        while run.next_due <= until {
            let page = storage.page(run.timers.start)?;
            let mut later = None;
            for timer in items(codec::decode(&page)?) {
                match timer? {
                    Item { due, .. } if due > until => later = later.or(Some(due)),
                    Item { due, key, .. } if due >= first => keys.push(key),
                    _ => {}
                }
            }
            run.timers.start += u64::from(later.is_none());
            run.next_due = later.unwrap_or(if run.timers.is_empty() { NEVER } else { run.next_due });
        }
    }
    storage.header.summary.runs = runs;
    Ok(storage.header.summary.runs.iter().map(|run| run.next_due).min().unwrap_or(NEVER))
}

/// Deletes the oldest runs whose timers have all fired. Their entries are deleted, or replaced elsewhere. A later run
/// must stay, because it may hide entries of an older one.
pub(super) fn drop_spent(storage: &mut CellStorage<Summary>) {
    while storage.header.summary.runs.first().is_some_and(|run| run.next_due == NEVER) {
        let run = storage.header.summary.runs.remove(0);
        storage.delete_pages(run.pages.start..run.timers.end);
    }
}

/// Merges `latest` with the smaller runs into a new run.
pub(super) fn seal(latest: Vec<Item>, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
    let size = |item: &Item| item.key.len() + item.value.len() + size_of::<i64>();
    let mut bytes = latest.iter().map(size).sum::<usize>();
    let mut older = Vec::new();
    let joins = |run: &Run, bytes: usize| {
        run.bytes as usize <= (MERGE_FACTOR * bytes).min(MAX_MERGED_BYTES.saturating_sub(bytes))
    };
    while let Some(run) = storage.header.summary.runs.pop_if(|run| joins(run, bytes)) {
        bytes += run.bytes as usize;
        for page in run.pages.clone() {
            older.extend_from_slice(codec::decode(&storage.page(page)?)?);
        }
        storage.delete_pages(run.pages.start..run.timers.end);
    }
    let all = latest.into_iter().map(Ok).chain(items(&older)).map(|item| item.map(|item| (key_hash(item.key), item)));
    let mut all = all.collect::<Result<Vec<_>, StoreError>>()?;
    // The sort is stable, so a key's newest item stays its first.
    all.sort_by_key(|(hash, item)| (*hash as u32, item.key));
    all.dedup_by_key(|(_, item)| item.key);
    all.retain(|(_, item)| item.due != NEVER || !storage.header.summary.runs.is_empty());
    if all.is_empty() {
        return Ok(());
    }
    let bytes = all.iter().map(|(_, item)| size(item)).sum::<usize>();
    let first = storage.header.summary.next_page;
    let end = first + bytes.div_ceil(PAGE_BYTES).min(all.len()) as u64;
    let mut run = Run { pages: first..end, timers: end..end, next_due: NEVER, bytes: bytes as u64 };
    let mut unwritten = all.iter().peekable();
    let mut content = Vec::new();
    for page in run.pages.clone() {
        while let Some((_, item)) = unwritten.next_if(|(hash, _)| run.page_of(*hash) == page) {
            item.write(&mut content);
        }
        storage.put_page(page, codec::encode(&content[..]))?;
        content.clear();
    }
    all.retain(|(_, item)| item.due != NEVER);
    all.sort_by_key(|(_, item)| item.due);
    run.next_due = all.first().map_or(NEVER, |(_, item)| item.due);
    for (number, (_, item)) in (1..).zip(&all) {
        Item { value: &[], ..*item }.write(&mut content);
        if content.len() >= TIMER_PAGE_BYTES || number == all.len() {
            storage.put_page(run.timers.end, codec::encode(&content[..]))?;
            run.timers.end += 1;
            content.clear();
        }
    }
    storage.header.summary.next_page = run.timers.end;
    storage.header.summary.runs.push(run);
    Ok(())
}
