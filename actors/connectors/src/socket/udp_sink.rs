//! A sink that sends one UDP datagram for each row.

use std::io::{self, BufRead};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_config::{Kind, Opt};

use super::sending::{classify, no_address, send_each};
use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind,
    SinkSpec, Staged, next_message,
};
use crate::fault::DynError;
use crate::net::{CONNECT, Endpoint};

/// How often the destination's host name is resolved again.
const RESOLVE_PERIOD: Duration = Duration::from_secs(30);
const MAX_DATAGRAM_BYTES: usize = 65_507;

pub(super) const SINK: SinkKind = SinkKind {
    option: Opt::new("udp", Kind::Map(&[CONNECT]), "One UDP datagram for each row. The network may lose datagrams."),
    guarantee: Guarantee::AtLeastOnce,
    payload: Payload::Datagrams(MAX_DATAGRAM_BYTES),
    read: |options| {
        let address = Endpoint::read_connect(options.node.fields(&[CONNECT])?.required(CONNECT)?)?;
        Some(Arc::new(UdpSink { address }))
    },
};

#[derive(PartialEq)]
struct UdpSink {
    address: String,
}

impl SinkConfig for UdpSink {
    fn destination(&self) -> Option<String> {
        Some(format!("udp://{}", self.address))
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(UdpCommitter { address: self.address.clone(), route: None })
    }

    fn probe(&self, _: &dyn AppView, _: &SinkSpec) -> Option<Probe> {
        let route =
            Route::resolve(&self.address).map(|route| format!("it is {}; UDP has no answer to wait for", route.target));
        Some(Probe::new(self.destination()?, route.map_err(Into::into)))
    }
}

struct Route {
    socket: UdpSocket,
    target: SocketAddr,
    resolved_at: Instant,
}

impl Route {
    fn resolve(address: &str) -> io::Result<Self> {
        let target = address.to_socket_addrs()?.next().ok_or_else(no_address)?;
        let any: SocketAddr =
            if target.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
        Ok(Self { socket: UdpSocket::bind(any)?, target, resolved_at: Instant::now() })
    }
}

struct UdpCommitter {
    address: String,
    route: Option<Route>,
}

impl UdpCommitter {
    fn send(&mut self, mut rows: impl BufRead) -> io::Result<()> {
        let fresh = self.route.take().filter(|route| route.resolved_at.elapsed() < RESOLVE_PERIOD);
        let route = self.route.insert(fresh.map_or_else(|| Route::resolve(&self.address), Ok)?);
        while let Some(message) = next_message(&mut rows)? {
            route.socket.send_to(&message, route.target)?;
        }
        Ok(())
    }
}

impl Committer for UdpCommitter {
    fn publish(&mut self, _: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        send_each(files, |rows| self.send(rows)).map_err(classify)
    }

    fn send_now(&mut self, _: &SinkSpec, rows: &[u8]) -> Result<(), DynError> {
        Ok(self.send(rows)?)
    }
}
