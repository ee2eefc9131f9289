//! Arrow IPC and Parquet output.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch, StringArray, UInt32Array};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{DataType, Field, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;

use super::Encoder;
use crate::{Compression, Schema, Type};

/// Parquet keeps a row group in memory until it is whole.
const ROW_GROUP_BYTES: usize = 64 << 20;
pub(super) const WRITABLE: &str = "every type can be written, and memory takes any write";

/// With the plain kinds of text and bytes, which every reader knows.
pub(super) fn portable(schema: &Schema) -> SchemaRef {
    let ty = |ty: Type| match ty {
        Type::Text => DataType::Utf8,
        Type::Bytes => DataType::Binary,
        other => other.arrow(),
    };
    Arc::new(arrow_schema::Schema::new(Vec::from_iter(
        schema.fields.iter().map(|field| Field::new(&field.name, ty(field.ty), true)),
    )))
}

/// In parts, since one plain column holds only 2 GiB.
pub(super) fn tables<'a>(
    schema: &'a SchemaRef,
    columns: &'a [ArrayRef],
    rows: &'a [usize],
) -> impl Iterator<Item = RecordBatch> {
    let bytes = |column: &ArrayRef| match (column.as_string_view_opt(), column.as_binary_view_opt()) {
        (Some(texts), _) => texts.total_buffer_bytes_used(),
        (_, bytes) => bytes.map_or(0, |bytes| bytes.total_buffer_bytes_used()),
    };
    let is_huge = columns.iter().any(|column| bytes(column) > 1 << 30);
    rows.chunks(if is_huge { 1 } else { rows.len().max(1) }).map(|rows| {
        let positions = UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32));
        let taken = |column: &ArrayRef| -> ArrayRef {
            let column = arrow_select::take::take(column, &positions, None).expect("the rows are the column's");
            match (column.as_string_view_opt(), column.as_binary_view_opt()) {
                (Some(texts), _) => Arc::new(StringArray::from_iter(texts)),
                (_, Some(bytes)) => Arc::new(BinaryArray::from_iter(bytes)),
                _ => column,
            }
        };
        RecordBatch::try_new(schema.clone(), columns.iter().map(taken).collect()).expect("the columns are the schema's")
    })
}

pub(super) struct ArrowEncoder(FileWriter<Vec<u8>>, SchemaRef);

impl ArrowEncoder {
    pub(super) fn new(schema: &Schema) -> Self {
        let schema = portable(schema);
        Self(FileWriter::try_new(Vec::new(), &schema).expect(WRITABLE), schema)
    }
}

impl Encoder for ArrowEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        tables(&self.1, columns, rows).for_each(|table| self.0.write(&table).expect(WRITABLE));
        out.append(self.0.get_mut());
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        self.0.finish().expect(WRITABLE);
        out.append(self.0.get_mut());
    }
}

pub(super) struct ParquetEncoder(ArrowWriter<Vec<u8>>, SchemaRef);

impl ParquetEncoder {
    pub(super) fn new(schema: &Schema, compression: Option<Compression>) -> Self {
        let codec = match compression {
            None => Codec::SNAPPY,
            Some(Compression::None) => Codec::UNCOMPRESSED,
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Zstd) => Codec::ZSTD(Default::default()),
        };
        let properties =
            WriterProperties::builder().set_compression(codec).set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        let schema = portable(schema);
        Self(ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build())).expect(WRITABLE), schema)
    }
}

impl Encoder for ParquetEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        tables(&self.1, columns, rows).for_each(|table| self.0.write(&table).expect(WRITABLE));
        out.append(self.0.inner_mut());
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        self.0.finish().expect(WRITABLE);
        out.append(self.0.inner_mut());
    }
}
