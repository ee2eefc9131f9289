//! The things of one family that an app file can name: connectors, formats, steps, or a user's own code.

use std::sync::{PoisonError, RwLock};

use crate::{Fields, Node, Opt};

/// An entry of a [`Registry`].
pub trait Registered: Clone + 'static {
    /// The key that names it, with what may stand below that key.
    fn option(&self) -> Opt;
}

pub struct Registry<T: 'static> {
    /// What an entry is called in messages, such as "format".
    noun: &'static str,
    built_in: &'static [T],
    added: RwLock<Vec<T>>,
}

impl<T: Registered> Registry<T> {
    pub const fn new(noun: &'static str, built_in: &'static [T]) -> Self {
        Self { noun, built_in, added: RwLock::new(Vec::new()) }
    }

    /// For a custom binary, before it reads an app. The entry replaces one that was added under the same name.
    pub fn add(&self, entry: T) {
        let mut added = self.added.write().unwrap_or_else(PoisonError::into_inner);
        added.retain(|other| other.option().name != entry.option().name);
        added.push(entry);
    }

    pub fn entries(&self) -> Vec<T> {
        let added = self.added.read().unwrap_or_else(PoisonError::into_inner);
        self.built_in.iter().chain(added.iter()).cloned().collect()
    }

    pub fn options(&self) -> Vec<Opt> {
        self.entries().iter().map(T::option).collect()
    }

    /// The entry whose name is this value. Any other value is refused, with a suggestion.
    pub fn named_by(&self, node: &Node) -> Option<T> {
        let found = self.entries().into_iter().find(|entry| node.is(entry.option().name));
        found.or_else(|| node.unknown(self.noun, self.options().iter().map(|option| option.name)))
    }

    /// Reads `name`, or `name: { ... }`. Returns the entry and its options.
    pub fn variant(&self, node: &Node) -> Option<(T, Node)> {
        let (name, options) = node.name_and_options(self.noun)?;
        Some((self.named_by(name)?, options))
    }

    /// The entries whose names are keys of this map, each with the value of its key.
    pub fn present_in<'a>(&self, fields: Fields<'a>) -> Vec<(T, &'a Node)> {
        let with_value = |entry: T| fields.get(entry.option()).map(|node| (entry, node));
        self.entries().into_iter().filter_map(with_value).collect()
    }
}
