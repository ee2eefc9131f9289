//! Tells an edited file from a new one.

use std::collections::HashSet;

use millrace_checkpoint::Digest;

/// Counts how many sampled records of an earlier file occur in another file, at any position.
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

    /// The test for a file that has replaced the earlier one. An edit keeps most records, or at least the last. A new
    /// file shares at most a constant first line.
    pub(crate) fn is_edit(&self) -> bool {
        self.last.is_some_and(|last| !self.missing.contains(&last) || 2 * self.shared() >= self.sampled)
    }

    /// The stricter test for a file that exists next to the earlier one, and so is more likely to be new.
    pub(crate) fn is_edited_copy(&self) -> bool {
        self.shared() >= 2 && 2 * self.shared() >= self.sampled
    }
}
