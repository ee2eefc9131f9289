//! A step's `window`.
//!
//! A window is a sequence of panes. If all keys share its bounds (times, files, punctuations), each pane is a bucket.
//! If each key has its own bounds (counts, changes, sessions), the panes are stored in the key's entry.

mod candidates;
mod counter;
pub(super) mod distance;
mod grid;
mod per_key;
mod sessions;

use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt, parse_duration};
use millrace_formats::{Field, Type};

use super::timing::{Panes, Retention, TimeDomain, Timing};
use crate::expr::{Expression, Scope};
use distance::Distance;
use grid::{Length, Unit, WEEK_MICROS};

pub(super) use grid::{Grid, HOUR_MICROS};

/// How a window moves on.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Tumbling,
    Sliding,
    Session,
}

const TUMBLING: Opt = Opt::new(
    "tumbling",
    Kind::Text,
    "The length of windows that do not overlap, such as 1d, 1mo, 100 records or 1 file.",
);
const SLIDING: Opt =
    Opt::new("sliding", Kind::Text, "The length of windows that overlap. It must be a multiple of `every`.");
const SESSION: Opt =
    Opt::new("session", Kind::Duration, "A key's window ends after a gap of this length without a record.");
const EVERY: Opt = Opt::new("every", Kind::Text, "How far a sliding window moves each time.");
const TIME: Opt =
    Opt::new("time", Kind::Text, "The record's event time, or arrival() for the time at which it is read.");
const LATENESS: Opt =
    Opt::new("lateness", Kind::Duration, "How long a window stays open after event time has passed its end.")
        .default("0s");
const IDLE: Opt = Opt::new("idle", Kind::Duration, "All windows close when no record has arrived for this long.");
const OF: Opt = Opt::new("of", Kind::Text, "For a window that counts changes: the value whose changes are counted.");
const DELTA: Opt = Opt::new("delta", Kind::Number, "How far an int may move before that counts as a change.");
const OPTIONS: &[Opt] = &[TUMBLING, SLIDING, SESSION, EVERY, TIME, LATENESS, IDLE, OF, DELTA];
pub(super) const WINDOW: Opt = Opt::new("window", Kind::Map(OPTIONS), "Which records belong together.");

/// A window has exactly one of these options.
const STYLES: [(Opt, Style); 3] = [(TUMBLING, Style::Tumbling), (SLIDING, Style::Sliding), (SESSION, Style::Session)];
/// The options that go only with some units of length.
const UNIT_OPTIONS: &[Opt] = &[TIME, LATENESS, IDLE, OF, DELTA];

/// The most panes in one window: one day by the minute. The cost of closing a window grows with its panes.
const MAX_PANES: i64 = 1_440;
const MAX_COUNT: i64 = 1_000_000_000;
const MAX_MONTHS: i64 = 1200;
const MAX_WEEKS: i64 = 5200;
const ARRIVAL: &str = "arrival()";

pub(super) struct Window {
    pub(super) timing: Timing,
    /// Set if each key has windows of its own.
    pub(super) per_key: Option<PerKeyWindow>,
    /// The window's part of the step's shape.
    pub(super) shape: String,
    /// The type of `window_start` and `window_end`.
    pub(super) bounds: Type,
}

#[derive(Clone, Copy)]
pub(super) enum PerKeyWindow {
    Session {
        gap: i64,
    },
    Counted {
        size: i64,
        every: i64,
        change: Option<Change>,
    },
    /// For a join: each record has the window around its own time.
    Distance(Distance),
}

/// For a window that counts changes of a value, and not records.
#[derive(Clone, Copy)]
pub(super) struct Change {
    /// The value's position among the step's arguments.
    pub(super) of: usize,
    pub(super) delta: Option<u64>,
}

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros() as i64
}

