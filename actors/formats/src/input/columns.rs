//! Parses the texts of a field's values into a typed column. Every input format uses this.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::StringViewBuilder;
use encoding_rs::Encoding;
use millrace_config::{Fields, Kind, Opt};

use super::row_errors::RowErrors;
use super::text_column::text_column;
use crate::nested::ListBuilder;
use crate::schema::field_options::{NULL_IF, read_null_if};
use crate::value::{LocalTime, NumberSeparators, ValueFormat, excerpt, notation, parse_field};
use crate::{Field, Type};

pub(crate) const ENCODING: Opt =
    Opt::new("encoding", Kind::Text, "The character encoding of the input, such as windows-1252 or utf-16.")
        .default("utf-8");

/// The options of a format that say how its values are written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ValueOptions {
    pub(crate) null_if: Vec<String>,
    separators: NumberSeparators,
    /// `None` for UTF-8.
    pub(crate) encoding: Option<&'static Encoding>,
}

impl ValueOptions {
    /// The options for the values inside a JSON text, whose numbers always have a decimal point.
    pub(crate) fn inside_json(&self) -> Self {
        Self { separators: NumberSeparators::default(), ..self.clone() }
    }

    pub(crate) fn read(options: Fields) -> Option<Self> {
        let encoding = options.value(ENCODING, |node| {
            let help = "such as windows-1252, iso-8859-2, shift_jis or utf-16";
            let name = node.text()?;
            let encoding = Encoding::for_label_no_replacement(name.as_bytes());
            encoding.or_else(|| node.refuse(format!("unknown encoding `{name}`"), help))
        });
        let null_if = options.or(NULL_IF, Vec::new(), read_null_if);
        let separators = NumberSeparators::read(options);
        Some(Self {
            null_if: null_if?,
            separators: separators?,
            encoding: Some(encoding?).filter(|encoding| *encoding != encoding_rs::UTF_8),
        })
    }
}

/// The texts of one field's values, for a format that must convert or unescape them first.
#[derive(Default)]
pub(crate) struct TextBuffer {
    /// Append a value here, and then call [`Self::end`].
    pub(crate) bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl TextBuffer {
    pub(crate) fn with_capacity(values: usize) -> Self {
        const USUAL_BYTES: usize = 16;
        Self { bytes: Vec::with_capacity(values * USUAL_BYTES), ends: Vec::with_capacity(values) }
    }

    #[inline]
    pub(crate) fn end(&mut self) {
        self.ends.push(self.bytes.len());
    }

    /// Drops what has been appended since the last call of [`Self::end`].
    pub(crate) fn discard(&mut self) {
        self.bytes.truncate(self.ends.last().copied().unwrap_or(0));
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.ends.len()).map(|row| &self.bytes[if row == 0 { 0 } else { self.ends[row - 1] }..self.ends[row]])
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ColumnParser<'a> {
    pub(crate) value_options: &'a ValueOptions,
    pub(crate) local: &'a LocalTime,
}

impl ColumnParser<'_> {
    pub(crate) fn column_of(&self, field: &Field, texts: &TextBuffer, errors: &mut RowErrors) -> ArrayRef {
        self.column(field, texts.iter(), Some(&texts.bytes), errors)
    }

    /// A list column, given the texts of all its entries.
    pub(crate) fn list_of(
        &self,
        field: &Field,
        lists: ListBuilder,
        entries: &TextBuffer,
        errors: &mut RowErrors,
    ) -> ArrayRef {
        let mut entry_errors = RowErrors::default();
        let entries = self.column_of(&field.entry().expect("the field is a list"), entries, &mut entry_errors);
        errors.add_for_entries(field, &lists, entry_errors);
        let column = lists.finish(entries);
        check_not_null(field, &column, errors);
        column
    }

