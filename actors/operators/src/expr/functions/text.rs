//! Functions of text. Positions and lengths count characters, from 1.

use std::sync::Arc;

use arrow_array::{Array, StringViewArray};
use jiff::tz::TimeZone;
use millrace_formats::Type::{Bool, Int, Text};

use super::Arguments;
use crate::expr::eval::{Expr, Kind};
use crate::expr::kernel::{Built, Call, Failure, call, within_limit};
use crate::expr::types::convert;

/// Limits memory, because the length can come from a record.
const MAX_PADDED_LENGTH: usize = 10_000;

/// Splits after `count` characters, or at the nearer end.
fn split_after(text: &str, count: i64) -> (&str, &str) {
    let count = usize::try_from(count).unwrap_or(0);
    if text.is_ascii() {
        return text.split_at(count.min(text.len()));
    }
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(offset, _)| offset))
}

fn characters(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The text argument at `position` in this row, or a space where it is left out.
fn or_space<'a>(call: &Call<'a>, position: usize) -> impl Fn(usize) -> &'a str + use<'a> {
    let texts = (position < call.arguments.len()).then(|| call.texts(position));
    move |row| texts.map_or(" ", |texts| texts.value(row))
}

fn rewritten(arguments: Arguments, rewrite: fn(&str) -> String) -> Built {
    call(Text, arguments.typed(&[Text])?, move |call| {
        let texts = call.texts(0);
        call.text(|row, out| {
            *out = rewrite(texts.value(row));
            Ok(())
        })
    })
}

/// A function whose value is a part of its first argument.
fn substring(
    operands: Vec<Expr>,
    pick: impl for<'a> Fn(&'a str, &Operands<'a>, usize) -> Result<&'a str, Failure> + Send + Sync + 'static,
) -> Built {
    call(Text, operands, move |call| {
        let is_int = |position: &usize| call.arguments[*position].data_type().is_integer();
        let positions = 1..call.arguments.len();
        let operands = Operands {
            ints: positions.clone().filter(is_int).map(|position| call.ints(position)).collect(),
            text: positions.into_iter().find(|position| !is_int(position)).map(|position| call.texts(position)),
        };
        let texts = call.texts(0);
        call.text(|row, out| pick(texts.value(row), &operands, row).map(|part| out.push_str(part)))
    })
}

/// The arguments after the first.
struct Operands<'a> {
    ints: Vec<&'a [i64]>,
    text: Option<&'a StringViewArray>,
}

impl Operands<'_> {
    fn trims(&self, row: usize) -> impl Fn(char) -> bool {
        let characters = self.text.map_or(" ", |text| text.value(row));
        move |c| characters.contains(c)
    }
}

pub(super) fn length(arguments: Arguments) -> Built {
    call(Int, arguments.typed(&[Text])?, |call| {
        let texts = call.texts(0);
        call.int(|row| Ok(characters(texts.value(row))))
    })
}

pub(super) fn lower(arguments: Arguments) -> Built {
    rewritten(arguments, str::to_lowercase)
}

pub(super) fn upper(arguments: Arguments) -> Built {
    rewritten(arguments, str::to_uppercase)
}

pub(super) fn reverse(arguments: Arguments) -> Built {
    rewritten(arguments, |text| text.chars().rev().collect())
}

pub(super) fn trim(arguments: Arguments) -> Built {
    substring(arguments.typed(&[Text, Text])?, |text, operands, row| Ok(text.trim_matches(operands.trims(row))))
}

pub(super) fn ltrim(arguments: Arguments) -> Built {
    substring(arguments.typed(&[Text, Text])?, |text, operands, row| Ok(text.trim_start_matches(operands.trims(row))))
}

pub(super) fn rtrim(arguments: Arguments) -> Built {
    substring(arguments.typed(&[Text, Text])?, |text, operands, row| Ok(text.trim_end_matches(operands.trims(row))))
}

pub(super) fn substr(arguments: Arguments) -> Built {
    substring(arguments.typed(&[Text, Int, Int])?, |text, operands, row| {
        let skipped = operands.ints[0][row].saturating_sub(1);
        let end = match operands.ints.get(1).map(|counts| counts[row]) {
            Some(..0) => return Err("a negative count".into()),
            Some(count) => skipped.saturating_add(count),
            None => i64::MAX,
        };
        Ok(split_after(split_after(text, end).0, skipped).1)
    })
}

pub(super) fn left(arguments: Arguments) -> Built {
    substring(arguments.typed(&[Text, Int])?, |text, operands, row| {
        let count = operands.ints[0][row];
        Ok(split_after(text, if count < 0 { characters(text) + count } else { count }).0)
    })
}

