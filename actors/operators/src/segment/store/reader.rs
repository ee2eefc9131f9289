//! Reads a store's options.

use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_formats::value::zone_name;
use millrace_formats::{Field, MAX_PRECISION, Schema, Type};
use millrace_lookup::{Matching, Repeats, StoreDefinition, Validity};

use super::{Span, Store};
use crate::expr::{Expression, Scope};
use crate::segment::{REPEAT_RULES, read_repeats};

const MEMORY_LIMITS: std::ops::RangeInclusive<usize> = 0..=16 << 40;

const KEY: Opt = Opt::new("key", Kind::TEXTS, "The expressions that a probe must match exactly.");
const PREFIX: Opt = Opt::new("prefix", Kind::Text, "A text that the probe must start with. The longest prefix wins.");
const RANGE: Opt =
    Opt::new("range", Kind::TEXTS, "The lowest and the highest value that a probe may have, both included.");
const NETWORK: Opt = Opt::new("network", Kind::TEXTS, "An IP network, or the first and the last address of a range.");
const VALID_FROM: Opt = Opt::new("valid_from", Kind::Text, "The field with the time from which a row is valid.");
const VALID_TO: Opt = Opt::new("valid_to", Kind::Text, "The first time at which a row is no longer valid.");
const WITHDRAWN: Opt = Opt::new(
    "withdrawn",
    Kind::Text,
    "A condition for the rows that give no values, but end the validity of their key from `valid_from` on.",
);
const VALUES: Opt = Opt::new("values", Kind::TEXTS, "The fields that a lookup can add.");
const REPEATS: Opt =
    Opt::new("repeats", Kind::Choice(&REPEAT_RULES), "What to do with rows that would answer the same probe.")
        .default("fail");
const MEMORY: Opt =
    Opt::new("memory", Kind::Size, "The store's memory budget. A larger store is read from disk, through a cache.");
const ANY_PREFIX: Opt = Opt::new(
    "any_prefix",
    Kind::Flag,
    "Also loads prefixes that look like lists, ranges or numbers from a spreadsheet.",
)
.default("false");
const ALLOW_GAPS: Opt =
    Opt::new("allow_gaps", Kind::Flag, "Also loads periods that leave a gap of one day, or of a day's last moment.")
        .default("false");
pub(in crate::segment) const OPTIONS: &[Opt] =
    &[KEY, PREFIX, RANGE, NETWORK, VALID_FROM, VALID_TO, WITHDRAWN, VALUES, REPEATS, MEMORY, ANY_PREFIX, ALLOW_GAPS];

/// Reads a field or an expression. The field comes first, because its name need not be valid SQL.
fn read_value(node: &Node, scope: Scope) -> Option<Expression> {
    match scope.stream.schema.position(node.text()?) {
        Some(position) => Some(Expression::field(position, scope.stream)),
        None => Expression::read(node, scope),
    }
}

/// Reports nothing about a field that is in doubt after a mistake in the segment's steps.
fn read_field(node: &Node, scope: Scope) -> Option<usize> {
    let name = node.text()?;
    let is_in_doubt = scope.stream.schema.position(name).is_none() && scope.stream.may_have(name);
    if is_in_doubt { None } else { scope.stream.schema.read_field(node) }
}

