//! TCP, UDP and standard output as sinks.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_config::{Kind, Node, Opt};
use rustix::net::RecvFlags;

use crate::api::{
    Committer, Guarantee, Payload, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind, SinkSpec, Staged,
    next_message,
};
use crate::fault::DynError;
use crate::net::{CONNECT, CONNECT_TIMEOUT, Endpoint, LISTEN, TIMEOUT, is_unreachable, keep_alive};

const MAX_CLIENTS: usize = 256;
/// How long rows wait for a first client before the app pauses.
const CLIENT_PATIENCE: Duration = Duration::from_secs(2);
const CLIENT_POLL: Duration = Duration::from_millis(5);
/// How often the name that datagrams go to is looked up.
const LOOKUP_PERIOD: Duration = Duration::from_secs(30);
/// How many reads of what a peer has sent are thrown away at a time.
const MAX_DISCARDS: usize = 256;
/// How long one write may block. The kernel begins its timeout anew with each call, so the whole wait is counted here.
const WRITE_SLICE: Duration = Duration::from_millis(50);
/// How long a receiver may still read nothing, when the server has been ending for longer than `timeout`.
const LAST_PATIENCE: Duration = Duration::from_secs(1);

const MAX_DATAGRAM_BYTES: usize = 65_507;

const TCP_OPTIONS: &[Opt] = &[LISTEN, CONNECT, TIMEOUT];

pub(super) const TCP: SinkKind = SinkKind {
    option: Opt::new("tcp", Kind::Map(TCP_OPTIONS), "A TCP socket."),
    guarantee: Guarantee::AtLeastOnce,
    payload: Payload::Stream,
    read: |options| {
        let options = options.node.fields(TCP_OPTIONS)?;
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        Some(Arc::new(SocketSink::Tcp { endpoint: Endpoint::read(options)?, timeout: timeout? }))
    },
};

pub(super) const UDP: SinkKind = SinkKind {
    option: Opt::new("udp", Kind::Map(&[CONNECT]), "One UDP datagram for each row. The network may lose datagrams."),
    guarantee: Guarantee::AtLeastOnce,
    payload: Payload::Datagrams(MAX_DATAGRAM_BYTES),
    read: |options| {
        let address = Endpoint::read_connect(options.node.fields(&[CONNECT])?.required(CONNECT)?)?;
        Some(Arc::new(SocketSink::Udp(address)))
    },
};

pub(super) const STDOUT: SinkKind = SinkKind {
    option: Opt::new("stdout", Kind::Map(&[]), "Standard output."),
    guarantee: Guarantee::AtLeastOnce,
    payload: Payload::Stream,
    read: |options| {
        options.node.fields(&[])?;
        Some(Arc::new(SocketSink::Stdout))
    },
};

#[derive(PartialEq)]
enum SocketSink {
    Tcp { endpoint: Endpoint, timeout: Duration },
    Udp(String),
    Stdout,
}

impl SinkConfig for SocketSink {
    fn destination(&self) -> Option<String> {
        Some(match self {
            Self::Tcp { endpoint, .. } => format!("tcp://{endpoint}"),
            Self::Udp(address) => format!("udp://{address}"),
            Self::Stdout => "standard output".into(),
        })
    }

    fn open(&self, shutdown: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(match self {
            Self::Tcp { endpoint, timeout } => Socket::Tcp(Tcp {
                endpoint: endpoint.clone(),
                timeout: *timeout,
                listener: None,
                peers: Vec::new(),
                shutdown: shutdown.clone(),
                last_write: Instant::now(),
            }),
            Self::Udp(address) => Socket::Udp { address: address.clone(), open: None },
            Self::Stdout => Socket::Stdout { has_begun: false },
        })
    }

    fn can_be_sharded(&self) -> bool {
        !matches!(self, Self::Stdout | Self::Tcp { endpoint: Endpoint::Listen(_), .. })
    }

    fn writes_standard_output(&self) -> bool {
        *self == Self::Stdout
    }
}

impl Committer for Socket {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        // A reader of standard output that has gone does not come back.
        let can_return = !matches!(self, Self::Stdout { .. });
        self.send_files(context.sink, files)
            .map_err(|error| PublishError::new(can_return && is_unreachable(&*error), error))
    }

    fn send_now(&mut self, sink: &SinkSpec, rows: &[u8]) -> Result<(), DynError> {
        self.send(sink, rows)
    }
}

enum Socket {
    Tcp(Tcp),
    Udp { address: String, open: Option<(UdpSocket, SocketAddr, Instant)> },
    Stdout { has_begun: bool },
}

struct Tcp {
    endpoint: Endpoint,
    timeout: Duration,
    listener: Option<TcpListener>,
    peers: Vec<TcpStream>,
    shutdown: ShutdownTime,
    last_write: Instant,
}

/// Whether to give up a receiver that has read nothing for this long. All receivers share one `timeout` from the
/// moment at which the server began to end, so that their waits do not add up.
fn is_stalled(idle: Duration, ending_for: Option<Duration>, timeout: Duration) -> bool {
    idle >= timeout || idle >= LAST_PATIENCE && ending_for.is_some_and(|ending_for| ending_for >= timeout)
}

/// Rows written after the peer has closed would be lost without a word, so this is asked first.
fn is_open(peer: &TcpStream) -> bool {
    let mut bytes = [0; 4096];
    for _ in 0..MAX_DISCARDS {
        match rustix::net::recv(peer, &mut bytes[..], RecvFlags::DONTWAIT) {
            Ok((_, 1..)) => {}
            ended => return ended.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
        }
    }
    true
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("its name has no address"));
    for address in address.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    result
}

