//! A unit that is no whole file: a part of one that grows, or some of a beacon's records.

use millrace_checkpoint::FileIdentity;

use crate::disk::identity::Stat;

pub struct Slice {
    /// What a decoder needs before the first record, and then the records.
    pub bytes: Vec<u8>,
    pub identity: FileIdentity,
    /// Where its records start in their file, and how many come before them.
    pub offset: u64,
    pub records_before: u64,
    pub defect: Option<SliceDefect>,
}

/// Why a cut is not read like any other.
pub enum SliceDefect {
    /// It has no records, and fails for this cause, so that an operator hears of it.
    HeldBack(String),
    /// Its one record never got its end, and is rejected.
    Unfinished,
}

impl Slice {
    /// The same for as long as this part is the next, however its file grows. By it a suspect is known again.
    pub fn stat(&self) -> Stat {
        Stat { inode: self.identity.inode, size: self.offset, changed_at: 0 }
    }
}
