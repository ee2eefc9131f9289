//! A connection that a sink writes.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use rustls::Connection;

use super::sending::no_address;
use crate::net::CONNECT_TIMEOUT;

/// Data from a receiver is discarded. This limits the reads in one check, in case it never stops sending.
const MAX_DISCARDS: usize = 256;
/// With TLS 1.3, a server refuses a client's certificate only after the client has finished its handshake. The client
/// waits for that as long as the handshake took, plus this.
const VERDICT_WAIT: Duration = Duration::from_millis(250);

pub(super) struct Outgoing {
    pub(super) socket: TcpStream,
    session: Option<Connection>,
}

impl Outgoing {
    pub(super) fn connect(address: &str, session: Option<Connection>) -> io::Result<Self> {
        let mut result = Err(no_address());
        for address in address.to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        Self::open(result?, session)
    }

    pub(super) fn open(mut socket: TcpStream, mut session: Option<Connection>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let began = Instant::now();
        while let Some(session) = session.as_mut().filter(|session| session.is_handshaking() || session.wants_write()) {
            let left = CONNECT_TIMEOUT.checked_sub(began.elapsed()).filter(|left| !left.is_zero());
            socket.set_read_timeout(Some(
                left.ok_or_else(|| io::Error::new(ErrorKind::TimedOut, "it does not answer TLS"))?,
            ))?;
            match session.complete_io(&mut socket) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        let mut peer = Self { socket, session };
        if let Some(Connection::Client(_)) = peer.session {
            peer.socket.set_read_timeout(Some(began.elapsed() + VERDICT_WAIT))?;
            let _ = peer.socket.peek(&mut [0]);
            peer.check_open()?;
        }
        Ok(peer)
    }

    /// Checked before each send, because the first write to a closed peer succeeds and its rows are lost.
    pub(super) fn check_open(&mut self) -> io::Result<()> {
        let mut bytes = [0; 4096];
        for _ in 0..MAX_DISCARDS {
            let mut received = match rustix::net::recv(&self.socket, &mut bytes[..], RecvFlags::DONTWAIT) {
                Ok((_, 0)) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok((length, _)) => &bytes[..length],
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            };
            while let Some(session) = self.session.as_mut().filter(|_| !received.is_empty()) {
                session.read_tls(&mut received)?;
                let state =
                    session.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
                if state.peer_has_closed() {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                let _ = io::copy(&mut session.reader(), &mut io::sink());
            }
        }
        Ok(())
    }

    /// What to write to the socket for these bytes.
    pub(super) fn seal<'a>(&mut self, bytes: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        let Some(session) = &mut self.session else { return Ok(bytes.into()) };
        session.set_buffer_limit(None);
        session.writer().write_all(bytes)?;
        let mut sealed = Vec::new();
        while session.wants_write() {
            session.write_tls(&mut sealed)?;
        }
        Ok(sealed.into())
    }

    /// Tells the receiver that nothing more will come.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.session.iter_mut().for_each(|session| session.send_close_notify());
        // A receiver that is slow can do without that word.
        let _ = self.seal(&[]).and_then(|last| self.socket.write_all(&last));
        self.socket.shutdown(Shutdown::Write)
    }
}
