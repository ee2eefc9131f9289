//! `dedup`. Duplicates share their event time, so keys are kept by the hour of that time.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use jiff::tz::TimeZone;
use millrace_checkpoint::{StoreError, codec};
use millrace_config::{Node, all};
use millrace_formats::Type;
use millrace_lookup::Keys;
use xxhash_rust::xxh3::xxh3_128;

use super::cells::{CHUNK_ENTRIES, Cell, Cells};
use super::timeline::Retention;
use super::window::{HOUR_MICROS, Tumbling};
use super::{Keyed, Kind, Share};
use crate::Refusal;
use crate::expr::{Expression, Scope};
use crate::pass::Reason;

/// A key's 128-bit hash.
type Fingerprint = [u8; 16];

pub(super) struct Dedup {
    detail: String,
}

impl Dedup {
    pub(super) fn read(node: &Node, scope: Scope) -> Option<Keyed> {
        let options = node.fields(&["key", "time", "keep"])?;
        let key = options.required("key").and_then(Node::one_or_more);
        let key = key.and_then(|entries| all(entries.iter().map(|entry| Expression::read(entry, scope))));
        let time = options.required("time").and_then(|time| Expression::read_as(time, scope, Type::Timestamp));
        let keep = options.required("keep").and_then(Node::duration);
        let (key, time) = (key?, time?);
        let names: Vec<&str> = key.iter().map(Expression::text).collect();
        if !names.contains(&time.text()) {
            let help =
                format!("add `{}` to the key: duplicates are looked for among records of the same time", time.text());
            return options.get("time")?.refuse("`time` must be part of the key", help);
        }
        let kind = Kind::Dedup(Self { detail: format!("an earlier record has the same {}", names.join(", ")) });
        let retention = Retention::Keep(keep?.as_micros() as i64);
        Some(Keyed { key, time, buckets: Tumbling::new(HOUR_MICROS, &TimeZone::UTC), retention, kind })
    }

    pub(super) fn push(&self, cells: &mut Cells<SeenKeys>, share: &Share) -> Result<Vec<Refusal>, StoreError> {
        let keys = Keys::encode(&share.key, share.rows.iter().copied());
        let fingerprints: Vec<Fingerprint> = keys.iter().map(|key| xxh3_128(key).to_le_bytes()).collect();
        let mut refusals = Vec::new();
        for run in &share.runs {
            let seen = cells.get(&run.bucket, run.shard)?;
            for position in run.positions.clone() {
                if seen.insert(fingerprints[position]) {
                    seen.unlogged.push(fingerprints[position]);
                } else {
                    refusals.push(Refusal {
                        row: share.rows[position],
                        reason: Reason::Duplicate,
                        detail: self.detail.clone(),
                    });
                }
            }
        }
        Ok(refusals)
    }
}

#[derive(Default)]
pub(super) struct SeenKeys {
    table: HashTable<Fingerprint>,
    unlogged: Vec<Fingerprint>,
}

fn table_hash(fingerprint: &Fingerprint) -> u64 {
    u128::from_le_bytes(*fingerprint) as u64
}

impl SeenKeys {
    /// Whether the key is new.
    #[inline]
    fn insert(&mut self, fingerprint: Fingerprint) -> bool {
        let entry = self.table.entry(table_hash(&fingerprint), |known| *known == fingerprint, table_hash);
        let is_new = matches!(entry, Entry::Vacant(_));
        entry.or_insert(fingerprint);
        is_new
    }
}

impl Cell for SeenKeys {
    type Layout = ();

    fn new((): &()) -> Self {
        Self::default()
    }

    fn restore(&mut self, chunk: &[u8]) -> Result<usize, StoreError> {
        let (fingerprints, _) = codec::decode::<&[u8]>(chunk)?.as_chunks();
        self.table.reserve(fingerprints.len(), table_hash);
        for fingerprint in fingerprints {
            self.insert(*fingerprint);
        }
        Ok(fingerprints.len())
    }

    fn entries(&self) -> usize {
        self.table.len()
    }

    fn changed(&self) -> usize {
        self.unlogged.len()
    }

    fn encode(&mut self, is_snapshot: bool) -> Vec<Vec<u8>> {
        let unlogged = std::mem::take(&mut self.unlogged);
        let fingerprints = if is_snapshot { self.table.iter().copied().collect() } else { unlogged };
        fingerprints.chunks(CHUNK_ENTRIES).map(|chunk| codec::encode(chunk.as_flattened())).collect()
    }
}
