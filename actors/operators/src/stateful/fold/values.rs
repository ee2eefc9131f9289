//! The `values` of an aggregate or a stitch: the accumulators of each value, and how it becomes a column.

use arrow_array::ArrayRef;
use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt, all, suggestion};
use millrace_formats::{Field, MAX_PRECISION, Type};
use millrace_lookup::Keys;

use super::accumulator::{self, Accumulator, Function, NULL, Number, UNKNOWN, float};
use super::percentile::Percentile;
use super::{BytesAccumulator, Layout, records};
use crate::expr::{AGGREGATE_FUNCTIONS, Aggregation, Expression, Scope, divide_scaled};

/// How many more decimals an average has than its argument, as with `/`.
const AVERAGE_PLACES: u8 = 6;
pub(super) const INT_DIGITS: u8 = 19;

pub(crate) const VALUES: Opt = Opt::new(
    "values",
    Kind::Named(&Kind::Text),
    "The fields to compute, each with an aggregate function such as sum(x).",
);

pub(crate) struct Values {
    /// In the order of the app file.
    outputs: Vec<(Field, Source)>,
    /// The signatures identify the values in stored state, so their wording must not change. They are sorted.
    pub(crate) signatures: Vec<String>,
    totals: Vec<(Total, String)>,
}

/// A value that adds up all records, without a `FILTER`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Total {
    Rows,
    /// Of the input's field at this position.
    SumOf(usize),
}

impl Total {
    fn of(call: &Aggregation) -> Option<Self> {
        match (call.function.as_str(), &call.argument) {
            ("count", None) => Some(Self::Rows),
            ("sum", Some(argument)) if argument.is_field() => argument.fields().first().copied().map(Self::SumOf),
            _ => None,
        }
    }
}

/// Where a value is kept, as positions among the layout's numbers or strings.
#[derive(Clone, Copy)]
enum Source {
    Number(usize),
    Average {
        sum: usize,
        count: usize,
        places: u8,
    },
    String(usize),
    /// A continuous percentile of values of the type `given`.
    Interpolated {
        string: usize,
        percentile: Percentile,
        given: Type,
    },
}

/// Collects finished folds, to be turned into columns.
pub(crate) struct Table {
    /// Row by row.
    numbers: Vec<Number>,
    strings: Vec<Keys>,
}

impl Table {
    pub(crate) fn with_capacity(layout: &Layout, rows: usize) -> Self {
        let strings = layout.strings.iter().map(|_| Keys::with_capacity(rows, rows)).collect();
        Self { numbers: Vec::with_capacity(rows * layout.numbers.len()), strings }
    }

    pub(crate) fn push<'s>(
        &mut self,
        layout: &Layout,
        numbers: impl IntoIterator<Item = Number>,
        strings: impl Iterator<Item = &'s [u8]>,
    ) {
        self.numbers.extend(numbers);
        for (((_, accumulator), column), held) in layout.strings.iter().zip(&mut self.strings).zip(strings) {
            accumulator.finish(held, column);
        }
    }

    /// Adds a fold from its stored encoding.
    #[inline]
    pub(crate) fn push_stored(&mut self, layout: &Layout, mut rest: &[u8]) -> Result<(), StoreError> {
        let start = self.numbers.len();
        self.numbers.resize(start + layout.numbers.len(), 0);
        records::read_numbers(&mut rest, &mut self.numbers[start..])?;
        for ((_, accumulator), column) in layout.strings.iter().zip(&mut self.strings) {
            accumulator.finish(records::read_bytes(&mut rest)?, column);
        }
        Ok(())
    }
}

/// The type of a call's result.
fn check(call: &mut Aggregation, node: &Node, scope: Scope) -> Option<Type> {
    let function = call.function.as_str();
    let given = call.argument.as_ref().map(Expression::ty).filter(|_| !call.is_of_all);
    match (function, given) {
        _ if !AGGREGATE_FUNCTIONS.contains(&function) => {
            node.refuse(format!("unknown aggregate function `{function}`"), suggestion(function, AGGREGATE_FUNCTIONS))
        }
        ("count", Some(_)) => Some(Type::Int),
        _ if call.is_distinct => node.refuse("only `count` of a value takes DISTINCT", ""),
        ("count", None) => Some(Type::Int),
        ("sum" | "avg", Some(Type::Float)) => Some(Type::Float),
        ("sum", Some(Type::Int)) => Some(Type::Int),
        ("sum", Some(Type::Decimal { scale, .. })) => Some(Type::Decimal { precision: MAX_PRECISION, scale }),
        ("avg", Some(Type::Int)) => {
            Some(Type::Decimal { precision: INT_DIGITS + AVERAGE_PLACES, scale: AVERAGE_PLACES })
        }
        ("avg", Some(Type::Decimal { precision, scale })) => {
            let places = AVERAGE_PLACES.min(MAX_PRECISION - precision);
            Some(Type::Decimal { precision: precision + places, scale: scale + places })
        }
        ("min" | "max" | "first" | "last", Some(ty)) => Some(ty),
        ("collect", Some(ty)) => node.accept(Type::list(ty)),
        ("median" | "percentile_cont" | "percentile_disc", Some(ty)) => Percentile::check(call, ty, node, scope),
        (_, ty) => {
            let found = ty.map_or("*".to_owned(), |ty| ty.to_string());
            node.refuse(
                format!("`{function}` does not take {found}"),
                "sum and avg take numbers, and the others any value",
            )
        }
    }
}

fn scale_of(ty: Type) -> u8 {
    if let Type::Decimal { scale, .. } = ty { scale } else { 0 }
}

