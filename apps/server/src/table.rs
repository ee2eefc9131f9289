//! Values and tables for a terminal.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;

/// Text comes from outside, and must not steer a terminal.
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

/// Each entry as `name value`, with commas between.
pub(crate) fn pairs(map: &Value) -> String {
    Vec::from_iter(map.as_object().into_iter().flatten().map(|(name, value)| format!("{name} {value}"))).join(", ")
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

/// The same in as many blocks as the terminal needs, each of which starts with the `leading` columns.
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

/// These columns, behind one for the shard where the rows are a cluster's.
pub(crate) fn with_shard<'a>(columns: &[(&'a str, &'a str)], rows: &[Value]) -> Vec<(&'a str, &'a str)> {
    let shard = rows.iter().any(|row| row["shard"].is_string()).then_some(("shard", "/shard"));
    shard.into_iter().chain(columns.iter().copied()).collect()
}

/// The lines of a table whose columns are each a heading, and a JSON pointer to the value in a row.
pub(crate) fn table(columns: &[(&str, &str)], rows: &[Value]) -> Vec<String> {
    let column = |(heading, pointer): &(&str, &str)| {
        let values = || rows.iter().map(|row| row.pointer(pointer).unwrap_or(&Value::Null));
        Column::new(heading, values().map(shown), values().any(Value::is_number))
    };
    lines(&Vec::from_iter(columns.iter().map(column)))
}
