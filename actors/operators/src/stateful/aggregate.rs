//! `aggregate`: one row of totals for each window and key.

use millrace_checkpoint::Shape;
use millrace_config::{Fields, Node};

use super::Plan;
use super::fold::Values;
use super::folding::{Shows, declare, framed};
use super::timing::{Axis, Retention, Timing};
use super::window::{Window, micros};
use crate::expr::{Expression, Scope};
use crate::stream::Stream;

/// Reads `emit`. Returns whether a later row for the same key has the whole total, and not only the addition.
pub(super) fn read_emit(options: Fields) -> Option<bool> {
    options.or("emit", false, |emit| emit.choice("choice", [("addition", false), ("total", true)]))
}

fn keep_closed_windows(options: Fields, timing: &mut Timing) -> Option<()> {
    let Timing { axis: Axis::Event(_), retention: Retention::Panes(panes), .. } = timing else {
        let help = "it goes with `tumbling` or `sliding` windows of a record's `time`";
        return options.get("emit")?.refuse("these windows cannot be given out again as a whole", help);
    };
    let keep = options.get("keep").or_else(|| options.missing("`keep`, how long closed windows are remembered,"));
    panes.keep = Some(micros(keep?.duration()?));
    Some(())
}

pub(super) fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
    *output = Stream::of(None);
    let options = node.fields(&["by", "window", "values", "emit", "keep"])?;
    let mut arguments = Vec::new();
    let by = options.or("by", Vec::new(), |by| scope.stream.read_fields(by));
    let window = options.required("window").and_then(|window| Window::read(window, scope, &mut arguments));
    let values = options.required("values").and_then(|values| Values::read(values, scope, &mut arguments));
    let is_total = read_emit(options)?;
    let by = by?;
    let mut window = window?;
    let (values, layout) = values?;
    if is_total {
        keep_closed_windows(options, &mut window.timing)?;
    } else if let Some(keep) = options.get("keep") {
        return keep.refuse("`keep` goes with `emit: total`", "");
    }
    let (fields, extras) =
        framed(&window, scope.stream.schema.project(&by).fields.into_iter().chain(values.fields()).collect());
    declare(fields, node, "a row has window_start, window_end, the fields of `by`, the values and late", output)?;

    let key = by.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
    let shape =
        Shape { frame: if is_total { ", emit total" } else { "" }.to_owned(), values: values.signatures.clone() };
    Some(Plan::of_window((key, arguments), window, (layout, Shows::Totals(values), extras), shape))
}
