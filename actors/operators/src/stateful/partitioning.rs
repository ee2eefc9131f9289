//! Partitions a step's state among the shards of a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_checkpoint::{Change, StateStore, StoreError};

use super::timeline::Timeline;
use super::timing::TimeDomain;
use super::watermarks::WATERMARKS;
use super::{CloseTrigger, GroupState, Router, StatefulStep};
use crate::Graph;

/// Why a cluster cannot partition an app's records among its shards.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    #[error("`{step}` has windows by file or by punctuation")]
    WindowsByMarks { step: String },
    #[error("`{step}` has no key")]
    NoKey { step: String },
    #[error("`{step}` goes by `{expression}`, which is not a field")]
    ComputedKey { step: String, expression: String },
    #[error("`{step}` goes by [{}], and `{other}` by [{}]", .key.join(", "), .other_key.join(", "))]
    DifferentKeys { step: String, key: Vec<String>, other: String, other_key: Vec<String> },
    #[error("`{step}` goes by `{field}`, which gets its value only after the chain")]
    SetAfterChain { step: String, field: String },
    #[error("`{step}` goes by `{field}`, which can have several values for one record")]
    SeveralValues { step: String, field: String },
}

impl StatefulStep {
    /// The fields that pick a record's shard, or the reason why there are none.
    pub(crate) fn partition_fields(&self) -> Result<Vec<String>, PartitionError> {
        let step = self.name.to_string();
        let entries = self.shard_by.iter().map(|entry| &self.plan.key[*entry]);
        if matches!(self.plan.timing.domain, TimeDomain::Marks(_)) {
            Err(PartitionError::WindowsByMarks { step })
        } else if self.shard_by.is_empty() {
            Err(PartitionError::NoKey { step })
        } else if let Some(entry) = entries.clone().find(|entry| !entry.is_field()) {
            Err(PartitionError::ComputedKey { step, expression: entry.text().to_owned() })
        } else {
            Ok(entries.map(|entry| entry.text().to_owned()).collect())
        }
    }
}

impl Graph {
    /// Reduces a copy of the state to the cells that `keeps` accepts, by namespace and shard. Returns how many records
    /// then wait in stitches.
    pub fn narrow(
        &self,
        store: &Arc<dyn StateStore>,
        memory: usize,
        keeps: impl Fn(&str, usize) -> bool,
    ) -> Result<u64, StoreError> {
        let mut all_held = 0;
        for (position, step) in self.stateful_steps().iter().enumerate() {
            let mut changes = Timeline::read(&step.name, &**store)?.deletions_outside(&keeps);
            // Drop the watermarks: in a cluster the senders have other names, or send to other shards.
            changes.push(Change::DeleteRange { start: WATERMARKS.to_vec(), end: [WATERMARKS, &[u8::MAX]].concat() });
            store.write_ahead(&step.name, &changes)?;
            if step.is_stitch() {
                // Only a flush can count the waiting records. This flush is never committed.
                let flush = CloseTrigger { is_flush: true, ..CloseTrigger::default() };
                let closing = Router::open(step.clone(), &[], &**store, 0)?.close(flush);
                let mut held = 0;
                for group in 0..step.grouping.group_names().len() {
                    held += GroupState::new(self, position, group, store.clone(), memory)
                        .close(&closing, 1)?
                        .held
                        .unsigned_abs();
                }
                let mut timeline = Timeline::read(&step.name, &**store)?;
                timeline.progress.held = held;
                all_held += held;
                store.write_ahead(&step.name, &timeline.end_unit(&BTreeMap::new()))?;
            }
        }
        Ok(all_held)
    }
}