    /// `block` is a buffer that contains all of the values, if there is one. Checking it for UTF-8 once is much faster
    /// than checking each value.
    pub(crate) fn column<'v>(
        &self,
        field: &Field,
        values: impl ExactSizeIterator<Item = &'v [u8]> + Clone,
        block: Option<&'v [u8]>,
        errors: &mut RowErrors,
    ) -> ArrayRef {
        let text = block.filter(|_| field.ty == Type::Text).and_then(|block| simdutf8::basic::from_utf8(block).ok());
        self.column_in(field, values, text, errors)
    }

    /// Like [`Self::column`], with a block that is already known to be UTF-8.
    pub(crate) fn column_in<'v>(
        &self,
        field: &Field,
        values: impl ExactSizeIterator<Item = &'v [u8]> + Clone,
        text: Option<&'v str>,
        errors: &mut RowErrors,
    ) -> ArrayRef {
        let column = if self.value_options.null_if.is_empty() && field.input.null_if.is_empty() {
            self.typed(field, values, text, errors)
        } else {
            let is_null =
                |value: &[u8]| self.is_null(field, if field.ty == Type::Text { value } else { value.trim_ascii() });
            self.typed(field, values.map(|value| if is_null(value) { &[] } else { value }), text, errors)
        };
        check_not_null(field, &column, errors);
        column
    }

    pub(crate) fn is_null(&self, field: &Field, value: &[u8]) -> bool {
        self.value_options.null_if.iter().chain(&field.input.null_if).any(|marker| marker.as_bytes() == value)
    }

    fn typed<'v>(
        &self,
        field: &Field,
        values: impl ExactSizeIterator<Item = &'v [u8]> + Clone,
        text: Option<&'v str>,
        errors: &mut RowErrors,
    ) -> ArrayRef {
        if field.ty == Type::Text {
            return self.text(field, values, text, errors);
        } else if field.ty.is_nested() {
            return crate::json::nested_column(field, &Vec::from_iter(values), *self, errors);
        }
        let value_format = ValueFormat {
            local: self.local,
            format: field.input.format.as_ref(),
            separators: self.value_options.separators,
        };
        let options = &field.input;
        if options.implied_decimals.is_none() && options.duration.is_none() && options.currency.is_empty() {
            return parse_field(field.ty, value_format, values, &mut |row, what| {
                errors.add_for_field(row, field, what)
            });
        }
        let mut plain = TextBuffer::default();
        for (row, value) in values.map(<[u8]>::trim_ascii).enumerate() {
            let written = match (options.implied_decimals, options.duration) {
                _ if value.is_empty() => Ok(()),
                (Some(places), _) => notation::write_implied(places, value, &mut plain.bytes),
                (_, Some(duration)) => duration.write_seconds(value, &mut plain.bytes),
                (None, None) => notation::write_without_currency(&options.currency, value, &mut plain.bytes),
            };
            if let Err(error) = written {
                errors.add_for_field(row, field, format!("`{}` {error}", excerpt(&String::from_utf8_lossy(value))));
            }
            plain.end();
        }
        // Only an amount still has the file's own separators.
        let separators =
            if options.currency.is_empty() { NumberSeparators::default() } else { value_format.separators };
        let value_format = ValueFormat { separators, ..value_format };
        parse_field(field.ty, value_format, plain.iter(), &mut |row, what| errors.add_for_field(row, field, what))
    }

    fn text<'v>(
        &self,
        field: &Field,
        values: impl ExactSizeIterator<Item = &'v [u8]> + Clone,
        text: Option<&'v str>,
        errors: &mut RowErrors,
    ) -> ArrayRef {
        // The transcoder writes this character for bytes that are not valid in the declared encoding.
        let is_sound =
            |text: &&str| self.value_options.encoding.is_none() || !text.contains(char::REPLACEMENT_CHARACTER);
        if let Some(column) = text.filter(is_sound).and_then(|block| text_column(block, values.clone())) {
            return Arc::new(column);
        }
        let mut builder = StringViewBuilder::with_capacity(values.len());
        for (row, bytes) in values.enumerate() {
            match str::from_utf8(bytes).ok().filter(is_sound) {
                Some("") => builder.append_null(),
                Some(value) => builder.append_value(value),
                None => {
                    let shown = excerpt(&String::from_utf8_lossy(bytes));
                    let encoding = self.value_options.encoding.unwrap_or(encoding_rs::UTF_8).name();
                    errors.add_for_field(
                        row,
                        field,
                        format!("`{shown}` is not {encoding}; set the file's `encoding` in the format"),
                    );
                    builder.append_null();
                }
            }
        }
        Arc::new(builder.finish())
    }

    /// For a caller that has already applied `null_if`, to the values as the file writes them.
    pub(crate) fn column_without_null_if(&self, field: &Field, texts: &TextBuffer, errors: &mut RowErrors) -> ArrayRef {
        let column = self.typed(field, texts.iter(), None, errors);
        check_not_null(field, &column, errors);
        column
    }
}

pub(crate) fn check_not_null(field: &Field, column: &ArrayRef, errors: &mut RowErrors) {
    if let Some(nulls) = column.nulls().filter(|_| field.not_null) {
        (!nulls.inner())
            .set_indices()
            .for_each(|row| errors.add_for_field(row, field, "empty, but declared `not null`"));
    }
}
