//! Where the SQL of the products differs.

use super::column::{Column, ColumnKind};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// Also MariaDB.
    MySql,
    Oracle,
    Postgres,
    SqlServer,
    /// Db2, and any product that is not known.
    Standard,
}

impl Dialect {
    /// `product` is the name that the driver reports.
    pub(super) fn of(product: &str) -> Self {
        let known = [
            ("mysql", Self::MySql),
            ("mariadb", Self::MySql),
            ("oracle", Self::Oracle),
            ("postgres", Self::Postgres),
            ("sql server", Self::SqlServer),
        ];
        known.into_iter().find(|(name, _)| product.to_lowercase().contains(name)).map_or(Self::Standard, |(_, it)| it)
    }

    /// They make values independent of the database's defaults. ODBC has no time zones, so each session is in UTC.
    pub(super) fn settings(self) -> &'static [&'static str] {
        match self {
            Self::MySql => &[
                "SET time_zone = '+00:00'",
                "SET sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES', 'NO_AUTO_VALUE_ON_ZERO')",
            ],
            Self::Oracle => &["ALTER SESSION SET TIME_ZONE = '+00:00' NLS_NUMERIC_CHARACTERS = '.,'"],
            Self::Postgres => &[
                "SET TIME ZONE 'UTC'",
                "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
            ],
            Self::SqlServer => &["SET ANSI_WARNINGS ON; SET XACT_ABORT OFF; SET NOCOUNT ON"],
            Self::Standard => &[],
        }
    }

    pub(super) fn identifier(self, name: &str) -> String {
        let quote = if self == Self::MySql { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    /// The clause that keeps only one row of an ordered result.
    pub(super) fn row_after(self, skipped: usize) -> String {
        match self {
            Self::MySql => format!("LIMIT 1 OFFSET {skipped}"),
            _ => format!("OFFSET {skipped} ROWS FETCH NEXT 1 ROWS ONLY"),
        }
    }

    /// The marker of a parameter that is compared with this column.
    pub(super) fn marker(self, column: &Column, is_integer: bool) -> String {
        let cast = |to: &str| format!("CAST(? AS {to})");
        match (self, column.kind) {
            // Otherwise both would be compared as floating-point numbers.
            (Self::MySql, ColumnKind::Exact { .. }) if is_integer => cast("DECIMAL(65)"),
            (Self::MySql, ColumnKind::Exact { .. }) => cast("DECIMAL(65, 30)"),
            // Otherwise a value beyond the column's range would be an error.
            (Self::Postgres, ColumnKind::Exact { .. }) => cast(if is_integer { "bigint" } else { "numeric" }),
            (Self::SqlServer, _) if column.type_name == "datetime" => cast("datetime"),
            _ => "?".to_owned(),
        }
    }

    /// A table of so many rows of parameters.
    fn incoming(self, columns: &[Column], rows: usize) -> String {
        let marker = |column: &Column| match self {
            Self::Oracle => format!("? {}", self.identifier(&column.name)),
            // The driver reports a column with a sequence by a name that is no type.
            Self::Postgres if column.type_name.ends_with("serial") || column.type_name.ends_with(" identity") => {
                "CAST(? AS numeric)".to_owned()
            }
            Self::Postgres if column.type_name.contains(" time zone") => format!("CAST(? AS {})", column.type_name),
            Self::Postgres if column.kind != ColumnKind::Text => {
                format!("CAST(? AS {})", self.identifier(&column.type_name))
            }
            _ => "?".to_owned(),
        };
        let row = Vec::from_iter(columns.iter().map(marker)).join(", ");
        match self {
            Self::Oracle => vec![format!("SELECT {row} FROM dual"); rows].join(" UNION ALL "),
            _ => format!("VALUES {}", vec![format!("({row})"); rows].join(", ")),
        }
    }

    /// One statement for so many rows, which the database takes or refuses as a whole. `key` has positions in `columns`.
    pub(super) fn load(self, table: &str, columns: &[Column], key: &[usize], rows: usize) -> String {
        let names = Vec::from_iter(columns.iter().map(|column| self.identifier(&column.name)));
        let each = |is_key: bool, text: &dyn Fn(&str) -> String| {
            Vec::from_iter(
                names.iter().enumerate().filter(|(at, _)| key.contains(at) == is_key).map(|(_, it)| text(it)),
            )
        };
        let all = names.join(", ");
        let incoming = self.incoming(columns, rows);
        let insert = format!("INSERT INTO {table} ({all}) {incoming}");
        if key.is_empty() {
            return insert;
        }
        if self == Self::MySql {
            let changes = each(key.len() == names.len(), &|name| format!("{name} = VALUES({name})"));
            return format!("{insert} ON DUPLICATE KEY UPDATE {}", changes.join(", "));
        }
        let (lock, end) = if self == Self::SqlServer { (" WITH (HOLDLOCK)", ";") } else { ("", "") };
        let alias = if self == Self::Oracle { String::new() } else { format!(" ({all})") };
        let same = each(true, &|name| format!("known.{name} = incoming.{name}")).join(" AND ");
        let update = match each(false, &|name| format!("{name} = incoming.{name}")).join(", ") {
            none if none.is_empty() => none,
            changes => format!("WHEN MATCHED THEN UPDATE SET {changes} "),
        };
        let values = Vec::from_iter(names.iter().map(|name| format!("incoming.{name}"))).join(", ");
        format!(
            "MERGE INTO {table}{lock} known USING ({incoming}) incoming{alias} ON ({same}) \
             {update}WHEN NOT MATCHED THEN INSERT ({all}) VALUES ({values}){end}"
        )
    }
}
