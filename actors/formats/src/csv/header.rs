//! Matches a file's columns to the schema, or says why it cannot.

use super::error::HeaderError;
use crate::schema::field_options::MAX_COLUMNS;
use crate::value::excerpt;
use crate::{Field, Schema};

const USUAL_DELIMITERS: [(&str, &str); 4] = [(",", "','"), (";", "';'"), ("\t", "\"\\t\""), ("|", "'|'")];
/// How many lines are searched for the real header line, if the first line is not it.
const MAX_TITLE_LINES: usize = 50;

/// How the columns of a file map to the schema.
#[derive(Clone)]
pub(super) struct ColumnMap {
    /// How many fields a whole record has.
    pub(super) width: usize,
    /// How many fields a record needs. It may lack the optional fields at its end.
    pub(super) least: usize,
    /// The column of each of the schema's fields. `None` if the file lacks it.
    pub(super) columns: Vec<Option<usize>>,
}

/// The line that should be the header.
pub(super) struct HeaderLine<'a> {
    pub(super) names: Vec<String>,
    /// The input from this line on.
    pub(super) text: &'a [u8],
    /// The number of this line, from 1.
    pub(super) line: u64,
}

fn normalised(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Any run of white space counts as one space, because a name in a spreadsheet's header is often wrapped.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.split_whitespace().flat_map(|word| word.chars().flat_map(char::to_lowercase).chain([' ']))
    }
    letters(one).eq(letters(other))
}

/// The field's name in the header line. `None` if the field has a `position`.
fn column_name(field: &Field) -> Option<&str> {
    field.input.position.is_none().then(|| field.column_name())
}

impl ColumnMap {
    fn new(schema: &Schema, width: usize, columns: Vec<Option<usize>>) -> Self {
        let is_optional = |column: &usize| {
            let mut fields = schema.fields.iter().zip(&columns).filter(|(_, its)| **its == Some(*column)).peekable();
            fields.peek().is_some() && fields.all(|(field, _)| field.input.is_optional)
        };
        Self { width, least: width - (0..width).rev().take_while(is_optional).count(), columns }
    }

    /// A field without a position follows the one before it.
    pub(super) fn without_header(schema: &Schema) -> Self {
        let mut columns = Vec::new();
        let mut next = 0;
        for field in &schema.fields {
            next = field.input.position.unwrap_or(next);
            columns.push(Some(next));
            next += 1;
        }
        let needed = schema.fields.iter().zip(&columns).filter(|(field, _)| !field.input.is_optional);
        let least = needed.filter_map(|(_, column)| *column).max().map_or(1, |last| last + 1);
        Self { width: columns.iter().flatten().max().map_or(1, |last| last + 1), least, columns }
    }

    pub(super) fn from_header(schema: &Schema, header: &HeaderLine, delimiter: &str) -> Result<Self, HeaderError> {
        let names: Vec<String> = header.names.iter().map(|name| normalised(name)).collect();
        if names.len() > MAX_COLUMNS {
            return Err(HeaderError::TooManyColumns);
        }
        let mut columns = Vec::new();
        let mut missing = Vec::new();
        for field in &schema.fields {
            let wanted = column_name(field).map(normalised);
            let has_exact = wanted.as_ref().is_some_and(|wanted| names.contains(wanted));
            let is_its = |column: &usize| match &wanted {
                None => field.input.position == Some(*column),
                Some(wanted) if has_exact => *wanted == names[*column],
                Some(wanted) => is_same_name(wanted, &names[*column]),
            };
            let mut matches = (0..names.len()).filter(is_its);
            let name = column_name(field).unwrap_or(&field.name);
            match (matches.next(), matches.next()) {
                (Some(_), Some(_)) => return Err(HeaderError::RepeatedColumn(name.to_owned())),
                (None, _) if !field.input.is_optional => missing.push(name),
                (column, _) => columns.push(column),
            }
        }
        let found = columns.iter().flatten().count();
        if found == 0 {
            // At least one column must match. Otherwise a schema of optional fields would read any file as rows of
            // NULLs.
            missing = schema.fields.iter().map(|field| column_name(field).unwrap_or(&field.name)).collect();
        } else if missing.is_empty() {
            return Ok(Self::new(schema, names.len(), columns));
        }
        let names = missing.into_iter().map(str::to_owned).collect();
        Err(HeaderError::MissingColumns { names, hint: hint(schema, header, delimiter, found) })
    }
}

/// Guesses why only `found` of the schema's columns are in the header line, and says which option would help.
fn hint(schema: &Schema, header: &HeaderLine, delimiter: &str, found: usize) -> String {
    let text = String::from_utf8_lossy(header.text).replace("\r\n", "\n");
    let lines: Vec<&str> = text.split(['\n', '\r']).take(MAX_TITLE_LINES).collect();
    let wanted: Vec<String> = schema.fields.iter().filter_map(column_name).map(normalised).collect();
    let has_more = |parts: &[&str]| parts.iter().filter(|part| wanted.contains(&normalised(part))).count() > found;
    let is_header =
        |line: &&str| has_more(&parts(line, delimiter)) || other_delimiter(line, delimiter, has_more).is_some();
    // UTF-16 has NUL, and some files have the ASCII separators.
    let is_binary = |c: char| matches!(c, '\x02'..='\x08' | '\x0e'..='\x1a');
    if let Some(hint) = other_delimiter(lines[0], delimiter, has_more) {
        hint
    } else if let Some(title) = lines[1..].iter().position(is_header) {
        let before = header.line + title as u64;
        format!(
            "line {} seems to be the header; set `skip_lines: {before}` in the format, or `skip_lines: auto`",
            before + 1
        )
    } else if lines[0].contains(char::REPLACEMENT_CHARACTER) && lines[0].contains(is_binary) {
        "the file is not text; check the source's `format`, and its `pattern`".to_owned()
    } else if lines[0].contains(char::REPLACEMENT_CHARACTER) {
        format!("it reads `{}`, which is not UTF-8; set `encoding` in the format", excerpt(lines[0]))
    } else {
        let hint = if found == 0 { "; it must be the first line, or else set `header: false`" } else { "" };
        format!("it reads `{}`{hint}", excerpt(lines[0]))
    }
}

fn parts<'a>(line: &'a str, delimiter: &str) -> Vec<&'a str> {
    line.split(delimiter).map(|part| part.trim().trim_matches('"')).collect()
}

/// If `line` fits when it is split by another common delimiter, returns the advice to set that delimiter.
pub(super) fn other_delimiter(line: &str, delimiter: &str, fits: impl Fn(&[&str]) -> bool) -> Option<String> {
    let (_, written) =
        USUAL_DELIMITERS.into_iter().find(|(other, _)| *other != delimiter && fits(&parts(line, other)))?;
    Some(format!("the file's delimiter seems to be {written}; set `format: {{ csv: {{ delimiter: {written} }} }}`"))
}
