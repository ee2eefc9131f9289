//! An entry of `sinks`.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::ArrayRef;
use jiff::tz::TimeZone;
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_connectors::api::{Payload, REJECTED, SinkKind, SinkOptions, SinkSpec};
use millrace_connectors::disk::same_path;
use millrace_connectors::files::LocalFiles;
use millrace_connectors::registry;
use millrace_formats::OutputFormat;
use millrace_formats::options::{COMPRESSION, OUTPUT_FORMAT, PARTITION_BY};
use millrace_operators::{GraphBuilder, RunningTotal, SINK_OPTIONS, Sink, Trailer};

use super::source::Environment;
use super::{FileName, supervision};

const MAX_SEQUENCE: usize = 1 << 60;
const MAX_GATHER_BYTES: usize = 16 << 30;
/// Each waiting unit takes about a kilobyte of memory, and is read again at each restart of the app.
const MAX_LAG_UNITS: usize = 1_000_000;
const MAX_LAG_BYTES: usize = 1 << 50;

const DIRECTORY: Opt = Opt::new("directory", Kind::Text, "Where its files go. By default that is <output>/<sink>.");
const NAME: Opt =
    Opt::new("name", Kind::Text, "A template for the names of its files. It must have {unit} or {sequence}.");
const FIRST_SEQUENCE: Opt = Opt::new("first_sequence", Kind::Number, "The {sequence} of its first file.").default("1");
const GATHER_SIZE: Opt = Opt::new("size", Kind::Size, "Write the file when its rows have this size.").default("256MiB");
const GATHER_ROWS: Opt =
    Opt::new("rows", Kind::Number, "Write the file when it has so many rows. By default there is no limit.");
const GATHER_AGE: Opt = Opt::new("age", Kind::Duration, "Write the file when its first row is so old.").default("15m");
const GATHER_OPTIONS: &[Opt] = &[GATHER_SIZE, GATHER_ROWS, GATHER_AGE];
const GATHER: Opt = Opt::new("gather", Kind::Map(GATHER_OPTIONS), "Collect the rows of many units into one file.");
/// With whether rows are sent before their commit.
const DELIVERIES: [(&str, bool); 2] = [("committed", false), ("immediate", true)];
const DELIVERY: Opt =
    Opt::new("delivery", Kind::Choice(&DELIVERIES), "Whether a socket gets rows after their commit, or at once.")
        .default("committed");
const LAG_UNITS: Opt = Opt::new("units", Kind::Number, "How many units may wait for the destination.").default("10000");
const LAG_SIZE: Opt = Opt::new("size", Kind::Size, "How much disk space their rows may take.").default("1GiB");
const MAX_LAG: Opt = Opt::new(
    "max_lag",
    Kind::Map(&[LAG_UNITS, LAG_SIZE]),
    "How far the sink may fall behind while its destination is down. Beyond that, the app pauses.",
);
/// For the sinks that write files, wherever those go.
const FILE_OPTIONS: &[Opt] = &[OUTPUT_FORMAT, COMPRESSION, NAME, FIRST_SEQUENCE, Trailer::OPTION, GATHER, PARTITION_BY];

pub(super) fn options() -> Vec<Opt> {
    [SINK_OPTIONS, FILE_OPTIONS, &[DIRECTORY, DELIVERY, MAX_LAG, supervision::RETRY], &registry::SINKS.options()]
        .concat()
}

pub struct SinkPlan {
    pub(crate) spec: SinkSpec,
    pub(crate) trailer: Option<Trailer>,
    /// Whether any of its rows are records of the input, as opposed to rows of windows or of the ledger.
    pub(crate) has_records: bool,
    /// A sink that writes no files has none.
    pub(crate) file_name: Option<FileName>,
    pub(crate) first_sequence: u64,
    /// Its `directory` and `name` as they are written. They identify its numbering after the sink is renamed.
    pub(crate) series: String,
    pub(crate) gather: Option<Gather>,
    pub(crate) max_lag: MaxLag,
    /// Takes the place of what `supervision` says.
    pub(super) max_retries: Option<usize>,
}

