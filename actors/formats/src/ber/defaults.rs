//! What a field gets where a structure leaves out a member that has a `DEFAULT`.

use super::condition::children;
use super::element::Tag;
use super::grammar::{Grammar, Member};
use super::route::{End, Hop};
use super::values::Value;

/// The most values that one default may give a field, through lists within lists.
const MAX_VALUES: usize = 4096;

/// A step from a type to one inside it.
pub(super) enum Turn {
    /// So many hops lead to the structure. `nth` tells the member from others with its tag.
    Member {
        member: Member,
        depth: usize,
        nth: Option<usize>,
    },
    Alternative(String),
    Entry,
}

/// A member that a structure may leave out.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Gap {
    /// So many hops lead to the structure.
    pub(super) depth: usize,
    tags: Vec<Tag>,
    nth: usize,
}

impl Gap {
    /// The structure's members go from `at` to the end of `bytes`.
    pub(super) fn is_in(&self, bytes: &[u8], at: usize) -> bool {
        children(bytes, at).filter(|child| self.tags.contains(&child.tag)).nth(self.nth).is_none()
    }
}

/// One value that a route has where that member is left out.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Assumed {
    pub(super) gap: Gap,
    /// Whether the default is sure to have a value at the route's end.
    pub(super) is_sure: bool,
    /// That value in BER, where it is of a plain type.
    pub(super) content: Option<Vec<u8>>,
}

pub(super) fn assumed(grammar: &Grammar, turns: &[Turn], hops: &[Hop], end: &End) -> Vec<Assumed> {
    let mut all = Vec::new();
    for (at, turn) in turns.iter().enumerate() {
        let Turn::Member { member: Member { ty, default: Some(default), .. }, depth, nth } = turn else { continue };
        let Some(tags) = grammar.first_tags(ty) else { continue };
        let gap = Gap { depth: *depth, tags, nth: nth.unwrap_or(0) };
        let has_brackets = hops[*depth..].iter().skip(usize::from(nth.is_some())).any(|hop| hop.condition.is_some());
        let follow = |values: Vec<Value>, turn| {
            values.iter().flat_map(|value| inside(grammar, value, turn)).take(MAX_VALUES + 1).collect()
        };
        let values: Vec<Value> = turns[at + 1..].iter().fold(vec![(**default).clone()], follow);
        all.extend(values.iter().map(|value| Assumed {
            gap: gap.clone(),
            is_sure: !has_brackets && *value != Value::Unknown && values.len() <= MAX_VALUES,
            content: if let End::Leaf(number, names) = end { grammar.content_of(value, *number, names) } else { None },
        }));
    }
    all
}

fn inside(grammar: &Grammar, value: &Value, turn: &Turn) -> Vec<Value> {
    match (grammar.value(value, &[]), turn) {
        (Value::Chosen(name, value), Turn::Alternative(wanted)) => Vec::from_iter((name == *wanted).then_some(*value)),
        (Value::Braces(entries), Turn::Entry) => entries.into_iter().map(|(_, value)| value).collect(),
        (Value::Braces(members), Turn::Member { member, .. }) => {
            let given = members.into_iter().find(|(name, _)| name.as_ref() == Some(&member.name));
            Vec::from_iter(given.map(|(_, value)| value).or_else(|| member.default.as_deref().cloned()))
        }
        _ => vec![Value::Unknown],
    }
}
