//! An entry of `lookups`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use millrace_checkpoint::Digest;
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_connectors::api::LookupQuery;
use millrace_connectors::disk::same_path;
use millrace_connectors::registry;
use millrace_formats::value::zone_name;
use millrace_formats::{DecodingConfig, SINGLE_TYPE_OPTIONS, Type};
use millrace_operators::{SEGMENT_OPTIONS, SEGMENT_REPEATS, SEGMENT_STEPS, Segment};

use super::source::Environment;

const FILE: Opt = Opt::new("file", Kind::Text, "A file that is loaded whenever its content has changed.");
const COMMAND_DIRECTORY: Opt = Opt::new("directory", Kind::Text, "The directory in which the command files arrive.");
const COMMAND_DATA: Opt =
    Opt::new("data", Kind::Text, "The directory of the files that they load. By default it is the same one.");
const COMMAND_OPTIONS: &[Opt] = &[COMMAND_DIRECTORY, COMMAND_DATA];
const COMMANDS: Opt = Opt::new(
    "commands",
    Kind::Either(&Kind::Text, &Kind::Map(COMMAND_OPTIONS)),
    "Where command files arrive that start a load, as in TEDA.",
);
const SETTLE: Opt =
    Opt::new("settle", Kind::Duration, "How long the file, or a command file, must stay unchanged before it is read.")
        .default("2s");
const MAX_SHRINK_PERCENT: Opt = Opt::new(
    "max_shrink_percent",
    Kind::Number,
    "A load that removes a larger share of the rows is refused, unless it is forced. By default it is 50, for \
     segments of 100 rows or more.",
);

pub(super) fn options() -> Vec<Opt> {
    [
        SINGLE_TYPE_OPTIONS,
        SEGMENT_OPTIONS,
        &[FILE],
        &registry::LOOKUPS.options(),
        &[COMMANDS, SETTLE, MAX_SHRINK_PERCENT],
    ]
    .concat()
}

/// The query that a segment is loaded from.
#[derive(Clone)]
pub(crate) struct SegmentQuery {
    /// The option that names its connector in the app file.
    pub(crate) connector: &'static str,
    pub(crate) config: Arc<dyn LookupQuery>,
}

impl SegmentQuery {
    /// Returns `Some(None)` if the segment has no query, and `None` after a mistake.
    fn read(options: Fields, base: &Path) -> Option<Option<Self>> {
        let mut origins = registry::LOOKUPS.present_in(options).into_iter();
        let Some((kind, node)) = origins.next() else { return Some(None) };
        let connector = kind.option.name;
        let other = origins.next().map(|(other, _)| other.option.name).or(options.get(FILE).map(|_| FILE.name));
        match other {
            Some(other) => node.refuse(format!("a segment comes from a `{other}` or from `{connector}`, not both"), ""),
            None => Some(Some(Self { connector, config: (kind.read)(node, base)? })),
        }
    }
}

impl PartialEq for SegmentQuery {
    fn eq(&self, other: &Self) -> bool {
        (*self.config).dyn_eq(&*other.config)
    }
}

const DEFAULT_MAX_SHRINK_PERCENT: u64 = 50;
/// A smaller segment has no default limit on shrinking, because a few rows are a large share of it.
const MIN_GUARDED_ROWS: u64 = 100;

#[derive(Clone)]
pub(crate) struct SegmentPlan {
    pub(crate) segment: Segment,
    pub(crate) decoding: DecodingConfig,
    /// Loaded whenever its content has changed.
    pub(crate) file: Option<PathBuf>,
    pub(crate) query: Option<SegmentQuery>,
    pub(crate) commands: Option<CommandPlaces>,
    /// How long its file or a command file must stay unchanged before it is read.
    pub(crate) settle: Duration,
    /// A hash of the options that say how the file or query is read. If it changes, the same content is loaded again.
    pub(crate) recipe: Digest,
    /// The `steps` as text, to compare them.
    steps_outline: Option<String>,
    /// The share of the rows that a load may remove without `force`. Removing all rows always needs `force`.
    max_shrink_percent: Option<u64>,
    /// For times without an offset.
    pub(crate) zone: TimeZone,
}

#[derive(Clone)]
pub(crate) struct CommandPlaces {
    /// Where the command files arrive.
    pub(crate) directory: PathBuf,
    /// Where the data files are that the commands load.
    pub(crate) data: PathBuf,
}

