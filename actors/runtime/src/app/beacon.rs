//! A source's `beacon`.

use std::time::Duration;

use millrace_config::Node;
use millrace_formats::{Field, Schema, Type};

const MAX_COUNT: usize = 1 << 60;
const DEFAULT_PER_UNIT: usize = 100_000;
const MAX_PER_UNIT: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Beacon {
    /// Over all runs. Without one it never ends.
    pub(crate) count: Option<u64>,
    /// Between two records. Without one they come as fast as they are taken.
    pub(crate) period: Option<Duration>,
    pub(crate) per_unit: u64,
    /// Whether each record goes to the next chain, where otherwise whole units do.
    pub(crate) is_one_by_one: bool,
}

impl Beacon {
    pub(super) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&["count", "period", "per_unit", "one_by_one"])?;
        let count = options.optional("count", |count| count.count(0..=MAX_COUNT));
        let period = options.optional("period", Node::positive_duration);
        let per_unit = options.or("per_unit", DEFAULT_PER_UNIT, |count| count.count(1..=MAX_PER_UNIT));
        let is_one_by_one = options.or("one_by_one", false, Node::boolean);
        Some(Self {
            count: count?.map(|count| count as u64),
            period: period?,
            per_unit: per_unit? as u64,
            is_one_by_one: is_one_by_one?,
        })
    }

    pub(crate) fn schema() -> Schema {
        Schema { fields: vec![Field::new("number", Type::Int), Field::new("sent_at", Type::Timestamp)] }
    }
}
