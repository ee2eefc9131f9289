//! `lookup`: adds a store's values to each record.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;
use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_formats::value::{Printer, excerpt};
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::{Found, Probes};

use super::columns::RENAMING_LIST;
use super::reject::read_reason;
use super::{Stateless, StepRun, put_column, read_columns};
use crate::expr::{Expression, RowErrors, Scope, choose};
use crate::pass::{Reason, Refusal};
use crate::segment::Store;
use crate::step_type::StepType;
use crate::stream::Stream;
use crate::{Batch, Segment};

const STORE: Opt = Opt::new("store", Kind::Text, "The store to look in, as SEGMENT.STORE.");
const KEY: Opt = Opt::new("key", Kind::TEXTS, "An expression for each part of the store's key.");
const AT: Opt =
    Opt::new("at", Kind::Text, "The time at which the row must be valid. A store with `valid_from` needs it.");
const WHEN: Opt = Opt::new("when", Kind::Text, "Only the records that meet this condition are looked up.");
const VALUES: Opt = Opt::new(
    "values",
    RENAMING_LIST,
    "Which of the store's values to add, each as `value` or `name: value`. Without it, all are added.",
);
const DEFAULTS: Opt =
    Opt::new("defaults", Kind::Named(&Kind::Text), "For each value, an expression to use when no row matches.");
const FOUND: Opt = Opt::new("found", Kind::Text, "The name of a bool field that says whether a row matched.");
const REJECT_AS: Opt = Opt::new("reject_as", Kind::Text, "Rejects a record that matches no row, with this reason.");
const OPTIONS: &[Opt] = &[STORE, KEY, AT, WHEN, VALUES, DEFAULTS, FOUND, REJECT_AS];

pub(crate) const STEP: StepType = StepType {
    subject: Some(STORE),
    ..StepType::stateless(Opt::new("lookup", Kind::Map(OPTIONS), "Adds a store's values as fields."), |node, wiring| {
        Some(Box::new(Lookup::read(node, wiring.scope, wiring.segments, wiring.output)?))
    })
};

struct Lookup {
    /// `segment.store`
    name: String,
    segment: usize,
    stores: Arc<[Store]>,
    store: usize,
    key: Vec<Expression>,
    at: Option<Expression>,
    when: Option<Expression>,
    outputs: Vec<Output>,
    reject_as: Option<Reason>,
}

/// A field that the step adds or replaces.
struct Output {
    /// Which of the store's values the field gets. `None` for the `found` field.
    value: Option<usize>,
    default: Option<Expression>,
    position: usize,
}

impl Lookup {
    /// A segment is `None` if it has a mistake that is already reported.
    fn read(node: &Node, scope: Scope, segments: &[Option<Segment>], output: &mut Stream) -> Option<Self> {
        let Some(options) = node.fields(OPTIONS) else { return doubt_all_values(segments, None, output) };
        let name = options.required(STORE);
        let key = options.required(KEY);
        let when = options.optional(WHEN, |when| Expression::read_as(when, scope, Type::Bool));
        let reject_as = options.optional(REJECT_AS, read_reason);
        let Some((index, segment, position)) = name.and_then(|name| find_store(name, segments)) else {
            key.and_then(Node::one_or_more)
                .into_iter()
                .flatten()
                .for_each(|entry| drop(Expression::read(entry, scope)));
            return doubt_all_values(segments, Some(options), output);
        };
        let store = &segment.stores[position];
        let outputs = read_outputs(options, &segment.schema.project(&store.values), scope, output);
        let at = match (options.get(AT), store.is_dated()) {
            (Some(at), true) => Expression::read_as(at, scope, Type::Timestamp).map(Some),
            (Some(at), false) => {
                at.refuse("this store has no `valid_from`, so its rows are valid at any time", "remove `at`")
            }
            (None, true) => options.missing("`at`, the time at which a row of this store must be valid,"),
            (None, false) => Some(None),
        };
        let entries = key?.one_or_more()?;
        let wanted = &store.key.fields;
        if entries.len() != wanted.len() {
            let wanted = Vec::from_iter(store.key.names()).join(", ");
            return key?.refuse(format!("this store's key is [{wanted}]"), "give one value for each");
        }
        let key = all(entries.iter().zip(wanted).map(|(entry, field)| Expression::read_as(entry, scope, field.ty)));
        Some(Self {
            name: name?.text()?.to_owned(),
            segment: index,
            stores: segment.stores.clone(),
            store: position,
            key: key?,
            at: at?,
            when: when?,
            outputs: outputs?,
            reject_as: reject_as?,
        })
    }

    fn describe_miss(&self, keys: &[ArrayRef], times: Option<&ArrayRef>, row: usize) -> String {
        let value = |ty, column| Printer::new(ty, column).text(row).unwrap_or("NULL".into());
        let values = Vec::from_iter(self.key.iter().zip(keys).map(|(entry, column)| value(entry.ty(), column)));
        let at = times.map(|times| format!(" at {}", value(Type::Timestamp, times))).unwrap_or_default();
        format!("{} has no row for {}{at}", self.name, excerpt(&values.join(", ")))
    }
}

