//! Reads how a source or a segment is decoded: its format, its record types, its header and its trailer.

use std::path::Path;
use std::sync::Arc;

use jiff::tz::TimeZone;
use millrace_config::{Fields, Kind, Node, Opt, all, suggestion};

use super::{LAYOUT, MISSING_HOUR, REPEATED_HOUR, SCHEMA, TIMEZONE};
use crate::input::config::{RecordType, Role};
use crate::registry::INPUT_FORMATS;
use crate::schema::field_options::LOCATION_OPTIONS;
use crate::value::LocalTime;
use crate::{DecodingConfig, Field, InputFormat, MAX_RECORD_BYTES, NamedSchemas, Schema, Type, arrow, csv, json};

pub const FORMAT: Opt =
    Opt::new("format", Kind::Defined("format", &Kind::Variant(|| INPUT_FORMATS.options())), "The format of the input.")
        .default("csv");
pub const RECORDS: Opt = Opt::new(
    "records",
    Kind::Named(&Kind::Map(RECORD_TYPE_OPTIONS)),
    "The record types of an input that has several, by name. Each type becomes a stream of that name.",
);
pub const RECORD_TYPE: Opt = Opt::new(
    "record_type",
    Kind::Map(LOCATION_OPTIONS),
    "Where each record has the value that is compared with `when`.",
);
pub const HEADER: Opt = Opt::new(
    "header",
    Kind::Map(RECORD_TYPE_OPTIONS),
    "A record at the start of each file that describes the file. Its values become fields of every record.",
);
pub const TRAILER: Opt = Opt::new(
    "trailer",
    Kind::Map(RECORD_TYPE_OPTIONS),
    "A record at the end of each file, often with totals. Its values become fields of every record.",
);
const LENGTH: Opt = Opt::new(
    "length",
    Kind::Number,
    "In a binary file without `record_length`: the bytes in a record of this type. By default it ends with its last field.",
);
const WHEN: Opt = Opt::new("when", Kind::TEXTS, "The values of `record_type` that mark a record of this type.");

const RECORD_TYPE_OPTIONS: &[Opt] = &[WHEN, SCHEMA, LAYOUT, LENGTH];
/// The options of an input with one record type and no header or trailer, such as a segment's file.
pub const SINGLE_TYPE_OPTIONS: &[Opt] = &[FORMAT, SCHEMA, LAYOUT];
/// The options of a source that [`DecodingConfig::read`] reads.
pub const DECODING_OPTIONS: &[Opt] =
    &[FORMAT, SCHEMA, LAYOUT, RECORDS, RECORD_TYPE, HEADER, TRAILER, TIMEZONE, REPEATED_HOUR, MISSING_HOUR];

fn read_format(node: &Node, directory: &Path) -> Option<InputFormat> {
    let (entry, options) = INPUT_FORMATS.variant(node)?;
    Some(entry.with((entry.read)(options.fields(entry.options)?, directory)?))
}

fn standard_csv() -> InputFormat {
    csv::INPUT.with(Arc::new(csv::CsvOptions::standard()))
}

struct RecordTypeReader<'a> {
    /// `None` after a mistake in the format.
    format: Option<&'a InputFormat>,
    schemas: &'a NamedSchemas,
}

