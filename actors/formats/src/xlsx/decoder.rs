//! Parses the text of a sheet into columns. The options that say how a value is spelled apply only to typed text.

use arrow_array::{ArrayRef, BooleanArray};
use arrow_select::zip::zip;

use super::XlsxOptions;
use super::cell_format::{CURRENCY_MARK, DIGITS, GROUP_MARK, HIDDEN_MARK};
use super::sheet::UNCALCULATED;
use crate::csv::CsvDecoder;
use crate::input::columns::{ColumnParser, TextBuffer, ValueOptions, check_not_null};
use crate::input::decoder::{BatchState, Decoder};
use crate::input::margins::MarginLine;
use crate::input::row_errors::RowErrors;
use crate::value::excerpt;
use crate::{DecodingConfig, Field, InputError, RawRecords, Type};

/// Why a cell has no value that a field could get.
#[derive(Debug, thiserror::Error)]
enum CellError {
    #[error("the cell has a formula, but the file does not have its result; open the workbook in Excel, and save it")]
    Uncalculated,
    #[error("the cell shows the error `{0}`; if it stands for no value, list it in `null_if`")]
    Shown(String),
    #[error(
        "`{0}` is a number of more than {DIGITS} digits, of which a workbook keeps only {DIGITS}; enter it as text"
    )]
    LostDigits(String),
    #[error("the cell shows `{0}`, which may be one number or a list; give it the format Text, and enter it again")]
    Grouped(String),
    #[error("the cell shows {shown}, but holds {stored}; set `numbers` in the format to `shown` or to `stored`")]
    HiddenDigits { shown: String, stored: String },
    #[error("the cell shows the currency `{0}`, which is not in the field's `currency`")]
    OtherCurrency(String),
    #[error("the cell holds `{0}`, although it may show only the day; make the field a timestamp, or remove the time")]
    HasTime(String),
}

pub(super) struct SheetDecoder<'a> {
    options: &'a XlsxOptions,
    config: &'a DecodingConfig,
    table: CsvDecoder<'a>,
}

/// Checks a value that is not typed text.
fn check_cell(field: &Field, value: &str, currency: Option<&str>) -> Result<(), CellError> {
    let signs = &field.input.currency;
    let is_other = |currency: &&str| !signs.is_empty() && !signs.iter().any(|sign| sign.contains(*currency));
    let whole = value.trim_start_matches(['+', '-', '0']).chars().filter(|c| *c != GROUP_MARK);
    let whole_digits = whole.take_while(char::is_ascii_digit).count();
    match value {
        UNCALCULATED => Err(CellError::Uncalculated),
        _ if value.starts_with('#') => Err(CellError::Shown(excerpt(value))),
        _ if let Some(other) = currency.filter(is_other) => Err(CellError::OtherCurrency(other.to_owned())),
        _ if let Some((shown, stored)) = value.split_once(HIDDEN_MARK) => {
            Err(CellError::HiddenDigits { shown: excerpt(shown), stored: excerpt(stored) })
        }
        _ if field.ty == Type::Date && value.contains(' ') => Err(CellError::HasTime(excerpt(value))),
        _ if whole_digits > DIGITS && field.ty != Type::Float => Err(CellError::LostDigits(excerpt(value))),
        _ if field.ty == Type::Text && value.contains(GROUP_MARK) => {
            Err(CellError::Grouped(excerpt(&value.replace(GROUP_MARK, ","))))
        }
        _ => Ok(()),
    }
}

fn is_time(field: &Field) -> bool {
    matches!(field.ty, Type::Date | Type::Timestamp)
}

impl<'a> SheetDecoder<'a> {
    pub(super) fn new(options: &'a XlsxOptions, config: &'a DecodingConfig) -> Self {
        Self { options, config, table: CsvDecoder::new(&options.table, config) }
    }

    fn column(
        &self,
        field: &Field,
        column: Option<usize>,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> ArrayRef {
        let parser = ColumnParser { value_options: self.options.table.value_options(), local: &self.config.local };
        // Each value goes into one of the two, and leaves the other empty.
        let mut spelled = TextBuffer::with_capacity(rows.len());
        let mut plain = TextBuffer::with_capacity(rows.len());
        let mut are_plain = Vec::with_capacity(rows.len());
        let mut bytes = Vec::new();
        for (at, row) in rows.iter().enumerate() {
            bytes.clear();
            let is_typed = column.is_none_or(|column| self.table.value(raw, *row, column, &mut bytes));
            let text = String::from_utf8_lossy(&bytes);
            let mut value = if self.options.trim || field.ty != Type::Text { text.trim() } else { &text };
            let mut currency = None;
            if let Some((number, shown)) = value.split_once(CURRENCY_MARK).filter(|_| !is_typed) {
                (value, currency) = (number, Some(shown));
            }
            if parser.is_null(field, value.as_bytes()) {
                value = "";
            } else if !is_typed && let Err(error) = check_cell(field, value, currency) {
                errors.add_for_field(at, field, error);
                value = "";
            }
            // A number in a time field, such as 20260301, is still read by the field's `format`.
            let is_plain = !is_typed && (!is_time(field) || value.as_bytes().get(4) == Some(&b'-'));
            let buffer = if is_plain { &mut plain } else { &mut spelled };
            buffer.bytes.extend(value.bytes().filter(|byte| is_typed || char::from(*byte) != GROUP_MARK));
            are_plain.push(is_plain);
            plain.end();
            spelled.end();
        }
        let mut nullable = Field { not_null: false, ..field.clone() };
        let spelled = parser.column_without_null_if(&nullable, &spelled, errors);
        nullable.input.format.take_if(|_| is_time(field));
        let plain_parser = ColumnParser { value_options: &ValueOptions::default(), ..parser };
        let plain = plain_parser.column_without_null_if(&nullable, &plain, errors);
        let column = zip(&BooleanArray::from(are_plain), &plain, &spelled).expect("the two have one type and length");
        check_not_null(field, &column, errors);
        column
    }
}

impl Decoder for SheetDecoder<'_> {
    fn export_batch(&mut self) -> Option<BatchState> {
        None
    }

    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, InputError> {
        self.table.frame(input, is_last)
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        // Only a replay can have such a record: one that was rejected before the app's format became xlsx.
        for (at, _) in rows.iter().enumerate().filter(|(_, row)| raw.records[**row].index.is_empty()) {
            errors.add(at, "the text is not a row of a sheet");
        }
        let fields = self.config.record_types[record_type].schema.fields.iter().enumerate();
        fields.map(|(at, field)| self.column(field, self.table.column_of(record_type, at), raw, rows, errors)).collect()
    }

    fn load_batch(&mut self, raw: &mut RawRecords) -> Result<(), InputError> {
        self.table.load_batch(raw)
    }

    fn titles(&self) -> &[MarginLine] {
        self.table.titles()
    }
}
