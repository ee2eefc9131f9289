//! `sort`: emits the records of each window in order.

use millrace_checkpoint::Shape;
use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_formats::{Field, Type};

use super::fold::{BytesAccumulator, Layout, RecordList};
use super::folding::{MetaColumn, OutputRows, declare};
use super::window::{WINDOW, Window};
use super::{Plan, signatures};
use crate::expr::{Expression, Scope};
use crate::step_type::{StatefulType, StepType};
use crate::stream::Stream;

const BY: Opt = Opt::new("by", Kind::TEXTS, "The fields of the key. Each key is sorted on its own.");
pub(super) const ORDER: Opt =
    Opt::new("order", Kind::TEXTS, "The expressions to sort by. Add DESC after one for descending order.");
const OPTIONS: &[Opt] = &[BY, WINDOW, ORDER];

pub(crate) const STEP: StepType = StepType::stateful(
    Opt::new("sort", Kind::Map(OPTIONS), "Puts the records of each window in order."),
    StatefulType {
        read: |node, wiring| read(node, wiring.scope, wiring.output),
        can_flush: true,
        key_needs_group_fields: false,
    },
);

/// The options of a step that holds its records and emits them again.
pub(super) struct Sort {
    pub(super) key: Vec<Expression>,
    pub(super) arguments: Vec<Expression>,
    pub(super) window: Window,
    /// The sort keys, each with whether it is descending.
    pub(super) order: Vec<(Expression, bool)>,
    pub(super) shows_window: bool,
    /// For `top`: how many records of each key come out.
    pub(super) count: Option<usize>,
}

impl Sort {
    pub(super) fn plan(self, node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
        let Self { key, mut arguments, window, order, shows_window, count } = self;
        let own = scope.stream.own_fields();
        let start = arguments.len();
        arguments.extend(own.iter().map(|position| Expression::field(*position, scope.stream)));
        let directed = |(value, is_descending): &(Expression, bool)| {
            format!("{}: {}{}", value.text(), value.ty(), if *is_descending { " desc" } else { "" })
        };
        let by = Vec::from_iter(order.iter().map(directed)).join(", ");
        let kept = start..arguments.len();
        let limit = count.map(|count| format!(", count {count}")).unwrap_or_default();
        let shape = Shape {
            frame: format!("{limit}, order [{by}], fields [{}]", signatures(&arguments[start..])),
            values: Vec::new(),
        };
        // For a sort, the router adds the number of each record's arrival as one more argument.
        let directions = order.iter().map(|(_, is_descending)| *is_descending).chain(count.is_none().then_some(false));
        let records = RecordList { order: (kept.end..).zip(directions).collect(), fields: kept, side: None };
        arguments.extend(order.into_iter().map(|(value, _)| value));

        let mut fields = scope.stream.schema.project(&own).fields;
        fields.extend(count.map(|_| Field::new("rank", Type::Int)));
        let types = fields.iter().map(|field| field.ty).collect();
        let (accumulator, output_rows) = match count {
            None => (BytesAccumulator::Records(records), OutputRows::Records(types)),
            Some(count) => (BytesAccumulator::Best(records, count), OutputRows::Ranked { types, count }),
        };
        let layout = Layout::of_records(vec![accumulator]);
        let mut meta_columns = Vec::new();
        for (field, meta) in window.fields().into_iter().zip([MetaColumn::Start, MetaColumn::End, MetaColumn::Late]) {
            if shows_window && scope.stream.schema.position(&field.name).is_none() {
                meta_columns.push((fields.len(), meta));
                fields.push(field);
            }
        }
        declare(fields, node, "give the field that the records already have another name, with `select`", output)?;
        output.inherit_doubts(scope.stream);
        Some(Plan::of_window(key, arguments, window, layout, output_rows, meta_columns, shape))
    }
}

pub(super) fn read_order(options: Fields, scope: Scope) -> Option<Vec<(Expression, bool)>> {
    all(options.required(ORDER)?.one_or_more()?.iter().map(|entry| Expression::read_ordered(entry, scope)))
}

fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
    output.doubt_all();
    let options = node.fields(OPTIONS)?;
    let mut arguments = Vec::new();
    let by = options.or(BY, Vec::new(), |by| scope.stream.read_fields(by));
    let window = options.value(WINDOW, |window| Window::read(window, scope, &mut arguments));
    let order = read_order(options, scope)?;
    let key = by?.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
    Sort { key, arguments, window: window?, order, shows_window: true, count: None }.plan(node, scope, output)
}
