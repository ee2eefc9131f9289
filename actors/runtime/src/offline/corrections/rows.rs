//! Makes the rows of one sink's corrections, adds up their amounts, and writes them to a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, Decimal128Array, PrimitiveArray, StringViewArray};
use millrace_checkpoint::StoreError;
use millrace_connectors::fault::Doing;
use millrace_formats::value::Printer;
use millrace_formats::{OutputFormat, Type, spool};
use millrace_lookup::Keys;

use super::report::{AmountReport, SinkReport};
use crate::errors::StartError;
use crate::plan::{Corrections, SinkPlan};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
const WIDEST_DECIMAL: u8 = 38;

/// What a correction does with a row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    /// It sends the rerun's row.
    New,
    /// It sends the old row with its amounts negated.
    Reversed,
    /// The old row goes when the destination gets the new row of its key.
    Replaced,
    /// The destination replaces rows, and the key has no row any more. So the old row is sent with amounts of zero.
    Zeroed,
}

/// Where the rows go.
pub(super) enum RowFile {
    None,
    Spool(PathBuf),
    Csv(PathBuf),
}

/// The sum of one column's values. An exact sum counts in the column's smallest unit.
#[derive(Clone, Copy, Default)]
struct Sum {
    exact: i128,
    float: f64,
}

impl Sum {
    fn add(&mut self, ty: Type, column: &ArrayRef, row: usize) -> Option<()> {
        match ty {
            _ if column.is_null(row) => {}
            Type::Float => self.float += column.as_primitive::<Float64Type>().value(row),
            Type::Int => self.exact = self.exact.checked_add(column.as_primitive::<Int64Type>().value(row).into())?,
            _ => self.exact = self.exact.checked_add(column.as_primitive::<Decimal128Type>().value(row))?,
        }
        Some(())
    }

    fn minus(self, other: Self) -> Option<Self> {
        Some(Self { exact: self.exact.checked_sub(other.exact)?, float: self.float - other.float })
    }

    fn text(self, ty: Type) -> String {
        let Type::Decimal { scale, .. } = ty else {
            return if ty == Type::Float { self.float.to_string() } else { self.exact.to_string() };
        };
        let ty = Type::Decimal { precision: WIDEST_DECIMAL, scale };
        let column: ArrayRef = Arc::new(Decimal128Array::from(vec![self.exact]).with_data_type(ty.arrow()));
        Printer::new(ty, &column).text(0).unwrap_or_default()
    }
}

/// `None` if an amount has no negative, as the lowest int has none.
fn changed_amounts<T: ArrowPrimitiveType>(column: &ArrayRef, changes: &[Change]) -> Option<ArrayRef> {
    let column = column.as_primitive::<T>();
    let change = |(value, change): (&T::Native, &Change)| match change {
        Change::Reversed => T::Native::ZERO.sub_checked(*value).ok(),
        Change::Zeroed => Some(T::Native::ZERO),
        Change::New | Change::Replaced => Some(*value),
    };
    let values = column.values().iter().zip(changes).map(change).collect::<Option<Vec<_>>>()?;
    let (data_type, _, nulls) = column.clone().into_parts();
    Some(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type)))
}

pub(super) struct RowWriter<'a> {
    sink: &'a SinkPlan,
    options: &'a Corrections,
    target: RowFile,
    file: Option<BufWriter<File>>,
    rows: Keys,
    bytes: usize,
    changes: Vec<Change>,
    /// For each amount, the sums of the old rows and of the new rows.
    sums: Vec<[Sum; 2]>,
    report: SinkReport,
}

impl<'a> RowWriter<'a> {
    pub(super) fn new(sink: &'a SinkPlan, options: &'a Corrections, target: RowFile) -> Result<Self, StartError> {
        let mut file = None;
        if let RowFile::Spool(path) | RowFile::Csv(path) = &target {
            let file = file.insert(BufWriter::new(File::create(path).doing("create", path)?));
            if matches!(target, RowFile::Csv(_)) {
                file.write_all(&OutputFormat::default().preamble(&sink.schema)).doing("write", path)?;
            }
        }
        let sums = vec![[Sum::default(); 2]; options.amounts.len()];
        let report = SinkReport::default();
        Ok(Self { sink, options, target, file, rows: Keys::default(), bytes: 0, changes: Vec::new(), sums, report })
    }

