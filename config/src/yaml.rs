//! Parses YAML text into a tree of nodes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput};

use crate::NamedFiles;
use crate::node::{Node, Scalar, Value};
use crate::params::{self, Piece};
use crate::problem::{Position, Problems, Report};

pub const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_DEPTH: usize = 64;
/// The most nodes of a file, including those that aliases repeat.
const MAX_NODES: usize = 500_000;
/// The most text that all aliases together may repeat. Parameters have the same limit.
pub(crate) const MAX_REPEATED_BYTES: usize = 16 << 20;

/// A parsed app file, with its parameters filled in.
pub struct Document {
    root: Node,
    parameters: BTreeSet<String>,
}

impl Document {
    /// `file` is the name that messages show. After a syntax error, every reader of the tree returns `None`.
    pub fn parse(
        file: &str,
        text: &str,
        overrides: &BTreeMap<String, String>,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let report = Rc::new(Report {
            file: file.to_owned(),
            text: text.to_owned(),
            list: RefCell::default(),
            texts: RefCell::default(),
        });
        let mut builder = Builder {
            parser: Parser::new_from_str(text),
            lines: text.lines().collect(),
            report: report.clone(),
            anchors: HashMap::new(),
            nodes: 0,
            repeated_bytes: 0,
        };
        let start = Position { line: 1, column: 1 };
        let mut root = builder.document().unwrap_or(Node { value: Value::Reported, start, end: start, report });
        let parameters = params::resolve(&mut root, overrides, environment);
        Self { root, parameters }
    }

    /// A file without `--set` values or an environment.
    pub fn standalone(text: &str) -> Self {
        Self::parse("app.yaml", text, &BTreeMap::new(), &|_| None)
    }

    pub fn root(&self) -> &Node {
        &self.root
    }

    /// Runs `read`. Meanwhile [`Node::named_file`] looks in these `texts` first, and adds the files that it reads to
    /// them.
    pub fn with_named_files<T>(&self, texts: &mut NamedFiles, read: impl FnOnce() -> T) -> T {
        self.root.report.texts.replace(std::mem::take(texts));
        let outcome = read();
        *texts = self.root.report.texts.take();
        outcome
    }

    /// The parameters that the file declares or uses.
    pub fn parameters(&self) -> &BTreeSet<String> {
        &self.parameters
    }

    /// Returns what was read from the tree, or else every mistake that a reader has reported.
    pub fn finish<T>(&self, read: Option<T>) -> Result<T, Problems> {
        let problems = self.root.report.problems();
        read.filter(|_| problems.list().is_empty()).ok_or(problems)
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines: Vec<&'a str>,
    report: Rc<Report>,
    anchors: HashMap<usize, (Node, Size)>,
    nodes: usize,
    repeated_bytes: usize,
}

/// What a copy of a node costs.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    /// How many levels the node has below it.
    depth: usize,
}

impl Size {
    fn of(node: &Node) -> Self {
        let alone = Self { nodes: 1, ..Self::default() };
        match &node.value {
            Value::Scalar(scalar) => Self { bytes: scalar.text.len(), ..alone },
            Value::List(items) => items.iter().fold(alone, Self::with_child),
            Value::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).fold(alone, Self::with_child),
            Value::Empty | Value::Reported => alone,
        }
    }

    fn with_child(self, child: &Node) -> Self {
        let child = Self::of(child);
        let depth = self.depth.max(child.depth + 1);
        Self { nodes: self.nodes + child.nodes, bytes: self.bytes + child.bytes, depth }
    }
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}

impl<'a> Builder<'a> {
    fn document(&mut self) -> Option<Node> {
        let mut root = None;
        loop {
            match self.event()? {
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (Event::StreamEnd, _) if root.is_some() => return root,
                (Event::StreamEnd, span) => {
                    return self.fail(span, "the file is empty", "if it is to be an app, `millrace init` writes one");
                }
                (Event::Scalar(text, ..), _) if root.is_some() && text.is_empty() => {}
                (_, span) if root.is_some() => {
                    return self.fail(span, "a second YAML document starts here", "give each app a file of its own");
                }
                (event, span) => root = Some(self.node(event, span, 0)?),
            }
        }
    }

    fn event(&mut self) -> Option<(Event<'a>, Span)> {
        let error = match self.parser.next_event()? {
            Ok(event) => return Some(event),
            Err(error) => error,
        };
        let at = position(error.marker());
        let line = self.lines.get(at.line - 1).copied().unwrap_or_default();
        let help = if line.contains('\t') {
            "indent with spaces, not tabs"
        } else if matches!(line.chars().nth(at.column - 1), Some('*' | '&')) {
            "a value that starts with `*` needs quotes around it"
        } else if line.contains("${") {
            "inside { } or [ ], a value with `${...}` needs double quotes around it"
        } else if line.contains(['\'', '"']) {
            "a value that starts with a quote, or holds `: `, needs double quotes around the whole of it"
        } else {
            "check the indentation and the brackets, here and on the line above"
        };
        self.report.add(at, format!("this is not valid YAML: {}", error.info()), help);
        None
    }

