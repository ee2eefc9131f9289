//! From a file of rows to a segment's next version. Nothing here changes anything.

use std::io::{BufRead, BufReader, Read};

use arrow_array::RecordBatch;
use millrace_formats::{BatchReader, Compression, DecodeError, Feed};
use millrace_lookup::{Conflict, MAX_ROWS, Version};
use serde::Serialize;

use super::LookupError;
use crate::app::SegmentPlan;

const MAX_BAD_LINES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadKind {
    Replace,
    /// Add or overwrite rows.
    Update,
    /// The file holds only the columns of the segment's key.
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BadLine {
    pub line: u64,
    pub detail: String,
}

fn bad_file(cause: impl Into<String>) -> LookupError {
    LookupError::BadData { cause: cause.into(), lines: Vec::new() }
}

fn bad_lines(mut lines: Vec<BadLine>) -> LookupError {
    lines.sort_by_key(|bad| bad.line);
    lines.truncate(MAX_BAD_LINES);
    let more = match lines.len() {
        1 => String::new(),
        MAX_BAD_LINES => format!(" (and {} or more other faults)", MAX_BAD_LINES - 1),
        count => format!(" (and {} more)", count - 1),
    };
    LookupError::BadData { cause: format!("line {}: {}{more}", lines[0].line, lines[0].detail), lines }
}

/// `number` is the version that follows the `current` one, or whatever storage holds.
pub(super) fn next_version(
    plan: &SegmentPlan,
    current: Option<&Version>,
    number: u64,
    kind: LoadKind,
    (input, compression): (impl Read, Compression),
) -> Result<Version, LookupError> {
    let definition = &plan.segment.definition;
    let current = current.ok_or(LookupError::NeverLoaded);
    let (version, lines) = match kind {
        LoadKind::Replace => {
            let (batches, lines) = read_rows(&plan.feed, input, compression, 0)?;
            (Version::replace(definition.clone(), number, &batches), lines)
        }
        LoadKind::Update => {
            let current = current?;
            let (batches, lines) = read_rows(&plan.feed, input, compression, current.rows())?;
            (current.update(&batches), lines)
        }
        LoadKind::Delete => {
            let (current, key) = (current?, plan.feed.alone(&definition.identity.columns));
            return Ok(current.delete(&read_rows(&key, input, compression, 0)?.0));
        }
    };
    version.map_err(|conflicts| bad_lines(conflicts.into_iter().map(|conflict| describe(conflict, &lines)).collect()))
}

fn describe(conflict: Conflict, lines: &[u64]) -> BadLine {
    match conflict {
        Conflict::NullKey { row, columns } => {
            BadLine { line: lines[row], detail: format!("the key ({}) has an empty field", columns.join(", ")) }
        }
        Conflict::RepeatedKey { row, earlier, columns } => {
            let other = earlier.map_or("another row of the segment".to_owned(), |row| format!("line {}", lines[row]));
            BadLine { line: lines[row], detail: format!("the key ({}) is the same as in {other}", columns.join(", ")) }
        }
    }
}

/// The rows, and the line of each.
fn read_rows(
    feed: &Feed,
    input: impl Read,
    compression: Compression,
    rows_before: usize,
) -> Result<(Vec<RecordBatch>, Vec<u64>), LookupError> {
    let unreadable = |error| match error {
        DecodeError::Unreadable(cause) => bad_file(cause),
        DecodeError::Io(error) => LookupError::Unavailable(format!("the rows cannot be read: {error}")),
    };
    let mut input = BufReader::new(input);
    // Far more often a failed export or a mistyped path than a wish for an empty table.
    if input.fill_buf().map_err(|error| unreadable(DecodeError::Io(error)))?.is_empty() {
        return Err(bad_file("it is empty"));
    }
    let mut reader = BatchReader::new(input, compression, feed).map_err(unreadable)?;
    let schema = feed.types().next().expect("a segment has one record type");
    let (mut batches, mut lines, mut bad, arrow_schema) = (Vec::new(), Vec::new(), Vec::new(), schema.arrow());
    while bad.len() < MAX_BAD_LINES
        && let Some(mut batch) = reader.next_batch().map_err(unreadable)?
    {
        bad.extend(
            batch.malformed.into_iter().map(|row| BadLine { line: batch.raw.line(row.row), detail: row.detail }),
        );
        lines.extend((0..batch.raw.rows()).map(|row| batch.raw.line(row)));
        batches.push(
            RecordBatch::try_new(arrow_schema.clone(), batch.types.swap_remove(0).columns)
                .expect("a decoder follows its schema"),
        );
        if rows_before + lines.len() > MAX_ROWS {
            return Err(bad_file(format!("a segment may have {MAX_ROWS} rows at most")));
        }
    }
    if bad.is_empty() { Ok((batches, lines)) } else { Err(bad_lines(bad)) }
}
