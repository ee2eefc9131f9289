//! Counts and sums over a whole file: a source's control totals, and a sink's trailer.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, ArrayRef, Decimal128Array, Int64Array};
use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_config::{Node, all};
use millrace_formats::value::{Printer, power_of_ten};
use millrace_formats::{Decoded, MAX_PRECISION, Schema, Type};

use crate::expr::{Expression, RowErrors, Scope};
use crate::steps::read_columns;
use crate::stream::Stream;

enum Total {
    Count,
    Sum(Expression),
}

/// A count or a sum so far, in units of its last decimal place. `None` once it has overflowed.
pub type Tally = Option<i128>;

fn scale_of(ty: Type) -> Option<u8> {
    match ty {
        Type::Int => Some(0),
        Type::Decimal { scale, .. } => Some(scale),
        _ => None,
    }
}

fn units(column: &ArrayRef, row: usize) -> Option<i128> {
    let whole = column.as_primitive_opt::<Int64Type>().map(|whole| whole.value(row).into());
    column.is_valid(row).then(|| whole.unwrap_or_else(|| column.as_primitive::<Decimal128Type>().value(row)))
}

impl Total {
    fn read(node: &Node, scope: Scope) -> Option<Self> {
        match Expression::read_call(node, scope)? {
            (name, None) if name == "count" => Some(Self::Count),
            (name, Some(value)) if name == "sum" && scale_of(value.ty()).is_some() => Some(Self::Sum(value)),
            _ => node.refuse("a total is `count(*)`, or the `sum` of an int or a decimal", ""),
        }
    }

    fn ty(&self) -> Type {
        match self {
            Self::Count => Type::Int,
            Self::Sum(value) => Type::Decimal { precision: MAX_PRECISION, scale: scale_of(value.ty()).unwrap_or(0) },
        }
    }

    /// A row that has no value adds nothing to a sum.
    fn add(&self, tally: &mut Tally, columns: &[ArrayRef], rows: &BooleanBuffer) {
        *tally = tally.and_then(|so_far| match self {
            Self::Count => Some(so_far + rows.count_set_bits() as i128),
            Self::Sum(value) => {
                let mut errors = RowErrors::new();
                let values = value.evaluate(columns, rows, &mut errors);
                let rows = rows.set_indices().filter(|row| !errors.contains_key(row));
                rows.filter_map(|row| units(&values, row)).try_fold(so_far, i128::checked_add)
            }
        });
    }

    fn value(&self, tally: Tally) -> Result<ArrayRef, String> {
        let too_large = || format!("a total has more than {MAX_PRECISION} digits");
        let tally =
            tally.filter(|tally| tally.unsigned_abs() < 10u128.pow(MAX_PRECISION.into())).ok_or_else(too_large)?;
        Ok(match self {
            Self::Count => Arc::new(Int64Array::from(vec![tally as i64])),
            Self::Sum(_) => Arc::new(Decimal128Array::from(vec![tally]).with_data_type(self.ty().arrow())),
        })
    }
}

/// An entry of a source's `totals`.
pub struct ControlTotal {
    /// The total for each record type that counts, with that type's position.
    parts: Vec<(usize, Total)>,
    /// Whether records of no known type count too.
    is_of_all: bool,
    expected: Expression,
    /// Whether a file may lack the expected value.
    is_optional: bool,
    text: String,
}

impl ControlTotal {
    /// `types` are the source's record types, and `file` has the fields that a file gives all of its records.
    pub fn read(node: &Node, types: &[(&str, &Schema)], file: &Schema, zone: &TimeZone) -> Option<Self> {
        let options = node.fields(&["of", "equals", "records", "optional"])?;
        let find = |name: &Node| {
            let position = types.iter().position(|(known, _)| name.is(known));
            position.or_else(|| name.unknown("record type", types.iter().map(|(known, _)| *known)))
        };
        let mut counted =
            options.or("records", (0..types.len()).collect(), |names| all(names.one_or_more()?.iter().map(find)))?;
        counted.sort_unstable();
        counted.dedup();
        let of = options.required("of")?;
        let part =
            |at: usize| Some((at, Total::read(of, Scope { stream: &Stream::of(Some(types[at].1.clone())), zone })?));
        let (parts, equals): (Vec<_>, _) =
            (counted.into_iter().map(part).collect::<Option<_>>()?, options.required("equals")?);
        if parts.iter().any(|(_, total)| total.ty() != parts[0].1.ty()) {
            return of
                .refuse("this has other decimals in one record type than in another", "CAST it to one decimal type");
        }
        let expected = Expression::read(equals, Scope { stream: &Stream::of(Some(file.clone())), zone })?;
        if scale_of(expected.ty()).is_none() {
            return equals.refuse(format!("expected an int or a decimal, found {}", expected.ty()), "");
        }
        let is_optional = options.or("optional", false, Node::boolean)?;
        Some(Self {
            parts,
            is_optional,
            is_of_all: options.get("records").is_none(),
            expected,
            text: of.text()?.trim().to_owned(),
        })
    }

