//! Sends durable messages, and waits until the broker has accepted them. A repeated message has the same id.

use std::sync::Arc;

use fe2o3_amqp::Sender;
use fe2o3_amqp::link::SendError;
use fe2o3_amqp::types::messaging::{
    AmqpValue, ApplicationProperties, Body, Data, Header, Message, Outcome, Properties, Target,
};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};
use futures_util::FutureExt;
use millrace_checkpoint::fail_point;
use millrace_config::{Kind, Opt};
use millrace_formats::{OutputFormat, Schema};

use super::broker::{Broker, Channel, explain};
use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind,
    SinkOptions, SinkSpec, Staged,
};
use crate::fault::DynError;
use crate::net::{block_on, is_unreachable, outage, within};
use crate::queue::{self, Columns, HEADERS, next_row};

/// How many messages are sent before their outcomes are awaited. So many may be repeated after a crash.
const WINDOW: usize = 1000;
/// Room for the id, the names of headers, and their framing.
const ENVELOPE_BYTES: u64 = 1024;

const SUBJECT: Opt = Opt::new("subject", Kind::Text, "The column with each message's subject.");
const HAS_TEXT: [(&str, bool); 2] = [("bytes", false), ("text", true)];
const BODY: Opt =
    Opt::new("body", Kind::Choice(&HAS_TEXT), "Whether JMS shows a BytesMessage or a TextMessage.").default("bytes");

fn options() -> Vec<Opt> {
    [Broker::OPTIONS, &[SUBJECT, HEADERS, BODY]].concat()
}

pub(super) const SINK: SinkKind = SinkKind {
    option: Opt::new("amqp", Kind::Joined(options), "One message for each row, to a broker that speaks AMQP 1.0."),
    guarantee: Guarantee::AtLeastOnce,
    payload: Payload::Messages,
    read: |SinkOptions { node, sink, base }| {
        let options = node.fields(&options())?;
        let columns = Columns::read(options, SUBJECT, &sink.schema);
        let has_text = options.value(BODY, |node| node.choice("body", HAS_TEXT));
        Some(Arc::new(Queue { broker: Broker::read(options, base)?, columns: columns?, has_text: has_text? }))
    },
};

#[derive(Clone, PartialEq)]
struct Queue {
    broker: Broker,
    columns: Columns,
    has_text: bool,
}

struct Writer {
    queue: Queue,
    link: Option<(Sender, Channel)>,
}

impl SinkConfig for Queue {
    fn destination(&self) -> Option<String> {
        Some(self.broker.to_string())
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Writer { queue: self.clone(), link: None })
    }

    fn metadata_columns(&self) -> &[usize] {
        &self.columns.positions
    }

    fn unfit_format(&self, format: &OutputFormat, _: &Schema) -> Option<&'static str> {
        (self.has_text && !format.has_lines()).then_some("`body: text` needs a format of text")
    }

    fn probe(&self, _: &dyn AppView, _: &SinkSpec) -> Option<Probe> {
        let attempt = async {
            self.attach("millrace-check".into()).await?.1.close().await;
            Ok("it takes messages")
        };
        Some(Probe::new(&self.broker, block_on(attempt)))
    }
}

fn lost(error: SendError) -> DynError {
    outage(explain(error)).into()
}

impl Queue {
    async fn attach(&self, name: String) -> Result<(Sender, Channel), DynError> {
        let mut channel = self.broker.connect().await?;
        let mut target = Target::builder().address(&self.broker.address).build();
        target.capabilities = self.broker.capabilities().map(Into::into);
        let link = Sender::builder().name(name).target(target).verify_incoming_target(false);
        let sender =
            within(self.broker.timeout, link.attach(&mut channel.session).map(|it| it.map_err(explain))).await?;
        Ok((sender, channel))
    }