fn read_typed(node: &Node, scope: Scope, is_fit: impl Fn(Type) -> bool, wanted: &str) -> Option<Expression> {
    match read_value(node, scope)? {
        value if is_fit(value.ty()) => Some(value),
        other => node
            .refuse(format!("{wanted}, not {}", other.ty()), "declare the field with that type, or write a CAST here"),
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

fn read_withdrawn(node: &Node, options: Fields, scope: Scope) -> Option<Expression> {
    match (options.get(VALID_FROM), options.get(VALID_TO), options.get(NETWORK)) {
        (None, ..) => node.refuse("`withdrawn` needs a `valid_from`", "to leave rows out, use a `filter` in `steps`"),
        (_, Some(_), _) => node.refuse("a row ends by `valid_to` or by `withdrawn`, not both", ""),
        (.., Some(_)) => node.refuse("`withdrawn` does not go with `network`", "use `valid_to`"),
        _ => read_typed(node, scope, |ty| ty == Type::Bool, "`withdrawn` is a condition"),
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
        let given = Vec::from_iter(
            [PREFIX, RANGE, NETWORK].into_iter().filter_map(|option| Some((option.name, options.get(option)?))),
        );
        let text = |node: &Node, wanted| read_typed(node, scope, |ty| ty == Type::Text, wanted);
        let is_ordered = |ty: Type| ty.is_number() || is_time(ty);
        Some(Some(match given[..] {
            [] if options.get(KEY).is_some() => return Some(None),
            [] => return options.missing("`key`, `prefix`, `range` or `network`"),
            [(name, node)] if name == PREFIX.name => Self::Prefix(text(node, "a prefix is text")?),
            [(name, node)] if name == RANGE.name => Self::Range(read_ends(node, |end| {
                read_typed(end, scope, is_ordered, "a range is of numbers or times")
            })?),
            [(_, node)] if node.is_single() => Self::Network(text(node, "a network is text")?),
            [(_, node)] => Self::Addresses(read_ends(node, |end| text(end, "an address is text"))?),
            [(first, _), (second, at), ..] => {
                return at.refuse(format!("a store has a `{first}` or a `{second}`, not both"), "");
            }
        }))
    }
}

fn texts(expressions: &[Expression]) -> String {
    Vec::from_iter(expressions.iter().map(Expression::text)).join(", ")
}

impl Store {
    /// `identity` is `None` after a mistake in the segment's key.
    pub(in crate::segment) fn read(
        name: &Node,
        node: &Node,
        usual_memory: usize,
        scope: Scope,
        identity: Option<&[usize]>,
    ) -> Option<(Self, StoreDefinition)> {
        let options = node.fields(OPTIONS)?;
        let schema = &scope.stream.schema;
        let exact =
            options.or(KEY, Vec::new(), |key| all(key.one_or_more()?.iter().map(|entry| read_value(entry, scope))));
        let span = Span::read(options, scope);
        let start = options.optional(VALID_FROM, |node| match read_field(node, scope)? {
            field if identity?.contains(&field) => Some((field, read_time(node, scope)?)),
            _ => node.refuse(
                "an update with a later row would overwrite the one that is valid now",
                format!("add `{}` to the segment's `key`", node.text()?),
            ),
        });
        let end = options.optional(VALID_TO, |node| match options.get(VALID_FROM) {
            Some(_) => read_time(node, scope),
            None => node.refuse("`valid_to` needs a `valid_from`", ""),
        });
        let withdrawn = options.optional(WITHDRAWN, |node| read_withdrawn(node, options, scope));
        // A store without values still tells whether a key is there.
        let values = options.or(VALUES, Vec::new(), |values| scope.stream.read_fields(values));
        let repeats = options.value(REPEATS, read_repeats);
        let memory = options.or(MEMORY, usual_memory, |memory| memory.size(MEMORY_LIMITS));
        let flag = |option: Opt, needed: Opt| match (options.get(option), options.get(needed)) {
            (Some(node), None) => node.refuse(format!("`{}` needs a `{}`", option.name, needed.name), "remove it"),
            _ => options.value(option, Node::boolean),
        };
        let any_prefix = flag(ANY_PREFIX, PREFIX);
        let allow_gaps = flag(ALLOW_GAPS, VALID_TO);
        let name = name.name();
        let exact = exact?;
        let span = span?;

        let probed = span.as_ref().map(|span| match span.parts() {
            (_, Matching::Prefix, [prefix]) => Field::new(prefix.text(), Type::Text),
            (kind, _, ends) => probe_field(&format!("{kind}({})", texts(ends)), ends[0].ty()),
        });
        let key =
            Schema { fields: exact.iter().map(|entry| probe_field(entry.text(), entry.ty())).chain(probed).collect() };
        let store = Self {
            exact,
            span,
            start: start?,
            end: end?,
            withdrawn: withdrawn?,
            values: values?,
            key,
            zone: scope.zone.clone(),
            any_prefix: any_prefix?,
            allow_gaps: allow_gaps?,
        };
        let flag_type = store.withdrawn.as_ref().map(|_| Type::Bool.arrow());
        let definition = StoreDefinition {
            name: name?.to_owned(),
            matching: store.span.as_ref().map_or(Matching::Exact, |span| span.parts().1),
            validity: match (&store.start, &store.end) {
                (None, _) => Validity::Always,
                (Some(_), None) => Validity::From,
                (Some(_), Some(_)) => Validity::Period,
            },
            repeats: repeats?,
            values: store.values.iter().map(|at| schema.fields[*at].ty.arrow()).chain(flag_type).collect(),
            has_withdrawals: store.withdrawn.is_some(),
            memory: memory?,
            recipe: store.recipe(scope, repeats?),
        };
        Some((store, definition))
    }

    /// The text is stored with the index, so its wording must not change.
    fn recipe(&self, scope: Scope, repeats: Repeats) -> String {
        let (kind, _, span) = self.span.as_ref().map_or(("", Matching::Exact, &[][..]), Span::parts);
        let period = || self.start.iter().map(|(_, start)| start).chain(&self.end);
        let is_computed =
            self.exact.iter().chain(span).chain(period()).chain(&self.withdrawn).any(|part| !part.is_field());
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
        let withdrawn = self.withdrawn.as_ref().map(|condition| format!(" withdrawn {}", condition.text()));
        let additions = plans.to_owned() + &withdrawn.unwrap_or_default();
        format!(
            "key [{key}] {kind} [{span}] valid {period:?} values {values:?} unique {is_unique} zone {zone:?}{additions}"
        )
    }
}
