//! The brokers, with the login to them.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use millrace_config::{Fields, Kind, Node, Opt, all};
use rdkafka::ClientConfig;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::errors::Reports;
use crate::fault::DynError;
use crate::net::tls::{TLS, Tls};
use crate::net::{Address, Secret, TIMEOUT};

const USUAL_PORT: u16 = 9092;
const MAX_TOPIC_BYTES: usize = 249;
/// The first requests for metadata are short, so that a refused connection or login shows at once.
const FIRST_WAIT: Duration = Duration::from_millis(250);

const BROKERS: Opt = Opt::new("brokers", Kind::TEXTS, "The HOST:PORT of a broker, or a list of some.");
const USER: Opt = Opt::new("user", Kind::Text, "The user's name for SASL. It needs a password.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password. Write ${NAME}, or name a file.");
const MECHANISMS: [(&str, &str); 3] =
    [("plain", "PLAIN"), ("scram-sha-256", "SCRAM-SHA-256"), ("scram-sha-512", "SCRAM-SHA-512")];
const MECHANISM: Opt =
    Opt::new("mechanism", Kind::Choice(&MECHANISMS), "The mechanism of SASL.").default("scram-sha-512");

#[derive(Clone, PartialEq)]
pub(super) struct Cluster {
    brokers: Vec<Address>,
    tls: Option<Tls>,
    login: Option<(&'static str, String, Secret)>,
    pub(super) timeout: Duration,
}

pub(super) fn read_topic(node: &Node) -> Option<String> {
    let is_name = |name: &str| {
        (1..=MAX_TOPIC_BYTES).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    if is_name(node.text()?) {
        node.string()
    } else {
        node.refuse("a topic's name has letters, digits, `.`, `_` and `-`", "")
    }
}

impl Cluster {
    pub(super) const OPTIONS: &[Opt] = &[BROKERS, TLS, USER, PASSWORD, MECHANISM, TIMEOUT];

    pub(super) fn read(options: Fields, base: &Path) -> Option<Self> {
        // Kafka's own settings have the list as one text with commas.
        let addresses = |node: &Node| {
            let parsed: Option<Vec<_>> =
                node.text()?.split(',').map(|it| Address::parse(it.trim(), Some(USUAL_PORT))).collect();
            parsed.or_else(|| node.refuse("expected HOST:PORT", "such as broker.example:9092; TLS is the option `tls`"))
        };
        let brokers = options.required(BROKERS).and_then(|list| all(list.one_or_more()?.iter().map(addresses)));
        let tls = Tls::read(options, base);
        let timeout = options.value(TIMEOUT, Node::positive_duration);

        let mechanism = options.value(MECHANISM, |node| node.choice("mechanism", MECHANISMS));
        let login = match options.get(USER).or(options.get(PASSWORD)).or(options.get(MECHANISM)) {
            Some(_) => {
                Some((mechanism?, options.required(USER)?.string()?, Secret::read(options.required(PASSWORD)?, base)?))
            }
            None => None,
        };
        Some(Self { brokers: brokers?.concat(), tls: tls?, login, timeout: timeout? })
    }

    pub(super) fn config(&self) -> Result<ClientConfig, DynError> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", Vec::from_iter(self.brokers.iter().map(Address::to_string)).join(","));
        config
            .set("client.id", "millrace")
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false");
        config.set("socket.keepalive.enable", "true").set("socket.nagle.disable", "true");
        config.set("reconnect.backoff.max.ms", "2000").set("log_level", "0");
        let transport = if self.tls.is_some() { "ssl" } else { "plaintext" };
        config.set("security.protocol", format!("{}{transport}", if self.login.is_some() { "sasl_" } else { "" }));
        if let Some((mechanism, user, password)) = &self.login {
            config
                .set("sasl.mechanism", *mechanism)
                .set("sasl.username", user)
                .set("sasl.password", password.reveal()?);
        }
        if let Some(Tls { roots, certificate, key }) = &self.tls {
            // Our OpenSSL does not know where the system has its certificates.
            config.set("ssl.ca.location", "probe");
            for (name, path) in [("ca", roots), ("certificate", certificate), ("key", key)] {
                let Some(path) = path else { continue };
                std::fs::File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                config.set(format!("ssl.{name}.location"), path.to_string_lossy());
            }
        }
        Ok(config)
    }

    /// How many partitions the topic has, if it exists. `poll` serves the client's reports.
    pub(super) fn partitions(
        &self,
        client: &Client<Reports>,
        topic: &str,
        poll: impl Fn(),
    ) -> Result<Option<usize>, DynError> {
        let began = Instant::now();
        let mut wait = FIRST_WAIT;
        let metadata = loop {
            match client.fetch_metadata(Some(topic), wait) {
                Ok(metadata) => break metadata,
                Err(error) => {
                    poll();
                    if client.context().is_down() || began.elapsed() >= self.timeout {
                        return Err(client.context().explain(error.into()));
                    }
                }
            }
            wait = (wait * 2).min(self.timeout.saturating_sub(began.elapsed())).max(FIRST_WAIT);
        };
        client.context().clear();
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().len())),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(code) => Err(KafkaError::MetadataFetch(code).into()),
        }
    }
}

pub(super) fn no_topic(topic: &str) -> DynError {
    format!("there is no topic `{topic}`").into()
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "kafka://{}", self.brokers[0])
    }
}
