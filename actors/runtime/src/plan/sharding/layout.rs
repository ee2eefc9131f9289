//! What the nodes of a cluster must agree on about an app, and what an edit must not change.

use std::collections::{BTreeMap, BTreeSet};

use millrace_config::Node;
use millrace_connectors::api::AfterReading;
use millrace_operators::{Grouping, Partitioning};
use serde::{Deserialize, Serialize};

use super::Shard;
use crate::plan::{AppPlan, SourcePlan};

/// The options of an app file, at any depth, that affect what happens to a record.
const RULES: [&str; 10] =
    ["timezone", "schemas", "schema", "format", "records", "stores", "steps", "where", "columns", "totals"];

pub(in crate::plan) fn rule_parameters(root: &Node) -> String {
    root.parameters_under(&RULES).into_iter().map(|value| format!("{value:?}")).collect()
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
    /// By source: how its files are assigned to shards.
    routes: BTreeMap<String, String>,
}

impl SourcePlan {
    /// Whether only the shard that has read a file knows not to read it again.
    fn remembers_files(&self) -> bool {
        self.capabilities().after_reading != AfterReading::Gone || self.rules.has_unique_names
    }
}

impl AppPlan {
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

    /// Checks that this app can continue the shards of a `stored` layout, and returns the new layout. Shards by file
    /// have no keyed state, so they may become any other kind.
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
        // The routes of removed sources are kept, because such a source may come back.
        stored.routes.append(&mut routes);
        Ok(Layout { shards, ..stored })
    }

    /// A hash of the app file, its grammars and the parameters in its rules. Overlays and other parameters, such as
    /// addresses and widths, are left out, because they may differ from node to node.
    pub fn edition(&self) -> &str {
        self.file.edition.get_or_init(|| {
            let texts = self.file.texts.iter().filter(|(file, _)| !self.file.overlays.contains(file));
            let whole = String::from_iter(BTreeSet::from_iter(texts.map(|(_, text)| text.as_str())));
            blake3::hash((whole + &self.file.rule_parameters).as_bytes()).to_hex()[..8].to_owned()
        })
    }

    /// Describes how a cluster would run the app, for people.
    pub fn in_a_cluster(&self) -> Result<String, ShardingError> {
        let shared = self.sinks.iter().find(|sink| !sink.config.can_be_sharded());
        let why = match shared.filter(|_| self.shard_count() > 1) {
            _ if self.exports().next().is_some() || self.imports().next().is_some() => {
                "`export` and `import` need both apps in one server".to_owned()
            }
            _ if self.trace.is_some() => "`trace` needs a single server".to_owned(),
_ if self.graph.cites_units() => "`unit()` needs a single server, because each shard numbers its own units; cite `file.name` and `record_number()`".to_owned(),
_ if !self.graph.measures().is_empty() => "`measures` need a single server".to_owned(),
_ if self.history.is_some() => "a cluster keeps every commit in its own `store`; remove `history`".to_owned(),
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
}
