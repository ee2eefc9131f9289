//! One store: how its keys are computed from a segment's rows, and what a probe must supply.

use arrow_array::cast::AsArray;
use arrow_array::types::Date32Type;
use arrow_array::{ArrayRef, TimestampMicrosecondArray};
use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_config::{Fields, Node, all};
use millrace_formats::value::{DAY_MICROS, from_local, to_local, zone_name};
use millrace_formats::{Field, MAX_PRECISION, Schema, Type};
use millrace_lookup::{GapTest, Matching, Repeats, StoreDefinition, StoreRows, Validity};

use super::{network, prefix, read_repeats};
use crate::expr::{Expression, RowErrors, Scope};

const OPTIONS: [&str; 11] = [
    "key",
    "prefix",
    "range",
    "network",
    "valid_from",
    "valid_to",
    "values",
    "repeats",
    "memory",
    "any_prefix",
    "allow_gaps",
];
const DEFAULT_MEMORY: usize = 512 << 20;
const MEMORY: std::ops::RangeInclusive<usize> = 0..=16 << 40;
/// The gap until midnight from 23:59, 23:59:59, 23:59:59.999 and 23:59:59.999999, in microseconds and as a unit's name.
const LAST_MOMENTS: [(i64, &str); 4] =
    [(60_000_000, "minute"), (1_000_000, "second"), (1000, "millisecond"), (1, "microsecond")];

pub struct Store {
    exact: Vec<Expression>,
    span: Option<Span>,
    /// The field that a row's validity starts with, by position and as an expression.
    start: Option<(usize, Expression)>,
    end: Option<Expression>,
    zone: TimeZone,
    any_prefix: bool,
    allow_gaps: bool,
    /// The fields that a lookup adds.
    pub values: Vec<usize>,
    /// The fields of a probe's key.
    pub key: Schema,
}

/// The last part of a key, where it is not matched exactly.
enum Span {
    Prefix(Expression),
    Range([Expression; 2]),
    Network(Expression),
    Addresses([Expression; 2]),
}

/// Reads a field or an expression. The field comes first, because its name need not be valid SQL.
fn read_value(node: &Node, scope: Scope) -> Option<Expression> {
    match scope.stream.schema.position(node.text()?) {
        Some(position) => Some(Expression::field(position, scope.stream)),
        None => Expression::read(node, scope),
    }
}

fn read_typed(node: &Node, scope: Scope, is_fit: impl Fn(Type) -> bool, wanted: &str) -> Option<Expression> {
    match read_value(node, scope)? {
        value if is_fit(value.ty()) => Some(value),
        other => node.refuse(format!("{wanted}, not {}", other.ty()), "declare the field so, or write a CAST here"),
    }
}

fn read_ends(node: &Node, read: impl Fn(&Node) -> Option<Expression>) -> Option<[Expression; 2]> {
    let [first, last] = node.one_or_more()? else {
        return node.refuse("a range is its lowest and its highest value", "write `[first, last]`");
    };
    let first = read(first);
    let last = read(last);
    match [first?, last?] {
        [first, last] if first.ty() != last.ty() => {
            node.refuse(format!("one end is {}, and the other {}", first.ty(), last.ty()), "give them one type")
        }
        ends => Some(ends),
    }
}

fn is_time(ty: Type) -> bool {
    matches!(ty, Type::Date | Type::Timestamp)
}

fn read_time(node: &Node, scope: Scope) -> Option<Expression> {
    read_typed(node, scope, is_time, "validity is a date or a timestamp")
}

/// Converts dates to their first moment in the zone. Unlike a cast, this also accepts the earliest and the latest date.
fn moments(times: &ArrayRef, zone: &TimeZone) -> TimestampMicrosecondArray {
    let midnight = |days: i32| from_local(i64::from(days) * DAY_MICROS, zone);
    match times.as_primitive_opt::<Date32Type>() {
        Some(dates) => dates.iter().map(|days| days.map(midnight)).collect(),
        None => times.as_primitive().clone(),
    }
}

/// A probe may have more digits than the field that it is compared with.
fn probe_field(name: &str, ty: Type) -> Field {
    match ty {
        Type::Decimal { scale, .. } => Field::new(name, Type::Decimal { precision: MAX_PRECISION, scale }),
        _ => Field::new(name, ty),
    }
}

