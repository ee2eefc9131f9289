//! Splits records into pairs, and collects the values of the schema's names.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use memchr::memmem;

use super::{NameValueOptions, is_repeated};
use crate::input::columns::{ColumnParser, TextBuffer};
use crate::input::decoder::Decoder;
use crate::input::editing::FieldEditError;
use crate::input::lines::Lines;
use crate::input::row_errors::RowErrors;
use crate::nested::ListBuilder;
use crate::value::excerpt;
use crate::{DecodingConfig, Field, InputError, RawRecords};

#[derive(Debug, thiserror::Error)]
pub(super) enum PairError {
    #[error("`{0}` is not a pair; put its value in quotes, or set `delimiter` and `separator` in the format")]
    NotAPair(String),
    #[error("a quote opens and never closes")]
    UnclosedQuote,
}

impl NameValueOptions {
    /// Calls `visit` with each name and its value. The value still has its quotes.
    pub(super) fn pairs<'r>(&self, record: &'r [u8], mut visit: impl FnMut(&[u8], &'r [u8])) -> Result<(), PairError> {
        let separator = self.separators.separator.as_bytes();
        let is_by_paragraph = self.lines.is_by_paragraph;
        let delimiter = if is_by_paragraph { b"\n" } else { self.separators.delimiter.as_bytes() };
        for (number, line) in
            record.split(|byte| b"\r\n".contains(byte)).filter(|line| !self.lines.is_comment(line)).enumerate()
        {
            let mut rest = line;
            while let Some(first) = rest.first() {
                if let Some(after) = rest.strip_prefix(delimiter).or(first.is_ascii_whitespace().then(|| &rest[1..])) {
                    rest = after;
                    continue;
                }
                let piece = &rest[..memmem::find(rest, delimiter).unwrap_or(rest.len())];
                let Some(name) = memmem::find(piece, separator).map(|end| &piece[..end]) else {
                    // RADIUS servers start each paragraph with the time.
                    if is_by_paragraph && number == 0 && line.len() < record.len() {
                        break;
                    }
                    return Err(PairError::NotAPair(excerpt(&String::from_utf8_lossy(piece))));
                };
                let mut value = piece[name.len() + separator.len()..].trim_ascii_start();
                let mut end = piece.len();
                if value.starts_with(b"\"") {
                    let start = piece.len() - value.len();
                    end = start + crate::json::string_length(&rest[start..]).ok_or(PairError::UnclosedQuote)?;
                    value = &rest[start..end];
                }
                visit(name.trim_ascii(), value.trim_ascii_end());
                rest = &rest[end..];
            }
        }
        Ok(())
    }
}

fn unquote(value: &[u8], out: &mut Vec<u8>) {
    let [b'"', content @ .., b'"'] = value else { return out.extend_from_slice(value) };
    let mut bytes = content.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => out.push(byte),
            Some(b'n') => out.push(b'\n'),
            Some(b'r') => out.push(b'\r'),
            Some(b't') => out.push(b'\t'),
            Some(escaped @ (b'"' | b'\\')) => out.push(escaped),
            Some(other) => out.extend([byte, other]),
        }
    }
}

pub(super) struct NameValueDecoder<'a> {
    options: &'a NameValueOptions,
    config: &'a DecodingConfig,
    lines: Lines<'a>,
}

impl<'a> NameValueDecoder<'a> {
    pub(super) fn new(options: &'a NameValueOptions, config: &'a DecodingConfig) -> Self {
        Self { options, config, lines: Lines::new(&options.lines) }
    }
}

impl Decoder for NameValueDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, InputError> {
        self.lines.frame(input, is_last)
    }

    fn with_field(
        &self,
        raw: &RawRecords,
        record_type: usize,
        field: usize,
        value: &str,
    ) -> Result<Vec<u8>, FieldEditError> {
        self.options.with_value(&raw.bytes, &self.config.record_types[record_type].schema.fields[field], value)
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let fields = &self.config.record_types[record_type].schema.fields;
        let mut by_name = HashMap::<Vec<u8>, Vec<usize>>::new();
        for (position, field) in fields.iter().enumerate() {
            by_name.entry(field.column_name().to_ascii_lowercase().into()).or_default().push(position);
        }
        let mut texts = Vec::from_iter(fields.iter().map(|_| TextBuffer::default()));
        let mut values = vec![None; fields.len()];
        let mut lists = Vec::from_iter(
            fields.iter().map(|field| is_repeated(field).then(|| ListBuilder::with_capacity(rows.len()))),
        );
        // How many entries each list has in the current record.
        let mut counts = vec![0; fields.len()];
        let mut lowered = Vec::new();
        for (at, row) in rows.iter().enumerate() {
            let found = self.options.pairs(raw.slice(*row), |name, value| {
                lowered.splice(.., name.iter().map(u8::to_ascii_lowercase));
                for position in by_name.get(&lowered).into_iter().flatten() {
                    let earlier = values[*position].replace(value);
                    if lists[*position].is_some() {
                        unquote(value, &mut texts[*position].bytes);
                        texts[*position].end();
                        counts[*position] += 1;
                    } else if earlier.is_some_and(|earlier| earlier != value) {
                        let field = &fields[*position];
                        let help = format!("to keep them all, give it the type list({})", field.ty);
                        errors.add_for_field(at, field, format!("the record has two values for this field; {help}"));
                    }
                }
            });
            match found {
                Ok(()) if values.iter().all(Option::is_none) => {
                    errors.add(at, "the record has none of the schema's names")
                }
                Ok(()) => {}
                Err(error) => errors.add(at, error),
            }
            for (position, value) in values.iter_mut().map(Option::take).enumerate() {
                match &mut lists[position] {
                    Some(lists) => lists.push(value.map(|_| std::mem::take(&mut counts[position]))),
                    None => {
                        unquote(value.unwrap_or_default(), &mut texts[position].bytes);
                        texts[position].end();
                    }
                }
            }
        }
        let parser = ColumnParser { value_options: &self.options.value_options, local: &self.config.local };
        let column = |((field, texts), lists): ((&Field, &TextBuffer), Option<ListBuilder>)| match lists {
            Some(lists) => parser.list_of(field, lists, texts, errors),
            None => parser.column_of(field, texts, errors),
        };
        fields.iter().zip(&texts).zip(lists).map(column).collect()
    }
}