pub(super) fn right(arguments: Arguments) -> Built {
    substring(arguments.typed(&[Text, Int])?, |text, operands, row| {
        let count = operands.ints[0][row];
        Ok(split_after(text, if count < 0 { count.saturating_neg() } else { characters(text) - count }).1)
    })
}

pub(super) fn split_part(arguments: Arguments) -> Built {
    substring(arguments.typed(&[Text, Text, Int])?, |text, operands, row| {
        let separator = operands.text.map_or("", |text| text.value(row));
        let number = operands.ints[0][row];
        let skipped = (number.unsigned_abs() as usize).checked_sub(1).ok_or("parts count from 1")?;
        let part = match separator {
            "" => (skipped == 0).then_some(text),
            _ if number < 0 => text.rsplit(separator).nth(skipped),
            _ => text.split(separator).nth(skipped),
        };
        Ok(part.unwrap_or_default())
    })
}

pub(super) fn lpad(arguments: Arguments) -> Built {
    padded(arguments, true)
}

pub(super) fn rpad(arguments: Arguments) -> Built {
    padded(arguments, false)
}

fn padded(arguments: Arguments, at_start: bool) -> Built {
    call(Text, arguments.typed(&[Text, Int, Text])?, move |call| {
        let texts = call.texts(0);
        let lengths = call.ints(1);
        let fill = or_space(call, 2);
        call.text(|row, out| {
            let text = split_after(texts.value(row), lengths[row]).0;
            let missing = usize::try_from(lengths[row] - characters(text)).unwrap_or(0);
            if missing > MAX_PADDED_LENGTH {
                return Err(format!("padding past the limit of {MAX_PADDED_LENGTH} characters").into());
            }
            out.extend(fill(row).chars().cycle().take(missing));
            out.insert_str(if at_start { out.len() } else { 0 }, text);
            Ok(())
        })
    })
}

pub(super) fn replace(arguments: Arguments) -> Built {
    call(Text, arguments.typed(&[Text, Text, Text])?, |call| {
        let texts = call.texts(0);
        let froms = call.texts(1);
        let tos = call.texts(2);
        call.text(|row, out| {
            let mut rest = texts.value(row);
            let from = froms.value(row);
            while let Some((before, after)) = rest.split_once(from).filter(|_| !from.is_empty()) {
                out.extend([before, tos.value(row)]);
                within_limit(out.len())?;
                rest = after;
            }
            out.push_str(rest);
            Ok(())
        })
    })
}

/// The operator `||`, which gives NULL if any part is.
pub(in crate::expr) fn join_texts(parts: Vec<Expr>, zone: &TimeZone) -> Built {
    let parts: Vec<Expr> = parts.into_iter().map(|part| convert(part, Text, zone)).collect::<Result<_, _>>()?;
    call(Text, parts, |call| {
        let parts: Vec<_> = (0..call.arguments.len()).map(|position| call.texts(position)).collect();
        call.text(|row, out| {
            out.extend(parts.iter().map(|part| part.value(row)));
            Ok(())
        })
    })
}

pub(super) fn concat(arguments: Arguments) -> Built {
    let empty = Expr { ty: Text, kind: Kind::Literal(Arc::new(StringViewArray::from_iter_values([""]))) };
    let parts = arguments.typed(&vec![Text; arguments.values.len()])?;
    let or_empty = |part| Expr { ty: Text, kind: Kind::Coalesce(vec![part, empty.clone()]) };
    join_texts(parts.into_iter().map(or_empty).collect(), arguments.zone)
}

pub(super) fn strpos(arguments: Arguments) -> Built {
    call(Int, arguments.typed(&[Text, Text])?, |call| {
        let texts = call.texts(0);
        let parts = call.texts(1);
        call.int(|row| {
            Ok(texts.value(row).split_once(parts.value(row)).map_or(0, |(before, _)| characters(before) + 1))
        })
    })
}

pub(super) fn starts_with(arguments: Arguments) -> Built {
    tested(arguments, |text, part| text.starts_with(part))
}

pub(super) fn ends_with(arguments: Arguments) -> Built {
    tested(arguments, |text, part| text.ends_with(part))
}

fn tested(arguments: Arguments, test: fn(&str, &str) -> bool) -> Built {
    call(Bool, arguments.typed(&[Text, Text])?, move |call| {
        let texts = call.texts(0);
        let parts = call.texts(1);
        call.boolean(|row| test(texts.value(row), parts.value(row)))
    })
}
