//! Cuts delimited input into batches of records, and parses their fields into columns.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use arrow_array::{ArrayRef, new_null_array};

use super::CsvOptions;
use super::error::{HeaderError, QuoteError};
use super::header::{ColumnMap, HeaderLine, other_delimiter};
use super::scan::{Record, Scanner, Span};
use super::titles::HeaderSearch;
use crate::input::columns::{ColumnParser, TextBuffer};
use crate::input::config::{RecordType, Role};
use crate::input::decoder::{BatchState, Decoder};
use crate::input::editing::FieldEditError;
use crate::input::error::too_long;
use crate::input::lines::text_start;
use crate::input::margins::MarginLine;
use crate::input::raw::RawRecord;
use crate::input::row_errors::RowErrors;
use crate::{BATCH_ROWS, DecodingConfig, Field, InputError, MAX_RECORD_BYTES, RawRecords, Type};

/// Limits the memory of a batch whose fields are very short.
const MAX_BATCH_FIELDS: usize = 1 << 19;

pub(crate) struct CsvDecoder<'a> {
    options: &'a CsvOptions,
    config: &'a DecodingConfig,
    lines_to_skip: usize,
    /// Whether the source's `header` record is still to come. It stands before the line of column names.
    awaits_header_record: bool,
    awaits_names: bool,
    /// Set if title lines may stand above the line of column names.
    header_search: Option<HeaderSearch<'a>>,
    names: Vec<u8>,
    /// Whether the header line has a space after each delimiter, and the app does not set `trim`. A space at the start
    /// of a text may then be padding or data.
    is_padding_in_doubt: bool,
    /// One for each record type. If a type finds its fields by name, it is `None` until the header line has been read.
    column_maps: Vec<Option<ColumnMap>>,
    next_line: u64,
    /// The fields of the last batch.
    spans: Vec<Span>,
    /// The records of the last batch that cannot be split into fields, by their offsets.
    quote_errors: BTreeMap<usize, QuoteError>,
}

/// The fields of [`CsvDecoder`] that parsing a batch needs.
struct ExportedBatch {
    is_padding_in_doubt: bool,
    column_maps: Vec<Option<ColumnMap>>,
    spans: Vec<Span>,
    quote_errors: BTreeMap<usize, QuoteError>,
}

impl Decoder for CsvDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, InputError> {
        let start = if self.next_line == 1 { text_start(input)? } else { 0 };
        let mut scanner = Scanner::new(input, start, &self.options.dialect, is_last);
        let records = self.split(&mut scanner, input)?;
        let used = if self.next_line == 1 { 0 } else { scanner.position };
        match RawRecords::cut(input, used, records) {
            Some(raw) => Ok(Some(RawRecords { preamble: self.names.clone(), ..raw })),
            // Twice the limit leaves room to find out that a quote never closes. Only that line is then rejected.
            None if input.len() > 2 * MAX_RECORD_BYTES => Err(too_long("line", self.next_line)),
            None => match self.header_search.as_ref().filter(|_| is_last && self.awaits_names) {
                Some(search) if !search.titles.is_empty() => Err(search.failure().into()),
                _ => Ok(None),
            },
        }
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let RecordType { role, schema, .. } = &self.config.record_types[record_type];
        let none = |field: &Field| new_null_array(&field.ty.arrow(), rows.len());
        let Some(column_map) = &self.column_maps[record_type] else { return schema.fields.iter().map(none).collect() };
        let most =
            if self.options.extra_columns || *role == Role::Discriminator { usize::MAX } else { column_map.width };
        let fields_of = |(at, row): (usize, &usize)| match raw.records[*row].index.clone() {
            index if (column_map.least..=most).contains(&index.len()) => {
                &self.spans[index.start as usize..index.end as usize]
            }
            index => {
                errors.add(
                    at,
                    self.describe_wrong_width(raw, raw.span(*row), index.len(), column_map.least..=column_map.width),
                );
                &[]
            }
        };
        // The spans go into the order in which they are read, which saves a cache miss for each value.
        let wanted = Vec::from_iter(column_map.columns.iter().flatten().copied());
        let mut spans = Vec::from_iter(wanted.iter().map(|_| Vec::with_capacity(rows.len())));
        for record in rows.iter().enumerate().map(fields_of) {
            for (spans, column) in spans.iter_mut().zip(&wanted) {
                spans.push(record.get(*column).copied().unwrap_or_default());
            }
        }
        let text = simdutf8::basic::from_utf8(&raw.bytes).ok();
        let mut spans = spans.into_iter();
        let column = |(field, column): (&Field, &Option<usize>)| match column.and_then(|_| spans.next()) {
            None => none(field),
            Some(spans) => self.column(field, spans.iter().copied(), &raw.bytes, text, errors),
        };
        schema.fields.iter().zip(&column_map.columns).map(column).collect()
    }

    fn with_field(
        &self,
        raw: &RawRecords,
        record_type: usize,
        field: usize,
        value: &str,
    ) -> Result<Vec<u8>, FieldEditError> {
        let index = &raw.records[0].index;
        let spans = &self.spans[index.start as usize..index.end as usize];
        let span = self.column_of(record_type, field).and_then(|column| spans.get(column));
        let why = || self.quote_errors.get(&0).map_or("the record lacks its column".to_owned(), QuoteError::to_string);
        self.options.dialect.with_value(&raw.bytes, span.ok_or_else(|| FieldEditError::NotFound(why()))?.range(), value)
    }

    fn export_batch(&mut self) -> Option<BatchState> {
        let room = Vec::with_capacity(self.spans.capacity());
        Some(Box::new(ExportedBatch {
            is_padding_in_doubt: self.is_padding_in_doubt,
            column_maps: self.column_maps.clone(),
            spans: std::mem::replace(&mut self.spans, room),
            quote_errors: std::mem::take(&mut self.quote_errors),
        }))
    }

    fn import_batch(&mut self, state: BatchState) {
        let batch: ExportedBatch = *state.downcast().expect("a decoder of the same format has exported it");
        self.is_padding_in_doubt = batch.is_padding_in_doubt;
        self.column_maps = batch.column_maps;
        self.spans = batch.spans;
        self.quote_errors = batch.quote_errors;
    }

    fn titles(&self) -> &[MarginLine] {
        self.header_search.as_ref().map_or(&[], |search| &search.titles)
    }

    fn has_quotes(&self) -> bool {
        self.options.dialect.quote.is_some()
    }

    fn load_batch(&mut self, raw: &mut RawRecords) -> Result<(), InputError> {
        if self.awaits_names {
            self.header_search = None;
            let names = Scanner::new(&raw.preamble, 0, &self.options.dialect, true).next(&mut self.spans);
            self.read_names(&names.ok_or(HeaderError::NotStored)?, 0, 1, &raw.preamble)?;
        }
        for record in &mut raw.records {
            let first = self.spans.len();
            let bytes = &raw.bytes[record.span.start as usize..record.span.end as usize];
            let mut fields = Vec::new();
            let error = match Scanner::new(bytes, 0, &self.options.dialect, true).next(&mut fields) {
                Some(found) if found.end == bytes.len() => found.error,
                _ => Some(QuoteError::NotOneRecord),
            };
            self.spans.extend(fields.iter().filter(|_| error.is_none()).map(|span| span.moved(record.span.start)));
            self.quote_errors.extend(error.map(|error| (record.span.start as usize, error)));
            record.index = first as u32..self.spans.len() as u32;
        }
        Ok(())
    }
}