impl RecordTypeReader<'_> {
    fn check_last_field(&self, fields: &[Field], role: Role, place: &Node) -> Option<()> {
        place.accept(self.format?.check_last_field(fields, role))
    }

    fn record_type(&self, options: Fields, role: Role) -> Option<RecordType> {
        let when = options.or(WHEN, Vec::new(), |when| match self.format {
            Some(format) if format.decoding.has_envelope() && role != Role::Data => when.refuse(
                "in this format the header and the trailer are not records, so `when` does not apply",
                "remove `when`",
            ),
            _ => all(when.one_or_more()?.iter().map(Node::string)),
        });
        let (mut schema, places) = self.schemas.read_schema(options)?;
        // A mistake is reported, but the fields are kept, so that the steps can still be checked against them.
        all(places.iter().enumerate().map(|(at, place)| self.check_last_field(&schema.fields[..=at], role, place)));
        self.format.inspect(|format| format.decoding.complete_fields(&mut schema.fields, role));
        let length = options.optional(LENGTH, |length| length.count(1..=MAX_RECORD_BYTES))?;
        Some(RecordType { length, ..RecordType::new(role, schema, when?) })
    }

    fn data_types(&self, options: Fields) -> Option<Vec<RecordType>> {
        let read = |node: &Node| self.record_type(node.fields(RECORD_TYPE_OPTIONS)?, Role::Data);
        match options.get(RECORDS) {
            None => self.record_type(options, Role::Data).map(|only| vec![only]),
            Some(records) if options.get(SCHEMA).or(options.get(LAYOUT)).is_some() => {
                records.refuse("each record type has its own `schema` and `layout`", "move them under `records`")
            }
            Some(records) if records.entries()?.is_empty() => records.refuse("there is no record type here", ""),
            Some(records) => all(records.entries()?.iter().map(|(_, node)| read(node))),
        }
    }

    fn header_or_trailer(&self, options: Fields, option: Opt, role: Role) -> Option<Option<RecordType>> {
        options.optional(option, |node| match node.is_single() {
            true => node.refuse(
                format!("expected a map with the `schema` of the {} record", option.name),
                "the line that names the columns is `header` in the format",
            ),
            false => self.record_type(node.fields(RECORD_TYPE_OPTIONS)?, role),
        })
    }

    /// `values` are those of every `when`.
    fn discriminator(&self, options: Fields, values: &[&String]) -> Option<Option<RecordType>> {
        let field = match options.get(RECORD_TYPE) {
            None if values.is_empty() => return Some(None),
            Some(node) if values.is_empty() => {
                return node.refuse("`record_type` has no effect, because no record type has a `when`", "");
            }
            Some(node) => Field::read_discriminator(node)?,
            None => (self.format?.decoding.default_discriminator())
                .or_else(|| options.missing("`record_type`, the field that `when` is compared with,"))?,
        };
        let place = options.get(RECORD_TYPE).or(options.get(FORMAT))?;
        self.check_last_field(std::slice::from_ref(&field), Role::Discriminator, place)?;
        if let Some(names) = self.format?.decoding.type_names(&field) {
            for value in values.iter().filter(|value| names.iter().all(|name| **name != ***value)) {
                let help = suggestion(value, names.iter().map(|name| &**name));
                place.problem(format!("the grammar has no record type `{value}`"), help);
            }
        }
        Some(Some(RecordType::new(Role::Discriminator, Schema { fields: vec![field] }, Vec::new())))
    }
}

/// Checks that no record can belong to two types. `values` are those of every `when`.
fn check_distinct(record_types: &[RecordType], values: &[&String], options: Fields) {
    let Some(place) = [RECORDS, TRAILER, HEADER].into_iter().find_map(|option| options.get(option)) else { return };
    let takes_the_rest = |record_type: &&RecordType| record_type.role == Role::Data && record_type.when.is_empty();
    if record_types.iter().filter(takes_the_rest).count() > 1 {
        place
            .problem("only one record type can do without `when`; it takes the records that no other type matches", "");
    }
    if let Some(at) = (1..values.len()).find(|at| values[..*at].contains(&values[*at])) {
        place.problem(format!("`{}` stands in `when` twice, and a record has only one type", values[at]), "");
    }
}

impl DecodingConfig {
    /// Reads [`DECODING_OPTIONS`]. After a mistake in the format alone, the result has the format CSV, so that the rest
    /// of the app can still be checked.
    pub fn read(options: Fields, schemas: &NamedSchemas, directory: &Path, zone: &TimeZone) -> Option<Self> {
        Self::read_in(options.value(FORMAT, |format| read_format(format, directory)), options, schemas, zone)
    }

