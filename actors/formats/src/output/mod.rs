//! The `format` of a sink, and the encoder that it stands for.

mod columnar;
mod copy;
mod partition;
pub mod spool;
mod style;

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use jiff::tz::TimeZone;
use millrace_config::{Fields, Node};

use crate::compression::Compressor;
use crate::csv::{CsvEncoder, CsvOutput};
use crate::fix::{FixEncoder, FixOptions};
use crate::fixed::{FixedEncoder, misfit};
use crate::json::JsonEncoder;
use crate::name_value::{NameValueEncoder, PairSeparators};
use crate::value::Printer;
use crate::{Compression, Malformed, Schema, Type};
use columnar::{ArrowEncoder, ParquetEncoder};
use copy::CopyEncoder;
use partition::Partitions;
use style::Style;

const NAMES: [&str; 9] = ["csv", "fixed", "jsonl", "name_value", "fix", "line", "block", "arrow", "parquet"];

#[derive(Clone, Debug)]
pub struct OutputFormat {
    kind: Kind,
    style: Style,
    compression: Compression,
    partitions: Partitions,
    max_row_bytes: Option<usize>,
}

#[derive(Clone, Debug)]
enum Kind {
    Csv(CsvOutput),
    Fixed,
    Json,
    NameValue(PairSeparators),
    Fix(FixOptions),
    Line,
    Block,
    Arrow,
    /// Without a `compression` of the sink, it has its usual one.
    Parquet(Option<Compression>),
    Copy,
}

/// Writes batches as one file.
pub(crate) trait Encoder: Send {
    fn begin(&mut self, _: &mut Vec<u8>) {}

    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>);

    fn finish(&mut self, _: &mut Vec<u8>) {}
}

impl Default for OutputFormat {
    fn default() -> Self {
        let (style, partitions) = Default::default();
        Self {
            kind: Kind::Csv(CsvOutput::default()),
            style,
            compression: Compression::None,
            partitions,
            max_row_bytes: None,
        }
    }
}

impl OutputFormat {
    /// What PostgreSQL's COPY takes.
    pub fn copy_text() -> Self {
        Self { kind: Kind::Copy, ..Self::default() }
    }

    /// A row that is longer becomes a misfit.
    #[must_use]
    pub fn in_rows_of(self, bytes: usize) -> Self {
        Self { max_row_bytes: Some(bytes), ..self }
    }

    pub fn arrow() -> Self {
        Self { kind: Kind::Arrow, ..Self::default() }
    }

    /// Reads a sink's `format`, `compression` and `partition_by`.
    pub fn read(sink: Fields, zone: &TimeZone) -> Option<Self> {
        let compression = sink.or("compression", Compression::None, Compression::read);
        let partitions = sink.or("partition_by", Partitions::default(), Partitions::read);
        let Some(format) = sink.get("format") else {
            return Some(Self { compression: compression?, partitions: partitions?, ..Self::default() });
        };
        let (name, node) = format.variant("format", &NAMES)?;
        if name == "fix" {
            let kind = Kind::Fix(FixOptions::read(&node, true)?);
            return Some(Self { kind, compression: compression?, partitions: partitions?, ..Self::default() });
        }
        let options = node.fields(&match name {
            "csv" => [&["header", "delimiter", "decimal", "spreadsheet_safe"][..], &Style::TIME_OPTIONS].concat(),
            "fixed" => [&["decimal"][..], &Style::TIME_OPTIONS].concat(),
            "name_value" => [PairSeparators::OPTIONS, Style::TIME_OPTIONS].concat(),
            "jsonl" | "line" => Style::TIME_OPTIONS.to_vec(),
            _ => Vec::new(),
        })?;
        let style = Style::read(options, zone);
        let kind = match name {
            "csv" => Kind::Csv(CsvOutput::read(options)?),
            "fixed" => Kind::Fixed,
            "jsonl" => Kind::Json,
            "name_value" => Kind::NameValue(PairSeparators::read(options)?),
            "line" => Kind::Line,
            "block" => Kind::Block,
            "arrow" => Kind::Arrow,
            _ => Kind::Parquet(sink.get("compression").and(compression)),
        };
        Some(Self { kind, style: style?, compression: compression?, partitions: partitions?, max_row_bytes: None })
    }