impl Span {
    fn read(options: Fields, scope: Scope) -> Option<Option<Self>> {
        let given =
            Vec::from_iter(["prefix", "range", "network"].into_iter().filter_map(|key| Some((key, options.get(key)?))));
        let text = |node: &Node, wanted| read_typed(node, scope, |ty| ty == Type::Text, wanted);
        let is_ordered = |ty: Type| ty.is_number() || is_time(ty);
        Some(Some(match given[..] {
            [] if options.get("key").is_some() => return Some(None),
            [] => return options.missing("`key`, `prefix`, `range` or `network`"),
            [("prefix", node)] => Self::Prefix(text(node, "a prefix is text")?),
            [("range", node)] => Self::Range(read_ends(node, |end| {
                read_typed(end, scope, is_ordered, "a range is of numbers or times")
            })?),
            [(_, node)] if node.is_single() => Self::Network(text(node, "a network is text")?),
            [(_, node)] => Self::Addresses(read_ends(node, |end| text(end, "an address is text"))?),
            [(first, _), (second, at), ..] => {
                return at.refuse(format!("a store has a `{first}` or a `{second}`, not both"), "");
            }
        }))
    }

    fn parts(&self) -> (&'static str, Matching, &[Expression]) {
        match self {
            Self::Prefix(prefix) => ("prefix", Matching::Prefix, std::slice::from_ref(prefix)),
            Self::Range(ends) => ("range", Matching::Range, ends),
            Self::Network(network) => ("network", Matching::Nested, std::slice::from_ref(network)),
            Self::Addresses(ends) => ("network", Matching::Range, ends),
        }
    }
}

fn texts(expressions: &[Expression]) -> String {
    Vec::from_iter(expressions.iter().map(Expression::text)).join(", ")
}

impl Store {
    /// `identity` is `None` after a mistake in the segment's key.
    pub(super) fn read(
        name: &Node,
        node: &Node,
        scope: Scope,
        identity: Option<&[usize]>,
    ) -> Option<(Self, StoreDefinition)> {
        let options = node.fields(&OPTIONS)?;
        let schema = &scope.stream.schema;
        let exact =
            options.or("key", Vec::new(), |key| all(key.one_or_more()?.iter().map(|entry| read_value(entry, scope))));
        let span = Span::read(options, scope);
        let start = options.optional("valid_from", |node| match schema.read_field(node)? {
            field if identity?.contains(&field) => Some((field, read_time(node, scope)?)),
            _ => node.refuse(
                "an update with a later row would overwrite the one that is valid now",
                format!("add `{}` to the segment's `key`", node.text()?),
            ),
        });
        let end = options.optional("valid_to", |node| match options.get("valid_from") {
            Some(_) => read_time(node, scope),
            None => node.refuse("`valid_to` needs a `valid_from`", ""),
        });
        // A store without values still tells whether a key is there.
        let values = options.or("values", Vec::new(), |values| schema.read_fields(values));
        let repeats = options.or("repeats", Repeats::Fail, read_repeats);
        let memory = options.or("memory", DEFAULT_MEMORY, |memory| memory.size(MEMORY));
        let switch = |option: &str, subject: &str| {
            options.or(option, false, |node| match options.get(subject) {
                Some(_) => node.boolean(),
                None => node.refuse(format!("`{option}` needs a `{subject}`"), "remove it"),
            })
        };
        let any_prefix = switch("any_prefix", "prefix");
        let allow_gaps = switch("allow_gaps", "valid_to");
        let name = name.name();
        let exact = exact?;
        let span = span?;

        let probed = span.as_ref().map(|span| match span.parts() {
            ("prefix", _, [prefix]) => Field::new(prefix.text(), Type::Text),
            (kind, _, ends) => probe_field(&format!("{kind}({})", texts(ends)), ends[0].ty()),
        });
        let key =
            Schema { fields: exact.iter().map(|entry| probe_field(entry.text(), entry.ty())).chain(probed).collect() };
        let store = Self {
            exact,
            span,
            start: start?,
            end: end?,
            values: values?,
            key,
            zone: scope.zone.clone(),
            any_prefix: any_prefix?,
            allow_gaps: allow_gaps?,
        };
        let definition = StoreDefinition {
            name: name?.to_owned(),
            matching: store.span.as_ref().map_or(Matching::Exact, |span| span.parts().1),
            validity: match (&store.start, &store.end) {
                (None, _) => Validity::Always,
                (Some(_), None) => Validity::From,
                (Some(_), Some(_)) => Validity::Period,
            },
            repeats: repeats?,
            values: store.values.iter().map(|at| schema.fields[*at].ty.arrow()).collect(),
            memory: memory?,
            recipe: store.recipe(scope, repeats?),
        };
        Some((store, definition))
    }

