//! The app file, checked and compiled.

pub(crate) mod names;
mod segment;
mod sink;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;
use millrace_config::{Document, MAX_FILE_BYTES, Node, Problems, all, suggestion};
use millrace_operators::{Graph, GraphBuilder, Grouping};

use crate::alerts::Alerts;
use crate::lookup_manager;
use crate::supervisor::Policy;

pub(crate) use segment::SegmentPlan;
pub(crate) use sink::{REJECTED, SinkPlan};
pub(crate) use source::Source;

const SECTIONS: [&str; 12] = [
    "name",
    "params",
    "timezone",
    "lookups",
    "sources",
    "chain",
    "context",
    "sinks",
    "output",
    "state",
    "supervision",
    "alerts",
];
const DEFAULT_WIDTH: usize = 2;
const MAX_WIDTH: usize = 256;
const DEFAULT_STATE_MEMORY: usize = 256 << 20;
const STATE_MEMORY: RangeInclusive<usize> = 1 << 20..=16 << 40;

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    #[error("cannot read {}: {cause}\n", file.display())]
    Unreadable { file: PathBuf, cause: String },
    #[error(transparent)]
    Wrong(#[from] Problems),
}

pub struct App {
    pub(crate) name: String,
    pub(crate) zone: TimeZone,
    pub(crate) segments: Vec<Arc<SegmentPlan>>,
    pub(crate) sources: Vec<Source>,
    /// How many chains each group of variant C has. The other variants have one entry.
    pub(crate) widths: Vec<usize>,
    pub(crate) graph: Graph,
    pub(crate) sinks: Vec<SinkPlan>,
    pub(crate) output: PathBuf,
    /// In bytes, for all stateful steps together.
    pub(crate) state_memory: usize,
    pub(crate) alerts: Option<Alerts>,
    /// By actor, the lookup manager too.
    policies: BTreeMap<String, Policy>,
    file: PathBuf,
    settings: BTreeMap<String, String>,
    parameters: BTreeSet<String>,
}

