//! The statements for the table `millrace_commits`.

use crate::database::commits::{OwnRow, StoredRow};
use crate::fault::DynError;
use crate::odbc::connection::Link;
use crate::odbc::dialect::Dialect;
use crate::odbc::parameter::{self, Parameter};

const OWN: &str = "WHERE state = ? AND sink = ?";

pub(super) fn read(link: &Link, table: &str) -> Result<Vec<StoredRow>, DynError> {
    let row = |row: Vec<String>| {
        let [state, sink, unit] = row.try_into().map_err(|_| "a row has too few columns")?;
        Ok(StoredRow { state, sink, unit: unit.parse()? })
    };
    link.query(&format!("SELECT state, sink, unit FROM {table}"), &[])?.into_iter().map(row).collect()
}

/// Reads the table, which it creates if necessary.
pub(super) fn open(link: &Link, table: &str) -> Result<Vec<StoredRow>, DynError> {
    read(link, table).or_else(|_| {
        let columns = "state VARCHAR(400) NOT NULL, sink VARCHAR(200) NOT NULL, unit DECIMAL(19) NOT NULL";
        let engine = if link.dialect == Dialect::MySql { " ENGINE = InnoDB COLLATE = utf8mb4_bin" } else { "" };
        let created =
            link.execute(&format!("CREATE TABLE {table} ({columns}, PRIMARY KEY (state, sink)){engine}"), &[]);
        // Another shard may have been faster.
        read(link, table).map_err(|unread| created.err().unwrap_or(unread))
    })
}

fn key(own: &OwnRow) -> [Parameter; 2] {
    [&own.owner, &own.sink].map(|part| parameter::text(Some(part)))
}

pub(super) fn insert(link: &Link, own: &OwnRow) -> Result<(), DynError> {
    let values = Vec::from_iter(key(own).into_iter().chain([parameter::integer(own.unit)]));
    link.execute(&format!("INSERT INTO {} (state, sink, unit) VALUES (?, ?, ?)", own.table), &values)
}

pub(super) fn unit(link: &Link, own: &OwnRow) -> Result<u64, DynError> {
    match &link.query(&format!("SELECT unit FROM {} {OWN}", own.table), &key(own))?[..] {
        [row] => Ok(row[0].parse()?),
        _ => Err(format!("{} no longer has exactly one row for this sink", own.table).into()),
    }
}

/// Raises the row's unit to at least `to`, and returns what it was. The row stays locked until the transaction ends.
pub(super) fn advance(link: &Link, own: &OwnRow, to: u64) -> Result<u64, DynError> {
    // This waits for a transaction of an earlier run that may yet commit.
    link.execute(&format!("UPDATE {} SET unit = unit {OWN}", own.table), &key(own))?;
    let before = unit(link, own)?;
    let values = Vec::from_iter([parameter::integer(to.max(before))].into_iter().chain(key(own)));
    link.execute(&format!("UPDATE {} SET unit = ? {OWN}", own.table), &values)?;
    Ok(before)
}
