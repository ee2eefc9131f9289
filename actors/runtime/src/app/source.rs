//! An entry of `sources`.

use std::path::Path;
use std::time::Duration;

use arrow_array::ArrayRef;
use jiff::tz::TimeZone;
use millrace_config::{Fields, Node, all};
use millrace_formats::{Feed, Field, NamedSchemas, Schema, Type};
use millrace_operators::{ControlTotal, FileValues, GraphBuilder, SourceStreams, read_pattern};
use regex::Regex;

use super::intake::{Handling, Intake, captures};
use super::{Beacon, Cutting, Inlet};
use crate::senders::{Cycle, Sequence};
use crate::values::one_value;

const OPTIONS: [&str; 7] = ["files", "beacon", "cut", "totals", "max_rejects", "sequence", "silent_after"];
/// They need the whole of a file.
const WHOLE_OPTIONS: [&str; 5] = ["header", "trailer", "totals", "max_rejects", "sequence"];
/// What every file gives its records, before the captures from its name.
const NAME_FIELDS: [&str; 2] = ["name", "path"];

pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) streams: SourceStreams,
    pub(crate) intake: Intake,
    pub(crate) inlet: Option<Inlet>,
    pub(crate) cutting: Cutting,
    pub(crate) feed: Feed,
    /// The fields that a file gives all of its records: those of its name, and then of its header and trailer.
    pub(crate) file_fields: Schema,
    pub(crate) totals: Vec<ControlTotal>,
    /// The percentage of rejected records above which a file fails.
    pub(crate) max_rejects: Option<f64>,
    pub(crate) sequence: Option<Sequence>,
    pub(crate) silent_after: Option<Duration>,
}

/// What is read before the sources, and that each of them needs.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) directory: &'a Path,
    pub(super) zone: &'a TimeZone,
    pub(super) schemas: &'a NamedSchemas,
}

fn read_source_pattern(node: &Node) -> Option<Regex> {
    let pattern = read_pattern(node)?;
    if let Some(taken) = captures(Some(&pattern)).find(|capture| NAME_FIELDS.contains(capture)) {
        return node.refuse(format!("every file has `file.{taken}` already"), "give the capture another name");
    }
    Some(pattern)
}

fn file_fields(pattern: Option<&Regex>, feed: Option<&Feed>) -> Schema {
    let named =
        NAME_FIELDS.into_iter().chain(captures(pattern)).map(|name| Field::new(format!("file.{name}"), Type::Text));
    let parts = [("header", feed.and_then(Feed::header)), ("trailer", feed.and_then(Feed::trailer))];
    let enveloped = parts.into_iter().flat_map(|(part, schema)| {
        schema
            .into_iter()
            .flat_map(|schema| &schema.fields)
            .map(move |field| Field::new(format!("{part}.{}", field.name), field.ty))
    });
    Schema { fields: named.chain(enveloped).collect() }
}

fn read_percentage(node: &Node) -> Option<f64> {
    let number = node.text()?.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number
        .filter(|number| (0.0..100.0).contains(number))
        .or_else(|| node.refuse("expected a share below 100%", "such as `5%` or `0.1%`"))
}

/// A part of a file can be held against nothing that needs the whole.
fn check_growing(options: Fields, feed: &Feed) {
    for name in WHOLE_OPTIONS {
        options
            .get(name)
            .inspect(|node| node.problem(format!("`{name}` is for whole files, and these are `growing`"), ""));
    }
    if let Some(format) = options.get("format").filter(|_| !feed.format().can_grow()) {
        format.problem("a `growing` file needs a format with lines, and an encoding other than UTF-16", "");
    }
}

/// Which kind of source this is, and the options below that key. Those beside it must go with it.
fn read_kind(options: Fields<'_>) -> Option<(&'static str, Fields<'_>)> {
    let mut kinds = ["files"].into_iter().chain(Inlet::KINDS).filter_map(|kind| Some((kind, options.get(kind)?)));
    let (kind, node) = kinds.next().or_else(|| options.missing("`files`, or another kind of source such as `tcp`,"))?;
    let unfit = match kind {
        "files" | "s3" | "http" => vec!["cut"],
        "postgres" | "import" => [&WHOLE_OPTIONS[..], &["cut", "format", "layout", "records", "record_type"]].concat(),
        _ => WHOLE_OPTIONS.to_vec(),
    };
    for (name, node) in kinds.chain(unfit.into_iter().filter_map(|name| Some((name, options.get(name)?)))) {
        node.problem(format!("`{name}` does not go with `{kind}`"), "remove it");
    }
    if kind == "nats" && options.get("format").is_none() {
        node.problem(
            "this source needs a `format`, since CSV would take each message's first line for a header",
            "such as `format: jsonl`, or `format: { csv: { header: false } }`",
        );
    }
    Some((kind, node.fields(&if kind == "files" { Intake::OPTIONS.to_vec() } else { Inlet::options(kind) })?))
}

