//! The `cluster` section: how many shards an app has, and on which nodes they may run.

use millrace_config::{Kind, Node, Opt, all, suggestion};
use wildmatch::WildMatch;

use super::Shard;
use crate::plan::AppPlan;

/// The most shards in one stage. The state cannot be divided more finely by key.
const MAX_SHARDS: usize = 64;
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
pub(in crate::plan) const CLUSTER: Opt =
    Opt::new("cluster", Kind::Map(&[SHARDS, PLACEMENT]), "How the app is divided among the nodes of a cluster.");

#[derive(Default)]
pub struct Sharding {
    pub(super) wanted: usize,
    pub rules: Vec<Rule>,
}

pub struct Rule {
    pub shards: Vec<Shard>,
    /// A node must have all of these tags.
    pub tags: Vec<String>,
    pub exlocate: bool,
    pub is_relocatable: bool,
}

impl Sharding {
    /// `app` is `None` if the app has other mistakes. The section is then still checked.
    pub(in crate::plan) fn read(section: &Node, mut app: Option<&mut AppPlan>) -> Option<()> {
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