/// Reads `values`, `found` and `defaults`, and puts their fields on the stream.
fn read_outputs(options: Fields, values: &Schema, scope: Scope, output: &mut Stream) -> Option<Vec<Output>> {
    let by_name = |name: &Node| {
        let at = values.position(name.text()?).or_else(|| name.unknown("value of this store", values.names()))?;
        Some((Some(at), values.fields[at].ty))
    };
    let all_values = ((0..values.fields.len()).map(Some).collect(), values.clone());
    let chosen = options.or(VALUES, all_values, |list| match list.is_single() || !list.list()?.is_empty() {
        true => read_columns(list, by_name, by_name),
        false => Some(Default::default()),
    });
    let Some((mut picks, Schema { mut fields })) = chosen else {
        output.doubt_all();
        return None;
    };
    let mut defaults = Vec::from_iter(fields.iter().map(|_| None));
    let mut is_sound = true;
    for (name, default) in options.or(DEFAULTS, &[][..], Node::entries).unwrap_or_default() {
        let at = fields.iter().position(|field| name.is(&field.name));
        let at = at.or_else(|| name.unknown("field of this lookup", fields.iter().map(|field| &*field.name)));
        match at.and_then(|at| Some((at, Expression::read_as(default, scope, fields[at].ty)?))) {
            Some((at, default)) => defaults[at] = Some(default),
            None => is_sound = false,
        }
    }
    if let Some(defaults) = options.get(DEFAULTS).filter(|_| options.get(REJECT_AS).is_some()) {
        defaults.problem(
            "`reject_as` rejects every miss, so these defaults would never be used",
            "remove `defaults` or `reject_as`",
        );
    }
    if let Some((found, name)) = options.get(FOUND).and_then(|found| Some((found, found.text()?))) {
        if fields.iter().any(|field| field.name == name) {
            found.problem(format!("the lookup also has a value called `{name}`"), "");
        }
        fields.push(Field::new(name, Type::Bool));
        picks.push(None);
        defaults.push(None);
    }
    let incoming = &scope.stream.schema;
    let put = |((field, value), default): ((Field, Option<usize>), Option<Expression>)| {
        let known = incoming.position(&field.name).map(|at| incoming.fields[at].ty);
        if let Some((when, known)) = options.get(WHEN).zip(known.filter(|known| *known != field.ty)) {
            when.problem(
                format!(
                    "`{}` would stay {known} where this condition is not met, and become {} where it is",
                    field.name, field.ty
                ),
                "give the value another name in `values`",
            );
        }
        Output { value, default, position: output.put(Field::new(&field.name, field.ty)) }
    };
    let outputs = fields.into_iter().zip(picks).zip(defaults).map(put).collect();
    is_sound.then_some(outputs)
}

fn find_store<'a>(name: &Node, segments: &'a [Option<Segment>]) -> Option<(usize, &'a Segment, usize)> {
    let mut known = Vec::new();
    for (index, segment) in segments.iter().enumerate().filter_map(|(index, segment)| Some((index, segment.as_ref()?)))
    {
        for (store, definition) in segment.definition.stores.iter().enumerate() {
            known.push(format!("{}.{}", segment.definition.name, definition.name));
            if name.is(&known[known.len() - 1]) {
                return Some((index, segment, store));
            }
        }
    }
    if segments.iter().any(Option::is_none) { None } else { name.unknown("store", known.iter().map(String::as_str)) }
}

/// Puts every store's values in doubt, because the step's store is unknown after a mistake.
fn doubt_all_values(segments: &[Option<Segment>], options: Option<Fields>, output: &mut Stream) -> Option<Lookup> {
    let has_own_names = options.is_some_and(|options| options.get(VALUES).or(options.get(FOUND)).is_some());
    if has_own_names || segments.iter().any(Option::is_none) {
        output.doubt_all();
    }
    for Segment { schema, stores, .. } in segments.iter().flatten() {
        for column in stores.iter().flat_map(|store| &store.values) {
            if !output.may_have(&schema.fields[*column].name) {
                output.doubt(&schema.fields[*column].name);
            }
        }
    }
    None
}

impl Stateless for Lookup {
    fn reason(&self) -> Option<&Reason> {
        self.reject_as.as_ref()
    }

    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let incoming = batch.columns.clone();
        let mut errors = RowErrors::new();
        let met = self.when.as_ref().map(|when| when.test(&incoming, &batch.live, &mut errors));
        let among = |live: &BooleanBuffer| met.as_ref().map_or_else(|| live.clone(), |met| met & live);
        let wanted = among(&batch.live);
        let keys = Vec::from_iter(self.key.iter().map(|entry| entry.evaluate(&incoming, &wanted, &mut errors)));
        let times = self.at.as_ref().map(|at| at.evaluate(&incoming, &wanted, &mut errors));
        let key = self.stores[self.store].probe_key(&keys, &wanted, &mut errors);
        run.pass.refuse(run.step, batch, Refusal::of_errors(std::mem::take(&mut errors)));

        let wanted = among(&batch.live);
        let probes = Probes { key: &key, times: times.as_ref().map(AsArray::as_primitive), wanted: &wanted };
        let Found { hits, values } = run.lookups.probe((self.segment, self.store), probes, batch, run.pass)?;
        let missed = &wanted & &!&hits;
        if let Some(reason) = &self.reject_as {
            let refusal =
                |row| Refusal { row, reason: reason.clone(), detail: self.describe_miss(&keys, times.as_ref(), row) };
            run.pass.refuse(run.step, batch, missed.set_indices().map(refusal).collect());
        }
        for Output { value, default, position } in &self.outputs {
            let mut column =
                value.map_or_else(|| Arc::new(BooleanArray::new(hits.clone(), None)) as _, |at| values[at].clone());
            if let Some(default) = default {
                column = choose(missed.clone(), &default.evaluate(&incoming, &missed, &mut errors), &column);
            }
            if let Some((met, before)) = met.as_ref().zip(incoming.get(*position)) {
                column = choose(met.clone(), &column, before);
            }
            put_column(batch, *position, column);
        }
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        Ok(())
    }
}
