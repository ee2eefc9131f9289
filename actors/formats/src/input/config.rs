//! Everything that a decoder needs to know of a source: its format, its record types and its time zone.

use std::any::Any;
use std::sync::OnceLock;

use super::decoder::Decoder;
use crate::value::LocalTime;
use crate::{Field, InputFormat, Schema};

/// How the bytes of a source or a segment become records.
#[derive(Clone, Debug, PartialEq)]
pub struct DecodingConfig {
    pub(crate) format: InputFormat,
    pub(crate) local: LocalTime,
    /// The types of data records come first, in the order of the app file.
    pub(crate) record_types: Vec<RecordType>,
    /// The fields that a record gets from its message.
    pub(crate) metadata: Vec<Field>,
}

/// A schema by which a decoder can parse a record.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RecordType {
    pub(crate) role: Role,
    pub(crate) schema: Schema,
    /// The values of the discriminator that select this type. Without any, a data type takes the records that no other
    /// type has selected, a header is the first record, and a trailer is the last.
    pub(crate) when: Vec<String>,
    /// The option `length`.
    pub(crate) length: Option<usize>,
    pub(crate) compiled: Compiled,
}

impl RecordType {
    pub(crate) fn new(role: Role, schema: Schema, when: Vec<String>) -> Self {
        Self { role, schema, when, length: None, compiled: Compiled::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    Header,
    Trailer,
    /// Has one field, whose value tells the type of a record.
    Discriminator,
}

/// Caches what a format derives from a record type, if that is too slow to derive for each file. A clone starts empty,
/// because it may be given another format.
#[derive(Debug, Default)]
pub(crate) struct Compiled(OnceLock<Box<dyn Any + Send + Sync>>);

impl Compiled {
    pub(crate) fn get_or_init<T: Any + Send + Sync>(&self, compile: impl FnOnce() -> T) -> &T {
        self.0.get_or_init(|| Box::new(compile())).downcast_ref().expect("only one format reads a record type")
    }
}

impl Clone for Compiled {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Compiled {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl DecodingConfig {
    pub fn format(&self) -> &InputFormat {
        &self.format
    }

    pub(crate) fn decoder(&self) -> Box<dyn Decoder + '_> {
        self.format.decoding.decoder(self)
    }

    /// The schema of each type of data records, in the order of the app file.
    pub fn types(&self) -> impl Iterator<Item = &Schema> {
        self.data_types().map(|record_type| &record_type.schema)
    }

    pub(crate) fn data_types(&self) -> impl Iterator<Item = &RecordType> {
        self.record_types.iter().filter(|record_type| record_type.role == Role::Data)
    }

    pub fn header(&self) -> Option<&Schema> {
        self.position_of(Role::Header).map(|at| &self.record_types[at].schema)
    }

    pub fn trailer(&self) -> Option<&Schema> {
        self.position_of(Role::Trailer).map(|at| &self.record_types[at].schema)
    }

    pub(crate) fn position_of(&self, role: Role) -> Option<usize> {
        self.record_types.iter().position(|record_type| record_type.role == role)
    }

    /// Whether any field has the option `position`.
    pub fn has_positions(&self) -> bool {
        self.types().flat_map(|schema| &schema.fields).any(|field| field.input.position.is_some())
    }

    /// For a file that has only these fields of the first record type. They lose their `position` and `offset`, which
    /// describe a whole record.
    pub fn with_only_fields(&self, positions: &[usize]) -> Self {
        let mut schema = self.record_types[0].schema.project(positions);
        for field in &mut schema.fields {
            field.input.position = None;
            field.input.offset = None;
        }
        self.with_schema(schema)
    }

    /// Whether the two have the same format and record types. Their time zones may differ.
    pub fn reads_like(&self, other: &Self) -> bool {
        self.format == other.format && self.record_types == other.record_types
    }
}
