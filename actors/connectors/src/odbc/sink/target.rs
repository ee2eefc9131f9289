//! Checks a sink's columns against the table's, because databases silently round values that do not fit.

use std::collections::HashMap;

use jiff::tz::TimeZone;
use millrace_formats::{Field, Schema, Type, copy_text};

use super::mysql;
use super::options::Table;
use crate::database::limit::Limit;
use crate::fault::DynError;
use crate::odbc::column::{Column, ColumnKind};
use crate::odbc::connection::Link;
use crate::odbc::dialect::Dialect;
use crate::odbc::errors::SqlError;
use crate::odbc::parameter::{self, MAX_PARAMETERS, Parameter};

/// SQL Server's limit.
const MAX_ROWS: usize = 1000;

/// The values of a staged row. `None` is NULL.
pub(super) type Values = Vec<Option<String>>;

pub(super) struct Target {
    pub(super) name: String,
    dialect: Dialect,
    /// All columns of the table, when it was checked.
    pub(super) all: Vec<Column>,
    pub(super) schema: Schema,
    /// For each field: its column, and what to check of each value.
    columns: Vec<Column>,
    limits: Vec<Vec<Limit>>,
    key: Vec<usize>,
}

/// Fails for a pair of types that would change most values. The text continues "its column `name` ".
fn limits(ty: Type, column: &Column) -> Result<Vec<Limit>, String> {
    use ColumnKind::*;
    let wrong_type = || format!("is of the type {}, which cannot hold every {ty}", column.type_name);
    Ok(match (ty, column.kind) {
        _ if column.type_name == "smalldatetime" => return Err(wrong_type()),
        (_, Text | Other) | (Type::Bytes, Binary) | (Type::Bool, Bool | Exact { .. }) | (Type::Float, Double) => vec![],
        (Type::Decimal { scale, .. }, Exact { decimals: Some(kept) }) if kept < scale.into() => {
            return Err(format!("keeps {kept} decimals of {scale}"));
        }
        (Type::Int | Type::Decimal { .. } | Type::Text, Exact { decimals }) => Vec::from_iter(
            decimals.filter(|kept| *kept < 0 || ty == Type::Text).map(|kept| Limit::Decimals(kept.into())),
        ),
        (Type::Int | Type::Text, Double) => vec![Limit::Double],
        (Type::Text, Single) => vec![Limit::Single],
        (Type::Text, Bool) | (Type::Date, Date | Timestamp { .. }) => vec![],
        (Type::Text, Date) => vec![Limit::Midnight],
        (Type::Timestamp, Timestamp { digits, .. }) => vec![Limit::Fraction(digits.into())],
        (Type::Text, Timestamp { digits, .. } | Time { digits }) => vec![Limit::Fraction(digits.into()), Limit::Utc],
        _ => return Err(wrong_type()),
    })
}

impl Target {
    pub(super) fn columns_now(link: &Link, name: &str) -> Result<Vec<Column>, DynError> {
        crate::odbc::rows::each(link, &format!("SELECT * FROM {name} WHERE 1 = 0"), &[], |_, _| Ok(()))
    }

    pub(super) fn check(link: &Link, table: &Table, schema: Schema) -> Result<Self, DynError> {
        let name = table.beside(&table.name);
        let all = Self::columns_now(link, &name)?;
        let fit = |Field { name, ty, .. }: &Field| {
            let column = Column::named(&all, name).ok_or_else(|| {
                format!(
                    "the table has no column `{name}`; add it to the table, or leave it out of the sink's `columns`"
                )
            })?;
            let lossy = |loss| format!("its column `{name}` {loss}; widen it, or cast in `columns`");
            Ok::<_, String>((column.clone(), limits(*ty, column).map_err(lossy)?))
        };
        let (columns, limits): (Vec<_>, _) = schema.fields.iter().map(fit).collect::<Result<_, _>>()?;
        let key = Vec::from_iter(table.key.iter().filter_map(|name| schema.position(name)));
        if link.dialect == Dialect::MySql {
            mysql::check_transactional(link, &name)?;
            if !key.is_empty() {
                mysql::check_indexes(link, &name, &columns, &key)?;
            }
        }
        let target = Self { name, dialect: link.dialect, all, schema, columns, limits, key };
        target.check_rights(link).map(|()| target)
    }

    fn check_rights(&self, link: &Link) -> Result<(), DynError> {
        let name = &self.name;
        let all = Vec::from_iter(self.columns.iter().map(|column| self.dialect.identifier(&column.name))).join(", ");
        link.execute(&format!("INSERT INTO {name} ({all}) SELECT {all} FROM {name} WHERE 1 = 0"), &[])?;
        let Some(last) = self.columns.last().filter(|_| !self.key.is_empty()) else { return Ok(()) };
        link.execute(&format!("UPDATE {name} SET {0} = {0} WHERE 1 = 0", self.dialect.identifier(&last.name)), &[])
    }

    pub(super) fn rows_at_once(&self) -> usize {
        (MAX_PARAMETERS / self.columns.len().max(1)).min(MAX_ROWS)
    }

    /// The values of a staged row, or why it would not be stored as it is.
    pub(super) fn values(&self, row: &[u8]) -> Result<Values, String> {
        let values =
            Vec::from_iter(copy_text::values(row).map(|value| Some(String::from_utf8_lossy(&value?).into_owned())));
        for (at, (value, column)) in values.iter().zip(&self.columns).enumerate() {
            let Column { name, type_name, .. } = column;
            match value {
                None if self.key.contains(&at) => return Err(format!("the key of an upsert is NULL: column {name}")),
                // Some drivers end a text at a NUL.
                Some(text) if text.contains('\0') || self.limits[at].iter().any(|limit| !limit.allows(text)) => {
                    return Err(format!("the type {type_name} would not keep this value exactly: column {name}"));
                }
                _ => {}
            }
        }
        Ok(values)
    }

    /// Of two rows with one key the later counts.
    pub(super) fn statement<'a>(&self, rows: impl Iterator<Item = &'a Values>) -> (String, Vec<Parameter>) {
        let mut rows = Vec::from_iter(rows.enumerate());
        if !self.key.is_empty() {
            let key = |row: &'a Values| Vec::from_iter(self.key.iter().map(|at| &row[*at]));
            let last: HashMap<_, _> = rows.iter().map(|(at, row)| (key(row), *at)).collect();
            rows.retain(|(at, row)| last[&key(row)] == *at);
        }
        let bind = |(value, (field, column)): (&Option<String>, (&Field, _))| {
            parameter::of_field(value.as_deref(), field.ty, column, self.dialect, &TimeZone::UTC)
        };
        let values = rows.iter().flat_map(|(_, row)| row.iter().zip(self.schema.fields.iter().zip(&self.columns)));
        (self.dialect.load(&self.name, &self.columns, &self.key, rows.len()), values.map(bind).collect())
    }

    /// The database's message, if one row has caused the error.
    pub(super) fn refusal(&self, error: &DynError) -> Option<String> {
        let SqlError { message, .. } = SqlError::of(error).filter(|error| error.is_of_row(self.dialect))?;
        // A column that is NOT NULL and that the sink does not write would refuse every row.
        let is_named = |column: &Column| {
            ['"', '\''].iter().any(|quote| message.contains(&format!("{quote}{}{quote}", column.name)))
        };
        let lacks_column =
            self.all.iter().any(|column| column.is_required && !self.columns.contains(column) && is_named(column));
        (!lacks_column || !message.to_lowercase().contains("null")).then(|| message.clone())
    }
}
