//! Values and tables for a terminal.

use std::collections::BTreeMap;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::failure::say;

const GAP: usize = 2;

/// Escapes control characters, because text from outside must not control the terminal.
pub(crate) fn visible(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub(crate) fn shown(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => visible(text),
        other => other.to_string(),
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// For example `late 3, unknown 1`.
pub(crate) fn pairs(counts: &BTreeMap<String, u64>) -> String {
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{name} {count}"))).join(", ")
}

/// A heading and the cells below it, all of one width.
pub(crate) struct Column(Vec<String>);

impl Column {
    pub(crate) fn new<T: AsRef<str>>(heading: &str, cells: impl IntoIterator<Item = T>, is_numeric: bool) -> Self {
        let cells =
            Vec::from_iter([visible(heading)].into_iter().chain(cells.into_iter().map(|cell| visible(cell.as_ref()))));
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        let padded = |cell: String| match " ".repeat(width - cell.width()) {
            padding if is_numeric => padding + &cell,
            padding => cell + &padding,
        };
        Self(cells.into_iter().map(padded).collect())
    }

    fn width(&self) -> usize {
        self.0[0].width() + GAP
    }
}

/// A line for the headings, and one for each row.
pub(crate) fn lines<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<String> {
    let columns = Vec::from_iter(columns);
    let line = |row: usize| {
        Vec::from_iter(columns.iter().map(|column| &*column.0[row])).join(&" ".repeat(GAP)).trim_end().to_owned()
    };
    (0..columns.first().map_or(0, |column| column.0.len())).map(line).collect()
}

/// As [`lines`], but split into blocks that fit the terminal's width. Each block starts with the `leading` columns.
pub(crate) fn blocks(leading: &[Column], mut rest: &[Column], indent: usize) -> Vec<Vec<String>> {
    let whole = console::Term::stdout().size_checked().map_or(usize::MAX, |(_, width)| usize::from(width) + GAP);
    let room = whole.saturating_sub(indent + leading.iter().map(Column::width).sum::<usize>());
    let mut blocks = Vec::new();
    while !rest.is_empty() {
        let ends = rest.iter().scan(0, |end, column| {
            *end += column.width();
            Some(*end)
        });
        let (block, others) = rest.split_at(ends.take_while(|end| *end <= room).count().max(1));
        blocks.push(lines(leading.iter().chain(block)));
        rest = others;
    }
    blocks
}

/// A column's heading, and its value for a row. Numbers are aligned to the right.
pub(crate) type ColumnSpec<Row> = (&'static str, fn(&Row) -> Value);

/// A line for the headings, and one for each row.
pub(crate) fn table<Row>(columns: &[ColumnSpec<Row>], rows: &[Row]) -> Vec<String> {
    let column = |(heading, value_of): &ColumnSpec<Row>| {
        let values = Vec::from_iter(rows.iter().map(value_of));
        Column::new(heading, values.iter().map(shown), values.iter().any(Value::is_number))
    };
    lines(&Vec::from_iter(columns.iter().map(column)))
}

/// Prints a table, and below each row its notes as `label: text`. A note without text is left out.
pub(crate) fn print_with_notes<Row>(
    columns: &[ColumnSpec<Row>],
    rows: &[Row],
    notes: impl Fn(&Row) -> Vec<(String, String)>,
) {
    let lines = table(columns, rows);
    say(&lines[0]);
    for (line, row) in lines[1..].iter().zip(rows) {
        say(line);
        for (label, text) in notes(row).into_iter().filter(|(_, text)| !text.is_empty()) {
            say(format_args!("    {}: {}", visible(&label), visible(&text)));
        }
    }
}

/// A missing value is an empty cell.
pub(crate) fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
