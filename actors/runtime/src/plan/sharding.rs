//! The `cluster` section: into which shards an app is cut, which input each takes, and where each may run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_config::{Kind, Node, Opt, all, suggestion};
use millrace_connectors::api::AfterReading;
use millrace_operators::{ExchangePoint, Grouping, Partitioning};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{AppPlan, SourcePlan};

/// The options of an app file, at any depth, that bear on what becomes of a record.
const RULES: [&str; 10] =
    ["timezone", "schemas", "schema", "format", "records", "stores", "steps", "where", "columns", "totals"];

pub(super) fn rule_parameters(root: &Node) -> String {
    root.parameters_under(&RULES).into_iter().map(|value| format!("{value:?}")).collect()
}

/// Of one stage. State is cut no finer by key.
const MAX_SHARDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shard {
    /// Takes a share of the input.
    Files(usize),
    /// Runs the contexts for a share of the keys, on what the others hand on.
    Keys(usize),
}

impl Shard {
    /// It has whatever cannot be shared out.
    pub const FIRST: Self = Self::Files(0);
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Files(number) => write!(f, "files-{number}"),
            Self::Keys(number) => write!(f, "keys-{number}"),
        }
    }
}

const RULE_SHARDS: Opt =
    Opt::new("shards", Kind::TEXTS, "The names of the shards that the rule is for. They may have * and ?.");
const TAGS: Opt = Opt::new("tags", Kind::TEXTS, "These shards run only on nodes that have all of these tags.");
const EXLOCATE: Opt = Opt::new("exlocate", Kind::Flag, "No two of these shards run on the same node.").default("false");
const RELOCATABLE: Opt =
    Opt::new("relocatable", Kind::Flag, "If this is false, each shard waits for the node that first ran it.")
        .default("true");
const RULE_OPTIONS: &[Opt] = &[RULE_SHARDS, TAGS, EXLOCATE, RELOCATABLE];
const SHARDS: Opt =
    Opt::new("shards", Kind::Number, "How many shards each stage has. It cannot be changed later.").default("4");
const PLACEMENT: Opt =
    Opt::new("placement", Kind::List(&Kind::Map(RULE_OPTIONS)), "Rules for the nodes on which shards may run.");
pub(super) const CLUSTER: Opt =
    Opt::new("cluster", Kind::Map(&[SHARDS, PLACEMENT]), "How the app is divided among the nodes of a cluster.");

#[derive(Default)]
pub struct Sharding {
    wanted: usize,
    pub rules: Vec<Rule>,
}

pub struct Rule {
    pub shards: Vec<Shard>,
    /// A node must have all of them.
    pub tags: Vec<String>,
    pub exlocate: bool,
    pub is_relocatable: bool,
}

impl Sharding {
    /// An app with other mistakes is absent, and its section is still checked.
    pub(super) fn read(section: &Node, mut app: Option<&mut AppPlan>) -> Option<()> {
        let options = section.fields(&[SHARDS, PLACEMENT])?;
        let wanted = options.value(SHARDS, |count| count.count(1..=MAX_SHARDS));
        app.iter_mut().for_each(|app| app.sharding.wanted = wanted.unwrap_or(MAX_SHARDS));
        let rule = |node| Rule::read(node, app.as_deref());
        let rules = options.or(PLACEMENT, Vec::new(), |list| all(list.list()?.iter().map(rule)))?;
        app?.sharding.rules = rules;
        Some(())
    }
}

impl Rule {
    fn read(node: &Node, app: Option<&AppPlan>) -> Option<Self> {
        let options = node.fields(RULE_OPTIONS)?;
        let matching = |pattern: &Node| {
            let text = pattern.text()?;
            let app = app?;
            let mut shards = app.shards();
            let names = Vec::from_iter(app.shards().iter().map(Shard::to_string));
            shards.retain(|shard| WildMatch::new(text).matches(&shard.to_string()));
            let help = app.why_one_shard().map(|why| format!("the app is one shard, since {why}"));
            let help = help.unwrap_or_else(|| suggestion(text, names.iter().map(String::as_str)));
            if shards.is_empty() {
                pattern.refuse(format!("no shard's name matches `{text}`"), help)
            } else {
                Some(shards)
            }
        };
        let shards = options.required(RULE_SHARDS).and_then(|list| all(list.one_or_more()?.iter().map(matching)));
        let tags = options
            .or(TAGS, Vec::new(), |tags| all(tags.one_or_more()?.iter().map(|tag| tag.name().map(str::to_owned))));
        let exlocate = options.value(EXLOCATE, Node::boolean);
        let is_relocatable = options.value(RELOCATABLE, Node::boolean);
        Some(Self { shards: shards?.concat(), tags: tags?, exlocate: exlocate?, is_relocatable: is_relocatable? })
    }
}

