//! Reads an aggregate's open windows from committed state, without involving the groups.

use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_checkpoint::{StateReader, StoreError};
use millrace_formats::Schema;
use millrace_lookup::{Keys, key_hash};

use super::log::Summary;
use super::totals::Totals;
use crate::grouping::SHARDS;
use crate::stateful::folding::{Folding, OutputRows};
use crate::stateful::input::shard_of;
use crate::stateful::rows::EmittedBatch;
use crate::stateful::storage::CellReader;
use crate::stateful::timeline::Timeline;
use crate::stateful::timing::{Panes, Retention};
use crate::stateful::{Logic, StatefulStep};

/// Where a page of results ended. Rows are ordered by window, namespace, shard and key, so one page reads only a few
/// cells.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    window_start: i64,
    namespace: Arc<str>,
    shard: u8,
    key: Vec<u8>,
}

impl std::fmt::Display for Cursor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}.{}", self.window_start, hex::encode(&*self.namespace), self.shard, hex::encode(&self.key))
    }
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let [window_start, namespace, shard, key] = text.split('.').collect::<Vec<_>>()[..] else { return None };
        let namespace = String::from_utf8(hex::decode(namespace).ok()?).ok()?.into();
        Some(Self {
            window_start: window_start.parse().ok()?,
            namespace,
            shard: shard.parse().ok()?,
            key: hex::decode(key).ok()?,
        })
    }
}

#[derive(Default)]
pub struct Page {
    /// Each batch has the rows of one cell: the name of their group, and the step's output columns before `late`.
    pub batches: Vec<(Arc<str>, Vec<ArrayRef>)>,
    /// `None` on the last page.
    pub next: Option<Cursor>,
}

impl StatefulStep {
    fn shared_totals(&self) -> Option<(&Folding, &Panes)> {
        match (&self.plan.logic, &self.plan.timing.retention) {
            (Logic::Folding(folding @ Folding { output_rows: OutputRows::Totals(_), .. }), Retention::Panes(panes)) => {
                Some((folding, panes))
            }
            _ => None,
        }
    }

    /// The fields of `by`, for an aggregate whose windows all keys share. Other steps have no rows to show.
    pub fn aggregate_key(&self) -> Option<Schema> {
        self.shared_totals().map(|_| self.output_schema.project(&Vec::from_iter(2..2 + self.plan.key.len())))
    }

    /// Each key with only these of its fields.
    fn parts_of(&self, keys: &Keys, fields: &[usize]) -> Result<Keys, StoreError> {
        let by = self.aggregate_key().unwrap_or_default();
        let columns = keys.decode(&Vec::from_iter(by.fields.iter().map(|field| field.ty.arrow())));
        let columns = columns.ok_or_else(|| StoreError::damaged("an aggregate's keys cannot be decoded"))?;
        Ok(Keys::encode(&Vec::from_iter(fields.iter().map(|at| columns[*at].clone())), 0..keys.count()))
    }

    /// Up to `limit` rows after the cursor. `parts` has an entry for each field of `by`: the value that the rows must
    /// have there, if any.
    pub fn open_rows(
        &self,
        reader: &dyn StateReader,
        parts: &[Option<ArrayRef>],
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let Some((folding, panes)) = self.shared_totals() else { return Ok(Page::default()) };
        let given = Vec::from_iter((0..parts.len()).filter(|at| parts[*at].is_some()));
        let encoded = |fields: &[usize]| {
            let columns = fields.iter().map(|at| parts[*at].clone()).collect::<Option<Vec<_>>>();
            columns.filter(|_| !given.is_empty()).map(|columns| Keys::encode(&columns, 0..1).get(0).to_vec())
        };
        let shard = encoded(&self.shard_by).map(|key| shard_of(&key) as u8);
        let shards = shard.map_or(0..SHARDS as u8, |shard| shard..shard + 1);
        let wanted = encoded(&given);
        let mut page = Page::default();
        let mut room = limit;
        let mut last = None;
        for window in Timeline::read(&self.name, reader)?.open_windows(panes) {
            if after.is_some_and(|after| window.bounds.start < after.window_start) {
                continue;
            }
            for shard in shards.clone().filter(|shard| window.shards >> shard & 1 == 1) {
                let cell = (window.bounds.start, &window.namespace, shard);
                let after = after.map(|after| ((after.window_start, &after.namespace, after.shard), &after.key[..]));
                if after.is_some_and(|(after, _)| cell < after) {
                    continue;
                }
                let stored = CellReader { reader, step: &self.name };
                let mut totals = Totals::new(&folding.layout, 0);
                for address in window.panes.iter().map(|pane| pane.address(shard)) {
                    totals.add_log(stored.header::<Summary>(address)?.log.map(|chunk| stored.chunk(address, chunk)))?;
                }
                let mut entries: Vec<_> = match &wanted {
                    Some(key) if given.len() == parts.len() => {
                        totals.table.find(key_hash(key), key).into_iter().collect()
                    }
                    Some(wanted) => {
                        let all = totals.sorted(|_| true);
                        let found =
                            self.parts_of(&all.iter().map(|entry| totals.table.key(*entry)).collect(), &given)?;
                        all.into_iter()
                            .zip(found.iter())
                            .filter(|(_, its)| its == wanted)
                            .map(|(entry, _)| entry)
                            .collect()
                    }
                    None => totals.sorted(|_| true),
                };
                entries.retain(|entry| after.is_none_or(|after| (cell, totals.table.key(*entry)) > after));

                let shown = &entries[..entries.len().min(room)];
                if let Some(entry) = shown.last() {
                    let mut rows = EmittedBatch::default();
                    for entry in shown {
                        let mut fold = Vec::new();
                        totals.folded(*entry).write(&mut fold);
                        rows.begin_row(self, window.bounds, &window.namespace, totals.table.key(*entry));
                        rows.folds.push(&fold);
                    }
                    let mut columns = rows.columns(self)?;
                    columns.truncate(self.output_schema.position("late").unwrap_or(0));
                    page.batches.push((window.namespace.clone(), columns));
                    let key = totals.table.key(*entry).to_vec();
                    last = Some(Cursor {
                        window_start: window.bounds.start,
                        namespace: window.namespace.clone(),
                        shard,
                        key,
                    });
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
