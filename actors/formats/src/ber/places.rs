//! Where a file has its records, and what the elements beside them are.

use std::collections::{BTreeMap, BTreeSet};

use millrace_config::{Fields, Kind, Node, Opt};

use super::element::Tag;
use super::grammar::{Grammar, Ty};
use super::path::routes;
use super::route::{End, Route, Target};

/// How many types inside an element beside the list are searched for that of the records.
const MAX_SEARCHED_TYPES: usize = 10_000;

pub(super) const RECORDS: Opt = Opt::new(
    "records",
    Kind::Text,
    "The path to the list of records, or several paths with | between them. Without it, each top-level element is a record.",
);
pub(super) const SKIP: Opt =
    Opt::new("skip", Kind::Text, "The paths of elements beside `records` that hold no records, with | between them.");

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Place {
    /// It has records somewhere inside.
    Container,
    /// Each of its elements is a record.
    List,
    Record,
    /// A header or a trailer.
    Envelope,
    /// By its type it has records, but the app does not say whether they count. With its name.
    UnlistedRecords(String),
}

/// Each place goes by the tags that lead to it. Without any, the records stand at the top of the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Places {
    /// By `records` and `skip`.
    pub(super) named: BTreeMap<Vec<Tag>, Place>,
    /// By the grammar alone.
    pub(super) implied: BTreeMap<Vec<Tag>, Place>,
    /// The tags that a record has in place of its own, where it stands under an implicit one.
    pub(super) aliases: BTreeSet<Tag>,
    /// The type of the first list's elements.
    pub(super) record: Option<Ty>,
}

fn plain_routes(node: &Node, grammar: Option<(&Grammar, &Ty)>) -> Option<Vec<(Vec<Tag>, End)>> {
    let found = node.accept(routes(node.text()?, grammar, true))?;
    let plain = |Route { hops, end, .. }| {
        let tags = hops.iter().map(|hop| match (hop.target, &hop.condition) {
            (Target::Tag(tag), None) => Some(tag),
            _ => None,
        });
        Some((tags.collect::<Option<_>>()?, end))
    };
    found.into_iter().map(plain).collect::<Option<_>>().or_else(|| {
        node.refuse("each path here must lead to its element by tags alone", "without `*` and without brackets")
    })
}

impl Places {
    pub(super) fn read(options: Fields, grammar: Option<(&Grammar, &Ty)>) -> Option<Self> {
        let mut places = Self::default();
        let Some(records) = options.get(RECORDS) else {
            return options.or(SKIP, places, |skip| skip.refuse("`skip` is for what stands beside `records`", ""));
        };
        places.read_records(records, grammar)?;
        options.optional(SKIP, |skip| places.read_skipped(skip, grammar))?;
        if let Some(((grammar, file), record)) = grammar.zip(places.record.clone()) {
            places.imply(&Types { grammar, file, record: &record });
        }
        Some(places)
    }

    fn read_records(&mut self, node: &Node, grammar: Option<(&Grammar, &Ty)>) -> Option<()> {
        let found = plain_routes(node, grammar)?;
        let record = found.iter().find_map(|(_, end)| if let End::List(ty) = end { Some(ty) } else { None });
        self.record = record.cloned();
        let types = match (grammar, record) {
            (None, _) => None,
            (Some((grammar, file)), Some(record)) => Some(Types { grammar, file, record }),
            (Some(_), None) => {
                return node.refuse(
                    "this must lead to a list",
                    "such as `transferBatch.callEventDetails`, or without a grammar `A1.A3`",
                );
            }
        };
        for (tags, end) in &found {
            let place = match (&types, end) {
                (Some(types), End::List(ty)) if ty != types.record => self.first_place(types, tags),
                (Some(_), End::List(_)) | (None, _) => Some((tags.len(), Place::List)),
                (Some(types), _) => self.first_place(types, tags),
            };
            let Some((length, place)) = place else {
                return node.refuse("all of these must hold records of one type", "give each type a source of its own");
            };
            for end in 1..=length {
                let place = if end == length { &place } else { &Place::Container };
                if self.named.entry(tags[..end].to_vec()).or_insert_with(|| place.clone()) != place {
                    return node.refuse("one of these paths leads into the records of another", "");
                }
            }
        }
        Some(())
    }

    /// How many of these tags lead to a record or to a list of them, and which of the two that is.
    fn first_place(&mut self, types: &Types, tags: &[Tag]) -> Option<(usize, Place)> {
        (1..=tags.len()).find_map(|length| {
            let (_, ty) = types.grammar.along(types.file, &tags[..length])?.pop()?;
            Some((length, self.place_of(types, tags[length - 1], &ty)?))
        })
    }

    fn place_of(&mut self, types: &Types, tag: Tag, ty: &Ty) -> Option<Place> {
        let (place, elements) = match types.grammar.core(ty) {
            _ if types.is_record(tag, ty) => (Place::Record, vec![(tag, String::new(), ty.clone())]),
            Ty::Tagged { inner, .. } | Ty::List { element: inner, .. } => (Place::List, types.elements("", inner)),
            _ => return None,
        };
        if elements.is_empty() || !elements.iter().all(|(tag, _, ty)| types.is_record(*tag, ty)) {
            return None;
        }
        let own_tags = types.grammar.first_tags(types.record)?;
        self.aliases.extend(elements.iter().map(|(tag, ..)| *tag).filter(|tag| !own_tags.contains(tag)));
        Some(place)
    }