    fn message(
        &self,
        id: String,
        queue::Message { key, headers, content }: queue::Message,
    ) -> Result<Message<Body<Value>>, String> {
        let value = |bytes| {
            String::from_utf8(bytes)
                .map_or_else(|bytes| SimpleValue::Binary(bytes.into_bytes().into()), SimpleValue::String)
        };
        let headers = headers.into_iter().map(|(name, bytes)| (name.to_owned(), value(bytes)));
        let headers = ApplicationProperties(headers.collect());
        let subject = key.map(String::from_utf8).transpose().map_err(|_| "the subject is not text")?;
        let body = match self.has_text {
            true => Body::Value(AmqpValue(str::from_utf8(content).map_err(|_| "the row is not UTF-8 text")?.into())),
            false => Body::Data(vec![Data(content.to_vec().into())].into()),
        };
        Ok(Message {
            header: Some(Header { durable: true, ..Header::default() }),
            delivery_annotations: None,
            message_annotations: None,
            properties: Some(Properties { message_id: Some(id.into()), subject, ..Properties::default() }),
            application_properties: (!headers.is_empty()).then_some(headers),
            body,
            footer: None,
        })
    }

    async fn send(&self, sender: &mut Sender, context: SinkContext<'_>, staged: &mut Staged) -> Result<(), DynError> {
        let SinkContext { state, sink, store, .. } = context;
        let timeout = self.broker.timeout;
        let delivered = staged.delivered();
        if delivered == u64::MAX {
            return Ok(());
        }
        let mut has_refused = false;
        let max_bytes = sender.max_message_size().unwrap_or(u64::MAX);
        let mut file = staged.open()?;
        let mut rows = 0;
        loop {
            let mut window = Vec::new();
            while window.len() < WINDOW
                && let Some(row) = next_row(&mut file, sink)?
            {
                rows += 1;
                let id = format!("{state}.{}.{}.{}.{rows}", sink.name, staged.unit, staged.output.part);
                let fits = |message| match row.len() as u64 + ENVELOPE_BYTES > max_bytes {
                    true => Err(format!("the message is past the broker's limit of {max_bytes} bytes")),
                    false => Ok(message),
                };
                match self.message(id, self.columns.message(&row, sink)?).and_then(fits) {
                    _ if rows <= delivered => {}
                    Err(why) => {
                        has_refused = true;
                        staged.refuse(&row, &why)?;
                    }
                    Ok(message) => {
                        window.push(within(timeout, sender.send_batchable(message).map(|it| it.map_err(lost))).await?)
                    }
                }
            }
            if window.is_empty() {
                staged.sync_refusals(store)?;
                return Ok(staged.record_delivered(u64::MAX)?);
            }
            fail_point("amqp.before", "");
            for outcome in window {
                match within(timeout, outcome.map(|it| it.map_err(lost))).await? {
                    Outcome::Accepted(_) => {}
                    // A queue that is full rejects too, so the row is not at fault.
                    Outcome::Rejected(rejected) => {
                        let why = rejected.error.map_or("its queue may be full".to_owned(), explain);
                        return Err(outage(format!("the broker rejects a message: {why}")).into());
                    }
                    _ => return Err("the broker has no queue to route a message to".into()),
                }
            }
            fail_point("amqp.after", "");
            // The next attempt must find a refused row again, or send it if the broker's limit has risen.
            if !has_refused {
                staged.record_delivered(rows)?;
            }
        }
    }
}

impl Committer for Writer {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        let kept = self.link.take().filter(|(_, channel)| !channel.session.is_ended());
        let sending = async {
            let (mut sender, channel) = match kept {
                Some(link) => link,
                None => self.queue.attach(format!("millrace-{}-{}", context.app.name(), context.sink.name)).await?,
            };
            for staged in files {
                self.queue.send(&mut sender, context, staged).await?;
            }
            Ok((sender, channel))
        };
        self.link = Some(block_on(sending).map_err(|error| PublishError::new(is_unreachable(&*error), error))?);
        Ok(())
    }
}