    /// Reports at `place` what this format cannot write of a sink's columns, or of its trailer.
    pub fn check(&self, schema: &Schema, is_trailer: bool, place: &Node) -> Option<()> {
        let schema = &if is_trailer { schema.clone() } else { self.stored(schema) };
        let unplaced = schema.fields.iter().find(|field| field.fixed_width.width.is_none());
        let odd_name = |separators: &PairSeparators| schema.names().find(|name| !separators.is_plain(name.as_bytes()));
        match (&self.kind, unplaced) {
            _ if schema.fields.is_empty() && self.has_partitions() => {
                place.refuse("`partition_by` leaves no column for the files", "")
            }
            (Kind::Fix(_) | Kind::Block | Kind::Arrow | Kind::Parquet(_), _) if is_trailer => {
                place.refuse("this format has no trailer", "")
            }
            _ if self.style.misses_dates(schema) && !is_trailer => place
                .refuse("`time_format` is for timestamps, and this sink has only dates", "write a date with `to_char`"),
            (Kind::Fixed, Some(field)) => place.refuse(
                format!("`{}` needs a `width`", field.name),
                format!("write `- {}: {{ width: 10 }}`", field.name),
            ),
            (Kind::Fixed, None) => Some(()),
            _ if schema.fields.iter().any(|field| field.fixed_width.width.is_some()) => {
                place.refuse("`width` is for the format `fixed`", "")
            }
            (Kind::Line, _) if schema.fields.len() > 1 && !is_trailer => {
                place.refuse("a line is one column", "join the fields with `||`")
            }
            (Kind::Block, _) if schema.fields.len() > 1 || schema.fields[0].ty != Type::Bytes => {
                place.refuse("a block is one column of the type bytes", "")
            }
            (Kind::Fix(options), _) => place.accept(FixEncoder::new(options, schema).map(drop)),
            (Kind::NameValue(separators), _) => odd_name(separators)
                .map_or(Some(()), |name| place.refuse(format!("`{name}` cannot be the name of a pair"), "rename it")),
            _ => Some(()),
        }
    }

    /// With that of its compression. Parquet is compressed inside.
    pub fn extension(&self) -> String {
        let own = match self.kind {
            Kind::Csv(_) => "csv",
            Kind::Json => "jsonl",
            Kind::Fixed | Kind::NameValue(_) | Kind::Line | Kind::Copy => "txt",
            Kind::Fix(_) => "fix",
            Kind::Block => "bin",
            Kind::Arrow => "arrow",
            Kind::Parquet(_) => return "parquet".to_owned(),
        };
        format!("{own}.{}", self.compression.extension()).trim_end_matches('.').to_owned()
    }

    /// Whether a file of this name would be taken for one that is packed otherwise.
    pub fn is_misnamed(&self, name: &str) -> bool {
        let told = Compression::of_name(name);
        told != Compression::None && (told != self.compression || matches!(self.kind, Kind::Parquet(_)))
    }

    /// Whether there are rows that it cannot write.
    pub fn has_limits(&self) -> bool {
        self.has_partitions()
            || self.max_row_bytes.is_some()
            || matches!(self.kind, Kind::Fixed | Kind::Line | Kind::Fix(_))
    }

    /// Those of the rows that cannot be written as they are, in order. Nothing is ever cut to fit.
    pub fn misfits(&self, schema: &Schema, columns: &[ArrayRef], rows: impl Iterator<Item = usize>) -> Vec<Malformed> {
        if !self.has_limits() {
            return Vec::new();
        }
        let mut rows = Vec::from_iter(rows);
        let stored = self.partitions.stored(schema);
        let mut misfits = self.unwritable(&schema.project(&stored), &project(columns, &stored), &rows);
        rows.retain(|row| misfits.binary_search_by_key(row, |misfit| misfit.row).is_err());
        if self.has_partitions() {
            misfits.extend(self.partitions.misfits(schema, columns, &rows));
        } else if let Some(most) = self.max_row_bytes {
            self.each_row(schema, columns, &rows, |row, bytes| {
                let detail = || format!("the row has {} bytes, and one message may have {most}", bytes.len());
                misfits.extend((bytes.len() > most).then(|| Malformed { row, detail: detail() }));
            });
        }
        misfits.sort_by_key(|misfit| misfit.row);
        misfits
    }

