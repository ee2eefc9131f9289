//! Moves state between an app's database and that of a rerun: out of a snapshot when the rerun begins, and back into
//! the app when its corrections are applied.
//!
//! The way back may be too large for one write. So its changes are staged ahead of the correction's commit, and are
//! carried out, piece by piece, before the next unit.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use bincode::{Decode, Encode};

use crate::database::Family;
use crate::held::HELD;
use crate::steps::{STATE, STEPS, StoredStep, StoredSteps};
use crate::store::NOTES;
use crate::{AppStore, Change, Database, Held, HeldKind, Shape, StoreError, Writes, codec};

const STAGED: &[u8] = b"p";
/// The approximate size limit of one write.
const PIECE_BYTES: usize = 8 << 20;

/// A step of a rerun, and the number under which the app stores its state.
pub struct RerunStep {
    pub name: String,
    pub slot: u64,
    pub shape: Shape,
}

/// The parts of an app's state that a correction replaces.
pub struct Replaced<'a> {
    /// With `Some`, the steps' state is replaced, and so is the connector state with these prefixes.
    pub steps_and_notes: Option<&'a [&'a [u8]]>,
    /// Whether the held rejects of this unit are replaced.
    pub has_unit: &'a dyn Fn(u64) -> bool,
}

#[derive(Encode, Decode)]
struct StagedChange {
    /// A position in [`Family::ALL`].
    family: u8,
    key: Vec<u8>,
    /// `None` deletes the key.
    value: Option<Vec<u8>>,
}

/// A key, and its values in two databases.
type Difference<'a> = (&'a [u8], Option<&'a [u8]>, Option<&'a [u8]>);

/// A row that a destination has refused is no result of the steps, so a rerun leaves it alone.
fn is_refused(held: &[u8]) -> Result<bool, StoreError> {
    Ok(matches!(*codec::decode::<Held>(held)?.kind, HeldKind::Refused { .. }))
}

fn note_part(prefix: &&[u8]) -> (Family, Vec<u8>) {
    (Family::Default, [NOTES, prefix].concat())
}

impl Database {
    /// Visits the keys with this prefix whose values differ, or which only one of the databases has.
    fn compare(
        &self,
        other: &Self,
        family: Family,
        prefix: &[u8],
        mut visit: impl FnMut(Difference) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut ours = self.rocks().raw_iterator_cf(self.handle(family));
        let mut theirs = other.rocks().raw_iterator_cf(other.handle(family));
        ours.seek(prefix);
        theirs.seek(prefix);
        loop {
            let our = ours.item().filter(|(key, _)| key.starts_with(prefix));
            let their = theirs.item().filter(|(key, _)| key.starts_with(prefix));
            let (key, order) = match (our, their) {
                (None, None) => break,
                (Some((key, _)), None) => (key, Ordering::Less),
                (None, Some((key, _))) => (key, Ordering::Greater),
                (Some((one, _)), Some((another, _))) => (one.min(another), one.cmp(another)),
            };
            let our_value = our.filter(|_| order.is_le()).map(|(_, value)| value);
            let their_value = their.filter(|_| order.is_ge()).map(|(_, value)| value);
            if our_value != their_value {
                visit((key, our_value, their_value))?;
            }
            if order.is_le() {
                ours.next();
            }
            if order.is_ge() {
                theirs.next();
            }
        }
        ours.status().map_err(|error| self.unreadable(error))?;
        theirs.status().map_err(|error| other.unreadable(error))
    }
}

