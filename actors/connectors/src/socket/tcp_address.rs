//! Where a TCP source or sink listens or connects, and whether it uses TLS.

use std::fmt;
use std::io;
use std::net::TcpListener;
use std::path::Path;

use millrace_config::Fields;
use rustls::{ClientConnection, Connection, ServerConnection};

use super::outgoing::Outgoing;
use crate::api::Probe;
use crate::fault::DynError;
use crate::net::tls::{TLS, Tls, server_name};
use crate::net::{Endpoint, probe_listening};

#[derive(Clone, PartialEq)]
pub(super) struct TcpAddress {
    pub(super) endpoint: Endpoint,
    pub(super) tls: Option<Tls>,
}

pub(super) fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

impl TcpAddress {
    pub(super) fn read(options: Fields, base: &Path) -> Option<Self> {
        let tls = Tls::read(options, base);
        match (Endpoint::read(options)?, tls?) {
            (Endpoint::Listen(_), Some(Tls { certificate: None, .. })) => {
                options.get(TLS)?.refuse("with `listen`, `tls` needs a `certificate` and a `key`", "")
            }
            (endpoint, tls) => Some(Self { endpoint, tls }),
        }
    }

    /// Our side of a new connection, if it has TLS.
    pub(super) fn session(&self) -> io::Result<Option<Connection>> {
        let session = |tls: &Tls| -> Result<Connection, DynError> {
            Ok(match &self.endpoint {
                Endpoint::Listen(_) => ServerConnection::new(tls.server()?)?.into(),
                Endpoint::Connect(address) => {
                    ClientConnection::new(tls.client()?, server_name(host_of(address))?)?.into()
                }
            })
        };
        self.tls.as_ref().map(session).transpose().map_err(io::Error::other)
    }

    pub(super) fn probe(&self) -> Probe {
        let attempt = || match (&self.endpoint, self.session()?) {
            (Endpoint::Listen(address), _) => probe_listening(TcpListener::bind(address)),
            (Endpoint::Connect(address), session) => {
                Outgoing::connect(address, session)?.finish()?;
                Ok("it takes a connection")
            }
        };
        Probe::new(self, attempt())
    }
}

impl fmt::Display for TcpAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "tcp://{}", self.endpoint)
    }
}