impl<'a> CsvDecoder<'a> {
    pub(crate) fn new(options: &'a CsvOptions, config: &'a DecodingConfig) -> Self {
        let column_map = |RecordType { schema, role, .. }: &RecordType| {
            (!options.goes_by_names(&schema.fields, *role)).then(|| ColumnMap::without_header(schema))
        };
        Self {
            options,
            config,
            lines_to_skip: options.lines.skip_lines,
            awaits_header_record: config.header().is_some(),
            awaits_names: options.header,
            header_search: options.lines.finds_header.then(|| HeaderSearch::new(config)).flatten(),
            names: Vec::new(),
            is_padding_in_doubt: false,
            column_maps: config.record_types.iter().map(column_map).collect(),
            next_line: 1,
            spans: Vec::new(),
            quote_errors: BTreeMap::new(),
        }
    }

    fn split(&mut self, scanner: &mut Scanner, input: &[u8]) -> Result<Vec<RawRecord>, InputError> {
        let mut records = Vec::new();
        self.spans.clear();
        self.quote_errors.clear();
        while records.len() < BATCH_ROWS && self.spans.len() < MAX_BATCH_FIELDS {
            if self.lines_to_skip > 0 || self.options.lines.is_comment(&input[scanner.position..]) {
                let Some(()) = scanner.skip_line() else { break };
                self.lines_to_skip = self.lines_to_skip.saturating_sub(1);
                self.next_line += 1;
                continue;
            }
            let first = self.spans.len();
            let line = self.next_line;
            let Some(record) = scanner.next(&mut self.spans) else { break };
            if record.end - record.start > MAX_RECORD_BYTES {
                return Err(too_long("line", line));
            }
            self.next_line += record.lines;
            if record.is_empty(&self.spans[first..], input) {
                self.spans.truncate(first);
            } else if self.awaits_names && !std::mem::take(&mut self.awaits_header_record) {
                self.read_names(&record, first, line, input)?;
                self.lines_to_skip = if self.awaits_names { 0 } else { self.options.skip_after_header };
            } else {
                if let Some(error) = record.error {
                    self.quote_errors.insert(record.start, error);
                }
                records.push(RawRecord {
                    index: first as u32..self.spans.len() as u32,
                    ..RawRecord::new(record.start..record.end, line)
                });
            }
        }
        Ok(records)
    }

