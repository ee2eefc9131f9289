//! A connection that a source reads.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use rustls::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::tcp_address::{TcpAddress, host_of};
use crate::fault::DynError;
use crate::net::tls::server_name;
use crate::net::{CONNECT_TIMEOUT, Endpoint, within};

/// The most bytes that are still read from a connection when its listener closes. This is more than the kernel buffers.
const MAX_LAST_BYTES: u64 = 16 << 20;

pub(super) enum Incoming {
    Plain(TcpStream),
    Secure(Box<TlsStream<TcpStream>>),
}

/// Closes with a reset, so that the sender cannot mistake it for a successful delivery.
pub(super) fn reset(socket: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}

fn either_side((socket, session): (TcpStream, impl Into<Connection>)) -> (TcpStream, Connection) {
    (socket, session.into())
}

impl Incoming {
    pub(super) async fn open(socket: TcpStream, address: &TcpAddress) -> Result<Self, DynError> {
        let stream: TlsStream<_> = match (&address.tls, &address.endpoint) {
            (None, _) => return Ok(Self::Plain(socket)),
            (Some(tls), Endpoint::Listen(_)) => {
                within(CONNECT_TIMEOUT, TlsAcceptor::from(tls.server()?).accept(socket)).await?.into()
            }
            (Some(tls), Endpoint::Connect(address)) => {
                let name = server_name(host_of(address))?;
                within(CONNECT_TIMEOUT, TlsConnector::from(tls.client()?).connect(name, socket)).await?.into()
            }
        };
        Ok(Self::Secure(stream.into()))
    }

    pub(super) fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Secure(stream) => stream.get_ref().0,
        }
    }

    pub(super) async fn read(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read_buf(bytes).await,
            Self::Secure(stream) => match stream.read_buf(bytes).await {
                // Many senders close without a word. A last line without its end is rejected anyway.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
                Ok(0) => stream.shutdown().await.or(Ok(())).map(|()| 0),
                read => read,
            },
        }
    }

    /// The socket is non-blocking, so this stops at the last byte that has arrived.
    pub(super) fn read_rest(self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let (socket, mut session) = match self {
            Self::Plain(socket) => return socket.into_std()?.take(MAX_LAST_BYTES).read_to_end(bytes),
            Self::Secure(stream) => match *stream {
                TlsStream::Client(stream) => either_side(stream.into_inner()),
                TlsStream::Server(stream) => either_side(stream.into_inner()),
            },
        };
        let mut socket = socket.into_std()?.take(MAX_LAST_BYTES);
        loop {
            session.process_new_packets().map_err(io::Error::other)?;
            // It ends with an error when it needs more.
            if session.reader().read_to_end(bytes).is_ok() || session.read_tls(&mut socket)? == 0 {
                return Ok(bytes.len());
            }
        }
    }
}
