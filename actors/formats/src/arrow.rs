//! Arrow IPC input, as a stream or as a file.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_buffer::Buffer;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::{ArrowError, DataType};

use crate::cells::{Cells, Faults, Rules, Texts, refuse_nulls};
use crate::decoded::{Decoder, RawRecord};
use crate::feed::Role;
use crate::{BATCH_ROWS, Feed, Field, RawRecords, Type};

/// For one message of the file, also once it is unpacked.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const FILE_MAGIC: &[u8] = b"ARROW1";
/// Of that word and the padding behind it.
const MAX_OPENING_BYTES: usize = 64;

pub(crate) struct ArrowDecoder<'a> {
    feed: &'a Feed,
    messages: StreamDecoder,
    /// What is left of the last batch of the file.
    rest: Option<RecordBatch>,
    count: u64,
    has_begun: bool,
    has_ended: bool,
}

fn damaged(why: impl std::fmt::Display) -> String {
    format!("it is cut short, or is no Arrow IPC data: {why}")
}

/// The length of the message at the front, once all of it is there. The stream's end has the length 0.
fn message_length(input: &[u8]) -> Result<Option<usize>, String> {
    let (start, too_large) = (if input.starts_with(&[0xff; 4]) { 8 } else { 4 }, || {
        format!("it has a batch past the limit of {} MiB, or is no Arrow IPC data", MAX_MESSAGE_BYTES >> 20)
    });
    let bounded =
        |length: i64| usize::try_from(length).ok().filter(|length| *length <= MAX_MESSAGE_BYTES).ok_or_else(too_large);
    let Some(length) = input.get(start - 4..).and_then(<[u8]>::first_chunk) else { return Ok(None) };
    let body = start + bounded(i32::from_le_bytes(*length).into())?;
    let Some(metadata) = input.get(start..body) else { return Ok(None) };
    if metadata.is_empty() {
        return Ok(Some(0));
    }
    let message = arrow_ipc::root_as_message(metadata).map_err(|_| damaged("a message is damaged"))?;
    let Some(bytes) = input.get(body..body + bounded(message.bodyLength())?) else { return Ok(None) };
    if let Some(batch) = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data()) {
        let packed =
            batch.buffers().into_iter().flatten().filter(|buffer| batch.compression().is_some() && buffer.length() > 0);
        let unpacked = packed.filter_map(|buffer| {
            Some(i64::from_le_bytes(*bytes.get(usize::try_from(buffer.offset()).ok()?..)?.first_chunk()?).max(0))
        });
        bounded(unpacked.fold(0, i64::saturating_add))?;
        bounded(
            batch.nodes().into_iter().flatten().map(|node| node.length()).chain([batch.length()]).max().unwrap_or(0),
        )?;
    }
    Ok(Some(body + bytes.len()))
}

fn position_of<'n>(field: &Field, mut names: impl Iterator<Item = &'n String> + Clone) -> Option<usize> {
    let wanted = field.column_name();
    names.clone().position(|name| name == wanted).or_else(|| names.position(|name| name.eq_ignore_ascii_case(wanted)))
}

fn column_of<'t>(table: &'t RecordBatch, field: &Field) -> Option<&'t ArrayRef> {
    position_of(field, table.schema_ref().fields().iter().map(|known| known.name())).map(|at| table.column(at))
}

/// Appends the text of each of these rows, or nothing for NULL.
fn spell(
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
    let (options, mut text) = (FormatOptions::new().with_display_error(false), String::new());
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
        let _ = spell(column, [row].into_iter(), |text| {
            value = Some(text.map_or_else(|error| error.to_string(), str::to_owned))
        });
        object.insert(field.name().clone(), value.filter(|text| !text.is_empty()).into());
    }
    serde_json::Value::Object(object).to_string().into_bytes()
}

impl<'a> ArrowDecoder<'a> {
    pub(crate) fn new(feed: &'a Feed) -> Self {
        Self { feed, messages: StreamDecoder::new(), rest: None, count: 0, has_begun: false, has_ended: false }
    }

