//! Delimited text. By default it has the quoting of RFC 4180.

mod decoder;
pub(crate) mod dialect;
mod editing;
mod encoder;
mod error;
mod header;
#[cfg(test)]
mod option_tests;
mod scan;
mod table;
#[cfg(test)]
mod tests;
mod titles;

use crate::input::margins::FOOTER;
use std::sync::Arc;

use encoding_rs::Encoding;
use millrace_config::{Fields, Kind, Mistake, Node, Opt};

use crate::input::columns::{ENCODING, ValueOptions};
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, InputEntry};
use crate::input::lines::{COMMENT, LineOptions, MAX_SKIPPED_LINES, RecordRanges, SKIP_TITLES, bom_length};
use crate::schema::field_options::{COLUMN, NULL_IF, POSITION};
use crate::value::{DECIMAL, THOUSANDS};
use crate::{DecodingConfig, Field};

use dialect::{DELIMITER, Dialect, ESCAPE, QUOTE, TRIM};
use scan::Scanner;

pub(crate) use decoder::CsvDecoder;
pub(crate) use encoder::{CsvOutput, OUTPUT};
pub(crate) use header::is_same_name;
pub(crate) use table::converted_rows;
pub use table::{TextRow, text_rows};

pub(crate) const HEADER: Opt =
    Opt::new("header", Kind::Flag, "Whether the first line names the columns.").default("true");
pub(crate) const SKIP_AFTER_HEADER: Opt =
    Opt::new("skip_after_header", Kind::Number, "How many lines to skip after the header line.").default("0");
pub(crate) const EXTRA_COLUMNS: Opt =
    Opt::new("extra_columns", Kind::Flag, "Whether a record may have more columns than the header line or the schema.")
        .default("false");

pub(crate) const INPUT: InputEntry = InputEntry {
    name: "csv",
    help: "Delimited text.",
    options: &[
        HEADER,
        DELIMITER,
        QUOTE,
        ESCAPE,
        TRIM,
        SKIP_AFTER_HEADER,
        EXTRA_COLUMNS,
        SKIP_TITLES,
        FOOTER,
        COMMENT,
        NULL_IF,
        DECIMAL,
        THOUSANDS,
        ENCODING,
    ],
    extensions: &["csv"],
    signature: None,
    read: |options, _| Some(Arc::new(CsvOptions::read(options)?)),
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CsvOptions {
    /// Whether the first line names the columns.
    header: bool,
    dialect: Dialect,
    lines: LineOptions,
    skip_after_header: usize,
    /// Whether a record may have more columns than the header or the schema.
    extra_columns: bool,
    /// Whether the app sets `trim`, to either value.
    states_trim: bool,
    value_options: ValueOptions,
}

impl CsvOptions {
    /// CSV as the server itself writes it.
    pub(crate) fn standard() -> Self {
        Self {
            header: true,
            dialect: Dialect::rfc_4180(),
            lines: LineOptions::default(),
            skip_after_header: 0,
            extra_columns: false,
            states_trim: false,
            value_options: ValueOptions::default(),
        }
    }

    fn read(options: Fields) -> Option<Self> {
        let table = Self::read_table(options, SKIP_TITLES);
        let dialect = Dialect::read(options, DELIMITER);
        let extra_columns = options.value(EXTRA_COLUMNS, Node::boolean);

        let dialect = dialect?;
        let mut table = table?;
        if dialect.has_backslashes() {
            table.value_options.null_if.push(r"\N".to_owned());
        }
        Some(Self { dialect, extra_columns: extra_columns?, states_trim: options.get(TRIM).is_some(), ..table })
    }

    /// For the text that another format turns its table into. Its values have quotes and backslash escapes.
    pub(crate) fn read_converted(options: Fields, skip_option: Opt) -> Option<Self> {
        Some(Self { dialect: Dialect::converted(), ..Self::read_table(options, skip_option)? })
    }

    /// Reads where the header and the records are, and how values are written.
    fn read_table(options: Fields, skip_option: Opt) -> Option<Self> {
        let header = options.value(HEADER, Node::boolean);
        let skip_after_header = match options.get(SKIP_AFTER_HEADER) {
            Some(lines) if header == Some(false) => lines.refuse("there is no header", "use `skip_lines`"),
            _ => options.value(SKIP_AFTER_HEADER, |lines| lines.count(0..=MAX_SKIPPED_LINES)),
        };
        let lines = LineOptions::read_with(options, skip_option);
        let value_options = ValueOptions::read(options);
        let header = header?;
        let mut lines = lines?;
        if let Some(auto) = options.get(skip_option).filter(|_| lines.finds_header && !header) {
            return auto.refuse("there is no header to find", "give the number of lines");
        }
        lines.finds_header &= header;
        Some(Self {
            header,
            lines,
            skip_after_header: skip_after_header?,
            value_options: value_options?,
            ..Self::standard()
        })
    }

    pub(crate) fn value_options(&self) -> &ValueOptions {
        &self.value_options
    }

    /// Whether these fields are found by the names in the header line.
    fn goes_by_names(&self, fields: &[Field], role: Role) -> bool {
        self.header && (role == Role::Data || role == Role::Discriminator && fields[0].input.column.is_some())
    }
}

impl DecodingFormat for CsvOptions {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(CsvDecoder::new(self, config))
    }

    fn field_options(&self, _: Role) -> &'static [Opt] {
        &[COLUMN, POSITION]
    }

    fn has_columns(&self, _: Role) -> bool {
        true
    }

    fn encoding(&self) -> Option<&'static Encoding> {
        self.value_options.encoding
    }

    fn check_last_field(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        let field = &fields[fields.len() - 1];
        if field.input.column.is_some() && !self.goes_by_names(std::slice::from_ref(field), role) {
            return Err(Mistake::new(
                format!("`{}` has a `column`, which needs a header line above it", field.name),
                "give it a `position`",
            ));
        }
        Ok(())
    }

    fn line_options(&self) -> Option<&LineOptions> {
        Some(&self.lines)
    }

    fn records_in<'a>(&'a self, text: &'a [u8], is_settled: bool) -> Option<RecordRanges<'a>> {
        let mut scanner = Scanner::new(text, bom_length(text), &self.dialect, is_settled);
        let mut spans = Vec::new();
        let mut lines_to_skip = self.lines.skip_lines;
        let mut awaits_names = self.header;
        let records = std::iter::from_fn(move || {
            loop {
                if lines_to_skip > 0 || self.lines.is_comment(&text[scanner.position..]) {
                    lines_to_skip = lines_to_skip.saturating_sub(1);
                    scanner.skip_line()?;
                    continue;
                }
                spans.clear();
                let record = scanner.next(&mut spans)?;
                if record.is_empty(&spans, text) {
                    continue;
                } else if !std::mem::take(&mut awaits_names) {
                    return Some(record.start..scanner.position);
                }
                lines_to_skip = self.skip_after_header;
            }
        });
        Some(Box::new(records))
    }
}
