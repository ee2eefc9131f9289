//! `measures`: the fields that the ledger adds up, such as seconds and charge.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Amount, Sum, Sums, Tally};
use millrace_config::{Kind, Node, Opt, all};
use millrace_formats::{Schema, Type};

/// Each measure makes every entry of the ledger larger.
const MAX_MEASURES: usize = 32;

pub const MEASURES: Opt = Opt::new(
    "measures",
    Kind::Named(&Kind::TEXTS),
    "The quantities that the ledger adds up, each with the int or decimal fields that have it.",
);

#[derive(Clone)]
pub struct Measure {
    pub name: String,
    /// In each stream, the first of these fields that is an int or a decimal has the measure.
    fields: Vec<String>,
    /// The most decimal places that it has in the input of any step or sink.
    pub scale: u8,
}

fn scale_of(ty: Type) -> Option<u8> {
    match ty {
        Type::Int => Some(0),
        Type::Decimal { scale, .. } => Some(scale),
        _ => None,
    }
}

impl Measure {
    /// Each comes with the place of its fields in the app file.
    pub(crate) fn read_all(section: &Node) -> Option<Vec<(Self, Node)>> {
        let entries = section.entries()?;
        if entries.len() > MAX_MEASURES {
            return section.refuse(format!("an app may have {MAX_MEASURES} measures at most"), "");
        }
        all(entries.iter().map(|(name, fields)| {
            if name.is("step") {
                return name.refuse("the ledger already has columns such as `step_rejected`", "choose another name");
            }
            let names = all(fields.one_or_more()?.iter().map(Node::string));
            Some((Self { name: name.name()?.to_owned(), fields: names?, scale: 0 }, fields.clone()))
        }))
    }

    pub(crate) fn column_in(&self, schema: &Schema) -> Option<MeasureColumn> {
        self.fields.iter().find_map(|field| {
            let position = schema.position(field)?;
            Some(MeasureColumn { measure: self.name.clone(), position, scale: scale_of(schema.fields[position].ty)? })
        })
    }
}

#[derive(Clone, Debug)]
pub struct MeasureColumn {
    pub measure: String,
    pub position: usize,
    pub(crate) scale: u8,
}

impl MeasureColumn {
    /// Adds up these ranges of rows, which must all have a value.
    fn sum(&self, column: &dyn Array, ranges: impl Iterator<Item = (usize, usize)>) -> Sum {
        let mut sum = Sum::default();
        let mut digits = 0_i128;
        let ints = column.as_primitive_opt::<Int64Type>();
        for (start, end) in ranges {
            sum.values += (end - start) as i64;
            if let Some(ints) = ints {
                digits += ints.values()[start..end].iter().map(|value| i128::from(*value)).sum::<i128>();
                continue;
            }
            for value in &column.as_primitive::<Decimal128Type>().values()[start..end] {
                digits = digits.checked_add(*value).unwrap_or_else(|| {
                    sum.amount += &Amount::new(digits, self.scale);
                    *value
                });
            }
        }
        sum.amount += &Amount::new(digits, self.scale);
        sum
    }
}

/// Where the rows of one stream or sink have their measures.
#[derive(Clone, Debug, Default)]
pub struct MeasureColumns(pub Vec<MeasureColumn>);

impl MeasureColumns {
    pub(crate) fn of<'a>(measures: impl IntoIterator<Item = &'a Measure>, schema: &Schema) -> Self {
        Self(measures.into_iter().filter_map(|measure| measure.column_in(schema)).collect())
    }

    pub fn tally(&self, columns: &[ArrayRef], rows: &BooleanBuffer) -> Tally {
        let sum = |of: &MeasureColumn| {
            let column = &columns[of.position];
            let valued = column.nulls().map_or_else(|| rows.clone(), |nulls| rows & nulls.inner());
            (of.measure.clone(), of.sum(column, valued.set_slices()))
        };
        Tally { count: rows.count_set_bits() as i64, sums: self.0.iter().map(sum).collect() }
    }

    pub(crate) fn sums_of_row(&self, columns: &[ArrayRef], row: usize) -> Sums {
        let valued = self.0.iter().filter(|of| columns[of.position].is_valid(row));
        valued.map(|of| (of.measure.clone(), of.sum(&columns[of.position], [(row, row + 1)].into_iter()))).collect()
    }

    /// Whether both have the same measures in the very same arrays, so that no sum can differ.
    pub(crate) fn are_shared(&self, columns: &[ArrayRef], other: &Self, others: &[ArrayRef]) -> bool {
        let is_shared = |(own, its): (&MeasureColumn, &MeasureColumn)| {
            own.measure == its.measure && Arc::ptr_eq(&columns[own.position], &others[its.position])
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(is_shared)
    }
}
