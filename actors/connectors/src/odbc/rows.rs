//! Runs a statement, and reads its rows as text.

use odbc_api::handles::StatementRef;
use odbc_api::{Cursor, CursorImpl};

use super::column::{Column, ColumnKind};
use super::connection::Link;
use super::dialect::Dialect;
use super::parameter::Parameter;
use crate::fault::DynError;

/// `None` is NULL. Binary values are hexadecimal.
pub(super) type Row = [Option<String>];

fn read(
    cursor: &mut CursorImpl<StatementRef>,
    dialect: Dialect,
    mut visit: impl FnMut(&[Column], &Row) -> Result<(), DynError>,
) -> Result<Vec<Column>, DynError> {
    let columns = Column::all_of(cursor, dialect)?;
    let (mut units, mut bytes, mut values) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(mut row) = cursor.next_row()? {
        values.clear();
        for (number, column) in (1..).zip(&columns) {
            values.push(match column.kind {
                _ if column.type_name.ends_with("with time zone") && dialect == Dialect::Oracle => {
                    return Err(
                        format!("the driver drops the zone of `{}`; use TO_CHAR in the query", column.name).into()
                    );
                }
                ColumnKind::Binary => row.get_binary(number, &mut bytes)?.then(|| hex::encode(&bytes)),
                _ => row.get_wide_text(number, &mut units)?.then(|| String::from_utf16(&units)).transpose()?,
            });
        }
        visit(&columns, &values)?;
    }
    Ok(columns)
}

/// Returns the result's columns.
pub(super) fn each(
    link: &Link,
    sql: &str,
    parameters: &[Parameter],
    visit: impl FnMut(&[Column], &Row) -> Result<(), DynError>,
) -> Result<Vec<Column>, DynError> {
    let mut statement = link.statement()?;
    let Some(mut cursor) = statement.execute(sql, parameters)? else { return Ok(Vec::new()) };
    let columns = read(&mut cursor, link.dialect, visit);
    // Dropping the cursor would panic if the connection is lost. Freeing the statement closes it too.
    cursor.into_stmt();
    columns
}

fn push_csv<'a>(values: impl ExactSizeIterator<Item = Option<std::borrow::Cow<'a, str>>>, out: &mut Vec<u8>) {
    let is_alone = values.len() == 1;
    for value in values {
        match value {
            None if !is_alone => {}
            Some(text) if !text.is_empty() && !text.contains([',', '"', '\n', '\r']) => out.extend(text.as_bytes()),
            text => out.extend(format!("\"{}\"", text.unwrap_or_default().replace('"', "\"\"")).as_bytes()),
        }
        out.push(b',');
    }
    out.pop();
    out.push(b'\n');
}

pub(super) fn csv_header(columns: &[Column]) -> Vec<u8> {
    let mut header = Vec::new();
    push_csv(columns.iter().map(|column| Some(column.name.as_str().into())), &mut header);
    header
}

pub(super) fn push_csv_row(columns: &[Column], row: &Row, out: &mut Vec<u8>) {
    push_csv(columns.iter().zip(row).map(|(column, value)| Some(column.field_text(value.clone()?).into())), out);
}
