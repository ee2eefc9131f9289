//! Arrow IPC input, as a stream or as a file.

mod messages;
mod sizes;
#[cfg(test)]
mod tests;
mod views;

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType};

use crate::input::columns::{ColumnParser, RowErrors, TextBuffer, ValueOptions, check_not_null};
use crate::input::config::Role;
use crate::input::decoded::{Decoder, RawRecord, too_long};
use crate::{BATCH_ROWS, Feed, Field, MAX_RECORD_BYTES, RawRecords, Type};
use messages::{Expansion, Messages, damaged};

/// A batch ends with the row that takes it past this, once it is expanded.
const MAX_BATCH_BYTES: usize = 4 << 20;

pub(crate) struct ArrowDecoder<'a> {
    config: &'a Feed,
    messages: Messages,
    /// Of the rows so far.
    expansion: Expansion,
    /// What is left of the last batch of the file.
    rest: Option<RecordBatch>,
    count: u64,
}

fn position_of<'n>(field: &Field, mut names: impl Iterator<Item = &'n String> + Clone) -> Option<usize> {
    let wanted = field.column_name();
    names.clone().position(|name| name == wanted).or_else(|| names.position(|name| name.eq_ignore_ascii_case(wanted)))
}

fn column_of<'t>(table: &'t RecordBatch, field: &Field) -> Option<&'t ArrayRef> {
    position_of(field, table.schema_ref().fields().iter().map(|known| known.name())).map(|at| table.column(at))
}

/// Appends the text of each of these rows, or nothing for NULL.
fn print_rows(
    column: &ArrayRef,
    rows: impl Iterator<Item = usize>,
    mut each: impl FnMut(Result<&str, ArrowError>),
) -> Result<(), ArrowError> {
    // A timestamp with a zone is an instant, so UTC does for all, and needs no database of zones.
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

/// What stands for a record's bytes among the rejects.
pub(crate) fn row_as_json(table: &RecordBatch, row: usize) -> Vec<u8> {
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

impl<'a> ArrowDecoder<'a> {
    pub(crate) fn new(config: &'a Feed) -> Self {
        Self { config, messages: Messages::default(), expansion: Expansion::default(), rest: None, count: 0 }
    }

    fn next_table(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RecordBatch>, String> {
        let Some(table) = self.messages.next(input, is_last)? else { return Ok(None) };
        let record_types = self.config.record_types.iter().filter(|record_type| record_type.role == Role::Data);
        let mut needed =
            record_types.flat_map(|record_type| &record_type.schema.fields).filter(|field| !field.input.is_optional);
        if let Some(field) = needed.find(|field| column_of(&table, field).is_none()) {
            return Err(format!("it has no column `{}`", field.column_name()));
        }
        // It follows every offset, also those that the library has not checked.
        catch_unwind(AssertUnwindSafe(|| self.count_rows(&table))).map_err(|_| damaged("a batch is damaged"))??;
        Ok(Some(table))
    }

    fn count_rows(&mut self, table: &RecordBatch) -> Result<(), String> {
        for (size, number) in (0..table.num_rows()).map(sizes::of_rows(table)).zip(self.count + 1..) {
            if size > MAX_RECORD_BYTES {
                return Err(too_long("row", number));
            }
            self.expansion.add(size, self.messages.read)?;
        }
        Ok(())
    }
}

/// How many of its rows make a batch, and their bytes.
fn first_batch(table: &RecordBatch) -> (usize, usize) {
    // Each reject has the names of the columns.
    let names: usize = table.schema_ref().fields().iter().map(|field| field.name().len()).sum();
    let size = sizes::of_rows(table);
    let mut rows = 0;
    let mut bytes = 0;
    while rows < table.num_rows().min(BATCH_ROWS) && bytes + rows * names < MAX_BATCH_BYTES {
        bytes += size(rows);
        rows += 1;
    }
    (rows, bytes)
}

impl Decoder for ArrowDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        let Some(table) = self.rest.take().map_or_else(|| self.next_table(input, is_last), |rest| Ok(Some(rest)))?
        else {
            return Ok(None);
        };
        let (rows, table_bytes) = first_batch(&table);
        self.rest = (rows < table.num_rows()).then(|| table.slice(rows, table.num_rows() - rows));
        let records = (0..rows as u32)
            .map(|row| RawRecord { span: 0..0, line: self.count + u64::from(row) + 1, index: row..row })
            .collect();
        self.count += rows as u64;
        Ok(Some(RawRecords { records, table: Some(table.slice(0, rows)), table_bytes, ..RawRecords::default() }))
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let fields = &self.config.record_types[record_type].schema.fields;
        let parser = ColumnParser { value_options: &ValueOptions::default(), local: &self.config.local };
        let Some(table) = &raw.table else {
            // Rejects that are replayed. Those of one batch have the same columns.
            let first =
                rows.first().and_then(|row| serde_json::from_slice::<serde_json::Map<_, _>>(raw.slice(*row)).ok());
            let known = Vec::from_iter(first.iter().flatten().map(|(name, _)| name));
            let names = fields.iter().map(|field| {
                vec![position_of(field, known.iter().copied()).map_or(&field.name, |at| known[at]).clone()]
            });
            return crate::json::columns(fields, names, parser, rows.iter().map(|row| raw.slice(*row)), errors);
        };
        let column = |field: &Field| {
            let Some(column) = column_of(table, field) else { return new_null_array(&field.ty.arrow(), rows.len()) };
            let is_as_it_is = field.ty == Type::Int && field.input.null_if.is_empty() && rows.len() == table.num_rows();
            if is_as_it_is && column.as_primitive_opt::<Int64Type>().is_some() {
                check_not_null(field, column, errors);
                return column.clone();
            }
            // By way of text, every type meets the same checks as in any other file.
            let mut texts = TextBuffer::default();
            let mut at = 0;
            let printed = print_rows(column, rows.iter().map(|row| raw.records[*row].index.start as usize), |text| {
                text.map_or_else(
                    |error| errors.add_for_field(at, field, &error.to_string()),
                    |text| texts.bytes.extend_from_slice(text.as_bytes()),
                );
                texts.end();
                at += 1;
            });
            if let Err(error) = printed {
                (0..rows.len()).for_each(|at| errors.add_for_field(at, field, &error.to_string()));
                return new_null_array(&field.ty.arrow(), rows.len());
            }
            parser.column_of(field, &texts, errors)
        };
        fields.iter().map(column).collect()
    }
}
