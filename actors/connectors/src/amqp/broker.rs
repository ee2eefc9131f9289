//! A broker with the login to it, and one of its addresses.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use fe2o3_amqp::connection::{ConnectionHandle, OpenError};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::primitives::Symbol;
use fe2o3_amqp::{Connection, Session};
use millrace_config::{Fields, Kind, Node, Opt};
use tokio_rustls::TlsConnector;

use crate::fault::DynError;
use crate::net::tls::{TLS, Tls, server_name};
use crate::net::{Address, Secret, TIMEOUT, connect, outage, within};

/// The broker must send something within this time, or the connection counts as lost.
const IDLE_MILLISECONDS: u32 = 60_000;
const MAX_FRAME_BYTES: u32 = 1 << 20;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

const URL: Opt = Opt::new("url", Kind::Text, "The broker: amqp://HOST:PORT, or amqps://HOST:PORT for TLS.");
const ADDRESS: Opt =
    Opt::new("address", Kind::Text, "The queue or topic, as the broker names it, such as /queues/calls.");
const USER: Opt = Opt::new("user", Kind::Text, "The user's name. It needs a password.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password. Write ${NAME}, or name a file.");
const VIRTUAL_HOST: Opt =
    Opt::new("virtual_host", Kind::Text, "The host's name to ask for. RabbitMQ reads vhost:NAME.");
const CAPABILITY: Opt =
    Opt::new("capability", Kind::Text, "What the address is, such as queue, for a broker that asks.");

#[derive(Clone, PartialEq)]
pub(super) struct Broker {
    server: Address,
    tls: Option<Tls>,
    login: Option<(String, Secret)>,
    virtual_host: Option<String>,
    capability: Option<String>,
    pub(super) address: String,
    pub(super) timeout: Duration,
}

pub(super) struct Channel {
    pub(super) session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
}

fn read_url(node: &Node) -> Option<(Address, bool)> {
    let parse = |text: &str| match text.trim_end_matches('/').split_once("://")? {
        ("amqp", server) => Some((Address::parse(server, Some(5672))?, false)),
        ("amqps", server) => Some((Address::parse(server, Some(5671))?, true)),
        _ => None,
    };
    parse(node.text()?).or_else(|| {
        node.refuse("expected amqp://HOST:PORT or amqps://HOST:PORT", "a login goes in `user` and `password`")
    })
}

/// The library wraps the broker's own words in its types' names.
pub(super) fn explain(error: impl fmt::Debug + fmt::Display) -> String {
    let whole = format!("{error:?}");
    let described = whole.split_once("description: Some(\"").and_then(|(_, rest)| rest.split_once("\"), info"));
    described
        .map_or_else(|| error.to_string(), |(description, _)| description.replace("\\\"", "\"").replace("\\'", "'"))
}

impl Broker {
    pub(super) const OPTIONS: &[Opt] = &[URL, ADDRESS, USER, PASSWORD, TLS, VIRTUAL_HOST, CAPABILITY, TIMEOUT];

    pub(super) fn read(options: Fields, base: &Path) -> Option<Self> {
        let address = options.required(ADDRESS).and_then(Node::string);
        let [virtual_host, capability] = [VIRTUAL_HOST, CAPABILITY].map(|name| options.optional(name, Node::string));
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        let (server, is_secure) = options.required(URL).and_then(read_url)?;
        let tls = Tls::read_for_scheme(options, base, is_secure);
        let login = match options.get(USER).or(options.get(PASSWORD)) {
            Some(_) => Some((options.required(USER)?.string()?, Secret::read(options.required(PASSWORD)?, base)?)),
            None => None,
        };
        Some(Self {
            server,
            tls: tls?,
            login,
            virtual_host: virtual_host?,
            capability: capability?,
            address: address?,
            timeout: timeout?,
        })
    }

    pub(super) fn capabilities(&self) -> Option<Vec<Symbol>> {
        self.capability.as_deref().map(|capability| vec![capability.into()])
    }

    async fn open(&self) -> Result<Channel, DynError> {
        let profile = match &self.login {
            Some((user, password)) => SaslProfile::Plain { username: user.clone(), password: password.reveal()? },
            None => SaslProfile::Anonymous,
        };
        let builder = Connection::builder().container_id(format!("millrace-{:016x}", fastrand::u64(..)));
        let builder = builder.hostname(self.virtual_host.as_deref().unwrap_or(self.server.bare_host()));
        let builder = builder.sasl_profile(profile).idle_time_out(IDLE_MILLISECONDS).max_frame_size(MAX_FRAME_BYTES);
        let stream = connect(self.server.to_string()).await?;
        let opened = match &self.tls {
            Some(tls) => {
                let secured =
                    TlsConnector::from(tls.client()?).connect(server_name(&self.server.host)?, stream).await?;
                builder.open_with_stream(secured).await
            }
            None => builder.open_with_stream(stream).await,
        };
        let mut connection = opened.map_err(|error| -> DynError {
            match error {
                OpenError::Io(error) => error.into(),
                OpenError::SaslError { .. } => "the broker refuses the login".into(),
                OpenError::ProtocolHeaderMismatch(_) => "this port does not speak AMQP 1.0, or needs amqps://".into(),
                OpenError::RemoteClosed | OpenError::TransportError(_) => outage(explain(error)).into(),
                other => explain(other).into(),
            }
        })?;
        let session = Session::begin(&mut connection).await.map_err(|error| outage(explain(error)))?;
        Ok(Channel { session, connection })
    }

    /// The connection is served by tasks of the runtime that calls this.
    pub(super) async fn connect(&self) -> Result<Channel, DynError> {
        within(self.timeout, self.open()).await
    }
}

impl Channel {
    /// The broker has got all that was sent before.
    pub(super) async fn close(mut self) {
        let closing = async {
            let _ = self.session.end().await;
            let _ = self.connection.close().await;
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` on amqp{}://{}", self.address, if self.tls.is_some() { "s" } else { "" }, self.server)
    }
}
