//! Proposes a format and a schema for a file. It is the one place that guesses, and a person reads what it says.

mod delimited;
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
use crate::schema::field_options::MAX_COLUMNS;
use typing::Guess;

/// How much of a file is looked at. A JSON document must fit whole.
const MAX_BYTES: usize = 32 << 20;
const MAX_RECORDS: usize = 10_000;

pub struct Draft {
    /// The value of `format`, as YAML.
    pub format: String,
    pub fields: Vec<DraftField>,
    /// How many records it goes by.
    pub records: usize,
    /// What the user must know of the whole.
    pub notes: Vec<String>,
}

pub struct DraftField {
    pub name: String,
    pub is_number: bool,
    pub is_timestamp: bool,
    /// The value of its entry in `schema`, as YAML.
    pub declaration: String,
    /// One line, with an example.
    pub comment: String,
}

/// Options, with their values as YAML.
type Options = Vec<(&'static str, String)>;

/// What a file has, before anything is said of types.
struct Sample {
    format: &'static str,
    options: Options,
    columns: Vec<Column>,
    notes: Vec<String>,
}

struct Column {
    /// What the file calls it, or nothing.
    label: String,
    /// How the format finds it, where a field of the name of its label would not.
    place: Option<(&'static str, String)>,
    values: Vec<String>,
}

/// Text as a YAML value that an app file reads back as it is.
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

/// Why a file that starts like this has no draft.
fn binary_kind(start: &[u8]) -> Option<String> {
    let advice = match start {
        [b'P', b'A', b'R', b'1', ..] => "it is Parquet, which Millrace writes and does not read",
        _ if start.starts_with(b"ARROW1") => "it is Arrow; write `format: arrow`, and list its columns as the schema",
        _ => return Compression::hidden_in(start),
    };
    Some(advice.to_owned())
}

/// The text, and whether it is the whole file.
fn read_text(input: impl Read, encoding: &'static Encoding) -> Result<(String, bool), String> {
    let decoding = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding).filter(|its| *its != UTF_8))
        .bom_sniffing(encoding != UTF_8)
        .build(input);
    let mut bytes = Vec::new();
    decoding.take(MAX_BYTES as u64).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    let is_whole = bytes.len() < MAX_BYTES;
    if let Some(advice) = binary_kind(&bytes) {
        return Err(advice);
    } else if !is_whole {
        bytes.truncate(bytes.iter().rposition(|byte| byte.is_ascii()).unwrap_or(0));
    }
    let controls = bytes.iter().filter(|byte| matches!(byte, 2..=8 | 14..=25)).count();
    match String::from_utf8(bytes) {
        _ if controls > 2 => {
            Err("it is not text. For ASN.1, see `millrace inspect` and the examples `3gpp` and `tap3`".into())
        }
        Ok(text) if !text.contains('\0') => Ok((text.trim_start_matches('\u{feff}').to_owned(), is_whole)),
        _ => Err("it is not UTF-8; give its --encoding, such as windows-1252 or utf-16".into()),
    }
}

impl Draft {
    /// The error says why there is none, and what to do.
    pub fn of(input: impl Read, compression: Compression, encoding: Option<&str>) -> Result<Self, String> {
        let label = encoding.unwrap_or("utf-8");
        let encoding = Encoding::for_label_no_replacement(label.as_bytes())
            .ok_or_else(|| format!("there is no encoding `{label}`"))?;
        let input = compression.unpack(input).and_then(archives::refuse).map_err(|error| error.to_string())?;
        let (text, is_whole) = read_text(input, encoding)?;
        let mut found = match text.trim_start().chars().next() {
            None => return Err("it is empty".into()),
            _ if text.starts_with("8=FIX") => {
                return Err("it is FIX, whose fields only you can name; see the manual's page on formats".into());
            }
            _ if text.starts_with("<?xml") => return Err("it is XML, which Millrace does not read".into()),
            Some(first) if "{[".contains(first) || text.lines().nth(1).is_some_and(|line| line.starts_with("{\"")) => {
                json::find(&text, is_whole)?.unwrap_or_else(|| delimited::find(&text, is_whole))
            }
            _ => delimited::find(&text, is_whole),
        };
        if found.columns.len() > MAX_COLUMNS {
            return Err(format!("it is past the limit of {MAX_COLUMNS} columns"));
        }
        found.options.extend((encoding != UTF_8).then(|| ("encoding", yaml_text(label))));
        Ok(found.into_draft())
    }
}

impl Sample {
    fn into_draft(mut self) -> Draft {
        let values = || self.columns.iter().flat_map(|column| &column.values);
        let has_decimal_comma = self.format == "csv" && typing::has_decimal_comma(values());
        self.options.extend(has_decimal_comma.then(|| ("decimal", yaml_text(","))));
        let mut taken = HashSet::new();
        let field = |(number, column): (usize, &Column)| {
            let wanted =
                Some(field_name(&column.label)).filter(|name| !name.is_empty()).unwrap_or(format!("field_{number}"));
            let mut names = [wanted.clone()].into_iter().chain((2..).map(|count| format!("{wanted}_{count}")));
            let name = names.find(|name| taken.insert(name.clone())).expect("the names never end");
            let Guess { ty, mut options, comment } = typing::guess(&name, &column.values, has_decimal_comma);
            let label = if self.format == "csv" { column.label.trim().to_lowercase() } else { column.label.clone() };
            options.extend(column.place.clone().filter(|(option, _)| *option == "position" || label != name));
            let declaration = match options.is_empty() {
                true => ty.to_string(),
                false => {
                    let spelled =
                        if ty.to_string().contains(',') { yaml_text(&ty.to_string()) } else { ty.to_string() };
                    flow_map(&[vec![("type", spelled)], options].concat())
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
