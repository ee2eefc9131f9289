//! `join`: pairs the records of two streams. They arrive merged into one stream, and each key of a window keeps the
//! records of both sides.

use std::ops::Range;

use millrace_checkpoint::{Shape, StoreError};
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_formats::{Field, Type};

use super::fold::{BytesAccumulator, Layout, MATCHES_NOTHING, RecordList, records};
use super::folding::{MetaColumn, OutputRows, declare, framed};
use super::timing::TimeDomain;
use super::window::distance::{IDLE, LATENESS, MATCH, TIME, WITHIN};
use super::window::{WINDOW, Window};
use super::{Plan, signatures};
use crate::expr::{Expression, Scope};
use crate::step_type::{Inputs, StatefulType, StepType};
use crate::stream::Stream;

/// Each type, and whether it is an outer join on the left and on the right side.
const TYPES: [(&str, [bool; 2]); 4] =
    [("inner", [false, false]), ("left", [true, false]), ("right", [false, true]), ("full", [true, true])];

const LEFT: Opt = Opt::new("left", Kind::Text, "The left stream.");
const RIGHT: Opt = Opt::new("right", Kind::Text, "The right stream.");
const ON: Opt = Opt::new("on", Kind::TEXTS, "The fields that must be equal. Both streams must have them.");
const TYPE: Opt =
    Opt::new("type", Kind::Choice(&TYPES), "Which sides' records come out even without a partner, as in SQL.")
        .default("inner");
const OPTIONS: &[Opt] = &[LEFT, RIGHT, ON, TYPE, WINDOW, WITHIN, MATCH, TIME, LATENESS, IDLE];

pub(crate) const STEP: StepType = StepType {
    inputs: Inputs::Sides(&[LEFT, RIGHT]),
    ..StepType::stateful(
        Opt::new(
            "join",
            Kind::Map(OPTIONS),
            "Pairs the records of two streams within a window, or within a distance in time.",
        ),
        StatefulType {
            read: |node, wiring| read(node, wiring.scope, wiring.sides, wiring.output),
            can_flush: true,
            key_needs_group_fields: true,
        },
    )
};

/// The field of a join's input that tells whether a record is of the right stream.
pub(crate) const SIDE: &str = "side()";

/// The left and the right stream, each with its name.
pub(crate) type Sides<'a> = [(&'a str, &'a Stream); 2];

pub(super) struct Join {
    /// The types of each side's fields, without the key.
    pub(super) types: [Vec<Type>; 2],
    /// For each side, whether a record without a partner is emitted.
    is_outer: [bool; 2],
}

impl Join {
    /// False for a key that is on time and has no partner, unless its side is emitted without one.
    #[inline]
    pub(super) fn may_give_rows(&self, sides: &[Vec<u8>], is_late: bool) -> bool {
        let has = [!sides[0].is_empty(), !sides[1].is_empty()];
        is_late || has[0] && (has[1] || self.is_outer[0]) || has[1] && self.is_outer[1]
    }
}

/// Reads `window`, or else `within` and the options that go with it.
fn read_window(options: Fields, scope: Scope, arguments: &mut Vec<Expression>) -> Option<Window> {
    match (options.get(WINDOW), options.get(WITHIN)) {
        (None, None) => options.missing("`window` or `within`"),
        (Some(_), Some(within)) => within.refuse("a join has `window` or `within`, not both", ""),
        (None, Some(_)) => Window::of_distance(options, scope),
        (Some(window), None) => {
            for option in [MATCH, TIME, LATENESS, IDLE] {
                if let Some(node) = options.get(option) {
                    let help = if option.name == MATCH.name { "" } else { "move it into `window`" };
                    node.problem(format!("`{}` goes with `within`", option.name), help);
                }
            }
            Window::read(window, scope, arguments)
        }
    }
}