    fn next_table(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RecordBatch>, String> {
        if !self.has_begun && input.len() <= MAX_OPENING_BYTES && !is_last {
            return Ok(None);
        } else if !self.has_begun && input.starts_with(FILE_MAGIC) {
            let padding = input[FILE_MAGIC.len()..].iter().take_while(|byte| **byte == 0).count();
            input.drain(..FILE_MAGIC.len() + padding);
            self.has_begun = true;
        }
        if !self.has_begun && input.starts_with(b"PAR1") {
            return Err("it is Parquet, which is only written, not read".into());
        }
        self.has_begun |= !input.is_empty();
        while !self.has_ended {
            let length = match message_length(input)? {
                None if is_last && self.has_begun => return Err(damaged("it has no mark of its end")),
                None => return Ok(None),
                Some(length) => length,
            };
            self.has_ended = length == 0;
            let mut message = Buffer::from(&input[..length]);
            input.drain(..length);
            // The library trusts some of the lengths that a message states.
            let decoded = catch_unwind(AssertUnwindSafe(|| self.messages.decode(&mut message)))
                .map_err(|_| damaged("a batch is damaged"))?;
            if let Some(table) = decoded.map_err(damaged)?.filter(|table| table.num_rows() > 0) {
                let fields = self
                    .feed
                    .shapes
                    .iter()
                    .filter(|shape| shape.role == Role::Records)
                    .flat_map(|shape| &shape.schema.fields);
                return match fields
                    .filter(|field| !field.input.is_optional)
                    .find(|field| column_of(&table, field).is_none())
                {
                    Some(field) => Err(format!("it has no column `{}`", field.column_name())),
                    None => Ok(Some(table)),
                };
            }
        }
        if input.len() > MAX_MESSAGE_BYTES || is_last && input.len() > 8 && !input.ends_with(FILE_MAGIC) {
            return Err(damaged("it goes on after the mark of its end"));
        }
        Ok(None)
    }
}

impl Decoder for ArrowDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        let Some(table) = self.rest.take().map_or_else(|| self.next_table(input, is_last), |rest| Ok(Some(rest)))?
        else {
            return Ok(None);
        };
        let rows = table.num_rows().min(BATCH_ROWS);
        self.rest = (rows < table.num_rows()).then(|| table.slice(rows, table.num_rows() - rows));
        let records = (0..rows as u32)
            .map(|row| RawRecord { span: 0..0, line: self.count + u64::from(row) + 1, cells: row..row })
            .collect();
        self.count += rows as u64;
        Ok(Some(RawRecords { records, table: Some(table.slice(0, rows)), ..RawRecords::default() }))
    }

    fn columns(&mut self, shape: usize, raw: &RawRecords, rows: &[usize], faults: &mut Faults) -> Vec<ArrayRef> {
        let (fields, cells) =
            (&self.feed.shapes[shape].schema.fields, Cells { rules: &Rules::default(), local: &self.feed.local });
        let Some(table) = &raw.table else {
            // Rejects that are replayed. Those of one batch have the same columns.
            let first =
                rows.first().and_then(|row| serde_json::from_slice::<serde_json::Map<_, _>>(raw.slice(*row)).ok());
            let known = Vec::from_iter(first.iter().flatten().map(|(name, _)| name));
            let names = fields.iter().map(|field| {
                vec![position_of(field, known.iter().copied()).map_or(&field.name, |at| known[at]).clone()]
            });
            return crate::json::columns(fields, names, cells, rows.iter().map(|row| raw.slice(*row)), faults);
        };
        let column = |field: &Field| {
            let Some(column) = column_of(table, field) else { return new_null_array(&field.ty.arrow(), rows.len()) };
            let is_as_it_is = field.ty == Type::Int && field.input.null_if.is_empty() && rows.len() == table.num_rows();
            if is_as_it_is && column.as_primitive_opt::<Int64Type>().is_some() {
                refuse_nulls(field, column, faults);
                return column.clone();
            }
            // By way of text, every type meets the same checks as in any other file.
            let (mut texts, mut at) = (Texts::default(), 0);
            let spelled = spell(column, rows.iter().map(|row| raw.records[*row].cells.start as usize), |text| {
                text.map_or_else(
                    |error| faults.of_field(at, field, &error.to_string()),
                    |text| texts.bytes.extend_from_slice(text.as_bytes()),
                );
                texts.end();
                at += 1;
            });
            if let Err(error) = spelled {
                (0..rows.len()).for_each(|at| faults.of_field(at, field, &error.to_string()));
                return new_null_array(&field.ty.arrow(), rows.len());
            }
            cells.column_of(field, &texts, faults)
        };
        fields.iter().map(column).collect()
    }
}
