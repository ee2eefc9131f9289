//! Makes columns of what a walk through the records has found.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use arrow_buffer::NullBufferBuilder;

use super::defaults::Gap;
use super::element::{Tag, join_parts};
use super::error::FieldError;
use super::joins::Joiner;
use super::route::{Hop, Target};
use super::walk::{Found, Tree, Walk};
use crate::cells::{Cells, Faults, Texts, refuse_nulls};
use crate::schema::field_options::Repeated;
use crate::value::Coding;
use crate::{Field, RawRecords, Type};

/// One way to a field, and how the element at its end is read.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Way {
    pub(super) hops: Vec<Hop>,
    pub(super) reading: Reading,
    /// The field's text where a member on the way is left out.
    pub(super) defaults: Vec<(Gap, Arc<str>)>,
    /// Whether the grammar has all of its elements.
    pub(super) is_typed: bool,
}

impl Way {
    /// The same way, for a record that has another tag in place of its own.
    pub(super) fn under(&self, alias: Tag) -> Option<Self> {
        let mut way = self.clone();
        way.hops.first_mut().filter(|first| matches!(first.target, Target::Tag(_)))?.target = Target::Tag(alias);
        Some(way)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reading {
    /// A string may come in parts, and a tag may be explicit.
    Value(Coding),
    /// All that is inside, as it is.
    Content(Coding),
    Tag,
    /// No value, but a slot of a joined field. Unless it `is_sure`, it counts only where it has siblings.
    Entry {
        is_sure: bool,
    },
}

#[derive(Debug, PartialEq)]
pub(super) struct Picker {
    pub(super) tree: Tree,
    readings: Vec<Reading>,
    /// How many fields the tree has: those of the schema, and then the entries of each joined one.
    fields: usize,
}

/// Takes those of this row off the front.
#[inline]
fn take_row<'f>(rest: &mut &'f [Found], row: usize) -> &'f [Found] {
    let (own, later) = rest.split_at(rest.iter().take_while(|found| found.row as usize == row).count());
    *rest = later;
    own
}

impl Picker {
    /// `known` has the tags that a record may start with.
    pub(super) fn new(fields: Vec<Vec<Way>>, known: Option<Vec<Tag>>) -> Self {
        let mut picker = Self { tree: Tree::new(known), readings: Vec::new(), fields: fields.len() };
        for (field, ways) in fields.into_iter().enumerate() {
            for Way { hops, reading, defaults, .. } in ways {
                if !picker.tree.add_field(&hops, field, picker.readings.len()) {
                    continue;
                }
                picker.readings.push(reading);
                for (gap, text) in defaults {
                    picker.tree.add_default(&hops, gap, field, picker.readings.len());
                    picker.readings.push(Reading::Content(Coding::Constant(text)));
                }
            }
        }
        picker.tree.index();
        picker
    }

    /// Also returns how many unknown tags it has skipped.
    pub(super) fn columns(
        &self,
        fields: &[Field],
        cells: Cells,
        raw: &RawRecords,
        rows: &[usize],
        faults: &mut Faults,
    ) -> (Vec<ArrayRef>, u64) {
        let mut walk = Walk::new(&self.tree, self.fields, rows.len());
        for (at, row) in rows.iter().enumerate() {
            let span = raw.span(*row);
            walk.record(at, &raw.bytes[..span.end], span.start).unwrap_or_else(|why| faults.of_record(at, why));
        }
        let unknown_tags = walk.unknown_tags();
        let mut entries_of_joined = walk.found[fields.len()..].iter();
        let column = |(field, found): (&Field, &Vec<Found>)| {
            if let Some(column) = self.plain_integers(field, found, &raw.bytes, rows.len()) {
                refuse_nulls(field, &column, faults);
                return column;
            }
            let mut texts = Texts::with_capacity(rows.len());
            let mut rest = &found[..];
            let entries = if field.is_joined() { entries_of_joined.next() } else { None };
            let mut entries = entries.map_or(&[][..], Vec::as_slice);
            for at in 0..rows.len() {
                let own = take_row(&mut rest, at);
                let own_entries = take_row(&mut entries, at);
                if let Err((found, reason)) = self.spell_all(field, own, own_entries, &raw.bytes, &mut texts.bytes) {
                    faults.of_bytes(at, field, content(found, &raw.bytes), reason);
                    texts.discard();
                }
                texts.end();
            }
            match field.input.repeated {
                Some(Repeated::Sum | Repeated::Join) => cells.column_without_markers(field, &texts, faults),
                _ => cells.column_of(field, &texts, faults),
            }
        };
        (fields.iter().zip(&walk.found).map(column).collect(), unknown_tags)
    }

