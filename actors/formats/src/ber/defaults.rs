//! The value that a field gets if a structure leaves out a member that has a `DEFAULT`.

use super::condition::children;
use super::element::Tag;
use super::grammar::{Grammar, Member};
use super::route::{End, Hop};
use super::values::Value;

/// The most values that one default may give a field, through lists within lists.
const MAX_VALUES: usize = 4096;

/// A step from a type to one inside it.
pub(super) enum Descent {
    /// `depth` is the number of hops to the structure. `nth` tells the member from others with the same tag.
    Member {
        member: Member,
        depth: usize,
        nth: Option<usize>,
    },
    Alternative(String),
    Entry,
}

/// A member with a `DEFAULT`, which a structure may leave out.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct DefaultedMember {
    /// The number of hops to the structure.
    pub(super) depth: usize,
    tags: Vec<Tag>,
    nth: usize,
}

impl DefaultedMember {
    /// The structure's members go from `at` to the end of `bytes`.
    pub(super) fn is_absent_from(&self, bytes: &[u8], at: usize) -> bool {
        children(bytes, at).filter(|child| self.tags.contains(&child.tag)).nth(self.nth).is_none()
    }
}

/// A value that a route yields if a member on it is left out.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct DefaultValue {
    pub(super) defaulted: DefaultedMember,
    /// Whether the default is sure to have a value at the route's end.
    pub(super) is_sure: bool,
    /// The value's BER content, if it has a primitive type.
    pub(super) content: Option<Vec<u8>>,
}

pub(super) fn default_values(grammar: &Grammar, descents: &[Descent], hops: &[Hop], end: &End) -> Vec<DefaultValue> {
    let mut all = Vec::new();
    for (at, descent) in descents.iter().enumerate() {
        let Descent::Member { member: Member { ty, default: Some(default), .. }, depth, nth } = descent else {
            continue;
        };
        let Some(tags) = grammar.first_tags(ty) else { continue };
        let defaulted = DefaultedMember { depth: *depth, tags, nth: nth.unwrap_or(0) };
        let has_brackets = hops[*depth..].iter().skip(usize::from(nth.is_some())).any(|hop| hop.condition.is_some());
        let follow = |values: Vec<Value>, descent| {
            values.iter().flat_map(|value| inside(grammar, value, descent)).take(MAX_VALUES + 1).collect()
        };
        let values: Vec<Value> = descents[at + 1..].iter().fold(vec![(**default).clone()], follow);
        all.extend(values.iter().map(|value| DefaultValue {
            defaulted: defaulted.clone(),
            is_sure: !has_brackets && *value != Value::Unknown && values.len() <= MAX_VALUES,
            content: if let End::Leaf(number, names) = end { grammar.content_of(value, *number, names) } else { None },
        }));
    }
    all
}

fn inside(grammar: &Grammar, value: &Value, descent: &Descent) -> Vec<Value> {
    match (grammar.value(value, &[]), descent) {
        (Value::Chosen(name, value), Descent::Alternative(wanted)) => {
            Vec::from_iter((name == *wanted).then_some(*value))
        }
        (Value::Braces(entries), Descent::Entry) => entries.into_iter().map(|(_, value)| value).collect(),
        (Value::Braces(members), Descent::Member { member, .. }) => {
            let given = members.into_iter().find(|(name, _)| name.as_ref() == Some(&member.name));
            Vec::from_iter(given.map(|(_, value)| value).or_else(|| member.default.as_deref().cloned()))
        }
        _ => vec![Value::Unknown],
    }
}
