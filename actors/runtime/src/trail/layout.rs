//! The first frame of a trail file: the columns of all that the file has. An edit that changes them starts a new file.

use bincode::{Decode, Encode};
use millrace_formats::{Field, Member, Schema, Type};

use crate::plan::AppPlan;

#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct Layout {
    /// `None` if the app does not trace, and only keeps the rows of some sinks.
    pub(super) traced: Option<TracedFields>,
    /// The sinks that keep their rows.
    pub(super) sinks: Vec<(String, Columns)>,
}

#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct TracedFields {
    pub(super) columns: Columns,
    /// The position of the record's time. All other fields have an index.
    pub(super) time: Option<usize>,
}

#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct Columns(Vec<(String, StoredType)>);

#[derive(Clone, PartialEq, Encode, Decode)]
enum StoredType {
    /// As an app file spells it.
    Flat(String),
    List(Box<StoredType>),
    Struct(Columns),
}

impl StoredType {
    fn of(ty: Type) -> Self {
        match ty {
            Type::List(entry) => Self::List(Box::new(Self::of(*entry))),
            Type::Struct(members) => {
                Self::Struct(Columns(members.iter().map(|it| (it.name.clone(), Self::of(it.ty))).collect()))
            }
            flat => Self::Flat(flat.to_string()),
        }
    }

    fn to_type(&self) -> Option<Type> {
        match self {
            Self::Flat(name) => name.parse().ok(),
            Self::List(entry) => Type::list(entry.to_type()?).ok(),
            Self::Struct(members) => {
                let member = |Field { name, ty, .. }| Member { name, ty };
                Type::structure(members.to_schema()?.fields.into_iter().map(member).collect()).ok()
            }
        }
    }
}

impl Columns {
    pub(super) fn of(schema: &Schema) -> Self {
        Self(schema.fields.iter().map(|field| (field.name.clone(), StoredType::of(field.ty))).collect())
    }

    /// `None` if a type is unknown.
    pub(super) fn to_schema(&self) -> Option<Schema> {
        let field = |(name, ty): &(String, StoredType)| Some(Field::new(name, ty.to_type()?));
        Some(Schema { fields: self.0.iter().map(field).collect::<Option<_>>()? })
    }
}

impl Layout {
    pub(super) fn of(app: &AppPlan) -> Self {
        let traced = app.trace.as_ref().map(|trace| TracedFields {
            columns: Columns::of(&trace.fields),
            time: trace.has_time.then(|| trace.fields.fields.len() - 1),
        });
        let kept = app.sinks.iter().filter(|sink| sink.keeps_rows);
        Self { traced, sinks: kept.map(|sink| (sink.name.clone(), Columns::of(&sink.schema))).collect() }
    }

    pub(super) fn time(&self) -> Option<usize> {
        self.traced.as_ref()?.time
    }

    pub(super) fn sink(&self, name: &str) -> Option<usize> {
        self.sinks.iter().position(|(known, _)| known == name)
    }
}
