//! The options of a sink.

use std::sync::Arc;

use millrace_config::{Kind, Opt};

use super::StreamWriter;
use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind,
    SinkOptions, SinkSpec, Staged,
};
use crate::nats::client::{Broker, read_subject};
use crate::nats::errors::is_outage;
use crate::net::block_on;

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

    fn probe(&self, _: &dyn AppView, _: &SinkSpec) -> Option<Probe> {
        let attempt = async {
            let stream = self.broker.connect().await?.1.stream_by_subject(&self.subject).await?;
            Ok(format!("the stream `{stream}` takes the subject"))
        };
        Some(Probe::new(self.destination()?, block_on(attempt)))
    }

    fn keeps_copies(&self) -> bool {
        true
    }
}

impl Committer for StreamWriter {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        self.send(context, files).map_err(|error| PublishError::new(is_outage(&*error), error))
    }
}
