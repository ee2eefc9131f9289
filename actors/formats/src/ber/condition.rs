//! The conditions in a path's brackets, such as `[0]` and `[role=1]`, which choose among several elements.

use super::element::{Element, Tag, element, join_parts};
use super::grammar::{Grammar, Member, Ty, coding};
use crate::value::{Coding, integer};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Condition {
    /// The element's position among its siblings with the same tag, from 0.
    Nth(usize),
    Has(RequiredMember),
}

/// A member that a structure must have, with its value.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RequiredMember {
    tags: Vec<Tag>,
    /// The member's content must be this text, or else `number`.
    text: Option<String>,
    number: Option<i128>,
    kind: NumberKind,
    /// Whether the value is the member's `DEFAULT`. A structure without the member then matches too.
    is_default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum NumberKind {
    Signed,
    Unsigned,
    Bool,
}

impl RequiredMember {
    /// For a member of unknown type. A value such as `00` is compared only as text, because a number is not written
    /// that way.
    pub(super) fn by_tags(tags: Vec<Tag>, value: &str) -> Self {
        let number = value.parse::<i128>().ok().filter(|number| number.to_string() == value);
        Self { tags, text: Some(value.to_owned()), number, kind: NumberKind::Signed, is_default: false }
    }

    /// Returns `None` if the member can never have this value.
    pub(super) fn of_member(grammar: &Grammar, member: &Member, value: &str) -> Option<Self> {
        let mut wanted = Self::by_tags(grammar.first_tags(&member.ty)?, value);
        let Ty::Leaf { number, names, .. } = grammar.untagged(&member.ty) else { return Some(wanted) };
        match coding(*number, names, false) {
            Some(Coding::Int) => {
                let named = names.iter().find(|(_, name)| name == value).map(|(number, _)| *number);
                wanted.number = Some(named.or(value.parse().ok())?);
                wanted.text = None;
                wanted.kind = grammar.unsigned_max(&member.ty).map_or(NumberKind::Signed, |_| NumberKind::Unsigned);
            }
            Some(Coding::Bool) => {
                wanted.number = Some(match value.to_ascii_lowercase().as_str() {
                    "false" | "0" => 0,
                    "true" | "1" | "-1" => 1,
                    _ => return None,
                });
                wanted.text = None;
                wanted.kind = NumberKind::Bool;
            }
            Some(Coding::Text) => wanted.number = None,
            _ => {}
        }
        let default = member.default.as_ref().and_then(|default| grammar.content_of(default, *number, names));
        wanted.is_default = default.is_some_and(|content| wanted.is(&content));
        Some(wanted)
    }

    fn is(&self, content: &[u8]) -> bool {
        let number = integer(content, self.kind == NumberKind::Signed, false).ok().filter(|_| !content.is_empty());
        let number = number.map(|number| if self.kind == NumberKind::Bool { number.min(1) } else { number });
        self.text.as_ref().is_some_and(|text| text.as_bytes() == content) || number.is_some() && number == self.number
    }

    fn is_in(&self, structure: &Element, bytes: &[u8]) -> bool {
        let inside = &bytes[..structure.content.end];
        let mut candidates = children(inside, structure.content.start).filter(|child| self.tags.contains(&child.tag));
        let Some(first) = candidates.next() else { return self.is_default };
        [first].into_iter().chain(candidates).any(|child| {
            let mut joined = Vec::new();
            match child.is_constructed {
                true => join_parts(&inside[child.content], 0, &mut joined).is_ok() && self.is(&joined),
                false => self.is(&inside[child.content]),
            }
        })
    }
}

/// The elements from `at` to the end of `bytes`, or up to the first invalid one.
pub(super) fn children(bytes: &[u8], at: usize) -> impl Iterator<Item = Element> {
    std::iter::successors(element(bytes, at).ok(), |child| element(bytes, child.end).ok())
}

impl Condition {
    /// `siblings` counts the elements that have been tested against this condition.
    pub(super) fn is_met(&self, found: &Element, bytes: &[u8], siblings: Option<&mut usize>) -> bool {
        match self {
            Self::Nth(nth) => siblings.is_some_and(|seen| std::mem::replace(seen, *seen + 1) == *nth),
            Self::Has(wanted) => found.is_constructed && wanted.is_in(found, bytes),
        }
    }
}
