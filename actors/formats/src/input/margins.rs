//! The lines around a file's records that are written for people: title lines above the header, and a footer.
//!
//! They are not counted in the books. So a file fails if one of them reads as a record.

use arrow_array::ArrayRef;
use memchr::memrchr2;
use millrace_config::{Kind, Node, Opt};

use super::error::FormatError;
use super::lines::LineOptions;
use crate::value::excerpt;
use crate::{Decoded, DecodingConfig, MAX_RECORD_BYTES, RawRecords, Records};

const MAX_FOOTER_LINES: usize = 1000;
const MAX_FOOTER_BYTES: usize = 2 * MAX_RECORD_BYTES;
/// What a spreadsheet writes for empty cells, and before the text of a cell.
const PADDING: &[u8] = b" \t\r\n\",;|";

pub(crate) const FOOTER: Opt = Opt::new(
    "footer",
    Kind::Either(&Kind::Number, &Kind::Text),
    "The lines after the last record: how many they are, or the text that the first of them starts with.",
);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Footer {
    /// Empty lines and comments do not count.
    Lines(usize),
    From(String),
}

impl Footer {
    /// `Some(None)` is a footer of no lines.
    pub(super) fn read(node: &Node) -> Option<Option<Self>> {
        match node.text()? {
            text if text.trim().is_empty() => node.refuse("an empty `footer` would match every line", "such as Total"),
            text if node.quote().is_none() && text.parse::<i64>().is_ok() => {
                node.count(0..=MAX_FOOTER_LINES).map(|lines| (lines > 0).then_some(Self::Lines(lines)))
            }
            text => Some(Some(Self::From(text.to_owned()))),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum MarginError {
    #[error("no line starts with `{0}`, as `footer` says; the file may be cut short")]
    NoFooterStart(String),
    #[error("the file is too short for its footer of {0} lines; it may be cut short")]
    TooFewLines(usize),
    #[error(
        "the footer is past the limit of {MAX_FOOTER_LINES} lines or {} MiB; check that `footer` matches no record",
        MAX_FOOTER_BYTES >> 20
    )]
    FooterTooLong,
    #[error(
        "line {line} reads as a record, but `footer` makes it a part of the footer, which starts at line {start}: \
         `{text}`. The file may be cut short, or its footer may have changed. A total that has a value in every field \
         needs a `filter` instead"
    )]
    RecordInFooter { line: u64, start: u64, text: String },
    #[error(
        "line {line} reads as a record, but stands above the header: `{text}`. If it is a title, give `skip_lines` \
         the number of lines above the header"
    )]
    RecordInTitle { line: u64, text: String },
}

impl FormatError for MarginError {}

/// A line that is left out of the records.
pub(crate) struct MarginLine {
    pub(crate) line: u64,
    pub(crate) bytes: Vec<u8>,
}

fn without_padding(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|byte| PADDING.contains(byte)).count()..]
}

/// For each record type and each of its fields, whether every sound record has a value. `None` if the type has had none.
pub(super) struct FilledFields(Vec<Option<Vec<bool>>>);

impl FilledFields {
    pub(super) fn of(decoded: &Decoded) -> Self {
        let of_type = |records: &Records| {
            let is_sound = |at: &usize| {
                let row = records.rows.as_ref().map_or(*at, |rows| rows[*at] as usize);
                decoded.malformed.binary_search_by_key(&row, |bad| bad.row).is_err()
            };
            let sound = (0..records.columns[0].len()).filter(is_sound);
            let is_filled = |column: &ArrayRef| column.null_count() == 0 || sound.clone().all(|at| column.is_valid(at));
            sound.clone().next().map(|_| records.columns.iter().map(is_filled).collect())
        };
        Self(decoded.types.iter().map(of_type).collect())
    }
}

/// Separates the footer from the records of one file, and checks its margins at the end.
pub(super) struct Margins<'a> {
    options: &'a LineOptions,
    /// For [`Footer::Lines`]: the last lines that have been read, which the decoder has not seen yet.
    held: Vec<u8>,
    is_in_footer: bool,
    footer: Vec<MarginLine>,
    footer_bytes: usize,
    preamble: Vec<u8>,
    always_filled: FilledFields,
}

impl<'a> Margins<'a> {
    /// `None` if the format has no margins to find.
    pub(super) fn of(config: &'a DecodingConfig) -> Option<Self> {
        let options = config.format.decoding.line_options()?;
        (options.footer.is_some() || options.finds_header).then(|| Self {
            options,
            held: Vec::new(),
            is_in_footer: false,
            footer: Vec::new(),
            footer_bytes: 0,
            preamble: Vec::new(),
            always_filled: FilledFields(vec![None; config.types().count()]),
        })
    }

