//! The app file, checked and compiled.

mod beacon;
mod file_name;
mod inlet;
mod intake;
mod links;
pub(crate) mod names;
mod outlet;
mod outline;
mod placement;
mod segment;
mod sharding;
mod sink;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::tz::TimeZone;
use millrace_checkpoint::LEDGER_RETENTION;
use millrace_config::{Document, MAX_FILE_BYTES, Node, Problems, Texts, all, suggestion};
use millrace_formats::NamedSchemas;
use millrace_formats::value::read_zone;
use millrace_operators::{Graph, GraphBuilder, Grouping};

use crate::alerts::Alerts;
use crate::files::paths;
use crate::supervisor::Policy;
use crate::{audit, lookup_manager};

pub(crate) use beacon::Beacon;
pub(crate) use file_name::{FileName, Naming};
pub(crate) use inlet::{Cutting, Inlet, Live, Poll, Subscription};
pub(crate) use intake::{Directory, FileOrder, Handling, Intake};
pub(crate) use outlet::{Export, Outlet, Table};
pub use outline::{Outline, OutlineNode};
use placement::Placement;
pub(crate) use segment::{CommandPlaces, SegmentPlan};
use sharding::Sharding;
pub(crate) use sharding::{Layout, Shard, Tenure};
pub(crate) use sink::{Gather, REJECTED, SinkPlan};
use source::Setting;
pub(crate) use source::Source;

const SECTIONS: [&str; 16] = [
    "name",
    "params",
    "timezone",
    "schemas",
    "lookups",
    "sources",
    "chain",
    "context",
    "sinks",
    "output",
    "rejects",
    "state",
    "supervision",
    "placement",
    "cluster",
    "alerts",
];
const DEFAULT_WIDTH: usize = 2;
const MAX_WIDTH: usize = 256;
const DEFAULT_KEEP_REJECTS: Duration = Duration::from_secs(30 * 86_400);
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
    /// Whether a unit waits for a chain that is idle, where otherwise they take turns.
    pub(crate) is_idle_first: bool,
    placement: Placement,
    pub(crate) graph: Graph,
    pub(crate) sinks: Vec<SinkPlan>,
    pub(crate) output: PathBuf,
    /// The same, as the app file spells it.
    pub(crate) spelled_output: String,
    /// Where its staging directory is: in `output`, unless it is a shard.
    pub(crate) workplace: PathBuf,
    pub(crate) sharding: Sharding,
    pub(crate) tenure: Option<Tenure>,
    /// How long a rejected record can be replayed.
    pub(crate) keep_rejects: Duration,
    /// In bytes, for all stateful steps together.
    pub(crate) state_memory: usize,
    pub(crate) alerts: Option<Alerts>,
    /// By actor, the lookup manager too.
    policies: BTreeMap<String, Policy>,
    file: PathBuf,
    overlays: Vec<PathBuf>,
    /// Of its file, its grammars and its overlays.
    texts: Texts,
    edition: OnceLock<String>,
    settings: BTreeMap<String, String>,
    parameters: BTreeSet<String>,
    /// The values of those that bear on a record's result.
    rule_parameters: String,
}

impl App {
    /// Reads and checks an app file, and the grammars that it names. It touches no other file.
    pub fn load(file: &Path, settings: &BTreeMap<String, String>) -> Result<Self, AppError> {
        Self::load_with(file, settings, Texts::new())
    }

    /// A file that is among the `texts` is not read again.
    fn load_with(file: &Path, settings: &BTreeMap<String, String>, mut texts: Texts) -> Result<Self, AppError> {
        let document = read_document(file, settings, &mut texts)?;
        let app = document.with_texts(&mut texts, || Self::read(&document, file, settings));
        Ok(Self { texts, ..document.finish(app)? })
    }

    /// Changes the placement of the app that this overlay is for.
    pub fn overlay(apps: &mut [Self], file: &Path, settings: &BTreeMap<String, String>) -> Result<(), AppError> {
        let mut texts =
            Texts::from_iter(apps.iter().filter_map(|app| Some((file.to_owned(), app.texts.get(file)?.clone()))));
        let document = read_document(file, settings, &mut texts)?;
        let mut change = || {
            let options = document.root().fields(&["app", "placement"])?;
            let position = match options.get("app") {
                Some(name) => apps
                    .iter()
                    .position(|app| name.is(&app.name))
                    .or_else(|| name.unknown("app", apps.iter().map(Self::name))),
                None if apps.len() == 1 => Some(0),
                None => options.missing("`app`, the name of the one that this is for,"),
            };
            let section = options.required("placement")?;
            let app = &mut apps[position?];
            let actors = names::all(app);
            app.placement.change(section, &actors);
            app.overlays.push(file.to_owned());
            app.texts.append(&mut texts);
            app.parameters.extend(document.parameters().iter().cloned());
            Some(())
        };
        Ok(document.finish(change())?)
    }

