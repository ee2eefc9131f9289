//! A step's `window`.
//!
//! A window is a sequence of panes. If all keys share its bounds (times, files, punctuations), each pane is a bucket.
//! If each key has its own bounds (counts, changes, sessions), the panes are stored in the key's entry.

mod counter;
mod grid;
mod own;
mod sessions;

use std::time::Duration;

use millrace_config::{Fields, Node, parse_duration};
use millrace_formats::{Field, Type};

use super::timing::{Axis, Panes, Retention, Timing};
use crate::expr::{Expression, Scope};
use grid::{Length, Unit, WEEK_MICROS};

pub(super) use grid::{Grid, HOUR_MICROS};

const KINDS: [&str; 3] = ["tumbling", "sliding", "session"];
const OPTIONS: [&str; 6] = ["every", "time", "lateness", "idle", "of", "delta"];
/// The most panes in one window: one day by the minute. The cost of closing a window grows with its panes.
const MAX_PANES: i64 = 1_440;
const MAX_COUNT: i64 = 1_000_000_000;
const MAX_MONTHS: i64 = 1200;
const MAX_WEEKS: i64 = 5200;
const ARRIVAL: &str = "arrival()";

pub(super) struct Window {
    pub(super) timing: Timing,
    /// Set if each key has windows of its own.
    pub(super) own: Option<Own>,
    /// The window's part of the step's shape.
    pub(super) shape: String,
    /// The type of `window_start` and `window_end`.
    pub(super) bounds: Type,
}

#[derive(Clone, Copy)]
pub(super) enum Own {
    Session { gap: i64 },
    Counted { size: i64, every: i64, change: Option<Change> },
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

fn refuse_others(options: Fields, allowed: &[&str], what: &str) {
    for (name, node) in
        OPTIONS.iter().filter(|name| !allowed.contains(name)).filter_map(|name| Some((name, options.get(name)?)))
    {
        node.problem(format!("`{name}` does not go with {what}"), "remove it");
    }
}

fn read_change(options: Fields, scope: Scope, arguments: &mut Vec<Expression>) -> Option<Change> {
    let delta = options.optional("delta", |delta| Some(delta.count(0..=i64::MAX as usize)? as u64))?;
    let of = options.required("of")?;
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
        let options = node.fields(&[&KINDS[..], &OPTIONS].concat())?;
        let (kind, size) = match KINDS.iter().filter_map(|kind| Some((*kind, options.get(kind)?))).collect::<Vec<_>>()[..]
        {
            [(kind, size)] => (kind, size),
            [] => return options.missing("`tumbling`, `sliding` or `session`"),
            [(first, _), (second, at), ..] => {
                return at.refuse(format!("a window is `{first}` or `{second}`, not both"), "");
            }
        };
        let length = read_length(size);
        let idle = options.optional("idle", Node::positive_duration);
        let length = length?;
        let idle = idle?.map(micros);
        let (every, panes, mut shape) = match kind {
            "sliding" => {
                let every = options.required("every").and_then(read_length)?;
                (
                    every,
                    panes_in(length, every, options.get("every")?)?,
                    format!("window sliding {length} every {every}"),
                )
            }
            _ => (length, 1, format!("window {kind} {length}")),
        };
        if let Some(time) = options.get("time").filter(|time| time.is("arrival") && !scope.stream.may_have("arrival")) {
            return time.refuse("unknown field `arrival`", format!("did you mean `{ARRIVAL}`?"));
        }
        let is_by_arrival = options.get("time").is_some_and(|time| time.is(ARRIVAL));
        let (allowed, what): (&[&str], _) = match length.unit {
            Unit::Records => (&["idle"], "a count of records"),
            Unit::Changes => (&["idle", "of", "delta"], "a count of changes"),
            Unit::Files | Unit::Punctuations => (&["idle"], "a count of files or punctuations"),
            _ if is_by_arrival => (&["time"], "the time of arrival"),
            _ => (&["time", "lateness", "idle"], "a length of time"),
        };
        refuse_others(options, &[allowed, &["every"]].concat(), what);
        if let Some(every) = options.get("every").filter(|_| kind != "sliding") {
            every.problem("`every` goes with `sliding`", "");
        }
        if kind == "session" && length.unit != Unit::Micros {
            return size.refuse("a session ends after a gap of time", "such as `30m`");
        }
        let lateness = options.or("lateness", 0, |lateness| lateness.duration().map(micros));
        let mut retention = Retention::Panes(Panes { grid: Grid::new(every, scope.zone), panes, keep: None });
        let mut own = None;
        let mut bounds = Type::Int;
        let axis = match length.unit {
            Unit::Records | Unit::Changes => {
                let change =
                    if length.unit == Unit::Changes { Some(read_change(options, scope, arguments)?) } else { None };
                if let Some(of) = change.map(|change| &arguments[change.of]) {
                    shape += &format!(
                        " of {}: {}{}",
                        of.text(),
                        of.ty(),
                        options.get("delta").map_or("", |_| " by a delta")
                    );
                }
                own = Some(Own::Counted { size: length.amount, every: every.amount, change });
                retention = Retention::Keys { gap: 0 };
                return Some(Self {
                    timing: Timing { axis: Axis::Clock, retention, lateness: idle.unwrap_or(i64::MAX), idle: None },
                    own,
                    shape,
                    bounds,
                });
            }
            Unit::Files => Axis::Marks(Vec::new()),
            Unit::Punctuations => Axis::Marks(scope.stream.lineage.punctuators.clone()),
            _ if is_by_arrival => Axis::Clock,
            _ => Axis::Event(Expression::read_as(options.required("time")?, scope, Type::Timestamp)?),
        };
        if !matches!(axis, Axis::Marks(_)) {
            let time = if let Axis::Event(time) = &axis { time.text() } else { ARRIVAL };
            shape = format!("time {time}, {shape}");
            bounds = Type::Timestamp;
        }
        if kind == "session" {
            own = Some(Own::Session { gap: length.amount });
            retention = Retention::Keys { gap: length.amount };
        }
        Some(Self { timing: Timing { axis, retention, lateness: lateness?, idle }, own, shape, bounds })
    }

    /// The window of a `delay`. Records that arrive within the same millisecond are emitted together, `delay` later.
    pub(super) fn of_delay(delay: i64) -> Self {
        let retention = Retention::Panes(Panes { grid: Grid::of_micros(1000), panes: 1, keep: None });
        let timing = Timing { axis: Axis::Clock, retention, lateness: delay, idle: None };
        Self { timing, own: None, shape: format!("time {ARRIVAL}"), bounds: Type::Timestamp }
    }

    /// `window_start`, `window_end` and `late`.
    pub(super) fn fields(&self) -> [Field; 3] {
        [Field::new("window_start", self.bounds), Field::new("window_end", self.bounds), Field::new("late", Type::Bool)]
    }

    /// How many panes of one key must be able to be added or subtracted without overflow.
    pub(super) fn headroom(&self) -> i64 {
        match (&self.timing.retention, self.own) {
            (Retention::Panes(Panes { panes: 1, keep: None, .. }), _) => 1,
            (Retention::Panes(Panes { panes, .. }), _) => 2 * panes + 1,
            (_, Some(Own::Counted { size, every, .. })) if size > every => size / every + 1,
            _ => 1,
        }
    }
}
