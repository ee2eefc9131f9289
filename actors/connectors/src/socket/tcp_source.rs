//! A TCP source, as a server or as a client. Each connection is read like a file of its own.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use millrace_config::{Fields, Kind, Opt};
use millrace_formats::{Continuation, Framer};
use tokio::net::{TcpListener, TcpStream};

use super::incoming::{Incoming, reset};
use super::tcp_address::TcpAddress;
use super::{MAX_RECORD, bind_error, read_max_record};
use crate::api::{Guarantee, InputKind, Probe, SourceKind};
use crate::back_off::BackOff;
use crate::fault::DynError;
use crate::listener::{Channel, ListenerSource, Protocol, READ_BYTES, Reading};
use crate::net::tls::TLS;
use crate::net::{CONNECT, CONNECT_TIMEOUT, Endpoint, LISTEN, keep_alive, within};

const RECONNECT: BackOff = BackOff::new(Duration::from_millis(50), Duration::from_secs(5));
const MOST_CONNECTIONS: usize = 65_536;

const MAX_CONNECTIONS: Opt =
    Opt::new("max_connections", Kind::Number, "How many senders may be connected at once. Further ones are refused.")
        .default("256");

pub(super) const SOURCE: SourceKind = SourceKind {
    option: Opt::new("tcp", Kind::Map(&[LISTEN, CONNECT, TLS, MAX_CONNECTIONS, MAX_RECORD]), "A TCP socket."),
    guarantee: Guarantee::AtMostOnce,
    input: InputKind::Stream,
    read: |options| Some(ListenerSource::config(TcpOptions::read(options.own, options.base)?)),
};

#[derive(PartialEq)]
struct TcpOptions {
    address: TcpAddress,
    max_connections: usize,
    max_record: usize,
}

impl TcpOptions {
    fn read(options: Fields, base: &Path) -> Option<Self> {
        let address = TcpAddress::read(options, base);
        let max_record = read_max_record(options);
        let max_connections = match (address.as_ref().map(|address| &address.endpoint), options.get(MAX_CONNECTIONS)) {
            (Some(Endpoint::Connect(_)), Some(node)) => node.refuse("`max_connections` goes with `listen`", ""),
            _ => options.value(MAX_CONNECTIONS, |node| node.count(1..=MOST_CONNECTIONS)),
        };
        Some(Self { address: address?, max_connections: max_connections?, max_record: max_record? })
    }
}

impl Protocol for TcpOptions {
    fn open(&self, channel: Channel) -> io::Result<Reading> {
        let tcp = Tcp::open(&channel, &self.address, self.max_connections, self.max_record)?;
        Ok(Box::new(|| Box::pin(async move { tcp.read(&channel).await })))
    }

    fn probe(&self) -> Option<Probe> {
        Some(self.address.probe())
    }

    fn can_share_thread(&self) -> bool {
        true
    }
}

struct Tcp {
    side: Side,
    address: TcpAddress,
    max_connections: usize,
    max_record: usize,
}

enum Side {
    Server(TcpListener),
    Client(String),
}

impl Tcp {
    fn open(channel: &Channel, address: &TcpAddress, max_connections: usize, max_record: usize) -> io::Result<Self> {
        // This finds a wrong certificate before any sender does.
        address.session()?;
        let side = match &address.endpoint {
            Endpoint::Connect(address) => Side::Client(address.clone()),
            Endpoint::Listen(address) => {
                let listener = std::net::TcpListener::bind(address).map_err(|error| bind_error(*address, &error))?;
                listener.set_nonblocking(true)?;
                tracing::info!("the source `{}` listens on tcp://{}", channel.source.name, listener.local_addr()?);
                Side::Server(TcpListener::from_std(listener)?)
            }
        };
        Ok(Self { side, address: address.clone(), max_connections, max_record })
    }

    /// Runs until the listener closes.
    async fn read(self, channel: &Channel) {
        match &self.side {
            Side::Server(listener) => self.accept(channel, listener).await,
            Side::Client(address) => self.connect(channel, address).await,
        }
    }

