//! Apache Avro. Each record is read as a line of JSON, so its fields are found, rejected and edited like those of
//! `jsonl`.

mod container;
mod datum;
mod encoder;
mod error;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use millrace_config::{Kind, Mistake, Node, Opt};

use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, InputEntry, Signature};
use crate::json::JsonOptions;
use crate::{DecodeError, DecodingConfig, Field};
use container::{Container, MAGIC};

pub use datum::WriterSchema;
pub(crate) use encoder::OUTPUT;
pub use error::AvroError;

const SCHEMA: Opt = Opt::new(
    "schema",
    Kind::Text,
    "An .avsc file with the schema that messages were written with. A file has its own schema.",
);

pub(crate) const INPUT: InputEntry = InputEntry {
    name: "avro",
    help: "Apache Avro: container files, or one record in each message of a queue.",
    options: &[SCHEMA],
    extensions: &["avro"],
    signature: Some(Signature {
        start: MAGIC,
        advice: "it is an Avro file; write `format: avro`, and list the fields that you need in `schema`",
    }),
    read: |options, directory| {
        let schema = options.optional(SCHEMA, |node| read_schema(node, directory))?;
        Some(Arc::new(AvroInput { json: JsonOptions::plain_lines(), schema }))
    },
};

fn read_schema(node: &Node, directory: &Path) -> Option<WriterSchema> {
    let path = directory.join(node.text()?);
    match node.named_file(&path, |path| fs::read_to_string(path)) {
        Ok(text) => WriterSchema::parse(text.trim_start_matches('\u{feff}'), &[])
            .map_or_else(|error| node.refuse(error.to_string(), ""), Some),
        Err(error) => node.refuse(format!("cannot read {}: {error}", path.display()), ""),
    }
}

#[derive(Debug, PartialEq)]
pub struct AvroInput {
    json: JsonOptions,
    schema: Option<WriterSchema>,
}

impl AvroInput {
    /// Turns a message into lines of JSON. It is a container, or one record of the option `schema`.
    pub fn message_to_json(&self, message: &[u8], out: &mut Vec<u8>) -> Result<(), AvroError> {
        match &self.schema {
            _ if message.starts_with(MAGIC) => Container::open(message)?.read_all(out),
            Some(schema) => schema.to_json(message, out),
            None => Err(AvroError::NoSchema),
        }
    }

    pub fn has_schema(&self) -> bool {
        self.schema.is_some()
    }
}

impl DecodingFormat for AvroInput {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        self.json.decoder(config)
    }

    fn field_options(&self, role: Role) -> &'static [Opt] {
        self.json.field_options(role)
    }

    fn check_last_field(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        self.json.check_last_field(fields, role)
    }

    fn convert<'a>(&self, input: Box<dyn Read + 'a>) -> Result<Box<dyn Read + 'a>, DecodeError> {
        Ok(Box::new(Container::open(input).map_err(std::io::Error::from)?))
    }

    fn needs_whole_file(&self) -> bool {
        true
    }

    fn as_avro(&self) -> Option<&AvroInput> {
        Some(self)
    }
}