impl App {
    /// Reads and checks an app file. It touches no other file.
    pub fn load(file: &Path, settings: &BTreeMap<String, String>) -> Result<Self, AppError> {
        let unreadable = |cause: String| AppError::Unreadable { file: file.to_owned(), cause };
        let mut text = String::new();
        match std::fs::File::open(file).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
            Ok(bytes) if bytes as u64 <= MAX_FILE_BYTES => {}
            Ok(_) => return Err(unreadable(format!("an app file may have {} MiB at most", MAX_FILE_BYTES >> 20))),
            Err(error) => return Err(unreadable(error.to_string())),
        }
        let document = Document::parse(&file.to_string_lossy(), &text, settings, &|name| std::env::var(name).ok());
        Ok(document.finish(Self::read(&document, file, settings))?)
    }

    /// The app as its file has it now.
    pub(crate) fn load_again(&self) -> Result<Self, String> {
        Self::load(&self.file, &self.settings).map_err(|error| match error {
            AppError::Wrong(problems) => problems.brief(),
            unreadable => unreadable.to_string().trim_end().to_owned(),
        })
    }

    fn read(document: &Document, file: &Path, settings: &BTreeMap<String, String>) -> Option<Self> {
        let directory = directory_of(file);
        let sections = document.root().fields(&SECTIONS)?;
        let name = sections.required("name").and_then(|node| match node.name()? {
            "lookup-manager" => node.refuse("that name belongs to the server's own actor", ""),
            name => Some(name),
        });
        let zone = sections.or("timezone", TimeZone::UTC, read_zone).unwrap_or(TimeZone::UTC);
        let entries = |node: Option<&'_ Node>| node.and_then(Node::entries).unwrap_or_default().to_vec();
        let segments: Vec<Option<SegmentPlan>> = (entries(sections.get("lookups")).iter())
            .map(|(name, segment)| SegmentPlan::read(name, segment, directory, &zone))
            .collect();
        let shapes: Vec<_> = segments.iter().map(|plan| plan.as_ref().map(|plan| plan.segment.clone())).collect();

        let mut graph = GraphBuilder::new(&zone, &shapes);
        let sources = sections.required("sources").and_then(|node| at_least_one(node, "source"));
        let sources =
            all(entries(sources).iter().map(|(name, source)| Source::read(name, source, directory, &mut graph)));
        let chain = sections.get("chain").and_then(|chain| chain.fields(&["width", "steps"]));
        if let Some(steps) = chain.and_then(|chain| chain.get("steps")) {
            graph.chain(steps);
        }
        if let Some(contexts) = sections.get("context") {
            graph.contexts(contexts);
        }
        let sinks = sections.required("sinks").and_then(|node| at_least_one(node, "sink"));
        let sinks = all(entries(sinks).iter().map(|(name, sink)| SinkPlan::read(name, sink, &mut graph)));
        let graph = graph.finish();

        let widths = read_widths(chain.and_then(|chain| chain.get("width")), &graph);
        let output =
            sections.or("output", "out", |output| output.fields(&["directory"])?.required("directory")?.text());
        let state_memory = sections.or("state", DEFAULT_STATE_MEMORY, |state| {
            state.fields(&["memory"])?.or("memory", DEFAULT_STATE_MEMORY, |memory| memory.size(STATE_MEMORY))
        });
        let alerts = sections.optional("alerts", Alerts::read);
        let build = || {
            Some(Self {
                name: name?.to_owned(),
                zone,
                segments: all(segments)?.into_iter().map(Arc::new).collect(),
                sources: sources?,
                widths: widths?,
                graph,
                sinks: sinks?,
                output: directory.join(output?),
                state_memory: state_memory?,
                alerts: alerts?,
                policies: BTreeMap::new(),
                file: file.to_owned(),
                settings: settings.clone(),
                parameters: document.parameters().clone(),
            })
        };
        let app = build();
        let actors = app.iter().flat_map(|app| names::all(app).into_iter().chain([lookup_manager::NAME.to_owned()]));
        let policies = Policy::read_all(sections.get("supervision"), actors.collect());
        Some(Self { policies, ..app? })
    }

    pub(crate) fn policy(&self, actor: &str) -> Policy {
        let mut policy = self.policies[actor];
        let sink = self.sinks.iter().find(|sink| names::sink(self, &sink.name) == actor);
        policy.max_retries = sink.and_then(|sink| sink.max_retries).or(policy.max_retries);
        policy
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where its state is, unless the user says otherwise.
    pub fn default_state(&self) -> PathBuf {
        directory_of(&self.file).join("state")
    }

    pub fn output(&self) -> &Path {
        &self.output
    }

    /// What is wrong with running these apps in one server, under these `--set` values.
    pub fn conflicts(apps: &[Self], settings: &BTreeMap<String, String>) -> Vec<String> {
        let mut found = Vec::new();
        let parameters = || apps.iter().flat_map(|app| &app.parameters).map(String::as_str);
        for name in settings.keys().filter(|name| !parameters().any(|known| known == *name)) {
            found.push(format!("--set {name}: no app has this parameter; {}", suggestion(name, parameters())));
        }
        for (position, app) in apps.iter().enumerate() {
            found.extend(apps[..position].iter().filter_map(|earlier| app.conflict_with(earlier)));
        }
        found
    }

    pub(crate) fn conflict_with(&self, other: &Self) -> Option<String> {
        let both = format!("the apps `{}` and `{}`", other.name, self.name);
        let disagrees = |mine: &&Arc<SegmentPlan>| {
            other.segments.iter().any(|its| its.name() == mine.name() && !its.agrees_with(mine))
        };
        let competes = |mine: &&Source| other.sources.iter().any(|its| its.takes_the_same_files(mine));
        if self.name == other.name {
            Some(format!("two apps are called `{}`", self.name))
        } else if same_path(&self.output, &other.output) {
            Some(format!("{both} both write to {}; give one an `output: {{ directory: ... }}`", self.output.display()))
        } else if let Some(source) = self.sources.iter().find(competes) {
            Some(format!("{both} would take each other's files from {}", source.directory.display()))
        } else {
            let segment = self.segments.iter().find(disagrees)?;
            Some(format!("{both} declare the segment `{}` in different ways", segment.name()))
        }
    }

    /// Whether a name in its directory belongs to this source. A file that two sources want belongs to the first.
    pub(crate) fn wanted_by(&self, source: usize) -> impl Fn(&std::ffi::OsStr) -> bool {
        let this = &self.sources[source];
        let rivals: Vec<_> = self.sources[..source].iter().filter(|other| other.shares_directory_with(this)).collect();
        move |name| this.wants(name) && !rivals.iter().any(|rival| rival.wants(name))
    }

    /// Variant C's pattern and groups.
    pub(crate) fn file_grouping(&self) -> Option<&Grouping> {
        self.graph.groupings().first().filter(|grouping| matches!(grouping, Grouping::ByFileName { .. }))
    }
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// As far as can be told of paths that may not exist yet.
pub(crate) fn same_path(one: &Path, other: &Path) -> bool {
    let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    resolved(one) == resolved(other)
}

fn at_least_one<'a>(node: &'a Node, what: &str) -> Option<&'a Node> {
    if node.entries()?.is_empty() { node.refuse(format!("an app needs at least one {what}"), "") } else { Some(node) }
}

fn read_zone(node: &Node) -> Option<TimeZone> {
    let name = node.text()?;
    let names: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
    // The database also answers to `localtime`, which is the host's zone.
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown() && !name.eq_ignore_ascii_case("localtime"));
    zone.or_else(|| {
        let help = Some(suggestion(name, names.iter().map(String::as_str))).filter(|help| help.starts_with("did you"));
        node.refuse(format!("unknown time zone `{name}`"), help.unwrap_or("write a name such as Europe/Berlin".into()))
    })
}

fn read_widths(width: Option<&Node>, graph: &Graph) -> Option<Vec<usize>> {
    match (graph.groupings().first(), width) {
        (Some(Grouping::ByFileName { groups, .. }), None) => Some(groups.iter().map(|(_, chains)| *chains).collect()),
        (Some(Grouping::ByFileName { .. }), Some(width)) => {
            width.refuse("with `by_file_name`, each group has its own chains", "set their numbers in `groups.chains`")
        }
        (_, None) => Some(vec![DEFAULT_WIDTH]),
        (_, Some(width)) => Some(vec![width.count(1..=MAX_WIDTH)?]),
    }
}