impl SourcePlan {
    /// Whether any of its files can be taken without a look at the others.
    pub(crate) fn can_spread(&self) -> bool {
        self.capabilities().can_be_sharded && !self.has_senders()
    }

    /// Whether only the shard that has taken a file knows that it must not be taken again.
    fn remembers_files(&self) -> bool {
        self.capabilities().after_reading != AfterReading::Gone || self.rules.has_unique_names
    }
}

/// Why a cluster cannot run an app.
#[derive(Debug, thiserror::Error)]
pub enum ShardingError {
    #[error("the app `{app}` cannot run in a cluster: {why}")]
    Unsupported { app: String, why: String },
    #[error(
        "the cluster has the app `{app}` as {old}, and its file now gives {new}; its state cannot be cut anew, so put \
         `cluster.shards` and the keys back as they were"
    )]
    LayoutChanged { app: String, old: String, new: String },
    #[error(
        "the cluster has sent the files of the source `{name}` {old}, and would now send them {new}, to shards that do \
         not know which have been read; put `sequence`, `silent_after` and `by_file_name` back as they were"
    )]
    RouteChanged { name: String, old: String, new: String },
}

/// All that decides which shard has which state. It is stored, so its wording must not change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    shards: String,
    /// By source: how its files find their shard.
    routes: BTreeMap<String, String>,
}

impl AppPlan {
    /// Why a cluster runs it as one shard, whatever its file asks for.
    pub(crate) fn why_one_shard(&self) -> Option<String> {
        match self.graph.partitioning() {
            Partitioning::Impossible(why) => Some(why.to_string()),
            Partitioning::ByCapture => (self.sources.iter().find(|source| !source.can_spread()))
                .map(|source| format!("one shard must read all of the source `{}`", source.name)),
            Partitioning::ByFile | Partitioning::ByKey(_) => None,
        }
    }

    /// Of each stage.
    pub fn shard_count(&self) -> usize {
        if self.why_one_shard().is_some() { 1 } else { self.sharding.wanted }
    }

    fn has_two_stages(&self) -> bool {
        matches!(self.graph.partitioning(), Partitioning::ByKey(_)) && self.sharding.wanted > 1
    }

    pub fn shards(&self) -> Vec<Shard> {
        let keys = if self.has_two_stages() { self.shard_count() } else { 0 };
        (0..self.shard_count()).map(Shard::Files).chain((0..keys).map(Shard::Keys)).collect()
    }

    pub fn layout(&self) -> Layout {
        let shards = match (self.shard_count(), self.graph.partitioning()) {
            (1, _) => "1 shard".to_owned(),
            (count, Partitioning::ByKey(exchange_point)) => {
                format!("{count} shards by [{}]", exchange_point.key.join(", "))
            }
            (count, Partitioning::ByCapture) => format!("{count} shards by captured value"),
            (count, _) => format!("{count} shards by file"),
        };
        let route = |source: &SourcePlan| match (self.graph.partitioning(), self.file_grouping()) {
            _ if !source.can_spread() || self.shard_count() == 1 => format!("to {}", Shard::FIRST),
            (Partitioning::ByCapture, Some(Grouping::ByFileName { pattern, .. })) => format!("by `{pattern}`"),
            _ => "by their names".to_owned(),
        };
        Layout { shards, routes: self.sources.iter().map(|source| (source.name.clone(), route(source))).collect() }
    }

