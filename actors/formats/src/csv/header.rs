//! Matches a header line to the schema, or says why it cannot.

use crate::Schema;
use crate::value::excerpt;

const USUAL_DELIMITERS: [(char, &str); 4] = [(',', "','"), (';', "';'"), ('\t', "\"\\t\""), ('|', "'|'")];

/// How the columns of a file map to the schema.
pub(super) struct Layout {
    /// How many fields each record must have.
    pub(super) width: usize,
    /// The column of each of the schema's fields.
    pub(super) columns: Vec<usize>,
}

fn normalised(name: &str) -> String {
    name.trim().to_lowercase()
}

impl Layout {
    pub(super) fn in_schema_order(schema: &Schema) -> Self {
        Self { width: schema.fields.len(), columns: (0..schema.fields.len()).collect() }
    }

    pub(super) fn from_header(schema: &Schema, names: &[String], line: &str, delimiter: u8) -> Result<Self, String> {
        let names: Vec<String> = names.iter().map(|name| normalised(name)).collect();
        let (mut columns, mut missing) = (Vec::new(), Vec::new());
        for field in &schema.fields {
            let wanted = normalised(&field.name);
            let mut matches = (0..names.len()).filter(|column| names[*column] == wanted);
            match (matches.next(), matches.next()) {
                (Some(column), None) => columns.push(column),
                (Some(_), Some(_)) => return Err(format!("the header has the column `{}` twice", field.name)),
                (None, _) => missing.push(field.name.as_str()),
            }
        }
        if missing.is_empty() {
            return Ok(Self { width: names.len(), columns });
        }
        let cause = other_delimiter(line, delimiter, |parts| {
            parts.iter().filter(|part| schema.names().any(|name| normalised(name) == normalised(part))).count()
                > columns.len()
        });
        let cause = cause.unwrap_or_else(|| {
            let hint = if columns.is_empty() { "; it must be the first line, or else set `header: false`" } else { "" };
            format!("it reads `{}`{hint}", excerpt(line))
        });
        Err(format!("the header has no column `{}`: {cause}", missing.join("`, `")))
    }
}

/// Names the delimiter under which `line` would fit.
pub(super) fn other_delimiter(line: &str, delimiter: u8, fits: impl Fn(&[&str]) -> bool) -> Option<String> {
    let (_, written) = USUAL_DELIMITERS.into_iter().find(|(other, _)| {
        let parts: Vec<&str> = line.split(*other).map(|part| part.trim().trim_matches('"')).collect();
        *other != char::from(delimiter) && fits(&parts)
    })?;
    Some(format!("the file's delimiter seems to be {written}; set `format: {{ csv: {{ delimiter: {written} }} }}`"))
}
