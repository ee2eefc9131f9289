//! Asks Linux to switch between an app's threads less often.
//!
//! By default a thread that gets a message interrupts its sender. On two cores and with small files, those switches and
//! the cold caches after them take a tenth of the time.

use std::time::Duration;

/// How long a thread may run while others wait for its core. Linux before 6.12 ignores it.
const TIME_SLICE: Duration = Duration::from_millis(20);

/// Gives the calling thread the policy `SCHED_BATCH`, unless the operator has chosen a policy. If Linux refuses, the
/// thread only stays as it is.
#[expect(unsafe_code)]
pub(super) fn prefer_throughput() {
    const SIZE: u32 = size_of::<libc::sched_attr>() as u32;
    // SAFETY: The struct has only integers, so zeroes are valid. Both calls get its address and its size, and keep neither.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) == 0;
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_policy = libc::SCHED_BATCH as u32;
            attributes.sched_runtime = TIME_SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