    fn read_skipped(&mut self, node: &Node, grammar: Option<(&Grammar, &Ty)>) -> Option<()> {
        for (tags, _) in plain_routes(node, grammar)? {
            let siblings = (1..=tags.len()).find(|end| self.named.get(&tags[..*end]) != Some(&Place::Container));
            let place = siblings.map(|end| self.named.entry(tags[..end].to_vec()).or_insert(Place::Envelope));
            if place.is_none_or(|place| *place != Place::Envelope) {
                return node.refuse("`records` says that there are records here", "");
            }
        }
        Some(())
    }

    /// Sorts what the grammar has beside the named places.
    fn imply(&mut self, types: &Types) {
        let grammar = types.grammar;
        let containers =
            self.named.iter().filter(|(_, place)| **place == Place::Container).map(|(tags, _)| tags.clone());
        for container in Vec::from_iter(containers.chain([Vec::new()])) {
            let inside = match grammar.along(types.file, &container).and_then(|mut elements| elements.pop()) {
                Some((_, ty)) => grammar.inside(&ty),
                None => vec![(String::new(), types.file.clone())],
            };
            for (member, ty) in &inside {
                for (tag, name, ty) in types.elements(member, ty) {
                    let tags = [&container[..], &[tag]].concat();
                    if self.named.contains_key(&tags) {
                        continue;
                    }
                    // A structure has each member once. A choice may have another alternative each time.
                    let is_alternative = member.is_empty();
                    let is_list = matches!(grammar.untagged(&ty), Ty::List { .. });
                    let single = if is_alternative && !is_list { self.place_of(types, tag, &ty) } else { None };
                    let place = match single {
                        None if types.may_hold_records(&ty, is_alternative) => Some(Place::UnlistedRecords(name)),
                        None if !is_alternative => Some(Place::Envelope),
                        single => single,
                    };
                    self.implied.extend(place.map(|place| (tags, place)));
                }
            }
        }
    }
}

struct Types<'a> {
    grammar: &'a Grammar,
    file: &'a Ty,
    record: &'a Ty,
}

impl Types<'_> {
    /// Each element that a value of this type may be, with its tag and name. Only a choice has several.
    fn elements(&self, name: &str, ty: &Ty) -> Vec<(Tag, String, Ty)> {
        let candidates = [(name.to_owned(), ty.clone())];
        let tags = self.grammar.first_tags(ty).unwrap_or_default();
        let element = |tag| self.grammar.find(&candidates, tag).map(|(name, ty)| (tag, name, ty));
        tags.into_iter().filter_map(element).collect()
    }

    fn is_record(&self, tag: Tag, ty: &Ty) -> bool {
        let core = self.grammar.core(ty);
        let own = self.grammar.find(&[(String::new(), self.record.clone())], tag);
        own.is_some_and(|(_, own)| self.grammar.core(&own) == core)
            || matches!(core, Ty::Structure { .. }) && self.grammar.core(self.record) == core
    }

    /// The structures that a value of this type may be.
    fn structures(&self, ty: &Ty) -> Vec<Ty> {
        let elements = self.elements("", self.grammar.untagged(ty));
        let untagged = elements.iter().map(|(.., ty)| self.grammar.untagged(ty));
        untagged.filter(|ty| matches!(ty, Ty::Structure { members, .. } if !members.is_empty())).cloned().collect()
    }

    fn member_names(&self, ty: &Ty) -> BTreeSet<String> {
        self.structures(ty).iter().flat_map(|ty| self.grammar.inside(ty)).map(|(name, _)| name).collect()
    }

    /// Whether it has the type of a record anywhere inside, or members that are named like those of a record.
    fn may_hold_records(&self, ty: &Ty, is_alternative: bool) -> bool {
        let record_names = self.member_names(self.record);
        let is_alike = match self.grammar.untagged(ty) {
            Ty::List { element, .. } => !self.member_names(element).is_disjoint(&record_names),
            _ => {
                let names = self.member_names(ty);
                let shared = names.intersection(&record_names).count();
                is_alternative && shared > 1 && 2 * shared > names.len()
            }
        };
        is_alike || self.has_record_type(ty)
    }

    fn has_record_type(&self, ty: &Ty) -> bool {
        let records = self.structures(self.record);
        let mut pending = std::collections::VecDeque::from([ty.clone()]);
        for _ in 0..MAX_SEARCHED_TYPES {
            let Some(next) = pending.pop_front() else { break };
            match self.grammar.untagged(&next) {
                ty if records.contains(ty) => return true,
                Ty::List { element, .. } => pending.push_back((**element).clone()),
                Ty::Structure { members, .. } | Ty::Choice(members) if pending.len() < MAX_SEARCHED_TYPES => {
                    pending.extend(members.iter().map(|member| member.ty.clone()));
                }
                _ => {}
            }
        }
        false
    }
}
