//! `aggregate`: one row of totals for each window and key.

use millrace_checkpoint::Shape;
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_formats::{Field, Type};

use super::Plan;
use super::fold::{VALUES, Values};
use super::folding::{MetaColumn, OutputRows, declare, framed};
use super::timing::{Panes, Retention, TimeDomain, Timing};
use super::window::{Grid, WINDOW, Window, micros};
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
const INTERIM: Opt =
    Opt::new("interim", Kind::Duration, "How often an open window gives rows for the keys that have changed.");
const OPTIONS: &[Opt] = &[BY, WINDOW, VALUES, INTERIM, EMIT, KEEP];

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

/// `interim` is not part of the shape, so an edit may add, change or remove it.
fn give_interim_rows(interim: &Node, scope: Scope, timing: &mut Timing) -> Option<()> {
    let interval = micros(interim.positive_duration()?);
    match (&timing.domain, &mut timing.retention) {
        (TimeDomain::Event(_) | TimeDomain::Clock, Retention::Panes(panes @ Panes { panes: 1, .. })) => {
            panes.interim = Some(Grid::in_zone(interval, scope.zone));
            Some(())
        }
        _ => interim.refuse("`interim` does not work with this kind of window", "use `tumbling` windows of time"),
    }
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
    let (mut fields, mut meta_columns) =
        framed(&window, scope.stream.schema.project(&by).fields.into_iter().chain(values.fields()).collect());
    let interim = options.get(INTERIM);
    if let Some(interim) = interim {
        give_interim_rows(interim, scope, &mut window.timing)?;
        meta_columns.push((fields.len(), MetaColumn::Interim));
        fields.push(Field::new("interim", Type::Bool));
    }
    let help =
        "a row has window_start, window_end, the fields of `by`, the values, late, and with `interim` also interim";
    declare(fields, node, help, output)?;
    output.lineage.has_whole_windows = window.per_key.is_none() && interim.is_none();

    let key = by.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
    let shape =
        Shape { frame: if is_total { ", emit total" } else { "" }.to_owned(), values: values.signatures.clone() };
    Some(Plan::of_window(key, arguments, window, layout, OutputRows::Totals(values), meta_columns, shape))
}