    /// The usual case, without the way through text. `None` where any value is more than that.
    fn plain_integers(&self, field: &Field, found: &[Found], bytes: &[u8], rows: usize) -> Option<ArrayRef> {
        (field.ty == Type::Int && field.input.null_if.is_empty() && field.input.repeated.is_none()).then_some(())?;
        let mut values = vec![0; rows];
        let mut present = NullBufferBuilder::new(rows);
        let mut next_row = 0;
        for found in found {
            let row = found.row as usize;
            let content = content(found, bytes);
            let is_int = match self.readings[found.reading as usize] {
                Reading::Value(Coding::Int) => true,
                Reading::Value(Coding::Unsigned { .. }) => content.first().is_some_and(|first| *first < 0x80),
                _ => false,
            };
            (is_int && !found.is_constructed && row >= next_row && (1..=8).contains(&content.len())).then_some(())?;
            // One read of eight bytes, whatever the length, spares a branch that no processor can foresee.
            let word = bytes[found.content.start as usize..].first_chunk().copied();
            let word = word.unwrap_or_else(|| std::array::from_fn(|at| content.get(at).copied().unwrap_or(0)));
            values[row] = i64::from_be_bytes(word) >> (64 - 8 * content.len());
            if row > next_row {
                present.append_n_nulls(row - next_row);
            }
            present.append_non_null();
            next_row = row + 1;
        }
        if rows > next_row {
            present.append_n_nulls(rows - next_row);
        }
        Some(Arc::new(Int64Array::new(values.into(), present.finish())))
    }

    #[inline]
    fn spell_all<'f>(
        &self,
        field: &Field,
        all: &'f [Found],
        entries: &'f [Found],
        bytes: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), (&'f Found, FieldError)> {
        let spell =
            |found: &'f Found, out: &mut Vec<u8>| self.spell(found, bytes, out).map_err(|reason| (found, reason));
        // A marker for NULL must go before it is added to a sum, or becomes part of a list.
        let unless_null = |found: &Found, out: &mut Vec<u8>| {
            let start = out.len();
            self.spell(found, bytes, out)?;
            if field.input.null_if.iter().any(|marker| marker.as_bytes() == &out[start..]) {
                out.truncate(start);
            }
            Ok(())
        };
        match (field.input.repeated, all) {
            (Some(Repeated::Count), _) => out.extend_from_slice(itoa::Buffer::new().format(all.len()).as_bytes()),
            (_, []) => {}
            (None, [one]) | (Some(Repeated::First), [one, ..]) | (Some(Repeated::Last), [.., one]) => spell(one, out)?,
            (None, [_, second, ..]) => {
                return Err((second, FieldError::Repeated));
            }
            (Some(Repeated::Join), _) => {
                Joiner { readings: &self.readings, levels: field.list_levels(), spell: unless_null }
                    .join(all, entries, out)?;
            }
            (Some(Repeated::Sum), [one]) => unless_null(one, out).map_err(|reason| (one, reason))?,
            (Some(Repeated::Sum), _) => {
                let start = out.len();
                let mut sum: Option<i128> = None;
                for found in all {
                    unless_null(found, out).map_err(|reason| (found, reason))?;
                    if out.len() > start {
                        let value = str::from_utf8(&out[start..]).ok().and_then(|text| text.trim().parse().ok());
                        let added = value.and_then(|value| sum.unwrap_or(0).checked_add(value));
                        sum = Some(added.ok_or((found, FieldError::NotSummable))?);
                        out.truncate(start);
                    }
                }
                if let Some(sum) = sum {
                    out.extend_from_slice(itoa::Buffer::new().format(sum).as_bytes());
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn spell(&self, found: &Found, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), FieldError> {
        let written = match &self.readings[found.reading as usize] {
            Reading::Value(coding) if found.is_constructed && !matches!(coding, Coding::Constant(_)) => {
                let mut joined = Vec::new();
                match join_parts(content(found, bytes), 0, &mut joined) {
                    Ok(()) => coding.spell(&joined, false, out),
                    // The bytes of a structure are all that is inside it, as they are with a grammar.
                    Err(FieldError::SeveralValues) if *coding == Coding::Hex => {
                        coding.spell(content(found, bytes), false, out)
                    }
                    Err(error) => return Err(error),
                }
            }
            Reading::Value(coding) | Reading::Content(coding) => coding.spell(content(found, bytes), false, out),
            Reading::Tag => Coding::Text.spell(found.tag.to_string().as_bytes(), false, out),
            Reading::Entry { .. } => Ok(()),
        };
        Ok(written?)
    }
}

#[inline(always)]
fn content<'a>(found: &Found, bytes: &'a [u8]) -> &'a [u8] {
    &bytes[found.content.start as usize..found.content.end as usize]
}
