//! The versions that later loads have replaced. They are kept for a time, so that a rerun can rate each unit with the
//! rows that it had.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Database, RetentionClock, StoreError, Writes, codec};

use crate::layer::StoredLayer;
use crate::manifest::Content;

/// The first byte of the keys of replaced versions. With nothing after it, it is the key of their clock.
pub(crate) const REPLACED: &[u8] = b"r";

/// A replaced version goes when it is older than `keep`, or when the newer ones take `max_bytes`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keeping {
    pub keep: Duration,
    pub max_bytes: u64,
}

#[derive(Clone, Encode, Decode)]
struct ReplacedVersion {
    segment: String,
    number: u64,
    /// Microseconds since the epoch.
    replaced_at: i64,
    content: Content,
}

#[derive(Default)]
pub(crate) struct ReplacedVersions {
    by_key: BTreeMap<Vec<u8>, ReplacedVersion>,
    clock: Option<RetentionClock>,
}

/// What one switch adds to the replaced versions, and takes from them.
#[derive(Default)]
pub(crate) struct Turnover {
    added: Vec<ReplacedVersion>,
    removed: Vec<Vec<u8>>,
    clock: Option<RetentionClock>,
}

fn key(segment: &str, number: u64) -> Vec<u8> {
    [REPLACED, segment.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

impl Turnover {
    pub(crate) fn replace(&mut self, segment: &str, number: u64, content: &Content, replaced_at: i64) {
        self.added.push(ReplacedVersion { segment: segment.to_owned(), number, replaced_at, content: content.clone() });
    }

    pub(crate) fn stage(&self, writes: &mut Writes) {
        self.added.iter().for_each(|version| writes.put(&key(&version.segment, version.number), version));
        self.removed.iter().for_each(|key| writes.delete(key));
        self.clock.iter().for_each(|clock| writes.put(REPLACED, clock));
    }
}

impl ReplacedVersions {
    pub(crate) fn read(database: &Database) -> Result<Self, StoreError> {
        let mut versions = Self::default();
        database.scan(REPLACED, |rest, value| {
            match rest {
                [] => versions.clock = Some(codec::decode(value)?),
                _ => drop(versions.by_key.insert([REPLACED, rest].concat(), codec::decode(value)?)),
            }
            Ok(())
        })?;
        Ok(versions)
    }

    pub(crate) fn content(&self, segment: &str, number: u64) -> Option<&Content> {
        self.by_key.get(&key(segment, number)).map(|version| &version.content)
    }

    pub(crate) fn layers(&self) -> impl Iterator<Item = &StoredLayer> {
        self.by_key.values().flat_map(|version| &version.content.layers)
    }

    /// Adds the versions that must go to `turnover`. The layers in `kept` cost nothing, since they stay anyway.
    pub(crate) fn expire(&self, turnover: &mut Turnover, keeping: Keeping, mut kept: HashSet<u64>, now: i64) {
        if keeping.keep.is_zero() {
            turnover.added.clear();
        }
        if turnover.added.is_empty() && self.by_key.is_empty() {
            return;
        }
        let clock = self.clock.unwrap_or(RetentionClock::starting_at(now)).at(now, 0);
        turnover.clock = Some(clock);
        let mut newest_first = Vec::from_iter(self.by_key.values().chain(&turnover.added));
        newest_first.sort_by_key(|version| std::cmp::Reverse((version.replaced_at, version.number)));
        let mut bytes = 0;
        for version in newest_first {
            let own = version.content.layers.iter().filter(|layer| kept.insert(layer.id));
            bytes += own.map(StoredLayer::bytes).sum::<u64>();
            if bytes > keeping.max_bytes || clock.since(version.replaced_at) >= keeping.keep {
                turnover.removed.push(key(&version.segment, version.number));
            }
        }
    }

    pub(crate) fn apply(&mut self, Turnover { added, removed, clock }: Turnover) {
        self.by_key.extend(added.into_iter().map(|version| (key(&version.segment, version.number), version)));
        for key in removed {
            self.by_key.remove(&key);
        }
        self.clock = clock.or(self.clock);
    }
}
