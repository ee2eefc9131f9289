//! The `format` of a sink, and the encoder that it stands for.

mod columnar;
mod style;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use jiff::tz::TimeZone;
use millrace_config::{Fields, Node};

use crate::compression::Packer;
use crate::csv::{CsvEncoder, CsvOutput};
use crate::fixed::{FixedEncoder, misfit};
use crate::json::JsonEncoder;
use crate::name_value::{NameValueEncoder, PairMarks};
use crate::value::Printer;
use crate::{Compression, Malformed, Schema, Type};
use columnar::{ArrowEncoder, ParquetEncoder};
use style::Style;

pub use crate::fixed::Slot;

const NAMES: [&str; 8] = ["csv", "fixed", "jsonl", "name_value", "line", "block", "arrow", "parquet"];

#[derive(Clone, Debug)]
pub struct OutputFormat {
    kind: Kind,
    style: Style,
    compression: Compression,
}

#[derive(Clone, Debug)]
enum Kind {
    Csv(CsvOutput),
    Fixed,
    Json,
    NameValue(PairMarks),
    Line,
    Block,
    Arrow,
    Parquet,
}

/// Writes batches as one file.
pub(crate) trait Encoder: Send {
    fn begin(&mut self, _: &mut Vec<u8>) {}

    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>);

    fn finish(&mut self, _: &mut Vec<u8>) {}
}

impl Default for OutputFormat {
    fn default() -> Self {
        Self { kind: Kind::Csv(CsvOutput::default()), style: Style::default(), compression: Compression::None }
    }
}

impl OutputFormat {
    /// Reads a sink's `format` and `compression`.
    pub fn read(sink: Fields, zone: &TimeZone) -> Option<Self> {
        let compression = sink.or("compression", Compression::None, Compression::read);
        let Some(format) = sink.get("format") else {
            return Some(Self { compression: compression?, ..Self::default() });
        };
        let (name, node) = format.variant("format", &NAMES)?;
        let options = node.fields(&match name {
            "csv" => [&["header", "delimiter", "decimal", "spreadsheet_safe"][..], &Style::TIME_OPTIONS].concat(),
            "fixed" => [&["decimal"][..], &Style::TIME_OPTIONS].concat(),
            "name_value" => [PairMarks::OPTIONS, Style::TIME_OPTIONS].concat(),
            "jsonl" | "line" => Style::TIME_OPTIONS.to_vec(),
            _ => Vec::new(),
        })?;
        let style = Style::read(options, zone);
        let kind = match name {
            "csv" => Kind::Csv(CsvOutput::read(options)?),
            "fixed" => Kind::Fixed,
            "jsonl" => Kind::Json,
            "name_value" => Kind::NameValue(PairMarks::read(options)?),
            "line" => Kind::Line,
            "block" => Kind::Block,
            "arrow" => Kind::Arrow,
            _ => Kind::Parquet,
        };
        Some(Self { kind, style: style?, compression: compression? })
    }

    /// Reports at `place` what this format cannot write of a sink's columns, or of its trailer.
    pub fn check(&self, schema: &Schema, is_trailer: bool, place: &Node) -> Option<()> {
        let unplaced = schema.fields.iter().find(|field| field.slot.width.is_none());
        let odd_name = |marks: &PairMarks| schema.names().find(|name| !marks.is_plain(name.as_bytes()));
        match (&self.kind, unplaced) {
            (Kind::Block | Kind::Arrow | Kind::Parquet, _) if is_trailer => {
                place.refuse("this format has no trailer", "")
            }
            (Kind::Fixed, Some(field)) => place.refuse(
                format!("`{}` needs a `width`", field.name),
                format!("write `- {}: {{ width: 10 }}`", field.name),
            ),
            (Kind::Fixed, None) => Some(()),
            _ if schema.fields.iter().any(|field| field.slot.width.is_some()) => {
                place.refuse("`width` is for the format `fixed`", "")
            }
            (Kind::Line, _) if schema.fields.len() > 1 && !is_trailer => {
                place.refuse("a line is one column", "join the fields with `||`")
            }
            (Kind::Block, _) if schema.fields.len() > 1 || schema.fields[0].ty != Type::Bytes => {
                place.refuse("a block is one column of the type bytes", "")
            }
            (Kind::NameValue(marks), _) => odd_name(marks)
                .map_or(Some(()), |name| place.refuse(format!("`{name}` cannot be the name of a pair"), "rename it")),
            _ => Some(()),
        }
    }

