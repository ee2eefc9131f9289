//! Sockets that wait for senders.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use tokio::net::UdpSocket;

use crate::fault::DynError;

/// The size to request. The kernel grants at most `net.core.rmem_max`.
const RECEIVE_BUFFER_BYTES: usize = 16 << 20;

pub(crate) fn bind_udp(address: SocketAddr, source: &str) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER_BYTES)?;
    tracing::info!("the source `{source}` listens on udp://{}", socket.local_addr()?);
    UdpSocket::from_std(socket)
}

/// What an attempt to bind says for `check --connect`.
pub(crate) fn probe_listening<T>(bound: io::Result<T>) -> Result<&'static str, DynError> {
    match bound {
        Ok(_) => Ok("the port is free"),
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            Ok("the port is in use, which is right only if this app is running")
        }
        Err(error) => Err(error.into()),
    }
}
