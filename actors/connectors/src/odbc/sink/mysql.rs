//! What must be checked of a table in MySQL or MariaDB, which would otherwise lose or double rows without an error.

use std::collections::{BTreeMap, BTreeSet};

use crate::fault::DynError;
use crate::odbc::column::Column;
use crate::odbc::connection::Link;

const ENGINES: &str = "SELECT engine FROM information_schema.engines WHERE transactions = 'YES'";

pub(super) fn check_transactional(link: &Link, table: &str) -> Result<(), DynError> {
    let definition = link.query(&format!("SHOW CREATE TABLE {table}"), &[])?.concat().concat();
    let engine = definition.split_once("\n) ENGINE=").and_then(|(_, rest)| rest.split_whitespace().next());
    match engine {
        Some(engine) if link.query(ENGINES, &[])?.concat().iter().any(|known| known.eq_ignore_ascii_case(engine)) => {
            Ok(())
        }
        Some(engine) => Err(format!("{table} has the engine {engine}, which has no transactions; use InnoDB").into()),
        None => Err(format!("{table} is a view, or does not show its engine; load a table with InnoDB").into()),
    }
}

/// An upsert replaces the row that collides in any unique index.
pub(super) fn check_indexes(link: &Link, table: &str, columns: &[Column], key: &[usize]) -> Result<(), DynError> {
    let mut indexes = BTreeMap::<String, BTreeSet<String>>::new();
    for row in link.query(&format!("SHOW INDEX FROM {table} WHERE Non_unique = 0"), &[])? {
        let [_, _, index, _, column, _, _, prefix, ..] = &row[..] else { continue };
        indexes
            .entry(index.clone())
            .or_default()
            .insert(format!("{column}{}", if prefix.is_empty() { "" } else { "(" }));
    }
    let key = BTreeSet::from_iter(key.iter().map(|at| columns[*at].name.clone()));
    if !indexes.values().any(|index| *index == key) {
        return Err(format!("`upsert` needs a unique index on exactly ({})", Vec::from_iter(key).join(", ")).into());
    }
    let is_written = |name: &String| columns.iter().any(|column| column.name == name.trim_end_matches('('));
    match indexes.iter().find(|(_, index)| !index.is_superset(&key) && index.iter().any(is_written)) {
        Some((name, _)) => Err(format!(
            "with the further unique index `{name}`, an upsert could overwrite a row that has another key; drop that index"
        )
        .into()),
        None => Ok(()),
    }
}
