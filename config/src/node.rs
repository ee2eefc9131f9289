//! A node of the parsed file, and the readers of single values, lists and maps.

use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use crate::params::Piece;
use crate::problem::{Position, Report};
use crate::units::{parse_duration, parse_size, print_size};
use crate::{Fields, Mistake, Opt, secrets, suggestion};

/// Names become parts of paths, routes and metric labels.
const MAX_NAME_LENGTH: usize = 64;

#[derive(Clone, Debug)]
pub struct Node {
    pub(crate) value: Value,
    pub(crate) start: Position,
    pub(crate) end: Position,
    pub(crate) report: Rc<Report>,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Empty,
    Scalar(Scalar),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
    /// A value whose mistake has been reported already. Readers report nothing more about it.
    Reported,
}

#[derive(Clone, Debug)]
pub(crate) struct Scalar {
    pub(crate) text: String,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) quote: Option<char>,
}

impl Node {
    /// The text of a file that this node names. `read` is called only if the document does not have the text yet.
    pub fn named_file<E>(&self, path: &Path, read: impl FnOnce(&Path) -> Result<String, E>) -> Result<String, E> {
        match self.report.texts.borrow_mut().entry(path.to_owned()) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(place) => Ok(place.insert(read(path)?).clone()),
        }
    }

    pub fn problem(&self, message: impl Into<String>, help: impl Into<String>) {
        self.problem_in(self.start, message.into(), help.into());
    }

    fn problem_in(&self, at: Position, mut message: String, mut help: String) {
        self.parameters().for_each(|parameter| secrets::hide_parameter(parameter, &mut message, &mut help));
        self.report.add(at, message, help);
    }

    /// The values of the parameters anywhere below one of these keys, in the order of the file.
    pub fn parameters_under(&self, keys: &[&str]) -> Vec<&str> {
        self.parameters_below(keys, false)
    }

    fn parameters_below(&self, keys: &[&str], is_below: bool) -> Vec<&str> {
        match &self.value {
            Value::List(items) => items.iter().flat_map(|item| item.parameters_below(keys, is_below)).collect(),
            Value::Map(entries) => (entries.iter())
                .flat_map(|(key, value)| value.parameters_below(keys, is_below || keys.iter().any(|name| key.is(name))))
                .collect(),
            _ => self.parameters().filter(|_| is_below).collect(),
        }
    }

    /// The values of the parameters in this text.
    fn parameters(&self) -> impl Iterator<Item = &str> {
        let pieces = if let Value::Scalar(scalar) = &self.value { &scalar.pieces[..] } else { &[] };
        pieces.iter().filter_map(|piece| if let Piece::Parameter(value) = piece { Some(value.as_str()) } else { None })
    }

    /// Reports a mistake at this node, and returns the `None` that a reader passes on.
    pub fn refuse<T>(&self, message: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.problem(message, help);
        None
    }

    /// Returns the value of a successful check, or reports its mistake at this node.
    pub fn accept<T>(&self, checked: Result<T, Mistake>) -> Option<T> {
        checked.map_or_else(|mistake| self.refuse(mistake.message, mistake.help), Some)
    }

    /// Reports a mistake at the `nth` occurrence of `word` in this value, counted from 0.
    pub fn problem_at(&self, word: &str, nth: usize, message: impl Into<String>, help: impl Into<String>) {
        let at = self.report.find(self.start, self.end, word, nth).unwrap_or(self.start);
        self.problem_in(at, message.into(), help.into());
    }

    /// Refuses this value as an unknown `kind` of thing, and suggests one of the `known`.
    pub fn unknown<'a, T>(&self, kind: &str, known: impl IntoIterator<Item = &'a str>) -> Option<T> {
        let name = self.text()?;
        self.refuse(format!("unknown {kind} `{name}`"), suggestion(name, known))
    }

    fn expected<T>(&self, what: &str, help: &str) -> Option<T> {
        let found = match &self.value {
            Value::Reported => return None,
            Value::Empty => "nothing".to_owned(),
            Value::Scalar(scalar) => format!("`{}`", scalar.text),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        self.refuse(format!("expected {what}, found {found}"), help)
    }

    /// Like [`Self::expected`], for a list or a map. A parameter in their place is often a misplaced secret, so its
    /// value is not quoted.
    fn expected_structure<T>(&self, what: &str, help: &str) -> Option<T> {
        match self.parameters().next() {
            Some(_) => self.refuse(format!("expected {what}, found a parameter, which is always a single value"), help),
            None => self.expected(what, help),
        }
    }

    pub fn is(&self, word: &str) -> bool {
        matches!(&self.value, Value::Scalar(scalar) if scalar.text == word)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn is_single(&self) -> bool {
        matches!(self.value, Value::Scalar(_))
    }

    /// The node's content on one line, without the file's spacing, quotes and comments. Equal content gives equal text.
    pub fn outline(&self) -> String {
        match &self.value {
            Value::Empty | Value::Reported => String::new(),
            Value::Scalar(scalar) => format!("{}:{}", scalar.text.len(), scalar.text),
            Value::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(Self::outline)).join(",")),
            Value::Map(entries) => {
                let mut entries = Vec::from_iter(entries.iter().map(|(key, value)| key.outline() + &value.outline()));
                entries.sort();
                format!("{{{}}}", entries.join(","))
            }
        }
    }

    /// Looks this value up in a table of words. `kind` is what the message calls an unknown word.
    pub fn choice<T, const N: usize>(&self, kind: &str, known: [(&str, T); N]) -> Option<T> {
        let words = known.each_ref().map(|(word, _)| *word);
        known
            .into_iter()
            .find(|(word, _)| self.is(word))
            .map(|(_, meaning)| meaning)
            .or_else(|| self.unknown(kind, words))
    }

    pub fn string(&self) -> Option<String> {
        self.text().map(str::to_owned)
    }

    /// A name from `known`, alone or as the one key of a map with its options.
    pub fn variant(&self, kind: &str, known: &[Opt]) -> Option<(&'static str, Node)> {
        let known = Vec::from_iter(known.iter().map(|option| option.name));
        let (name, options) = self.name_and_options(kind)?;
        let found = known.iter().find(|word| name.is(word)).map(|word| (*word, options));
        found.or_else(|| name.unknown(kind, known.iter().copied()))
    }

    /// Reads `name`, or `name: { ... }`. A name alone has no options.
    pub(crate) fn name_and_options(&self, kind: &str) -> Option<(&Node, Node)> {
        match self.is_map().then(|| self.entries()).flatten() {
            None => Some((self, Self { value: Value::Empty, ..self.clone() })),
            Some([(name, options)]) => Some((name, options.clone())),
            Some(_) => self.refuse(format!("expected one {kind}"), "indent its options below its name"),
        }
    }

    fn scalar(&self) -> Option<&Scalar> {
        match &self.value {
            Value::Scalar(scalar) => Some(scalar),
            _ => self.expected("a single value", "put quotes around a value that holds `: ` or starts with a bracket"),
        }
    }

    pub fn text(&self) -> Option<&str> {
        Some(&self.scalar()?.text)
    }

    /// The text in pieces, which tell what the file has written from what parameters have filled in.
    pub fn pieces(&self) -> Option<&[Piece]> {
        Some(&self.scalar()?.pieces)
    }

    /// The quote character that the file has around this value, if any.
    pub fn quote(&self) -> Option<char> {
        if let Value::Scalar(scalar) = &self.value { scalar.quote } else { None }
    }

    /// The name of an app, stream, sink, segment, store or reason.
    pub fn name(&self) -> Option<&str> {
        let name = self.text()?;
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !plain || !(1..=MAX_NAME_LENGTH).contains(&name.len()) {
            return self.expected("a name", &format!("use up to {MAX_NAME_LENGTH} letters, digits, `_` and `-`"));
        }
        self.parameters().for_each(secrets::reveal);
        Some(name)
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "true" => Some(true),
            "false" => Some(false),
            _ => self.expected("true or false", ""),
        }
    }

    pub fn count(&self, range: RangeInclusive<usize>) -> Option<usize> {
        let count = self.text()?.parse().ok().filter(|count| range.contains(count));
        count.or_else(|| self.expected(&format!("a whole number from {} to {}", range.start(), range.end()), ""))
    }

    /// Reads a size such as `512MiB`, in bytes.
    pub fn size(&self, range: RangeInclusive<usize>) -> Option<usize> {
        parse_size(self.text()?).filter(|size| range.contains(size)).or_else(|| {
            let what = format!("a size from {} to {}", print_size(*range.start()), print_size(*range.end()));
            self.expected(&what, "write a whole number and one of KiB, MiB, GiB and TiB: `512MiB`")
        })
    }

    pub fn duration(&self) -> Option<Duration> {
        parse_duration(self.text()?).or_else(|| {
            self.expected("a duration", "write a whole number and one of ms, s, m, h and d, up to 100 years: `15m`")
        })
    }

    pub fn positive_duration(&self) -> Option<Duration> {
        let duration = self.duration()?;
        if duration.is_zero() { self.expected("a duration above zero", "") } else { Some(duration) }
    }

    pub fn list(&self) -> Option<&[Node]> {
        match &self.value {
            Value::List(items) => Some(items),
            Value::Empty => Some(&[]),
            _ => self.expected_structure("a list", "start each entry with `- `, or write `[a, b]`"),
        }
    }

    /// A list that is not empty, or one value that stands for a list of one.
    pub fn one_or_more(&self) -> Option<&[Node]> {
        match &self.value {
            Value::List(items) if items.is_empty() => self.refuse("this list is empty", "give at least one entry"),
            Value::List(items) => Some(items),
            _ => Some(std::slice::from_ref(self)),
        }
    }

    /// A map whose keys the user chooses.
    pub fn entries(&self) -> Option<&[(Node, Node)]> {
        match &self.value {
            Value::Map(entries) => Some(entries),
            Value::Empty => Some(&[]),
            _ if self.is("null") => Some(&[]),
            _ => self.expected_structure("a map", "write `key: value` lines, with a space after each colon"),
        }
    }

    /// A map whose keys must be among `known`.
    pub fn fields(&self, known: &[Opt]) -> Option<Fields<'_>> {
        let known = Vec::from_iter(known.iter().map(|option| option.name));
        let entries = self.entries()?;
        let mut has_unknown = false;
        for (key, _) in entries.iter().filter(|(key, _)| !known.iter().any(|name| key.is(name))) {
            let unused = known.iter().copied().filter(|name| !entries.iter().any(|(key, _)| key.is(name)));
            key.unknown::<()>("key", unused);
            has_unknown = true;
        }
        Some(Fields { map: self, entries, has_unknown })
    }
}
