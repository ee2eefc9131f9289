//! Formats that a binary of the user's own has registered.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use arrow_array::ArrayRef;
use millrace_config::Node;

use crate::input::columns::{ColumnParser, RowErrors, TextBuffer, ValueOptions};
use crate::input::decoded::{Decoder, RawRecord, too_long};
use crate::{BATCH_ROWS, Feed, MAX_RECORD_BYTES, RawRecords};

/// A format written in Rust. The same bytes must always give the same answers.
pub trait CustomDecoder: Send + Sync {
    /// How many bytes the record has that `input` starts with, or `None` if it takes more input to tell. `is_last`
    /// says that the file has no more. An error fails the file.
    fn record_length(&self, input: &[u8], is_last: bool) -> Result<Option<usize>, String>;

    /// Gives `found` each value of a record: its name, and its text as a CSV file would have it. An error rejects the
    /// record as `malformed`.
    fn values(&self, record: &[u8], found: &mut dyn FnMut(&str, &str)) -> Result<(), String>;
}

static DECODERS: RwLock<BTreeMap<&str, Arc<dyn CustomDecoder>>> = RwLock::new(BTreeMap::new());

/// Lets app files say `format: { custom: { use: NAME } }`.
pub fn register_decoder(name: &'static str, decoder: impl CustomDecoder + 'static) {
    DECODERS.write().unwrap_or_else(PoisonError::into_inner).insert(name, Arc::new(decoder));
}

#[derive(Clone)]
pub(crate) struct CustomOptions {
    name: &'static str,
    decoder: Arc<dyn CustomDecoder>,
}

impl PartialEq for CustomOptions {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for CustomOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl CustomOptions {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let wanted = node.fields(&["use"])?.required("use")?;
        let known = DECODERS.read().unwrap_or_else(PoisonError::into_inner);
        match known.get_key_value(wanted.text()?) {
            Some((name, decoder)) => Some(Self { name, decoder: decoder.clone() }),
            None if known.is_empty() => {
                wanted.refuse("this binary has no custom decoders", "run the app with the one that was built for it")
            }
            None => wanted.unknown("custom decoder", known.keys().copied()),
        }
    }
}

pub(crate) struct Adapter<'a> {
    decoder: &'a dyn CustomDecoder,
    config: &'a Feed,
    /// Of the file, before the input in hand.
    bytes: u64,
    records: u64,
}

impl<'a> Adapter<'a> {
    pub(crate) fn new(options: &'a CustomOptions, config: &'a Feed) -> Self {
        Self { decoder: &*options.decoder, config, bytes: 0, records: 0 }
    }
}

impl Decoder for Adapter<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        let mut used = 0;
        let mut records = Vec::new();
        while used < input.len() && records.len() < BATCH_ROWS {
            let rest = &input[used..];
            let byte = self.bytes + used as u64;
            match self.decoder.record_length(rest, is_last).map_err(|why| format!("at byte {byte}: {why}"))? {
                length if length.unwrap_or(rest.len()) > MAX_RECORD_BYTES => return Err(too_long("byte", byte)),
                Some(0) => return Err(format!("the decoder finds a record of no bytes at byte {byte}")),
                Some(length) if length <= rest.len() => {
                    self.records += 1;
                    records.push(RawRecord::new(used..used + length, self.records));
                    used += length;
                }
                _ if is_last => return Err(format!("it ends within the record that starts at byte {byte}")),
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
