//! The SQL statements of a source. Products share no hash function, so rows are hashed here.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::column::{Column, ColumnKind};
use super::connection::Connection;
use super::data_source::DataSource;
use super::parameter::{self, Parameter};
use super::rows::{self, Row};
use crate::database::polling::{Checksum, Page, Polled, PolledQuery, Query, RowHash, Span};
use crate::fault::DynError;

struct Session<'a> {
    options: &'a PolledQuery,
    connection: Connection,
    rising: Arc<Column>,
}

async fn rising_column(connection: &Connection, options: &PolledQuery) -> Result<Arc<Column>, DynError> {
    let column = Column::of_query(&connection.columns_of(&options.sql).await?, &options.column)?.clone();
    match column.kind {
        ColumnKind::Text
        | ColumnKind::Exact { .. }
        | ColumnKind::Date
        | ColumnKind::Timestamp { .. }
        | ColumnKind::Binary => Ok(column.into()),
        _ => Err(format!("a column of the type {} cannot be `rising`; cast it in the query", column.type_name).into()),
    }
}

impl Polled for DataSource {
    async fn poll<'a>(&self, options: &'a PolledQuery) -> Result<impl Query + 'a, DynError> {
        let connection = Connection::open(self, options.timeout).await?;
        Ok(Session { rising: rising_column(&connection, options).await?, options, connection })
    }
}

fn hash(value: &str, line: &[u8]) -> RowHash {
    RowHash::new(xxh3_64(value.as_bytes()) as i64, xxh3_64(line) as i32)
}

impl Session<'_> {
    fn name(&self) -> String {
        format!("polled.{}", self.connection.dialect.identifier(&self.rising.name))
    }

    fn bind(&self, value: &str) -> Result<Parameter, DynError> {
        Ok(match self.rising.kind {
            ColumnKind::Text => parameter::text(Some(value)),
            ColumnKind::Binary => Box::new(odbc_api::IntoParameter::into_parameter(hex::decode(value)?)),
            _ => parameter::typed(Some(value), self.rising.data_type),
        })
    }

    /// Folds the rows whose rising value passes the comparisons. `end` follows the condition.
    async fn fold<T: Default + Send + 'static>(
        &self,
        selected: &str,
        comparisons: &[(&str, Option<&str>)],
        end: &str,
        mut visit: impl FnMut(&mut T, &str, &[Column], &Row) -> Result<(), DynError> + Send + 'static,
    ) -> Result<T, DynError> {
        let name = self.name();
        let is_integer =
            self.rising.kind == ColumnKind::Exact { decimals: Some(0) } && self.rising.type_name != "numeric";
        let marker = self.connection.dialect.marker(&self.rising, is_integer);
        let mut sql = format!("SELECT {selected} FROM (\n{}\n) polled WHERE {name} IS NOT NULL", self.options.sql);
        let mut parameters = Vec::new();
        for (operator, value) in comparisons.iter().filter_map(|(operator, value)| Some((operator, (*value)?))) {
            sql += &format!(" AND {name} {operator} {marker}");
            parameters.push(self.bind(value)?);
        }
        sql += end;
        let rising = self.rising.clone();
        let fold = self.connection.run(move |link| {
            let mut folded = T::default();
            rows::each(link, &sql, &parameters, |columns, row| {
                // With another type, the values would have other texts and pass for new ones.
                let at = columns.iter().position(|column| column.name == rising.name && column.kind == rising.kind);
                let value =
                    at.and_then(|at| row[at].as_deref()).ok_or("the rising column was altered during the poll")?;
                visit(&mut folded, value, columns, row)
            })?;
            Ok(folded)
        });
        fold.await
    }

    async fn one_value(
        &self,
        comparisons: &[(&str, Option<&str>)],
        order: &str,
        skipped: usize,
    ) -> Result<Option<String>, DynError> {
        let name = self.name();
        let end = format!(" ORDER BY {name} {order} {}", self.connection.dialect.row_after(skipped));
        let keep = |found: &mut Option<String>, value: &str, _: &[Column], _: &Row| {
            *found = Some(value.to_owned());
            Ok(())
        };
        self.fold(&name, comparisons, &end, keep).await
    }
}

fn bounds(span: Span<'_>) -> [(&'static str, Option<&str>); 2] {
    [(">", span.above), ("<=", span.up_to)]
}

impl Query for Session<'_> {
    async fn begin(&mut self) -> Result<String, DynError> {
        self.rising = rising_column(&self.connection, self.options).await?;
        Ok(serde_json::json!([self.options.sql, self.options.after, format!("{:?}", self.rising.kind)]).to_string())
    }

    /// Each statement is a transaction.
    async fn end(&self) -> Result<(), DynError> {
        Ok(())
    }

    async fn page_end(&self, span: Span<'_>, rows: usize) -> Result<Option<(String, bool)>, DynError> {
        match self.one_value(&bounds(span), "ASC", rows - 1).await? {
            Some(value) => Ok(Some((value, true))),
            None => Ok(self.one_value(&bounds(span), "DESC", 0).await?.map(|value| (value, false))),
        }
    }

    async fn has_reached(&self, value: &str) -> Result<bool, DynError> {
        Ok(self.one_value(&[(">=", Some(value))], "ASC", 0).await?.is_some())
    }

    async fn checksum(&self, span: Span<'_>) -> Result<Checksum, DynError> {
        let add = |sum: &mut Checksum, value: &str, _: &[Column], _: &Row| {
            *sum = sum.with(&[hash(value, &[])]);
            Ok(())
        };
        self.fold(&self.name(), &bounds(span), "", add).await
    }

    async fn page(&self, span: Span<'_>) -> Result<Page, DynError> {
        let add = |page: &mut Page, value: &str, columns: &[Column], row: &Row| {
            if page.header.is_empty() {
                page.header = rows::csv_header(columns).into();
            }
            let mut line = Vec::new();
            rows::push_csv_row(columns, row, &mut line);
            let hash = hash(value, &line);
            page.push(line.into(), hash)
        };
        self.fold("polled.*", &bounds(span), &format!(" ORDER BY {}", self.name()), add).await
    }

    /// ODBC cannot see other transactions. Their rows are found as late rows.
    async fn wait_for_writers(&mut self) -> Result<(), DynError> {
        Ok(())
    }
}