    fn recipe(&self, scope: Scope, repeats: Repeats) -> String {
        let (kind, _, span) = self.span.as_ref().map_or(("", Matching::Exact, &[][..]), Span::parts);
        let period = || self.start.iter().map(|(_, start)| start).chain(&self.end);
        let is_computed = self.exact.iter().chain(span).chain(period()).any(|part| !part.is_field());
        let has_times = scope.stream.schema.fields.iter().chain(&self.key.fields).any(|field| is_time(field.ty));
        let zone =
            (is_computed && has_times || period().any(|end| end.ty() == Type::Date)).then(|| zone_name(&self.zone));
        let key = texts(&self.exact);
        let span = texts(span);
        let period = Vec::from_iter(period().map(Expression::text));
        let values = &self.values;
        let is_unique = repeats == Repeats::Fail;
        // `e164` once worked without numbering plans. Keys from then must be rebuilt, or no probe would find them.
        let plans = if key.contains("e164(") || span.contains("e164(") { " by numbering plan" } else { "" };
        format!(
            "key [{key}] {kind} [{span}] valid {period:?} values {values:?} unique {is_unique} zone {zone:?}{plans}"
        )
    }

    /// Recognises the gaps that arise when `valid_to` has the last valid day or moment, in place of the first invalid
    /// one.
    pub fn gap_test(&self) -> Option<GapTest<'_>> {
        // A `valid_to` that adds an interval already corrects for this, so any remaining gaps are intended.
        let is_adjusted = self.end.as_ref()?.text().contains("interval '");
        let test = |end: i64, start: i64| {
            let [end, start] = [end, start].map(|time| to_local(time, &self.zone));
            let is_last_moment = LAST_MOMENTS.iter().any(|(micros, _)| *micros == start - end);
            start - end == DAY_MICROS || is_last_moment && start.rem_euclid(DAY_MICROS) == 0
        };
        (!self.allow_gaps && !is_adjusted).then(|| Box::new(test) as GapTest)
    }

    /// The `valid_to` that closes such a gap.
    pub fn adjusted_end(&self, gap_micros: i64) -> String {
        let end = self.end.as_ref().map_or("", Expression::text);
        let unit = LAST_MOMENTS.iter().find(|(micros, _)| *micros == gap_micros).map_or("day", |(_, unit)| *unit);
        format!("try({end} + INTERVAL '1 {unit}')")
    }

    pub fn is_checked_like(&self, other: &Self) -> bool {
        self.any_prefix == other.any_prefix && self.allow_gaps == other.allow_gaps
    }

    pub(super) fn start_field(&self) -> Option<usize> {
        self.start.as_ref().map(|(field, _)| *field)
    }

    pub fn is_dated(&self) -> bool {
        self.start.is_some()
    }

    /// Whether the store's key consists of exactly these fields.
    pub(super) fn is_keyed_by(&self, fields: &[usize], schema: &Schema) -> bool {
        let parts = self.exact.iter().chain(self.span.iter().flat_map(|span| span.parts().2));
        let own = Vec::from_iter(parts.map(|part| schema.position(part.text())).chain(self.start_field().map(Some)));
        own.len() == fields.len() && fields.iter().all(|field| own.contains(&Some(*field)))
    }

    pub(super) fn rows(&self, columns: &[ArrayRef], errors: &mut RowErrors) -> StoreRows {
        let all = BooleanBuffer::new_set(columns[0].len());
        let mut value = |expression: &Expression| expression.evaluate(columns, &all, errors);
        let mut key = Vec::from_iter(self.exact.iter().map(&mut value));
        let period = [self.start.as_ref().map(|(_, start)| start), self.end.as_ref()];
        let period = period.map(|end| end.map(|end| moments(&value(end), &self.zone)));
        let ends = match &self.span {
            None => None,
            Some(Span::Prefix(prefix)) => {
                let prefixes = value(prefix);
                if !self.any_prefix {
                    prefix::check(&prefixes, errors);
                }
                key.push(prefixes);
                None
            }
            Some(Span::Range(ends)) => Some(ends.each_ref().map(value)),
            Some(Span::Network(text)) => Some(network::networks(&value(text), errors)),
            Some(Span::Addresses(ends)) => Some(network::address_ranges(ends.each_ref().map(value), errors)),
        };
        let highest = ends.map(|[lowest, highest]| {
            key.push(lowest);
            highest
        });
        StoreRows { key, highest, period, values: self.values.iter().map(|at| columns[*at].clone()).collect() }
    }

    /// Converts columns with the types of [`Self::key`] to the columns that the store is probed with.
    pub fn probe_key(&self, key: &[ArrayRef], active: &BooleanBuffer, errors: &mut RowErrors) -> Vec<ArrayRef> {
        let mut key = key.to_vec();
        if let (Some(Span::Network(_) | Span::Addresses(_)), Some(last)) = (&self.span, key.last_mut()) {
            *last = network::addresses(last, active, errors);
        }
        key
    }
}
