//! Field types, and how an app file declares them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow_schema::{DataType, SchemaRef, TimeUnit};
use millrace_config::{Fields, Node, all, suggestion};

use crate::Field;

pub const MAX_PRECISION: u8 = 38;
const TYPE_NAMES: [&str; 8] = ["text", "int", "float", "bool", "decimal(p,s)", "date", "timestamp", "bytes"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    Int,
    Float,
    Bool,
    Decimal { precision: u8, scale: u8 },
    Date,
    Timestamp,
    Bytes,
}

impl Type {
    pub fn read(node: &Node) -> Option<Self> {
        Self::read_part(node, node.text()?)
    }

    /// From `text`, which is all or a part of what `node` says.
    pub(crate) fn read_part(node: &Node, text: &str) -> Option<Self> {
        text.parse().map_or_else(|help: String| node.refuse(format!("unknown type `{text}`"), help), Some)
    }

    pub fn arrow(self) -> DataType {
        match self {
            Self::Text => DataType::Utf8View,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Bool => DataType::Boolean,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale.cast_signed()),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Bytes => DataType::BinaryView,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal { .. })
    }
}

/// As an app file writes it. Stored state is tied to these names.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Bytes => "bytes",
        })
    }
}

impl FromStr for Type {
    /// What to write instead.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        if let Some(digits) = text.strip_prefix("decimal") {
            return decimal(digits).ok_or_else(|| {
                format!("write `decimal(p,s)`: p digits in all, 1 to {MAX_PRECISION}, and s of them after the point")
            });
        }
        let plain = [Self::Text, Self::Int, Self::Float, Self::Bool, Self::Date, Self::Timestamp, Self::Bytes];
        plain.into_iter().find(|known| known.to_string() == text).ok_or_else(|| suggestion(&text, TYPE_NAMES))
    }
}

fn decimal(digits: &str) -> Option<Type> {
    let (precision, scale) = digits.trim().strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let precision = precision.trim().parse().ok()?;
    let scale = scale.trim().parse().ok()?;
    ((1..=MAX_PRECISION).contains(&precision) && scale <= precision).then_some(Type::Decimal { precision, scale })
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schema {
    pub fields: Vec<Field>,
}

/// The app's `schemas`. Each is read where it is used, together with that place's `layout`.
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

    /// What the options `format`, `schema` and `layout` say, to tell whether any of them has been edited.
    pub fn outline(&self, options: Fields) -> Vec<Option<String>> {
        let is_named = |(name, _): &&(Node, Node)| {
            name.text().zip(options.get("schema")).is_some_and(|(name, schema)| schema.is(name))
        };
        let schema = self.0.iter().find(is_named).map(|(_, list)| list).or(options.get("schema"));
        [options.get("format"), schema, options.get("layout")].map(|node| node.map(Node::outline)).into()
    }

    /// Reads the options `schema` and `layout`, and gives each field's place in the app file too.
    pub(crate) fn declared(&self, options: Fields) -> Option<(Schema, Vec<Node>)> {
        let declared = options.required("schema")?;
        let names = self.0.iter().filter_map(|(name, _)| name.text());
        let list = match self.0.iter().find(|(name, _)| name.text().is_some_and(|name| declared.is(name))) {
            Some((_, list)) => list,
            None if declared.is_single() && !self.0.is_empty() => return declared.unknown("schema", names),
            None => declared,
        };
        Schema::read_with(list, options.or("layout", &[][..], Node::entries)?)
    }
}

impl Schema {
    /// A list of `name: type`.
    pub fn read(node: &Node) -> Option<Self> {
        Self::read_with(node, &[]).map(|(schema, _)| schema)
    }

    fn read_with(node: &Node, layout: &[(Node, Node)]) -> Option<(Self, Vec<Node>)> {
        let entries = node.list()?;
        if entries.is_empty() {
            return node.refuse("a schema needs at least one field", "list them as `- name: type`");
        }
        let read = |entry: &Node| {
            let [(name, declared)] = entry.entries()? else {
                return entry.refuse("each entry of a schema is one `name: type`", "start every field with `- `");
            };
            let name = name.text()?;
            let added = layout.iter().find(|(key, _)| key.is(name)).map(|(_, options)| options);
            Some((Field::read(name, declared, added)?, added.unwrap_or(entry).clone()))
        };
        let (fields, places): (Vec<Field>, Vec<Node>) = all(entries.iter().map(read))?.into_iter().unzip();
        let mut names = std::collections::HashSet::new();
        for (at, field) in fields.iter().enumerate() {
            // A header matches in any case, so it could not tell these two apart.
            if !names.insert(field.name.to_lowercase()) {
                entries[at].problem(format!("the field `{}` is declared twice", field.name), "");
            }
        }
        let schema = Self { fields };
        all(layout.iter().map(|(name, _)| schema.read_field(name)))?;
        Some((schema, places))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    /// The position of the field that `node` names.
    pub fn read_field(&self, node: &Node) -> Option<usize> {
        self.position(node.text()?).or_else(|| node.unknown("field", self.names()))
    }

    /// The positions of the fields that `node` lists, each once.
    pub fn read_fields(&self, node: &Node) -> Option<Vec<usize>> {
        let names = node.one_or_more()?;
        let positions = all(names.iter().map(|name| self.read_field(name)))?;
        match (1..names.len()).find(|at| positions[..*at].contains(&positions[*at])) {
            Some(at) => names[at].refuse(format!("`{}` is listed twice", self.fields[positions[at]].name), ""),
            None => Some(positions),
        }
    }

    pub fn project(&self, positions: &[usize]) -> Self {
        Self { fields: positions.iter().map(|at| self.fields[*at].clone()).collect() }
    }

    pub fn arrow(&self) -> SchemaRef {
        let fields = self.fields.iter().map(|field| arrow_schema::Field::new(&field.name, field.ty.arrow(), true));
        Arc::new(arrow_schema::Schema::new(fields.collect::<Vec<_>>()))
    }
}