impl Tcp {
    fn write(&self, mut peer: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
        let mut progressed = Instant::now();
        while !bytes.is_empty() {
            match peer.write(bytes) {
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

    fn greet(&mut self, peer: TcpStream, sink: &SinkSpec) -> io::Result<()> {
        peer.set_nodelay(true)?;
        peer.set_write_timeout(Some(self.timeout.min(WRITE_SLICE)))?;
        keep_alive(&peer)?;
        self.write(&peer, &sink.format.preamble(&sink.schema)).map(|()| self.peers.push(peer))
    }

    /// Finds who is there now. A peer joins only here, so that it never starts in the middle of a row.
    fn meet(&mut self, sink: &SinkSpec) -> io::Result<()> {
        self.peers.retain(is_open);
        match (&self.endpoint, &self.listener) {
            (Endpoint::Connect(address), _) if self.peers.is_empty() => return self.greet(connect(address)?, sink),
            (Endpoint::Listen(address), None) => {
                let listener = self.listener.insert(TcpListener::bind(address)?);
                listener.set_nonblocking(true)?;
                tracing::info!("the sink `{}` listens on tcp://{}", sink.name, listener.local_addr()?);
            }
            _ => {}
        }
        while let Some(Ok((peer, address))) = self.listener.as_ref().map(TcpListener::accept) {
            if self.peers.len() == MAX_CLIENTS {
                tracing::warn!("the sink `{}` has {MAX_CLIENTS} clients, and refuses {address}", sink.name);
            } else if is_open(&peer) {
                // A client that has left already is no fault of the others.
                let _ = self.greet(peer, sink);
            }
        }
        Ok(())
    }

    fn send(&mut self, sink: &SinkSpec, mut bytes: impl BufRead) -> io::Result<()> {
        let started = Instant::now();
        self.meet(sink)?;
        while self.peers.is_empty() {
            if started.elapsed() > CLIENT_PATIENCE {
                return Err(io::Error::new(ErrorKind::NotConnected, "no client is connected"));
            }
            std::thread::sleep(CLIENT_POLL);
            self.meet(sink)?;
        }
        // After an error, whoever is left may have half a row.
        let mut peers = std::mem::take(&mut self.peers);
        while let chunk @ [_, ..] = bytes.fill_buf()? {
            let mut failure = None;
            peers.retain(|peer| self.write(peer, chunk).map_err(|error| failure = Some(error)).is_ok());
            match failure {
                Some(error) if peers.is_empty() => return Err(error),
                Some(error) => tracing::warn!("the sink `{}` goes on without one of its clients: {error}", sink.name),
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

/// Waits for the receivers to close. Any word of theirs to a socket that is gone would reset the connection, and
/// with it the rows that are still on their way.
impl Drop for Tcp {
    fn drop(&mut self) {
        // Counted from the server's end, so that the waits of several sinks overlap.
        let started = self.shutdown.get().map_or_else(Instant::now, |shutdown| self.last_write.max(*shutdown));
        let mut ignored = [0; 4096];
        self.peers.retain(|peer| peer.shutdown(Shutdown::Write).is_ok());
        for mut peer in &self.peers {
            while peer.set_read_timeout(Some(self.timeout.saturating_sub(started.elapsed()))).is_ok()
                && peer.read(&mut ignored).is_ok_and(|count| count > 0)
            {}
        }
        if started.elapsed() >= self.timeout && self.peers.iter().any(is_open) {
            tracing::warn!(
                "a receiver at {} has not closed within {:?}, and may lack rows",
                self.endpoint,
                self.timeout
            );
        }
    }
}

fn open_udp(address: &str) -> io::Result<(UdpSocket, SocketAddr, Instant)> {
    let target = address.to_socket_addrs()?.next().ok_or_else(|| io::Error::other("its name has no address"))?;
    let any: SocketAddr =
        if target.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
    Ok((UdpSocket::bind(any)?, target, Instant::now()))
}

impl Socket {
    fn send_files(&mut self, sink: &SinkSpec, files: &mut [Staged]) -> Result<(), DynError> {
        if let (Self::Tcp(tcp), []) = (&mut *self, &files) {
            tcp.meet(sink)?;
        }
        for staged in files.iter_mut().filter(|staged| staged.delivered() == 0) {
            self.send(sink, staged.open()?)?;
            staged.note_delivered(1)?;
        }
        Ok(())
    }

    fn send(&mut self, sink: &SinkSpec, mut bytes: impl BufRead) -> Result<(), DynError> {
        match self {
            Self::Tcp(tcp) => tcp.send(sink, bytes)?,
            Self::Udp { address, open } => {
                let fresh = open.take().filter(|(.., since)| since.elapsed() < LOOKUP_PERIOD);
                let (socket, target, _) = open.insert(fresh.map_or_else(|| open_udp(address), Ok)?);
                while let Some(message) = next_message(&mut bytes)? {
                    socket.send_to(&message, *target)?;
                }
            }
            Self::Stdout { has_begun } => {
                let mut out = io::stdout().lock();
                if !std::mem::replace(has_begun, true) {
                    out.write_all(&sink.format.preamble(&sink.schema))?;
                }
                io::copy(&mut bytes, &mut out)?;
                out.flush()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receivers_share_one_timeout_once_the_server_ends() {
        let stalled = |idle, ending_for: Option<u64>| {
            is_stalled(Duration::from_secs(idle), ending_for.map(Duration::from_secs), Duration::from_secs(60))
        };
        assert!(stalled(60, None) && stalled(60, Some(5)));
        assert!(!stalled(59, None) && !stalled(59, Some(59)));
        assert!(stalled(2, Some(60)), "a second receiver gets no timeout of its own");
        assert!(!stalled(0, Some(600)), "one that reads is not cut off");
    }
}