    /// Like [`Self::read`], for a source that writes its records as JSON Lines itself.
    pub fn read_for_json(options: Fields, schemas: &NamedSchemas, _: &Path, zone: &TimeZone) -> Option<Self> {
        Self::read_in(Some(json::LINES_INPUT.with(Arc::new(json::JsonOptions::plain_lines()))), options, schemas, zone)
    }

    fn read_in(format: Option<InputFormat>, options: Fields, schemas: &NamedSchemas, zone: &TimeZone) -> Option<Self> {
        let reader = RecordTypeReader { format: format.as_ref(), schemas };
        let data_types = reader.data_types(options);
        let header = reader.header_or_trailer(options, HEADER, Role::Header);
        let trailer = reader.header_or_trailer(options, TRAILER, Role::Trailer);
        let local = LocalTime::read(options, zone).unwrap_or_else(|| zone.into());
        let mut record_types = Vec::from_iter(data_types?.into_iter().chain(header?).chain(trailer?));
        let values = Vec::from_iter(record_types.iter().flat_map(|record_type| &record_type.when));
        check_distinct(&record_types, &values, options);
        let discriminator = reader.discriminator(options, &values);
        let checked = format.as_ref().filter(|_| discriminator.is_some());
        record_types.extend(discriminator.flatten());
        if let Some((format, place)) = checked.zip(options.get(FORMAT).or(options.get(RECORDS))) {
            place.accept(format.decoding.check_record_types(&record_types));
        }
        Some(Self { format: format.unwrap_or_else(standard_csv), local, record_types, metadata: Vec::new() })
    }

    /// For CSV as the server writes it, with a header line.
    pub fn of_csv(schema: Schema) -> Self {
        let record_types = vec![RecordType::new(Role::Data, schema, Vec::new())];
        Self { format: standard_csv(), local: (&TimeZone::UTC).into(), record_types, metadata: Vec::new() }
    }

    /// For other fields in the same format and time zone.
    pub fn with_schema(&self, schema: Schema) -> Self {
        Self { record_types: vec![RecordType::new(Role::Data, schema, Vec::new())], ..self.clone() }
    }

    /// For the same fields in Arrow files.
    pub fn in_arrow(self) -> Self {
        Self { format: arrow::INPUT.with(Arc::new(arrow::TableFormat::Ipc)), ..self }
    }

    /// For the same fields in CSV as the server writes it, which is what a query and an export give.
    ///
    /// PostgreSQL writes the open start of a period as `-infinity` and its open end as `infinity`. The first is NULL in
    /// the fields at `starts`, and the second in every other date or timestamp.
    pub fn in_plain_csv(&self, starts: &[usize]) -> Self {
        let plain = |(at, declared): (usize, &Field)| {
            let mut field = Field { not_null: declared.not_null, ..Field::new(&declared.name, declared.ty) };
            if matches!(field.ty, Type::Date | Type::Timestamp) {
                field.input.null_if = vec![if starts.contains(&at) { "-infinity" } else { "infinity" }.into()];
            }
            field
        };
        let schema = Schema { fields: self.record_types[0].schema.fields.iter().enumerate().map(plain).collect() };
        Self { local: self.local.clone(), ..Self::of_csv(schema) }
    }
}

impl NamedSchemas {
    /// The values of [`SINGLE_TYPE_OPTIONS`] as text, to tell whether any of them has been edited. A named schema is
    /// replaced by its fields.
    pub fn outline(&self, options: Fields) -> Vec<Option<String>> {
        let schema = options.get(SCHEMA).map(|schema| self.named_by(schema).unwrap_or(schema));
        [options.get(FORMAT), schema, options.get(LAYOUT)].map(|node| node.map(Node::outline)).into()
    }
}
