//! An entry of `sources`.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::ArrayRef;
use jiff::tz::TimeZone;
use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_connectors::api::{CutLimits, FileRules, InputKind, SourceKind, SourceOptions, SourceSpec};
use millrace_connectors::file_store::{self, HOST_FIELD, NAME_FIELDS};
use millrace_connectors::files::DirectorySource;
use millrace_connectors::registry;
use millrace_formats::options::{FORMAT, HEADER, LAYOUT, RECORD_TYPE, RECORDS, TRAILER};
use millrace_formats::{DECODING_OPTIONS, DecodingConfig, Field, NamedSchemas, Schema, Type};
use millrace_operators::{ControlTotal, FileValues, GraphBuilder, SourceStreams};

use super::Cycle;
use super::machine::Machine;
use super::sequence::{self, Sequence};
use crate::values::one_value;

const MAX_CUT_BYTES: usize = 32 << 20;
const MAX_CUT_AGE: Duration = Duration::from_secs(60);

const TOTALS: Opt = ControlTotal::OPTION;
const MAX_REJECTS: Opt =
    Opt::new("max_rejects", Kind::Text, "A file with a larger share of rejected records fails, such as 5%.");
const SEQUENCE: Opt =
    Opt::new("sequence", Kind::Map(sequence::OPTIONS), "How files are numbered, so that missing ones are noticed.");
const SILENT_AFTER: Opt = Opt::new("silent_after", Kind::Duration, "Alert when a sender has sent nothing for so long.");
const CUT_SIZE: Opt = Opt::new("size", Kind::Size, "A unit ends when it has so many bytes.").default("4MiB");
const CUT_AGE: Opt = Opt::new("age", Kind::Duration, "A unit ends so long after its first record.").default("1s");
const CUT: Opt = Opt::new("cut", Kind::Map(&[CUT_SIZE, CUT_AGE]), "Where a stream of records is divided into units.");
/// These options need a whole file.
const WHOLE_FILE_OPTIONS: &[Opt] = &[HEADER, TRAILER, TOTALS, MAX_REJECTS, SEQUENCE];

pub(super) fn options() -> Vec<Opt> {
    [&registry::SOURCES.options(), DECODING_OPTIONS, &[TOTALS, MAX_REJECTS, SEQUENCE, SILENT_AFTER, CUT]].concat()
}

pub struct SourcePlan {
    pub(crate) spec: SourceSpec,
    pub(crate) input: InputKind,
    pub(crate) streams: SourceStreams,
    /// The fields that a file gives all of its records: those of its name, and then of its header and trailer.
    pub(crate) file_fields: Schema,
    pub(crate) totals: Vec<ControlTotal>,
    /// The percentage of rejected records above which a file fails.
    pub(crate) max_rejects: Option<f64>,
    pub(crate) sequence: Option<Sequence>,
    pub(crate) silent_after: Option<Duration>,
}

impl Deref for SourcePlan {
    type Target = SourceSpec;

    fn deref(&self) -> &SourceSpec {
        &self.spec
    }
}

/// What every source, sink and segment needs from the rest of the app file.
#[derive(Clone, Copy)]
pub(super) struct Environment<'a> {
    pub(super) directory: &'a Path,
    pub(super) zone: &'a TimeZone,
    pub(super) schemas: &'a NamedSchemas,
    pub(super) machine: Machine,
}

/// The fields that come from a file's path.
fn name_fields(rules: &FileRules) -> impl Iterator<Item = &str> {
    NAME_FIELDS.into_iter().chain(rules.captures()).chain((!rules.hosts.is_empty()).then_some(HOST_FIELD))
}

fn file_fields(rules: &FileRules, decoding: Option<&DecodingConfig>) -> Schema {
    let named = name_fields(rules).map(|name| Field::new(format!("file.{name}"), Type::Text));
    let parts = [
        ("header", decoding.and_then(DecodingConfig::header)),
        ("trailer", decoding.and_then(DecodingConfig::trailer)),
    ];
    let enveloped = parts.into_iter().flat_map(|(part, schema)| {
        schema
            .into_iter()
            .flat_map(|schema| &schema.fields)
            .map(move |field| Field::new(format!("{part}.{}", field.name), field.ty))
    });
    Schema { fields: named.chain(enveloped).collect() }
}

/// The fields of each record type, with those that come from its message.
fn record_schemas(decoding: &DecodingConfig) -> impl Iterator<Item = Schema> {
    decoding.types().map(|schema| Schema { fields: [&schema.fields, decoding.metadata()].concat() })
}

fn read_percentage(node: &Node) -> Option<f64> {
    let number = node.text()?.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number
        .filter(|number| (0.0..100.0).contains(number))
        .or_else(|| node.refuse("expected a share below 100%", "such as `5%` or `0.1%`"))
}

