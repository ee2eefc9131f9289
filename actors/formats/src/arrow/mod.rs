//! Arrow IPC. It is read as a stream or as a file, and written as a file.

mod decoder;
mod encoder;
mod error;
mod messages;
mod sizes;
#[cfg(test)]
mod tests;
mod views;

use std::sync::Arc;

use millrace_config::Opt;

use crate::DecodingConfig;
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, InputEntry, Signature};
use crate::schema::field_options::COLUMN;
use decoder::ArrowDecoder;

pub(crate) use encoder::OUTPUT;

pub(crate) const INPUT: InputEntry = InputEntry {
    name: "arrow",
    help: "Arrow IPC files or streams.",
    options: &[],
    extensions: &["arrow", "arrows", "feather"],
    signature: Some(Signature {
        start: messages::FILE_MAGIC,
        advice: "it is Arrow; write `format: arrow`, and list its columns as the schema",
    }),
    read: |_, _| Some(Arc::new(ArrowFormat)),
};

#[derive(Debug, PartialEq)]
pub(crate) struct ArrowFormat;

impl DecodingFormat for ArrowFormat {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(ArrowDecoder::new(config))
    }

    fn field_options(&self, _: Role) -> &'static [Opt] {
        &[COLUMN]
    }

    fn has_columns(&self, _: Role) -> bool {
        true
    }
}
