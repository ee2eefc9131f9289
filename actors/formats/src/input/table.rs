//! Prints the values of an Arrow table, for the formats that store columns and have no bytes for a record.

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType};

/// Calls `each` with the text of each of these rows. NULL is the empty text.
pub(crate) fn print_rows(
    column: &ArrayRef,
    rows: impl Iterator<Item = usize>,
    mut each: impl FnMut(Result<&str, ArrowError>),
) -> Result<(), ArrowError> {
    // A timestamp with a zone is an instant. Printing it in UTC loses nothing, and needs no time zone database.
    let column = match column.data_type() {
        DataType::Timestamp(unit, Some(_)) => arrow_array::make_array(
            column.to_data().into_builder().data_type(DataType::Timestamp(*unit, Some("+00:00".into()))).build()?,
        ),
        _ => column.clone(),
    };
    let options = FormatOptions::new().with_display_error(false);
    let mut text = String::new();
    let formatter = ArrayFormatter::try_new(&column, &options)?;
    for row in rows {
        text.clear();
        each(formatter.value(row).write(&mut text).map(|()| text.as_str()));
    }
    Ok(())
}

/// The row as a JSON object. A reject stores this in place of the record's bytes.
pub(super) fn row_as_json(table: &RecordBatch, row: usize) -> Vec<u8> {
    let mut object = serde_json::Map::new();
    for (field, column) in table.schema_ref().fields().iter().zip(table.columns()) {
        let mut value = None;
        let _ = print_rows(column, [row].into_iter(), |text| {
            value = Some(text.map_or_else(|error| error.to_string(), str::to_owned))
        });
        object.insert(field.name().clone(), value.filter(|text| !text.is_empty()).into());
    }
    serde_json::Value::Object(object).to_string().into_bytes()
}