fn read_cut_limits(node: &Node, usual_age: Option<Duration>) -> Option<CutLimits> {
    let options = node.fields(&[CUT_SIZE, CUT_AGE])?;
    let bytes = options.value(CUT_SIZE, |size| size.size(1..=MAX_CUT_BYTES));
    let age = options.value(CUT_AGE, |age| match age.positive_duration()? {
        long if long > MAX_CUT_AGE => {
            age.refuse("a unit stays open for 1m at most", "for larger files, `gather` in the sink")
        }
        age => Some(age),
    });
    Some(CutLimits { bytes: bytes?, age: usual_age.filter(|_| options.get(CUT_AGE).is_none()).or(age)? })
}

/// The common options that do not apply to this kind of input.
fn unfit_options(input: InputKind) -> Vec<Opt> {
    match input {
        InputKind::NamedFiles | InputKind::Bodies => vec![CUT],
        InputKind::Stream | InputKind::Messages => WHOLE_FILE_OPTIONS.to_vec(),
        InputKind::Objects => [WHOLE_FILE_OPTIONS, &[FORMAT]].concat(),
        InputKind::Rows | InputKind::ArrowRows => {
            [WHOLE_FILE_OPTIONS, &[CUT, FORMAT, LAYOUT, RECORDS, RECORD_TYPE]].concat()
        }
        InputKind::Generated(_) => [DECODING_OPTIONS, &[TOTALS, MAX_REJECTS, SEQUENCE, SILENT_AFTER, CUT]].concat(),
    }
}

/// Finds the source's connector and that connector's options. It reports the options that do not apply to the
/// connector.
fn read_kind(options: Fields<'_>) -> Option<(SourceKind, Fields<'_>)> {
    let mut kinds = registry::SOURCES.present_in(options).into_iter();
    let (kind, node) = kinds.next().or_else(|| options.missing("`files`, or another kind of source such as `tcp`,"))?;
    let help = match kind.input {
        InputKind::Generated(schema) => {
            let fields = Vec::from_iter(schema().names().map(|name| format!("`{name}`"))).join(" and ");
            format!("its records have {fields}; add more with `set`")
        }
        _ => "remove it".to_owned(),
    };
    for option in kinds.map(|(other, _)| other.option).chain(unfit_options(kind.input)) {
        if let Some(node) = options.get(option) {
            node.problem(format!("`{}` does not go with `{}`", option.name, kind.option.name), &help);
        }
    }
    if matches!(kind.input, InputKind::Messages) && options.get(FORMAT).is_none() {
        node.problem(
            "this source needs a `format`, since CSV would take each message's first line for a header",
            "such as `format: jsonl`, or `format: { csv: { header: false } }`",
        );
    }
    Some((kind, node.fields(&kind.option.kind.options())?))
}

/// Reports the options that cannot work when a growing file is read in slices.
fn check_parts_of_files(options: Fields, decoding: &DecodingConfig) {
    for (name, node) in WHOLE_FILE_OPTIONS.iter().filter_map(|option| Some((option.name, options.get(option)?))) {
        node.problem(format!("`{name}` is for whole files, and these are `growing`"), "");
    }
    if let Some(format) = options.get(FORMAT).filter(|_| !decoding.format().can_grow()) {
        format.problem("a `growing` file needs a format with lines, and an encoding other than UTF-16", "");
    } else {
        refuse_whole_file_format(options, decoding, "these are `growing`");
    }
}

fn refuse_whole_file_format(options: Fields, decoding: &DecodingConfig, why: &str) {
    if let Some((format, feature)) = options.get(FORMAT).zip(decoding.format().whole_file_feature()) {
        format.problem(format!("`{feature}` is for whole files, and {why}"), "");
    }
}

