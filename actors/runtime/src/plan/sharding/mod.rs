//! The shards that a cluster divides an app into, and which input each of them takes.

mod layout;
mod section;

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use millrace_operators::{ExchangePoint, Partitioning};

use super::{AppPlan, SourcePlan};

pub(super) use layout::rule_parameters;
pub use layout::{Layout, ShardingError};
pub(super) use section::CLUSTER;
pub(super) use section::Sharding;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shard {
    /// Reads a part of the input.
    Files(usize),
    /// Runs the contexts for a part of the keys, on the records that the files shards send.
    Keys(usize),
}

impl Shard {
    /// This shard reads the sources that cannot be divided.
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

impl SourcePlan {
    /// Whether the source's files can be divided among shards, because each can be read without knowing the others.
    pub(crate) fn can_spread(&self) -> bool {
        self.capabilities().can_be_sharded && !self.has_senders()
    }
}

impl AppPlan {
    /// Why a cluster must run the app as one shard, whatever `cluster.shards` says.
    pub(crate) fn why_one_shard(&self) -> Option<String> {
        if let Some(sink) = self.sinks.iter().find(|sink| sink.has_exact_names) {
            return Some(format!("one shard must number all files of the sink `{}`", sink.name));
        }
        match self.graph.partitioning() {
            Partitioning::Impossible(why) => Some(why.to_string()),
            Partitioning::ByCapture => (self.sources.iter().find(|source| !source.can_spread()))
                .map(|source| format!("one shard must read all of the source `{}`", source.name)),
            Partitioning::ByFile | Partitioning::ByKey(_) => None,
        }
    }

    /// The number of shards in each stage.
    pub fn shard_count(&self) -> usize {
        if self.why_one_shard().is_some() { 1 } else { self.sharding.wanted }
    }

    fn has_two_stages(&self) -> bool {
        matches!(self.graph.partitioning(), Partitioning::ByKey(_)) && self.shard_count() > 1
    }

    pub fn shards(&self) -> Vec<Shard> {
        let keys = if self.has_two_stages() { self.shard_count() } else { 0 };
        (0..self.shard_count()).map(Shard::Files).chain((0..keys).map(Shard::Keys)).collect()
    }

    /// Tells the user how to flush a step, as part of a message.
    pub(crate) fn flush_hint(&self, step: &str) -> String {
        match self.shard {
            None => format!("by running the earlier app file with `--once --flush={step}`"),
            Some(_) => format!("with `millrace flush {} --step {step}` under the earlier app file", self.name),
        }
    }

    pub(crate) fn shard(&self) -> Option<Shard> {
        self.shard
    }

    /// Where in the graph the records go from the files shards to the keys shards. Only a shard of an app with two
    /// stages has one.
    pub(crate) fn exchange_point(&self) -> Option<&ExchangePoint> {
        match self.graph.partitioning() {
            Partitioning::ByKey(exchange_point) if self.shard.is_some() && self.has_two_stages() => {
                Some(exchange_point)
            }
            _ => None,
        }
    }

    /// Whether this shard reads any input of the source.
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
            Partitioning::ByFile | Partitioning::ByKey(_) | Partitioning::Impossible(_) => {
                self.shard_of_text(name.as_os_str().as_bytes())
            }
        }
    }

    /// Why this shard cannot read a member of an archive that belongs to this group. The archive's own name has chosen
    /// the shard, but the group's state may be on another.
    pub(crate) fn why_not_here(&self, group: &str) -> Option<String> {
        let own = self.shard().filter(|_| matches!(self.graph.partitioning(), Partitioning::ByCapture))?;
        let its = self.shard_of_text(group.as_bytes());
        (own != its).then(|| {
            format!(
                "its group {group:?} belongs to the shard {its}, and its archive to {own}; deliver it as a file of its own, \
                 or in an archive that is named after its group"
            )
        })
    }

    /// The hash must not change, because stored state depends on it.
    pub fn shard_of_text(&self, text: &[u8]) -> Shard {
        let hash = blake3::hash(text);
        Shard::Files(u32::from_le_bytes(hash.as_bytes().as_chunks().0[0]) as usize % self.shard_count())
    }
}
