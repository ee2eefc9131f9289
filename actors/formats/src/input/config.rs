//! All that is declared of a kind of file: its format, its record types, its header and its trailer.

use std::path::Path;

use jiff::tz::TimeZone;
use millrace_config::{Fields, Node, all, suggestion};

use crate::ber::Compiled;
use crate::value::LocalTime;
use crate::{Field, Format, NamedSchemas, Schema, Type};

#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    pub(crate) format: Format,
    pub(crate) local: LocalTime,
    /// The record types come first.
    pub(crate) record_types: Vec<RecordType>,
}

/// Fields that a decoder can be asked for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RecordType {
    pub(crate) role: Role,
    pub(crate) schema: Schema,
    /// The types that mark its records. Without any, it has the records that are left, the first one or the last one.
    pub(crate) when: Vec<String>,
    pub(crate) compiled: Compiled,
}

impl RecordType {
    fn new(role: Role, schema: Schema, when: Vec<String>) -> Self {
        Self { role, schema, when, compiled: Compiled::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    Header,
    Trailer,
    /// The one field that tells a record's type.
    Discriminator,
}

const PART_OPTIONS: [&str; 3] = ["when", "schema", "layout"];

struct Declared<'a> {
    format: Option<&'a Format>,
    schemas: &'a NamedSchemas,
}

impl Declared<'_> {
    fn check(&self, fields: &[Field], role: Role, place: &Node) -> Option<()> {
        place.accept(self.format?.check(fields, role))
    }

    fn record_type(&self, options: Fields, role: Role) -> Option<RecordType> {
        let when = options.or("when", Vec::new(), |when| match self.format {
            Some(format) if format.has_envelope() && role != Role::Data => {
                when.refuse("here the header and the trailer are what the file has around its records", "remove `when`")
            }
            _ => all(when.one_or_more()?.iter().map(Node::string)),
        });
        let (mut schema, places) = self.schemas.read_schema(options)?;
        // A mistake here is on the report, and the steps can still be checked against the fields.
        all(places.iter().enumerate().map(|(at, place)| self.check(&schema.fields[..=at], role, place)));
        self.format.inspect(|format| format.settle(&mut schema.fields, role));
        Some(RecordType::new(role, schema, when?))
    }

    fn discriminator(&self, options: Fields, marks: &[&String]) -> Option<Option<RecordType>> {
        let is_needed = !marks.is_empty();
        let field = match (options.get("record_type"), is_needed) {
            (None, false) => return Some(None),
            (Some(node), false) => return node.refuse("nothing has a `when` that this would be compared with", ""),
            (Some(node), true) => Field::read_discriminator(node)?,
            (None, true) => self
                .format?
                .default_discriminator()
                .or_else(|| options.missing("`record_type`, the field that `when` is compared with,"))?,
        };
        let place = ["record_type", "format"].into_iter().find_map(|name| options.get(name))?;
        self.check(std::slice::from_ref(&field), Role::Discriminator, place)?;
        if let Some(names) = self.format?.type_names(&field) {
            for mark in marks.iter().filter(|mark| names.iter().all(|name| **name != ***mark)) {
                place.problem(
                    format!("the grammar has no record type `{mark}`"),
                    suggestion(mark, names.iter().map(|name| &**name)),
                );
            }
        }
        Some(Some(RecordType::new(Role::Discriminator, Schema { fields: vec![field] }, Vec::new())))
    }
}

impl Feed {
    /// What a file of one record type may say.
    pub const PLAIN_OPTIONS: [&str; 3] = ["format", "schema", "layout"];
    pub const OPTIONS: [&str; 10] = [
        "format",
        "schema",
        "layout",
        "records",
        "record_type",
        "header",
        "trailer",
        "timezone",
        "repeated_hour",
        "missing_hour",
    ];

