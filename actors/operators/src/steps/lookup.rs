//! `lookup`: adds a store's values to each record.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use millrace_checkpoint::StoreError;
use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_formats::value::{Printer, excerpt};
use millrace_formats::{Schema, Type};
use millrace_lookup::Probes;

use super::columns::RENAMING_LIST;
use super::enrichment::{DEFAULTS, Enrichment, FOUND, REJECT_AS, WHEN};
use super::{Stateless, StepRun, read_columns};
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::{Reason, Refusal};
use crate::segment::Store;
use crate::step_type::StepType;
use crate::stream::Stream;
use crate::{Batch, Segment};

const STORE: Opt = Opt::new("store", Kind::Text, "The store to look in, as SEGMENT.STORE.");
const KEY: Opt = Opt::new("key", Kind::TEXTS, "An expression for each part of the store's key.");
const AT: Opt =
    Opt::new("at", Kind::Text, "The time at which the row must be valid. A store with `valid_from` needs it.");
const VALUES: Opt = Opt::new(
    "values",
    RENAMING_LIST,
    "Which of the store's values to add, each as `value` or `name: value`. Without it, all are added.",
);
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
    enrichment: Enrichment,
}

impl Lookup {
    /// A segment is `None` if it has a mistake that is already reported.
    fn read(node: &Node, scope: Scope, segments: &[Option<Segment>], output: &mut Stream) -> Option<Self> {
        let Some(options) = node.fields(OPTIONS) else { return doubt_all_values(segments, None, output) };
        let name = options.required(STORE);
        let key = options.required(KEY);
        let Some((index, segment, position)) = name.and_then(|name| find_store(name, segments)) else {
            key.and_then(Node::one_or_more)
                .into_iter()
                .flatten()
                .for_each(|entry| drop(Expression::read(entry, scope)));
            Enrichment::read_conditions(options, scope);
            return doubt_all_values(segments, Some(options), output);
        };
        let store = &segment.stores[position];
        let chosen = read_values(options, &segment.schema.project(&store.values));
        let enrichment = Enrichment::read(options, chosen, scope, output);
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
            enrichment: enrichment?,
        })
    }

    fn describe_miss(&self, keys: &[ArrayRef], times: Option<&ArrayRef>, row: usize) -> String {
        let value = |ty, column| Printer::new(ty, column).text(row).unwrap_or("NULL".into());
        let values = Vec::from_iter(self.key.iter().zip(keys).map(|(entry, column)| value(entry.ty(), column)));
        let at = times.map(|times| format!(" at {}", value(Type::Timestamp, times))).unwrap_or_default();
        format!("{} has no row for {}{at}", self.name, excerpt(&values.join(", ")))
    }
}

/// Reads `values`: the position of each among the store's values, and its field.
fn read_values(options: Fields, values: &Schema) -> Option<(Vec<Option<usize>>, Schema)> {
    let by_name = |name: &Node| {
        let at = values.position(name.text()?).or_else(|| name.unknown("value of this store", values.names()))?;
        Some((Some(at), values.fields[at].ty))
    };
    let all_values = ((0..values.fields.len()).map(Some).collect(), values.clone());
    options.or(VALUES, all_values, |list| match list.is_single() || !list.list()?.is_empty() {
        true => read_columns(list, by_name, by_name),
        false => Some(Default::default()),
    })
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
        self.enrichment.reject_as.as_ref()
    }

    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let mut errors = RowErrors::new();
        let selection = self.enrichment.select(batch, &mut errors);
        let wanted = selection.among(&batch.live);
        let keys = Vec::from_iter(self.key.iter().map(|entry| entry.evaluate(&batch.columns, &wanted, &mut errors)));
        let times = self.at.as_ref().map(|at| at.evaluate(&batch.columns, &wanted, &mut errors));
        let key = self.stores[self.store].probe_key(&keys, &wanted, &mut errors);
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));

        let wanted = selection.among(&batch.live);
        let probes = Probes { key: &key, times: times.as_ref().map(AsArray::as_primitive), wanted: &wanted };
        let found = run.lookups.probe((self.segment, self.store), probes, batch, run.pass)?;
        self.enrichment.apply(batch, run, &selection, found, |row| self.describe_miss(&keys, times.as_ref(), row));
        Ok(())
    }
}
