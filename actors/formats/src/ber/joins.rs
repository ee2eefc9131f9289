//! Keeps the values of `repeated: join` aligned between fields.
//!
//! Fields whose paths go through the same list get one slot for each entry of the list, even if the entry lacks their
//! value. For example, if the second of three entries has no amount, the amounts are `5,,7`. A list inside an entry
//! stays inside that entry's slot.

use std::collections::{BTreeMap, BTreeSet};

use millrace_config::Mistake;

use super::condition::Condition;
use super::error::FieldError;
use super::extractor::{FieldRoute, Reading};
use super::route::{Hop, Target};
use super::walk::Match;
use crate::Field;

/// The most routes of all joined fields together. The limit is needed because every pair of routes is compared.
const MAX_JOINED_ROUTES: usize = 2048;

/// How one joined field lines up with the others.
#[derive(Debug)]
pub(super) struct Alignment {
    /// The routes to the list entries that get a slot.
    pub(super) entries: Vec<FieldRoute>,
    /// How many of the [`Field::LIST_MARKS`] the field may need.
    pub(super) levels: usize,
}

/// A list that several fields go through.
#[derive(Default)]
struct Shared {
    /// For each route through the list: the position of its field, its own position, and its number of hops to an
    /// entry.
    users: BTreeSet<(usize, usize, usize)>,
    /// Whether this is known to be a list. Without a grammar, an element that two paths share need not be an entry of
    /// one.
    is_sure: bool,
}

fn is_nth(hop: &Hop) -> bool {
    matches!(hop.condition, Some(Condition::Nth(_)))
}

/// The number of hops to the innermost list that both routes go through, and the number of hops to its entries.
fn shared_list(one: &FieldRoute, other: &FieldRoute) -> Result<Option<(usize, usize)>, Mistake> {
    let is_same = |(one, other): &(&Hop, &Hop)| {
        one.target == other.target && (one.condition == other.condition || !is_nth(one) || !is_nth(other))
    };
    let common = one.hops.iter().zip(&other.hops).take_while(is_same).count();
    if one.is_typed && other.is_typed {
        let repeats =
            |field_route: &FieldRoute, at: usize| field_route.hops.get(at + 1).is_some_and(|entry| !is_nth(entry));
        let list = (0..common).rfind(|at| one.hops[*at].is_list && repeats(one, *at) && repeats(other, *at));
        return Ok(list.map(|at| (at + 1, at + 2)));
    }
    let is_vague = |field_route: &FieldRoute| {
        field_route.hops[..common].last().is_some_and(|hop| hop.target == Target::Deep)
            || field_route.hops.get(common).is_some_and(|hop| !matches!(hop.target, Target::Tag(_)))
    };
    if is_vague(one) || is_vague(other) {
        return Err(Mistake::new(
            "the paths of two joined fields do not say whether their values come from the same entry of a list",
            "start both paths the same way, up to that entry's tag, such as `**.A63.A71` and `**.A63.A62`",
        ));
    }
    // The first hop is the record.
    Ok((common > 1).then_some((common, common)))
}

