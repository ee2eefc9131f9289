//! Delimited text. By default it has the quoting of RFC 4180.

mod decoder;
mod dialect;
mod encoder;
mod header;
#[cfg(test)]
mod option_tests;
mod scan;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;

use millrace_config::{Mistake, Node};

use crate::Field;
use crate::input::columns::ValueOptions;
use crate::input::config::Role;
use crate::input::lines::{LineOptions, MAX_SKIPPED_LINES, bom_length};
use dialect::Dialect;
use scan::Scanner;

pub(crate) use decoder::CsvDecoder;
pub(crate) use encoder::{CsvEncoder, CsvOutput};
pub use table::{TextRow, text_rows};

const OPTIONS: [&str; 7] = ["header", "delimiter", "quote", "escape", "trim", "skip_after_header", "extra_columns"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CsvOptions {
    /// Whether the first line names the columns.
    header: bool,
    dialect: Dialect,
    lines: LineOptions,
    skip_after_header: usize,
    /// Whether a record may have more columns than the header or the schema.
    extra_columns: bool,
    /// Whether the app says what spaces around a field mean.
    states_trim: bool,
    pub(crate) value_options: ValueOptions,
}

impl Default for CsvOptions {
    fn default() -> Self {
        let (dialect, lines, value_options) = Default::default();
        Self {
            header: true,
            dialect,
            lines,
            skip_after_header: 0,
            extra_columns: false,
            states_trim: false,
            value_options,
        }
    }
}

impl CsvOptions {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&[&OPTIONS[..], &LineOptions::OPTIONS, &ValueOptions::OPTIONS].concat())?;
        let header = options.or("header", true, Node::boolean);
        let dialect = Dialect::read(options);
        let skip_after_header = options.or("skip_after_header", 0, |lines| match header {
            Some(false) => lines.refuse("there is no header", "use `skip_lines`"),
            _ => lines.count(0..=MAX_SKIPPED_LINES),
        });
        let extra_columns = options.or("extra_columns", false, Node::boolean);
        let lines = LineOptions::read(options);
        let value_options = ValueOptions::read(options);
        let dialect = dialect?;
        let mut value_options = value_options?;
        if dialect.has_backslashes() {
            value_options.null_if.push(r"\N".to_owned());
        }
        Some(Self {
            header: header?,
            dialect,
            lines: lines?,
            skip_after_header: skip_after_header?,
            extra_columns: extra_columns?,
            states_trim: options.get("trim").is_some(),
            value_options,
        })
    }

    /// Whether the line of names says where these fields are.
    fn goes_by_names(&self, fields: &[Field], role: Role) -> bool {
        self.header && (role == Role::Data || role == Role::Discriminator && fields[0].input.column.is_some())
    }

    pub(crate) fn check(&self, field: &Field, role: Role) -> Result<(), Mistake> {
        if field.input.column.is_some() && !self.goes_by_names(std::slice::from_ref(field), role) {
            return Err(Mistake::new(
                format!("`{}` has a `column`, which needs a header line above it", field.name),
                "give it a `position`",
            ));
        }
        Ok(())
    }

    pub(crate) fn records_in<'a>(&'a self, text: &'a [u8], is_settled: bool) -> impl Iterator<Item = Range<usize>> {
        let mut scanner = Scanner::new(text, bom_length(text), &self.dialect, is_settled);
        let mut spans = Vec::new();
        let mut lines_to_skip = self.lines.skip_lines;
        let mut awaits_names = self.header;
        std::iter::from_fn(move || {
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
        })
    }
}
