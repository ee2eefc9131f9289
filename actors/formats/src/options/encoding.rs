//! Reads how a sink is encoded: its format, its compression and its partitions.

use std::sync::Arc;

use jiff::tz::TimeZone;
use millrace_config::{Fields, Kind, Node, Opt};

use crate::output::partition::Partitions;
use crate::output::style::Style;
use crate::registry::OUTPUT_FORMATS;
use crate::{Compression, OutputFormat, arrow, copy_text, csv};

const COMPRESSIONS: [(&str, Compression); 3] =
    [("none", Compression::None), ("gzip", Compression::Gzip), ("zstd", Compression::Zstd)];

pub const OUTPUT_FORMAT: Opt =
    Opt::new("format", Kind::Variant(|| OUTPUT_FORMATS.options()), "The format in which the rows are written.")
        .default("csv");
pub const COMPRESSION: Opt = Opt::new(
    "compression",
    Kind::Choice(&COMPRESSIONS),
    "How each file is compressed. By default Parquet uses Snappy, and other formats are not compressed.",
);
pub const PARTITION_BY: Opt =
    Opt::new("partition_by", Kind::TEXTS, "The columns whose values become folders, named `column=value`.");

/// The options of a sink that [`OutputFormat::read`] reads.
pub const ENCODING_OPTIONS: &[Opt] = &[OUTPUT_FORMAT, COMPRESSION, PARTITION_BY];

fn read_format(node: &Node, zone: &TimeZone) -> Option<OutputFormat> {
    let (entry, options) = OUTPUT_FORMATS.variant(node)?;
    let options = options.fields(entry.options)?;
    let style = Style::read(options, zone);
    let encoding = (entry.read)(options)?;
    Some(OutputFormat { style: style?, ..OutputFormat::new(encoding) })
}

/// CSV as the server writes it, with a header line.
impl Default for OutputFormat {
    fn default() -> Self {
        Self::new(Arc::new(csv::CsvOutput::STANDARD))
    }
}

impl OutputFormat {
    /// Reads [`ENCODING_OPTIONS`].
    pub fn read(sink: Fields, zone: &TimeZone) -> Option<Self> {
        let compression = sink.optional(COMPRESSION, |node| node.choice("compression", COMPRESSIONS));
        let partitions = sink.or(PARTITION_BY, Partitions::default(), Partitions::read);
        let format = sink.value(OUTPUT_FORMAT, |node| read_format(node, zone))?;
        Some(Self { compression: compression?, partitions: partitions?, ..format })
    }

    /// The text format of PostgreSQL's COPY.
    pub fn copy_text() -> Self {
        Self::new(Arc::new(copy_text::CopyFormat))
    }

    pub fn arrow() -> Self {
        Self::new(Arc::new(arrow::ArrowFormat))
    }
}