impl Deref for SinkPlan {
    type Target = SinkSpec;

    fn deref(&self) -> &SinkSpec {
        &self.spec
    }
}

/// A file is written with the first unit that reaches any of these limits.
#[derive(Clone, Copy)]
pub(crate) struct Gather {
    pub(crate) bytes: u64,
    pub(crate) rows: u64,
    pub(crate) age: Duration,
}

impl Gather {
    fn read(node: &Node) -> Option<Self> {
        let options = node.fields(GATHER_OPTIONS)?;
        let bytes = options.value(GATHER_SIZE, |size| size.size(1..=MAX_GATHER_BYTES));
        let rows = options.or(GATHER_ROWS, MAX_SEQUENCE, |rows| rows.count(1..=MAX_SEQUENCE));
        let age = options.value(GATHER_AGE, Node::positive_duration);
        Some(Self { bytes: bytes? as u64, rows: rows? as u64, age: age? })
    }
}

/// How much may wait for a destination that is down. The app pauses when either limit is reached.
#[derive(Clone, Copy)]
pub(crate) struct MaxLag {
    pub(crate) units: usize,
    pub(crate) bytes: u64,
}

impl MaxLag {
    pub(crate) const NONE: Self = Self { units: 0, bytes: 0 };

    fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&[LAG_UNITS, LAG_SIZE])?;
        let units = options.value(LAG_UNITS, |units| units.count(0..=MAX_LAG_UNITS));
        let bytes = options.value(LAG_SIZE, |size| size.size(0..=MAX_LAG_BYTES));
        Some(Self { units: units?, bytes: bytes? as u64 })
    }
}

/// The options of all sinks that go with this payload, of those that do not go with every one.
fn fitting_options(payload: Payload) -> Vec<Opt> {
    match payload {
        Payload::LocalFiles => [FILE_OPTIONS, &[DIRECTORY]].concat(),
        Payload::RemoteFiles => FILE_OPTIONS.to_vec(),
        Payload::Stream | Payload::Datagrams(_) => vec![OUTPUT_FORMAT, DELIVERY],
        Payload::Messages => vec![OUTPUT_FORMAT],
        Payload::ArrowFiles | Payload::TableRows | Payload::Nothing => Vec::new(),
    }
}

/// The sink's connector, and the value of its key. It reports the options beside that key which do not go with it.
fn read_kind<'a>(options: Fields<'a>, sink: &'a Node) -> (SinkKind, &'a Node) {
    let is_chosen =
        |(kind, node): &(SinkKind, &Node)| !matches!(kind.option.kind, Kind::Flag) || node.boolean() == Some(true);
    let mut kinds = registry::SINKS.present_in(options).into_iter().filter(is_chosen);
    let (kind, node) = kinds.next().unwrap_or((registry::DEFAULT_SINK, sink));
    let fitting = fitting_options(kind.payload);
    let unfit = [FILE_OPTIONS, &[DIRECTORY, DELIVERY]]
        .concat()
        .into_iter()
        .filter(|option| fitting.iter().all(|fits| fits.name != option.name));
    for option in kinds.map(|(other, _)| other.option).chain(unfit) {
        let Some(node) = options.get(option) else { continue };
        let name = option.name;
        if name == DELIVERY.name {
            node.problem("`delivery` is for `tcp`, `udp` and `stdout`", "remove it");
        } else if kind.payload == Payload::Nothing {
            node.problem(format!("this sink writes no files, so `{name}` does not apply"), "");
        } else {
            node.problem(format!("`{name}` does not go with `{}`", kind.option.name), "remove it");
        }
    }
    (kind, node)
}

