//! The wait between two attempts at something that keeps failing, or between two polls that find nothing.

use std::time::Duration;

/// Each wait is twice as long as the one before, up to a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BackOff {
    pub first: Duration,
    pub longest: Duration,
}

impl BackOff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// How long to wait after this many failures in a row. The wait after 0 failures is zero.
    pub fn after(self, failures: usize) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        self.first.saturating_mul(1 << doublings.min(31)).min(self.longest.max(self.first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_limit() {
        let back_off = BackOff::new(Duration::from_millis(50), Duration::from_millis(300));
        let waits = [0, 1, 2, 3, 4, usize::MAX].map(|failures| back_off.after(failures).as_millis());
        assert_eq!(waits, [0, 50, 100, 200, 300, 300]);
    }
}
