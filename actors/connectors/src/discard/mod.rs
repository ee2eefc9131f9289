//! A sink that counts its rows, and writes nothing.

use std::sync::Arc;

use millrace_config::{Kind, Opt};

use crate::api::{
    Committer, Connector, Guarantee, Payload, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind, Staged,
};

pub(crate) const CONNECTOR: Connector = Connector {
    sink: Some(SinkKind {
        option: Opt::new("discard", Kind::Flag, "Count the rows, and write nothing.").default("false"),
        guarantee: Guarantee::AtMostOnce,
        payload: Payload::Nothing,
        read: |_| Some(Arc::new(Discard)),
    }),
    ..Connector::NONE
};

#[derive(PartialEq)]
struct Discard;

impl SinkConfig for Discard {
    fn destination(&self) -> Option<String> {
        None
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Self)
    }
}

impl Committer for Discard {
    fn publish(&mut self, _: SinkContext, _: &mut [Staged]) -> Result<(), PublishError> {
        Ok(())
    }
}
