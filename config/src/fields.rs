//! Reads a map of declared options.

use crate::node::{Scalar, Value};
use crate::{Node, Opt, Piece};

/// A map of options.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub(crate) map: &'a Node,
    pub(crate) entries: &'a [(Node, Node)],
    pub(crate) has_unknown: bool,
}

impl<'a> Fields<'a> {
    pub fn get(&self, name: impl AsRef<str>) -> Option<&'a Node> {
        self.entries.iter().find(|(key, _)| key.is(name.as_ref())).map(|(_, value)| value)
    }

    pub fn required(&self, name: impl AsRef<str>) -> Option<&'a Node> {
        let name = name.as_ref();
        self.get(name).or_else(|| self.missing(&format!("`{name}`")))
    }

    /// Reports that `what` is missing. If the map has an unknown key, it reports nothing, because that key is most
    /// likely the missing one, misspelt.
    pub fn missing<T>(&self, what: &str) -> Option<T> {
        if self.has_unknown { None } else { self.map.refuse(format!("{what} is missing here"), "") }
    }

    /// Reads the user's value, or else the option's declared default. Without either, the option is missing.
    pub fn value<T>(&self, option: Opt, read: impl FnOnce(&Node) -> Option<T>) -> Option<T> {
        let (None, Some(default)) = (self.get(option), option.default) else { return read(self.required(option)?) };
        let scalar = Scalar { text: default.to_owned(), pieces: vec![Piece::Written(default.to_owned())], quote: None };
        let map = self.map;
        read(&Node { value: Value::Scalar(scalar), start: map.start, end: map.end, report: map.report.clone() })
    }

    /// Reads a nested map of options. An absent map is read as an empty one, so that its options get their defaults.
    pub fn section<T>(&self, option: Opt, read: impl FnOnce(&Node) -> Option<T>) -> Option<T> {
        let map = self.map;
        let empty = Node { value: Value::Empty, start: map.start, end: map.end, report: map.report.clone() };
        read(self.get(option).unwrap_or(&empty))
    }

    /// Reads an option whose default depends on other options. `None` means a mistake.
    pub fn or<T>(&self, name: impl AsRef<str>, default: T, read: impl FnOnce(&'a Node) -> Option<T>) -> Option<T> {
        self.get(name).map_or(Some(default), read)
    }

    /// Reads an option that may be absent. The outer `None` means a mistake.
    pub fn optional<T>(&self, name: impl AsRef<str>, read: impl FnOnce(&'a Node) -> Option<T>) -> Option<Option<T>> {
        self.or(name, None, |node| read(node).map(Some))
    }
}
