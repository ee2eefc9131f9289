//! From records and fields to typed columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::StringViewBuilder;
use jiff::tz::TimeZone;

use super::CsvOptions;
use super::header::{Layout, other_delimiter};
use super::scan::{Record, Scanner, Span};
use crate::decoded::{Decoder, RawRecord};
use crate::value::{excerpt, parse_column};
use crate::{BATCH_ROWS, Decoded, Field, MAX_RECORD_BYTES, Malformed, RawRecords, Schema, Type};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Bounds a batch of very short records under a very wide header.
const MAX_BATCH_FIELDS: usize = 1 << 19;

pub(crate) struct CsvDecoder {
    options: CsvOptions,
    schema: Schema,
    zone: TimeZone,
    /// Known once the header has been read.
    layout: Option<Layout>,
    next_line: u64,
    next_record: u64,
    /// The fields of the batch in hand, `layout.width` for each record.
    spans: Vec<Span>,
}

/// The first fault of each malformed row.
type Faults = BTreeMap<usize, String>;

impl Decoder for CsvDecoder {
    fn decode(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<Decoded>, String> {
        let start = if self.next_line == 1 { text_start(input)? } else { 0 };
        let mut scanner = Scanner::new(input, start, self.options.delimiter, is_last);
        let (records, mut faults) = self.split(&mut scanner, input)?;
        let used = if self.next_line == 1 { 0 } else { scanner.position };
        if records.is_empty() {
            input.drain(..used);
            // Twice the limit leaves room to find that a quote never closes, which costs its line alone.
            return if input.len() > 2 * MAX_RECORD_BYTES { Err(self.too_long()) } else { Ok(None) };
        }
        let rest = input.split_off(used);
        let bytes = std::mem::replace(input, rest);
        let columns = self.columns(&bytes, &mut faults);
        let raw = RawRecords { bytes, records, first_record: self.next_record };
        self.next_record += raw.rows() as u64;
        let malformed = faults.into_iter().map(|(row, detail)| Malformed { row, detail }).collect();
        Ok(Some(Decoded { columns, malformed, raw }))
    }
}

/// Where the text starts, unless the first bytes show that this is not UTF-8 text at all.
fn text_start(input: &[u8]) -> Result<usize, String> {
    match input {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, ..] => {
            Err("its encoding is UTF-16; save it as UTF-8".into())
        }
        [0x1f, 0x8b, ..] => {
            Err("it holds gzip data, which only a file named *.gz may, or a body with `Content-Encoding: gzip`".into())
        }
        _ if input.starts_with(BYTE_ORDER_MARK) => Ok(BYTE_ORDER_MARK.len()),
        _ => Ok(0),
    }
}

impl CsvDecoder {
    pub(crate) fn new(options: CsvOptions, schema: Schema, zone: TimeZone) -> Self {
        let layout = (!options.header).then(|| Layout::in_schema_order(&schema));
        Self { options, schema, zone, layout, next_line: 1, next_record: 1, spans: Vec::new() }
    }

    fn too_long(&self) -> String {
        format!("line {} starts a record past the limit of {} MiB", self.next_line, MAX_RECORD_BYTES >> 20)
    }

    fn split(&mut self, scanner: &mut Scanner, input: &[u8]) -> Result<(Vec<RawRecord>, Faults), String> {
        let (mut records, mut faults) = (Vec::new(), Faults::new());
        self.spans.clear();
        while records.len() < BATCH_ROWS && self.spans.len() < MAX_BATCH_FIELDS {
            let first = self.spans.len();
            let Some(record) = scanner.next(&mut self.spans) else { break };
            if record.end - record.start > MAX_RECORD_BYTES {
                return Err(self.too_long());
            }
            let line = self.next_line;
            self.next_line += record.lines;
            let fields = &self.spans[first..];
            if record.fault.is_none() && fields.iter().all(|span| input[span.range()].trim_ascii().is_empty()) {
                self.spans.truncate(first);
                continue;
            }
            let Some(width) = self.layout.as_ref().map(|layout| layout.width) else {
                self.layout = Some(self.header(&record, input)?);
                self.spans.clear();
                continue;
            };
            if fields.len() != width {
                faults.insert(records.len(), self.misfit(&record, fields.len(), width, input));
                self.spans.truncate(first);
                self.spans.resize(first + width, Span::default());
            }
            records.push(RawRecord { span: record.start as u32..record.end as u32, line });
        }
        Ok((records, faults))
    }

    fn header(&self, record: &Record, input: &[u8]) -> Result<Layout, String> {
        let name = |span: &Span| String::from_utf8_lossy(&input[span.range()]).replace("\"\"", "\"");
        let names: Vec<String> = self.spans.iter().map(name).collect();
        let line = String::from_utf8_lossy(&input[record.start..record.end]);
        Layout::from_header(&self.schema, &names, &line, self.options.delimiter)
    }

    #[cold]
    fn misfit(&self, record: &Record, fields: usize, width: usize, input: &[u8]) -> String {
        let fault = record.fault.map_or_else(|| format!("expected {width} fields, found {fields}"), str::to_owned);
        let line = String::from_utf8_lossy(&input[record.start..record.end]);
        match other_delimiter(&line, self.options.delimiter, |parts| width > 1 && parts.len() == width) {
            Some(cause) => format!("{fault}: {cause}"),
            None => fault,
        }
    }

    fn columns(&self, bytes: &[u8], faults: &mut Faults) -> Vec<ArrayRef> {
        let Layout { width, columns } = self.layout.as_ref().expect("records come after the header");
        let text = simdutf8::basic::from_utf8(bytes).ok();
        let column = |(field, column): (&Field, &usize)| {
            let spans = self.spans.chunks_exact(*width).map(|record| record[*column]);
            let mut fault = |row: usize, what: &str| {
                faults.entry(row).or_insert_with(|| format!("{}: {what}", field.name));
            };
            let array = if field.ty == Type::Text {
                text_column(spans, bytes, text, &mut fault)
            } else {
                parse_column(field.ty, &self.zone, spans.map(|span| &bytes[span.range()]), &mut fault)
            };
            if let Some(nulls) = array.nulls().filter(|_| field.not_null) {
                (!nulls.inner()).set_indices().for_each(|row| fault(row, "empty, but declared `not null`"));
            }
            array
        };
        self.schema.fields.iter().zip(columns).map(column).collect()
    }
}

/// `text` is all of `bytes`, where they are valid UTF-8 throughout.
fn text_column(
    spans: impl ExactSizeIterator<Item = Span>,
    bytes: &[u8],
    text: Option<&str>,
    fault: &mut dyn FnMut(usize, &str),
) -> ArrayRef {
    let mut builder = StringViewBuilder::with_capacity(spans.len());
    for (row, span) in spans.enumerate() {
        match text.map_or_else(|| str::from_utf8(&bytes[span.range()]).ok(), |text| text.get(span.range())) {
            Some("") => builder.append_null(),
            Some(value) if span.is_escaped() => builder.append_value(value.replace("\"\"", "\"")),
            Some(value) => builder.append_value(value),
            None => {
                let shown = excerpt(&String::from_utf8_lossy(&bytes[span.range()]));
                fault(row, &format!("`{shown}` is not UTF-8; save the file in that encoding"));
                builder.append_null();
            }
        }
    }
    Arc::new(builder.finish())
}
