//! Receives messages, and accepts each after its commit. A broker delivers again what was not accepted, and the source
//! recognises that by a hash that has committed with the unit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_config::{Kind, Opt};
use millrace_formats::{Field, Framed};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::broker::Broker;
use super::link::{Link, Links};
use super::message::{self, PARTS, Part, Received};
use crate::api::{
    AppView, Capabilities, Guarantee, InputKind, Probe, SourceConfig, SourceContext, SourceKind, SourceOptions,
    SourceSpec,
};
use crate::fault::{DynError, Fault};
use crate::net::{block_on, cannot};
use crate::queue::{Acknowledgements, Batch, MetadataField, Recent, acknowledging, read_fields};
use crate::streaming::{self, MAX_FETCHED_UNITS, SourceReader, UnitEnd};

/// With the units in flight, it stays well below the number of messages that are remembered.
const MAX_PREFETCH: usize = 50_000;
/// AMQP does not tell whether a queue is empty. Under `--once` it counts as empty after this time without a message.
const QUIET: Duration = Duration::from_secs(2);

const WAYS: [(&str, KnownBy); 3] = [("id", KnownBy::Id), ("content", KnownBy::Content), ("nothing", KnownBy::Nothing)];
const KNOWN_BY: Opt =
    Opt::new("known_by", Kind::Choice(&WAYS), "How a message that comes again is recognised.").default("id");
const PREFETCH: Opt =
    Opt::new("prefetch", Kind::Number, "How many messages the broker may send ahead.").default("10000");

pub(super) const SOURCE: SourceKind = SourceKind {
    option: Opt::new(
        "amqp",
        Kind::Joined(|| [Broker::OPTIONS, &[KNOWN_BY, PREFETCH, InputKind::FIELDS]].concat()),
        "Messages from a broker that speaks AMQP 1.0.",
    ),
    guarantee: Guarantee::ExactlyOnce,
    input: InputKind::Messages,
    read: |options| Some(Arc::new(Subscription::read(options)?)),
};

#[derive(Clone, Copy)]
enum KnownBy {
    /// Together with the content, because senders use ids again.
    Id,
    Content,
    Nothing,
}

struct Subscription {
    broker: Broker,
    known_by: KnownBy,
    prefetch: usize,
    fields: Vec<MetadataField<Part>>,
}

impl Subscription {
    fn read(SourceOptions { own, base, .. }: SourceOptions) -> Option<Self> {
        let broker = Broker::read(own, base);

        let known_by = own.value(KNOWN_BY, |node| node.choice("way", WAYS));
        let prefetch = own.value(PREFETCH, |node| node.count(2..=MAX_PREFETCH));
        let fields = read_fields(own, &PARTS, Part::Header);
        Some(Self { broker: broker?, known_by: known_by?, prefetch: prefetch?, fields: fields? })
    }
}

impl SourceConfig for Subscription {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_client: true, ..Capabilities::default() }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(run(self, context))
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        Some(MAX_FETCHED_UNITS)
    }

    fn metadata(&self) -> Vec<Field> {
        self.fields.iter().map(|it| it.field.clone()).collect()
    }

    fn exclusive(&self) -> Option<String> {
        Some(format!("the address `{}`", self.broker.address))
    }

    fn probe(&self, _: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        let attempt = async {
            Link::attach(self.broker.clone(), "millrace-check".into(), 0).await?.close().await;
            Ok("it can be read")
        };
        vec![Probe::new(&self.broker, block_on(attempt))]
    }
}

struct Messages<'a> {
    options: &'a Subscription,
    link: &'a Link,
    /// What the link had received before the app's last restart.
    earlier: VecDeque<Arc<Received>>,
    batch: Batch<'a>,
    recent: Recent,
    acks: Acknowledgements<()>,
    is_endless: bool,
}

impl Messages<'_> {
    async fn next_message(&mut self) -> Result<Arc<Received>, DynError> {
        if let Some(message) = self.earlier.pop_front() { Ok(message) } else { self.link.receive().await }
    }

    fn take(&mut self, message: &Received) -> Result<(), DynError> {
        let content = message::content(message);
        let bytes = content.as_deref().unwrap_or_else(|shown| shown.as_bytes());
        let is_new = match (self.options.known_by, message::id(message)) {
            (KnownBy::Id, Some(id)) => self.recent.insert(xxh3_128_with_seed(bytes, xxh3_64(&id))),
            (KnownBy::Id, None) => {
                return Err(
                    "a message has no id, so after a crash it could count twice. Let its sender set one; or say \
                            `known_by: content` if no two messages are alike, or `known_by: nothing` to accept repeats"
                        .into(),
                );
            }
            (KnownBy::Content, _) => self.recent.insert(xxh3_128_with_seed(bytes, 0)),
            (KnownBy::Nothing, _) => true,
        };
        if is_new {
            message::set_metadata(message, &self.options.fields, &mut self.batch.metadata);
            match content {
                Ok(_) => self.batch.add(bytes),
                Err(_) => self.batch.refuse(bytes, "the message's body is neither bytes nor text".into()),
            }
        }
        self.acks.add((), is_new || self.acks.in_open_unit() > 0);
        Ok(())
    }

    async fn receive(&mut self) -> Result<Option<Vec<Arc<Framed>>>, DynError> {
        let before = self.acks.in_open_unit();
        while self.acks.in_open_unit() == before {
            // While messages wait for their commit, the broker may hold back further ones.
            let is_idle = self.acks.waiting() == self.acks.in_open_unit();
            match tokio::time::timeout(QUIET, self.next_message()).await {
                Ok(received) => self.take(&*received?)?,
                Err(_) if !self.is_endless && is_idle => return Ok(None),
                Err(_) => {}
            }
        }
        while !self.batch.is_full()
            && !self.is_full()
            && let Some(received) = tokio::task::unconstrained(self.next_message()).now_or_never()
        {
            self.take(&*received?)?;
        }
        Ok(Some(self.batch.take()))
    }
}

impl SourceReader for Messages<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        self.receive().await.map_err(|error| cannot("read", &self.options.broker, &error))
    }

    /// The broker gets new credit when half of it has been accepted.
    fn is_full(&self) -> bool {
        self.acks.in_open_unit() >= self.options.prefetch / 2
    }

    fn close(&mut self) -> UnitEnd {
        UnitEnd { state_changes: self.recent.close(), committed: Box::new(self.acks.close()) }
    }
}

async fn run(options: &Subscription, context: SourceContext<'_>) -> Result<(), Fault> {
    let recent = Recent::load(context.store, &format!("amqp {}", options.broker.address))?;
    let request = context.engine.begin_request();
    let name = format!("millrace-{}-{}", context.app.name(), context.source.name);
    let link = context.resources.of_app::<Links>().open(&options.broker, name, options.prefetch).await;
    let link = &*link.map_err(|error| cannot("read", &options.broker, &error))?;
    drop(request);
    let (acks, mut due) = Acknowledgements::new();
    let batch = Batch::new(&context.source.decoding);
    let mut messages =
        Messages { options, link, earlier: link.unaccepted(), batch, recent, acks, is_endless: context.is_endless };
    let answering = async move {
        while let Some(messages) = due.next().await {
            for () in messages {
                link.accept_oldest().await;
            }
        }
    };
    acknowledging(async move { streaming::cut_into_units(&mut messages, context, false).await }, answering).await?;
    link.close().await;
    Ok(())
}
