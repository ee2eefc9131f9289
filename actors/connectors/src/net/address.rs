//! Where a socket listens, or what it connects to.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt};
use rustix::net::sockopt;
use tokio::net::TcpStream;

use super::{CONNECT_TIMEOUT, io_within};

const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(60);
const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(10);

pub(crate) const LISTEN: Opt =
    Opt::new("listen", Kind::Text, "A port to listen on at 127.0.0.1, or an IP address with a port.");
pub(crate) const CONNECT: Opt = Opt::new("connect", Kind::Text, "The HOST:PORT to connect to.");

#[derive(Clone, PartialEq)]
pub(crate) enum Endpoint {
    Listen(SocketAddr),
    /// `HOST:PORT`. The host name is resolved for each connection.
    Connect(String),
}

impl Endpoint {
    pub(crate) fn read(options: Fields) -> Option<Self> {
        match (options.get(LISTEN), options.get(CONNECT)) {
            (Some(listen), None) => Self::read_listen(listen).map(Self::Listen),
            (None, Some(connect)) => Self::read_connect(connect).map(Self::Connect),
            (Some(_), Some(connect)) => connect.refuse("a socket has `listen` or `connect`, not both", ""),
            (None, None) => options.missing("`listen` or `connect`"),
        }
    }

    pub(crate) fn read_listen(node: &Node) -> Option<SocketAddr> {
        let text = node.text()?;
        let on_loopback = text.strip_prefix("localhost:").unwrap_or(text).parse().ok();
        on_loopback.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or(text.parse().ok()).or_else(|| {
            node.refuse("expected a port, or an IP address with one", "such as 9000, '0.0.0.0:9000' or '[::]:9000'")
        })
    }

    pub(crate) fn read_connect(node: &Node) -> Option<String> {
        match Address::parse(node.text()?, None) {
            Some(_) => node.string(),
            None => node.refuse("expected HOST:PORT", "such as 'switch.example:9000' or '[::1]:9000'"),
        }
    }
}

/// A host and its port. The host name is resolved for each connection.
#[derive(Clone, PartialEq)]
pub(crate) struct Address {
    /// An IPv6 address has its brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    pub(crate) fn parse(text: &str, usual_port: Option<u16>) -> Option<Self> {
        let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => address.split('%').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok()),
            None => !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)),
        };
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()?),
            _ => (text, usual_port?),
        };
        (is_host(host) && port > 0).then(|| Self { host: host.to_owned(), port })
    }

    pub(crate) fn read(node: &Node, usual_port: u16) -> Option<Self> {
        Self::parse(node.text()?, Some(usual_port))
            .or_else(|| node.refuse("expected HOST or HOST:PORT", "such as switch.example, or '[::1]:2222'"))
    }

    /// Without the brackets of an IPv6 address.
    pub(crate) fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Opens a connection that notices a vanished peer, and does not delay small requests.
pub(crate) async fn connect(address: String) -> std::io::Result<TcpStream> {
    let stream = io_within(CONNECT_TIMEOUT, TcpStream::connect(address)).await?;
    stream.set_nodelay(true)?;
    keep_alive(&stream).map(|()| stream)
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Listen(address) => address.fmt(f),
            Self::Connect(address) => address.fmt(f),
        }
    }
}

pub fn read_http_url(node: &Node) -> Option<String> {
    let is_plain = |uri: ureq::http::Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            // Whatever follows the host must be a port.
            && uri.authority().is_some_and(|at| !at.as_str().contains('@') && (at.host() == at.as_str() || at.port().is_some()))
    };
    match node.text()?.parse().is_ok_and(is_plain) {
        true => node.string(),
        false => node.refuse("expected one http://HOST:PORT or https://HOST, without a user", ""),
    }
}

/// Turns on TCP keep-alive, so that a peer which has vanished causes an error within a few minutes.
pub(crate) fn keep_alive(socket: impl AsFd) -> std::io::Result<()> {
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEP_ALIVE_AFTER)?;
    Ok(sockopt::set_tcp_keepintvl(&socket, KEEP_ALIVE_PERIOD)?)
}
