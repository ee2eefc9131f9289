//! The `format` option, and the decoder and encoder that it stands for.

use arrow_array::ArrayRef;
use jiff::tz::TimeZone;
use millrace_config::Node;

use crate::csv::{CsvDecoder, CsvEncoder, CsvOptions};
use crate::decoded::Decoder;
use crate::{Compression, Schema};

const FORMAT_NAMES: [&str; 1] = ["csv"];

#[derive(Clone, Debug, PartialEq)]
pub struct Format(Kind);

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Csv(CsvOptions),
}

impl Default for Format {
    fn default() -> Self {
        Self(Kind::Csv(CsvOptions::default()))
    }
}

/// Writes batches as one file.
pub trait Encoder: Send {
    /// What comes before the first row.
    fn begin(&self, out: &mut Vec<u8>);

    fn encode(&self, columns: &[ArrayRef], rows: &mut dyn Iterator<Item = usize>, out: &mut Vec<u8>);
}

impl Format {
    /// A format's name, or a map from its name to its options.
    pub fn read(node: &Node) -> Option<Self> {
        if !node.is_map() {
            return if node.is("csv") { Some(Self::default()) } else { node.unknown("format", FORMAT_NAMES) };
        }
        let options = node.fields(&FORMAT_NAMES)?.required("csv")?;
        Some(Self(Kind::Csv(CsvOptions::read(options)?)))
    }

    pub(crate) fn decoder(&self, schema: &Schema, zone: &TimeZone) -> Box<dyn Decoder> {
        match &self.0 {
            Kind::Csv(options) => Box::new(CsvDecoder::new(*options, schema.clone(), zone.clone())),
        }
    }

    pub fn encoder(&self, schema: &Schema) -> Box<dyn Encoder> {
        match &self.0 {
            Kind::Csv(options) => Box::new(CsvEncoder::new(*options, schema.clone())),
        }
    }

    pub fn extension(&self) -> &'static str {
        match &self.0 {
            Kind::Csv(_) => "csv",
        }
    }
}

/// A file's name without the endings of its compression and format.
pub fn stem<'a>(name: &'a str, format: &Format) -> &'a str {
    let name = Compression::of_name(name).extension().and_then(|ending| without(name, ending)).unwrap_or(name);
    without(name, format.extension()).unwrap_or(name)
}

pub(crate) fn without<'a>(name: &'a str, extension: &str) -> Option<&'a str> {
    name.rsplit_once('.').filter(|(_, ending)| ending.eq_ignore_ascii_case(extension)).map(|(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_format_and_compression_endings_leave_the_stem() {
        for (name, expected) in [("a.csv", "a"), ("a.b.CSV.GZ", "a.b"), ("a.gz", "a"), ("cdr.0042", "cdr.0042")] {
            assert_eq!(stem(name, &Format::default()), expected);
        }
    }
}
