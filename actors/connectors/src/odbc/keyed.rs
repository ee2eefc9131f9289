//! The statement of a `query` step.

use std::sync::Arc;

use millrace_formats::{Field, Type};
use millrace_operators::QueryKey;

use super::column::{Column, ColumnKind};
use super::connection::Connection;
use super::data_source::DataSource;
use super::errors::SqlError;
use super::{parameter, rows};
use crate::database::keyed::{Asked, KeyedQuery};
use crate::fault::DynError;

pub(crate) struct Session {
    connection: Connection,
    /// Those of the key, and then those of the values.
    columns: Arc<[Column]>,
}

/// Otherwise the database would convert each row and use no index, or fail at one key that it cannot convert.
fn check_comparable(field: &Field, column: &Column) -> Result<(), DynError> {
    match (field.ty, column.kind) {
        (Type::Text, ColumnKind::Text)
        | (Type::Int | Type::Decimal { .. }, ColumnKind::Exact { .. })
        | (Type::Date, ColumnKind::Date)
        | (Type::Timestamp, ColumnKind::Timestamp { .. })
        | (Type::Bytes, ColumnKind::Binary) => Ok(()),
        (ty, _) => {
            let Column { name, type_name, .. } = column;
            Err(format!(
                "the column `{name}` is of the type {type_name}, and its key of the type {ty}; cast one of them"
            )
            .into())
        }
    }
}

impl Asked for DataSource {
    type Session = Session;

    /// Oracle's limit for a list.
    const KEYS_AT_ONCE: usize = 1000;

    async fn open(&self, KeyedQuery { sql, shape, timeout }: &KeyedQuery) -> Result<Session, DynError> {
        let connection = Connection::open(self, *timeout).await?;
        let all = connection.columns_of(sql).await?;
        let names = shape.key.names().chain(shape.values.names());
        let columns: Arc<[_]> = names.map(|name| Column::of_query(&all, name).cloned()).collect::<Result<_, _>>()?;
        shape.key.fields.iter().zip(&*columns).try_for_each(|(field, column)| check_comparable(field, column))?;
        Ok(Session { connection, columns })
    }

    async fn fetch(session: &Session, query: &KeyedQuery, keys: &[QueryKey]) -> Result<Vec<Vec<String>>, DynError> {
        let dialect = session.connection.dialect;
        let parts = || query.shape.key.fields.iter().zip(&*session.columns);
        let name = |column: &Column| format!("asked.{}", dialect.identifier(&column.name));
        let marked = |(field, column): (&Field, _)| (name(column), dialect.marker(column, field.ty == Type::Int));
        let condition = match &Vec::from_iter(parts().map(marked))[..] {
            [(name, marker)] => format!("{name} IN ({})", vec![&**marker; keys.len()].join(", ")),
            several => {
                let same = Vec::from_iter(several.iter().map(|(name, marker)| format!("{name} = {marker}")));
                vec![same.join(" AND "); keys.len()].join(" OR ")
            }
        };
        let names = Vec::from_iter(session.columns.iter().map(name)).join(", ");
        let sql = format!("SELECT {names} FROM (\n{}\n) asked WHERE {condition}", query.sql);
        let bind = |(value, (field, column)): (&String, (&Field, _))| {
            parameter::of_field(Some(value), field.ty, column, dialect, &query.shape.zone)
        };
        let parameters = Vec::from_iter(keys.iter().flat_map(|key| key.iter().zip(parts()).map(bind)));
        let fetch = session.connection.run(move |link| {
            let mut found = Vec::new();
            rows::each(link, &sql, &parameters, |columns, row| {
                let text =
                    |(column, value): (&Column, &Option<String>)| column.field_text(value.clone().unwrap_or_default());
                found.push(columns.iter().zip(row).map(text).collect());
                Ok(())
            })?;
            Ok(found)
        });
        fetch.await
    }

    fn lacks_character(error: &DynError) -> bool {
        SqlError::of(error).is_some_and(SqlError::lacks_character)
    }
}
