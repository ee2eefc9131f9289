//! The `trace` section: the fields by which `millrace trace` finds a record.

use std::time::Duration;

use millrace_checkpoint::LEDGER_RETENTION;
use millrace_config::{Kind, Node, Opt};
use millrace_formats::Schema;
use millrace_operators::GraphBuilder;

use super::AppPlan;

const MAX_FIELDS: usize = 16;
/// The same as the default of `keep`.
const DEFAULT_RETENTION: Duration = Duration::from_secs(45 * 86_400);

const BY: Opt = Opt::new("by", Kind::TEXTS, "The fields by which a record can be found. Each has an index.");
const TIME: Opt = Opt::new("time", Kind::Text, "The field with the record's own time, for a search by time.");
const KEEP: Opt = Opt::new("keep", Kind::Duration, "How long a record can be found, up to 90d.").default("45d");
const OPTIONS: &[Opt] = &[BY, TIME, KEEP];
pub(super) const TRACE: Opt =
    Opt::new("trace", Kind::Map(OPTIONS), "Keeps what becomes of each record, for `millrace trace`.");

pub(crate) struct TracePlan {
    /// Those of `by`, and then the time if there is one.
    pub(crate) fields: Schema,
    pub(crate) has_time: bool,
    keep: Duration,
}

impl TracePlan {
    pub(super) fn read(section: &Node, graph: &mut GraphBuilder) -> Option<Self> {
        let options = section.fields(OPTIONS)?;
        let keep = options.value(KEEP, |keep| match keep.positive_duration()? {
            long if long > LEDGER_RETENTION => {
                keep.refuse(format!("the ledger itself is kept for {}d", LEDGER_RETENTION.as_secs() / 86_400), "")
            }
            keep => Some(keep),
        });
        let by = options.or(BY, &[][..], |list| match list.one_or_more()? {
            names if names.len() > MAX_FIELDS => list.refuse(format!("there may be {MAX_FIELDS} fields at most"), ""),
            names => Some(names),
        });
        let time = options.get(TIME);
        let fields = graph.trace(by?, time)?;
        Some(Self { fields, has_time: time.is_some(), keep: keep? })
    }
}

impl AppPlan {
    /// Whether the app writes a trail. A shard never does.
    pub(crate) fn has_trail(&self) -> bool {
        self.shard.is_none() && (self.trace.is_some() || self.sinks.iter().any(|sink| sink.keeps_rows))
    }

    /// How long the trail is kept.
    pub(crate) fn trail_keep(&self) -> Duration {
        let for_corrections = self.sinks.iter().any(|sink| sink.corrections.is_some()).then(|| self.rerun.retention());
        for_corrections.max(self.trace.as_ref().map(|trace| trace.keep)).unwrap_or(DEFAULT_RETENTION)
    }
}
