//! A UDP source. Each datagram is read like a file of its own.

use std::io;
use std::net::SocketAddr;

use millrace_config::{Kind, Opt};
use millrace_formats::{Continuation, Framer};
use tokio::net::UdpSocket;

use crate::api::{Guarantee, InputKind, Probe, SourceKind};
use crate::listener::{Channel, ListenerSource, Protocol, Reading};
use crate::net::{Endpoint, LISTEN, bind_udp, probe_listening};

const MAX_DATAGRAM_BYTES: usize = 1 << 16;
/// The most datagrams that are still read when the listener closes. This is more than the kernel buffers.
const MAX_LAST_DATAGRAMS: usize = 100_000;

pub(super) const SOURCE: SourceKind = SourceKind {
    option: Opt::new("udp", Kind::Map(&[LISTEN]), "UDP datagrams."),
    guarantee: Guarantee::AtMostOnce,
    input: InputKind::Stream,
    read: |options| Some(ListenerSource::config(Udp(Endpoint::read_listen(options.own.required(LISTEN)?)?))),
};

#[derive(PartialEq)]
struct Udp(SocketAddr);

impl Protocol for Udp {
    fn open(&self, channel: Channel) -> io::Result<Reading> {
        let socket = bind(&channel, self.0)?;
        Ok(Box::new(|| Box::pin(async move { read(&channel, socket).await })))
    }

    fn probe(&self) -> Option<Probe> {
        Some(Probe::new(format!("udp://{}", self.0), probe_listening(std::net::UdpSocket::bind(self.0))))
    }
}

fn bind(channel: &Channel, address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = bind_udp(address, &channel.source.name).map_err(|error| super::bind_error(address, &error))?;
    channel.gauges.drops.watch(Some(rustix::fs::fstat(&socket)?.st_ino));
    Ok(socket)
}

/// Runs until the listener closes.
async fn read(channel: &Channel, socket: UdpSocket) {
    let mut bytes = vec![0; MAX_DATAGRAM_BYTES];
    let mut closed = std::pin::pin!(channel.closed());
    // The error is ignored: unreadable bytes become a reject, and the next datagram gets a new framer.
    let ingest = |bytes: &[u8]| {
        drop(channel.ingest(&mut Framer::new(&channel.source.decoding, MAX_DATAGRAM_BYTES), bytes, Continuation::End))
    };
    loop {
        let received = async {
            channel.buffer.has_room().await;
            socket.recv(&mut bytes).await
        };
        tokio::select! {
            biased;
            () = &mut closed => break,
            received = received => received.into_iter().for_each(|count| ingest(&bytes[..count])),
        }
    }
    if let Ok(socket) = socket.into_std() {
        (0..MAX_LAST_DATAGRAMS)
            .map_while(|_| socket.recv(&mut bytes).ok().map(|count| ingest(&bytes[..count])))
            .count();
        channel.gauges.drops.watch(None);
    }
}