    fn fail<T>(&self, span: Span, message: &str, help: &str) -> Option<T> {
        self.report.add(position(&span.start), message, help);
        None
    }

    /// Counts a node against the limits before the node is built.
    fn admit(&mut self, size: Size, span: Span, depth: usize) -> Option<()> {
        self.nodes += size.nodes;
        self.repeated_bytes += size.bytes;
        if depth + size.depth > MAX_DEPTH || self.nodes > MAX_NODES {
            let message = format!("an app file may nest {MAX_DEPTH} levels and hold {MAX_NODES} values at most");
            return self.fail(span, &message, "");
        }
        if self.repeated_bytes > MAX_REPEATED_BYTES {
            let message = format!("anchors and aliases may repeat {} MiB of text at most", MAX_REPEATED_BYTES >> 20);
            return self.fail(span, &message, "keep large tables in a lookup");
        }
        Some(())
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Option<Node> {
        self.admit(Size { nodes: 1, ..Size::default() }, span, depth)?;
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => (scalar(text.into_owned(), style), anchor, tag),
            Event::SequenceStart(anchor, tag) => (self.list(span, depth)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(span, depth)?, anchor, tag),
            Event::Alias(anchor) if self.anchors.contains_key(&anchor) => {
                self.admit(self.anchors[&anchor].1, span, depth)?;
                return Some(self.anchors[&anchor].0.clone());
            }
            _ => return self.fail(span, "an alias cannot stand inside the value that it names", ""),
        };
        let node = Node { value, start: position(&span.start), end: position(&span.end), report: self.report.clone() };
        if let Some(tag) = tag {
            node.problem(format!("YAML reads `{tag}` as a tag, and app files have none"), "SQL negates with NOT");
        }
        if anchor != 0 {
            let size = Size::of(&node);
            self.admit(size, span, depth)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Some(node)
    }

    fn children(&mut self, depth: usize) -> Option<Vec<Node>> {
        let mut children = Vec::new();
        loop {
            match self.event()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Some(children),
                (event, span) => children.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn list(&mut self, span: Span, depth: usize) -> Option<Value> {
        let items = self.children(depth)?;
        match items.iter().find(|item| leaves_a_bracket_open(item)) {
            Some(split) if self.opens_with('[', span) => Some(split_by_comma(split)),
            _ => Some(Value::List(items)),
        }
    }

    fn map(&mut self, span: Span, depth: usize) -> Option<Value> {
        let mut children = self.children(depth)?.into_iter();
        let entries: Vec<(Node, Node)> = std::iter::from_fn(|| children.next().zip(children.next())).collect();
        let before_bare_key = || entries.windows(2).find(|pair| matches!(pair[1].1.value, Value::Empty));
        let split = entries.iter().find(|(_, value)| leaves_a_bracket_open(value));
        if let Some((_, value)) = split.or_else(|| before_bare_key().map(|pair| &pair[0]))
            && self.opens_with('{', span)
        {
            return Some(split_by_comma(value));
        }
        let mut seen = HashSet::new();
        for (key, _) in &entries {
            if let Some(name) = key.text().filter(|name| !seen.insert(*name)) {
                key.problem(format!("`{name}` is given twice"), "keep one of the two");
            }
        }
        Some(Value::Map(entries))
    }

    /// Whether the span starts with this bracket. It scans the line, so call it only when a mistake is suspected.
    fn opens_with(&self, bracket: char, span: Span) -> bool {
        let at = position(&span.start);
        !self.report.is_full()
            && self.lines.get(at.line - 1).and_then(|line| line.chars().nth(at.column - 1)) == Some(bracket)
    }
}

fn scalar(text: String, style: ScalarStyle) -> Value {
    let quote = match style {
        ScalarStyle::Plain if text.is_empty() || text == "~" => return Value::Empty,
        ScalarStyle::SingleQuoted => Some('\''),
        ScalarStyle::DoubleQuoted => Some('"'),
        _ => None,
    };
    Value::Scalar(Scalar { pieces: vec![Piece::Written(text.clone())], text, quote })
}

fn leaves_a_bracket_open(node: &Node) -> bool {
    let Value::Scalar(Scalar { text, quote: None, .. }) = &node.value else { return false };
    let outside_sql_strings = || text.split('\'').step_by(2).flat_map(str::chars);
    outside_sql_strings().filter(|c| *c == '(').count() > outside_sql_strings().filter(|c| *c == ')').count()
}

fn split_by_comma(value: &Node) -> Value {
    value.problem(
        "a comma cuts this value short: inside { } or [ ], YAML starts the next entry there",
        "put double quotes around the whole value, or write one entry a line without the brackets",
    );
    Value::Reported
}