fn read_format(payload: Payload, options: Fields, zone: &TimeZone) -> Option<OutputFormat> {
    let format = OutputFormat::read(options, zone)?;
    match payload {
        Payload::TableRows => Some(OutputFormat::copy_text()),
        Payload::ArrowFiles => Some(OutputFormat::arrow()),
        Payload::LocalFiles | Payload::RemoteFiles | Payload::Nothing => Some(format),
        Payload::Stream | Payload::Datagrams(_) | Payload::Messages if !format.can_stream() => {
            options.get(OUTPUT_FORMAT)?.refuse("this format is for whole files", "")
        }
        Payload::Datagrams(max_bytes) => Some(format.with_max_row_bytes(max_bytes)),
        Payload::Stream | Payload::Messages => Some(format),
    }
}

/// Only a sink with a destination of its own can fall behind. Otherwise the trouble is with the app's output directory,
/// in which the waiting rows would be staged; or, for `delivery: immediate`, no rows are staged at all.
fn read_max_lag(options: Fields, has_destination: bool) -> Option<MaxLag> {
    let max_lag = options.section(MAX_LAG, MaxLag::read);
    match (has_destination, options.get(MAX_LAG)) {
        (true, _) => max_lag,
        (false, None) => Some(MaxLag::NONE),
        (false, Some(node)) => node.refuse(
            "`max_lag` is for a sink that sends committed rows to another system, or to a `directory` of its own",
            "remove it",
        ),
    }
}

fn read_file_name(options: Fields, sink: &Sink, format: &OutputFormat, has_groups: bool) -> Option<FileName> {
    let group = (has_groups && !sink.file_fields.is_empty()).then_some("group");
    let values =
        ["stem", "input", "source"].into_iter().chain(group).chain(sink.file_fields.iter().map(String::as_str));
    let (usual, values) = match options.get(GATHER) {
        // Its rows are from many inputs.
        Some(_) => (FileName::numbered(&format!("_{}.{}", sink.name, format.extension())), Vec::new()),
        None => (FileName::usual(&format.extension()), values.collect()),
    };
    options.or(NAME, usual, |node| match format.is_misnamed(node.text()?) {
        true => node.refuse("this ending says that the file is packed in a way that it is not", "set `compression`"),
        false => FileName::read(node, &sink.name, &values),
    })
}

impl SinkPlan {
    /// `output` is the app's output directory, as its file spells it.
    pub(super) fn read(
        name: &Node,
        node: &Node,
        environment: Environment,
        output: &str,
        graph: &mut GraphBuilder,
    ) -> Option<Self> {
        if name.is(REJECTED) {
            name.problem(format!("`{REJECTED}` is where rejected records go"), "give this sink another name");
        }
        let options = node.fields(&options())?;
        let (kind, own) = read_kind(options, node);
        let payload = kind.payload;
        let format = read_format(payload, options, environment.zone);
        let directory = options.optional(DIRECTORY, Node::string);
        let max_retries = options.optional(supervision::RETRY, supervision::read_retry);
        let gather = options.optional(GATHER, Gather::read);
        let is_immediate = options.value(DELIVERY, |node| node.choice("choice", DELIVERIES));
        let sends_after_commit = payload.goes_to_another_system() && is_immediate != Some(true);
        let max_lag = read_max_lag(options, sends_after_commit || options.get(DIRECTORY).is_some());
        let place = options.get("columns").unwrap_or(name);
        let sink = graph.sink(name, options, format.clone().unwrap_or_default())?;
        // After a mistake above it, nothing may be known of its columns.
        sink.schema.fields.first()?;
        let config = (kind.read)(SinkOptions { node: own, sink: &sink, base: environment.directory });
        let format = format?;
        let schema = &sink.schema;
        options.optional(PARTITION_BY, |columns| schema.read_fields(columns))?;
        format.check(schema, false, place);
        let trailer = options.optional(Trailer::OPTION, |list| {
            Trailer::read(list, schema, environment.zone)
                .filter(|trailer| format.check(&trailer.schema, true, list).is_some())
        });
        let file_name = match payload {
            Payload::LocalFiles | Payload::RemoteFiles => {
                Some(read_file_name(options, &sink, &format, graph.groups_by_file_name())?)
            }
            Payload::ArrowFiles => Some(FileName::numbered(".arrow")),
            Payload::Stream | Payload::Datagrams(_) | Payload::Messages | Payload::TableRows | Payload::Nothing => None,
        };
        let first_sequence = match options.get(FIRST_SEQUENCE) {
            Some(node) if !file_name.as_ref()?.has_sequence() => {
                node.refuse("this sink's `name` has no `{sequence}`", "")
            }
            _ => options.value(FIRST_SEQUENCE, |node| node.count(0..=MAX_SEQUENCE)),
        };
        let config = config?;
        Some(Self {
            trailer: trailer?,
            has_records: !sink.file_fields.is_empty(),
            file_name,
            first_sequence: first_sequence? as u64,
            series: [DIRECTORY, NAME]
                .map(|option| options.get(option).and_then(Node::text).unwrap_or_default())
                .join("\0"),
            gather: gather?,
            max_lag: max_lag?,
            max_retries: max_retries?,
            spec: SinkSpec {
                name: sink.name,
                schema: sink.schema,
                format,
                payload,
                directory: config.directory(output).or(directory?),
                is_immediate: is_immediate?,
                config,
            },
        })
    }