/// `fields` has the routes of each joined field.
pub(super) fn align(fields: &[&[FieldRoute]]) -> Result<Vec<Alignment>, Mistake> {
    let numbered = fields
        .iter()
        .enumerate()
        .flat_map(|(field, field_routes)| (0..field_routes.len()).map(move |field_route| (field, field_route)));
    let all = Vec::from_iter(numbered.filter(|_| fields.len() > 1));
    if all.len() > MAX_JOINED_ROUTES {
        return Err(Mistake::new(
            format!("the joined fields are found at more than the limit of {MAX_JOINED_ROUTES} places"),
            "name more steps of their paths",
        ));
    }
    let mut lists = BTreeMap::<Vec<Target>, Shared>::new();
    for &(field, position) in &all {
        let field_route = &fields[field][position];
        for other in
            all.iter().filter(|other| other.0 != field).map(|(field, field_route)| &fields[*field][*field_route])
        {
            let Some((list, entry)) = shared_list(field_route, other)? else { continue };
            let shared = lists.entry(field_route.hops[..list].iter().map(|hop| hop.target).collect()).or_default();
            shared.users.insert((field, position, entry));
            // A field is joined only if it repeats. So an element that directly holds a joined value must be an entry
            // of a list.
            shared.is_sure |= entry > list || field_route.hops.len() <= entry + 1;
        }
    }
    let alignment = |(field, field_routes): (usize, &&[FieldRoute])| {
        let own = Vec::from_iter(lists.iter().filter(|(_, shared)| shared.users.iter().any(|user| user.0 == field)));
        let entries = own.iter().flat_map(|(_, shared)| {
            shared.users.iter().map(|(field, field_route, entry)| FieldRoute {
                hops: fields[*field][*field_route].hops[..*entry].to_vec(),
                reading: Reading::Entry { is_sure: shared.is_sure },
                defaults: Vec::new(),
                is_typed: false,
            })
        });
        let lists = Vec::from_iter(own.iter().map(|(list, _)| list.as_slice()));
        let levels = field_routes.iter().map(|field_route| levels(field_route, &lists)).max().unwrap_or(1);
        Alignment { entries: entries.collect(), levels: levels.clamp(1, Field::LIST_MARKS.len()) }
    };
    Ok(fields.iter().enumerate().map(alignment).collect())
}

/// Counts one level for each of these lists that the route goes through, and one more if it has further lists inside
/// them.
fn levels(field_route: &FieldRoute, lists: &[&[Target]]) -> usize {
    let targets = Vec::from_iter(field_route.hops.iter().map(|hop| hop.target));
    let passed = Vec::from_iter(lists.iter().filter(|list| targets.starts_with(list)).map(|list| list.len()));
    let rest = &field_route.hops[passed.iter().copied().max().unwrap_or(0)..];
    let has_more = if field_route.is_typed { rest.iter().any(|hop| hop.is_list) } else { rest.len() > 1 };
    passed.len() + usize::from(has_more)
}

/// Writes one record's values of one field.
pub(super) struct Joiner<'a, S> {
    pub(super) readings: &'a [Reading],
    pub(super) levels: usize,
    pub(super) write_text: S,
}

impl<'f, S: Fn(&Match, &mut Vec<u8>) -> Result<(), FieldError>> Joiner<'_, S> {
    pub(super) fn join(
        &self,
        values: &'f [Match],
        entries: &'f [Match],
        out: &mut Vec<u8>,
    ) -> Result<(), (&'f Match, FieldError)> {
        let mut items = Vec::from_iter(entries.iter().chain(values));
        // The sort is stable, so if one element is both an entry and a value, the entry comes first.
        items.sort_by_key(|item| item.content.start);
        items.dedup_by(|one, other| one.content == other.content && self.is_entry(one) && self.is_entry(other));
        self.slots(&items, 0, out)
    }

    fn is_entry(&self, item: &Match) -> bool {
        matches!(self.readings[item.reading as usize], Reading::Entry { .. })
    }

    fn slots(&self, items: &[&'f Match], level: usize, out: &mut Vec<u8>) -> Result<(), (&'f Match, FieldError)> {
        let mut rest = items;
        while let Some((&item, after)) = rest.split_first() {
            let is_first = rest.len() == items.len();
            if !is_first && level >= self.levels {
                return Err((item, FieldError::ListsTooDeep));
            } else if !is_first {
                out.push(Field::LIST_MARKS[level] as u8);
            }
            rest = after;
            if let Reading::Entry { is_sure } = self.readings[item.reading as usize] {
                let inside;
                (inside, rest) = after.split_at(after.partition_point(|next| next.content.start <= item.content.end));
                let is_list = is_sure || !is_first || !rest.is_empty();
                self.slots(inside, level + usize::from(is_list), out)?;
            } else {
                let start = out.len();
                (self.write_text)(item, out).map_err(|reason| (item, reason))?;
                if out[start..].iter().any(|byte| Field::LIST_MARKS[..self.levels].contains(&char::from(*byte))) {
                    return Err((item, FieldError::HoldsListMark));
                }
            }
        }
        Ok(())
    }
}