fn read_length(node: &Node) -> Option<Length> {
    let text = node.text()?;
    let (digits, word) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let counted = match word.trim() {
        "w" => Some((Unit::Weeks, MAX_WEEKS)),
        "mo" => Some((Unit::Months, MAX_MONTHS)),
        "record" | "records" => Some((Unit::Records, MAX_COUNT)),
        "change" | "changes" => Some((Unit::Changes, MAX_COUNT)),
        "file" | "files" => Some((Unit::Files, MAX_COUNT)),
        "punctuation" | "punctuations" => Some((Unit::Punctuations, MAX_COUNT)),
        _ => None,
    };
    let length = match counted {
        Some((unit, most)) => match digits.parse() {
            Ok(amount) if amount <= most => Length { amount, unit },
            _ => return node.refuse(format!("expected a number up to {most} before `{}`", word.trim()), ""),
        },
        None => match parse_duration(text) {
            Some(duration) => Length { amount: micros(duration), unit: Unit::Micros },
            None => {
                let help = "such as `15m`, `1d`, `1w`, `1mo`, `100 records`, `1 change`, `1 file` or `1 punctuation`";
                return node.refuse(format!("expected the length of a window, found `{text}`"), help);
            }
        },
    };
    if length.amount == 0 { node.refuse("a window cannot be of length zero", "") } else { Some(length) }
}

/// How many panes of the length `every` make a window.
fn panes_in(size: Length, every: Length, node: &Node) -> Option<i64> {
    let amount = match (size.unit, every.unit) {
        (Unit::Weeks, Unit::Micros) => size.amount * WEEK_MICROS,
        (one, other) if one == other => size.amount,
        _ => return node.refuse(format!("a window of {size} cannot slide by {every}"), "give both in the same unit"),
    };
    match amount / every.amount {
        _ if amount % every.amount != 0 => node.refuse(format!("{size} is not a multiple of {every}"), ""),
        panes if panes > MAX_PANES => {
            node.refuse(format!("a window may be {MAX_PANES} times as long as `every` at most"), "")
        }
        panes => Some(panes),
    }
}

/// Returns the window's style, and the option that names it, with its value.
fn read_style(options: Fields<'_>) -> Option<(Style, &'static str, &Node)> {
    let given = STYLES.iter().filter_map(|(option, style)| Some((*style, option.name, options.get(option)?)));
    match Vec::from_iter(given)[..] {
        [only] => Some(only),
        [] => options.missing("`tumbling`, `sliding` or `session`"),
        [(_, first, _), (_, second, at), ..] => at.refuse(format!("a window is `{first}` or `{second}`, not both"), ""),
    }
}

/// Reports the options that do not go with the unit of the window's length.
fn check_unit_options(options: Fields, unit: Unit, is_by_arrival: bool) {
    let allow_only = |allowed: &[Opt], what: &str| {
        for option in UNIT_OPTIONS.iter().filter(|option| allowed.iter().all(|other| other.name != option.name)) {
            if let Some(node) = options.get(option) {
                node.problem(format!("`{}` does not go with {what}", option.name), "remove it");
            }
        }
    };
    match unit {
        Unit::Records => allow_only(&[IDLE], "a count of records"),
        Unit::Changes => allow_only(&[IDLE, OF, DELTA], "a count of changes"),
        Unit::Files | Unit::Punctuations => allow_only(&[IDLE], "a count of files or punctuations"),
        Unit::Micros | Unit::Weeks | Unit::Months if is_by_arrival => allow_only(&[TIME], "the time of arrival"),
        Unit::Micros | Unit::Weeks | Unit::Months => allow_only(&[TIME, LATENESS, IDLE], "a length of time"),
    }
}

fn read_change(options: Fields, scope: Scope, arguments: &mut Vec<Expression>) -> Option<Change> {
    let delta = options.optional(DELTA, |delta| Some(delta.count(0..=i64::MAX as usize)? as u64))?;
    let of = options.required(OF)?;
    arguments.push(if delta.is_some() {
        Expression::read_as(of, scope, Type::Int)
    } else {
        Expression::read(of, scope)
    }?);
    Some(Change { of: arguments.len() - 1, delta })
}

