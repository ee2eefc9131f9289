//! A sink's `gather` and `max_lag`.

use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt};

const MAX_GATHER_ROWS: usize = 1 << 60;
const MAX_GATHER_BYTES: usize = 16 << 30;
/// Each waiting unit takes about a kilobyte of memory, and is read again at each restart of the app.
const MAX_LAG_UNITS: usize = 1_000_000;
const MAX_LAG_BYTES: usize = 1 << 50;
const GATHER_SIZE: Opt = Opt::new("size", Kind::Size, "Write the file when its rows have this size.").default("256MiB");
const GATHER_ROWS: Opt =
    Opt::new("rows", Kind::Number, "Write the file when it has so many rows. By default there is no limit.");
const GATHER_AGE: Opt = Opt::new("age", Kind::Duration, "Write the file when its first row is so old.").default("15m");
const GATHER_OPTIONS: &[Opt] = &[GATHER_SIZE, GATHER_ROWS, GATHER_AGE];
pub(super) const GATHER: Opt =
    Opt::new("gather", Kind::Map(GATHER_OPTIONS), "Collect the rows of many units into one file.");
const LAG_UNITS: Opt = Opt::new("units", Kind::Number, "How many units may wait for the destination.").default("10000");
const LAG_SIZE: Opt = Opt::new("size", Kind::Size, "How much disk space their rows may take.").default("1GiB");
pub(super) const MAX_LAG: Opt = Opt::new(
    "max_lag",
    Kind::Map(&[LAG_UNITS, LAG_SIZE]),
    "How far the sink may fall behind while its destination is down. Beyond that, the app pauses.",
);

/// A file is written with the first unit that reaches any of these limits.
#[derive(Clone, Copy)]
pub(crate) struct Gather {
    pub(crate) bytes: u64,
    pub(crate) rows: u64,
    pub(crate) age: Duration,
}

impl Gather {
    pub(super) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(GATHER_OPTIONS)?;
        let bytes = options.value(GATHER_SIZE, |size| size.size(1..=MAX_GATHER_BYTES));
        let rows = options.or(GATHER_ROWS, MAX_GATHER_ROWS, |rows| rows.count(1..=MAX_GATHER_ROWS));
        let age = options.value(GATHER_AGE, Node::positive_duration);
        Some(Self { bytes: bytes? as u64, rows: rows? as u64, age: age? })
    }
}

/// How much may wait for a destination that is down. The app pauses when either limit is reached.
#[derive(Clone, Copy)]
pub(crate) struct MaxLag {
    pub(crate) units: usize,
    pub(crate) bytes: u64,
}

impl MaxLag {
    pub(crate) const NONE: Self = Self { units: 0, bytes: 0 };

    fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&[LAG_UNITS, LAG_SIZE])?;
        let units = options.value(LAG_UNITS, |units| units.count(0..=MAX_LAG_UNITS));
        let bytes = options.value(LAG_SIZE, |size| size.size(0..=MAX_LAG_BYTES));
        Some(Self { units: units?, bytes: bytes? as u64 })
    }
}

/// Only a sink with a destination of its own can fall behind. Otherwise the trouble is with the app's output directory,
/// in which the waiting rows would be staged; or, for `delivery: immediate`, no rows are staged at all.
pub(super) fn read_max_lag(options: Fields, has_destination: bool) -> Option<MaxLag> {
    let max_lag = options.section(MAX_LAG, MaxLag::read);
    match (has_destination, options.get(MAX_LAG)) {
        (true, _) => max_lag,
        (false, None) => Some(MaxLag::NONE),
        (false, Some(node)) => node.refuse(
            "`max_lag` is for a sink that sends committed rows to another system, or to a `directory` of its own",
            "remove it",
        ),
    }
}
