//! Encodes and compresses one output file.

use arrow_array::ArrayRef;

use super::encoder::Encoder;
use super::format::project;
use crate::compression::Compressor;
use crate::{OutputFormat, Schema};

/// One output file. Each call replaces the content of `out` with the file's next bytes.
pub struct FileEncoder {
    format: OutputFormat,
    /// The columns that the file has. `stored` has their positions in the sink's schema.
    schema: Schema,
    stored: Vec<usize>,
    encoder: Box<dyn Encoder>,
    compressor: Option<Compressor>,
    has_begun: bool,
}

impl FileEncoder {
    pub fn new(format: &OutputFormat, schema: &Schema) -> Self {
        let stored = format.partitions.stored(schema);
        let schema = schema.project(&stored);
        let encoder = format.encoder(&schema);
        let compressor = Compressor::new(format.file_compression());
        Self { format: format.clone(), schema, stored, encoder, compressor, has_begun: false }
    }

    pub fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        out.clear();
        if !std::mem::replace(&mut self.has_begun, true) {
            self.encoder.begin(out);
        }
        self.encoder.encode(&self.format.style.columns(&self.schema, &project(columns, &self.stored), rows), rows, out);
        self.compressor.iter_mut().for_each(|compressor| compressor.compress(out, false));
    }

    /// Ends the file. The `trailer` is one more row, with its own schema.
    pub fn finish(mut self, trailer: Option<(&Schema, &[ArrayRef])>, out: &mut Vec<u8>) {
        out.clear();
        trailer.inspect(|(schema, columns)| self.format.encode_rows(schema, columns, &[0], out));
        self.encoder.finish(out);
        self.compressor.iter_mut().for_each(|compressor| compressor.compress(out, true));
    }
}
