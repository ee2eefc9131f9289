//! An entry of `lookups`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;
use millrace_checkpoint::Digest;
use millrace_config::Node;
use millrace_formats::value::zone_name;
use millrace_formats::{Feed, Type};
use millrace_operators::Segment;

use super::same_path;
use super::source::Setting;
use crate::lookup_manager::PostgresQuery;

const OPTIONS: [&str; 5] = ["file", "postgres", "commands", "settle", "max_shrink_percent"];
const DEFAULT_SETTLE: Duration = Duration::from_secs(2);
const DEFAULT_MAX_SHRINK_PERCENT: u64 = 50;
/// In a smaller segment, a few rows are a large share.
const MIN_GUARDED_ROWS: u64 = 100;

#[derive(Clone)]
pub(crate) struct SegmentPlan {
    pub(crate) segment: Segment,
    pub(crate) feed: Feed,
    /// Loaded whenever its content has changed.
    pub(crate) file: Option<PathBuf>,
    pub(crate) postgres: Option<PostgresQuery>,
    pub(crate) commands: Option<CommandPlaces>,
    /// How long its file or a command file must stay unchanged before it is read.
    pub(crate) settle: Duration,
    /// Stands for how its file or query is read. With another one, the same content is loaded again.
    pub(crate) recipe: Digest,
    /// How much of its rows a load may take away without `force`. It may never take all.
    max_shrink_percent: Option<u64>,
    /// For times without an offset.
    pub(crate) zone: TimeZone,
}

#[derive(Clone)]
pub(crate) struct CommandPlaces {
    /// Where the command files arrive.
    pub(crate) directory: PathBuf,
    /// Where the files are that they load.
    pub(crate) data: PathBuf,
}

impl CommandPlaces {
    fn read(node: &Node, base: &Path) -> Option<Self> {
        let path = |node: &Node| node.text().map(|path| base.join(path));
        if node.is_single() {
            return path(node).map(|directory| Self { data: directory.clone(), directory });
        }
        let options = node.fields(&["directory", "data"])?;
        let directory = options.required("directory").and_then(path)?;
        let data = options.optional("data", path)?;
        Some(Self { data: data.unwrap_or_else(|| directory.clone()), directory })
    }
}

fn has_times(segment: &Segment) -> bool {
    segment.schema.fields.iter().any(|field| field.ty == Type::Timestamp)
}

impl SegmentPlan {
    pub(super) fn read(name: &Node, node: &Node, Setting { directory, zone, schemas }: Setting) -> Option<Self> {
        let options = node.fields(&[&OPTIONS[..], &Segment::OPTIONS, &Feed::PLAIN_OPTIONS].concat())?;
        let file = options.optional("file", |file| file.text().map(|file| directory.join(file)));
        let postgres = options.optional("postgres", |postgres| match options.get("file") {
            Some(_) => postgres.refuse("a segment comes from a `file` or from `postgres`, not both", ""),
            None => PostgresQuery::read(postgres, directory),
        });
        let commands = options.optional("commands", |commands| CommandPlaces::read(commands, directory));
        let settle = options.or("settle", DEFAULT_SETTLE, Node::duration);
        let max_shrink_percent = options.optional("max_shrink_percent", |percent| percent.count(0..=100));
        let name = name.name();
        let feed = Feed::read(options, schemas, directory, zone)?;
        let segment = Segment::read(name?, feed.types().next()?.clone(), zone, options)?;
        let has_times = has_times(&segment);
        let query = postgres.as_ref().and_then(|query| Some(&query.as_ref()?.sql));
        let recipe = (
            schemas.outline(options),
            options.get("repeats").and_then(Node::text),
            query,
            has_times.then(|| zone_name(zone)),
        );
        Some(Self {
            recipe: blake3::hash(serde_json::json!(recipe).to_string().as_bytes()).into(),
            settle: settle?,
            segment,
            feed,
            file: file?,
            postgres: postgres?,
            commands: commands?,
            max_shrink_percent: max_shrink_percent?.map(|percent| percent as u64),
            zone: zone.clone(),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.segment.definition.name
    }

    /// How many percent of these rows a load may take away without `force`.
    pub(crate) fn max_shrink_percent(&self, rows: u64) -> u64 {
        self.max_shrink_percent.unwrap_or(if rows < MIN_GUARDED_ROWS { 100 } else { DEFAULT_MAX_SHRINK_PERCENT })
    }

    /// What keeps two apps that declare this segment from sharing it.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let mine = &self.segment.definition;
        let its = &other.segment.definition;
        let same_paths = |paths: fn(&Self) -> Vec<&PathBuf>| {
            let mine = paths(self);
            let its = paths(other);
            mine.len() == its.len() && mine.iter().zip(its).all(|(mine, its)| same_path(mine, its))
        };
        let parts = [
            ("`schema` or `format`", self.feed.is_like(&other.feed)),
            ("`timezone`", !has_times(&self.segment) || self.zone == other.zone),
            ("`key`", mine.identity == its.identity),
            ("`stores`, or the `timezone` of their times", mine.stores == its.stores),
            (
                "`any_prefix` or `allow_gaps`",
                self.segment.stores.iter().zip(&*other.segment.stores).all(|(mine, its)| mine.is_checked_like(its)),
            ),
            ("`repeats` or `history`", mine == its),
            ("`file`", same_paths(|plan| Vec::from_iter(&plan.file))),
            ("`postgres`", self.postgres == other.postgres),
            ("`commands`", same_paths(|plan| plan.commands.iter().flat_map(|at| [&at.directory, &at.data]).collect())),
            ("`settle`", self.settle == other.settle),
            ("`max_shrink_percent`", self.max_shrink_percent == other.max_shrink_percent),
        ];
        parts.into_iter().find(|(_, is_same)| !is_same).map(|(what, _)| what)
    }
}