/// Adds a value's accumulators to the layout. `at` is the position of its argument among the step's arguments.
fn place(layout: &mut Layout, field: &Field, signature: &str, call: &Aggregation, at: usize) -> Source {
    let name = &field.name;
    let argument = call.argument.as_ref().map(|argument| (at, argument.ty()));
    if let Some((percentile, (_, given))) = Percentile::of(call).zip(argument) {
        let string = layout.add_string(name, signature, BytesAccumulator::Percentile(at, percentile));
        return if percentile.is_continuous {
            Source::Interpolated { string, percentile, given }
        } else {
            Source::String(string)
        };
    }
    let mut number = |signature: &str, function| layout.add_number(name, signature, Accumulator { function, argument });
    let accumulator = match (call.function.as_str(), field.ty) {
        ("count", _) if call.is_distinct => BytesAccumulator::Distinct(at),
        ("count", _) => return Source::Number(number(signature, Function::Count)),
        ("sum", ty) => return Source::Number(number(signature, Function::sum(ty))),
        ("avg", ty) => {
            let sum = number(signature, Function::sum(ty));
            let count = number(&format!("{signature} n"), Function::Count);
            return Source::Average { sum, count, places: scale_of(ty) - argument.map_or(0, |(_, ty)| scale_of(ty)) };
        }
        ("collect", _) => BytesAccumulator::Collect(at),
        ("first", _) => BytesAccumulator::First(at),
        ("last", _) => BytesAccumulator::Last(at),
        ("min", Type::Text | Type::Bytes | Type::Bool | Type::List(_) | Type::Struct(_)) => BytesAccumulator::Min(at),
        (_, Type::Text | Type::Bytes | Type::Bool | Type::List(_) | Type::Struct(_)) => BytesAccumulator::Max(at),
        ("min", Type::Float) => return Source::Number(number(signature, Function::MinOfFloats)),
        (_, Type::Float) => return Source::Number(number(signature, Function::MaxOfFloats)),
        ("min", _) => return Source::Number(number(signature, Function::Min)),
        _ => return Source::Number(number(signature, Function::Max)),
    };
    Source::String(layout.add_string(name, signature, accumulator))
}

impl Values {
    /// Reads the values, and appends their arguments to `arguments`.
    pub(crate) fn read(node: &Node, scope: Scope, arguments: &mut Vec<Expression>) -> Option<(Self, Layout)> {
        let read = |(name, value): &(Node, Node)| {
            let mut call = Expression::read_aggregation(value, scope)?;
            let field = Field::new(name.text()?, check(&mut call, value, scope)?);
            let text = call.argument.as_ref().map_or("count(*)", Expression::text);
            Some((format!("{} = {text}: {}", field.name, field.ty), field, call))
        };
        let mut values = Vec::from_iter(all(node.entries()?.iter().map(read))?.into_iter().enumerate());
        // Sort, so that the stored layout does not depend on the order in the app file.
        values.sort_by(|(_, one), (_, other)| one.0.cmp(&other.0));
        let mut layout = Layout::default();
        let mut outputs = Vec::new();
        let mut signatures = Vec::new();
        let mut totals = Vec::new();
        for (position, (signature, field, call)) in values {
            let source = place(&mut layout, &field, &signature, &call, arguments.len());
            totals.extend(Total::of(&call).map(|total| (total, field.name.clone())));
            arguments.extend(call.argument);
            outputs.push((position, (field, source)));
            signatures.push(signature);
        }
        outputs.sort_by_key(|(position, _)| *position);
        Some((Self { outputs: outputs.into_iter().map(|(_, output)| output).collect(), signatures, totals }, layout))
    }

    pub(crate) fn fields(&self) -> impl ExactSizeIterator<Item = Field> {
        self.outputs.iter().map(|(field, _)| field.clone())
    }

    pub(crate) fn name_of(&self, total: Total) -> Option<&str> {
        self.totals.iter().find(|(known, _)| *known == total).map(|(_, name)| name.as_str())
    }

    /// Which of the layout's strings this value is made of, if any.
    pub(crate) fn string_of(&self, position: usize) -> Option<usize> {
        match self.outputs[position].1 {
            Source::String(at) | Source::Interpolated { string: at, .. } => Some(at),
            Source::Number(_) | Source::Average { .. } => None,
        }
    }

    /// The table must have at least one row.
    pub(crate) fn column(&self, position: usize, layout: &Layout, table: &Table) -> Result<ArrayRef, StoreError> {
        let ty = self.outputs[position].0.ty;
        let source = self.outputs[position].1;
        let numbers = |at: usize| table.numbers.iter().copied().skip(at).step_by(layout.numbers.len());
        match source {
            Source::Number(at) => Ok(accumulator::column(ty, numbers(at))),
            Source::Average { sum, count, places } => {
                let average = |(sum, count): (Number, Number)| match ty {
                    _ if sum <= UNKNOWN => NULL,
                    Type::Float => (float(sum) / count as f64).to_bits().into(),
                    _ => divide_scaled(sum, places, count).expect("an average is no larger than its values"),
                };
                Ok(accumulator::column(ty, numbers(sum).zip(numbers(count)).map(average)))
            }
            Source::String(at) => Ok(crate::stateful::decode(&table.strings[at], &[ty])?.remove(0)),
            Source::Interpolated { string, percentile, given } => {
                percentile.interpolate(&table.strings[string], given, ty)
            }
        }
    }

    pub(crate) fn columns(&self, layout: &Layout, table: &Table) -> Result<Vec<ArrayRef>, StoreError> {
        (0..self.outputs.len()).map(|position| self.column(position, layout, table)).collect()
    }
}
