//! The app file, checked and compiled.

mod alerts;
mod conflicts;
mod file;
mod file_name;
mod machine;
pub mod names;
mod outline;
mod placement;
mod probes;
mod redirect;
mod rerun;
mod sections;
mod segment;
mod sequence;
mod sharding;
mod sink;
mod source;
mod supervision;
mod trace;
mod view;

use millrace_formats::archive::enclosing_names;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use millrace_connectors::api::{AppView, InputFile};
use millrace_connectors::fault::Fault;
use millrace_history::HistoryConfig;
use millrace_operators::{Graph, Grouping};

use crate::supervisor::Policy;
use file::AppFile;
use placement::Placement;
use rerun::RerunLimits;
use sharding::Sharding;
use trace::TracePlan;

pub(crate) use alerts::Alerts;
pub use file::{AppError, AppSource, directory_of, read_document, read_text};
pub(crate) use file_name::{FileName, Naming, PARTITION_PREFIX};
pub use outline::{Outline, OutlineNode};
pub use sections::{APP_FILE, AppFileSchema};
pub(crate) use segment::{CommandPlaces, SegmentPlan, SegmentQuery};
pub(crate) use sequence::{Cycle, SequenceError, SequenceTag};
pub use sharding::{Layout, Shard, ShardingError};
pub(crate) use sink::{Corrections, FileSequence, Gather, MaxLag, SinkPlan, SummaryError};
pub use source::SourcePlan;

pub struct AppPlan {
    pub name: String,
    pub(crate) zone: TimeZone,
    pub(crate) segments: Vec<Arc<SegmentPlan>>,
    pub sources: Vec<SourcePlan>,
    pub graph: Graph,
    pub sinks: Vec<SinkPlan>,
    pub(crate) chains: Chains,
    placement: Placement,
    /// By actor, including the lookup manager.
    policies: BTreeMap<String, Policy>,
    pub output: PathBuf,
    /// `output` as it is written in the app file.
    pub(crate) configured_output: String,
    /// The directory that holds `.staging`. It is `output`, unless this plan is for a shard.
    pub workplace: PathBuf,
    pub sharding: Sharding,
    /// The shard that this plan is for, in a cluster.
    shard: Option<Shard>,
    /// How long a rejected record can be replayed.
    pub(crate) keep_rejects: Duration,
    /// The memory limit of all stateful steps together, in bytes.
    pub state_memory: usize,
    pub(crate) alerts: Option<Alerts>,
    pub(crate) rerun: RerunLimits,
    /// A fingerprint of its sources, steps and columns.
    pub(crate) rules: u64,
    pub(crate) history: Option<HistoryConfig>,
    pub(crate) trace: Option<TracePlan>,
    file: AppFile,
}

pub(crate) struct Chains {
    /// How many chains each group of variant C has. The other variants have one entry.
    pub(crate) widths: Vec<usize>,
    /// Whether a unit waits for a chain that is idle. Otherwise the chains take turns.
    pub(crate) is_idle_first: bool,
}

impl Chains {
    fn count(&self) -> usize {
        self.widths.iter().sum()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its name does not match `by_file_name: {pattern}`, so it belongs to no group")]
pub(crate) struct NoGroup {
    pattern: String,
}

impl AppPlan {
    /// The files that the restore of a backup has returned and that still wait, in their original order.
    pub fn returned_files(&self) -> Result<Vec<InputFile>, Fault> {
        let mut files = Vec::new();
        for (position, source) in self.sources.iter().enumerate() {
            files.extend(source.config.returned_files(self, position)?);
        }
        files.sort_by_key(|(position, _)| *position);
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    /// One for each core, or for each chain if those are more.
    pub(crate) fn workers(&self) -> usize {
        self.chains.count().max(self.file.machine.cores)
    }

    /// The memory for the batches of all units together.
    pub(crate) fn batch_memory(&self) -> usize {
        self.file.machine.batch_memory(self.chains.count())
    }

    pub(crate) fn policy(&self, actor: &str) -> Policy {
        let mut policy = self.policies[actor];
        let sink = self.sinks.iter().find(|sink| names::sink(self, &sink.name) == actor);
        policy.max_retries = sink.and_then(|sink| sink.max_retries).or(policy.max_retries);
        policy
    }

    /// A description of each sink's destination, for people. A sink that discards is left out.
    pub fn destinations(&self) -> BTreeMap<String, String> {
        let tables = self.tables().into_iter().map(|(name, table)| (name, table.display().to_string()));
        let others = self.sinks.iter().filter_map(|sink| Some((sink.name.clone(), sink.config.destination()?)));
        tables.chain(others).collect()
    }

    pub fn writes_standard_output(&self) -> bool {
        self.sinks.iter().any(|sink| sink.config.writes_standard_output())
    }

    /// Each sink that exports, with the name of its stream.
    pub(crate) fn exports(&self) -> impl Iterator<Item = (&SinkPlan, &str)> {
        self.sinks.iter().filter_map(|sink| Some((sink, sink.config.exported_stream()?)))
    }

    /// Each source that imports, with the name of its stream.
    pub(crate) fn imports(&self) -> impl Iterator<Item = (&SourcePlan, &str)> {
        self.sources.iter().filter_map(|source| Some((source, source.config.imported_stream()?)))
    }

    pub(crate) fn reads_standard_input(&self) -> bool {
        self.sources.iter().any(|source| source.capabilities().reads_standard_input)
    }

    pub(crate) fn has_steps_that_wait_for_input(&self) -> bool {
        self.graph.stateful_steps().iter().any(|step| step.waits_for_files())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The fingerprint of its sources, steps and columns, as the API shows it.
    pub fn rules_text(&self) -> String {
        format!("{:016x}", self.rules)
    }

    /// The state directory, unless the user names another.
    pub fn default_state(&self) -> PathBuf {
        file::default_state(&self.file.path)
    }

    pub fn source_named(&self, name: &str) -> Option<usize> {
        self.sources.iter().position(|source| source.name == name)
    }

    /// The value that picks a file's group in variant C. It is empty in the other variants.
    pub(crate) fn scope_of(&self, file: &Path) -> Result<Arc<str>, NoGroup> {
        let Some(Grouping::ByFileName { pattern, .. }) = self.file_grouping() else { return Ok(Arc::from("")) };
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let captured = |name: &str| Some(Arc::from(pattern.captures(name)?.get(1)?.as_str()));
        let value = captured(&name).or_else(|| enclosing_names(file).find_map(|archive| captured(&archive)));
        value.ok_or_else(|| NoGroup { pattern: pattern.to_string() })
    }

    /// Variant C's pattern and groups.
    pub(crate) fn file_grouping(&self) -> Option<&Grouping> {
        self.graph.groupings().first().filter(|grouping| matches!(grouping, Grouping::ByFileName { .. }))
    }
}
