//! Delimited text, with the quoting of RFC 4180.

mod decoder;
mod encoder;
mod header;
mod scan;
#[cfg(test)]
mod tests;

use millrace_config::Node;

pub(crate) use decoder::CsvDecoder;
pub(crate) use encoder::CsvEncoder;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CsvOptions {
    /// Whether the first line names the columns. Without one they stand in the order of the schema.
    header: bool,
    delimiter: u8,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self { header: true, delimiter: b',' }
    }
}

impl CsvOptions {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let (fields, default) = (node.fields(&["header", "delimiter"])?, Self::default());
        let header = fields.or("header", default.header, Node::boolean);
        let delimiter = fields.or("delimiter", default.delimiter, |node| match node.text()?.as_bytes() {
            [byte] if !b"\"\r\n".contains(byte) => Some(*byte),
            b"\\t" => Some(b'\t'),
            _ => node.refuse("a delimiter is one ASCII character, other than a quote", "such as ';', '|' or \"\\t\""),
        });
        Some(Self { header: header?, delimiter: delimiter? })
    }
}
