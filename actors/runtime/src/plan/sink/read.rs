//! Reads and checks an entry of `sinks`.

use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_connectors::api::{Payload, REJECTED, SinkKind, SinkOptions, SinkSpec};
use millrace_connectors::registry;
use millrace_formats::options::{COMPRESSION, OMIT, OUTPUT_FORMAT, PARTITION_BY};
use millrace_formats::{OutputFormat, Schema};
use millrace_operators::{GraphBuilder, SINK_COLUMNS, SINK_OPTIONS, Sink, Summaries};

use super::SinkPlan;
use super::corrections::{CORRECTIONS, Corrections, Destination};
use super::limits::{GATHER, Gather, MAX_LAG, read_max_lag};
use super::sequence::{FIRST_SEQUENCE, FileSequence, SEQUENCE_WRAPS};
use crate::plan::source::Environment;
use crate::plan::{FileName, PARTITION_PREFIX, supervision};

const DIRECTORY: Opt = Opt::new("directory", Kind::Text, "Where its files go. By default that is <output>/<sink>.");
const NAME: Opt =
    Opt::new("name", Kind::Text, "A template for the names of its files. It must have {unit} or {sequence}.");
/// The value is whether rows are sent before their commit.
const DELIVERIES: [(&str, bool); 2] = [("committed", false), ("immediate", true)];
const DELIVERY: Opt =
    Opt::new("delivery", Kind::Choice(&DELIVERIES), "Whether a socket gets rows after their commit, or at once.")
        .default("committed");
/// The options of every sink that writes files, locally or remotely.
const FILE_OPTIONS: &[Opt] = &[
    OUTPUT_FORMAT,
    COMPRESSION,
    NAME,
    FIRST_SEQUENCE,
    SEQUENCE_WRAPS,
    Summaries::HEADER,
    Summaries::TRAILER,
    GATHER,
    PARTITION_BY,
    OMIT,
];

pub(in crate::plan) fn options() -> Vec<Opt> {
    [
        SINK_OPTIONS,
        FILE_OPTIONS,
        &[DIRECTORY, DELIVERY, MAX_LAG, CORRECTIONS, supervision::RETRY],
        &registry::SINKS.options(),
    ]
    .concat()
}

/// The options that apply to this payload, among those that do not apply to every sink.
fn fitting_options(payload: Payload) -> Vec<Opt> {
    match payload {
        Payload::LocalFiles => [FILE_OPTIONS, &[DIRECTORY]].concat(),
        Payload::RemoteFiles => FILE_OPTIONS.to_vec(),
        Payload::Stream | Payload::Datagrams(_) => vec![OUTPUT_FORMAT, DELIVERY],
        Payload::Messages => vec![OUTPUT_FORMAT, OMIT],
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

fn read_format(payload: Payload, options: Fields, environment: Environment) -> Option<OutputFormat> {
    let template = options.get(NAME).filter(|name| name.is_single()).and_then(Node::text).unwrap_or_default();
    let format = OutputFormat::read(options, environment.directory, environment.zone)?
        .with_named_partitions(|column| template.contains(&format!("{{{PARTITION_PREFIX}{column}}}")));
    match payload {
        Payload::TableRows => Some(OutputFormat::copy_text()),
        Payload::ArrowFiles => Some(OutputFormat::arrow()),
        Payload::LocalFiles | Payload::RemoteFiles | Payload::Nothing => Some(format),
        Payload::Messages if format.has_messages() => Some(format),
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
    let (usual, mut values) = match options.get(GATHER) {
        // A gathered file has rows from many inputs, so it cannot be named after one.
        Some(_) => (FileName::numbered(&format!("_{}.{}", sink.name, format.extension())), Vec::new()),
        None => (FileName::usual(&format.extension()), values.collect()),
    };
    let partitions =
        Vec::from_iter(format.partition_columns().iter().map(|column| [PARTITION_PREFIX, column].concat()));
    values.extend(partitions.iter().map(String::as_str));
    options.or(NAME, usual, |node| match format.is_misnamed(node.text()?) {
        true => node.refuse("this ending says that the file is packed in a way that it is not", "set `compression`"),
        false => FileName::read(node, &sink.name, &values),
    })
}

/// `sink` is the sink's name. A mistake that is in neither the header nor the trailer alone is reported there.
fn read_summaries(
    options: Fields,
    sink: &Node,
    schema: &Schema,
    format: &OutputFormat,
    environment: Environment,
) -> Option<Summaries> {
    let keys = options.or(PARTITION_BY, Vec::new(), |columns| schema.read_fields(columns))?;
    let summaries = Summaries::read(options, schema, &keys, environment.zone)?;
    let constants = summaries.constants();
    let header = options.get(Summaries::HEADER).zip(constants.header.as_ref());
    let trailer = options.get(Summaries::TRAILER).zip(constants.trailer.as_ref());
    all(header.into_iter().chain(trailer).map(|(list, summary)| format.check(&summary.schema, true, list)))?;
    format.check_ends(&constants, sink).map(|()| summaries)
}

fn read_sequence(options: Fields, format: &OutputFormat, is_used: bool) -> Option<Option<FileSequence>> {
    if !is_used {
        let given = options.get(FIRST_SEQUENCE).or(options.get(SEQUENCE_WRAPS));
        return given.map_or(Some(None), |node| node.refuse("this sink's `name` has no `{sequence}`", ""));
    }
    let series = [DIRECTORY, NAME].map(|option| options.get(option).and_then(Node::text).unwrap_or_default());
    FileSequence::read(options, format.named_partition_columns(), series.join("\0")).map(Some)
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
        let format = read_format(payload, options, environment);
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
        options.optional(OMIT, |columns| schema.read_fields(columns));
        format.check(schema, false, place);
        let summaries = read_summaries(options, name, schema, &format, environment);
        let file_name = match payload {
            Payload::LocalFiles | Payload::RemoteFiles => {
                Some(read_file_name(options, &sink, &format, graph.groups_by_file_name())?)
            }
            Payload::ArrowFiles => Some(FileName::numbered(".arrow")),
            Payload::Stream | Payload::Datagrams(_) | Payload::Messages | Payload::TableRows | Payload::Nothing => None,
        };
        let is_numbered = file_name.as_ref().is_some_and(FileName::has_sequence)
            || summaries.as_ref().is_none_or(Summaries::has_sequence);
        let sequence = read_sequence(options, &format, is_numbered)?;
        let has_exact_names = sequence.as_ref().is_some_and(FileSequence::is_exact);
        let config = config?;
        if let Some(why) = config.unfit_format(&format, schema) {
            options.get(OUTPUT_FORMAT).unwrap_or(own).problem(why, "");
        }
        let destination = Destination {
            schema,
            upsert_key: config.upsert_key(),
            is_immediate: is_immediate?,
            has_totals: sink.has_totals,
            measures: &sink.measures,
        };
        let corrections = options.optional(CORRECTIONS, |node| Corrections::read(node, destination))?;
        Some(Self {
            summaries: summaries?,
            has_records: !sink.file_fields.is_empty(),
            keeps_rows: corrections.is_some(),
            corrections,
            file_name,
            sequence,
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
                has_exact_names,
                measures: sink.measures,
                config,
            },
        })
    }
}