    /// With that of its compression. Parquet is compressed inside.
    pub fn extension(&self) -> String {
        let own = match self.kind {
            Kind::Csv(_) => "csv",
            Kind::Json => "jsonl",
            Kind::Fixed | Kind::NameValue(_) | Kind::Line => "txt",
            Kind::Block => "bin",
            Kind::Arrow => "arrow",
            Kind::Parquet => return "parquet".to_owned(),
        };
        format!("{own}.{}", self.compression.extension()).trim_end_matches('.').to_owned()
    }

    /// Whether a file of this name would be taken for one that is packed otherwise.
    pub fn is_misnamed(&self, name: &str) -> bool {
        let told = Compression::of_name(name);
        told != Compression::None && (told != self.compression || matches!(self.kind, Kind::Parquet))
    }

    /// Those of the rows that cannot be written as they are, in order. Nothing is ever cut to fit.
    pub fn misfits(&self, schema: &Schema, columns: &[ArrayRef], rows: impl Iterator<Item = usize>) -> Vec<Malformed> {
        if !matches!(self.kind, Kind::Fixed | Kind::Line) {
            return Vec::new();
        }
        let rows: Vec<usize> = rows.collect();
        let (styled, columns, mut text) =
            (self.style.schema(schema), self.style.columns(schema, columns, &rows), Vec::new());
        let mut printers: Vec<_> =
            styled.fields.iter().zip(&columns).map(|(field, column)| (field, Printer::new(field.ty, column))).collect();
        let mut fault = |row: usize| {
            printers.iter_mut().find_map(|(field, printer)| {
                text.clear();
                printer.print(row, &mut text);
                misfit(field, &text).map(|why| format!("{}: it {why}", field.name))
            })
        };
        rows.into_iter().filter_map(|row| Some(Malformed { row, detail: fault(row)? })).collect()
    }

    fn encoder(&self, schema: &Schema) -> Box<dyn Encoder> {
        let schema = self.style.schema(schema);
        match &self.kind {
            Kind::Csv(options) => Box::new(CsvEncoder::new(*options, schema)),
            Kind::Fixed | Kind::Line => Box::new(FixedEncoder(schema)),
            Kind::Json => Box::new(JsonEncoder(schema)),
            Kind::NameValue(marks) => Box::new(NameValueEncoder(marks.clone(), schema)),
            Kind::Block => Box::new(BlockEncoder),
            Kind::Arrow => Box::new(ArrowEncoder::new(&schema)),
            Kind::Parquet => Box::new(ParquetEncoder::new(&schema, self.compression)),
        }
    }

    /// Rows alone: no header, and no compression.
    pub fn bare_rows(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        self.encoder(schema).encode(&self.style.columns(schema, columns, rows), rows, out);
    }
}

struct BlockEncoder;

impl Encoder for BlockEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let present = rows.iter().filter(|row| columns[0].is_valid(**row));
        present.for_each(|row| out.extend_from_slice(columns[0].as_binary_view().value(*row)));
    }
}

/// One output file. Each call replaces the content of `out` with the file's next bytes.
pub struct FileEncoder {
    format: OutputFormat,
    schema: Schema,
    encoder: Box<dyn Encoder>,
    packer: Option<Packer>,
    has_begun: bool,
}

impl FileEncoder {
    pub fn new(format: &OutputFormat, schema: &Schema) -> Self {
        let packer =
            Packer::new(if matches!(format.kind, Kind::Parquet) { Compression::None } else { format.compression });
        Self {
            format: format.clone(),
            schema: schema.clone(),
            encoder: format.encoder(schema),
            packer,
            has_begun: false,
        }
    }

    pub fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        out.clear();
        if !std::mem::replace(&mut self.has_begun, true) {
            self.encoder.begin(out);
        }
        self.encoder.encode(&self.format.style.columns(&self.schema, columns, rows), rows, out);
        self.packer.iter_mut().for_each(|packer| packer.pack(out, false));
    }

    /// The trailer is one more row, of fields of its own.
    pub fn finish(mut self, trailer: Option<(&Schema, &[ArrayRef])>, out: &mut Vec<u8>) {
        out.clear();
        trailer.inspect(|(schema, columns)| self.format.bare_rows(schema, columns, &[0], out));
        self.encoder.finish(out);
        self.packer.iter_mut().for_each(|packer| packer.pack(out, true));
    }
}
