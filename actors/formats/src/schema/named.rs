//! The app's `schemas`, and the options `schema` and `layout` that refer to them.

use millrace_config::{Fields, Kind, Node, Opt};

use super::{Schema, field_options};

pub const SCHEMA: Opt = Opt::new(
    "schema",
    Kind::Either(&Kind::Text, &Schema::KIND),
    "The fields of a record, as a list of `name: type`, or the name of an entry of `schemas`.",
);
pub const LAYOUT: Opt = Opt::new(
    "layout",
    Kind::Named(&Kind::Map(field_options::LAYOUT_OPTIONS)),
    "More options for the schema's fields, by field name. They override the options in the schema.",
);

/// The app's `schemas`. Each is read again wherever it is used, because each use may have its own `layout`.
#[derive(Default)]
pub struct NamedSchemas(Vec<(Node, Node)>);

impl NamedSchemas {
    pub fn read(node: Option<&Node>) -> Self {
        let entries = node.and_then(Node::entries).unwrap_or_default();
        for (name, list) in entries {
            name.name().and_then(|_| Schema::read(list));
        }
        Self(entries.to_vec())
    }

    /// The list of fields whose name is the value of `node`.
    pub(crate) fn named_by(&self, node: &Node) -> Option<&Node> {
        self.0.iter().find(|(name, _)| name.text().is_some_and(|name| node.is(name))).map(|(_, list)| list)
    }

    /// Reads the options `schema` and `layout`. Also returns the node at which to report a mistake in each field.
    pub(crate) fn read_schema(&self, options: Fields) -> Option<(Schema, Vec<Node>)> {
        let declared = options.required(SCHEMA)?;
        let names = self.0.iter().filter_map(|(name, _)| name.text());
        let list = match self.named_by(declared) {
            Some(list) => list,
            None if declared.is_single() && !self.0.is_empty() => return declared.unknown("schema", names),
            None => declared,
        };
        Schema::read_with(list, options.optional(LAYOUT, Node::entries)?.unwrap_or_default())
    }
}
