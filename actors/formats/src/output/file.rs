//! Encodes and compresses one output file.

use std::io::{self, Write};
use std::path::Path;

use arrow_array::ArrayRef;

use super::encoder::Encoder;
use super::format::project;
use crate::compression::Compressor;
use crate::{Ends, OutputFormat, Schema, Summary};

/// One output file.
pub struct FileEncoder {
    format: OutputFormat,
    /// The columns that the file has. `stored` has their positions in the sink's schema.
    schema: Schema,
    stored: Vec<usize>,
    encoder: Box<dyn Encoder>,
    compressor: Option<Compressor>,
    header: Option<Summary>,
    has_begun: bool,
}

impl FileEncoder {
    pub fn new(format: &OutputFormat, schema: &Schema) -> Self {
        let stored = format.partitions.stored(schema);
        let schema = schema.project(&stored);
        let encoder = format.encoder(&schema);
        let compressor = Compressor::new(format.file_compression());
        Self { format: format.clone(), schema, stored, encoder, compressor, header: None, has_begun: false }
    }

    /// Gives the encoder what it must know before the first row. `scratch` is a directory for temporary files.
    pub fn open(&mut self, ends: &Ends, scratch: &Path) {
        if self.format.encloses() {
            self.encoder.enclose(self.format.styled(ends), scratch);
        } else {
            self.header.clone_from(&ends.header);
        }
    }

    /// If the format [measures](OutputFormat::measures), call this with all rows of the file before any is encoded.
    pub fn measure(&mut self, columns: &[ArrayRef], rows: &[usize]) {
        self.encoder.measure(&self.format.style.columns(&self.schema, &project(columns, &self.stored), rows), rows);
    }

    /// Encodes rows without knowing their file, for [`Self::append`]. `None` unless the format has a line for each row.
    pub fn lines(
        format: &OutputFormat,
        schema: &Schema,
        columns: &[ArrayRef],
        rows: &[usize],
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let stored = format.partitions.stored(schema);
        format.has_lines().then(|| format.encode_rows(&schema.project(&stored), &project(columns, &stored), rows, out))
    }

    fn begin(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            if let Some(header) = &self.header {
                self.format.encode_rows(&header.schema, &header.values, &[0], out);
            }
            self.encoder.begin(out);
        }
    }

    /// Replaces the content of `out` with the file's next bytes.
    pub fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        out.clear();
        self.begin(out);
        self.encoder.encode(&self.format.style.columns(&self.schema, &project(columns, &self.stored), rows), rows, out);
        self.compressor.iter_mut().for_each(|compressor| compressor.compress(out, false));
    }

    /// Replaces [lines](Self::lines) with the file's next bytes. These are the same as [`Self::encode`] would give.
    pub fn append(&mut self, lines: &mut Vec<u8>) {
        let mut beginning = Vec::new();
        self.begin(&mut beginning);
        lines.splice(..0, beginning);
        self.compressor.iter_mut().for_each(|compressor| compressor.compress(lines, false));
    }

    /// Writes the rest of the file.
    pub fn finish(mut self, trailer: Option<&Summary>, file: &mut (dyn Write + Send)) -> io::Result<()> {
        let mut bytes = Vec::new();
        if let Some(trailer) = trailer.filter(|_| !self.format.encloses()) {
            self.format.encode_rows(&trailer.schema, &trailer.values, &[0], &mut bytes);
        }
        self.encoder.finish(&mut bytes);
        let mut file = Compressing { compressor: self.compressor, file };
        file.pass_on(bytes, false)?;
        self.encoder.write_kept(&mut file)?;
        file.pass_on(Vec::new(), true)
    }
}

struct Compressing<'a> {
    compressor: Option<Compressor>,
    file: &'a mut (dyn Write + Send),
}

impl Compressing<'_> {
    fn pass_on(&mut self, mut bytes: Vec<u8>, is_last: bool) -> io::Result<()> {
        self.compressor.iter_mut().for_each(|compressor| compressor.compress(&mut bytes, is_last));
        self.file.write_all(&bytes)
    }
}

impl Write for Compressing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pass_on(bytes.to_vec(), false).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
