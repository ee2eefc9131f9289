//! How a kind of sink is registered, and the checked options of one sink.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow_array::ArrayRef;
use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::{Amount, Sum, Sums};
use millrace_config::{DynEq, Node, Opt, Registered};
use millrace_formats::value::Printer;
use millrace_formats::{OutputFormat, Schema};
use millrace_operators::{MeasureColumn, MeasureColumns, Sink};

use super::{AppContext, AppView, Committer, Guarantee, Probe, Resources};
use crate::fault::Fault;

#[derive(Clone, Copy)]
pub struct SinkKind {
    /// The key that selects this kind in a sink's options.
    pub option: Opt,
    pub guarantee: Guarantee,
    pub payload: Payload,
    pub read: fn(SinkOptions) -> Option<Arc<dyn SinkConfig>>,
}

impl Registered for SinkKind {
    fn option(&self) -> Opt {
        self.option
    }
}

/// How a sink's rows are staged. It also decides which of the common sink options are allowed.
#[derive(Clone, Copy, PartialEq)]
pub enum Payload {
    /// Files that are renamed into a local directory.
    LocalFiles,
    /// Files that are sent to a store.
    RemoteFiles,
    /// Arrow files for other apps, named by their unit.
    ArrowFiles,
    /// One stream of rows. It can also be sent before the commit, with `delivery: immediate`.
    Stream,
    /// One datagram for each row, with this limit in bytes. Datagrams can also be sent before the commit.
    Datagrams(usize),
    /// One message for each row.
    Messages,
    /// Lines of tab-separated text, with `\N` for NULL.
    TableRows,
    /// The rows are only counted.
    Nothing,
}

impl Payload {
    pub fn is_local(self) -> bool {
        matches!(self, Self::LocalFiles | Self::ArrowFiles)
    }

    /// Whether each staged row is prefixed with its length.
    pub fn has_messages(self) -> bool {
        matches!(self, Self::Datagrams(_) | Self::Messages)
    }

    pub fn goes_to_another_system(self) -> bool {
        !self.is_local() && self != Self::Nothing
    }
}

/// What [`SinkKind::read`] is given.
#[derive(Clone, Copy)]
pub struct SinkOptions<'a> {
    /// The value of the connector's key.
    pub node: &'a Node,
    pub sink: &'a Sink,
    /// The directory of the app file.
    pub base: &'a Path,
}

/// A sink of an app, as connectors see it.
#[derive(Clone)]
pub struct SinkSpec {
    pub name: String,
    pub schema: Schema,
    pub format: OutputFormat,
    pub payload: Payload,
    /// The directory for local files, as written in the app file. The default is `<output>/<sink>`.
    pub directory: Option<String>,
    /// Whether each batch is sent at once, before it has committed.
    pub is_immediate: bool,
    /// Whether a receiver checks the names of the files. A name then gets no prefix, even if it is in use.
    pub has_exact_names: bool,
    pub measures: MeasureColumns,
    pub config: Arc<dyn SinkConfig>,
}

impl SinkSpec {
    /// The names and types of its columns. This text is stored, so its wording must not change.
    pub fn columns(&self) -> String {
        Vec::from_iter(self.schema.fields.iter().map(|field| format!("{} {}", field.name, field.ty))).join(", ")
    }

    /// Describes the format of the staged files, if they are sent to another system after the commit. This text is
    /// stored with each file, so its wording must not change.
    pub fn sent_as(&self) -> Option<String> {
        let names = || Vec::from_iter(self.schema.names()).join(", ");
        match self.payload {
            _ if self.is_immediate => None,
            Payload::LocalFiles | Payload::ArrowFiles | Payload::Nothing => None,
            Payload::RemoteFiles => Some("objects".to_owned()),
            Payload::TableRows => Some(format!("table rows of {}", names())),
            Payload::Datagrams(_) | Payload::Messages => {
                let mut text = format!("{} messages", self.format.extension());
                text.extend(self.format.avro_schema(&self.schema).map(|_| format!(" of {}", self.columns())));
                let metadata = self.config.metadata_columns().iter().map(|at| &self.schema.fields[*at]);
                text.extend(metadata.map(|field| format!(", with {} {}", field.name, field.ty)));
                Some(text)
            }
            Payload::Stream => Some(format!("a {} stream of {}", self.format.extension(), names())),
        }
    }

    /// Encodes rows for a sink that writes no files. It replaces the content of `out`.
    pub fn encode_rows(&self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        out.clear();
        if !self.payload.has_messages() {
            return self.format.encode_rows(&self.schema, columns, rows, out);
        }
        let printer = |at: &usize| Printer::new(self.schema.fields[*at].ty, &columns[*at]);
        let mut printers = Vec::from_iter(self.config.metadata_columns().iter().map(printer));
        let mut prefix = Vec::new();
        self.format.each_row(&self.schema, columns, rows, |row, content| {
            if !printers.is_empty() {
                prefix.clear();
                let values = Vec::from_iter(printers.iter_mut().map(|printer| printer.text(row)));
                serde_json::to_writer(&mut prefix, &values).expect("text always encodes");
                prefix.push(b'\t');
            }
            out.extend(((prefix.len() + content.len()) as u64).to_le_bytes());
            out.extend_from_slice(&prefix);
            out.extend_from_slice(content);
        });
    }

