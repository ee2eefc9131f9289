//! Reads and checks an entry of `sinks`.

use jiff::tz::TimeZone;
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_connectors::api::{Payload, REJECTED, SinkKind, SinkOptions, SinkSpec};
use millrace_connectors::registry;
use millrace_formats::OutputFormat;
use millrace_formats::options::{COMPRESSION, OUTPUT_FORMAT, PARTITION_BY};
use millrace_operators::{GraphBuilder, SINK_COLUMNS, SINK_OPTIONS, Sink, Trailer};

use super::SinkPlan;
use super::limits::{GATHER, Gather, MAX_LAG, read_max_lag};
use crate::plan::source::Environment;
use crate::plan::{FileName, supervision};

const MAX_SEQUENCE: usize = 1 << 60;
const DIRECTORY: Opt = Opt::new("directory", Kind::Text, "Where its files go. By default that is <output>/<sink>.");
const NAME: Opt =
    Opt::new("name", Kind::Text, "A template for the names of its files. It must have {unit} or {sequence}.");
const FIRST_SEQUENCE: Opt = Opt::new("first_sequence", Kind::Number, "The {sequence} of its first file.").default("1");
/// The value is whether rows are sent before their commit.
const DELIVERIES: [(&str, bool); 2] = [("committed", false), ("immediate", true)];
const DELIVERY: Opt =
    Opt::new("delivery", Kind::Choice(&DELIVERIES), "Whether a socket gets rows after their commit, or at once.")
        .default("committed");
/// The options of every sink that writes files, locally or remotely.
const FILE_OPTIONS: &[Opt] = &[OUTPUT_FORMAT, COMPRESSION, NAME, FIRST_SEQUENCE, Trailer::OPTION, GATHER, PARTITION_BY];

pub(in crate::plan) fn options() -> Vec<Opt> {
    [SINK_OPTIONS, FILE_OPTIONS, &[DIRECTORY, DELIVERY, MAX_LAG, supervision::RETRY], &registry::SINKS.options()]
        .concat()
}

/// The options that apply to this payload, among those that do not apply to every sink.
fn fitting_options(payload: Payload) -> Vec<Opt> {
    match payload {
        Payload::LocalFiles => [FILE_OPTIONS, &[DIRECTORY]].concat(),
        Payload::RemoteFiles => FILE_OPTIONS.to_vec(),
        Payload::Stream | Payload::Datagrams(_) => vec![OUTPUT_FORMAT, DELIVERY],
        Payload::Messages => vec![OUTPUT_FORMAT],
        Payload::ArrowFiles | Payload::TableRows | Payload::Nothing => Vec::new(),
    }
}

/// Finds the sink's connector and that connector's node. It reports the options that do not apply to the connector.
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

fn read_file_name(options: Fields, sink: &Sink, format: &OutputFormat, has_groups: bool) -> Option<FileName> {
    let group = (has_groups && !sink.file_fields.is_empty()).then_some("group");
    let values =
        ["stem", "input", "source"].into_iter().chain(group).chain(sink.file_fields.iter().map(String::as_str));
    let (usual, values) = match options.get(GATHER) {
        // A gathered file has rows from many inputs, so it cannot be named after one.
        Some(_) => (FileName::numbered(&format!("_{}.{}", sink.name, format.extension())), Vec::new()),
        None => (FileName::usual(&format.extension()), values.collect()),
    };
    options.or(NAME, usual, |node| match format.is_misnamed(node.text()?) {
        true => node.refuse("this ending says that the file is packed in a way that it is not", "set `compression`"),
        false => FileName::read(node, &sink.name, &values),
    })
}

impl SinkPlan {
    /// `output` is the app's output directory, as written in the app file.
    pub(in crate::plan) fn read(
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
        let place = options.get(SINK_COLUMNS).unwrap_or(name);
        let sink = graph.sink(name, options, format.clone().unwrap_or_default())?;
        // After a mistake in an earlier step, the sink's columns may be unknown.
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
}
