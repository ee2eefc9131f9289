//! What the connectors for SQL databases share.

pub(crate) mod commits;
pub(crate) mod keyed;
pub(crate) mod limit;
pub(crate) mod lookup;
pub(crate) mod polling;

use std::fmt::Display;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt, Piece};
use millrace_operators::Sink;

use crate::fault::DynError;

const QUERY: Opt = Opt::new("query", Kind::Text, "A SELECT statement. Its columns must be named like the fields.");

pub(crate) const UPSERT: Opt = Opt::new(
    "upsert",
    Kind::TEXTS,
    "The columns of a unique index. A row then replaces the one with the same values there.",
);

/// A database with its login. It is displayed without any secret.
pub(crate) trait Database: Clone + PartialEq + Display + Send + Sync + 'static {
    const OPTIONS: &[Opt];

    fn read(options: Fields, base: &Path) -> Option<Self>;

    /// Connects, and runs the query so that it gives no rows. Returns the names of its columns.
    fn columns_of(&self, sql: &str, timeout: Duration) -> impl Future<Output = Result<Vec<String>, DynError>> + Send;
}

/// An app's parameter becomes part of the query's text, so it may not contain anything that could end a string or
/// start a comment.
fn read_sql(node: &Node) -> Option<String> {
    let is_inert = |value: &str| {
        value.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c))
            && !value.contains("--")
            && !value.starts_with('-')
    };
    if node.pieces()?.iter().any(|piece| matches!(piece, Piece::Parameter(value) if !is_inert(value))) {
        return node.refuse("a parameter in a query may hold only letters, digits, `_`, `.`, `:` and an inner `-`", "");
    }
    Some(node.text()?.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned())
}

pub(crate) fn read_upsert_key(node: &Node, Sink { schema, additive_step, .. }: &Sink) -> Option<Vec<String>> {
    if let Some(step) = additive_step {
        return node.refuse(
            format!("a further row of `{step}` holds only what has been added, and would take the place of the total"),
            "give that step `emit: total`, which needs event time; or leave `upsert` out, and sum the rows in the database",
        );
    }
    Some(schema.project(&schema.read_fields(node)?).names().map(str::to_owned).collect())
}

/// Reads about so many bytes of a staged file, up to the end of a row. It is empty at the end of the file.
pub(crate) fn next_rows(file: &mut impl BufRead, bytes: u64) -> io::Result<Vec<u8>> {
    let mut rows = Vec::new();
    file.by_ref().take(bytes).read_to_end(&mut rows)?;
    if !rows.ends_with(b"\n") {
        file.read_until(b'\n', &mut rows)?;
    }
    Ok(rows)
}
