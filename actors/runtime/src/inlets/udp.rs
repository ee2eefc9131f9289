//! A UDP source. Each datagram is read like a file of its own.

use std::io;
use std::net::SocketAddr;

use millrace_formats::{Framer, Then};
use parking_lot::Mutex;
use tokio::net::UdpSocket;

use super::Channel;

const MAX_DATAGRAM_BYTES: usize = 1 << 16;
/// What is asked for. The kernel gives `net.core.rmem_max` at most.
const RECEIVE_BUFFER_BYTES: usize = 16 << 20;
/// The most that are still read when the inlet closes. It is more than the kernel holds.
const MAX_LAST_DATAGRAMS: usize = 100_000;

/// The datagrams that the kernel has had no room for.
#[derive(Default)]
pub(super) struct Drops(Mutex<Counted>);

#[derive(Default)]
struct Counted {
    /// The inode of the socket that is open, and its count when it was last found.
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
    pub(super) fn total(&self) -> u64 {
        let Counted { socket, of_earlier_sockets } = &mut *self.0.lock();
        socket.iter_mut().for_each(|(inode, count)| *count = drops_of(*inode).unwrap_or(*count));
        *of_earlier_sockets + socket.map_or(0, |(_, count)| count)
    }

    fn watch(&self, inode: Option<u64>) {
        let of_earlier_sockets = self.total();
        *self.0.lock() = Counted { socket: inode.map(|inode| (inode, 0)), of_earlier_sockets };
    }
}

pub(super) fn open(channel: &Channel, address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind(address).map_err(|error| super::tcp::at(address, &error))?;
    socket.set_nonblocking(true)?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER_BYTES)?;
    channel.gauges.drops.watch(Some(rustix::fs::fstat(&socket)?.st_ino));
    tracing::info!("the source `{}` listens on udp://{}", channel.source().name, socket.local_addr()?);
    UdpSocket::from_std(socket)
}

/// Ends when the inlet closes.
pub(super) async fn read(channel: &Channel, socket: UdpSocket) {
    let mut bytes = vec![0; MAX_DATAGRAM_BYTES];
    let mut closed = std::pin::pin!(channel.closed());
    // What cannot be read is among the rejects, and the next datagram starts afresh.
    let pour = |bytes: &[u8]| {
        drop(channel.pour(&mut Framer::new(&channel.source().feed, MAX_DATAGRAM_BYTES), bytes, Then::End))
    };
    loop {
        let received = async {
            channel.basin.has_room().await;
            socket.recv(&mut bytes).await
        };
        tokio::select! {
            biased;
            () = &mut closed => break,
            received = received => received.into_iter().for_each(|count| pour(&bytes[..count])),
        }
    }
    if let Ok(socket) = socket.into_std() {
        (0..MAX_LAST_DATAGRAMS).map_while(|_| socket.recv(&mut bytes).ok().map(|count| pour(&bytes[..count]))).count();
        channel.gauges.drops.watch(None);
    }
}