    /// After a mistake in the format alone it is CSV, so that the rest of the app can still be checked.
    pub fn read(options: Fields, schemas: &NamedSchemas, directory: &Path, zone: &TimeZone) -> Option<Self> {
        let format = options.or("format", Format::default(), |format| Format::read(format, directory));
        let declared = Declared { format: format.as_ref(), schemas };
        let part = |node: &Node, role| declared.record_type(node.fields(&PART_OPTIONS)?, role);
        let types = match options.get("records") {
            None => declared.record_type(options, Role::Data).map(|only| vec![only]),
            Some(records) if options.get("schema").or(options.get("layout")).is_some() => {
                records.refuse("each record type has its own `schema` and `layout`", "move them under `records`")
            }
            Some(records) if records.entries()?.is_empty() => records.refuse("there is no record type here", ""),
            Some(records) => all(records.entries()?.iter().map(|(_, node)| part(node, Role::Data))),
        };
        let [header, trailer] = [("header", Role::Header), ("trailer", Role::Trailer)].map(|(name, role)| {
            options.optional(name, |node| match node.is_single() {
                true => node.refuse(
                    format!("this describes a {name} record, by its `schema`"),
                    "the line that names the columns is `header` in the format",
                ),
                false => part(node, role),
            })
        });
        let local = LocalTime::read(options, zone).unwrap_or_else(|| zone.into());
        let mut record_types: Vec<RecordType> = types?.into_iter().chain(header?).chain(trailer?).collect();
        check_types(&record_types, options);
        let discriminator = declared
            .discriminator(options, &Vec::from_iter(record_types.iter().flat_map(|record_type| &record_type.when)));
        record_types.extend(discriminator.flatten());
        Some(Self { format: format.unwrap_or_default(), local, record_types })
    }

    /// CSV with a header, and values as the server writes them.
    pub fn of_csv(schema: Schema) -> Self {
        let record_types = vec![RecordType::new(Role::Data, schema, Vec::new())];
        Self { format: Format::default(), local: (&TimeZone::UTC).into(), record_types }
    }

    /// The same fields, as Arrow files have them.
    pub fn in_arrow(self) -> Self {
        Self { format: Format::arrow(), ..self }
    }

    /// Whether a field goes by its `position`, which only CSV has.
    pub fn has_positions(&self) -> bool {
        self.types().flat_map(|schema| &schema.fields).any(|field| field.input.position.is_some())
    }

    pub fn format(&self) -> &Format {
        &self.format
    }

    /// The schema of each record type, in the order of the app file.
    pub fn types(&self) -> impl Iterator<Item = &Schema> {
        self.record_types
            .iter()
            .filter(|record_type| record_type.role == Role::Data)
            .map(|record_type| &record_type.schema)
    }

    pub fn header(&self) -> Option<&Schema> {
        self.position_of(Role::Header).map(|record_type| &self.record_types[record_type].schema)
    }

    pub fn trailer(&self) -> Option<&Schema> {
        self.position_of(Role::Trailer).map(|record_type| &self.record_types[record_type].schema)
    }

    pub(crate) fn position_of(&self, role: Role) -> Option<usize> {
        self.record_types.iter().position(|record_type| record_type.role == role)
    }

    /// For a file that has only these fields of the first type, so that their places in a whole record do not apply.
    pub fn alone(&self, positions: &[usize]) -> Self {
        let mut schema = self.record_types[0].schema.project(positions);
        schema.fields.iter_mut().for_each(|field| (field.input.position, field.input.offset) = (None, None));
        Self { record_types: vec![RecordType::new(Role::Data, schema, Vec::new())], ..self.clone() }
    }

    /// CSV with a header and values as the server writes them, for the same fields. It is what a query gives, and an export.
    /// The times at `starts` begin a period, and the others may end one.
    pub fn plain(&self, starts: &[usize]) -> Self {
        let plain = |(at, declared): (usize, &Field)| {
            let mut field = Field { not_null: declared.not_null, ..Field::new(&declared.name, declared.ty) };
            // How PostgreSQL says that a period is open at that end.
            if matches!(field.ty, Type::Date | Type::Timestamp) {
                field.input.null_if = vec![if starts.contains(&at) { "-infinity" } else { "infinity" }.into()];
            }
            field
        };
        let schema = Schema { fields: self.record_types[0].schema.fields.iter().enumerate().map(plain).collect() };
        Self { local: self.local.clone(), ..Self::of_csv(schema) }
    }

    /// Whether the two read a file alike, the zone aside.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.format, &self.record_types) == (&other.format, &other.record_types)
    }
}

fn check_types(record_types: &[RecordType], options: Fields) {
    let Some(place) = ["records", "trailer", "header"].into_iter().find_map(|name| options.get(name)) else { return };
    if record_types.iter().filter(|record_type| record_type.role == Role::Data && record_type.when.is_empty()).count()
        > 1
    {
        place.problem("only one record type can do without `when`, and take the records that are left", "");
    }
    let marks: Vec<&String> = record_types.iter().flat_map(|record_type| &record_type.when).collect();
    if let Some(at) = (1..marks.len()).find(|at| marks[..*at].contains(&marks[*at])) {
        place.problem(format!("`{}` stands in `when` twice, and a record has only one type", marks[at]), "");
    }
}
