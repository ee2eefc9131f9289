//! What is known of a stream while an app file is read.

use millrace_config::{Node, all};
use millrace_formats::{Field, Schema};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub(crate) usize);

/// After a mistake, a stream's fields may be in doubt. Steps below it say nothing of those, so one mistake gives one
/// message, and they still report their own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stream {
    pub(crate) schema: Schema,
    /// The fields that come from the file, not from the record. A sink writes them only when asked to.
    pub(crate) implicit: Vec<String>,
    pub(crate) lineage: Lineage,
    doubtful: Vec<String>,
    is_all_in_doubt: bool,
}

/// Where branches meet again, a stream can have one record several times. A replay must tell those copies apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The streams that its rows start in.
    pub(crate) roots: Vec<StreamId>,
    /// The highest number that a copy can have.
    pub(crate) last_copy: u32,
    /// Stands for the unions that have numbered the copies, and is 0 without any. It is stored with held rejects.
    pub(crate) mark: u64,
}

impl Stream {
    pub(crate) fn of(schema: Option<Schema>) -> Self {
        Self { is_all_in_doubt: schema.is_none(), schema: schema.unwrap_or_default(), ..Self::default() }
    }

    pub(crate) fn may_have(&self, name: &str) -> bool {
        self.is_all_in_doubt || self.field_names().any(|known| known == name)
    }

    pub(crate) fn field_names(&self) -> impl Iterator<Item = &str> {
        self.schema.names().chain(self.doubtful.iter().map(String::as_str))
    }

    /// Adds a field, or replaces the one of that name, and returns its position.
    pub(crate) fn put(&mut self, field: Field) -> usize {
        let position = self.schema.position(&field.name).unwrap_or(self.schema.fields.len());
        self.schema.fields.splice(position..self.schema.fields.len().min(position + 1), [field]);
        position
    }

    pub(crate) fn doubt(&mut self, name: &str) {
        self.schema.fields.retain(|field| field.name != name);
        self.doubtful.push(name.to_owned());
    }

    pub(crate) fn doubt_all(&mut self) {
        self.is_all_in_doubt = true;
    }

    /// Takes over all that is known of the other's fields, but the fields themselves.
    pub(crate) fn inherit(&mut self, other: &Self) {
        self.implicit.extend_from_slice(&other.implicit);
        self.is_all_in_doubt |= other.is_all_in_doubt;
        self.doubtful.extend_from_slice(&other.doubtful);
    }

    /// The positions of the fields that `node` lists.
    pub(crate) fn read_fields(&self, node: &Node) -> Option<Vec<usize>> {
        let check = |entry: &Node| match entry.text()? {
            name if self.schema.position(name).is_some() => Some(()),
            name if self.may_have(name) => None,
            _ => entry.unknown("field", self.field_names()),
        };
        all(node.one_or_more()?.iter().map(check))?;
        self.schema.read_fields(node)
    }
}
