//! Excel workbooks.
//!
//! A sheet is first turned into CSV, with one line for each row. So its header, its footer, its rejects and their
//! replays work as for any CSV file. In that text only typed text has quotes: `"0,05"` was typed, and `0.05` is a
//! number.

mod cell_format;
mod decoder;
mod error;
mod output;
mod package;
#[cfg(test)]
mod property_tests;
mod sample;
mod sheet;
#[cfg(test)]
mod tests;
mod workbook;

use std::io::Read;
use std::sync::Arc;

use millrace_config::{Fields, Kind, Mistake, Node, Opt};

use crate::csv::dialect::TRIM;
use crate::csv::{CsvOptions, HEADER, SKIP_AFTER_HEADER};
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, InputEntry};
use crate::input::lines::{AUTO, LineOptions, SKIP_TITLES};
use crate::input::margins::FOOTER;
use crate::schema::field_options::NULL_IF;
use crate::value::{DECIMAL, THOUSANDS};
use crate::{DecodeError, DecodingConfig, Field};
use cell_format::Precision;
use decoder::SheetDecoder;

pub(crate) use cell_format::{CURRENCY_MARK, GROUP_MARK};
pub(crate) use output::OUTPUT;
pub(crate) use sample::{SheetSample, is_workbook};

const PRECISIONS: [(&str, Precision); 2] = [("shown", Precision::Shown), ("stored", Precision::Stored)];

pub(crate) const SHEET: Opt = Opt::new(
    "sheet",
    Kind::Text,
    "The name of the sheet, or its number among the visible sheets. It is needed if several of them have values.",
);
const NUMBERS: Opt = Opt::new(
    "numbers",
    Kind::Choice(&PRECISIONS),
    "Whether a number is rounded to the decimals that its cell shows, or has all the digits that are stored. By \
     default it is rounded, and refused if that leaves fewer than two significant digits of a number below 1.",
);
const SKIP_ROWS: Opt = SKIP_TITLES.default(AUTO);
const TRIM_CELLS: Opt = TRIM.default("true");

pub(crate) const INPUT: InputEntry = InputEntry {
    name: "xlsx",
    help: "One sheet of an Excel workbook.",
    options: &[SHEET, HEADER, SKIP_ROWS, SKIP_AFTER_HEADER, FOOTER, NUMBERS, TRIM_CELLS, NULL_IF, DECIMAL, THOUSANDS],
    extensions: &["xlsx", "xlsm"],
    signature: None,
    read: |options, _| Some(Arc::new(XlsxOptions::read(options)?)),
};

#[derive(Debug, PartialEq)]
struct XlsxOptions {
    sheet: Option<String>,
    precision: Precision,
    trim: bool,
    /// How the sheet's text is read.
    table: CsvOptions,
}

impl XlsxOptions {
    fn read(options: Fields) -> Option<Self> {
        let sheet = options.optional(SHEET, Node::string);
        let precision = options.or(NUMBERS, Precision::Checked, |numbers| numbers.choice("precision", PRECISIONS));
        let trim = options.value(TRIM_CELLS, Node::boolean);
        let table = CsvOptions::read_converted(options, SKIP_ROWS);
        Some(Self { sheet: sheet?, precision: precision?, trim: trim?, table: table? })
    }
}

impl DecodingFormat for XlsxOptions {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(SheetDecoder::new(self, config))
    }

    fn field_options(&self, role: Role) -> &'static [Opt] {
        self.table.field_options(role)
    }

    fn has_columns(&self, _: Role) -> bool {
        true
    }

    fn check_last_field(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        self.table.check_last_field(fields, role)
    }

    fn accepts_archives(&self) -> bool {
        true
    }

    fn convert<'a>(&self, input: Box<dyn Read + 'a>) -> Result<Box<dyn Read + 'a>, DecodeError> {
        let file = package::read(input)?;
        let text = workbook::sheet_text(&file, self.sheet.as_deref(), self.precision)?;
        Ok(Box::new(text))
    }

    fn is_text(&self) -> bool {
        true
    }

    fn line_options(&self) -> Option<&LineOptions> {
        self.table.line_options()
    }

    fn needs_whole_file(&self) -> bool {
        true
    }
}
