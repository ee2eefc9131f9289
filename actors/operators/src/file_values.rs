//! The values that all records of a file share: its name, captures from the name, and the fields of its header and
//! trailer.

use arrow_array::{ArrayRef, UInt32Array};
use jiff::tz::TimeZone;
use millrace_config::Node;
use millrace_formats::value::Printer;
use millrace_formats::{Schema, Type};

use crate::expr::{Expression, ExpressionError, Scope};
use crate::stream::Stream;

#[derive(Clone)]
pub struct FileValues {
    row: Vec<ArrayRef>,
    /// `row` and the runtime's fields, repeated to the length of the longest batch so far.
    repeated: Vec<ArrayRef>,
}

impl FileValues {
    pub fn new(row: Vec<ArrayRef>) -> Self {
        Self { repeated: Vec::new(), row }
    }

    pub fn row(&self) -> &[ArrayRef] {
        &self.row
    }

    pub(crate) fn columns(
        &mut self,
        rows: usize,
        given: impl FnOnce() -> Vec<ArrayRef>,
    ) -> impl Iterator<Item = ArrayRef> {
        if self.repeated.first().is_none_or(|column| column.len() < rows) {
            let first = UInt32Array::from_value(0, rows.next_power_of_two());
            let repeat = |value: &ArrayRef| arrow_select::take::take(value, &first, None).expect("there is one row");
            self.repeated = self.row.iter().chain(&given()).map(repeat).collect();
        }
        self.repeated.iter().map(move |column| column.slice(0, rows))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FileValueError {
    #[error(transparent)]
    Failed(#[from] ExpressionError),
    #[error("`{expression}` is empty")]
    Empty { expression: String },
}

/// An expression that reads only a file's values.
pub struct FileExpression(Expression);

impl FileExpression {
    pub fn read(node: &Node, file: &Schema, zone: &TimeZone) -> Option<Self> {
        Expression::read(node, Scope { stream: &Stream::of(Some(file.clone())), zone }).map(Self)
    }

    pub fn ty(&self) -> Type {
        self.0.ty()
    }

    /// The expression's value as text. NULL is an error.
    pub fn text(&self, file: &FileValues) -> Result<String, FileValueError> {
        Printer::new(self.ty(), &self.0.once(&file.row)?)
            .text(0)
            .ok_or_else(|| FileValueError::Empty { expression: self.0.text().to_owned() })
    }
}
