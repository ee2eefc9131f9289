//! The stateful steps, which share one model.
//!
//! State is divided by time into buckets, and each bucket by key into shards. A cell is one shard of one bucket, and
//! has a log of its own in the store. Steps with a timer for each key use a single bucket. Where groups have names,
//! each name is a namespace with buckets of its own.
//!
//! A step's [`Router`] knows the buckets and the step's time, and partitions the rows among the groups. Each group's
//! [`GroupState`] holds the cells of its shards.

pub(crate) mod aggregate;
mod cells;
mod clock;
mod close_gate;
mod closing;
pub(crate) mod dedup;
pub(crate) mod delay;
mod emit;
mod fold;
mod folding;
mod group;
mod holdings;
mod input;
pub(crate) mod join;
mod keyed;
mod panes;
mod partitioning;
mod range_set;
mod revisions;
mod router;
mod rows;
pub(crate) mod running;
pub(crate) mod sort;
pub(crate) mod stitch;
mod storage;
mod timeline;
mod timing;
pub(crate) mod top;
mod watermarks;
mod window;

use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_checkpoint::{Shape, StateReader, StoreError};
use millrace_config::Node;
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::{Keys, key_hash};

use crate::expr::{Expression, Scope};
use crate::step_type::{StatefulType, Wiring};
use crate::stream::GROUP;
use crate::{Grouping, MeasureColumns, StreamId};
use dedup::Dedup;
use folding::{Folding, MetaColumn, OutputRows, Windowing};
use holdings::Carried;
use running::Running;
use timing::{Retention, TimeDomain, Timing};
use window::PerKeyWindow;

pub use close_gate::ALL_READ;
pub use closing::ClosePlan;
pub use group::{GroupOutput, GroupState, Reply};
pub use input::GroupInput;
pub(crate) use input::shard_of;
pub(crate) use join::{SIDE, Sides};
pub use panes::{Cursor, Page};
pub use partitioning::PartitionError;
pub use revisions::RevisionKey;
pub use router::{ClockTick, CloseTrigger, ContextPass, MAX_OPEN_PASSES, Outlooks, Router};
pub use rows::{EmittedBatch, EmittedRows};
pub(crate) use watermarks::Sender;

/// Where a stateful step stands in its app.
pub(crate) struct Placement {
    pub(crate) name: Arc<str>,
    pub(crate) was: Option<String>,
    pub(crate) input: StreamId,
    pub(crate) context: usize,
    pub(crate) grouping: Grouping,
    /// The measures of its input.
    pub(crate) measures: MeasureColumns,
}

pub struct StatefulStep {
    name: Arc<str>,
    was: Option<String>,
    input: StreamId,
    pub(crate) output: StreamId,
    context: usize,
    grouping: Grouping,
    /// The position of `group()` in the input, if that value is the namespace of the state.
    namespace: Option<usize>,
    /// The sources and steps that the input rows come from.
    upstreams: Vec<Arc<str>>,
    plan: Plan,
    /// The entries of the key that pick the shard.
    shard_by: Vec<usize>,
    shape: Shape,
    output_schema: Schema,
    carried: Carried,
}

/// What a step's own options say.
pub(crate) struct Plan {
    key: Vec<Expression>,
    /// The other values that the step needs from each record.
    arguments: Vec<Expression>,
    timing: Timing,
    logic: Logic,
    /// The step's own part of its shape, without the operator, the key, the grouping and the zone.
    shape: Shape,
}

enum Logic {
    Dedup(Dedup),
    /// Consumes records, and emits rows of its own.
    Folding(Folding),
    Running(Running),
}

fn decode(keys: &Keys, types: &[Type]) -> Result<Vec<ArrayRef>, StoreError> {
    let columns = keys.decode(&Vec::from_iter(types.iter().map(|ty| ty.arrow())));
    columns.ok_or_else(|| StoreError::damaged("stored values cannot be decoded"))
}

fn signatures(values: &[Expression]) -> String {
    Vec::from_iter(values.iter().map(|value| format!("{}: {}", value.text(), value.ty()))).join(", ")
}

impl Plan {
    /// How soon after a record's time its key can fall due, given how late it can.
    fn first_due(&self, gap: i64) -> i64 {
        match &self.logic {
            Logic::Folding(Folding { windowing: Windowing::PerKey(PerKeyWindow::Distance(distance)), .. }) => {
                distance.first_due()
            }
            _ => gap,
        }
    }

    /// Whether a record may go to any shard. That holds for a sort without a key, whose output is merged into order
    /// anyway.
    fn is_spread(&self) -> bool {
        self.key.is_empty()
            && matches!(&self.logic, Logic::Folding(folding) if folding.is_sorted() && folding.has_panes())
    }
}

