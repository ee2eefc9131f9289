//! `top`: the first few records of each window and key, with their ranks.

use millrace_config::{Kind, Node, Opt};
use millrace_formats::Type;

use super::Plan;
use super::sort::{ORDER, Sort, read_order};
use super::window::{WINDOW, Window};
use crate::expr::{Expression, Scope};
use crate::step_type::{StatefulType, StepType};
use crate::stream::Stream;

/// The most records that one key may keep.
const MAX_COUNT: usize = 100_000;

const COUNT: Opt = Opt::new("count", Kind::Number, "How many records come out for each window and key.");
const BY: Opt = Opt::new("by", Kind::TEXTS, "The fields of the key. Each key has a ranking of its own.");
const OPTIONS: &[Opt] = &[COUNT, ORDER, BY, WINDOW];

pub(crate) const STEP: StepType = StepType::stateful(
    Opt::new("top", Kind::Map(OPTIONS), "Keeps the first few records of each window, and ranks them."),
    StatefulType {
        read: |node, wiring| read(node, wiring.scope, wiring.output),
        can_flush: true,
        key_needs_group_fields: false,
    },
);

/// The windows of the aggregate above the step.
fn inherited_window(node: &Node, scope: Scope) -> Option<Window> {
    let stream = scope.stream;
    let start = stream.schema.position("window_start").map(|position| Expression::field(position, stream));
    match start.filter(|start| start.ty() == Type::Timestamp) {
        Some(start) if stream.lineage.has_whole_windows => Some(Window::of_rows_with(start)),
        // The step above has a mistake, which is already reported.
        None if stream.may_have("window_start") && stream.schema.position("window_start").is_none() => None,
        _ => node.refuse(
            "`window` is missing here",
            "it may be left out only for rows with the `window_start` of an `aggregate` that has tumbling or sliding \
             windows of time, and no `interim`",
        ),
    }
}

fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
    output.doubt_all();
    let options = node.fields(OPTIONS)?;
    let mut arguments = Vec::new();
    let count = options.value(COUNT, |count| count.count(1..=MAX_COUNT));
    let by = options.or(BY, Vec::new(), |by| scope.stream.read_fields(by));
    let own_window = options.get(WINDOW);
    let window = match own_window {
        Some(window) => Window::read(window, scope, &mut arguments),
        None => inherited_window(node, scope),
    };
    let order = read_order(options, scope)?;
    let key = by?.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
    let shows_window = own_window.is_some();
    Sort { key, arguments, window: window?, order, shows_window, count: Some(count?) }.plan(node, scope, output)
}
