//! Tells an edited file from a new one.

use std::collections::HashSet;

use millrace_checkpoint::Digest;

/// Counts how much of one file's sample another has, wherever in it.
pub(crate) struct Similarity {
    missing: HashSet<Digest>,
    sampled: usize,
    last: Option<Digest>,
}

impl Similarity {
    /// The hashes are in the order of their records.
    pub(crate) fn new(sample: impl Iterator<Item = Digest> + Clone) -> Self {
        let missing = HashSet::from_iter(sample.clone());
        Self { sampled: missing.len(), missing, last: sample.last() }
    }

    pub(crate) fn see(&mut self, hash: &Digest) {
        self.missing.remove(hash);
    }

    fn shared(&self) -> usize {
        self.sampled - self.missing.len()
    }

    /// For a file that has taken the other's place. An edit leaves most records, or at least the latest, where a new
    /// file may at most repeat a first line that never changes.
    pub(crate) fn is_edit(&self) -> bool {
        self.last.is_some_and(|last| !self.missing.contains(&last) || 2 * self.shared() >= self.sampled)
    }

    /// For a file beside the other, which is more likely its successor.
    pub(crate) fn is_edited_copy(&self) -> bool {
        self.shared() >= 2 && 2 * self.shared() >= self.sampled
    }
}
