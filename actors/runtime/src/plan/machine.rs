//! The cores and the memory that the process may use, and the defaults that follow from them.

use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

/// Past this, further threads wait more than they work.
const MAX_CORES: usize = 64;
/// Even on one core, a second chain can work while the first waits for the disk.
const LEAST_CHAINS: usize = 2;
/// Room for one file of about 100,000 records.
const BATCH_BYTES_PER_CHAIN: usize = 48 << 20;
/// Used if the system does not tell.
const ASSUMED_MEMORY: usize = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Machine {
    pub(super) cores: usize,
    /// In bytes.
    memory: usize,
    /// The whole machine's, even in a share of it.
    server_memory: usize,
}

/// The lowest limit of the process's cgroup and of those above it, or else the machine's memory.
fn memory_limit() -> Option<usize> {
    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let of_cgroup = system.process(pid).and_then(|process| process.cgroup_limits()).map(|limits| limits.total_memory);
    usize::try_from(of_cgroup.unwrap_or(system.total_memory())).ok().filter(|bytes| *bytes > 0)
}

impl Machine {
    /// As it was when the process first asked, so that a reload changes nothing by itself.
    pub(super) fn this() -> Self {
        static THIS: LazyLock<Machine> = LazyLock::new(|| {
            // This honours the affinity mask and the cgroup's quota.
            let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_CORES);
            let memory = memory_limit().unwrap_or(ASSUMED_MEMORY);
            Machine { cores, memory, server_memory: memory }
        });
        *THIS
    }

    /// One of so many equal shares.
    pub(super) fn share(self, shares: usize) -> Self {
        Self { cores: self.cores.div_ceil(shares), memory: self.memory / shares, ..self }
    }

    pub(super) fn chains(self) -> usize {
        self.cores.max(LEAST_CHAINS)
    }

    pub(super) fn state_memory(self) -> usize {
        self.memory / 8
    }

    /// All shards of a node use the same stores.
    pub(super) fn store_memory(self) -> usize {
        self.server_memory / 8
    }

    pub(super) fn batch_memory(self, chains: usize) -> usize {
        (chains.max(LEAST_CHAINS) * BATCH_BYTES_PER_CHAIN).min(self.memory / 8)
    }
}
