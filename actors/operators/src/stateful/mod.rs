//! The stateful steps, on one model.
//!
//! State is cut by event time into buckets, and each bucket by key into shards. A step's one [`Router`] knows the
//! buckets and the newest event time, and deals rows out. Each group's [`GroupState`] holds the cells of its shards:
//! a cell is one shard of one bucket, with a log of its own in the store.

mod aggregate;
mod cells;
mod dedup;
mod group;
mod router;
mod shelf;
mod timeline;
mod window;

use std::sync::Arc;

use millrace_checkpoint::{Shape, StateReader, StoreError};
use millrace_config::Node;
use millrace_formats::Schema;

use crate::expr::{Expression, Scope};
use crate::stream::Stream;
use crate::{Grouping, StreamId};
use aggregate::Aggregate;
use dedup::Dedup;
use timeline::Retention;
use window::Tumbling;

pub use aggregate::{ClosedRows, Cursor, Page};
pub use group::{Ended, GroupState};
pub use router::{Routed, Router, Share};
pub use timeline::Bucket;

/// Where a stateful step stands in its app.
pub(crate) struct Placement {
    pub(crate) name: Arc<str>,
    pub(crate) was: Option<String>,
    pub(crate) input: StreamId,
    pub(crate) output: StreamId,
    pub(crate) context: usize,
    pub(crate) grouping: Grouping,
}

pub struct StatefulStep {
    name: Arc<str>,
    was: Option<String>,
    input: StreamId,
    pub(crate) output: StreamId,
    context: usize,
    grouping: Grouping,
    keyed: Keyed,
    /// The entries of the key that pick the shard.
    shard_by: Vec<usize>,
    shape: Shape,
    output_schema: Schema,
}

/// What a step's own options say.
struct Keyed {
    key: Vec<Expression>,
    time: Expression,
    buckets: Tumbling,
    retention: Retention,
    kind: Kind,
}

enum Kind {
    Dedup(Dedup),
    Aggregate(Aggregate),
}

impl StatefulStep {
    pub(crate) fn read(
        operator: &str,
        node: &Node,
        placement: Placement,
        scope: Scope,
        output: &mut Stream,
    ) -> Option<Self> {
        let keyed = if operator == "dedup" { Dedup::read(node, scope) } else { Aggregate::read(node, scope, output) }?;
        let Placement { name, was, input, output: output_id, context, grouping } = placement;
        let shard_by = shard_entries(&keyed.key, &grouping, node, scope)?;
        let key: Vec<String> = keyed.key.iter().map(|entry| format!("{}: {}", entry.text(), entry.ty())).collect();
        let (window, values) = match &keyed.kind {
            Kind::Dedup(dedup) => (dedup.bloom.map_or("", |_| ", mode bloom").to_owned(), Vec::new()),
            Kind::Aggregate(aggregate) => (format!(", window {}", keyed.buckets), aggregate.signatures()),
        };
        let (key, time, zone) = (key.join(", "), keyed.time.text(), scope.zone.iana_name().unwrap_or("UTC"));
        let frame = format!("{operator} by [{key}], time {time}{window}, {}, timezone {zone}", grouping.shape());
        let shape = Shape { frame, values };
        let output_schema = output.schema.clone();
        Some(Self { name, was, input, output: output_id, context, grouping, keyed, shard_by, shape, output_schema })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name under which its state may still be stored.
    pub fn was(&self) -> Option<&str> {
        self.was.as_deref()
    }

    /// Which of the app's contexts it runs in.
    pub fn context(&self) -> usize {
        self.context
    }

    /// All that its stored state depends on. It is stored too, so its wording must not change.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn output_schema(&self) -> &Schema {
        &self.output_schema
    }

    /// Whether a step of this name holds any keys or open windows.
    pub fn has_state(name: &str, reader: &dyn StateReader) -> Result<bool, StoreError> {
        Ok(!reader.list(name, timeline::BUCKETS)?.is_empty())
    }
}

/// The entries for `groups.by` where the key has them all, so that a group sees all records of its share.
fn shard_entries(key: &[Expression], grouping: &Grouping, node: &Node, scope: Scope) -> Option<Vec<usize>> {
    let whole_key = (0..key.len()).collect();
    let Grouping::ByKey { fields, count } = grouping else { return Some(whole_key) };
    let entry_of = |field: &String| key.iter().position(|entry| entry.text() == field);
    match fields.iter().find(|field| entry_of(field).is_none()) {
        None if !fields.is_empty() => Some(fields.iter().filter_map(entry_of).collect()),
        Some(missing) if *count > 1 => {
            let help = match scope.stream.may_have(missing) {
                true => format!("add `{missing}` to the key, or move this step to a further context"),
                false => format!("this step's input has no field `{missing}`"),
            };
            node.refuse(format!("the groups go by `{missing}`, which is not part of this step's key"), help)
        }
        _ => Some(whole_key),
    }
}
