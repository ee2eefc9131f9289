//! A column of a result, as the driver describes it.

use odbc_api::{ColumnDescription, DataType, Nullability, ResultSetMetadata};

use super::dialect::Dialect;
use super::driver_manager::type_name;
use crate::fault::DynError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ColumnKind {
    Text,
    /// With the decimals that it keeps, where that is fixed.
    Exact {
        decimals: Option<i16>,
    },
    Single,
    Double,
    Bool,
    Date,
    /// With its digits of a second. It is an instant if the database converts it to the session's zone.
    Timestamp {
        digits: i16,
        is_instant: bool,
    },
    Time {
        digits: i16,
    },
    Binary,
    /// Such as a UUID or JSON. It is sent and read as text.
    Other,
}

#[derive(Clone, PartialEq)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: ColumnKind,
    /// In lower case.
    pub(super) type_name: String,
    pub(super) data_type: DataType,
    pub(super) is_required: bool,
}

fn kind(dialect: Dialect, data_type: DataType, name: &str) -> ColumnKind {
    use DataType::*;
    match (dialect, data_type, name) {
        (Dialect::Postgres, _, "bool") | (_, Bit, _) => ColumnKind::Bool,
        (Dialect::Postgres, _, "money") => ColumnKind::Exact { decimals: Some(2) },
        (Dialect::Postgres, _, "text" | "varchar" | "char" | "bpchar") => ColumnKind::Text,
        (_, Decimal { scale, .. } | Numeric { scale, .. }, _) => ColumnKind::Exact { decimals: Some(scale) },
        (_, _, "number" | "decfloat") => ColumnKind::Exact { decimals: None },
        (_, TinyInt | SmallInt | Integer | BigInt, _) => ColumnKind::Exact { decimals: Some(0) },
        (_, Real, _) => ColumnKind::Single,
        (_, Float { .. } | Double, _) => ColumnKind::Double,
        (_, Date, _) => ColumnKind::Date,
        // It counts in 300ths of a second.
        (Dialect::SqlServer, _, "datetime") => ColumnKind::Timestamp { digits: 2, is_instant: false },
        (_, Timestamp { precision }, _) => {
            let is_instant = matches!((dialect, name), (Dialect::MySql, "timestamp") | (_, "timestamptz"));
            ColumnKind::Timestamp {
                digits: precision,
                is_instant: is_instant || name.ends_with("local time zone") || name.ends_with("with time zone"),
            }
        }
        (_, Time { precision }, _) => ColumnKind::Time { digits: precision },
        (_, Binary { .. } | Varbinary { .. } | LongVarbinary { .. }, _) => ColumnKind::Binary,
        (Dialect::Postgres, ..) | (_, Other { .. } | Unknown, _) => ColumnKind::Other,
        _ => ColumnKind::Text,
    }
}

impl Column {
    pub(super) fn all_of(result: &mut impl ResultSetMetadata, dialect: Dialect) -> Result<Vec<Self>, DynError> {
        let count = u16::try_from(result.num_result_cols()?)?;
        let column = |number| {
            let mut description = ColumnDescription::default();
            result.describe_col(number, &mut description)?;
            let type_name = type_name(&result.as_stmt_ref(), number);
            Ok(Self {
                name: description.name_to_string()?,
                kind: kind(dialect, description.data_type, &type_name),
                type_name,
                data_type: description.data_type,
                is_required: description.nullability == Nullability::NoNulls,
            })
        };
        (1..=count).map(column).collect()
    }

    /// Databases fold names to one case, so the case counts only between two columns.
    pub(super) fn named<'a>(columns: &'a [Self], name: &str) -> Option<&'a Self> {
        let exact = columns.iter().find(|column| column.name == name);
        exact.or_else(|| columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)))
    }

    /// Like `named`, for a column that the query must have.
    pub(super) fn of_query<'a>(columns: &'a [Self], name: &str) -> Result<&'a Self, DynError> {
        let names = || Vec::from_iter(columns.iter().map(|column| &*column.name)).join(", ");
        Self::named(columns, name).ok_or_else(|| format!("the query gives {}, but not `{name}`", names()).into())
    }

    /// The driver's text of a value, in the form that a field reads.
    pub(super) fn field_text(&self, mut text: String) -> String {
        match self.kind {
            ColumnKind::Timestamp { is_instant: true, .. } if text.ends_with(|c: char| c.is_ascii_digit()) => {
                text + "Z"
            }
            // CHAR pads its values.
            ColumnKind::Text if matches!(self.data_type, DataType::Char { .. } | DataType::WChar { .. }) => {
                text.truncate(text.trim_end_matches(' ').len());
                text
            }
            _ => text,
        }
    }
}