    async fn accept(&self, channel: &Channel, listener: &TcpListener) {
        let name = &channel.source.name;
        let mut connections = FuturesUnordered::new();
        let mut closed = std::pin::pin!(channel.closed());
        loop {
            let accepted = tokio::select! {
                () = &mut closed => break,
                Some(_) = connections.next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((stream, peer)) if connections.len() < self.max_connections => {
                    connections.push(self.serve(channel, stream, peer.to_string()));
                }
                Ok((stream, peer)) => {
                    reset(&stream);
                    if (channel.gauges.refused_connections.fetch_add(1, Ordering::Relaxed) + 1).is_power_of_two() {
                        tracing::warn!("the source `{name}` has reached its `max_connections`, and refuses {peer}");
                    }
                }
                Err(error) => {
                    tracing::warn!("the source `{name}` cannot take a connection: {error}");
                    tokio::time::sleep(RECONNECT.first).await;
                }
            }
        }
        while connections.next().await.is_some() {}
    }

    async fn connect(&self, channel: &Channel, address: &str) {
        let name = &channel.source.name;
        let mut failures = 0u32;
        let mut attempts = 0;
        loop {
            let attempt = async {
                tokio::time::sleep(RECONNECT.after(attempts)).await;
                within(CONNECT_TIMEOUT, TcpStream::connect(address)).await
            };
            let connected = tokio::select! {
                biased;
                () = channel.closed() => return,
                connected = attempt => connected,
            };
            attempts += 1;
            match connected {
                Ok(stream) => {
                    tracing::info!("the source `{name}` is connected to {address}");
                    if self.serve(channel, stream, address.to_owned()).await {
                        failures = 0;
                        attempts = 1;
                    }
                }
                Err(error) => {
                    failures += 1;
                    if failures.is_power_of_two() {
                        tracing::warn!("the source `{name}` cannot connect to {address}, and keeps trying: {error}");
                    }
                }
            }
        }
    }

    /// Returns whether the connection has delivered any data, and has ended without an error.
    async fn serve(&self, channel: &Channel, stream: TcpStream, peer: String) -> bool {
        let mut framer = Framer::new(&channel.source.decoding, self.max_record);
        let mut bytes = Vec::new();
        let mut closed = std::pin::pin!(channel.closed());
        let mut has_read = false;
        let _ = keep_alive(&stream);
        let opened = tokio::select! {
            biased;
            opened = Incoming::open(stream, &self.address) => opened,
            () = &mut closed => return false,
        };
        let refused =
            |why: &DynError| tracing::warn!("the source `{}` has no TLS with {peer}: {why}", channel.source.name);
        let Ok(mut stream) = opened.inspect_err(refused) else { return false };
        channel.gauges.connections.fetch_add(1, Ordering::Relaxed);
        let result = loop {
            bytes.clear();
            let read = async {
                channel.buffer.has_room().await;
                channel.buffer.written().await;
                bytes.reserve(READ_BYTES);
                stream.read(&mut bytes).await
            };
            let read = tokio::select! {
                biased;
                () = &mut closed => {
                    let _ = stream.read_rest(&mut bytes);
                    break channel.ingest(&mut framer, &bytes, Continuation::Break);
                }
                read = read => read,
            };
            match read {
                Ok(1..) => has_read = true,
                ended => {
                    break channel
                        .ingest(&mut framer, &[], Continuation::Break)
                        .and(ended.map(drop).map_err(DynError::from));
                }
            }
            if let Err(why) = channel.ingest(&mut framer, &bytes, Continuation::More) {
                reset(stream.socket());
                break Err(why);
            }
        };
        channel.gauges.connections.fetch_sub(1, Ordering::Relaxed);
        if let Err(why) = &result {
            tracing::warn!("the source `{}` has lost its connection with {peer}: {why}", channel.source.name);
        }
        has_read && result.is_ok()
    }
}
