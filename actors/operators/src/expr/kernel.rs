//! Helpers for writing functions and operators: a closure computes one row, and the helper makes the column.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::builder::StringViewBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, StringViewArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer};
use millrace_config::Mistake;
use millrace_formats::{MAX_RECORD_BYTES, Type};

use super::RowErrors;
use super::eval::{Expr, Frame, Kind};

pub(super) type Kernel = Arc<dyn Fn(&mut Call) -> ArrayRef + Send + Sync>;

/// Why an expression has no value for one row.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Failure(Cow<'static, str>);

impl Failure {
    pub(super) const fn new(cause: &'static str) -> Self {
        Self(Cow::Borrowed(cause))
    }
}

impl From<&'static str> for Failure {
    #[inline]
    fn from(cause: &'static str) -> Self {
        Self::new(cause)
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self(Cow::Owned(cause))
    }
}

pub(super) const OVERFLOW: Failure = Failure::new("overflow");

pub(super) type Built = Result<Expr, Mistake>;

pub(super) fn mistake<T>(message: impl Into<String>, help: impl Into<String>) -> Result<T, Mistake> {
    Err(Mistake::new(message, help))
}

/// Builds a call of `kernel`. A call with constant arguments is evaluated at once, so that `check` reports a failure.
pub(super) fn call(
    ty: Type,
    arguments: impl Into<Arc<[Expr]>>,
    kernel: impl Fn(&mut Call) -> ArrayRef + Send + Sync + 'static,
) -> Built {
    let arguments = arguments.into();
    let is_constant = arguments.iter().all(|argument| matches!(argument.kind, Kind::Literal(_) | Kind::Null));
    let expr = Expr { ty, kind: Kind::Call(Arc::new(kernel), arguments) };
    if !is_constant {
        return Ok(expr);
    }
    let mut frame = Frame::new(&[]);
    let value = frame.evaluate(&expr, &BooleanBuffer::new_set(1));
    match frame.errors.pop_first() {
        Some((_, why)) => mistake(format!("this fails for every record: {why}"), ""),
        None => Ok(Expr { ty, kind: Kind::Literal(value) }),
    }
}

/// A kernel's arguments and rows. Its methods give NULL wherever an argument is NULL.
pub(super) struct Call<'a> {
    pub(super) arguments: &'a [ArrayRef],
    pub(super) ty: Type,
    pub(super) active: &'a BooleanBuffer,
    pub(super) errors: &'a mut RowErrors,
}

impl<'a> Call<'a> {
    pub(super) fn values<T: ArrowPrimitiveType>(&self, argument: usize) -> &'a [T::Native] {
        self.arguments[argument].as_primitive::<T>().values()
    }

    pub(super) fn ints(&self, argument: usize) -> &'a [i64] {
        self.values::<Int64Type>(argument)
    }

    pub(super) fn floats(&self, argument: usize) -> &'a [f64] {
        self.values::<Float64Type>(argument)
    }

    pub(super) fn decimals(&self, argument: usize) -> &'a [i128] {
        self.values::<Decimal128Type>(argument)
    }

    pub(super) fn times(&self, argument: usize) -> &'a [i64] {
        self.values::<TimestampMicrosecondType>(argument)
    }

    pub(super) fn texts(&self, argument: usize) -> &'a StringViewArray {
        self.arguments[argument].as_string_view()
    }

    pub(super) fn rows(&self) -> BooleanBuffer {
        let nullable = self.arguments.iter().filter_map(|argument| argument.nulls());
        nullable.fold(self.active.clone(), |rows, nulls| &rows & nulls.inner())
    }

    #[cold]
    pub(super) fn fail(&mut self, row: usize, why: Failure) {
        self.errors.entry(row).or_insert_with(|| why.0.into_owned());
    }

    pub(super) fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        mut compute: impl FnMut(usize) -> Result<T::Native, Failure>,
    ) -> ArrayRef {
        let rows = self.rows();
        let mut values = vec![T::Native::default(); rows.len()];
        let mut valid = BooleanBufferBuilder::new(rows.len());
        valid.append_buffer(&rows);
        for row in rows.set_indices() {
            match compute(row) {
                Ok(value) => values[row] = value,
                Err(why) => {
                    valid.set_bit(row, false);
                    self.fail(row, why);
                }
            }
        }
        let nulls = NullBuffer::new(valid.finish());
        Arc::new(PrimitiveArray::<T>::new(values.into(), Some(nulls)).with_data_type(self.ty.arrow()))
    }

    pub(super) fn int(&mut self, compute: impl FnMut(usize) -> Result<i64, Failure>) -> ArrayRef {
        self.primitive::<Int64Type>(compute)
    }

    /// Fails a row whose result is not finite, and turns -0.0 into 0.0, so that comparisons need no special cases.
    pub(super) fn float(&mut self, mut compute: impl FnMut(usize) -> Result<f64, Failure>) -> ArrayRef {
        self.primitive::<Float64Type>(|row| Some(compute(row)? + 0.0).filter(|value| value.is_finite()).ok_or(OVERFLOW))
    }

    /// Fails a row whose result has more digits than the call's type.
    pub(super) fn decimal(&mut self, mut compute: impl FnMut(usize) -> Result<i128, Failure>) -> ArrayRef {
        let limit = millrace_formats::value::power_of_ten(super::types::digits(self.ty).0).unsigned_abs();
        self.primitive::<Decimal128Type>(|row| Some(compute(row)?).filter(|v| v.unsigned_abs() < limit).ok_or(OVERFLOW))
    }

    pub(super) fn time(&mut self, mut compute: impl FnMut(usize) -> Result<i64, Failure>) -> ArrayRef {
        self.primitive::<TimestampMicrosecondType>(|row| {
            millrace_formats::value::micros_in_range(compute(row)?).ok_or("a time outside the years 1 to 9999".into())
        })
    }

    pub(super) fn boolean(&mut self, mut compute: impl FnMut(usize) -> bool) -> ArrayRef {
        let rows = self.rows();
        let values = BooleanBuffer::collect_bool(rows.len(), |row| rows.value(row) && compute(row));
        Arc::new(BooleanArray::new(values, Some(NullBuffer::new(rows))))
    }

    /// `compute` appends the row's value to an empty string.
    pub(super) fn text(&mut self, mut compute: impl FnMut(usize, &mut String) -> Result<(), Failure>) -> ArrayRef {
        let rows = self.rows();
        let mut builder = StringViewBuilder::with_capacity(rows.len());
        let mut value = String::new();
        for (row, is_wanted) in rows.iter().enumerate() {
            value.clear();
            let result = is_wanted.then(|| compute(row, &mut value).and_then(|()| within_limit(value.len())));
            builder.append_option(matches!(result, Some(Ok(()))).then_some(&value));
            if let Some(Err(why)) = result {
                self.fail(row, why);
            }
        }
        Arc::new(builder.finish())
    }
}

pub(super) fn within_limit(text_bytes: usize) -> Result<(), Failure> {
    if text_bytes > MAX_RECORD_BYTES {
        return Err(format!("text past the limit of {} MiB", MAX_RECORD_BYTES >> 20).into());
    }
    Ok(())
}