impl CommandPlaces {
    fn read(node: &Node, base: &Path) -> Option<Self> {
        let path = |node: &Node| node.text().map(|path| base.join(path));
        if node.is_single() {
            return path(node).map(|directory| Self { data: directory.clone(), directory });
        }
        let options = node.fields(COMMAND_OPTIONS)?;
        let directory = options.required(COMMAND_DIRECTORY).and_then(path)?;
        let data = options.optional(COMMAND_DATA, path)?;
        Some(Self { data: data.unwrap_or_else(|| directory.clone()), directory })
    }
}

/// Whether the stored rows may depend on the time zone. Steps can use it for a field of any type.
fn has_times(segment: &Segment) -> bool {
    segment.steps.is_some() || segment.schema.fields.iter().any(|field| field.ty == Type::Timestamp)
}

impl SegmentPlan {
    pub(super) fn read(
        name: &Node,
        node: &Node,
        Environment { directory, zone, schemas, machine }: Environment,
    ) -> Option<Self> {
        let options = node.fields(&options())?;
        let file = options.optional(FILE, |file| file.text().map(|file| directory.join(file)));
        let query = SegmentQuery::read(options, directory);
        let commands = options.optional(COMMANDS, |commands| CommandPlaces::read(commands, directory));
        let settle = options.value(SETTLE, Node::duration);
        let max_shrink_percent = options.optional(MAX_SHRINK_PERCENT, |percent| percent.count(0..=100));
        let name = name.name();
        let decoding = DecodingConfig::read(options, schemas, directory, zone)?;
        let segment = Segment::read(name?, decoding.types().next()?.clone(), zone, machine.store_memory(), options)?;
        let has_times = has_times(&segment);
        let query_text = query.as_ref().and_then(|query| Some(query.as_ref()?.config.text()));
        let steps_outline = options.get(SEGMENT_STEPS).filter(|_| segment.steps.is_some()).map(Node::outline);
        // The hash is stored, so that of a segment without steps has no place for them.
        let mut reading = schemas.outline(options);
        reading.extend(steps_outline.clone().map(Some));
        let recipe = (
            reading,
            options.get(SEGMENT_REPEATS).and_then(Node::text),
            query_text,
            has_times.then(|| zone_name(zone)),
        );
        Some(Self {
            recipe: blake3::hash(serde_json::json!(recipe).to_string().as_bytes()).into(),
            steps_outline,
            settle: settle?,
            segment,
            decoding,
            file: file?,
            query: query?,
            commands: commands?,
            max_shrink_percent: max_shrink_percent?.map(|percent| percent as u64),
            zone: zone.clone(),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.segment.definition.name
    }

    /// The percentage of these rows that a load may remove without `force`.
    pub(crate) fn max_shrink_percent(&self, rows: u64) -> u64 {
        self.max_shrink_percent.unwrap_or(if rows < MIN_GUARDED_ROWS { 100 } else { DEFAULT_MAX_SHRINK_PERCENT })
    }

    /// The first option in which two declarations of a segment differ. Two apps can share a segment only if there is
    /// none.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let mine = &self.segment.definition;
        let its = &other.segment.definition;
        let same_paths = |paths: fn(&Self) -> Vec<&PathBuf>| {
            let mine = paths(self);
            let its = paths(other);
            mine.len() == its.len() && mine.iter().zip(its).all(|(mine, its)| same_path(mine, its))
        };
        let parts = [
            ("`schema` or `format`", self.decoding.reads_like(&other.decoding)),
            ("`steps`", self.steps_outline == other.steps_outline),
            ("`timezone`", !has_times(&self.segment) || self.zone == other.zone),
            ("`key`", mine.identity == its.identity),
            ("`stores`, or the `timezone` of their times", mine.stores == its.stores),
            (
                "`any_prefix` or `allow_gaps`",
                self.segment.stores.iter().zip(&*other.segment.stores).all(|(mine, its)| mine.is_checked_like(its)),
            ),
            ("`repeats` or `history`", mine == its),
            ("`file`", same_paths(|plan| Vec::from_iter(&plan.file))),
            ("the query", self.query == other.query),
            ("`commands`", same_paths(|plan| plan.commands.iter().flat_map(|at| [&at.directory, &at.data]).collect())),
            ("`settle`", self.settle == other.settle),
            ("`max_shrink_percent`", self.max_shrink_percent == other.max_shrink_percent),
        ];
        parts.into_iter().find(|(_, is_same)| !is_same).map(|(what, _)| what)
    }
}
