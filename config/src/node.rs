//! The tree, and the readers for its plain values.

use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use crate::params::Piece;
use crate::problem::{Position, Report};
use crate::{Mistake, Opt, secrets, suggestion};

/// Names become parts of paths, routes and metric labels.
const MAX_NAME_LENGTH: usize = 64;
const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);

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
    /// Has a mistake that is already on the report, so readers add none.
    Reported,
}

#[derive(Clone, Debug)]
pub(crate) struct Scalar {
    pub(crate) text: String,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) quote: Option<char>,
}

impl Node {
    /// The text of a file that this names. It is read unless the document has it already.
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

    /// The values of the parameters that stand anywhere below one of these keys, in the file's order.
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

    /// Records a mistake and gives the reader its `None`.
    pub fn refuse<T>(&self, message: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.problem(message, help);
        None
    }

    /// Returns the value of a successful check, or reports its mistake at this node.
    pub fn accept<T>(&self, checked: Result<T, Mistake>) -> Option<T> {
        checked.map_or_else(|mistake| self.refuse(mistake.message, mistake.help), Some)
    }

    /// Records a mistake at the `nth` (from 0) place where `word` stands in this value.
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

    /// A parameter that stands in for a whole section is often a secret in the wrong place, so it is not quoted.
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

    /// Its content in one line, without the file's spacing, quotes and comments.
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

    /// What the word that stands here means.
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

    /// The text, with what came from parameters kept apart.
    pub fn pieces(&self) -> Option<&[Piece]> {
        Some(&self.scalar()?.pieces)
    }

    /// The quote that YAML took off this value.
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
        self.parameters().for_each(secrets::publish);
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

    /// A number of bytes.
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

const SIZE_UNITS: [(&str, usize); 5] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];

fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, bytes) = SIZE_UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start()))?;
    number.parse::<usize>().ok()?.checked_mul(bytes)
}

fn print_size(size: usize) -> String {
    let (name, bytes) =
        SIZE_UNITS.into_iter().find(|(_, bytes)| size > 0 && size.is_multiple_of(*bytes)).unwrap_or(("B", 1));
    format!("{}{name}", size / bytes)
}

/// Such as `15m`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let millis = match unit.trim_start() {
        "ms" => 1,
        "s" => 1_000,
        "m" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        _ => return None,
    };
    Some(Duration::from_millis(number.parse::<u64>().ok()?.checked_mul(millis)?)).filter(|d| *d <= MAX_DURATION)
}

/// A map of options.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    map: &'a Node,
    entries: &'a [(Node, Node)],
    has_unknown: bool,
}

impl<'a> Fields<'a> {
    pub fn get(&self, name: impl AsRef<str>) -> Option<&'a Node> {
        self.entries.iter().find(|(key, _)| key.is(name.as_ref())).map(|(_, value)| value)
    }

    pub fn required(&self, name: impl AsRef<str>) -> Option<&'a Node> {
        let name = name.as_ref();
        self.get(name).or_else(|| self.missing(&format!("`{name}`")))
    }

    /// Stays quiet beside an unknown key, which is most likely the missing one, misspelt.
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

    /// Reads a map of options. Where it is absent it is read as an empty one, so that its options have their defaults.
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