    /// Makes it write plain files in the app's output directory, unless it discards.
    pub(super) fn keep_local(&mut self) {
        if self.discards() {
            return;
        }
        let spec = &mut self.spec;
        if spec.payload == Payload::TableRows {
            spec.format = OutputFormat::default();
        }
        self.file_name.get_or_insert_with(|| FileName::usual(&spec.format.extension()));
        spec.payload = Payload::LocalFiles;
        spec.config = Arc::new(LocalFiles);
        spec.directory = None;
        spec.is_immediate = false;
        self.max_lag = MaxLag::NONE;
    }

    /// Makes a local sink write each unit's rows as CSV, or else discard them. It still rejects what its format cannot hold.
    pub(crate) fn make_plain(&mut self, keeps_rows: bool) {
        self.file_name = keeps_rows.then(|| FileName::numbered(".csv"));
        self.spec.payload = if keeps_rows { Payload::LocalFiles } else { Payload::Nothing };
        self.spec.config = Arc::new(LocalFiles);
        self.spec.format = OutputFormat::default();
        self.trailer = None;
        self.gather = None;
    }

    pub(crate) fn has_sequence(&self) -> bool {
        self.file_name.as_ref().is_some_and(FileName::has_sequence)
    }

    pub(crate) fn discards(&self) -> bool {
        self.payload == Payload::Nothing
    }

    /// Whether its rows go to a spool first, and are encoded when their files are known.
    pub(crate) fn spools(&self) -> bool {
        self.gather.is_some() || self.format.has_partitions()
    }

    /// The row that ends a file with these totals, or why it cannot be written.
    pub(crate) fn trailer_row(&self, running_totals: &[RunningTotal]) -> Result<Option<Vec<ArrayRef>>, String> {
        let Some(trailer) = &self.trailer else { return Ok(None) };
        let row = trailer.row(running_totals).map_err(|error| error.to_string()).and_then(|row| {
            match self.format.unwritable_rows(&trailer.schema, &row, 0..1).pop() {
                Some(misfit) => Err(misfit.detail),
                None => Ok(Some(row)),
            }
        });
        row.map_err(|why| format!("the trailer of `{}` cannot be written: {why}", self.name))
    }

    pub(super) fn shares_stream_with(&self, other: &Self) -> bool {
        let stream = self.config.exported_stream();
        stream.is_some() && stream == other.config.exported_stream()
            || self.config.writes_standard_output() && other.config.writes_standard_output()
    }

    /// Whether the two would write files of the same name.
    pub(super) fn collides_with(&self, other: &Self, base: &Path) -> bool {
        let directories = self.directory.as_ref().zip(other.directory.as_ref());
        let has_same_place = match self.payload {
            Payload::RemoteFiles => (*self.config).same_as(&*other.config),
            _ => directories.is_some_and(|(mine, its)| same_path(&base.join(mine), &base.join(its))),
        };
        self.file_name == other.file_name && has_same_place
    }
}
