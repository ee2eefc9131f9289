//! A segment's rows and stores, as the app file declares them.

mod network;
mod prefix;
mod steps;
mod store;

use std::sync::Arc;

use arrow_array::ArrayRef;
use jiff::tz::TimeZone;
use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_formats::{Malformed, Schema};
use millrace_lookup::{Definition, MAX_HISTORY, Repeats, StoreRows};

use crate::expr::{RowErrors, Scope};
use crate::graph::{PIPELINE, Pipeline};
use crate::stream::Stream;

pub use steps::LoadSteps;
pub use store::Store;

const REPEAT_RULES: [(&str, Repeats); 3] =
    [("fail", Repeats::Fail), ("first", Repeats::First), ("last", Repeats::Last)];

const STEPS: Opt = Opt::new(
    "steps",
    PIPELINE,
    "Steps that each loaded row passes. `key` and `stores` refer to the fields that the last step gives.",
);
const KEY: Opt = Opt::new("key", Kind::TEXTS, "The fields that identify a row, for updates and deletes.");
const REPEATS: Opt = Opt::new(
    "repeats",
    Kind::Choice(&REPEAT_RULES),
    "What to do with rows of one load that have the same key. Without it, the rule is that of a store with the same key, or else fail.",
);
const HISTORY: Opt = Opt::new("history", Kind::Number, "How many earlier versions keep their rows.").default("2");
const STORES: Opt =
    Opt::new("stores", Kind::Named(&Kind::Map(store::OPTIONS)), "The indexes over the segment's rows, by name.");

/// The options of a segment that [`Segment::read`] reads.
pub const SEGMENT_OPTIONS: &[Opt] = &[STEPS, KEY, REPEATS, HISTORY, STORES];
/// The `repeats` among [`SEGMENT_OPTIONS`].
pub const SEGMENT_REPEATS: Opt = REPEATS;
/// The `steps` among [`SEGMENT_OPTIONS`].
pub const SEGMENT_STEPS: Opt = STEPS;

#[derive(Clone)]
pub struct Segment {
    /// The fields of the stored rows.
    pub schema: Schema,
    pub steps: Option<Arc<LoadSteps>>,
    pub definition: Arc<Definition>,
    pub stores: Arc<[Store]>,
}

fn read_repeats(node: &Node) -> Option<Repeats> {
    node.choice("rule", REPEAT_RULES)
}

impl Segment {
    /// `schema` has the fields of the file or query.
    /// `store_memory` is the budget of a store that sets none.
    pub fn read(name: &str, schema: Schema, zone: &TimeZone, store_memory: usize, options: Fields) -> Option<Self> {
        let (steps, stream) =
            match options.get(STEPS).filter(|steps| steps.list().is_none_or(|steps| !steps.is_empty())) {
                None => (None, Stream::of(Some(schema))),
                Some(steps) => {
                    let (pipeline, stream) = Pipeline::read(steps, schema, zone);
                    (Some(Arc::new(LoadSteps(pipeline))), stream)
                }
            };
        let schema = stream.schema.clone();
        let identity = options.value(KEY, |key| stream.read_fields(key));
        let repeats = options.optional(REPEATS, read_repeats);
        let history = options.value(HISTORY, |history| history.count(0..=MAX_HISTORY - 1));

        let entries = options.required(STORES).and_then(Node::entries);
        let read = |(name, store): &(Node, Node)| {
            Store::read(name, store, store_memory, Scope { stream: &stream, zone }, identity.as_deref())
        };
        let (stores, definitions): (Vec<Store>, Vec<_>) = all(entries?.iter().map(read))?.into_iter().unzip();
        let identity = identity?;
        // A store with the segment's own key passes its `repeats` on to the segment. Otherwise the segment would refuse
        // a repeated row before the store's rule applied.
        let mut alike = stores.iter().zip(&definitions).filter(|(store, _)| store.is_keyed_by(&identity, &schema));
        let inherited = alike.find(|(_, store)| store.repeats != Repeats::Fail).map(|(_, store)| store.repeats);
        let definition = Definition {
            name: name.to_owned(),
            columns: schema.fields.iter().map(|field| (field.name.clone(), field.ty.to_string())).collect(),
            may_be_empty: stores.iter().filter_map(Store::start_field).collect(),
            identity,
            repeats: repeats?.or(inherited).unwrap_or(Repeats::Fail),
            stores: definitions,
            history: history?,
        };
        Some(Self { schema, steps, definition: Arc::new(definition), stores: stores.into() })
    }

    /// Computes each store's keys and values for these rows. Also returns the rows whose keys cannot be computed.
    pub fn keyed(&self, columns: &[ArrayRef]) -> (Vec<StoreRows>, Vec<Malformed>) {
        let mut errors = RowErrors::new();
        let stores = self.stores.iter().map(|store| store.rows(columns, &mut errors)).collect();
        (stores, errors.into_iter().map(|(row, detail)| Malformed { row, detail }).collect())
    }
}
