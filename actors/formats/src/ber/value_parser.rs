//! Parses values and value ranges from tokens with balanced brackets. It never fails: a value that it cannot parse
//! becomes [`Value::Unknown`], which is a mistake only if a path needs it.

use super::element::MAX_DEPTH;
use super::values::{Ranges, Value};

/// The tokens between two parts of a constraint. All are treated as a union, which can only widen the range.
const SET_OPERATORS: [&str; 9] = ["|", "UNION", "^", "INTERSECTION", "EXCEPT", ",", "...", "(", ")"];

pub(super) fn value(tokens: &[&str], module: usize) -> Value {
    nested_value(tokens, module, 0)
}

fn nested_value(tokens: &[&str], module: usize, depth: usize) -> Value {
    match tokens {
        _ if depth > MAX_DEPTH => Value::Unknown,
        [quoted] if quoted.starts_with('"') => Value::Text(quoted.trim_matches('"').to_owned()),
        [word] => word.parse().map_or_else(|_| Value::Name { module, name: (*word).to_owned() }, Value::Number),
        [quoted, "B"] if quoted.starts_with('\'') => bits(quoted, 1),
        [quoted, "H"] if quoted.starts_with('\'') => bits(quoted, 4),
        [name, ":", rest @ ..] => Value::Chosen((*name).to_owned(), Box::new(nested_value(rest, module, depth + 1))),
        ["{", inside @ .., "}"] => {
            Value::Braces(entries(inside).map(|tokens| entry(tokens, module, depth + 1)).collect())
        }
        [_, ".", name] => Value::Name { module, name: (*name).to_owned() },
        _ => Value::Unknown,
    }
}

fn bits(quoted: &str, per_digit: u32) -> Value {
    let digits = quoted.trim_matches('\'').chars().filter(|c| !c.is_whitespace());
    let digits: Option<Vec<u32>> = digits.map(|digit| digit.to_digit(1 << per_digit)).collect();
    let bits_of = |digit: u32| (0..per_digit).rev().map(move |at| digit >> at & 1 == 1);
    digits.map_or(Value::Unknown, |digits| Value::Bits(digits.into_iter().flat_map(bits_of).collect()))
}

/// Splits at the commas outside nested braces.
fn entries<'t>(tokens: &'t [&'t str]) -> impl Iterator<Item = &'t [&'t str]> {
    let mut open = 0;
    let is_boundary = move |token: &&str| {
        open += i32::from(*token == "{") - i32::from(*token == "}");
        open == 0 && *token == ","
    };
    tokens.split(is_boundary).filter(|entry| !entry.is_empty())
}

fn entry(tokens: &[&str], module: usize, depth: usize) -> (Option<String>, Value) {
    match tokens {
        [name, next, ..] if name.starts_with(|c: char| c.is_ascii_lowercase()) && *next != ":" => {
            (Some((*name).to_owned()), nested_value(&tokens[1..], module, depth))
        }
        _ => (None, nested_value(tokens, module, depth)),
    }
}

/// `tokens` are the constraints after a type, including their brackets.
pub(super) fn ranges(tokens: &[&str], module: usize) -> Ranges {
    let without_exception = tokens.split(|token| *token == "!").next().unwrap_or_default();
    let range = |part: &[&str]| match part {
        [low, ".", ".", high @ ..] | [low, "<", ".", ".", high @ ..] => {
            (value(&[*low], module), value(high.strip_prefix(&["<"]).unwrap_or(high), module))
        }
        single => (value(single, module), value(single, module)),
    };
    let parts = without_exception.split(|token| SET_OPERATORS.contains(token));
    parts.filter(|part| !part.is_empty()).map(range).collect()
}