    /// Reads the header line, whose fields are the spans from `first` on, and removes those spans. In a search
    /// for the header, the line may turn out to be a title.
    fn read_names(&mut self, record: &Record, first: usize, line: u64, input: &[u8]) -> Result<(), InputError> {
        let dialect = &self.options.dialect;
        let name = |span: Span| {
            let mut name = Vec::new();
            if span.is_escaped() {
                dialect.unescape(&input[span.range()], &mut name)
            } else {
                name.extend(&input[span.range()])
            }
            String::from_utf8_lossy(&name).into_owned()
        };
        let header =
            HeaderLine { names: self.spans.drain(first..).map(name).collect(), text: &input[record.start..], line };
        if let Some(search) = &mut self.header_search
            && !search.is_header(&header, &input[record.start..record.end], &dialect.delimiter)?
        {
            return Ok(());
        }
        let is_padded = header.names.len() > 1 && header.names[1..].iter().all(|name| name.starts_with(' '));
        self.is_padding_in_doubt = is_padded && !self.options.states_trim;
        for (record_type, column_map) in
            self.config.record_types.iter().zip(&mut self.column_maps).filter(|(_, column_map)| column_map.is_none())
        {
            let found = ColumnMap::from_header(&record_type.schema, &header, &dialect.delimiter)?;
            // A trailer has its type in the same column as the records, but it may have fewer columns.
            *column_map =
                Some(if record_type.role == Role::Discriminator { ColumnMap { least: 1, ..found } } else { found });
        }
        self.awaits_names = false;
        self.names = input[record.start..record.end].to_vec();
        Ok(())
    }

    /// The column that has this field of this record type, if the file has one.
    pub(crate) fn column_of(&self, record_type: usize, field: usize) -> Option<usize> {
        self.column_maps[record_type].as_ref()?.columns[field]
    }

    /// Appends one value of a record of the last batch, and returns whether it has quotes. A value past the end of the
    /// record is empty.
    pub(crate) fn value(&self, raw: &RawRecords, row: usize, column: usize, out: &mut Vec<u8>) -> bool {
        let record = &raw.records[row];
        let spans = &self.spans[record.index.start as usize..record.index.end as usize];
        let Some(span) = spans.get(column) else { return false };
        self.options.dialect.unescape(&raw.bytes[span.range()], out);
        raw.bytes[record.span.start as usize..span.range().start].ends_with(b"\"")
    }

    /// `text` is the same as `bytes`, if all of them are valid UTF-8.
    fn column(
        &self,
        field: &Field,
        spans: impl ExactSizeIterator<Item = Span> + Clone,
        bytes: &[u8],
        text: Option<&str>,
        errors: &mut RowErrors,
    ) -> ArrayRef {
        let parser = ColumnParser { value_options: &self.options.value_options, local: &self.config.local };
        let dialect = &self.options.dialect;
        let content = |span: Span| if dialect.trim { bytes[span.range()].trim_ascii() } else { &bytes[span.range()] };
        if self.is_padding_in_doubt && field.ty == Type::Text {
            for (at, _) in spans.clone().enumerate().filter(|(_, span)| bytes[span.range()].starts_with(b" ")) {
                let help = "set `trim: true` in the format if that is padding, or else `trim: false`";
                errors.add_for_field(
                    at,
                    field,
                    format!("the value starts with a space, like the names in the header; {help}"),
                );
            }
        }
        // A list or a struct is JSON, which has quotes of its own.
        let may_have_escapes = field.ty == Type::Text || field.ty.is_nested();
        if !may_have_escapes || !spans.clone().any(Span::is_escaped) {
            return parser.column_in(field, spans.map(content), text, errors);
        }
        let mut texts = TextBuffer::default();
        for span in spans {
            match content(span) {
                marker if parser.is_null(field, marker) => {}
                escaped if span.is_escaped() => dialect.unescape(escaped, &mut texts.bytes),
                plain => texts.bytes.extend_from_slice(plain),
            }
            texts.end();
        }
        parser.column_without_null_if(field, &texts, errors)
    }

    #[cold]
    fn describe_wrong_width(
        &self,
        raw: &RawRecords,
        span: Range<usize>,
        found: usize,
        expected: RangeInclusive<usize>,
    ) -> String {
        let least = *expected.start();
        let width = *expected.end();
        let range = if least == width { width.to_string() } else { format!("{least} to {width}") };
        let error = self
            .quote_errors
            .get(&span.start)
            .map_or_else(|| format!("expected {range} fields, found {found}"), QuoteError::to_string);
        let line = String::from_utf8_lossy(&raw.bytes[span]);
        match other_delimiter(&line, &self.options.dialect.delimiter, |parts| {
            parts.len() > 1 && expected.contains(&parts.len())
        }) {
            Some(hint) => format!("{error}: {hint}"),
            None if found > width && !self.options.header && !self.options.extra_columns => {
                format!("{error}; to allow more, set `extra_columns: true` in the format")
            }
            None => error,
        }
    }
}
