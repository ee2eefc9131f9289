//! A TCP sink, as a server or as a client.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_config::{Kind, Node, Opt};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::outgoing::Outgoing;
use super::sending::{classify, send_each};
use super::tcp_address::TcpAddress;
use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind,
    SinkOptions, SinkSpec, Staged,
};
use crate::fault::DynError;
use crate::net::tls::TLS;
use crate::net::{CONNECT, Endpoint, LISTEN, TIMEOUT, keep_alive};

const MAX_CLIENTS: usize = 256;
/// How long one attempt waits for a first client.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long one write may block. The kernel restarts its timeout with each call, so the total wait is measured here.
const WRITE_SLICE: Duration = Duration::from_millis(50);
/// How long a receiver may read nothing, once the shutdown has lasted longer than `timeout`.
const SHUTDOWN_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

const OPTIONS: &[Opt] = &[LISTEN, CONNECT, TLS, TIMEOUT];

pub(super) const SINK: SinkKind = SinkKind {
    option: Opt::new("tcp", Kind::Map(OPTIONS), "A TCP socket."),
    guarantee: Guarantee::AtLeastOnce,
    payload: Payload::Stream,
    read: |SinkOptions { node, base, .. }| {
        let options = node.fields(OPTIONS)?;
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        Some(Arc::new(TcpSink { address: TcpAddress::read(options, base)?, timeout: timeout? }))
    },
};

#[derive(PartialEq)]
struct TcpSink {
    address: TcpAddress,
    timeout: Duration,
}

impl SinkConfig for TcpSink {
    fn destination(&self) -> Option<String> {
        Some(self.address.to_string())
    }

    fn open(&self, shutdown: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(TcpCommitter {
            address: self.address.clone(),
            timeout: self.timeout,
            listener: None,
            peers: Vec::new(),
            shutdown: shutdown.clone(),
            last_write: Instant::now(),
        })
    }

    fn probe(&self, _: &dyn AppView, _: &SinkSpec) -> Option<Probe> {
        Some(self.address.probe())
    }

    fn can_be_sharded(&self) -> bool {
        matches!(self.address.endpoint, Endpoint::Connect(_))
    }
}

impl Committer for TcpCommitter {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        if files.is_empty() {
            return self.refresh_peers(context.sink).map_err(classify);
        }
        send_each(files, |rows| self.send(context.sink, rows)).map_err(classify)
    }

    fn send_now(&mut self, sink: &SinkSpec, rows: &[u8]) -> Result<(), DynError> {
        Ok(self.send(sink, rows)?)
    }
}

struct TcpCommitter {
    address: TcpAddress,
    timeout: Duration,
    listener: Option<TcpListener>,
    peers: Vec<Outgoing>,
    shutdown: ShutdownTime,
    last_write: Instant,
}

/// Whether to disconnect a receiver that has read nothing for `idle`. During a shutdown all receivers share one
/// `timeout`, so that their waits do not add up.
fn is_stalled(idle: Duration, since_shutdown: Option<Duration>, timeout: Duration) -> bool {
    idle >= timeout
        || idle >= SHUTDOWN_IDLE_TIMEOUT && since_shutdown.is_some_and(|since_shutdown| since_shutdown >= timeout)
}

/// Returns `None` if no client has come in that time. The listener is non-blocking before and after the call.
fn accept_within(listener: &TcpListener, limit: Duration) -> io::Result<Option<(TcpStream, SocketAddr)>> {
    set_socket_timeout(listener, Timeout::Recv, Some(limit))?;
    listener.set_nonblocking(false)?;
    let accepted = listener.accept();
    listener.set_nonblocking(true)?;
    match accepted {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => Ok(None),
        accepted => accepted.map(Some),
    }
}