    /// The app as its file and its overlays have it now.
    pub(crate) fn load_again(&self) -> Result<Self, String> {
        self.read_again(Texts::new()).map(|app| app.under(self.tenure))
    }

    /// The same app once more, whatever has become of its file.
    pub(crate) fn duplicate(&self) -> Result<Self, String> {
        self.read_again(self.texts.clone())
    }

    fn read_again(&self, texts: Texts) -> Result<Self, String> {
        let overlaid = Self::load_with(&self.file, &self.settings, texts).and_then(|mut app| {
            let apps = std::slice::from_mut(&mut app);
            self.overlays.iter().try_for_each(|file| Self::overlay(apps, file, &self.settings)).map(|()| app)
        });
        overlaid.map_err(|error| match error {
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
        let schemas = NamedSchemas::read(sections.get("schemas"));
        let setting = Setting { directory, zone: &zone, schemas: &schemas };
        let segments: Vec<Option<SegmentPlan>> = (entries(sections.get("lookups")).iter())
            .map(|(name, segment)| SegmentPlan::read(name, segment, setting))
            .collect();
        let shapes: Vec<_> = segments.iter().map(|plan| plan.as_ref().map(|plan| plan.segment.clone())).collect();

        let mut graph = GraphBuilder::new(&zone, &shapes, sections.get("context"));
        let sources = sections.required("sources").and_then(|node| at_least_one(node, "source"));
        let sources =
            all(entries(sources).iter().map(|(name, source)| Source::read(name, source, setting, &mut graph)));
        let chain = sections.get("chain").and_then(|chain| chain.fields(&["width", "distribute", "steps"]));
        if let Some(steps) = chain.and_then(|chain| chain.get("steps")) {
            graph.chain(steps);
        }
        if let Some(contexts) = sections.get("context") {
            graph.contexts(contexts);
        }
        graph.offer_ledger(audit::ledger_schema());
        let sinks = sections.required("sinks").and_then(|node| at_least_one(node, "sink"));
        let output =
            sections.or("output", "out", |output| output.fields(&["directory"])?.required("directory")?.text());
        let sink =
            |(name, sink): &(Node, Node)| SinkPlan::read(name, sink, setting, output.unwrap_or_default(), &mut graph);
        let sinks = all(entries(sinks).iter().map(sink));
        let graph = graph.finish();

        let widths = read_widths(chain.and_then(|chain| chain.get("width")), &graph);
        let distribute = chain.and_then(|chain| chain.get("distribute"));
        let is_idle_first = distribute
            .map_or(Some(false), |node| node.choice("choice", [("round_robin", false), ("idle_first", true)]));
        let state_memory = sections.or("state", DEFAULT_STATE_MEMORY, |state| {
            state.fields(&["memory"])?.or("memory", DEFAULT_STATE_MEMORY, |memory| memory.size(STATE_MEMORY))
        });
        let keep_rejects = sections.or("rejects", DEFAULT_KEEP_REJECTS, read_keep_rejects);
        let alerts = sections.optional("alerts", Alerts::read);
        let build = || {
            Some(Self {
                name: name?.to_owned(),
                zone,
                segments: all(segments)?.into_iter().map(Arc::new).collect(),
                sources: sources?,
                widths: widths?,
                is_idle_first: is_idle_first?,
                placement: Placement::default(),
                graph,
                sinks: sinks?,
                output: directory.join(output?),
                spelled_output: output?.to_owned(),
                workplace: directory.join(output?),
                sharding: Sharding::default(),
                tenure: None,
                keep_rejects: keep_rejects?,
                state_memory: state_memory?,
                alerts: alerts?,
                policies: BTreeMap::new(),
                file: file.to_owned(),
                overlays: Vec::new(),
                texts: Texts::new(),
                edition: OnceLock::new(),
                settings: settings.clone(),
                parameters: document.parameters().clone(),
                rule_parameters: sharding::rule_parameters(document.root()),
            })
        };
        let mut app =
            build().inspect(|app| app.check_places(&entries(sections.get("sources")), &entries(sections.get("sinks"))));
        sections.optional("cluster", |section| Sharding::read(section, app.as_mut()));
        let mut actors = Vec::from_iter(app.iter().flat_map(names::all));
        let mut placement = Placement::default();
        if let Some(section) = sections.get("placement") {
            placement.change(section, &actors);
        }
        actors.extend(app.is_some().then(|| lookup_manager::NAME.to_owned()));
        let policies = Policy::read_all(sections.get("supervision"), actors);
        Some(Self { policies, placement, ..app? })
    }

    /// Reports the places that two parts of the app cannot share.
    fn check_places(&self, sources: &[(Node, Node)], sinks: &[(Node, Node)]) {
        for (at, (source, (name, _))) in self.sources.iter().zip(sources).enumerate() {
            if let Some(archive) =
                self.sources[..at].iter().find_map(|earlier| earlier.intake.disagrees_on_archive(&source.intake))
            {
                name.problem(
                    format!("{} is also the archive of a source with another `keep`", archive.display()),
                    "give each its own",
                );
            }
            let exclusive = |source: &Source| source.inlet.as_ref()?.exclusive();
            if let Some(read) =
                exclusive(source).filter(|read| self.sources[..at].iter().filter_map(exclusive).any(|its| its == *read))
            {
                name.problem(format!("another source already reads {read}"), "");
            }
        }
        let inputs =
            self.sources.iter().flat_map(|source| &source.intake.directories).map(|directory| directory.path.clone());
        let used = Vec::from_iter(inputs.chain(self.tables().into_values()));
        for (source, (name, _)) in
            self.sources.iter().zip(sources).filter(|(source, _)| source.intake.archive.keep.is_some())
        {
            if let Some(archive) =
                source.intake.archives().find(|archive| used.iter().any(|other| same_path(archive, other)))
            {
                name.problem(
                    format!("`keep` would delete from {}, which has another use", archive.display()),
                    "give the archive a directory of its own",
                );
            }
        }
        for (at, (sink, (name, _))) in self.sinks.iter().zip(sinks).enumerate() {
            let directory = paths::table(self, &sink.name, sink.directory.as_deref());
            if self.sources.iter().any(|source| source.intake.watches(&directory)) {
                name.problem("its files would be taken as input", "give it another `directory`");
            } else if self.sinks[..at].iter().any(|earlier| earlier.shares_stream_with(sink)) {
                name.problem("another sink already writes to this stream", "give one sink both in `from`");
            } else if let Some(other) =
                self.sinks[..at].iter().find(|earlier| earlier.collides_with(sink, self.directory()))
            {
                name.problem(
                    format!("`{}` writes the same names into the same directory", other.name),
                    "put `{sink}` in `name`",
                );
            }
        }
    }

    /// The app as `rerun` needs it: all that it writes goes below `output`, and it moves and announces nothing.
    pub(crate) fn redirected(mut self, output: &Path) -> Self {
        for Source { intake, sequence, silent_after, .. } in &mut self.sources {
            intake.handling = Handling::ReadOnly;
            intake.has_unique_names = false;
            intake.archive = Default::default();
            *sequence = None;
            *silent_after = None;
        }
        self.sources.iter_mut().for_each(|source| source.inlet = None);
        self.sinks.iter_mut().for_each(SinkPlan::keep_local);
        for plan in self.segments.iter_mut().map(Arc::make_mut) {
            plan.postgres = None;
            plan.commands = None;
        }
        Self { output: output.to_owned(), keep_rejects: Duration::ZERO, alerts: None, ..self }.under(None)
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
        self.directory().join("state")
    }

    /// What the paths in its file start from.
    pub(crate) fn directory(&self) -> &Path {
        directory_of(&self.file)
    }

    pub(crate) fn source_named(&self, name: &str) -> Option<usize> {
        self.sources.iter().position(|source| source.name == name)
    }

    /// Where each sink's files go, by its name. One that writes none here is left out.
    pub(crate) fn tables(&self) -> BTreeMap<String, PathBuf> {
        let sinks = self
            .sinks
            .iter()
            .filter(|sink| sink.file_name.is_some() && sink.outlet.is_none())
            .map(|sink| (&*sink.name, sink.directory.as_deref()));
        sinks
            .chain([(REJECTED, None)])
            .map(|(name, directory)| (name.to_owned(), paths::table(self, name, directory)))
            .collect()
    }

    /// Where each sink's rows go, for people. One that discards is left out.
    pub fn destinations(&self) -> BTreeMap<String, String> {
        let tables = self.tables().into_iter().map(|(name, table)| (name, table.display().to_string()));
        let outlets = self.sinks.iter().filter_map(|sink| Some((sink.name.clone(), sink.outlet.as_ref()?.to_string())));
        let exports =
            self.exports().map(|(sink, export)| (sink.name.clone(), format!("the stream `{}`", export.stream)));
        tables.chain(outlets).chain(exports).collect()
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
        found.extend(Self::ring(apps).into_iter().chain(Self::unknown_import(apps)));
        found
    }

    pub(crate) fn conflict_with(&self, other: &Self) -> Option<String> {
        let both = format!("the apps `{}` and `{}`", other.name, self.name);
        let difference = |mine: &Arc<SegmentPlan>| {
            let what = other.segments.iter().find(|its| its.name() == mine.name())?.difference(mine)?;
            Some(format!("{both} declare the segment `{}` in different ways: see {what}", mine.name()))
        };
        let intakes =
            || self.sources.iter().flat_map(|mine| other.sources.iter().map(|its| (&mine.intake, &its.intake)));
        if self.name == other.name {
            Some(format!("two apps are called `{}`", self.name))
        } else if same_path(&self.output, &other.output) {
            Some(format!("{both} both write to {}; give one an `output: {{ directory: ... }}`", self.output.display()))
        } else if let Some(directory) = intakes().find_map(|(mine, its)| mine.competes_with(its)) {
            Some(format!("{both} would take each other's files from {}", directory.display()))
        } else if let Some(archive) = intakes().find_map(|(mine, its)| mine.disagrees_on_archive(its)) {
            Some(format!("{both} share the archive {}, and differ in its `keep`", archive.display()))
        } else {
            self.segments.iter().find_map(difference).or_else(|| self.link_conflict(other, &both))
        }
    }

    /// Whether a name in this directory belongs to this source. A file that two sources want belongs to the first.
    pub(crate) fn wanted_by(&self, source: usize, directory: &Path) -> impl Fn(&std::ffi::OsStr) -> bool {
        let rivals: Vec<_> = self.sources[..source].iter().filter(|other| other.intake.watches(directory)).collect();
        move |name| self.sources[source].intake.wants(name) && !rivals.iter().any(|rival| rival.intake.wants(name))
    }

    /// The value that picks a file's group in variant C, or why there is none. In the other variants it is empty.
    pub(crate) fn scope_of(&self, file: &Path) -> Result<Arc<str>, String> {
        let Some(Grouping::ByFileName { pattern, .. }) = self.file_grouping() else { return Ok(Arc::from("")) };
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let value = pattern.captures(&name).and_then(|captures| captures.get(1)).map(|value| Arc::from(value.as_str()));
        value.ok_or_else(|| format!("its name does not match `by_file_name: {pattern}`, so it belongs to no group"))
    }

    /// Variant C's pattern and groups.
    pub(crate) fn file_grouping(&self) -> Option<&Grouping> {
        self.graph.groupings().first().filter(|grouping| matches!(grouping, Grouping::ByFileName { .. }))
    }
}

/// Parses the file's entry of `texts`, which is read first if it is not there.
pub(crate) fn read_document(
    file: &Path,
    settings: &BTreeMap<String, String>,
    texts: &mut Texts,
) -> Result<Document, AppError> {
    let unreadable = |cause: String| AppError::Unreadable { file: file.to_owned(), cause };
    if !texts.contains_key(file) {
        let mut text = String::new();
        match std::fs::File::open(file).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
            Ok(bytes) if bytes as u64 <= MAX_FILE_BYTES => texts.insert(file.to_owned(), text),
            Ok(_) => return Err(unreadable(format!("an app file may have {} MiB at most", MAX_FILE_BYTES >> 20))),
            Err(error) => return Err(unreadable(error.to_string())),
        };
    }
    Ok(Document::parse(&file.to_string_lossy(), &texts[file], settings, &millrace_config::from_environment))
}

pub(crate) fn directory_of(file: &Path) -> &Path {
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

fn read_keep_rejects(rejects: &Node) -> Option<Duration> {
    rejects.fields(&["keep"])?.or("keep", DEFAULT_KEEP_REJECTS, |keep| match keep.duration()? {
        long if long > LEDGER_RETENTION => {
            keep.refuse(format!("the ledger itself is kept for {}d", LEDGER_RETENTION.as_secs() / 86_400), "")
        }
        keep => Some(keep),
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
