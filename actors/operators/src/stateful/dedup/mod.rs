//! `dedup`: rejects records whose key has been seen before.
//!
//! Duplicates have the same event time. So keys are bucketed by the hour of that time, or by the day for Bloom filters.

mod bloom;
mod exact;
mod sealed;
mod table;

use millrace_checkpoint::{Shape, StoreError};
use millrace_config::{Node, all};
use millrace_formats::Type;
use xxhash_rust::xxh3::xxh3_128;

use super::cells::{Cell, Cells};
use super::shelf::Shelf;
use super::timing::{Axis, Retention, Timing};
use super::window::{Grid, HOUR_MICROS, micros};
use super::{Kind, Plan, Share};
use crate::expr::{Expression, Scope};
use crate::pass::Reason;
use crate::stream::Branches;
use crate::{Refusal, StreamId};

pub(super) use bloom::{Filters, Sizing};
pub(super) use exact::SeenKeys;

/// A key's 128-bit hash, with its high byte first. It is never zero.
type Fingerprint = [u8; 16];

pub(super) trait KeySet: Cell {
    /// Adds the keys, and calls `repeated` with the position of each key that was already in the set.
    fn add(
        &mut self,
        keys: &[Fingerprint],
        shelf: &Shelf<Self::Summary>,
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
    pub(super) fn read(node: &Node, scope: Scope, branches: &mut Branches) -> Option<Plan> {
        let options =
            node.fields(&["key", "time", "keep", "duplicates", "mode", "expected_keys", "false_positive_rate"])?;
        let bloom = Sizing::read(options);
        let duplicates = options.get("duplicates").map(|name| branches.add(name));
        let key = options.required("key").and_then(Node::one_or_more);
        let key = key.and_then(|entries| all(entries.iter().map(|entry| Expression::read(entry, scope))));
        let time = options.required("time").and_then(|time| Expression::read_as(time, scope, Type::Timestamp));
        let keep = options.required("keep").and_then(Node::duration);
        let key = key?;
        let time = time?;
        let names: Vec<&str> = key.iter().map(Expression::text).collect();
        if !names.contains(&time.text()) {
            let help =
                format!("add `{}` to the key: duplicates are looked for among records of the same time", time.text());
            return options.get("time")?.refuse("`time` must be part of the key", help);
        }
        let (has, hours) = if bloom?.is_some() { ("most likely has", 24) } else { ("has", 1) };
        let detail = format!("an earlier record {has} the same {}", names.join(", "));
        let frame = format!("time {}{}", time.text(), bloom?.map_or("", |_| ", mode bloom"));
        let retention = Retention::Keep { grid: Grid::of_micros(hours * HOUR_MICROS), keep: micros(keep?) };
        Some(Plan {
            key,
            arguments: Vec::new(),
            timing: Timing { axis: Axis::Event(time), retention, lateness: 0, idle: None },
            kind: Kind::Dedup(Self { detail, bloom: bloom?, duplicates }),
            shape: Shape { frame, values: Vec::new() },
        })
    }

    pub(super) fn push(&self, cells: &mut Cells<impl KeySet>, share: &Share) -> Result<Vec<Refusal>, StoreError> {
        let keys = share.keys();
        let fingerprints: Vec<Fingerprint> =
            share.by_cell.iter().map(|at| xxh3_128(keys.get(*at as usize)).max(1).to_be_bytes()).collect();
        let mut refusals = Vec::new();
        for run in &share.runs {
            let row = |at: usize| share.rows[share.by_cell[run.positions.start + at] as usize];
            let refuse = |at: usize| {
                refusals.push(Refusal { row: row(at), reason: Reason::Duplicate, detail: self.detail.clone() })
            };
            cells.with((&run.target.bucket, run.shard), |seen, shelf| {
                seen.add(&fingerprints[run.positions.clone()], shelf, refuse)
            })?;
        }
        Ok(refusals)
    }
}
