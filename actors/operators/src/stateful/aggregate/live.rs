//! Reads an aggregate's open windows from committed state, without troubling the groups.

use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_checkpoint::{StateReader, StoreError};
use millrace_formats::Schema;
use millrace_lookup::{Keys, key_hash};

use super::closed::Rows;
use super::journal::Summary;
use super::totals::Totals;
use crate::grouping::SHARDS;
use crate::stateful::router::shard_of;
use crate::stateful::shelf::Stored;
use crate::stateful::timeline::Timeline;
use crate::stateful::{Bucket, Kind, StatefulStep};

/// Where a page ended. Pages go by window, captured value, shard and key, so one page reads only a few cells.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    window_start: i64,
    scope: Arc<str>,
    shard: u8,
    key: Vec<u8>,
}

impl std::fmt::Display for Cursor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}.{}", self.window_start, hex::encode(&*self.scope), self.shard, hex::encode(&self.key))
    }
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let [window_start, scope, shard, key] = text.split('.').collect::<Vec<_>>()[..] else { return None };
        let scope = String::from_utf8(hex::decode(scope).ok()?).ok()?.into();
        Some(Self {
            window_start: window_start.parse().ok()?,
            scope,
            shard: shard.parse().ok()?,
            key: hex::decode(key).ok()?,
        })
    }
}

#[derive(Default)]
pub struct Page {
    /// Each has rows of one cell, with the columns of the step's output, and the value captured from file names.
    pub batches: Vec<(Arc<str>, Vec<ArrayRef>)>,
    /// Absent after the last row.
    pub next: Option<Cursor>,
}

impl StatefulStep {
    /// The fields of an aggregate's `by`. Other steps have no rows to show.
    pub fn aggregate_key(&self) -> Option<Schema> {
        let by: Vec<usize> = (2..2 + self.keyed.key.len()).collect();
        matches!(self.keyed.kind, Kind::Aggregate(_)).then(|| self.output_schema.project(&by))
    }

    /// Up to `limit` rows after the cursor, of all keys or of the one that these columns hold.
    pub fn open_rows(
        &self,
        reader: &dyn StateReader,
        key: Option<&[ArrayRef]>,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let Kind::Aggregate(aggregate) = &self.keyed.kind else { return Ok(Page::default()) };
        let shards = key.map_or(0..SHARDS as u8, |key| {
            let columns: Vec<ArrayRef> = self.shard_by.iter().map(|entry| key[*entry].clone()).collect();
            let shard = shard_of(Keys::encode(&columns, 0..1).get(0)) as u8;
            shard..shard + 1
        });
        let key = key.map(|key| Keys::encode(key, 0..1).get(0).to_vec());
        let (mut page, mut room, mut last) = (Page::default(), limit, None);
        for bucket in Timeline::read(&self.name, self.keyed.retention, reader)?.buckets() {
            for shard in shards.clone() {
                let cell = (bucket.span.start, &bucket.scope, shard);
                let after = after.map(|after| ((after.window_start, &after.scope, after.shard), &after.key[..]));
                if after.is_some_and(|(after, _)| cell < after) {
                    continue;
                }
                let (stored, address) = (Stored { reader, step: &self.name }, bucket.address(shard));
                let header = stored.header::<Summary>(address)?;
                let log = header.log.map(|chunk| stored.chunk(address, chunk));
                let totals = Totals::of_log(&aggregate.layout, header.summary.keys as usize, log)?;
                let mut entries: Vec<_> = match &key {
                    Some(key) => totals.table.find(key_hash(key), key).into_iter().collect(),
                    None => totals.sorted(),
                };
                entries.retain(|entry| after.is_none_or(|after| (cell, totals.table.key(*entry)) > after));

                let shown = &entries[..entries.len().min(room)];
                if let Some(entry) = shown.last() {
                    let mut rows = Rows::default();
                    shown.iter().for_each(|entry| rows.push(bucket, totals.table.key(*entry), totals.values(*entry)));
                    page.batches.push((bucket.scope.clone(), rows.columns(self, aggregate)?));
                    last = Some(cursor(bucket, shard, totals.table.key(*entry)));
                }
                if entries.len() > room {
                    return Ok(Page { next: last, ..page });
                }
                room -= entries.len();
            }
        }
        Ok(page)
    }
}

fn cursor(bucket: &Bucket, shard: u8, key: &[u8]) -> Cursor {
    Cursor { window_start: bucket.span.start, scope: bucket.scope.clone(), shard, key: key.to_vec() }
}
