//! Publishes each unit as an Arrow file in the stream's directory, and tells the importers.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use millrace_config::{Kind, Node, Opt};

use super::layout;
use super::stream::Streams;
use crate::api::{
    AppContext, Attempt, BufferStatus, Committer, Guarantee, Payload, PublishError, Resources, ShutdownTime,
    SinkConfig, SinkContext, SinkKind, SinkSpec, Staged,
};
use crate::fault::Fault;
use crate::publishing::local;

const MAX_BUFFER_BYTES: usize = 1 << 50;

/// The flag says whether a full buffer drops its oldest units.
const WHEN_FULL_CHOICES: [(&str, bool); 2] = [("wait", false), ("drop", true)];

const STREAM: Opt = Opt::new("stream", Kind::Text, "The name under which other apps import the rows.");
const BUFFER: Opt =
    Opt::new("buffer", Kind::Size, "How much may wait on disk for the slowest importer.").default("1GiB");
const WHEN_FULL: Opt = Opt::new(
    "when_full",
    Kind::Choice(&WHEN_FULL_CHOICES),
    "Whether this app waits for a full buffer, or drops the oldest units.",
)
.default("wait");
const OPTIONS: &[Opt] = &[STREAM, BUFFER, WHEN_FULL];

pub(super) const SINK: SinkKind = SinkKind {
    option: Opt::new("export", Kind::Map(OPTIONS), "A stream that other apps of this server can import."),
    guarantee: Guarantee::ExactlyOnce,
    payload: Payload::ArrowFiles,
    read: |options| Some(Arc::new(Export::read(options.node)?)),
};

#[derive(Clone, PartialEq)]
pub(super) struct Export {
    stream: String,
    pub(super) buffer: u64,
    /// Whether a full buffer loses its oldest units. Otherwise the exporter waits.
    pub(super) drops: bool,
}

impl Export {
    fn read(node: &Node) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let stream = options.required(STREAM).and_then(Node::name);
        let buffer = options.value(BUFFER, |size| size.size(1..=MAX_BUFFER_BYTES));
        let drops = options.value(WHEN_FULL, |node| node.choice("choice", WHEN_FULL_CHOICES));
        Some(Self { stream: stream?.to_owned(), buffer: buffer? as u64, drops: drops? })
    }

    fn announce(&self, context: SinkContext, files: &[Staged]) -> Result<(), Fault> {
        local::rename_into_place(context.app, files, context.attempt)?;
        let stream = Streams::get(context.resources, &self.stream)?;
        match context.attempt {
            Attempt::First => stream.add(self, files.iter().map(|staged| staged.unit)),
            Attempt::Repeated => stream.add(self, stream.list()?.into_iter()),
        }
    }
}

impl SinkConfig for Export {
    fn destination(&self) -> Option<String> {
        Some(format!("the stream `{}`", self.stream))
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(self.clone())
    }

    fn directory(&self, output: &str) -> Option<String> {
        Some(layout::export(output, &self.stream))
    }

    fn exported_stream(&self) -> Option<&str> {
        Some(&self.stream)
    }

    fn registrations(&self, table: &Path) -> Vec<PathBuf> {
        let within = layout::importers(Path::new(""));
        let importers = fs::read_dir(table.join(&within)).into_iter().flatten().flatten();
        importers.map(|importer| within.join(importer.file_name())).collect()
    }

    fn on_server_start(&self, AppContext { app, store, resources }: AppContext, sink: &SinkSpec) -> Result<(), Fault> {
        Streams::add(resources, &self.stream, store.id()?, app.table(&sink.name, sink.directory.as_deref()));
        Ok(())
    }

    fn wait_for_room<'a>(&'a self, resources: &'a Resources) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(async {
            if self.drops { Ok(()) } else { Streams::get(resources, &self.stream)?.wait_for_room(self.buffer).await }
        })
    }

    fn wants_progress(&self, resources: &Resources) -> bool {
        Streams::find(resources, &self.stream).is_some_and(|stream| stream.is_progress_wanted())
    }

    fn report_progress(&self, resources: &Resources, until: i64) {
        if let Some(stream) = Streams::find(resources, &self.stream) {
            stream.report_progress(until);
        }
    }

    fn end(&self, resources: &Resources) {
        if let Some(stream) = Streams::find(resources, &self.stream) {
            stream.end();
        }
    }

    fn buffer_status(&self, resources: &Resources) -> BufferStatus {
        Streams::find(resources, &self.stream).map(|stream| stream.status()).unwrap_or_default()
    }
}

impl Committer for Export {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        self.announce(context, files).map_err(|fault| PublishError::Outage(fault.into()))
    }
}
