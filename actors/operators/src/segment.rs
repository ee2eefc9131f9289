//! A segment's rows and stores, as the app file declares them.

use std::sync::Arc;

use millrace_config::{Fields, Node, all};
use millrace_formats::{Schema, Type};
use millrace_lookup::{Definition, Keying, Matching, StoreDefinition};

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub schema: Schema,
    pub definition: Arc<Definition>,
}

impl Segment {
    /// Reads the options `key` and `stores`.
    pub fn read(name: &str, schema: Schema, options: Fields) -> Option<Self> {
        let key = options.required("key").and_then(|key| schema.read_fields(key));
        let stores = options.required("stores").and_then(Node::entries);
        let stores = all(stores?.iter().map(|(name, store)| read_store(name, store, &schema)));
        let identity = Keying { columns: key?, matching: Matching::Exact };
        let definition = Definition { name: name.to_owned(), schema: schema.arrow(), identity, stores: stores? };
        Some(Self { schema, definition: Arc::new(definition) })
    }
}

fn read_store(name: &Node, store: &Node, schema: &Schema) -> Option<StoreDefinition> {
    let options = store.fields(&["key", "prefix", "values"])?;
    let keying = match (options.get("key"), options.get("prefix")) {
        (Some(key), None) => schema.read_fields(key).map(|columns| Keying { columns, matching: Matching::Exact }),
        (None, Some(prefix)) => schema.read_field(prefix).and_then(|column| match schema.fields[column].ty {
            Type::Text => Some(Keying { columns: vec![column], matching: Matching::LongestPrefix }),
            other => prefix.refuse(format!("a prefix is text, not {other}"), "declare the field as text"),
        }),
        (Some(_), Some(prefix)) => prefix.refuse("a store has a `key` or a `prefix`, not both", ""),
        (None, None) => options.missing("`key` or `prefix`"),
    };
    // A store without values still tells whether a key is there.
    let values = options.or("values", Vec::new(), |values| schema.read_fields(values));
    Some(StoreDefinition { name: name.name()?.to_owned(), keying: keying?, values: values? })
}
