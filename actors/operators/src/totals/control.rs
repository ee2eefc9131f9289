//! A source's `totals`: counts and sums of a file's records, which must equal what the file itself says.

use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_config::{Kind, Node, Opt, all};
use millrace_formats::value::{Printer, power_of_ten};
use millrace_formats::{Decoded, Schema};

use super::{RunningTotal, Total, TotalError, scale_of, units};
use crate::expr::{Expression, Scope};
use crate::stream::Stream;

const OF: Opt = Opt::new("of", Kind::Text, "What to total over the file's records: count(*) or sum(x).");
const EQUALS: Opt =
    Opt::new("equals", Kind::Text, "The expected total, as an expression of the file's header, trailer or name.");
const RECORDS: Opt = Opt::new("records", Kind::TEXTS, "The record types to total. Without it, all records count.");
const OPTIONAL: Opt =
    Opt::new("optional", Kind::Flag, "Accepts a file in which the expected total is empty.").default("false");
const OPTIONS: &[Opt] = &[OF, EQUALS, RECORDS, OPTIONAL];

/// An entry of a source's `totals`.
pub struct ControlTotal {
    /// The total for each record type that counts, with that type's position.
    by_type: Vec<(usize, Total)>,
    /// Whether records of no known type count too.
    is_of_all: bool,
    expected: Expression,
    /// Whether a file may lack the expected value.
    is_optional: bool,
    text: String,
}

impl ControlTotal {
    /// The option of a source whose entries [`Self::read`] reads.
    pub const OPTION: Opt = Opt::new(
        "totals",
        Kind::OneOrMore(&Kind::Map(OPTIONS)),
        "Control totals. A file whose records do not add up to them fails.",
    );

    /// `types` are the source's record types, and `file` has the fields that a file gives all of its records.
    pub fn read(node: &Node, types: &[(&str, &Schema)], file: &Schema, zone: &TimeZone) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let find = |name: &Node| {
            let position = types.iter().position(|(known, _)| name.is(known));
            position.or_else(|| name.unknown("record type", types.iter().map(|(known, _)| *known)))
        };
        let mut counted =
            options.or(RECORDS, (0..types.len()).collect(), |names| all(names.one_or_more()?.iter().map(find)))?;
        counted.sort_unstable();
        counted.dedup();
        let of = options.required(OF)?;
        let of_type =
            |at: usize| Some((at, Total::read(of, Scope { stream: &Stream::of(Some(types[at].1.clone())), zone })?));
        let by_type: Vec<_> = counted.into_iter().map(of_type).collect::<Option<_>>()?;
        let equals = options.required(EQUALS)?;
        if by_type.iter().any(|(_, total)| total.ty() != by_type[0].1.ty()) {
            return of.refuse(
                "this total has a different number of decimal places in different record types",
                "CAST it to one decimal type",
            );
        }
        let expected = Expression::read(equals, Scope { stream: &Stream::of(Some(file.clone())), zone })?;
        if scale_of(expected.ty()).is_none() {
            return equals.refuse(format!("expected an int or a decimal, found {}", expected.ty()), "");
        }
        let is_optional = options.value(OPTIONAL, Node::boolean)?;
        Some(Self {
            by_type,
            is_optional,
            is_of_all: options.get(RECORDS).is_none(),
            expected,
            text: of.text()?.trim().to_owned(),
        })
    }

    pub fn of(&self, batch: &Decoded) -> RunningTotal {
        let running = &mut Some(0);
        match &self.by_type[0].1 {
            Total::Count if self.is_of_all => Total::Count.add(running, &[], &BooleanBuffer::new_set(batch.raw.rows())),
            _ => self.by_type.iter().for_each(|(at, total)| {
                let columns = &batch.types[*at].columns;
                total.add(running, columns, &BooleanBuffer::new_set(columns[0].len()));
            }),
        }
        *running
    }

    /// `file` is one row of the file's own fields.
    pub fn check(&self, running: RunningTotal, file: &[ArrayRef]) -> Result<(), TotalError> {
        let total = &self.by_type[0].1;
        let expected = self.expected.once(file)?;
        if self.is_optional && expected.is_null(0) {
            return Ok(());
        }
        let sides = [(total.ty(), total.value(running)?), (self.expected.ty(), expected)];
        let finest = sides.iter().filter_map(|(ty, _)| scale_of(*ty)).max().unwrap_or(0);
        let [found, expected] =
            sides.each_ref().map(|(ty, value)| units(value, 0)?.checked_mul(power_of_ten(finest - scale_of(*ty)?)));
        if found.is_some() && found == expected {
            return Ok(());
        }
        let [found, expected] = sides.map(|(ty, value)| Printer::new(ty, &value).text(0).unwrap_or("empty".into()));
        Err(TotalError::Mismatch { of: self.text.clone(), found, equals: self.expected.text().to_owned(), expected })
    }
}
