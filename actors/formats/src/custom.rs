//! Custom decoders: input formats that a user's own binary registers.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_config::{Fields, Kind, Opt, Registered, Registry};

use crate::input::columns::{ColumnParser, TextBuffer, ValueOptions};
use crate::input::config::Role;
use crate::input::decoder::{BatchState, Decoder};
use crate::input::error::{FormatError, too_long};
use crate::input::format::{DecodingFormat, InputEntry};
use crate::input::raw::RawRecord;
use crate::input::row_errors::RowErrors;
use crate::schema::field_options::COLUMN;
use crate::{BATCH_ROWS, DecodingConfig, InputError, InputFormat, MAX_RECORD_BYTES, RawRecords};

/// A format written in Rust. The same bytes must always give the same answers.
pub trait CustomDecoder: Send + Sync {
    /// The length of the record at the start of `input`, or `None` to ask for more input. `is_last` says that the file
    /// has no more. An error fails the file.
    fn record_length(&self, input: &[u8], is_last: bool) -> Result<Option<usize>, String>;

    /// Calls `found` with the name and the text of each value of the record. The text is written as in a CSV file. An
    /// error rejects the record as `malformed`.
    fn values(&self, record: &[u8], found: &mut dyn FnMut(&str, &str)) -> Result<(), String>;
}

const USE: Opt = Opt::new("use", Kind::Text, "The name under which the binary has registered the decoder.");

pub(crate) const INPUT: InputEntry = InputEntry {
    name: "custom",
    help: "A decoder written in Rust, in a binary of your own.",
    options: &[USE],
    extensions: InputEntry::GENERAL_EXTENSIONS,
    signature: None,
    read: |options, _| Some(Arc::new(CustomFormat::read(options)?)),
};

static DECODERS: Registry<CustomFormat> = Registry::new("custom decoder", &[]);

/// Lets app files say `format: { custom: { use: NAME } }`.
pub fn register_decoder(name: &'static str, decoder: impl CustomDecoder + 'static) {
    DECODERS.add(CustomFormat { name, decoder: Arc::new(decoder) });
}

#[derive(Clone)]
struct CustomFormat {
    name: &'static str,
    decoder: Arc<dyn CustomDecoder>,
}

impl Registered for CustomFormat {
    fn option(&self) -> Opt {
        Opt::new(self.name, Kind::Map(&[]), "A custom decoder.")
    }
}

impl PartialEq for CustomFormat {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for CustomFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl CustomFormat {
    fn read(options: Fields) -> Option<Self> {
        let name = options.required(USE)?;
        name.text()?;
        if DECODERS.entries().is_empty() {
            return name.refuse("this binary has no custom decoders", "run the app with the one that was built for it");
        }
        DECODERS.named_by(name)
    }
}

impl InputFormat {
    /// A custom decoder gets each file as it is, also a zip or tar archive.
    pub fn is_custom(&self) -> bool {
        (&*self.decoding as &dyn Any).is::<CustomFormat>()
    }
}

impl DecodingFormat for CustomFormat {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(Adapter { decoder: &*self.decoder, config, bytes: 0, records: 0 })
    }

    fn field_options(&self, _: Role) -> &'static [Opt] {
        &[COLUMN]
    }

    fn accepts_archives(&self) -> bool {
        true
    }
}

#[derive(Debug, thiserror::Error)]
enum CustomError {
    #[error("at byte {byte}: {message}")]
    Refused { byte: u64, message: String },
    #[error("the decoder finds a record of no bytes at byte {byte}")]
    EmptyRecord { byte: u64 },
    #[error("it ends within the record that starts at byte {byte}")]
    Truncated { byte: u64 },
}

impl FormatError for CustomError {}

struct Adapter<'a> {
    decoder: &'a dyn CustomDecoder,
    config: &'a DecodingConfig,
    /// How many bytes of the file have been framed.
    bytes: u64,
    records: u64,
}

impl Decoder for Adapter<'_> {
    fn export_batch(&mut self) -> Option<BatchState> {
        None
    }

    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, InputError> {
        let mut used = 0;
        let mut records = Vec::new();
        while used < input.len() && records.len() < BATCH_ROWS {
            let rest = &input[used..];
            let byte = self.bytes + used as u64;
            match self.decoder.record_length(rest, is_last).map_err(|message| CustomError::Refused { byte, message })? {
                length if length.unwrap_or(rest.len()) > MAX_RECORD_BYTES => return Err(too_long("byte", byte)),
                Some(0) => return Err(CustomError::EmptyRecord { byte }.into()),
                Some(length) if length <= rest.len() => {
                    self.records += 1;
                    records.push(RawRecord::new(used..used + length, self.records));
                    used += length;
                }
                _ if is_last => return Err(CustomError::Truncated { byte }.into()),
                _ => break,
            }
        }
        self.bytes += used as u64;
        Ok(RawRecords::cut(input, used, records))
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let fields = &self.config.record_types[record_type].schema.fields;
        let mut texts = Vec::from_iter(fields.iter().map(|_| TextBuffer::with_capacity(rows.len())));
        for (at, row) in rows.iter().enumerate() {
            let found = self.decoder.values(raw.slice(*row), &mut |name, value| {
                for (_, texts) in fields.iter().zip(&mut texts).filter(|(field, _)| field.column_name() == name) {
                    texts.discard();
                    texts.bytes.extend_from_slice(value.as_bytes());
                }
            });
            found.unwrap_or_else(|why| errors.add(at, why));
            texts.iter_mut().for_each(TextBuffer::end);
        }
        let parser = ColumnParser { value_options: &ValueOptions::default(), local: &self.config.local };
        fields.iter().zip(&texts).map(|(field, texts)| parser.column_of(field, texts, errors)).collect()
    }
}