    pub(super) fn add(&mut self, row: &[u8], change: Change) -> Result<(), StartError> {
        self.rows.push(row);
        self.bytes += row.len();
        self.changes.push(change);
        if self.changes.len() < BATCH_ROWS && self.bytes < BATCH_BYTES { Ok(()) } else { self.write_batch() }
    }

    /// Counts a key that has lost `old` rows and gained `new` ones.
    pub(super) fn count_key(&mut self, old: u64, new: u64) {
        let changed = old.min(new);
        self.report.changed += changed;
        self.report.removed += old - changed;
        self.report.added += new - changed;
    }

    fn too_large(&self, column: usize) -> StartError {
        let name = &self.sink.schema.fields[column].name;
        StartError::Failed(format!(
            "the corrections of `{name}` in the sink `{}` are too large for its type",
            self.sink.name
        ))
    }

    fn write_batch(&mut self) -> Result<(), StartError> {
        let schema = &self.sink.schema;
        let changes = std::mem::take(&mut self.changes);
        let columns =
            std::mem::take(&mut self.rows).decode(&Vec::from_iter(schema.fields.iter().map(|it| it.ty.arrow())));
        let mut columns = columns.ok_or_else(|| StoreError::damaged("a sorted row cannot be decoded"))?;
        self.bytes = 0;
        for (amount, &position) in self.options.amounts.iter().enumerate() {
            let ty = schema.fields[position].ty;
            let column = &columns[position];
            let sums = &mut self.sums[amount];
            let add = |(row, change): (usize, &Change)| sums[usize::from(*change == Change::New)].add(ty, column, row);
            let changed = changes.iter().enumerate().try_for_each(add).and_then(|()| match ty {
                Type::Int => changed_amounts::<Int64Type>(column, &changes),
                Type::Float => changed_amounts::<Float64Type>(column, &changes),
                _ => changed_amounts::<Decimal128Type>(column, &changes),
            });
            columns[position] = changed.ok_or_else(|| self.too_large(position))?;
        }
        if let Some(position) = self.options.mark {
            let mark = |change: &Change| if *change == Change::New { "corrected" } else { "reversal" };
            columns[position] = Arc::new(StringViewArray::from_iter_values(changes.iter().map(mark)));
        }
        let sent = Vec::from_iter((0..changes.len()).filter(|row| changes[*row] != Change::Replaced));
        if let Some(misfit) = self.sink.format.unwritable_rows(schema, &columns, sent.iter().copied()).first() {
            return Err(StartError::Unfit(format!(
                "the format of the sink `{}` cannot hold one of its corrections: {}",
                self.sink.name, misfit.detail
            )));
        }
        let mut bytes = Vec::new();
        let path = match &self.target {
            _ if sent.is_empty() => return Ok(()),
            RowFile::None => return Ok(()),
            RowFile::Spool(path) => {
                spool::write(schema, &columns, &sent, &mut bytes);
                path
            }
            RowFile::Csv(path) => {
                OutputFormat::default().encode_rows(schema, &columns, &sent, &mut bytes);
                path
            }
        };
        Ok(self.file.iter_mut().try_for_each(|file| file.write_all(&bytes)).doing("write", path)?)
    }

    pub(super) fn finish(mut self) -> Result<SinkReport, StartError> {
        if !self.changes.is_empty() {
            self.write_batch()?;
        }
        if let (Some(file), RowFile::Spool(path) | RowFile::Csv(path)) = (&mut self.file, &self.target) {
            file.flush().doing("write", path)?;
        }
        for (&position, [old, new]) in self.options.amounts.iter().zip(&self.sums) {
            let field = &self.sink.schema.fields[position];
            let difference = new.minus(*old).ok_or_else(|| self.too_large(position))?;
            self.report.amounts.push(AmountReport {
                column: field.name.clone(),
                old: old.text(field.ty),
                new: new.text(field.ty),
                difference: difference.text(field.ty),
            });
        }
        Ok(self.report)
    }
}
