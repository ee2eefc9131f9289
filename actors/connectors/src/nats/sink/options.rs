//! The options of a sink, and which of its errors are outages.

use crate::api::PublishError;
use std::sync::Arc;

use millrace_config::{Kind, Opt};

use super::StreamWriter;
use crate::api::{Committer, Guarantee, Payload, ShutdownTime, SinkConfig, SinkContext, SinkKind, SinkOptions, Staged};
use crate::fault::DynError;
use crate::nats::client::{Broker, read_subject};
use crate::net::is_unreachable;

const SUBJECT: Opt = Opt::new("subject", Kind::Text, "The subject to publish to. A JetStream stream must take it.");

fn options() -> Vec<Opt> {
    [Broker::OPTIONS, &[SUBJECT]].concat()
}

pub(crate) const SINK: SinkKind = SinkKind {
    option: Opt::new("nats", Kind::Joined(options), "One JetStream message for each row."),
    guarantee: Guarantee::ExactlyOnce,
    payload: Payload::Messages,
    read: |SinkOptions { node, base, .. }| {
        let options = node.fields(&options())?;
        let subject = options.required(SUBJECT).and_then(|subject| read_subject(subject, false));
        Some(Arc::new(SubjectSink { broker: Broker::read(options, base)?, subject: subject? }))
    },
};

#[derive(PartialEq)]
struct SubjectSink {
    broker: Broker,
    subject: String,
}

impl SinkConfig for SubjectSink {
    fn destination(&self) -> Option<String> {
        Some(format!("`{}` on {}", self.subject, self.broker))
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(StreamWriter::new(self.broker.clone(), self.subject.clone()))
    }

    fn keeps_copies(&self) -> bool {
        true
    }
}

fn is_outage(error: &DynError) -> bool {
    use async_nats::jetstream::context::{self, PublishErrorKind, RequestError, RequestErrorKind};
    use async_nats::{ConnectError, ConnectErrorKind};
    if let Some(error) = error.downcast_ref::<ConnectError>() {
        matches!(error.kind(), ConnectErrorKind::Dns | ConnectErrorKind::TimedOut | ConnectErrorKind::Io)
    } else if let Some(error) = error.downcast_ref::<context::PublishError>() {
        matches!(error.kind(), PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe)
    } else if let Some(error) = error.downcast_ref::<RequestError>() {
        matches!(error.kind(), RequestErrorKind::TimedOut | RequestErrorKind::NoResponders)
    } else {
        is_unreachable(&**error)
    }
}

impl Committer for StreamWriter {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        self.send(context, files).map_err(|error| PublishError::new(is_outage(&error), error))
    }
}
