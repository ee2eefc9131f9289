//! The statement of a `query` step.

use millrace_formats::{Field, Type};
use millrace_operators::QueryKey;
use tokio_postgres::types::{self, ToSql};
use tokio_postgres::{Client, Statement};

use super::client::{Postgres, identifier};
use crate::database::keyed::{Asked, KeyedQuery, civil_text};
use crate::database::lookup::Exporting;
use crate::fault::DynError;

const UNTRANSLATABLE_CHARACTER: &str = "22P05";

pub(crate) struct Session {
    client: Client,
    statement: Statement,
    /// For each part of the key: whether its column is a time without a zone.
    is_civil: Vec<bool>,
}

fn sql_type(ty: Type, is_civil: bool) -> &'static str {
    match ty {
        Type::Int => "bigint",
        Type::Float => "float8",
        Type::Bool => "boolean",
        Type::Decimal { .. } => "numeric",
        Type::Date => "date",
        Type::Timestamp if is_civil => "timestamp",
        Type::Timestamp => "timestamptz",
        Type::Bytes => "bytea",
        Type::Text | Type::List(_) | Type::Struct(_) => "text",
    }
}

fn column(field: &Field) -> String {
    format!("asked.{}", identifier(&field.name))
}

impl Asked for Postgres {
    type Session = Session;

    const KEYS_AT_ONCE: usize = 10_000;

    async fn open(&self, KeyedQuery { sql, shape, .. }: &KeyedQuery) -> Result<Session, DynError> {
        let client = self.connect().await?;
        let key = Vec::from_iter(shape.key.fields.iter().map(column)).join(", ");
        let rows = format!("FROM (\n{sql}\n) AS asked");
        let of_key = client.prepare(&format!("SELECT {key} {rows}")).await?;
        let is_civil = Vec::from_iter(of_key.columns().iter().map(|part| *part.type_() == types::Type::TIMESTAMP));
        let list =
            |(at, field): (usize, &Field)| format!("${}::text[]::{}[]", at + 1, sql_type(field.ty, is_civil[at]));
        let lists = Vec::from_iter(shape.key.fields.iter().enumerate().map(list)).join(", ");
        let text = |field: &Field| match field.ty.is_nested() {
            true => format!("to_jsonb({})::text", column(field)),
            false => format!("{}::text", column(field)),
        };
        let texts = Vec::from_iter(shape.key.fields.iter().chain(&shape.values.fields).map(text)).join(", ");
        let statement = format!("SELECT {texts} {rows} WHERE ({key}) IN (SELECT * FROM unnest({lists}))");
        Ok(Session { statement: client.prepare(&statement).await?, client, is_civil })
    }

    async fn fetch(session: &Session, query: &KeyedQuery, keys: &[QueryKey]) -> Result<Vec<Vec<String>>, DynError> {
        let list = |(at, field): (usize, &Field)| {
            Vec::from_iter(keys.iter().map(|key| match field.ty {
                Type::Bytes => format!("\\x{}", key[at]),
                Type::Timestamp if session.is_civil[at] => civil_text(&key[at], &query.shape.zone),
                _ => key[at].clone(),
            }))
        };
        let lists = Vec::from_iter(query.shape.key.fields.iter().enumerate().map(list));
        let parameters = Vec::from_iter(lists.iter().map(|list| list as &(dyn ToSql + Sync)));
        session.client.batch_execute(&Self::begin_reading(query.timeout)).await?;
        let rows = session.client.query(&session.statement, &parameters).await;
        session.client.batch_execute("ROLLBACK").await?;
        let texts = |row: &tokio_postgres::Row| {
            (0..row.len()).map(|at| Ok(row.try_get::<_, Option<String>>(at)?.unwrap_or_default())).collect()
        };
        rows?.iter().map(texts).collect()
    }

    fn lacks_character(error: &DynError) -> bool {
        Self::sql_state(error) == Some(UNTRANSLATABLE_CHARACTER)
    }
}