impl StatefulStep {
    /// `operator` is the key that names the step, and `node` has its options.
    pub(crate) fn read(
        operator: &str,
        stateful: StatefulType,
        node: &Node,
        placement: Placement,
        wiring: &mut Wiring,
    ) -> Option<Self> {
        let Placement { name, was, input, context, grouping, measures } = placement;
        let mut plan = (stateful.read)(node, wiring)?;
        debug_assert_eq!(stateful.can_flush, matches!(plan.logic, Logic::Folding(_)), "in `{operator}`");
        let scope = wiring.scope;
        let output = &mut *wiring.output;
        let group = scope.stream.schema.position(GROUP).filter(|_| grouping.has_names());
        if let Logic::Folding(folding) = &mut plan.logic {
            output.lineage.upstreams = vec![name.clone()];
            output.pass_on(scope.stream, &plan.key);
            output.lineage.additive_step = match (&folding.output_rows, &folding.windowing) {
                (OutputRows::Totals(_), Windowing::Stitch(stitch)) => stitch.gives_additions().then(|| name.clone()),
                (OutputRows::Totals(_), Windowing::Panes | Windowing::PerKey(_)) => {
                    plan.timing.gives_additions().then(|| name.clone())
                }
                (OutputRows::Records(_) | OutputRows::Ranked { .. } | OutputRows::Pairs(_), _) => {
                    scope.stream.lineage.additive_step.clone()
                }
            };
            if group.is_some() {
                folding.meta_columns.push((output.put_hidden(Field::new(GROUP, Type::Text)), MetaColumn::Group));
                output.grouped.clone_from(&scope.stream.grouped);
            }
        }
        if stateful.key_needs_group_fields && group.is_some() {
            let mut fields = scope.stream.grouped.iter().flat_map(|(_, fields)| fields);
            if let Some(missing) = fields.find(|field| plan.key.iter().all(|entry| entry.text() != *field)) {
                return refuse_grouping(missing, node, scope);
            }
        }
        let shard_by = if plan.is_spread() { Vec::new() } else { shard_entries(&plan.key, &grouping, node, scope)? };
        let key = signatures(&plan.key);
        let zone = scope.zone.iana_name().unwrap_or("UTC");
        let frame = format!("{operator} by [{key}], {}, {}, timezone {zone}", plan.shape.frame, grouping.shape());
        let shape = Shape { frame, values: plan.shape.values.clone() };
        let upstreams = scope.stream.lineage.upstreams.clone();
        let output_schema = output.schema.clone();
        let carried = Carried::new(&plan, measures, &scope.stream.schema, &output_schema);
        let output = wiring.output_id;
        Some(Self {
            name,
            was,
            input,
            output,
            context,
            grouping,
            namespace: group,
            upstreams,
            plan,
            shard_by,
            shape,
            output_schema,
            carried,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The former name, under which the step's state may still be stored.
    pub fn was(&self) -> Option<&str> {
        self.was.as_deref()
    }

    pub(crate) fn input(&self) -> StreamId {
        self.input
    }

    /// Which of the app's contexts it runs in.
    pub fn context(&self) -> usize {
        self.context
    }

    /// Everything that the step's stored state depends on. The shape is stored too, so its wording must not change.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn output_schema(&self) -> &Schema {
        &self.output_schema
    }

    /// Whether the step holds rows back, which a flush emits.
    pub fn can_flush(&self) -> bool {
        matches!(self.plan.logic, Logic::Folding(_))
    }

    /// Whether the passing of time alone can make the step emit rows. A count window without `idle` uses the clock too,
    /// but never expires.
    pub fn reads_the_clock(&self) -> bool {
        matches!(self.plan.timing.domain, TimeDomain::Clock) && self.plan.timing.lateness != i64::MAX
    }

    /// Whether the step reads the files that are already waiting before it closes anything. Joins and steps with a
    /// timer for each key do, because no later row can repair an early close.
    pub fn waits_for_files(&self) -> bool {
        let Plan { timing, logic, .. } = &self.plan;
        let is_join = matches!(logic, Logic::Folding(Folding { output_rows: OutputRows::Pairs(_), .. }));
        matches!(timing.domain, TimeDomain::Event(_)) && (is_join || matches!(timing.retention, Retention::Keys { .. }))
    }

    /// The names of the sources and steps that the input rows come from.
    pub fn upstreams(&self) -> &[Arc<str>] {
        &self.upstreams
    }

    /// Whether one unit can have so many windows that they should close before the unit ends.
    pub fn closes_within_units(&self) -> bool {
        matches!(&self.plan.timing.domain, TimeDomain::Marks(punctuators) if !punctuators.is_empty())
    }

    pub(crate) fn is_dedup(&self) -> bool {
        matches!(self.plan.logic, Logic::Dedup(_))
    }

    pub(crate) fn is_stitch(&self) -> bool {
        matches!(&self.plan.logic, Logic::Folding(folding) if matches!(folding.windowing, Windowing::Stitch(_)))
    }

    /// A fingerprint of the types of the values that the step adds to a record, which are held with a reject. Zero if
    /// it adds none.
    pub(crate) fn memo_fingerprint(&self) -> u64 {
        let Logic::Running(running) = &self.plan.logic else { return 0 };
        key_hash(Vec::from_iter(running.added.iter().map(Type::to_string)).join(" ").as_bytes())
    }

    /// Whether a step of this name holds any keys or open windows.
    pub fn has_state(name: &str, reader: &dyn StateReader) -> Result<bool, StoreError> {
        Ok(!reader.list(name, timeline::BUCKETS)?.is_empty())
    }
}

fn refuse_grouping<T>(missing: &str, node: &Node, scope: Scope) -> Option<T> {
    let help = match scope.stream.may_have(missing) {
        true => format!("add `{missing}` to the key, or move this step to a further context"),
        false => format!("this step's input has no field `{missing}`"),
    };
    node.refuse(format!("the groups go by `{missing}`, which is not part of this step's key"), help)
}

/// The entries of the key that pick the shard. They are the fields of `groups.by` if the key has them all, so that one
/// group sees all records with the same values.
fn shard_entries(key: &[Expression], grouping: &Grouping, node: &Node, scope: Scope) -> Option<Vec<usize>> {
    let whole_key = (0..key.len()).collect();
    let Grouping::ByKey { fields, count, is_count_given } = grouping else { return Some(whole_key) };
    let entry_of = |field: &String| key.iter().position(|entry| entry.text() == field);
    match fields.iter().find(|field| entry_of(field).is_none()) {
        None if !fields.is_empty() => Some(fields.iter().filter_map(entry_of).collect()),
        Some(missing) if *count > 1 && *is_count_given => refuse_grouping(missing, node, scope),
        _ => Some(whole_key),
    }
}