fn read(node: &Node, scope: Scope, sides: Option<Sides>, output: &mut Stream) -> Option<Plan> {
    *output = Stream::of(None);
    let options = node.fields(OPTIONS)?;
    let mut arguments = Vec::new();
    let is_outer = options.value(TYPE, |kind| kind.choice("type of join", TYPES));
    let window = read_window(options, scope, &mut arguments);
    let is_by_distance = options.get(WINDOW).is_none();
    let added_names = if is_by_distance { &["late"][..] } else { &["window_start", "window_end", "late"] };
    let on = options.required(ON)?;
    let sides = sides?;
    let key = scope.stream.read_fields(on)?;
    let mut fields = scope.stream.schema.project(&key).fields;
    let time = window
        .as_ref()
        .and_then(|window| if let TimeDomain::Event(time) = &window.timing.domain { Some(time) } else { None });
    let of_window = Vec::from_iter(arguments.iter().chain(time).flat_map(Expression::fields));
    for (place, needed) in [(on, &key), (options.get(WINDOW).or(options.get(TIME))?, &of_window)] {
        let needed = scope.stream.schema.project(needed);
        for (name, stream) in sides {
            if let Some(field) =
                needed.names().find(|field| stream.schema.position(field).is_none() && !stream.may_have(field))
            {
                return place.refuse(
                    format!("`{name}` has no field `{field}`"),
                    "give it one name in both streams, with `set`",
                );
            }
        }
    }
    let positions = sides.map(|(_, stream)| {
        let own = stream
            .own_fields()
            .into_iter()
            .filter_map(|at| scope.stream.schema.position(&stream.schema.fields[at].name));
        Vec::from_iter(own.filter(|position| !key.contains(position)))
    });
    arguments.push(Expression::field(scope.stream.schema.position(SIDE)?, scope.stream));
    let flag = arguments.len() - 1;
    let mut kept = Vec::new();
    let mut frame = String::new();
    for (side, word) in ["left", "right"].into_iter().enumerate() {
        let start = arguments.len();
        for position in &positions[side] {
            let Field { name, ty, .. } = &scope.stream.schema.fields[*position];
            let is_shared = positions[1 - side].contains(position) || added_names.contains(&&**name);
            fields.push(Field::new(if is_shared { format!("{}_{name}", sides[side].0) } else { name.clone() }, *ty));
            arguments.push(Expression::field(*position, scope.stream));
        }
        frame += &format!(", {word} [{}]", signatures(&arguments[start..]));
        let records = RecordList { fields: start..arguments.len(), order: Vec::new(), side: Some((flag, side == 1)) };
        kept.push(BytesAccumulator::Records(records));
    }
    let window = window?;
    let is_outer = is_outer?;
    let (fields, meta_columns) = if is_by_distance {
        let [.., late] = window.fields();
        let meta_columns = vec![(fields.len(), MetaColumn::Late)];
        ([fields, vec![late]].concat(), meta_columns)
    } else {
        framed(&window, fields)
    };
    declare(fields, node, "a field that both streams have gets its stream's name in front", output)?;
    output.inherit_doubts(scope.stream);

    let types = positions.map(|side| side.iter().map(|position| scope.stream.schema.fields[*position].ty).collect());
    let key = key.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
    let output_rows = OutputRows::Pairs(Join { types, is_outer });
    let shape = Shape { frame, values: Vec::new() };
    Some(Plan::of_window(key, arguments, window, Layout::of_records(kept), output_rows, meta_columns, shape))
}

/// Iterates over the rows of one key. They are made one at a time, because there may be very many.
#[derive(Default)]
pub(super) struct Pairs {
    bytes: [Vec<u8>; 2],
    records: [Vec<[Range<usize>; 2]>; 2],
    is_matched: bool,
    remaining: Range<usize>,
}

impl Pairs {
    /// Starts on a key's fold. A late record has missed its partners, so it is emitted whatever the type of the join.
    pub(super) fn begin(&mut self, join: &Join, mut fold: &[u8], is_late: bool) -> Result<(), StoreError> {
        for (bytes, records) in self.bytes.iter_mut().zip(&mut self.records) {
            records::read_bytes(&mut fold)?.clone_into(bytes);
            records.clear();
            RecordList::split(bytes, records)?;
        }
        let can_match = |side: usize| {
            self.records[side].first().is_some_and(|[rank, _]| self.bytes[side][rank.clone()] != *MATCHES_NOTHING)
        };
        self.is_matched = can_match(0) && can_match(1);
        for (records, is_outer) in self.records.iter_mut().zip(join.is_outer) {
            if !(self.is_matched || is_outer || is_late) {
                records.clear();
            }
        }
        let [left, right] = self.records.each_ref().map(Vec::len);
        self.remaining = 0..if self.is_matched { left * right } else { left + right };
        Ok(())
    }

    /// The encoded fields of the left and the right record.
    pub(super) fn next_pair(&mut self) -> Option<[Option<&[u8]>; 2]> {
        let nth = self.remaining.next()?;
        let [left, right] = self.records.each_ref().map(Vec::len);
        let picks = match nth.checked_sub(left) {
            _ if self.is_matched => [Some(nth / right), Some(nth % right)],
            None => [Some(nth), None],
            beyond => [None, beyond],
        };
        Some([0, 1].map(|side| picks[side].map(|at| &self.bytes[side][self.records[side][at][1].clone()])))
    }
}
