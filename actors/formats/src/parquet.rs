//! Parquet output.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;

use crate::output::columnar::{WRITABLE, portable, tables};
use crate::output::encoder::Encoder;
use crate::output::format::{Capabilities, EncodingFormat, OutputEntry};
use crate::{Compression, Schema};

/// The writer keeps a row group in memory until it is complete.
const ROW_GROUP_BYTES: usize = 64 << 20;

pub(crate) const OUTPUT: OutputEntry = OutputEntry {
    name: "parquet",
    help: "Apache Parquet files.",
    options: &[],
    read: |_| Some(Arc::new(ParquetFormat)),
};

#[derive(Debug)]
struct ParquetFormat;

impl EncodingFormat for ParquetFormat {
    fn capabilities(&self) -> Capabilities {
        Capabilities { compresses_itself: true, ..Capabilities::whole_file("parquet") }
    }

    fn encoder(&self, schema: Schema, compression: Option<Compression>) -> Box<dyn Encoder> {
        let codec = match compression {
            None => Codec::SNAPPY,
            Some(Compression::None) => Codec::UNCOMPRESSED,
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
        };
        let properties =
            WriterProperties::builder().set_compression(codec).set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        let schema = portable(&schema);
        let writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build())).expect(WRITABLE);
        Box::new(ParquetEncoder { writer, schema })
    }
}

struct ParquetEncoder {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
}

impl Encoder for ParquetEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        tables(&self.schema, columns, rows).for_each(|table| self.writer.write(&table).expect(WRITABLE));
        out.append(self.writer.inner_mut());
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        self.writer.finish().expect(WRITABLE);
        out.append(self.writer.inner_mut());
    }
}