impl TcpCommitter {
    fn write(&self, peer: &mut Outgoing, bytes: &[u8]) -> io::Result<()> {
        let sealed = peer.seal(bytes)?;
        let mut bytes = &sealed[..];
        let mut progressed = Instant::now();
        while !bytes.is_empty() {
            match peer.socket.write(bytes) {
                Ok(count) => {
                    bytes = &bytes[count..];
                    progressed = Instant::now();
                }
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    let idle = progressed.elapsed();
                    if is_stalled(idle, self.shutdown.get().map(Instant::elapsed), self.timeout) {
                        return Err(io::Error::new(
                            ErrorKind::TimedOut,
                            format!("it has read nothing for {:?}", idle.min(self.timeout)),
                        ));
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn add_peer(&mut self, mut peer: Outgoing, sink: &SinkSpec) -> io::Result<()> {
        peer.socket.set_write_timeout(Some(self.timeout.min(WRITE_SLICE)))?;
        keep_alive(&peer.socket)?;
        self.write(&mut peer, &sink.format.preamble(&sink.schema)).map(|()| self.peers.push(peer))
    }

    /// Drops closed peers, and connects or accepts new ones. Peers join only between two sends, so none starts in the
    /// middle of a row.
    fn refresh_peers(&mut self, sink: &SinkSpec) -> io::Result<()> {
        self.peers.retain_mut(|peer| peer.check_open().is_ok());
        match (&self.address.endpoint, &self.listener) {
            (Endpoint::Connect(address), _) if self.peers.is_empty() => {
                return self.add_peer(Outgoing::connect(address, self.address.session()?)?, sink);
            }
            (Endpoint::Listen(address), None) => {
                self.address.session()?;
                let listener = self.listener.insert(TcpListener::bind(address)?);
                listener.set_nonblocking(true)?;
                tracing::info!("the sink `{}` listens on tcp://{}", sink.name, listener.local_addr()?);
            }
            _ => {}
        }
        self.accept_waiting_clients(sink);
        Ok(())
    }

    fn accept_waiting_clients(&mut self, sink: &SinkSpec) {
        while let Some(Ok((peer, address))) = self.listener.as_ref().map(TcpListener::accept) {
            self.add_client(peer, address, sink);
        }
    }

    fn add_client(&mut self, peer: TcpStream, address: SocketAddr, sink: &SinkSpec) {
        if self.peers.len() == MAX_CLIENTS {
            tracing::warn!("the sink `{}` has {MAX_CLIENTS} clients, and refuses {address}", sink.name);
            return;
        }
        // A client that has left already, or is refused, must not fail the others.
        match self.address.session().and_then(|session| Outgoing::open(peer, session)) {
            Ok(mut peer) => drop(peer.check_open().and_then(|()| self.add_peer(peer, sink))),
            Err(error) => tracing::warn!("the sink `{}` refuses {address}: {error}", sink.name),
        }
    }

    /// Blocks until there is at least one receiver, for up to [`CLIENT_TIMEOUT`].
    fn wait_for_peer(&mut self, sink: &SinkSpec) -> io::Result<()> {
        self.refresh_peers(sink)?;
        if !self.peers.is_empty() {
            return Ok(());
        }
        let deadline = Instant::now() + CLIENT_TIMEOUT;
        while self.peers.is_empty() {
            let time_left = deadline.saturating_duration_since(Instant::now());
            let Some(listener) = self.listener.as_ref().filter(|_| !time_left.is_zero()) else {
                return Err(io::Error::new(ErrorKind::NotConnected, "no client is connected"));
            };
            if let Some((peer, address)) = accept_within(listener, time_left)? {
                self.add_client(peer, address, sink);
            }
        }
        self.accept_waiting_clients(sink);
        Ok(())
    }

    fn send(&mut self, sink: &SinkSpec, mut bytes: impl BufRead) -> io::Result<()> {
        self.wait_for_peer(sink)?;
        // After an error all peers are dropped, because they may have received half a row.
        let mut peers = std::mem::take(&mut self.peers);
        while let chunk @ [_, ..] = bytes.fill_buf()? {
            let mut failure = None;
            peers.retain_mut(|peer| self.write(peer, chunk).map_err(|error| failure = Some(error)).is_ok());
            match failure {
                Some(error) if peers.is_empty() => return Err(error),
                Some(error) => tracing::warn!("the sink `{}` continues without one of its clients: {error}", sink.name),
                None => {}
            }
            let length = chunk.len();
            bytes.consume(length);
        }
        self.peers = peers;
        self.last_write = Instant::now();
        Ok(())
    }
}

/// Waits for the receivers to close. If a receiver sent anything to a closed socket, the connection would be reset, and
/// rows that are still in transit would be lost.
impl Drop for TcpCommitter {
    fn drop(&mut self) {
        // Measured from the start of the shutdown, so that the waits of several sinks overlap.
        let started = self.shutdown.get().map_or_else(Instant::now, |shutdown| self.last_write.max(*shutdown));
        let mut ignored = [0; 4096];
        self.peers.retain_mut(|peer| peer.finish().is_ok());
        for peer in self.peers.iter_mut().map(|peer| &mut peer.socket) {
            while peer.set_read_timeout(Some(self.timeout.saturating_sub(started.elapsed()))).is_ok()
                && peer.read(&mut ignored).is_ok_and(|count| count > 0)
            {}
        }
        if started.elapsed() >= self.timeout && self.peers.iter_mut().any(|peer| peer.check_open().is_ok()) {
            tracing::warn!(
                "a receiver at {} has not closed within {:?}, and may lack rows",
                self.address.endpoint,
                self.timeout
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receivers_share_one_timeout_once_the_server_ends() {
        let stalled = |idle, since_shutdown: Option<u64>| {
            is_stalled(Duration::from_secs(idle), since_shutdown.map(Duration::from_secs), Duration::from_secs(60))
        };
        assert!(stalled(60, None) && stalled(60, Some(5)));
        assert!(!stalled(59, None) && !stalled(59, Some(59)));
        assert!(stalled(2, Some(60)), "a second receiver gets no timeout of its own");
        assert!(!stalled(0, Some(600)), "one that reads is not cut off");
    }
}
