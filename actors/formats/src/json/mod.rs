//! JSON Lines, and JSON documents with their records in a list.

mod document;
mod encoder;
mod extract;

use arrow_array::ArrayRef;
use millrace_config::{Mistake, Node};

use crate::input::columns::{ColumnParser, RowErrors, ValueOptions};
use crate::input::decoded::Decoder;
use crate::input::lines::{LineOptions, Lines};
use crate::{Feed, Field, RawRecords};
use document::Document;

pub(crate) use document::string_length;
pub(crate) use encoder::JsonEncoder;
pub(crate) use extract::columns;

const MAX_PATH_STEPS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JsonOptions {
    framing: Framing,
    pub(crate) value_options: ValueOptions,
}

#[derive(Clone, Debug, PartialEq)]
enum Framing {
    Lines(LineOptions),
    /// The path to the records, if the app gives one.
    Document(Option<Vec<String>>),
}

/// Names and positions with points between them. A name that has a point stands in double quotes.
fn steps(path: &str) -> Result<Vec<String>, Mistake> {
    let mut steps = vec![String::new()];
    let mut is_quoted = false;
    for c in path.chars() {
        match c {
            '"' => is_quoted = !is_quoted,
            '.' | '[' if !is_quoted => steps.push(String::new()),
            ']' if !is_quoted => {}
            c => steps.last_mut().expect("it starts with one").push(c),
        }
    }
    match path {
        "." => Ok(Vec::new()),
        _ if is_quoted || steps.iter().any(String::is_empty) || steps.len() > MAX_PATH_STEPS => Err(Mistake::new(
            format!("`{path}` is not a path of up to {MAX_PATH_STEPS} steps"),
            "such as `call.legs[0].number`",
        )),
        _ => Ok(steps),
    }
}

fn steps_of(field: &Field) -> Result<Vec<String>, Mistake> {
    field.input.path.as_deref().map_or_else(|| Ok(vec![field.name.clone()]), steps)
}

pub(crate) fn check(field: &Field) -> Result<(), Mistake> {
    steps_of(field).map(drop)
}

impl JsonOptions {
    pub(crate) fn read(format: &str, node: &Node) -> Option<Self> {
        let own: &[&str] = if format == "json" { &["records"] } else { &LineOptions::OPTIONS };
        let options = node.fields(&[own, &["null_if", "encoding"]].concat())?;
        let path = |path: &Node| path.accept(steps(path.text()?));
        let framing = match format {
            "json" => options.optional("records", path).map(Framing::Document),
            _ => LineOptions::read(options).map(Framing::Lines),
        };
        Some(Self { value_options: ValueOptions::read(options)?, framing: framing? })
    }

    pub(crate) fn is_document(&self) -> bool {
        self.lines().is_none()
    }

    pub(crate) fn lines(&self) -> Option<&LineOptions> {
        if let Framing::Lines(lines) = &self.framing { Some(lines) } else { None }
    }
}

pub(crate) struct JsonDecoder<'a> {
    value_options: &'a ValueOptions,
    config: &'a Feed,
    framer: JsonFramer<'a>,
}

enum JsonFramer<'a> {
    Lines(Lines<'a>),
    Document(Document<'a>),
}

impl<'a> JsonDecoder<'a> {
    pub(crate) fn new(options: &'a JsonOptions, config: &'a Feed) -> Self {
        let framer = match &options.framing {
            Framing::Lines(lines) => JsonFramer::Lines(Lines::new(lines)),
            Framing::Document(path) => JsonFramer::Document(Document::new(path.as_deref())),
        };
        Self { value_options: &options.value_options, config, framer }
    }
}

impl Decoder for JsonDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        let raw = match &mut self.framer {
            JsonFramer::Lines(lines) => lines.frame(input, is_last)?,
            JsonFramer::Document(document) => return document.frame(input, is_last),
        };
        if raw.as_ref().is_some_and(|raw| raw.line(0) == 1 && matches!(raw.slice(0).trim_ascii(), b"[" | b"{")) {
            return Err("it is one JSON document over many lines; set `format: json`".into());
        }
        Ok(raw)
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let fields = &self.config.record_types[record_type].schema.fields;
        let parser = ColumnParser { value_options: self.value_options, local: &self.config.local };
        let paths = fields.iter().map(|field| steps_of(field).expect("the app is checked"));
        columns(fields, paths, parser, rows.iter().map(|row| raw.slice(*row)), errors)
    }

    fn envelope(&self) -> &[u8] {
        if let JsonFramer::Document(document) = &self.framer { &document.envelope } else { &[] }
    }
}
