//! A context's `groups`: how its records are partitioned among its groups.

use millrace_config::{Fields, Kind, Node, Opt, all};
use regex::Regex;

/// State is partitioned by key into this many shards, which are divided among the groups. Stored state depends on the
/// number.
pub(crate) const SHARDS: usize = 64;
const MAX_CHAINS_PER_GROUP: usize = 64;
pub(crate) const DEFAULT_GROUP: &str = "default";

pub(crate) const BY: Opt = Opt::new("by", Kind::TEXTS, "The fields whose values decide which group gets a record.");
const COUNT: Opt = Opt::new("count", Kind::Number, "The number of groups. Without it, there is one for each core.");
pub(crate) const BY_FILE_NAME: Opt =
    Opt::new("by_file_name", Kind::Text, "A regular expression that captures the group from a file's name.");
const CHAINS: Opt = Opt::new(
    "chains",
    Kind::Named(&Kind::Number),
    "With `by_file_name`: the captured values that have a group, each with its number of chains.",
);
pub(crate) const BY_VALUE: Opt =
    Opt::new("by_value", Kind::Text, "An expression that gives the name of a record's group.");
const NAMES: Opt = Opt::new("names", Kind::TEXTS, "With `by_value`: the names of the groups.");
const OPTIONS: &[Opt] = &[BY, COUNT, BY_FILE_NAME, CHAINS, BY_VALUE, NAMES];
pub(crate) const GROUPS: Opt =
    Opt::new("groups", Kind::Map(OPTIONS), "How the context's records are divided among parallel groups.");

#[derive(Clone, Debug)]
pub enum Grouping {
    /// Variant B: by the values of some fields.
    ByKey { fields: Vec<String>, count: usize, is_count_given: bool },
    /// Variant C: by the value that a pattern captures from the file's name. The last group takes every value that has
    /// no group of its own.
    ByFileName { pattern: Regex, groups: Vec<(String, usize)> },
    /// By the value of an expression. The last group takes every value that is not in `names`.
    ByValue { expression: String, names: Vec<String> },
}

fn read_names(options: Fields) -> Option<Vec<String>> {
    let list = options.required(NAMES)?;
    let mut names = all(list.one_or_more()?.iter().map(|name| name.name().map(str::to_owned)))?;
    names.retain(|name| name != DEFAULT_GROUP);
    names.sort();
    names.dedup();
    names.push(DEFAULT_GROUP.to_owned());
    if names.len() > SHARDS {
        list.refuse(format!("a context has {SHARDS} groups at most, `default` among them"), "")
    } else {
        Some(names)
    }
}

impl Grouping {
    /// For a context without `groups`. Each step then divides its state by its own key.
    pub(crate) fn by_cores(cores: usize) -> Self {
        Self::ByKey { fields: Vec::new(), count: cores.min(SHARDS), is_count_given: false }
    }

    pub(crate) fn read(node: &Node, cores: usize) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        if let Some(expression) = options.get(BY_VALUE) {
            for other in [BY, COUNT, BY_FILE_NAME, CHAINS].into_iter().filter_map(|option| options.get(option)) {
                other.problem("this does not go with `by_value`", "with `by_value`, `names` lists the groups");
            }
            let expression = expression.text();
            let names = read_names(options);
            return Some(Self::ByValue {
                expression: Vec::from_iter(expression?.split_whitespace()).join(" "),
                names: names?,
            });
        } else if let Some(names) = options.get(NAMES) {
            names.problem("`names` goes with `by_value`", "");
        }
        let Some(pattern) = options.get(BY_FILE_NAME) else {
            if let Some(chains) = options.get(CHAINS) {
                chains.problem("`chains` goes with `by_file_name`", "otherwise `chain.width` sets their number");
            }
            let names = |by: &Node| all(by.one_or_more()?.iter().map(|name| name.text().map(str::to_owned)));
            let fields = options.or(BY, Vec::new(), names);
            let count = options.or(COUNT, cores.min(SHARDS), |count| count.count(1..=SHARDS));
            return Some(Self::ByKey { fields: fields?, count: count?, is_count_given: options.get(COUNT).is_some() });
        };
        for other in [BY, COUNT].into_iter().filter_map(|option| options.get(option)) {
            other.problem(
                "groups go by key or by file name, not both",
                "with `by_file_name`, `chains` lists the groups",
            );
        }
        let regex = read_pattern(pattern).and_then(|regex| match regex.captures_len() {
            2 => Some(regex),
            _ => pattern.refuse("the pattern must capture exactly one value", "put ( ) around it, and (?: ) elsewhere"),
        });
        let group =
            |(value, chains): &(Node, Node)| Some((value.name()?.to_owned(), chains.count(1..=MAX_CHAINS_PER_GROUP)?));
        let mut groups = options.or(CHAINS, Vec::new(), |chains| all(chains.entries()?.iter().map(group)))?;
        if groups.iter().all(|(value, _)| value != DEFAULT_GROUP) {
            groups.push((DEFAULT_GROUP.to_owned(), 1));
        }
        groups.sort_by_key(|(value, _)| (value == DEFAULT_GROUP, value.clone()));
        Some(Self::ByFileName { pattern: regex?, groups })
    }

    /// What the groups are called in their actors' names.
    pub fn group_names(&self) -> Vec<String> {
        match self {
            Self::ByKey { count, .. } => (0..*count).map(|group| group.to_string()).collect(),
            Self::ByFileName { groups, .. } => groups.iter().map(|(value, _)| value.clone()).collect(),
            Self::ByValue { names, .. } => names.clone(),
        }
    }

    /// Whether each row has a `group()`. Each value of it has separate state.
    pub(crate) fn has_names(&self) -> bool {
        !matches!(self, Self::ByKey { .. })
    }

    /// The most shards of one namespace that a group holds.
    pub(crate) fn shards_per_group(&self) -> usize {
        if let Self::ByKey { count, .. } = self { SHARDS.div_ceil(*count) } else { SHARDS }
    }

    /// The group that holds this shard of a namespace. The namespace is the value of `group()`, or empty.
    pub fn group_of(&self, namespace: &str, shard: u8) -> usize {
        match self {
            Self::ByKey { count, .. } => usize::from(shard) % count,
            Self::ByFileName { groups, .. } => {
                groups.iter().position(|(value, _)| value == namespace).unwrap_or(groups.len() - 1)
            }
            Self::ByValue { names, .. } => names.iter().position(|name| name == namespace).unwrap_or(names.len() - 1),
        }
    }

    /// The part of the grouping that stored state depends on.
    pub(crate) fn shape(&self) -> String {
        match self {
            Self::ByKey { fields, .. } => format!("groups by [{}]", fields.join(", ")),
            Self::ByFileName { .. } => "groups by file name".to_owned(),
            Self::ByValue { expression, names } => format!("groups [{}] by {expression}", names.join(", ")),
        }
    }
}

pub fn read_pattern(node: &Node) -> Option<Regex> {
    Regex::new(node.text()?).map_or_else(
        |error| {
            let error = error.to_string();
            let hint = "it is a regular expression, such as '\\.csv$', and not a glob";
            node.refuse(format!("this pattern is not valid: {}", error.lines().last().unwrap_or_default()), hint)
        },
        Some,
    )
}
