//! `lookup`.

use arrow_array::ArrayRef;
use millrace_config::{Node, all};
use millrace_formats::Field;
use millrace_formats::value::{Printer, excerpt};

use super::rules::read_reason;
use super::{Run, Stateless, put_column};
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::{Reason, Refusal};
use crate::stream::Stream;
use crate::{Batch, Segment};

pub(crate) struct Lookup {
    /// `segment.store`
    name: String,
    segment: usize,
    store: usize,
    key: Vec<Expression>,
    /// Where each of the store's values goes.
    positions: Vec<usize>,
    reject_as: Option<Reason>,
}

impl Lookup {
    /// A segment that is `None` has a mistake of its own.
    pub(crate) fn read(node: &Node, scope: Scope, segments: &[Option<Segment>], output: &mut Stream) -> Option<Self> {
        let options = node.fields(&["store", "key", "reject_as"]);
        let name = options.and_then(|options| options.required("store"));
        let key = options.and_then(|options| options.required("key"));
        let reject_as = options.and_then(|options| options.optional("reject_as", read_reason));
        let Some((index, segment, store)) = name.and_then(|name| find_store(name, segments)) else {
            key.and_then(Node::one_or_more)
                .into_iter()
                .flatten()
                .for_each(|entry| drop(Expression::read(entry, scope)));
            doubt_all_values(segments, output);
            return None;
        };
        let (fields, definition) = (&segment.schema.fields, &segment.definition.stores[store]);
        let field = |column: &usize| Field::new(&fields[*column].name, fields[*column].ty);
        let positions = definition.values.iter().map(|column| output.put(field(column))).collect();
        let (entries, columns) = (key?.one_or_more()?, &definition.keying.columns);
        if entries.len() != columns.len() {
            let wanted: Vec<&str> = columns.iter().map(|column| fields[*column].name.as_str()).collect();
            return key?.refuse(format!("this store's key is [{}]", wanted.join(", ")), "give one value for each");
        }
        let key = all(entries.iter().zip(columns).map(|(entry, at)| Expression::read_as(entry, scope, fields[*at].ty)));
        Some(Self {
            name: name?.text()?.to_owned(),
            segment: index,
            store,
            key: key?,
            positions,
            reject_as: reject_as?,
        })
    }

    fn describe_miss(&self, keys: &[ArrayRef], row: usize) -> String {
        let value = |(entry, column): (&Expression, _)| Printer::new(entry.ty(), column).text(row);
        let values: Vec<String> = self.key.iter().zip(keys).map(|key| value(key).unwrap_or("NULL".into())).collect();
        format!("{} has no row for {}", self.name, excerpt(&values.join(", ")))
    }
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

/// The store is not known, so the step may add any store's values.
fn doubt_all_values(segments: &[Option<Segment>], output: &mut Stream) {
    for segment in segments {
        let Some(Segment { schema, definition }) = segment else { return output.doubt_all() };
        for column in definition.stores.iter().flat_map(|store| &store.values) {
            if !output.may_have(&schema.fields[*column].name) {
                output.doubt(&schema.fields[*column].name);
            }
        }
    }
}

impl Stateless for Lookup {
    fn reason(&self) -> Option<&Reason> {
        self.reject_as.as_ref()
    }

    fn apply(&self, batch: &mut Batch, run: &mut Run) {
        let mut errors = RowErrors::new();
        let keys: Vec<_> =
            self.key.iter().map(|entry| entry.evaluate(&batch.columns, &batch.live, &mut errors)).collect();
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        let found = run.lookups[self.segment].probe(self.store, &keys, &batch.live);
        if let Some(reason) = &self.reject_as {
            let refusal = |row| Refusal { row, reason: reason.clone(), detail: self.describe_miss(&keys, row) };
            let refusals = (&batch.live & &!&found.hits).set_indices().map(refusal).collect();
            run.pass.refuse(run.step, batch, refusals);
        }
        for (position, column) in self.positions.iter().zip(found.values) {
            put_column(batch, *position, column);
        }
    }
}