impl AppStore {
    /// Fills a new database with the state of these steps in `snapshot`, with its held rejects, and with its connector
    /// state under `notes`. The next unit gets the number `first_unit`.
    pub fn begin_rerun(
        &mut self,
        snapshot: Option<&Self>,
        steps: Vec<RerunStep>,
        notes: &[&[u8]],
        first_unit: u64,
    ) -> Result<(), StoreError> {
        // This comes first, because it drops the rejects of all units that have not committed.
        self.skip_units(first_unit - self.next_unit()?)?;
        let of_step = |step: &RerunStep| {
            [Family::Default, Family::Lasting].map(|family| (family, [STATE, &step.slot.to_be_bytes()].concat()))
        };
        let others = notes.iter().map(note_part).chain([(Family::Held, HELD.to_vec())]);
        let mut writes = Writes::default();
        for (family, prefix) in steps.iter().flat_map(of_step).chain(others) {
            let Some(snapshot) = snapshot else { break };
            snapshot.database.scan_from(None, family, &prefix, &[], |key, value| {
                if !matches!(family, Family::Held) || !is_refused(value)? {
                    let change = Change::Put { key: key.to_vec(), value: value.to_vec() };
                    self.database.stage(&mut writes, family, &prefix, &change);
                }
                if writes.bytes() >= PIECE_BYTES {
                    self.database.write_unsynced("copy_snapshot", std::mem::take(&mut writes))?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        let stored = |RerunStep { name, slot, shape }| (name, StoredStep { slot, shape });
        self.steps = StoredSteps::from_iter(steps.into_iter().map(stored));
        writes.put(STEPS, &self.steps);
        self.database.write_synced("copy_snapshot", writes)
    }

    /// Whether the other database has the same steps, under the same numbers.
    pub fn has_steps_of(&self, other: &Self) -> bool {
        self.steps == other.steps
    }

    /// Stages the changes that make these parts equal to the rerun's. They take effect only if the next unit commits
    /// as a correction.
    pub fn stage_correction(&self, rerun: &Self, replaced: &Replaced, progress: impl Fn()) -> Result<(), StoreError> {
        let unit = self.next_unit()?;
        let mut piece = Vec::new();
        let mut bytes = 0;
        let mut pieces = 0u64;
        let mut write = |piece: &mut Vec<StagedChange>| {
            let mut writes = Writes::default();
            writes.put(&[STAGED, &unit.to_be_bytes(), &pieces.to_be_bytes()].concat(), &std::mem::take(piece));
            pieces += 1;
            progress();
            self.database.write_unsynced("stage_correction", writes)
        };
        let mut parts = vec![(Family::Held, HELD.to_vec())];
        if let Some(notes) = replaced.steps_and_notes {
            parts.extend([Family::Default, Family::Lasting].map(|family| (family, STATE.to_vec())));
            parts.extend(notes.iter().map(note_part));
        }
        for (family, prefix) in parts {
            self.database.compare(&rerun.database, family, &prefix, |(key, old, new)| {
                if matches!(family, Family::Held) {
                    let holder = key[HELD.len()..].first_chunk().map_or(0, |unit| u64::from_be_bytes(*unit));
                    if !(replaced.has_unit)(holder) || old.map_or(Ok(false), is_refused)? {
                        return Ok(());
                    }
                }
                bytes += key.len() + new.map_or(0, <[u8]>::len);
                piece.push(StagedChange { family: family as u8, key: key.to_vec(), value: new.map(<[u8]>::to_vec) });
                if bytes < PIECE_BYTES {
                    return Ok(());
                }
                bytes = 0;
                write(&mut piece)
            })?;
        }
        write(&mut piece)
    }

    /// Whether a correction has committed, and [`Self::finish_correction`] has yet to carry out its changes.
    pub fn has_unfinished_correction(&self) -> Result<bool, StoreError> {
        let unit =
            self.database.first_key(STAGED, &[])?.and_then(|rest| rest.first_chunk().copied().map(u64::from_be_bytes));
        Ok(self.entry(unit.unwrap_or(0))?.is_some_and(|entry| entry.correction.is_some()))
    }

    /// Carries out the staged changes of a correction that has committed, and drops those of one that has not. No step
    /// may have read its state yet.
    pub fn finish_correction(&self, progress: impl Fn()) -> Result<(), StoreError> {
        let mut has_changed = false;
        while let Some(rest) = self.database.first_key(STAGED, &[])? {
            let key = [STAGED, &rest].concat();
            let unit = rest.first_chunk().map_or(0, |unit| u64::from_be_bytes(*unit));
            let mut writes = Writes::default();
            if self.entry(unit)?.is_some_and(|entry| entry.correction.is_some()) {
                for StagedChange { family, key, value } in self.database.get::<Vec<_>>(&key)?.unwrap_or_default() {
                    let family = Family::ALL.get(usize::from(family));
                    let family = family.ok_or_else(|| StoreError::damaged("a staged change has no place"))?;
                    let change = match value {
                        Some(value) => Change::Put { key, value },
                        None => Change::Delete { key },
                    };
                    self.database.stage(&mut writes, *family, &[], &change);
                }
                has_changed = true;
            }
            // The last piece stays until the head is right, so that a crash repeats that too.
            let is_last = self.database.first_key(STAGED, &[&rest[..], &[0]].concat())?.is_none();
            if is_last && has_changed {
                self.database.write_unsynced("finish_correction", std::mem::take(&mut writes))?;
                self.find_oldest_held(&mut writes)?;
            }
            writes.delete(&key);
            self.database.write_unsynced("finish_correction", writes)?;
            progress();
        }
        Ok(())
    }
}
