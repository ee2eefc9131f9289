//! Standard input as a source.

use std::io::{self, Read};

use millrace_config::{Kind, Opt};
use millrace_formats::{Continuation, Framer};

use super::{MAX_RECORD, read_max_record};
use crate::api::{Guarantee, InputKind, SourceKind};
use crate::listener::{Channel, ListenerSource, Protocol, READ_BYTES, Reading};

pub(super) const SOURCE: SourceKind = SourceKind {
    option: Opt::new("stdin", Kind::Map(&[MAX_RECORD]), "Standard input."),
    guarantee: Guarantee::AtMostOnce,
    input: InputKind::Stream,
    read: |options| Some(ListenerSource::config(Stdin { max_record: read_max_record(options.own)? })),
};

#[derive(PartialEq)]
struct Stdin {
    max_record: usize,
}

impl Protocol for Stdin {
    fn open(&self, channel: Channel) -> io::Result<Reading> {
        let max_record = self.max_record;
        Ok(Box::new(move || Box::pin(async move { read(&channel, max_record).await })))
    }

    fn is_standard_input(&self) -> bool {
        true
    }
}

async fn read(channel: &Channel, max_record: usize) {
    let mut framer = Framer::new(&channel.source.decoding, max_record);
    let mut bytes = vec![0; READ_BYTES];
    let failure = loop {
        channel.buffer.has_room().await;
        channel.buffer.written().await;
        match io::stdin().read(&mut bytes) {
            Ok(0) => break channel.ingest(&mut framer, &[], Continuation::End).err(),
            Ok(count) => match channel.ingest(&mut framer, &bytes[..count], Continuation::More) {
                Ok(()) => {}
                Err(why) => break Some(why),
            },
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => break channel.ingest(&mut framer, &[], Continuation::Break).err().or(Some(error.into())),
        }
    };
    tracing::info!("standard input has ended");
    channel.buffer.end(failure.map(|why| format!("standard input cannot be read to its end: {why}")));
}
