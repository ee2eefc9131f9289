//! Steps that a binary of the user's own has registered.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryViewArray, BooleanArray, PrimitiveArray, StringViewArray,
};
use millrace_checkpoint::StoreError;
use millrace_config::{Fields, all};
use millrace_formats::value::{DAY_MICROS, micros_in_range, power_of_ten};
use millrace_formats::{Field, Type};

use super::{Run, Stateless};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::Refusal;
use crate::stream::Stream;

/// The most state that one key may have.
const MAX_STATE_BYTES: usize = 16 << 20;

/// One field of one record.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    Null,
    Text(String),
    Int(i64),
    Float(f64),
    Bool(bool),
    /// The digits without the decimal point: 1.50 is 150 in a `decimal(9,2)`.
    Decimal(i128),
    /// Days since 1970-01-01.
    Date(i32),
    /// Microseconds since the epoch.
    Timestamp(i64),
    Bytes(Vec<u8>),
}

/// A step written in Rust. After a crash a record is applied again, so the same inputs and state must always give the
/// same results, and nothing else may be changed.
pub trait CustomStep: Send + Sync {
    /// The types of the expressions that an app file lists under `inputs`.
    fn inputs(&self) -> Vec<Type>;

    /// The fields that it adds to each record.
    fn outputs(&self) -> Vec<(&'static str, Type)>;

    /// Returns a value for each output.
    ///
    /// `state` holds what the previous record of the same key left there, and is committed with the record. It is empty
    /// for a new key, and in a step without a key. An error rejects the record, and leaves the state as it was.
    fn apply(&self, inputs: &[Value], state: &mut Vec<u8>) -> Result<Vec<Value>, String>;
}

static STEPS: RwLock<BTreeMap<&str, Arc<dyn CustomStep>>> = RwLock::new(BTreeMap::new());

/// Lets app files say `custom: { use: NAME }`.
pub fn register_step(name: &'static str, step: impl CustomStep + 'static) {
    STEPS.write().unwrap_or_else(PoisonError::into_inner).insert(name, Arc::new(step));
}

impl Value {
    fn at(ty: Type, column: &ArrayRef, row: usize) -> Self {
        match ty {
            _ if column.is_null(row) => Self::Null,
            Type::Text => Self::Text(column.as_string_view().value(row).to_owned()),
            Type::Int => Self::Int(column.as_primitive::<Int64Type>().value(row)),
            Type::Float => Self::Float(column.as_primitive::<Float64Type>().value(row)),
            Type::Bool => Self::Bool(column.as_boolean().value(row)),
            Type::Decimal { .. } => Self::Decimal(column.as_primitive::<Decimal128Type>().value(row)),
            Type::Date => Self::Date(column.as_primitive::<Date32Type>().value(row)),
            Type::Timestamp => Self::Timestamp(column.as_primitive::<TimestampMicrosecondType>().value(row)),
            Type::Bytes => Self::Bytes(column.as_binary_view().value(row).to_vec()),
        }
    }

    fn fits(&self, ty: Type) -> bool {
        let is_time = |micros: i64| micros_in_range(micros).is_some();
        match (self, ty) {
            (Self::Null, _)
            | (Self::Text(_), Type::Text)
            | (Self::Int(_), Type::Int)
            | (Self::Bool(_), Type::Bool)
            | (Self::Bytes(_), Type::Bytes) => true,
            (Self::Float(value), Type::Float) => value.is_finite(),
            (Self::Decimal(digits), Type::Decimal { precision, .. }) => {
                digits.unsigned_abs() < power_of_ten(precision).unsigned_abs()
            }
            (Self::Date(days), Type::Date) => is_time(i64::from(*days).saturating_mul(DAY_MICROS)),
            (Self::Timestamp(micros), Type::Timestamp) => is_time(*micros),
            _ => false,
        }
    }
}

/// The values that a step has added to its records, column by column.
pub(crate) struct Outputs(Vec<(Type, Vec<Value>)>);

impl Outputs {
    pub(crate) fn finish(self) -> Vec<ArrayRef> {
        fn numbers<T: ArrowPrimitiveType>(ty: Type, values: impl Iterator<Item = Option<T::Native>>) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::from_iter(values).with_data_type(ty.arrow()))
        }
        macro_rules! each {
            ($values:expr, $variant:ident) => {
                $values.into_iter().map(|value| if let Value::$variant(inner) = value { Some(inner) } else { None })
            };
        }
        let column = |(ty, values): (Type, Vec<Value>)| -> ArrayRef {
            match ty {
                Type::Text => Arc::new(StringViewArray::from_iter(each!(values, Text))),
                Type::Int => numbers::<Int64Type>(ty, each!(values, Int)),
                Type::Float => numbers::<Float64Type>(ty, each!(values, Float)),
                Type::Bool => Arc::new(BooleanArray::from_iter(each!(values, Bool))),
                Type::Decimal { .. } => numbers::<Decimal128Type>(ty, each!(values, Decimal)),
                Type::Date => numbers::<Date32Type>(ty, each!(values, Date)),
                Type::Timestamp => numbers::<TimestampMicrosecondType>(ty, each!(values, Timestamp)),
                Type::Bytes => Arc::new(BinaryViewArray::from_iter(each!(values, Bytes))),
            }
        };
        self.0.into_iter().map(column).collect()
    }
}

