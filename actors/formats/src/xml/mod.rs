//! XML. Input is read as a stream of records, and no entity of a DTD is ever expanded or fetched.

mod decoder;
pub(crate) mod elements;
mod error;
mod framer;
mod markup;
mod output;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use millrace_config::{Fields, Kind, Mistake, Node, Opt, all};

use crate::input::columns::{ENCODING, ValueOptions};
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, InputEntry};
use crate::json::path::{checked_steps, steps, steps_of};
use crate::schema::field_options::{FieldOptions, NULL_IF, PATH};
use crate::value::{DECIMAL, THOUSANDS};
use crate::{DecodeError, DecodingConfig, Field};
use decoder::XmlDecoder;

pub(crate) use output::OUTPUT;

pub(crate) use markup::declared_encoding;

const MAX_DEPTH: usize = 256;
/// A step that matches any element.
pub(crate) const ANY: &str = "*";
/// A last step that gives an element's name.
pub(crate) const NAME: &str = "name()";

pub(crate) const RECORDS: Opt =
    Opt::new("records", Kind::Text, "The path to the records, from the root element on. `*` stands for any element.")
        .default("*.*");
pub(crate) const SKIP: Opt = Opt::new("skip", Kind::TEXTS, "The names of elements that are no records, and hold none.");

pub(crate) const INPUT: InputEntry = InputEntry {
    name: "xml",
    help: "XML documents of any size.",
    options: &[RECORDS, SKIP, NULL_IF, DECIMAL, THOUSANDS, ENCODING],
    extensions: &["xml"],
    signature: None,
    read: |options, _| Some(Arc::new(XmlOptions::read(options)?)),
};

#[derive(Debug, PartialEq)]
struct XmlOptions {
    records: Vec<String>,
    skip: Vec<String>,
    value_options: ValueOptions,
}

/// A name without the prefix of its namespace.
fn local_name(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

/// The names that the paths of these fields and of their members have.
fn names_in_paths(fields: &[Field]) -> BTreeSet<String> {
    let own = |field: &Field| checked_steps(field).into_iter().map(|step| local_name(&step).to_owned());
    fields.iter().flat_map(|field| own(field).chain(names_in_paths(&field.members()))).collect()
}

fn check_steps(steps: &[String]) -> Result<(), Mistake> {
    match steps.split_last() {
        _ if steps.iter().any(|step| step.contains('/')) => {
            Err(Mistake::new("the steps of a path have points between them", "such as `calls.call`"))
        }
        Some((_, before)) if before.iter().any(|step| step.starts_with('@') || step == NAME) => {
            Err(Mistake::new("an attribute and `name()` can be only the last step of a path", ""))
        }
        _ => Ok(()),
    }
}

fn read_records(node: &Node) -> Option<Vec<String>> {
    let steps = node.accept(steps(node.text()?))?;
    node.accept(check_steps(&steps))?;
    if steps.iter().any(|step| step.starts_with(|c: char| c == '@' || c.is_ascii_digit())) {
        return node.refuse("`records` must lead to elements by their names alone", "");
    }
    let names = steps.iter().map(|step| local_name(step).to_owned());
    // As in JSON, the path `.` is the whole document.
    Some(names.chain(steps.is_empty().then(|| ANY.to_owned())).collect())
}

fn check_paths(field: &Field) -> Result<(), Mistake> {
    check_steps(&steps_of(field)?)?;
    field.members().iter().try_for_each(check_paths)
}

impl XmlOptions {
    fn read(options: Fields) -> Option<Self> {
        let records = options.value(RECORDS, read_records);
        let name = |node: &Node| match local_name(node.text()?) {
            name if name.starts_with(|c: char| c.is_alphabetic() || c == '_') => Some(name.to_owned()),
            _ => node.refuse("expected the name of an element", ""),
        };
        let skip = options.or(SKIP, Vec::new(), |names| all(names.one_or_more()?.iter().map(name)));
        let value_options = ValueOptions::read(options)?;
        Some(Self { records: records?, skip: skip?, value_options })
    }
}

impl DecodingFormat for XmlOptions {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(XmlDecoder::new(self, config))
    }

    fn field_options(&self, _: Role) -> &'static [Opt] {
        &[PATH]
    }

    fn finds_members(&self, _: Role) -> bool {
        true
    }

    fn check_last_field(&self, fields: &[Field], _: Role) -> Result<(), Mistake> {
        check_paths(&fields[fields.len() - 1])
    }

    fn has_envelope(&self) -> bool {
        true
    }

    fn default_discriminator(&self) -> Option<Field> {
        Some(Field::discriminator(FieldOptions { path: Some(NAME.to_owned()), ..FieldOptions::default() }))
    }

    /// In XML, a byte order mark declares UTF-16.
    fn convert<'a>(&self, input: Box<dyn Read + 'a>) -> Result<Box<dyn Read + 'a>, DecodeError> {
        let is_declared = self.encoding().is_none();
        Ok(Box::new(DecodeReaderBytesBuilder::new().bom_sniffing(is_declared).utf8_passthru(true).build(input)))
    }

    fn is_text(&self) -> bool {
        true
    }

    fn encoding(&self) -> Option<&'static Encoding> {
        self.value_options.encoding
    }
}
