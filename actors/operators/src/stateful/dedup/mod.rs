//! `dedup`: rejects records whose key has been seen before.
//!
//! Duplicates have the same event time. So keys are bucketed by the hour of that time, or by the day for Bloom filters.

mod bloom;
mod chunk;
mod exact;
mod released;
mod sealed;
mod table;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Shape, StoreError};
use millrace_config::{Kind, Node, Opt, all};
use millrace_formats::Type;
use millrace_lookup::Keys;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::cells::{Cell, Cells};
use super::storage::CellStorage;
use super::timing::{Retention, TimeDomain, Timing};
use super::window::{Grid, HOUR_MICROS, micros};
use super::{GroupInput, Logic, Plan, Reply};
use crate::expr::{Expression, Scope};
use crate::pass::Reason;
use crate::step_type::{StatefulType, StepType};
use crate::stream::Branches;
use crate::{Refusal, StreamId};
use bloom::{EXPECTED_KEYS, FALSE_POSITIVE_RATE, MODE};
use released::ReleasedKeys;

pub(super) use bloom::{Filters, Sizing};
pub(super) use exact::SeenKeys;

const KEY: Opt =
    Opt::new("key", Kind::TEXTS, "The expressions that are equal in duplicates. They must include `time`.");
const TIME: Opt = Opt::new("time", Kind::Text, "The record's event time.");
const KEEP: Opt = Opt::new("keep", Kind::Duration, "How long a key is remembered.");
const DUPLICATES: Opt =
    Opt::new("duplicates", Kind::Text, "The name of a stream for the duplicates. Without it, they are rejected.");
const OPTIONS: &[Opt] = &[KEY, TIME, KEEP, DUPLICATES, MODE, EXPECTED_KEYS, FALSE_POSITIVE_RATE];

pub(crate) const STEP: StepType = StepType::stateful(
    Opt::new("dedup", Kind::Map(OPTIONS), "Rejects records whose key has been seen before."),
    StatefulType {
        read: |node, wiring| Dedup::read(node, wiring.scope, wiring.branches),
        can_flush: false,
        key_needs_group_fields: true,
    },
);

/// A key's 128-bit hash, with its high byte first. It is never zero.
pub(super) type Fingerprint = [u8; 16];

/// One for each row. That of a row which is not `live` means nothing.
pub(super) fn fingerprints(key: &[ArrayRef], live: &BooleanBuffer) -> Vec<Fingerprint> {
    Keys::encode_live(key, live).iter().map(|key| xxh3_128(key).max(1).to_be_bytes()).collect()
}

pub(super) trait KeySet: Cell {
    fn released(&mut self) -> &mut ReleasedKeys;

    /// Adds the keys, and calls `repeated` with the position of each key that was already in the set.
    fn add(
        &mut self,
        keys: &[Fingerprint],
        storage: &CellStorage<Self::Summary>,
        repeated: impl FnMut(usize),
    ) -> Result<(), StoreError>;
}

pub(super) struct Dedup {
    detail: String,
    /// Set with `mode: bloom`.
    pub(super) bloom: Option<Sizing>,
    /// The stream that gets the duplicates. Without one they are rejected.
    pub(super) duplicates: Option<StreamId>,
}

impl Dedup {
    fn read(node: &Node, scope: Scope, branches: &mut Branches) -> Option<Plan> {
        let options = node.fields(OPTIONS)?;
        let bloom = Sizing::read(options);
        let duplicates = options.get(DUPLICATES).map(|name| branches.add(name));
        let key = options.required(KEY).and_then(Node::one_or_more);
        let key = key.and_then(|entries| all(entries.iter().map(|entry| Expression::read(entry, scope))));
        let time = options.value(TIME, |time| Expression::read_as(time, scope, Type::Timestamp));
        let keep = options.value(KEEP, Node::duration);
        let key = key?;
        let time = time?;
        let names: Vec<&str> = key.iter().map(Expression::text).collect();
        if !names.contains(&time.text()) {
            let help =
                format!("add `{}` to the key: duplicates are looked for among records of the same time", time.text());
            return options.get(TIME)?.refuse("`time` must be part of the key", help);
        }
        let has = if bloom?.is_some() { "most likely has" } else { "has" };
        let hours = if bloom?.is_some() { 24 } else { 1 };
        let detail = format!("an earlier record {has} the same {}", names.join(", "));
        let frame = format!("time {}{}", time.text(), bloom?.map_or("", |_| ", mode bloom"));
        let retention = Retention::Keep { grid: Grid::of_micros(hours * HOUR_MICROS), keep: micros(keep?) };
        Some(Plan {
            key,
            arguments: Vec::new(),
            timing: Timing { domain: TimeDomain::Event(time), retention, lateness: 0, idle: None },
            logic: Logic::Dedup(Self { detail, bloom: bloom?, duplicates }),
            shape: Shape { frame, values: Vec::new() },
        })
    }

    pub(super) fn push(&self, cells: &mut Cells<impl KeySet>, input: &GroupInput) -> Result<Reply, StoreError> {
        let by_row = input.fingerprints();
        let fingerprints = Vec::from_iter(input.rows.iter().map(|row| by_row[*row]));
        let mut reply = Reply::default();
        reply.key_hashes.reserve(if input.is_traced { input.rows.len() } else { 0 });
        let mut repeated = Vec::new();
        for run in &input.runs {
            let own = &fingerprints[run.positions.clone()];
            let bucket = &input.target(run).bucket;
            if input.is_traced {
                // Equal keys in different namespaces are no duplicates.
                let salt = xxh3_64(bucket.namespace.as_bytes());
                let hashes = own.iter().map(|key| u128::from_le_bytes(*key) as u64 ^ salt);
                reply.key_hashes.extend(input.rows_of(run).iter().copied().zip(hashes));
            }
            cells.with(bucket, run.shard, |seen, storage| {
                if input.is_release {
                    own.iter().for_each(|key| seen.released().release(*key));
                    return Ok(());
                }
                seen.add(own, storage, |at| repeated.push(at))?;
                for at in repeated.drain(..) {
                    let row = input.rows_of(run)[at];
                    match seen.released().claim(own[at]) {
                        true => reply.rows.push(row),
                        false => {
                            reply.refusals.push(Refusal { row, reason: Reason::Duplicate, detail: self.detail.clone() })
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(reply)
    }
}
