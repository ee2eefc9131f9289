//! `aggregate`: one row of totals for each window and key.

use millrace_checkpoint::Shape;
use millrace_config::{Fields, Kind, Node, Opt};

use super::Plan;
use super::fold::{VALUES, Values};
use super::folding::{OutputRows, declare, framed};
use super::timing::{Retention, TimeDomain, Timing};
use super::window::{WINDOW, Window, micros};
use crate::expr::{Expression, Scope};
use crate::step_type::{StatefulType, StepType};
use crate::stream::Stream;

/// Each word, and whether a later row has the whole total.
const EMIT_MODES: [(&str, bool); 2] = [("addition", false), ("total", true)];

const BY: Opt = Opt::new("by", Kind::TEXTS, "The fields of the key. Each key gets its own row.");
pub(super) const EMIT: Opt = Opt::new(
    "emit",
    Kind::Choice(&EMIT_MODES),
    "Whether a later row for the same key has only what was added, or the whole total.",
)
.default("addition");
const KEEP: Opt =
    Opt::new("keep", Kind::Duration, "With `emit: total`: how long a closed window's total is remembered.");
const OPTIONS: &[Opt] = &[BY, WINDOW, VALUES, EMIT, KEEP];

pub(crate) const STEP: StepType = StepType::stateful(
    Opt::new("aggregate", Kind::Map(OPTIONS), "Makes a row of totals for each window and key."),
    StatefulType {
        read: |node, wiring| read(node, wiring.scope, wiring.output),
        can_flush: true,
        key_needs_group_fields: false,
    },
);

/// Reads `emit`. Returns whether a later row for the same key has the whole total, and not only the addition.
pub(super) fn read_emit(options: Fields) -> Option<bool> {
    options.value(EMIT, |emit| emit.choice("choice", EMIT_MODES))
}

fn keep_closed_windows(options: Fields, timing: &mut Timing) -> Option<()> {
    let Timing { domain: TimeDomain::Event(_), retention: Retention::Panes(panes), .. } = timing else {
        let help = "use `tumbling` or `sliding` windows over a record's `time`";
        return options.get(EMIT)?.refuse("`emit: total` does not work with this kind of window", help);
    };
    let keep = options.get(KEEP).or_else(|| options.missing("`keep`, how long closed windows are remembered,"));
    panes.keep = Some(micros(keep?.duration()?));
    Some(())
}

fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
    *output = Stream::of(None);
    let options = node.fields(OPTIONS)?;
    let mut arguments = Vec::new();
    let by = options.or(BY, Vec::new(), |by| scope.stream.read_fields(by));
    let window = options.value(WINDOW, |window| Window::read(window, scope, &mut arguments));
    let values = options.value(VALUES, |values| Values::read(values, scope, &mut arguments));
    let is_total = read_emit(options)?;
    let by = by?;
    let mut window = window?;
    let (values, layout) = values?;
    if is_total {
        keep_closed_windows(options, &mut window.timing)?;
    } else if let Some(keep) = options.get(KEEP) {
        return keep.refuse("`keep` goes with `emit: total`", "");
    }
    let (fields, meta_columns) =
        framed(&window, scope.stream.schema.project(&by).fields.into_iter().chain(values.fields()).collect());
    declare(fields, node, "a row has window_start, window_end, the fields of `by`, the values and late", output)?;

    let key = by.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
    let shape =
        Shape { frame: if is_total { ", emit total" } else { "" }.to_owned(), values: values.signatures.clone() };
    Some(Plan::of_window(key, arguments, window, layout, OutputRows::Totals(values), meta_columns, shape))
}
