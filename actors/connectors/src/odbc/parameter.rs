//! Binds values. Numbers and times travel as text with their SQL type, so that no digit is lost on the way.

use std::num::NonZeroUsize;

use jiff::tz::TimeZone;
use millrace_formats::Type;
use odbc_api::parameter::{InputParameter, VarCharBox, WithDataType};
use odbc_api::{DataType, IntoParameter};

use super::column::{Column, ColumnKind};
use super::dialect::Dialect;
use crate::database::keyed::civil_text;

/// SQL Server's limit is 2,100.
pub(super) const MAX_PARAMETERS: usize = 2000;
const INT_DIGITS: usize = 19;
static UTC: TimeZone = TimeZone::UTC;

pub(super) type Parameter = Box<dyn InputParameter>;

pub(super) fn text(value: Option<&str>) -> Parameter {
    // The bindings' own length of an empty text is 0, which drivers refuse.
    match value.filter(|value| !value.is_empty()) {
        Some(value) => Box::new(value.to_owned().into_parameter()),
        None => {
            let data_type = DataType::WVarchar { length: NonZeroUsize::new(1) };
            Box::new(WithDataType::new(value.map(str::to_owned).into_parameter(), data_type))
        }
    }
}

/// `value` is ASCII.
pub(super) fn typed(value: Option<&str>, data_type: DataType) -> Parameter {
    let text = value.map_or_else(VarCharBox::null, |value| VarCharBox::from_string(value.to_owned()));
    Box::new(WithDataType::new(text, data_type))
}

pub(super) fn integer(value: u64) -> Parameter {
    typed(Some(&value.to_string()), DataType::Decimal { precision: INT_DIGITS, scale: 0 })
}

/// A field's value as the server prints it, for this column. A time without a zone is given in `zone`.
pub(super) fn of_field(value: Option<&str>, ty: Type, column: &Column, dialect: Dialect, zone: &TimeZone) -> Parameter {
    match (ty, column.kind) {
        (Type::Bytes, ColumnKind::Binary) => {
            Box::new(value.and_then(|value| hex::decode(value.trim_start_matches("\\x")).ok()).into_parameter())
        }
        (_, ColumnKind::Text) => text(value),
        (Type::Bool, _) => Box::new(value.map(|value| i32::from(value == "true")).into_parameter()),
        // Oracle's driver has no integers of 64 bits.
        (Type::Int, _) if dialect == Dialect::Oracle => {
            typed(value, DataType::Decimal { precision: INT_DIGITS, scale: 0 })
        }
        (Type::Int, _) => Box::new(value.and_then(|value| value.parse::<i64>().ok()).into_parameter()),
        (Type::Float, _) => typed(value, DataType::Double),
        (Type::Decimal { precision, scale }, _) => {
            typed(value, DataType::Decimal { precision: precision.into(), scale: scale.into() })
        }
        (Type::Date, _) => typed(value, DataType::Date),
        (Type::Timestamp, ColumnKind::Timestamp { is_instant, .. }) => {
            let civil = value.map(|value| civil_text(value, if is_instant { &UTC } else { zone }));
            typed(civil.as_deref(), DataType::Timestamp { precision: 6 })
        }
        _ => text(value),
    }
}
