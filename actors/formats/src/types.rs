//! The types that a field can have.

use std::fmt;
use std::str::FromStr;

use arrow_schema::{DataType, TimeUnit};
use millrace_config::{Mistake, Node, suggestion};

/// The most digits that a decimal can have.
pub const MAX_PRECISION: u8 = 38;
const TYPE_NAMES: [&str; 8] = ["text", "int", "float", "bool", "decimal(p,s)", "date", "timestamp", "bytes"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    Int,
    Float,
    Bool,
    Decimal { precision: u8, scale: u8 },
    Date,
    Timestamp,
    Bytes,
}

impl Type {
    pub fn read(node: &Node) -> Option<Self> {
        node.accept(node.text()?.parse())
    }

    pub fn arrow(self) -> DataType {
        match self {
            Self::Text => DataType::Utf8View,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Bool => DataType::Boolean,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale.cast_signed()),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Bytes => DataType::BinaryView,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal { .. })
    }
}

/// Prints the name that an app file uses. Stored state depends on these names, so they must not change.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Bytes => "bytes",
        })
    }
}

impl FromStr for Type {
    type Err = Mistake;

    fn from_str(written: &str) -> Result<Self, Mistake> {
        let unknown = |help| Mistake::new(format!("unknown type `{written}`"), help);
        let text = written.trim().to_ascii_lowercase();
        if let Some(digits) = text.strip_prefix("decimal") {
            let help =
                format!("write `decimal(p,s)`: p digits in all, 1 to {MAX_PRECISION}, and s of them after the point");
            return decimal(digits).ok_or_else(|| unknown(help));
        }
        let plain = [Self::Text, Self::Int, Self::Float, Self::Bool, Self::Date, Self::Timestamp, Self::Bytes];
        plain.into_iter().find(|known| known.to_string() == text).ok_or_else(|| unknown(suggestion(&text, TYPE_NAMES)))
    }
}

fn decimal(digits: &str) -> Option<Type> {
    let (precision, scale) = digits.trim().strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let precision = precision.trim().parse().ok()?;
    let scale = scale.trim().parse().ok()?;
    ((1..=MAX_PRECISION).contains(&precision) && scale <= precision).then_some(Type::Decimal { precision, scale })
}
