//! Input that is not a whole file: the new records of a growing file, or some of a beacon's records.

use millrace_checkpoint::FileIdentity;

use crate::disk::identity::Stat;

pub struct Slice {
    /// The file's preamble, such as a CSV header, followed by the records.
    pub bytes: Vec<u8>,
    pub identity: FileIdentity,
    /// The byte at which the records start in their file.
    pub offset: u64,
    pub records_before: u64,
    pub defect: Option<SliceDefect>,
}

/// Why a slice cannot be read normally.
pub enum SliceDefect {
    /// The slice has no records. Its unit fails with this cause, so that an operator is alerted.
    HeldBack(String),
    /// The slice's only record has no line end and will never get one, so it is rejected.
    Unfinished,
}

impl Slice {
    /// Identifies the slice across restarts, however much its file grows. The engine uses it to recognise input that
    /// has crashed an actor before.
    pub fn stat(&self) -> Stat {
        Stat { inode: self.identity.inode, size: self.offset, changed_at: 0 }
    }
}
