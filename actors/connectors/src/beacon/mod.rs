//! A source that makes up numbered records, for tests and for work that runs by the clock.

mod source;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_formats::{Field, Schema, Type};

use crate::api::{
    AppView, Capabilities, Connector, Guarantee, InputKind, Once, Rewind, SourceConfig, SourceContext, SourceKind,
};
use crate::fault::Fault;
use crate::logbook::LoggedInput;

const MAX_COUNT: usize = 1 << 60;
const MAX_PER_UNIT: usize = 1_000_000;

/// Limits the units in flight for an app with many chains. Further units would only wait in memory.
const MAX_CHAINS_AT_WORK: usize = 16;

const COUNT: Opt =
    Opt::new("count", Kind::Number, "How many records to make, over all runs. Without it the beacon never ends.");
const PERIOD: Opt = Opt::new(
    "period",
    Kind::Duration,
    "The time from one record to the next. Without it they come as fast as they are taken.",
);
const PER_UNIT: Opt = Opt::new("per_unit", Kind::Number, "The most records in one unit.").default("100000");
const ONE_BY_ONE: Opt =
    Opt::new("one_by_one", Kind::Flag, "Send each record to the next chain, instead of each unit.").default("false");

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(SourceKind {
        option: Opt::new(
            "beacon",
            Kind::Map(&[COUNT, PERIOD, PER_UNIT, ONE_BY_ONE]),
            "Made-up records with a number and a time.",
        ),
        guarantee: Guarantee::ExactlyOnce,
        input: InputKind::Generated(Beacon::schema),
        read: |options| Some(Arc::new(Beacon::read(options.own)?)),
    }),
    ..Connector::NONE
};

#[derive(Clone, Copy)]
struct Beacon {
    /// The number of records over all runs. Without it the beacon never ends.
    count: Option<u64>,
    /// The time between two records. Without it they are made as fast as the app reads them.
    period: Option<Duration>,
    per_unit: u64,
    /// Whether single records are distributed among the chains, instead of whole units.
    is_one_by_one: bool,
}

impl Beacon {
    fn read(options: Fields) -> Option<Self> {
        let count = options.optional(COUNT, |count| count.count(0..=MAX_COUNT));
        let period = options.optional(PERIOD, Node::positive_duration);
        let per_unit = options.value(PER_UNIT, |count| count.count(1..=MAX_PER_UNIT));
        let is_one_by_one = options.value(ONE_BY_ONE, Node::boolean);
        Some(Self {
            count: count?.map(|count| count as u64),
            period: period?,
            per_unit: per_unit? as u64,
            is_one_by_one: is_one_by_one?,
        })
    }

    fn schema() -> Schema {
        Schema { fields: vec![Field::new("number", Type::Int), Field::new("sent_at", Type::Timestamp)] }
    }
}

impl SourceConfig for Beacon {
    fn capabilities(&self) -> Capabilities {
        let once = if self.count.is_some() { Once::ReadsWhatIsThere } else { Once::NeverEnds("has no `count`") };
        Capabilities { once, ..Capabilities::default() }
    }

    fn rewind(&self, _: &dyn AppView, _: &[&LoggedInput]) -> Result<Rewind, Fault> {
        Ok(Rewind::BY_ITSELF)
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(source::run(*self, context))
    }

    fn max_units_in_flight(&self, chains: usize) -> Option<usize> {
        Some(2 * chains.min(MAX_CHAINS_AT_WORK))
    }
}
