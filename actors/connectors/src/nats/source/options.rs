//! The options of a source.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_config::{Fields, Kind, Node, Opt};

use crate::api::{
    AppView, Capabilities, Guarantee, InputKind, Probe, SourceConfig, SourceContext, SourceKind, SourceSpec,
};
use crate::fault::Fault;
use crate::nats::client::{Broker, read_subject};
use crate::net::block_on;
use crate::streaming::MAX_FETCHED_UNITS;

const STREAM: Opt = Opt::new("stream", Kind::Text, "The JetStream stream to read. It must exist.");
const SUBJECT: Opt = Opt::new("subject", Kind::Text, "Read only the messages of this subject. It may have wildcards.");
const CONSUMER: Opt =
    Opt::new("consumer", Kind::Text, "The name of the durable consumer. By default it is millrace-<app>.");
const ACK_WAIT: Opt =
    Opt::new("ack_wait", Kind::Duration, "How long the server waits for an acknowledgement before it delivers again.")
        .default("30s");

pub(crate) const SOURCE: SourceKind = SourceKind {
    option: Opt::new(
        "nats",
        Kind::Joined(|| [Broker::OPTIONS, &[STREAM, SUBJECT, CONSUMER, ACK_WAIT]].concat()),
        "Messages from a JetStream stream.",
    ),
    guarantee: Guarantee::ExactlyOnce,
    input: InputKind::Messages,
    read: |options| Some(Arc::new(read_subscription(options.own, options.base)?)),
};

pub(crate) struct Subscription {
    pub(crate) broker: Broker,
    pub(crate) stream: String,
    pub(crate) subject: Option<String>,
    /// By default the consumer is named after the app.
    pub(crate) consumer: Option<String>,
    pub(crate) ack_wait: Duration,
}

fn read_subscription(options: Fields, base: &Path) -> Option<Subscription> {
    let name = |node: &Node| node.name().map(str::to_owned);
    let broker = Broker::read(options, base);
    let stream = options.required(STREAM).and_then(name);
    let subject = options.optional(SUBJECT, |node| read_subject(node, true));
    let consumer = options.optional(CONSUMER, name);
    let ack_wait = options.value(ACK_WAIT, Node::positive_duration);
    Some(Subscription { broker: broker?, stream: stream?, subject: subject?, consumer: consumer?, ack_wait: ack_wait? })
}

impl SourceConfig for Subscription {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_client: true, ..Capabilities::default() }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(super::run(self, context))
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        Some(MAX_FETCHED_UNITS)
    }

    fn probe(&self, _: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        let attempt = async {
            let stream = self.broker.connect().await?.1.get_stream(&self.stream).await?;
            Ok(format!("the stream `{}` has {} messages", self.stream, stream.cached_info().state.messages))
        };
        vec![Probe::new(&self.broker, block_on(attempt))]
    }

    fn exclusive(&self) -> Option<String> {
        Some(format!("`{}` through the `consumer` {}", self.stream, self.consumer.as_deref().unwrap_or("of the app")))
    }
}
