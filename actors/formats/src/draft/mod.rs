//! Proposes a format and a schema for a file, for `millrace init`. Only this module guesses, and a person reviews its
//! result.

mod delimited;
mod error;
mod json;
#[cfg(test)]
mod tests;
mod typing;

use std::collections::HashSet;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Compression;
use crate::input::archives;
use crate::input::columns::ENCODING;
use crate::input::format::Signature;
use crate::input::lines::bom_length;
use crate::registry::INPUT_FORMATS;
use crate::schema::field_options::{MAX_COLUMNS, POSITION, TYPE};
use crate::value::DECIMAL;
use typing::Guess;

pub use error::DraftError;

/// How much of a file is looked at. A JSON document must fit whole.
const MAX_BYTES: usize = 32 << 20;
const MAX_RECORDS: usize = 10_000;

pub struct Draft {
    /// The value of `format`, as YAML.
    pub format: String,
    pub fields: Vec<DraftField>,
    /// How many records were looked at.
    pub records: usize,
    /// Remarks on the file as a whole, for the user.
    pub notes: Vec<String>,
}

pub struct DraftField {
    pub name: String,
    pub is_number: bool,
    pub is_timestamp: bool,
    /// The value of its entry in `schema`, as YAML.
    pub declaration: String,
    /// A one-line comment with an example value.
    pub comment: String,
}

/// Options, with their values as YAML.
type Options = Vec<(&'static str, String)>;

/// The format and the values that were found in a file, before any type is guessed.
struct Sample {
    format: &'static str,
    /// Whether the format matches names in any case, and has the option `decimal`.
    is_delimited: bool,
    options: Options,
    columns: Vec<Column>,
    notes: Vec<String>,
}

struct Column {
    /// The column's name in the file. It is empty if the file has no names.
    label: String,
    /// The option and the value that locate the column, if the field's name alone does not.
    place: Option<(&'static str, String)>,
    values: Vec<String>,
}

/// Quotes a text for YAML, so that an app file reads it back unchanged.
pub fn yaml_text(text: &str) -> String {
    let text = text.replace("${", "$${");
    match text.contains(char::is_control) {
        true => serde_json::Value::from(text).to_string(),
        false => format!("'{}'", text.replace('\'', "''")),
    }
}

fn flow_map(options: &Options) -> String {
    let entries = Vec::from_iter(options.iter().map(|(name, value)| format!("{name}: {value}")));
    format!("{{ {} }}", entries.join(", "))
}

/// `callingPartyNumber` and `Calling party number` both give `calling_party_number`.
fn field_name(label: &str) -> String {
    let mut name = String::new();
    let mut previous = ' ';
    for c in label.chars() {
        let starts_word = !previous.is_alphanumeric() || previous.is_lowercase() && c.is_uppercase();
        if c.is_alphanumeric() {
            name.extend((starts_word && !name.is_empty()).then_some('_').into_iter().chain(c.to_lowercase()));
        }
        previous = c;
    }
    if name.starts_with(char::is_numeric) { format!("field_{name}") } else { name }
}

/// The formats that are recognised, though no decoder reads them.
const UNSUPPORTED: [Signature; 2] = [
    Signature { start: b"PAR1", advice: "it is Parquet, which Millrace writes and does not read" },
    Signature { start: b"<?xml", advice: "it is XML, which Millrace does not read" },
];

fn check_signature(bytes: &[u8]) -> Result<(), DraftError> {
    let bytes = &bytes[bom_length(bytes)..];
    let mut signatures = INPUT_FORMATS.entries().into_iter().filter_map(|entry| entry.signature).chain(UNSUPPORTED);
    match signatures.find(|signature| bytes.starts_with(signature.start)) {
        Some(Signature { advice, .. }) => Err(DraftError::OtherFormat { advice }),
        None => Ok(()),
    }
}

/// Returns the start of the file as text, and whether that is the whole file.
fn read_text(input: impl Read, encoding: &'static Encoding) -> Result<(String, bool), DraftError> {
    let decoding = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding).filter(|its| *its != UTF_8))
        .bom_sniffing(encoding != UTF_8)
        .build(input);
    let mut bytes = Vec::new();
    decoding.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
    let is_whole = bytes.len() < MAX_BYTES;
    check_signature(&bytes)?;
    Compression::check_absent(&bytes)?;
    if !is_whole {
        bytes.truncate(bytes.iter().rposition(|byte| byte.is_ascii()).unwrap_or(0));
    }
    let controls = bytes.iter().filter(|byte| matches!(byte, 2..=8 | 14..=25)).count();
    match String::from_utf8(bytes) {
        _ if controls > 2 => Err(DraftError::NotText),
        Ok(text) if !text.contains('\0') => Ok((text.trim_start_matches('\u{feff}').to_owned(), is_whole)),
        _ => Err(DraftError::NotUtf8),
    }
}

