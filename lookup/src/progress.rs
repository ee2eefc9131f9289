//! Reports the progress of a load, and lets the caller interrupt it.

use crate::BuildError;

const ITEMS_PER_REPORT: u64 = 16 << 10;

/// Receives the fraction of the work that is done. Returns whether to continue.
pub type Progress<'a> = &'a dyn Fn(f64) -> bool;

pub(crate) struct ProgressMeter<'a> {
    pub(crate) progress: Progress<'a>,
    pub(crate) done: u64,
    pub(crate) total: u64,
}

impl ProgressMeter<'_> {
    #[inline]
    pub(crate) fn tick(&mut self) -> Result<(), BuildError> {
        self.done += 1;
        let goes_on =
            !self.done.is_multiple_of(ITEMS_PER_REPORT) || (self.progress)(self.done as f64 / self.total as f64);
        if goes_on { Ok(()) } else { Err(BuildError::Interrupted) }
    }
}
