//! `sort`: emits the records of each window in order.

use millrace_checkpoint::Shape;
use millrace_config::{Node, all};

use super::fold::{Kept, Layout};
use super::folding::{Extra, Shows, declare};
use super::window::{Window, micros};
use super::{Plan, signatures};
use crate::expr::{Expression, Scope};
use crate::stream::Stream;

/// The options of a step that holds its records and emits them again.
struct Sort {
    key: Vec<Expression>,
    arguments: Vec<Expression>,
    window: Window,
    /// The sort keys, each with whether it is descending.
    order: Vec<(Expression, bool)>,
    shows_window: bool,
}

impl Sort {
    fn plan(self, node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
        let Self { key, mut arguments, window, order, shows_window } = self;
        let own = scope.stream.own_fields();
        let start = arguments.len();
        arguments.extend(own.iter().map(|position| Expression::field(*position, scope.stream)));
        let directed = |(value, is_descending): &(Expression, bool)| {
            format!("{}: {}{}", value.text(), value.ty(), if *is_descending { " desc" } else { "" })
        };
        let by = Vec::from_iter(order.iter().map(directed)).join(", ");
        let kept = start..arguments.len();
        let shape = Shape {
            frame: format!(", order [{by}], fields [{}]", signatures(&arguments[start..])),
            values: Vec::new(),
        };
        // The router adds the number of each record's arrival as one more argument.
        let directions = order.iter().map(|(_, is_descending)| *is_descending).chain([false]);
        let layout =
            Layout::of_records(vec![Kept { order: (kept.end..).zip(directions).collect(), fields: kept, side: None }]);
        arguments.extend(order.into_iter().map(|(value, _)| value));

        let mut fields = scope.stream.schema.project(&own).fields;
        let mut extras = Vec::new();
        let shows = Shows::Records(fields.iter().map(|field| field.ty).collect());
        for (field, extra) in window.fields().into_iter().zip([Extra::Start, Extra::End, Extra::Late]) {
            if shows_window && scope.stream.schema.position(&field.name).is_none() {
                extras.push((fields.len(), extra));
                fields.push(field);
            }
        }
        declare(fields, node, "", output)?;
        output.inherit_doubts(scope.stream);
        Some(Plan::of_window((key, arguments), window, (layout, shows, extras), shape))
    }
}

pub(super) fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
    output.doubt_all();
    let options = node.fields(&["by", "window", "order"])?;
    let mut arguments = Vec::new();
    let by = options.or("by", Vec::new(), |by| scope.stream.read_fields(by));
    let window = options.required("window").and_then(|window| Window::read(window, scope, &mut arguments));
    let order = options.required("order").and_then(Node::one_or_more);
    let order = all(order?.iter().map(|entry| Expression::read_ordered(entry, scope)))?;
    let key = by?.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
    Sort { key, arguments, window: window?, order, shows_window: true }.plan(node, scope, output)
}

pub(super) fn read_delay(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
    let window = Window::of_delay(micros(node.positive_duration()?));
    Sort { key: Vec::new(), arguments: Vec::new(), window, order: Vec::new(), shows_window: false }
        .plan(node, scope, output)
}
