//! Checks a sink's columns against the table's, because PostgreSQL silently rounds values that do not fit.

use bytes::Bytes;
use millrace_formats::{Schema, Type};
use tokio_postgres::Client;

use super::arrays::{self, ArrayColumn};
use crate::database::limit::Limit;
use crate::fault::DynError;

/// Each column with its type as declared, and as stored below any domains and arrays.
const COLUMNS: &str = "\
    WITH RECURSIVE typed (number, depth, id, modifier, is_array) AS ( \
        SELECT attnum, 0, atttypid, atttypmod, false FROM pg_attribute \
        WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped \
        UNION ALL SELECT number, depth + 1, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, \
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, is_array OR typtype <> 'd' \
        FROM typed JOIN pg_type ON pg_type.oid = id WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0) \
    SELECT DISTINCT ON (number) attname::text, format_type(atttypid, atttypmod), id::regtype::text, modifier, is_array, \
        attnotnull AND NOT atthasdef AND attidentity = '' \
        AND (SELECT typdefault IS NULL FROM pg_type WHERE oid = atttypid) \
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal) \
    FROM typed JOIN pg_attribute ON attrelid = $1::text::regclass AND attnum = number ORDER BY number, depth DESC";
/// The most decimals of a second that any time type keeps.
const MAX_FRACTION_DIGITS: i32 = 6;
const NAME_BYTES: usize = 63;

#[derive(PartialEq)]
pub(super) struct Column {
    name: String,
    declared: String,
    stored: String,
    modifier: i32,
    is_array: bool,
    is_required: bool,
}

/// The fields whose values must be looked at one by one.
pub(super) struct Checks {
    checks: Vec<Check>,
    arrays: Vec<ArrayColumn>,
}

struct Check {
    position: usize,
    limits: Vec<Limit>,
    is_array: bool,
    refusal: String,
}

/// Why a column would change most values of its field. The text continues "its column `name` ".
#[derive(Debug, thiserror::Error)]
enum LossyColumn {
    #[error("keeps {kept} decimals of {scale}")]
    TooFewDecimals { kept: i32, scale: i32 },
    #[error("is of the type {declared}, which cannot hold every {field}")]
    WrongType { declared: String, field: Type },
    #[error(
        "is of the type {declared}, but a struct needs jsonb, json or text, and a list needs one of these or an array"
    )]
    NotForJson { declared: String },
}

pub(super) async fn read(client: &Client, target: &str) -> Result<Vec<Column>, DynError> {
    let column = |row: &tokio_postgres::Row| -> Result<Column, DynError> {
        Ok(Column {
            name: row.try_get(0)?,
            declared: row.try_get(1)?,
            stored: row.try_get(2)?,
            modifier: row.try_get(3)?,
            is_array: row.try_get(4)?,
            is_required: row.try_get(5)?,
        })
    };
    client.query(COLUMNS, &[&target]).await?.iter().map(column).collect()
}

/// Makes the session read `money` with a decimal point, and returns how many decimals that type has in this database.
async fn prepare_money(client: &Client) -> Result<i32, DynError> {
    let decimals: i32 = client.query_one("SELECT scale(0::money::numeric)", &[]).await?.try_get(0)?;
    // `money` is stored as a count of the smallest unit, so the locale may only be replaced by one with as many
    // decimals.
    if decimals == 2 {
        client.batch_execute("SET lc_monetary TO 'C'").await?;
    }
    match client.query_one("SELECT '-1.0'::money::numeric = -1", &[]).await {
        Ok(row) if row.try_get(0)? => Ok(decimals),
        Err(error) if error.as_db_error().is_none() => Err(error.into()),
        _ => Err("under its `lc_monetary`, a `money` column misreads a decimal point; use `numeric`".into()),
    }
}

impl Column {
    fn has_json(&self) -> bool {
        matches!(&*self.stored, "json" | "jsonb")
    }

    fn fraction_digits(&self) -> i32 {
        // An interval has its fields in the upper half, and every type has all bits set for its default.
        (self.modifier & 0xffff).min(MAX_FRACTION_DIGITS)
    }

    /// How many decimals of a number it keeps, where that is fixed.
    fn decimals(&self, of_money: i32) -> Option<i32> {
        match &*self.stored {
            // Eleven bits with a sign, above a header of four.
            "numeric" if self.modifier >= 4 => Some((((self.modifier - 4) & 0x7ff) ^ 0x400) - 0x400),
            "smallint" | "integer" | "bigint" => Some(0),
            "money" => Some(of_money),
            "interval" => Some(self.fraction_digits()),
            _ => None,
        }
    }