    /// Splits a staged message into the values of its metadata columns, and its content. In the staged form the values
    /// come first, as a JSON list and a tab.
    pub(crate) fn split_message<'m>(&self, message: &'m [u8]) -> Option<(Vec<Option<String>>, &'m [u8])> {
        let columns = self.config.metadata_columns().len();
        if columns == 0 {
            return Some((Vec::new(), message));
        }
        let (prefix, content) = message.split_at(message.iter().position(|byte| *byte == b'\t')? + 1);
        let values: Vec<_> = serde_json::from_slice(prefix).ok()?;
        (values.len() == columns).then_some((values, content))
    }

    /// The measures of a refused row. Only the row of a table can be read back.
    pub fn sums_of_refused(&self, row: &[u8]) -> Sums {
        let sum = |MeasureColumn { measure, position, .. }: &MeasureColumn| {
            let value =
                row.split(|byte| *byte == b'\t').nth(*position).filter(|_| self.payload == Payload::TableRows)?;
            Some((measure.clone(), Sum { amount: Amount::parse(str::from_utf8(value).ok()?)?, values: 1 }))
        };
        self.measures.0.iter().filter_map(sum).collect()
    }

    /// Appends a row that the destination has refused, in the form in which it was staged.
    pub fn encode_refused(&self, row: &[u8], out: &mut Vec<u8>) {
        let is_message = self.payload.has_messages();
        let end: &[u8] = if !is_message || self.format.has_lines() { b"\n" } else { b"" };
        if is_message {
            out.extend(((row.len() + end.len()) as u64).to_le_bytes());
        }
        out.extend_from_slice(row);
        out.extend_from_slice(end);
    }
}

/// When the server's shutdown began, if it has. All sinks count their last waits from this time, so that the waits do
/// not add up.
pub type ShutdownTime = Arc<OnceLock<Instant>>;

/// How much of an exported stream waits for its importers.
#[derive(Clone, Copy, Default)]
pub struct BufferStatus {
    pub bytes: u64,
    /// Units that a full buffer has dropped since the server started.
    pub dropped_units: u64,
}

/// The checked options of one sink. Only `destination` and `open` are needed for a new connector.
pub trait SinkConfig: DynEq + Send + Sync {
    /// The destination, as messages show it. It must not contain a secret. A sink of local files has none.
    fn destination(&self) -> Option<String>;

    /// Creates the committer, which must not connect yet. It is kept through restarts, and through reloads that do not
    /// change the options.
    fn open(&self, shutdown: &ShutdownTime) -> Box<dyn Committer>;

    /// The columns by which a row replaces an earlier one. Without any, rows are appended.
    fn upsert_key(&self) -> &[String] {
        &[]
    }

    /// Tries the connection and the rights that it needs.
    fn probe(&self, _: &dyn AppView, _: &SinkSpec) -> Option<Probe> {
        None
    }

    /// The columns that go with each message but are no part of its content, such as its key.
    fn metadata_columns(&self) -> &[usize] {
        &[]
    }

    /// Why it cannot send rows in this format.
    fn unfit_format(&self, _: &OutputFormat, _: &Schema) -> Option<&'static str> {
        None
    }

    /// Whether its committer keeps files in [`paths::published`].
    fn keeps_copies(&self) -> bool {
        false
    }

    /// Whether several shards can write to it at once.
    fn can_be_sharded(&self) -> bool {
        true
    }

    fn writes_standard_output(&self) -> bool {
        false
    }

    /// The directory for its local files, if the connector chooses that. `output` is the app's output directory.
    fn directory(&self, _output: &str) -> Option<String> {
        None
    }

    /// The stream that it offers to other apps. The methods below are only for such a sink.
    fn exported_stream(&self) -> Option<&str> {
        None
    }

    /// The files by which readers have registered for the stream, by their paths within its directory `table`. If that
    /// directory is lost, a restore creates them again, empty.
    fn registrations(&self, _table: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Called once when the server starts.
    fn on_server_start(&self, _: AppContext, _: &SinkSpec) -> Result<(), Fault> {
        Ok(())
    }

    /// Waits until the sink has room for one more unit.
    fn wait_for_room<'a>(&'a self, _: &'a Resources) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(async { Ok(()) })
    }

    /// Whether a reader of the stream has windows that wait for this app's backlog.
    fn wants_progress(&self, _: &Resources) -> bool {
        false
    }

    /// Tells the sink that all input which was waiting before this time has been published.
    fn report_progress(&self, _: &Resources, _until: i64) {}

    /// Tells the sink that the app will publish nothing more in this run.
    fn end(&self, _: &Resources) {}

    fn buffer_status(&self, _: &Resources) -> BufferStatus {
        BufferStatus::default()
    }
}
