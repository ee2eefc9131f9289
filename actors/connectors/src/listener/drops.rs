//! Counts the datagrams that the kernel has dropped, because a socket's buffer was full.

use parking_lot::Mutex;

/// The total over all sockets that one source has had.
#[derive(Default)]
pub(crate) struct Drops(Mutex<Counted>);

#[derive(Default)]
struct Counted {
    /// The inode of the open socket, and its last known count.
    socket: Option<(u64, u64)>,
    of_earlier_sockets: u64,
}

fn drops_of(inode: u64) -> Option<u64> {
    const INODE_COLUMN: usize = 9;
    let tables = ["/proc/net/udp", "/proc/net/udp6"].map(|table| std::fs::read_to_string(table).unwrap_or_default());
    let mut lines = tables.iter().flat_map(|table| table.lines());
    let line = lines.find(|line| line.split_whitespace().nth(INODE_COLUMN) == Some(&inode.to_string()))?;
    line.split_whitespace().last()?.parse().ok()
}

impl Drops {
    pub(crate) fn total(&self) -> u64 {
        let Counted { socket, of_earlier_sockets } = &mut *self.0.lock();
        socket.iter_mut().for_each(|(inode, count)| *count = drops_of(*inode).unwrap_or(*count));
        *of_earlier_sockets + socket.map_or(0, |(_, count)| count)
    }

    pub(crate) fn watch(&self, inode: Option<u64>) {
        let of_earlier_sockets = self.total();
        *self.0.lock() = Counted { socket: inode.map(|inode| (inode, 0)), of_earlier_sockets };
    }
}
