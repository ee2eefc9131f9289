//! Turns rows into Arrow tables, for the formats that store columns.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch, StringArray, UInt32Array};
use arrow_schema::{DataType, Field, SchemaRef};

use crate::{Schema, Type};

pub(crate) const WRITABLE: &str = "every type can be written, and writing to memory cannot fail";

/// The schema with Arrow's plain types for text and bytes. Not every reader supports the view types.
pub(crate) fn portable(schema: &Schema) -> SchemaRef {
    let ty = |ty: Type| match ty {
        Type::Text => DataType::Utf8,
        Type::Bytes => DataType::Binary,
        other => other.arrow(),
    };
    Arc::new(arrow_schema::Schema::new(Vec::from_iter(
        schema.fields.iter().map(|field| Field::new(&field.name, ty(field.ty), true)),
    )))
}

/// The rows as tables of a [`portable`] schema. There may be several, because a plain column holds at most 2 GiB.
pub(crate) fn tables<'a>(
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
            let column = arrow_select::take::take(column, &positions, None).expect("the rows are within the column");
            match (column.as_string_view_opt(), column.as_binary_view_opt()) {
                (Some(texts), _) => Arc::new(StringArray::from_iter(texts)),
                (_, Some(bytes)) => Arc::new(BinaryArray::from_iter(bytes)),
                _ => column,
            }
        };
        RecordBatch::try_new(schema.clone(), columns.iter().map(taken).collect()).expect("the columns match the schema")
    })
}