    /// The limits to check for each value. Fails for a pair of types that would change most values.
    fn limits(&self, ty: Type, decimals_of_money: i32) -> Result<Vec<Limit>, LossyColumn> {
        let fraction = Limit::Fraction(self.fraction_digits());
        let is_time = self.stored.starts_with("time") && self.stored.ends_with("time zone");
        let holds_json = self.has_json() || matches!(&*self.stored, "text" | "character varying");
        Ok(match (ty, &*self.stored, self.decimals(decimals_of_money)) {
            (Type::List(_), ..) if self.is_array => return self.limits(ty.innermost(), decimals_of_money),
            (Type::List(_) | Type::Struct(_), ..) if !holds_json => {
                return Err(LossyColumn::NotForJson { declared: self.declared.clone() });
            }
            (Type::Decimal { scale, .. }, _, Some(kept)) if kept < scale.into() => {
                return Err(LossyColumn::TooFewDecimals { kept, scale: scale.into() });
            }
            (Type::Float, _, Some(_))
            | (Type::Decimal { .. } | Type::Int | Type::Float, "real", _)
            | (Type::Decimal { .. }, "double precision", _)
            | (Type::Text, "money", _)
            | (Type::Timestamp, "date" | "time with time zone" | "time without time zone", _) => {
                return Err(LossyColumn::WrongType { declared: self.declared.clone(), field: ty });
            }
            (Type::Int, "numeric", Some(kept @ ..0)) | (Type::Text, "numeric", Some(kept)) => {
                vec![Limit::Decimals(kept)]
            }
            (Type::Int | Type::Text, "double precision", _) => vec![Limit::Double],
            (Type::Text, "real", _) => vec![Limit::Single],
            (Type::Text, "date", _) => vec![Limit::Midnight],
            (Type::Text, "timestamp without time zone" | "time without time zone", _) => vec![fraction, Limit::Utc],
            (Type::Text, stored, _) if is_time || stored == "interval" => vec![fraction],
            (Type::Timestamp, ..) if is_time && self.fraction_digits() < MAX_FRACTION_DIGITS => vec![fraction],
            (_, "name", _) => vec![Limit::Bytes(NAME_BYTES)],
            (_, "\"char\"", _) => vec![Limit::Bytes(1)],
            _ => Vec::new(),
        })
    }
}

impl Checks {
    /// Refuses a table that would change most values, or refuse every row.
    pub(super) async fn prepare(client: &Client, columns: &[Column], schema: &Schema) -> Result<Self, DynError> {
        let has_money =
            columns.iter().any(|column| column.stored == "money" && schema.position(&column.name).is_some());
        let decimals_of_money = if has_money { prepare_money(client).await? } else { 0 };
        let mut checks = Vec::new();
        let mut arrays = Vec::new();
        for (position, field) in schema.fields.iter().enumerate() {
            let name = &field.name;
            let column = columns.iter().find(|column| column.name == *name);
            let column = column.ok_or_else(|| {
                format!(
                    "the table has no column `{name}`; add it to the table, or leave it out of the sink's `columns`"
                )
            })?;
            let limits = column.limits(field.ty, decimals_of_money);
            let limits =
                limits.map_err(|loss| format!("its column `{name}` {loss}; widen it, or cast in `columns`"))?;
            if let Some(entry) = field.ty.entry().filter(|_| column.is_array) {
                arrays.push(ArrayColumn { position, entry, has_json: column.has_json() });
            }
            if !limits.is_empty() {
                let refusal = format!("the type {} would not keep this value exactly: column {name}", column.declared);
                checks.push(Check { position, limits, is_array: column.is_array, refusal });
            }
        }
        match columns.iter().find(|column| column.is_required && schema.position(&column.name).is_none()) {
            Some(Column { name, .. }) => {
                Err(format!("its column `{name}` is NOT NULL and has no default; add it to `columns`").into())
            }
            None => Ok(Self { checks, arrays }),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.checks.is_empty()
    }

    /// The lines of COPY, with each list in the form that its column needs.
    pub(super) fn with_arrays(&self, lines: Bytes) -> Bytes {
        if self.arrays.is_empty() { lines } else { arrays::rewrite(&self.arrays, &lines).into() }
    }

    /// Why this line of COPY would not be stored as it is.
    pub(super) fn refusal(&self, row: &[u8]) -> Option<&str> {
        let is_broken = |Check { position, limits, is_array, .. }: &&Check| {
            let value = row.split(|byte| *byte == b'\t').nth(*position).filter(|value| *value != b"\\N");
            let value = String::from_utf8_lossy(value.unwrap_or_default());
            let mut elements = value.split(|c| *is_array && "{[,\"]}".contains(c));
            elements.any(|element| limits.iter().any(|limit| !limit.allows(element)))
        };
        self.checks.iter().find(is_broken).map(|check| &*check.refusal)
    }
}