pub(crate) struct Custom {
    pub(crate) name: &'static str,
    pub(crate) inputs: Vec<Expression>,
    step: Arc<dyn CustomStep>,
    fields: Vec<(&'static str, Type)>,
}

impl Custom {
    pub(crate) const OPTIONS: [&str; 2] = ["use", "inputs"];

    pub(crate) fn read(options: Option<Fields>, scope: Scope, output: &mut Stream) -> Option<Self> {
        let custom = options.and_then(|options| Self::read_options(options, scope, output));
        if custom.is_none() {
            output.doubt_all();
        }
        custom
    }

    fn read_options(options: Fields, scope: Scope, output: &mut Stream) -> Option<Self> {
        let wanted = options.required("use")?;
        let known = STEPS.read().unwrap_or_else(PoisonError::into_inner);
        let (name, step) = match known.get_key_value(wanted.text()?) {
            Some((name, step)) => (*name, step.clone()),
            None if known.is_empty() => {
                return wanted
                    .refuse("this binary has no custom steps", "run the app with the one that was built for it");
            }
            None => return wanted.unknown("custom step", known.keys().copied()),
        };
        let given = options.or("inputs", &[][..], |list| list.one_or_more())?;
        let types = step.inputs();
        let fields = step.outputs();
        if given.len() != types.len() {
            let types = Vec::from_iter(types.iter().map(Type::to_string)).join(", ");
            return options
                .get("inputs")
                .unwrap_or(wanted)
                .refuse(format!("the inputs of `{name}` are [{types}]"), "give one value for each");
        }
        let inputs = all(given.iter().zip(types).map(|(input, ty)| Expression::read_as(input, scope, ty)));
        all(fields.iter().map(|(name, ty)| output.put_new(wanted, Field::new(*name, *ty), false)))?;
        Some(Self { name, inputs: inputs?, step, fields })
    }

    pub(crate) fn types(&self) -> Vec<Type> {
        self.fields.iter().map(|(_, ty)| *ty).collect()
    }

    pub(crate) fn outputs(&self) -> Outputs {
        Outputs(self.fields.iter().map(|(_, ty)| (*ty, Vec::new())).collect())
    }

    /// Applies the step to one row, and appends the results to `outputs`. After an error nothing is appended.
    pub(crate) fn apply_to(
        &self,
        inputs: &[ArrayRef],
        row: usize,
        state: &mut Vec<u8>,
        outputs: &mut Outputs,
    ) -> Result<(), String> {
        let inputs =
            Vec::from_iter(self.inputs.iter().zip(inputs).map(|(input, column)| Value::at(input.ty(), column, row)));
        let values = self.step.apply(&inputs, state)?;
        let name = self.name;
        if values.len() != self.fields.len() {
            return Err(format!("`{name}` has given {} values for {} fields", values.len(), self.fields.len()));
        } else if let Some(((field, ty), _)) = self.fields.iter().zip(&values).find(|((_, ty), value)| !value.fits(*ty))
        {
            return Err(format!("what `{name}` has given for `{field}` is no {ty}"));
        } else if state.len() > MAX_STATE_BYTES {
            return Err(format!(
                "the state of `{name}` would be past the limit of {} MiB for a key",
                MAX_STATE_BYTES >> 20
            ));
        }
        outputs.0.iter_mut().zip(values).for_each(|((_, column), value)| column.push(value));
        Ok(())
    }
}

impl Stateless for Custom {
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        let mut errors = RowErrors::new();
        let mut outputs = self.outputs();
        let inputs =
            Vec::from_iter(self.inputs.iter().map(|input| input.evaluate(&batch.columns, &batch.live, &mut errors)));
        for row in 0..batch.live.len() {
            if batch.live.value(row) && !errors.contains_key(&row) {
                errors.extend(self.apply_to(&inputs, row, &mut Vec::new(), &mut outputs).err().map(|why| (row, why)));
            }
            outputs.0.iter_mut().for_each(|(_, column)| column.resize(row + 1, Value::Null));
        }
        batch.columns.extend(outputs.finish());
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        Ok(())
    }
}