    pub fn add(&self, tally: &mut Tally, batch: &Decoded) {
        match &self.parts[0].1 {
            Total::Count if self.is_of_all => Total::Count.add(tally, &[], &BooleanBuffer::new_set(batch.raw.rows())),
            _ => self.parts.iter().for_each(|(at, total)| {
                let columns = &batch.types[*at].columns;
                total.add(tally, columns, &BooleanBuffer::new_set(columns[0].len()));
            }),
        }
    }

    /// `file` is one row of the file's own fields.
    pub fn check(&self, tally: Tally, file: &[ArrayRef]) -> Result<(), String> {
        let total = &self.parts[0].1;
        let expected = self.expected.once(file)?;
        if self.is_optional && expected.is_null(0) {
            return Ok(());
        }
        let sides = [(total.ty(), total.value(tally)?), (self.expected.ty(), expected)];
        let finest = sides.iter().filter_map(|(ty, _)| scale_of(*ty)).max().unwrap_or(0);
        let [found, expected] =
            sides.each_ref().map(|(ty, value)| units(value, 0)?.checked_mul(power_of_ten(finest - scale_of(*ty)?)));
        if found.is_some() && found == expected {
            return Ok(());
        }
        let [found, expected] = sides.map(|(ty, value)| Printer::new(ty, &value).text(0).unwrap_or("empty".into()));
        Err(format!(
            "a control total disagrees: `{}` is {found}, and `{}` is {expected}",
            self.text,
            self.expected.text()
        ))
    }
}

enum Entry {
    Constant(ArrayRef),
    Total(Total),
}

/// A sink's `trailer`.
pub struct Trailer {
    entries: Vec<Entry>,
    pub schema: Schema,
}

impl Trailer {
    /// `columns` are the columns that the sink writes. The trailer's sums read those.
    pub fn read(list: &Node, columns: &Schema, zone: &TimeZone) -> Option<Self> {
        let columns = Stream::of(Some(columns.clone()));
        let nothing = Stream::default();
        let read = |node: &Node| {
            let scope = Scope { stream: &columns, zone };
            if Expression::called(node, scope)?.is_some_and(|name| ["count", "sum"].contains(&&*name)) {
                let total = Total::read(node, scope)?;
                let ty = total.ty();
                return Some((Entry::Total(total), ty));
            }
            let constant = Expression::read(node, Scope { stream: &nothing, zone })?;
            let value = constant.once(&[]).map_or_else(|why| node.refuse(why, ""), Some)?;
            Some((Entry::Constant(value), constant.ty()))
        };
        let unnamed = |name: &Node| name.refuse("this entry needs a name and a value", "write `- records: count(*)`");
        read_columns(list, unnamed, read).map(|(entries, schema)| Self { entries, schema })
    }

    pub fn begin(&self) -> Vec<Tally> {
        vec![Some(0); self.entries.len()]
    }

    pub fn add(&self, tallies: &mut [Tally], columns: &[ArrayRef], rows: &BooleanBuffer) {
        for (entry, tally) in self.entries.iter().zip(tallies) {
            if let Entry::Total(total) = entry {
                total.add(tally, columns, rows);
            }
        }
    }

    pub fn row(&self, tallies: &[Tally]) -> Result<Vec<ArrayRef>, String> {
        let value = |(entry, tally): (&Entry, &Tally)| match entry {
            Entry::Constant(value) => Ok(value.clone()),
            Entry::Total(total) => total.value(*tally),
        };
        self.entries.iter().zip(tallies).map(value).collect()
    }
}