    fn unwritable(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize]) -> Vec<Malformed> {
        match &self.kind {
            Kind::Fixed | Kind::Line => {}
            Kind::Fix(options) => return fix_encoder(options, schema).misfits(columns, rows.iter().copied()),
            _ => return Vec::new(),
        }
        let styled = self.style.schema(schema);
        let columns = self.style.columns(schema, columns, rows);
        let mut text = Vec::new();
        let mut printers: Vec<_> =
            styled.fields.iter().zip(&columns).map(|(field, column)| (field, Printer::new(field.ty, column))).collect();
        let mut error = |row: usize| {
            printers.iter_mut().find_map(|(field, printer)| {
                text.clear();
                printer.print(row, &mut text);
                misfit(field, &text).map(|why| format!("{}: it {why}", field.name))
            })
        };
        rows.iter().filter_map(|&row| Some(Malformed { row, detail: error(row)? })).collect()
    }

    fn encoder(&self, schema: &Schema) -> Box<dyn Encoder> {
        let schema = self.style.schema(schema);
        match &self.kind {
            Kind::Csv(options) => Box::new(CsvEncoder::new(*options, schema)),
            Kind::Fixed | Kind::Line => Box::new(FixedEncoder(schema)),
            Kind::Json => Box::new(JsonEncoder(schema)),
            Kind::NameValue(separators) => Box::new(NameValueEncoder(separators.clone(), schema)),
            Kind::Fix(options) => Box::new(fix_encoder(options, &schema)),
            Kind::Copy => Box::new(CopyEncoder(schema)),
            Kind::Block => Box::new(BlockEncoder),
            Kind::Arrow => Box::new(ArrowEncoder::new(&schema)),
            Kind::Parquet(compression) => Box::new(ParquetEncoder::new(&schema, *compression)),
        }
    }

    /// Rows alone: no header, and no compression.
    pub fn bare_rows(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        self.encoder(schema).encode(&self.style.columns(schema, columns, rows), rows, out);
    }

    /// Visits the bytes of each row alone.
    pub fn each_row(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize], mut visit: impl FnMut(usize, &[u8])) {
        let mut encoder = self.encoder(schema);
        let columns = self.style.columns(schema, columns, rows);
        let mut out = Vec::new();
        for row in rows {
            out.clear();
            encoder.encode(&columns, &[*row], &mut out);
            visit(*row, &out);
        }
    }

    /// What comes before the first row.
    pub fn preamble(&self, schema: &Schema) -> Vec<u8> {
        let mut out = Vec::new();
        self.encoder(schema).begin(&mut out);
        out
    }

    /// Whether its rows can be read without an end of the file.
    pub fn can_stream(&self) -> bool {
        !matches!(self.kind, Kind::Arrow | Kind::Parquet(_))
    }

    /// Whether each row ends in a line end that is no part of it.
    pub fn has_lines(&self) -> bool {
        !matches!(self.kind, Kind::Block | Kind::Arrow | Kind::Parquet(_))
    }

    pub fn has_partitions(&self) -> bool {
        !self.partitions.is_empty()
    }

    /// The rows of each folder. Its path ends in a slash, or without `partition_by` is empty.
    pub fn folders(&self, schema: &Schema, columns: &[ArrayRef]) -> BTreeMap<String, Vec<usize>> {
        self.partitions.sort(schema, columns, 0..columns[0].len())
    }

    fn stored(&self, schema: &Schema) -> Schema {
        schema.project(&self.partitions.stored(schema))
    }
}

fn project(columns: &[ArrayRef], positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|at| columns[*at].clone()).collect()
}

fn fix_encoder(options: &FixOptions, schema: &Schema) -> FixEncoder {
    FixEncoder::new(options, schema).expect("the columns have been checked")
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
    /// The columns that the file has, and their positions among those of the sink.
    schema: Schema,
    stored: Vec<usize>,
    encoder: Box<dyn Encoder>,
    compressor: Option<Compressor>,
    has_begun: bool,
}

impl FileEncoder {
    pub fn new(format: &OutputFormat, schema: &Schema) -> Self {
        let compressor = Compressor::new(if matches!(format.kind, Kind::Parquet(_)) {
            Compression::None
        } else {
            format.compression
        });
        Self {
            format: format.clone(),
            schema: format.stored(schema),
            stored: format.partitions.stored(schema),
            encoder: format.encoder(&format.stored(schema)),
            compressor,
            has_begun: false,
        }
    }

    pub fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        out.clear();
        if !std::mem::replace(&mut self.has_begun, true) {
            self.encoder.begin(out);
        }
        self.encoder.encode(&self.format.style.columns(&self.schema, &project(columns, &self.stored), rows), rows, out);
        self.compressor.iter_mut().for_each(|compressor| compressor.compress(out, false));
    }

    /// The trailer is one more row, of fields of its own.
    pub fn finish(mut self, trailer: Option<(&Schema, &[ArrayRef])>, out: &mut Vec<u8>) {
        out.clear();
        trailer.inspect(|(schema, columns)| self.format.bare_rows(schema, columns, &[0], out));
        self.encoder.finish(out);
        self.compressor.iter_mut().for_each(|compressor| compressor.compress(out, true));
    }
}
