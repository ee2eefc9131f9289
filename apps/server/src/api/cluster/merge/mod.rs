//! Merges the answers of an app's shards into one answer.
//!
//! Each merge destructures its struct without `..`, so a new field does not compile until it is merged here.

mod pages;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use millrace_runtime::{
    Books, FailedFiles, HistoryPoint, Outline, OutlineNode, RejectCount, Replayed, RetriedFiles, StepBooks,
    StreamSample, WaitingList,
};

pub(super) use pages::{ledger, rejects};
pub(super) use status::status;

const SAMPLE_ROWS: usize = 20;

pub(super) trait Merge {
    /// Adds the answer of one more shard.
    fn absorb(&mut self, other: Self);
}

pub(super) fn all<T: Merge>(answers: impl IntoIterator<Item = T>) -> Option<T> {
    answers.into_iter().reduce(|mut merged, answer| {
        merged.absorb(answer);
        merged
    })
}

impl Merge for u64 {
    fn absorb(&mut self, other: Self) {
        *self = self.saturating_add(other);
    }
}

impl<V: Merge + Default> Merge for BTreeMap<String, V> {
    fn absorb(&mut self, other: Self) {
        other.into_iter().for_each(|(name, value)| self.entry(name).or_default().absorb(value));
    }
}

impl Merge for Books {
    fn absorb(&mut self, other: Self) {
        *self += other;
    }
}

impl Merge for StepBooks {
    fn absorb(&mut self, other: Self) {
        *self += other;
    }
}

impl Merge for RejectCount {
    fn absorb(&mut self, Self { records, reasons }: Self) {
        self.records.absorb(records);
        self.reasons.absorb(reasons);
    }
}

impl Merge for RetriedFiles {
    fn absorb(&mut self, Self { files, blocked }: Self) {
        self.files.extend(files);
        self.blocked.extend(blocked);
    }
}

impl Merge for FailedFiles {
    fn absorb(&mut self, Self { files, more }: Self) {
        self.files.extend(files);
        self.files.sort_by(|one, other| other.failed_at.cmp(&one.failed_at));
        // A file that was retried may have gone to another shard, and failed there.
        let mut paths = HashSet::new();
        self.files.retain(|file| file.path.clone().is_none_or(|path| paths.insert(path)));
        self.more |= more;
    }
}

impl Merge for WaitingList {
    fn absorb(&mut self, Self { files, more }: Self) {
        self.files.extend(files);
        self.more |= more;
    }
}

impl Merge for Replayed {
    fn absorb(&mut self, Self { records, partial, refused, handed_on, unfit, changed, complete }: Self) {
        self.records.absorb(records);
        self.partial.absorb(partial);
        self.refused.absorb(refused);
        self.handed_on.absorb(handed_on);
        self.unfit.absorb(unfit);
        self.changed.extend(changed);
        self.complete &= complete;
    }
}

/// Every shard has the whole graph, but counts only its own rows.
impl Merge for Outline {
    fn absorb(
        &mut self,
        Self { nodes, stages: _, traced_fields: _, holds_rejects: _, segments: _, uncorrected_sinks: _ }: Self,
    ) {
        for (merged, node) in self.nodes.iter_mut().zip(nodes) {
            let OutlineNode {
                name,
                rows,
                kind: _,
                subject: _,
                inputs: _,
                context: _,
                holds_rows: _,
                live_key: _,
                fields: _,
                computed: _,
            } = node;
            // The graphs differ while a reload has reached only some of the nodes.
            if merged.name == name {
                merged.rows = all(merged.rows.into_iter().chain(rows));
            }
        }
    }
}

impl Merge for StreamSample {
    fn absorb(&mut self, Self { name: _, fields, count, rows }: Self) {
        self.count.absorb(count);
        let own_fields = self.fields.iter().map(|field| (&field.name, &field.r#type));
        if own_fields.eq(fields.iter().map(|field| (&field.name, &field.r#type))) {
            self.rows.extend(rows);
            self.rows.sort_by(|one, other| one.at.cmp(&other.at));
            self.rows.drain(..self.rows.len().saturating_sub(SAMPLE_ROWS));
        }
    }
}

impl Merge for HistoryPoint {
    fn absorb(&mut self, Self { at: _, read, rejected, partial, steps, backlog_files, backlog_bytes }: Self) {
        self.read.absorb(read);
        self.rejected.absorb(rejected);
        self.partial.absorb(partial);
        self.steps.absorb(steps);
        self.backlog_files.absorb(backlog_files);
        self.backlog_bytes.absorb(backlog_bytes);
    }
}

/// The sum of the shards' histories, at the times of the longest one.
///
/// A shard's history starts when the shard came to its node. For earlier times, its first point counts.
pub(super) fn history(shards: &[Vec<HistoryPoint>]) -> Vec<HistoryPoint> {
    let sum_at = |at: &String| {
        let points = shards.iter().filter_map(|points| {
            let latest = points.partition_point(|point| point.at <= *at).saturating_sub(1);
            points.get(latest).cloned()
        });
        all(points).map(|sum| HistoryPoint { at: at.clone(), ..sum })
    };
    let longest = shards.iter().max_by_key(|points| points.len());
    longest.into_iter().flatten().filter_map(|point| sum_at(&point.at)).collect()
}
