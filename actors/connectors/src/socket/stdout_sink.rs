//! Standard output as a sink.

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use millrace_config::{Kind, Opt};

use super::sending::send_each;
use crate::api::{
    Committer, Guarantee, Payload, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind, SinkSpec, Staged,
};
use crate::fault::DynError;

pub(super) const SINK: SinkKind = SinkKind {
    option: Opt::new("stdout", Kind::Map(&[]), "Standard output."),
    guarantee: Guarantee::AtLeastOnce,
    payload: Payload::Stream,
    read: |options| {
        options.node.fields(&[])?;
        Some(Arc::new(StdoutSink))
    },
};

#[derive(PartialEq)]
struct StdoutSink;

impl SinkConfig for StdoutSink {
    fn destination(&self) -> Option<String> {
        Some("standard output".into())
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(StdoutCommitter { has_written_preamble: false })
    }

    fn can_be_sharded(&self) -> bool {
        false
    }

    fn writes_standard_output(&self) -> bool {
        true
    }
}

struct StdoutCommitter {
    has_written_preamble: bool,
}

impl StdoutCommitter {
    fn send(&mut self, sink: &SinkSpec, mut rows: impl BufRead) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if !std::mem::replace(&mut self.has_written_preamble, true) {
            out.write_all(&sink.format.preamble(&sink.schema))?;
        }
        io::copy(&mut rows, &mut out)?;
        out.flush()
    }
}

impl Committer for StdoutCommitter {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        // No error is an outage, because a reader that has closed the pipe cannot come back.
        send_each(files, |rows| self.send(context.sink, rows)).map_err(|error| PublishError::Refused(error.into()))
    }

    fn send_now(&mut self, sink: &SinkSpec, rows: &[u8]) -> Result<(), DynError> {
        Ok(self.send(sink, rows)?)
    }
}