impl Source {
    pub(super) fn read(name: &Node, node: &Node, setting: Setting, graph: &mut GraphBuilder) -> Option<Self> {
        let Setting { directory, zone, schemas } = setting;
        let options = node.fields(&[&OPTIONS[..], &Inlet::KINDS, &Feed::OPTIONS].concat());
        if options.is_some_and(|options| options.get("beacon").is_some()) {
            return Self::read_beacon(name, node, graph);
        }
        let kind = options.and_then(read_kind);
        let pattern = kind.and_then(|(_, place)| place.optional("pattern", read_source_pattern));
        let feed = options.and_then(|options| Feed::read(options, schemas, directory, zone));
        let file_fields = file_fields(pattern.as_ref().and_then(Option::as_ref), feed.as_ref());

        let records = options
            .and_then(|options| options.get("records"))
            .filter(|records| records.is_map())
            .and_then(Node::entries);
        let names = records.map_or(vec![name], |records| records.iter().map(|(name, _)| name).collect());
        let mut schemas = feed.iter().flat_map(Feed::types);
        let types: Vec<_> = names.into_iter().map(|name| (name, schemas.next())).collect();
        let streams = graph.source(name, &types, &file_fields);
        let (kind, place) = kind?;
        let (intake, inlet) = match kind {
            "files" => (Intake::read(place, pattern.flatten(), directory), Some(None)),
            _ => {
                let intake = Intake::without_files(pattern.flatten());
                let intake = if kind == "s3" { intake.with_duplicates(place) } else { Some(intake) };
                (intake, Inlet::read(kind, place, directory).map(Some))
            }
        };
        if let Some(condition) = place.get("where").filter(|_| kind == "import" && types.len() == 1) {
            graph.filter_source(condition);
        }
        if graph.groups_by_file_name() && !["files", "s3"].contains(&kind) {
            name.problem("this source has no files, so the groups cannot go `by_file_name`", "use `by` or `by_value`");
        }

        let options = options?;
        let types = all(types.iter().map(|(name, schema)| name.text().zip(*schema)))?;
        let total = |node| ControlTotal::read(node, &types, &file_fields, zone);
        let totals = options.or("totals", Vec::new(), |totals| all(totals.one_or_more()?.iter().map(total)));
        let max_rejects = options.optional("max_rejects", read_percentage);
        let sequence = options.optional("sequence", |node| Sequence::read(node, &file_fields, zone));
        let silent_after = options.optional("silent_after", Node::positive_duration);
        let cutting = options.or("cut", Cutting::default(), Cutting::read);
        drop(schemas);
        if kind == "import" && feed.as_ref().is_some_and(Feed::has_positions) {
            name.problem("`position` does not go with `import`, whose fields go by name", "use `column`");
        }
        let intake = intake?;
        let feed = if kind == "import" { feed?.in_arrow() } else { feed? };
        if intake.handling == Handling::Growing {
            check_growing(options, &feed);
        }
        Some(Self {
            name: name.name()?.to_owned(),
            streams,
            intake,
            inlet: inlet?,
            cutting: cutting?,
            feed,
            file_fields,
            totals: totals?,
            max_rejects: max_rejects?,
            sequence: sequence?,
            silent_after: silent_after?,
        })
    }

    fn read_beacon(name: &Node, node: &Node, graph: &mut GraphBuilder) -> Option<Self> {
        let schema = Beacon::schema();
        let file_fields = file_fields(None, None);
        let mut beacon = None;
        let streams = graph.source(name, &[(name, Some(&schema))], &file_fields);
        for (option, value) in node.entries()? {
            match option.text()? {
                "beacon" => beacon = Beacon::read(value),
                other => option.problem(
                    format!("`{other}` does not go with `beacon`"),
                    "its records have `number` and `sent_at`; add more with `set`",
                ),
            }
        }
        if graph.groups_by_file_name() {
            return name
                .refuse("a beacon has no files, so the groups cannot go `by_file_name`", "use `by` or `by_value`");
        }
        Some(Self {
            name: name.name()?.to_owned(),
            streams,
            intake: Intake::without_files(None),
            inlet: Some(Inlet::Beacon(beacon?)),
            cutting: Cutting::default(),
            feed: Feed::of_csv(schema),
            file_fields,
            totals: Vec::new(),
            max_rejects: None,
            sequence: None,
            silent_after: None,
        })
    }

    pub(crate) fn lacks_marker(&self, file: &Path) -> bool {
        self.intake.marker.as_ref().is_some_and(|marker| !marker.of(file).exists())
    }

    pub(crate) fn has_senders(&self) -> bool {
        self.sequence.is_some() || self.silent_after.is_some()
    }

    pub(crate) fn cycle(&self) -> Option<&Cycle> {
        self.sequence.as_ref()?.cycle.as_ref()
    }

    /// How many of the file's fields come from its name.
    pub(crate) fn name_fields(&self) -> usize {
        NAME_FIELDS.len() + captures(self.intake.pattern.as_ref()).count()
    }

    /// `path` is from the source's directory, and `envelope` has the values of the header and the trailer.
    pub(crate) fn file_values(&self, path: &Path, envelope: Vec<ArrayRef>) -> FileValues {
        let pattern = self.intake.pattern.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let found =
            pattern.filter(|_| self.name_fields() > NAME_FIELDS.len()).and_then(|pattern| pattern.captures(&name));
        let captured = captures(pattern)
            .map(|capture| found.as_ref().and_then(|found| found.name(capture)).map_or("", |value| value.as_str()));
        let column = |text: &str| one_value(Type::Text, text);
        FileValues::new(
            [&*name, &*path.to_string_lossy()].into_iter().chain(captured).map(column).chain(envelope).collect(),
        )
    }
}