    /// Holds back the lines that would be the footer if the file ended here. The bytes from `new` on have just been
    /// read.
    pub(super) fn hold_back(&mut self, pending: &mut Vec<u8>, new: usize, is_at_end: bool) -> Result<(), MarginError> {
        let Some(Footer::Lines(count)) = self.options.footer else { return Ok(()) };
        // The last line may be the beginning of a comment.
        let mut missing = count + usize::from(!is_at_end);
        pending.splice(new..new, self.held.drain(..));
        let mut start = pending.len();
        while missing > 0 && start > new {
            let end = start;
            start = memrchr2(b'\n', b'\r', &pending[new..end - 1]).map_or(new, |at| new + at + 1);
            let line = &pending[start..end];
            missing -= usize::from(!without_padding(line).is_empty() && !self.options.is_comment(line));
        }
        self.held = pending.split_off(start);
        if self.held.len() > MAX_FOOTER_BYTES { Err(MarginError::FooterTooLong) } else { Ok(()) }
    }

    /// The held lines, once all records before them have been framed. They are the footer.
    pub(super) fn release(&mut self) -> Option<Vec<u8>> {
        self.is_in_footer |= !self.held.is_empty();
        Some(std::mem::take(&mut self.held)).filter(|held| !held.is_empty())
    }

    /// Moves the lines of the footer out of the batch.
    pub(super) fn take_footer(&mut self, raw: &mut RawRecords) -> Result<(), MarginError> {
        raw.preamble.clone_into(&mut self.preamble);
        let first = match &self.options.footer {
            _ if self.is_in_footer => Some(0),
            Some(Footer::From(text)) => (0..raw.rows()).find(|row| {
                let line = raw.slice(*row);
                line.starts_with(text.as_bytes()) || without_padding(line).starts_with(text.as_bytes())
            }),
            _ => None,
        };
        let Some(first) = first else { return Ok(()) };
        self.is_in_footer = true;
        for row in first..raw.rows() {
            self.footer_bytes += raw.slice(row).len();
            self.footer.push(MarginLine { line: raw.line(row), bytes: raw.slice(row).to_vec() });
        }
        raw.records.truncate(first);
        let is_too_long = self.footer.len() > MAX_FOOTER_LINES || self.footer_bytes > MAX_FOOTER_BYTES;
        if is_too_long { Err(MarginError::FooterTooLong) } else { Ok(()) }
    }

    /// Learns which fields the file's records always have.
    pub(super) fn note_records(&mut self, FilledFields(in_batch): FilledFields) {
        for (always_filled, filled) in self.always_filled.0.iter_mut().zip(in_batch) {
            match (always_filled.as_mut(), filled) {
                (Some(always), Some(filled)) => always.iter_mut().zip(filled).for_each(|(all, its)| *all &= its),
                (Some(_), None) => {}
                (None, filled) => *always_filled = filled,
            }
        }
    }

    /// Call this at the end of the file.
    pub(super) fn check(&self, config: &DecodingConfig, titles: &[MarginLine]) -> Result<(), MarginError> {
        let text = |margin: &MarginLine| excerpt(&String::from_utf8_lossy(&margin.bytes));
        match &self.options.footer {
            Some(Footer::From(start)) if self.footer.is_empty() => {
                return Err(MarginError::NoFooterStart(start.clone()));
            }
            Some(Footer::Lines(count)) if self.footer.is_empty() => return Err(MarginError::TooFewLines(*count)),
            _ => {}
        }
        if let Some(record) = self.first_record(config, &self.footer) {
            let start = self.footer[0].line;
            return Err(MarginError::RecordInFooter { line: record.line, start, text: text(record) });
        }
        match self.first_record(config, titles) {
            Some(record) => Err(MarginError::RecordInTitle { line: record.line, text: text(record) }),
            None => Ok(()),
        }
    }

    /// The first of these lines that parses, and has a value in every field that the file's records always have.
    fn first_record<'m>(&self, config: &DecodingConfig, lines: &'m [MarginLine]) -> Option<&'m MarginLine> {
        let decoded = config.decode_again(&self.preamble, lines.iter().map(|margin| &margin.bytes[..]));
        let mut rows = Vec::new();
        for (records, always_filled) in decoded.types.iter().zip(&self.always_filled.0) {
            let complete =
                (0..records.columns[0].len()).filter(|at| is_complete(&records.columns, *at, always_filled.as_deref()));
            rows.extend(complete.map(|at| records.rows.as_ref().map_or(at, |rows| rows[at] as usize)));
        }
        let is_sound = |row: &usize| decoded.malformed.iter().all(|bad| bad.row != *row);
        rows.into_iter().filter(is_sound).min().map(|row| &lines[row])
    }
}

/// Without a record to compare it with, a row is complete if it has values in more than two thirds of its fields.
fn is_complete(columns: &[ArrayRef], row: usize, always_filled: Option<&[bool]>) -> bool {
    let filled = columns.iter().filter(|column| column.is_valid(row)).count();
    match always_filled {
        Some(needed) => {
            filled > 0 && columns.iter().zip(needed).all(|(column, needed)| !needed || column.is_valid(row))
        }
        None => 3 * filled > 2 * columns.len(),
    }
}