    /// What a `stored` layout becomes under this app, if its shards can go on. Those by file have no state to misplace.
    pub fn continued_layout(&self, mut stored: Layout) -> Result<Layout, ShardingError> {
        let Layout { shards, mut routes } = self.layout();

        if stored.shards != shards && stored.shards != format!("{} shards by file", self.shard_count()) {
            return Err(ShardingError::LayoutChanged { app: self.name.clone(), old: stored.shards, new: shards });
        }
        for name in self.sources.iter().filter(|source| source.remembers_files()).map(|source| &source.name) {
            if let Some(old) = stored.routes.get(name).filter(|old| **old != routes[name]) {
                return Err(ShardingError::RouteChanged {
                    name: name.clone(),
                    old: old.clone(),
                    new: routes[name].clone(),
                });
            }
        }
        // A source that is gone may come back.
        stored.routes.append(&mut routes);
        Ok(Layout { shards, ..stored })
    }

    /// Stands for the text of its file and its grammars, and for the parameters in its rules. Overlays and the other
    /// parameters, such as addresses and widths, may differ from node to node.
    pub fn edition(&self) -> &str {
        self.file.edition.get_or_init(|| {
            let texts = self.file.texts.iter().filter(|(file, _)| !self.file.overlays.contains(file));
            let whole = String::from_iter(BTreeSet::from_iter(texts.map(|(_, text)| text.as_str())));
            blake3::hash((whole + &self.file.rule_parameters).as_bytes()).to_hex()[..8].to_owned()
        })
    }

    /// For messages.
    pub(crate) fn flush_hint(&self, step: &str) -> String {
        match self.shard {
            None => format!("by running the earlier app file with `--once --flush={step}`"),
            Some(_) => format!("with `millrace flush {} --step {step}` under the earlier app file", self.name),
        }
    }

    /// How a cluster would run it, for people; or why none can.
    pub fn in_a_cluster(&self) -> Result<String, ShardingError> {
        let shared = self.sinks.iter().find(|sink| !sink.config.can_be_sharded());
        let why = match shared.filter(|_| self.shard_count() > 1) {
            _ if self.exports().next().is_some() || self.imports().next().is_some() => {
                "`export` and `import` need both apps in one server".to_owned()
            }
            _ if self.reads_standard_input() => "it reads standard input".to_owned(),
            Some(sink) => format!(
                "its shards cannot share the sink `{}`; let it `connect`, or set `cluster.shards` to 1",
                sink.name
            ),
            None => {
                let stages = if self.has_two_stages() { ", behind as many that read the files" } else { "" };
                let why = self.why_one_shard().map(|why| format!(", since {why}")).unwrap_or_default();
                return Ok(format!("{}{stages}{why}", self.layout().shards));
            }
        };
        Err(ShardingError::Unsupported { app: self.name.clone(), why })
    }

    /// The app as one of its shards runs it, with a directory of its own to stage files in.
    pub fn for_shard(self, shard: Shard, workplace: PathBuf) -> Self {
        Self { shard: Some(shard), workplace, ..self }
    }

    pub(crate) fn shard(&self) -> Option<Shard> {
        self.shard
    }

    /// Where this shard's records are handed on.
    pub(crate) fn exchange_point(&self) -> Option<&ExchangePoint> {
        match self.graph.partitioning() {
            Partitioning::ByKey(exchange_point) if self.shard.is_some() && self.has_two_stages() => {
                Some(exchange_point)
            }
            _ => None,
        }
    }

    /// Whether it takes any input of this source.
    pub(crate) fn reads_source(&self, source: &SourcePlan) -> bool {
        match self.shard() {
            None | Some(Shard::FIRST) => true,
            Some(Shard::Files(_)) => source.can_spread(),
            Some(Shard::Keys(_)) => false,
        }
    }

    pub fn shard_of_file(&self, source: &SourcePlan, name: &Path) -> Shard {
        match self.graph.partitioning() {
            _ if !source.can_spread() => Shard::FIRST,
            Partitioning::ByCapture => self.shard_of_text(self.scope_of(name).unwrap_or_default().as_bytes()),
            _ => self.shard_of_text(name.as_os_str().as_bytes()),
        }
    }

    /// Stored state depends on it.
    pub fn shard_of_text(&self, text: &[u8]) -> Shard {
        let hash = blake3::hash(text);
        Shard::Files(u32::from_le_bytes(hash.as_bytes().as_chunks().0[0]) as usize % self.shard_count())
    }
}