impl Window {
    /// Reads a window. Appends the values that it needs from each record, other than the time, to `arguments`.
    pub(super) fn read(node: &Node, scope: Scope, arguments: &mut Vec<Expression>) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let (style, style_name, size) = read_style(options)?;
        let length = read_length(size);
        let idle = options.optional(IDLE, Node::positive_duration);
        let length = length?;
        let idle = idle?.map(micros);
        let mut every = length;
        let mut panes = 1;
        let mut shape = format!("window {style_name} {length}");
        if style == Style::Sliding {
            every = options.value(EVERY, read_length)?;
            panes = panes_in(length, every, options.get(EVERY)?)?;
            shape += &format!(" every {every}");
        }
        if let Some(time) = options.get(TIME).filter(|time| time.is("arrival") && !scope.stream.may_have("arrival")) {
            return time.refuse("unknown field `arrival`", format!("did you mean `{ARRIVAL}`?"));
        }
        let is_by_arrival = options.get(TIME).is_some_and(|time| time.is(ARRIVAL));
        check_unit_options(options, length.unit, is_by_arrival);
        if let Some(every) = options.get(EVERY).filter(|_| style != Style::Sliding) {
            every.problem("`every` goes with `sliding`", "");
        }
        if style == Style::Session && length.unit != Unit::Micros {
            return size.refuse("a session ends after a gap of time", "such as `30m`");
        }
        let lateness = options.value(LATENESS, |lateness| lateness.duration().map(micros));
        let mut retention = Retention::Panes(Panes::new(Grid::new(every, scope.zone), panes));
        let mut per_key = None;
        let mut bounds = Type::Int;
        let domain = match length.unit {
            Unit::Records | Unit::Changes => {
                let change =
                    if length.unit == Unit::Changes { Some(read_change(options, scope, arguments)?) } else { None };
                if let Some(of) = change.map(|change| &arguments[change.of]) {
                    shape +=
                        &format!(" of {}: {}{}", of.text(), of.ty(), options.get(DELTA).map_or("", |_| " by a delta"));
                }
                per_key = Some(PerKeyWindow::Counted { size: length.amount, every: every.amount, change });
                retention = Retention::Keys { gap: 0 };
                return Some(Self {
                    timing: Timing {
                        domain: TimeDomain::Clock,
                        retention,
                        lateness: idle.unwrap_or(i64::MAX),
                        idle: None,
                    },
                    per_key,
                    shape,
                    bounds,
                });
            }
            Unit::Files => TimeDomain::Marks(Vec::new()),
            Unit::Punctuations => TimeDomain::Marks(scope.stream.lineage.punctuators.clone()),
            Unit::Micros | Unit::Weeks | Unit::Months if is_by_arrival => TimeDomain::Clock,
            Unit::Micros | Unit::Weeks | Unit::Months => {
                TimeDomain::Event(Expression::read_as(options.required(TIME)?, scope, Type::Timestamp)?)
            }
        };
        if !matches!(domain, TimeDomain::Marks(_)) {
            let time = if let TimeDomain::Event(time) = &domain { time.text() } else { ARRIVAL };
            shape = format!("time {time}, {shape}");
            bounds = Type::Timestamp;
        }
        if style == Style::Session {
            per_key = Some(PerKeyWindow::Session { gap: length.amount });
            retention = Retention::Keys { gap: length.amount };
        }
        Some(Self { timing: Timing { domain, retention, lateness: lateness?, idle }, per_key, shape, bounds })
    }

    /// The window of a `delay`. Records that arrive within the same millisecond are emitted together, `delay` later.
    pub(super) fn of_delay(delay: i64) -> Self {
        let retention = Retention::Panes(Panes::new(Grid::of_micros(1000), 1));
        let timing = Timing { domain: TimeDomain::Clock, retention, lateness: delay, idle: None };
        Self { timing, per_key: None, shape: format!("time {ARRIVAL}"), bounds: Type::Timestamp }
    }

    /// The windows of rows that an aggregate has emitted. All rows of such a window come in one unit and have the same
    /// `start`. So the window is that one microsecond, and closes as soon as the step's time has reached it.
    pub(super) fn of_rows_with(start: Expression) -> Self {
        let shape = format!("time {}, windows of its input", start.text());
        let retention = Retention::Panes(Panes::new(Grid::of_micros(1), 1));
        let timing = Timing { domain: TimeDomain::Event(start), retention, lateness: -1, idle: None };
        Self { timing, per_key: None, shape, bounds: Type::Timestamp }
    }

    /// `window_start`, `window_end` and `late`.
    pub(super) fn fields(&self) -> [Field; 3] {
        [Field::new("window_start", self.bounds), Field::new("window_end", self.bounds), Field::new("late", Type::Bool)]
    }

    /// How many panes of one key must be able to be added or subtracted without overflow.
    pub(super) fn headroom(&self) -> i64 {
        match (&self.timing.retention, self.per_key) {
            (Retention::Panes(Panes { panes: 1, keep: None, .. }), _) => 1,
            (Retention::Panes(Panes { panes, .. }), _) => 2 * panes + 1,
            (_, Some(PerKeyWindow::Counted { size, every, .. })) if size > every => size / every + 1,
            _ => 1,
        }
    }
}