impl Draft {
    pub fn of(input: impl Read, compression: Compression, encoding: Option<&str>) -> Result<Self, DraftError> {
        let label = encoding.unwrap_or("utf-8");
        let encoding = Encoding::for_label_no_replacement(label.as_bytes())
            .ok_or_else(|| DraftError::UnknownEncoding(label.to_owned()))?;
        let input = compression.unpack(input).and_then(archives::refuse)?;
        let (text, is_whole) = read_text(input, encoding)?;
        let mut found = match text.trim_start().chars().next() {
            None => return Err(DraftError::Empty),
            Some(first) if "{[".contains(first) || text.lines().nth(1).is_some_and(|line| line.starts_with("{\"")) => {
                json::find(&text, is_whole)?.unwrap_or_else(|| delimited::find(&text, is_whole))
            }
            _ => delimited::find(&text, is_whole),
        };
        if found.columns.len() > MAX_COLUMNS {
            return Err(DraftError::TooManyColumns);
        }
        found.options.extend((encoding != UTF_8).then(|| (ENCODING.name, yaml_text(label))));
        Ok(found.into_draft())
    }
}

impl Sample {
    fn into_draft(mut self) -> Draft {
        let values = || self.columns.iter().flat_map(|column| &column.values);
        let has_decimal_comma = self.is_delimited && typing::has_decimal_comma(values());
        self.options.extend(has_decimal_comma.then(|| (DECIMAL.name, yaml_text(","))));
        let mut taken = HashSet::new();
        let field = |(number, column): (usize, &Column)| {
            let wanted =
                Some(field_name(&column.label)).filter(|name| !name.is_empty()).unwrap_or(format!("field_{number}"));
            let mut names = [wanted.clone()].into_iter().chain((2..).map(|count| format!("{wanted}_{count}")));
            let name = names.find(|name| taken.insert(name.clone())).expect("the names never end");
            let Guess { ty, mut options, comment } = typing::guess(&name, &column.values, has_decimal_comma);
            let label = if self.is_delimited { column.label.trim().to_lowercase() } else { column.label.clone() };
            options.extend(column.place.clone().filter(|(option, _)| *option == POSITION.name || label != name));
            let declaration = match options.is_empty() {
                true => ty.to_string(),
                false => {
                    let spelled =
                        if ty.to_string().contains(',') { yaml_text(&ty.to_string()) } else { ty.to_string() };
                    flow_map(&[vec![(TYPE.name, spelled)], options].concat())
                }
            };
            DraftField {
                name,
                is_number: ty.is_number(),
                is_timestamp: ty == crate::Type::Timestamp,
                declaration,
                comment,
            }
        };
        let fields = (1..).zip(&self.columns).map(field).collect();
        let format = match self.options.is_empty() {
            true => self.format.to_owned(),
            false => flow_map(&vec![(self.format, flow_map(&self.options))]),
        };
        let records = self.columns.iter().map(|column| column.values.len()).max().unwrap_or(0);
        Draft { format, fields, records, notes: self.notes }
    }
}
