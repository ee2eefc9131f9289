//! What a source has read, divided into ranges of its rising column. Each range has a checksum, which is kept in
//! memory, and the hashes of its rows, which are loaded when needed.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, LEDGER_RETENTION, StoreError};

use super::query::Span;
use super::row_hashes::{Checksum, RowHash};
use crate::clock;
use crate::connector_state::{self, Position};

/// Further polls are added to the newest range until it has this many rows.
pub(super) const RANGE_ROWS: usize = 4096;
/// A range forgets its deleted rows when it has more than this many.
const MAX_DELETED_HASHES: usize = 1 << 20;

#[derive(Clone, Encode, Decode)]
pub(super) struct Range {
    pub(super) above: Option<String>,
    pub(super) up_to: String,
    /// The checksum when the range was last compared. Without one, the range must be compared row by row.
    pub(super) checksum: Option<Checksum>,
    /// When it was last seen to change, in microseconds since the epoch.
    changed_at: i64,
}

impl Range {
    pub(super) fn new(above: Option<String>, up_to: String, checksum: Option<Checksum>) -> Self {
        Self { above, up_to, checksum, changed_at: clock::now() }
    }

    pub(super) fn span(&self) -> Span<'_> {
        Span { above: self.above.as_deref(), up_to: Some(&self.up_to) }
    }
}

pub(super) struct Ranges<'a> {
    store: &'a AppStore,
    /// The prefix of its keys in the connector state.
    owner: String,
    all: BTreeMap<u64, Range>,
    /// The range that ends at the highest value.
    newest: Option<u64>,
    /// The row hashes of the newest range, if they may be newer than the stored ones.
    newest_hashes: Option<Vec<RowHash>>,
    /// Changes that are not stored yet.
    pub(super) changes: Vec<Change>,
}

impl<'a> Ranges<'a> {
    pub(super) fn load(store: &'a AppStore, id: u64, highest: Option<&str>) -> Result<Self, StoreError> {
        let owner = format!("{id:016x}/");
        let mut all = BTreeMap::new();
        for (name, range) in store.notes::<Range>(&connector_state::position(Position::Ranges, &owner))? {
            let number = String::from_utf8_lossy(&name).parse();
            all.insert(number.map_err(|_| StoreError::damaged("a range of rows has a wrong key"))?, range);
        }
        let newest = all.iter().rfind(|(_, range)| Some(&*range.up_to) == highest).map(|(number, _)| *number);
        Ok(Self { store, owner, all, newest, newest_hashes: None, changes: Vec::new() })
    }

    fn key(&self, kind: Position, number: u64) -> Vec<u8> {
        connector_state::position(kind, &format!("{}{number}", self.owner))
    }

    pub(super) fn get(&self, number: u64) -> Option<&Range> {
        self.all.get(&number)
    }

    pub(super) fn numbers(&self) -> Vec<u64> {
        self.all.keys().copied().collect()
    }

    pub(super) fn newest(&self) -> Option<u64> {
        self.newest
    }

    pub(super) fn unused_number(&self) -> u64 {
        self.all.last_key_value().map_or(0, |(number, _)| number + 1)
    }

    /// For any range but the newest, the changes so far must have committed.
    pub(super) fn hashes(&self, number: u64) -> Result<Vec<RowHash>, StoreError> {
        match self.newest_hashes.as_ref().filter(|_| self.newest == Some(number)) {
            Some(hashes) => Ok(hashes.clone()),
            None => self
                .store
                .note(&self.key(Position::RowHashes, number))?
                .ok_or_else(|| StoreError::damaged("a range of rows has no row hashes")),
        }
    }

    pub(super) fn put(&mut self, number: u64, range: Range, mut hashes: Vec<RowHash>) {
        if hashes.iter().filter(|hash| hash.is_deleted).count() > MAX_DELETED_HASHES {
            hashes.retain(|hash| !hash.is_deleted);
        }
        self.changes.push(connector_state::put(self.key(Position::Ranges, number), &range));
        self.changes.push(connector_state::put(self.key(Position::RowHashes, number), &hashes));
        self.all.insert(number, range);
        if self.newest == Some(number) {
            self.newest_hashes = Some(hashes);
        }
    }

    /// Adds the rows that come next.
    pub(super) fn append(
        &mut self,
        above: Option<String>,
        up_to: String,
        hashes: &[RowHash],
    ) -> Result<(), StoreError> {
        if let Some(number) = self.newest {
            let known = self.hashes(number)?;
            if known.len() < RANGE_ROWS {
                let Range { above, checksum, .. } = self.all[&number].clone();
                self.put(
                    number,
                    Range::new(above, up_to, checksum.map(|checksum| checksum.with(hashes))),
                    [&known, hashes].concat(),
                );
                return Ok(());
            }
        }
        let number = self.unused_number();
        self.newest = Some(number);
        self.put(number, Range::new(above, up_to, Some(Checksum::default().with(hashes))), hashes.to_vec());
        Ok(())
    }

    /// Whether all rows of the range have been deleted for longer than the ledger keeps its entries.
    pub(super) fn is_expired(&self, number: u64) -> bool {
        let Range { checksum, changed_at, .. } = &self.all[&number];
        *checksum == Some(Checksum::default())
            && clock::since(*changed_at) > LEDGER_RETENTION
            && self.newest != Some(number)
    }

    /// Removes a range, and extends the next higher range to cover its values.
    pub(super) fn merge_into_next(&mut self, number: u64) {
        let Range { above, up_to, .. } = self.all[&number].clone();
        let is_next = |(other, range): &(&u64, &Range)| **other != number && range.above.as_ref() == Some(&up_to);
        let Some((&next, range)) = self.all.iter().find(is_next) else { return };
        let widened = Range { above, ..range.clone() };
        self.changes.push(connector_state::put(self.key(Position::Ranges, next), &widened));
        self.all.insert(next, widened);
        self.remove(number);
    }

    fn remove(&mut self, number: u64) {
        let deletions =
            [Position::Ranges, Position::RowHashes].map(|kind| Change::Delete { key: self.key(kind, number) });
        self.changes.extend(deletions);
        self.all.remove(&number);
    }

    pub(super) fn clear(&mut self) {
        self.numbers().into_iter().for_each(|number| self.remove(number));
        self.newest = None;
        self.newest_hashes = None;
    }

    /// Stores changes that belong to no unit. All earlier units must have committed.
    pub(super) fn store_changes(&mut self) -> Result<(), StoreError> {
        self.store.change_notes(&std::mem::take(&mut self.changes))
    }
}