impl SourcePlan {
    pub(super) fn read(name: &Node, node: &Node, environment: Environment, graph: &mut GraphBuilder) -> Option<Self> {
        let Environment { directory, zone, schemas, .. } = environment;
        let options = node.fields(&options());
        let kind = options.and_then(read_kind);
        let (rules, decoding) = match kind.map(|(kind, own)| (kind.input, own)) {
            Some((InputKind::Generated(schema), _)) => (FileRules::default(), Some(DecodingConfig::of_csv(schema()))),
            other => {
                let named = other.filter(|(input, _)| matches!(input, InputKind::NamedFiles));
                let rules = named.map(|(_, own)| file_store::read_rules(own)).unwrap_or_default();
                let has_objects = other.is_some_and(|(input, _)| matches!(input, InputKind::Objects));
                let read = if has_objects { DecodingConfig::read_for_json } else { DecodingConfig::read };
                (rules, options.and_then(|options| read(options, schemas, directory, zone)))
            }
        };
        let file_fields = file_fields(&rules, decoding.as_ref());
        let name_text = name.name().unwrap_or_default();
        let config = kind.and_then(|(kind, own)| {
            let decoding = decoding.as_ref();
            (kind.read)(SourceOptions { name: name_text, own, decoding, rules: &rules, base: directory })
        });
        let metadata = config.as_ref().map(|config| config.metadata()).unwrap_or_default();
        let decoding = decoding.map(|decoding| decoding.with_metadata(metadata));

        let records =
            options.and_then(|options| options.get(RECORDS)).filter(|records| records.is_map()).and_then(Node::entries);
        let names = records.map_or(vec![name], |records| records.iter().map(|(name, _)| name).collect());
        // After a mistake in the connector's options, the fields that it adds are unknown.
        let may_lack_fields = config.is_none() && kind.is_some_and(|(_, own)| own.get(InputKind::FIELDS).is_some());
        let schemas = Vec::from_iter(decoding.iter().filter(|_| !may_lack_fields).flat_map(record_schemas));
        let types = Vec::from_iter(names.into_iter().enumerate().map(|(at, name)| (name, schemas.get(at))));
        let streams = graph.source(name, &types, &file_fields);
        let (kind, own) = kind?;
        let options = options?;
        let connector = kind.option.name;
        let has_arrow_rows = matches!(kind.input, InputKind::ArrowRows);
        if let Some(condition) = own.get(InputKind::WHERE).filter(|_| has_arrow_rows && types.len() == 1) {
            graph.filter_source(condition);
        }
        if graph.groups_by_file_name() && !matches!(kind.input, InputKind::NamedFiles) {
            name.problem("this source has no files, so the groups cannot go `by_file_name`", "use `by` or `by_value`");
        }

        let types = all(types.iter().map(|(name, schema)| name.text().zip(*schema)))?;
        let total = |node| ControlTotal::read(node, &types, &file_fields, zone);
        let totals = options.or(TOTALS, Vec::new(), |totals| all(totals.one_or_more()?.iter().map(total)));
        let max_rejects = options.optional(MAX_REJECTS, read_percentage);
        let sequence = options.optional(SEQUENCE, |node| Sequence::read(node, &file_fields, zone));
        let silent_after = options.optional(SILENT_AFTER, Node::positive_duration);
        let cut_limits = options.section(CUT, |cut| read_cut_limits(cut, config.as_ref().and_then(|it| it.cut_age())));
        if has_arrow_rows && decoding.as_ref().is_some_and(DecodingConfig::has_positions) {
            name.problem(format!("`position` does not go with `{connector}`, whose fields go by name"), "use `column`");
        }
        let config = config?;
        let decoding = if has_arrow_rows { decoding?.in_arrow() } else { decoding? };
        let is_stream = match kind.input {
            InputKind::Messages => decoding.format().as_avro().is_none(),
            other => matches!(other, InputKind::Stream),
        };
        if config.capabilities().reads_parts_of_files {
            check_parts_of_files(options, &decoding);
        } else if is_stream {
            refuse_whole_file_format(options, &decoding, &format!("`{connector}` has none"));
        }
        let totals = totals?;
        Some(Self {
            spec: SourceSpec {
                name: name_text.to_owned(),
                decoding,
                rules,
                cut_limits: cut_limits?,
                has_totals: !totals.is_empty(),
                config,
            },
            input: kind.input,
            streams,
            file_fields,
            totals,
            max_rejects: max_rejects?,
            sequence: sequence?,
            silent_after: silent_after?,
        })
    }

    /// Makes the source read only the files that an operator names. It then moves no file, and does not track senders.
    pub(super) fn read_named_files(&mut self) {
        self.spec.config = Arc::new(DirectorySource::of_named_files(&self.spec));
        self.spec.rules.has_unique_names = false;
    }

    pub(crate) fn has_senders(&self) -> bool {
        self.sequence.is_some() || self.silent_after.is_some()
    }

    /// The hosts, if each of them is a sender. They are, unless `sequence` names the senders.
    pub(crate) fn sending_hosts(&self) -> &[String] {
        if self.sequence.as_ref().is_some_and(|sequence| sequence.sender.is_some()) { &[] } else { &self.rules.hosts }
    }

    pub(crate) fn cycle(&self) -> Option<&Cycle> {
        self.sequence.as_ref()?.cycle.as_ref()
    }

    /// How many of the file's fields come from its name.
    pub(crate) fn name_fields(&self) -> usize {
        name_fields(&self.rules).count()
    }

    /// `path` is relative to the source's directory. `envelope` has the values of the header and the trailer.
    pub(crate) fn file_values(&self, path: &Path, envelope: Vec<ArrayRef>) -> FileValues {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let captured = self.rules.captured(path);
        let column = |text: &str| one_value(Type::Text, text);
        FileValues::new(
            [&*name, &*path.to_string_lossy()]
                .into_iter()
                .chain(captured.iter().map(String::as_str))
                .chain((!self.rules.hosts.is_empty()).then(|| self.rules.host_of(path).unwrap_or_default()))
                .map(column)
                .chain(envelope)
                .collect(),
        )
    }
}
