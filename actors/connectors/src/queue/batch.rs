//! Gathers the records of many messages, so that they are decoded together.

use std::sync::Arc;

use millrace_formats::{AvroError, Continuation, DecodingConfig, Framed, Framer, MAX_RECORD_BYTES, MetadataPrefix};

const PART_ROWS: usize = 8192;
const PART_BYTES: usize = 1 << 20;

pub(crate) struct Batch<'a> {
    decoding: &'a DecodingConfig,
    /// Both apply to the messages that are added next.
    pub(crate) metadata: MetadataPrefix,
    pub(crate) sender: Option<Arc<str>>,
    parts: Vec<Framed>,
    bytes: usize,
    json: Vec<u8>,
    framed: Vec<Framed>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(decoding: &'a DecodingConfig) -> Self {
        let (parts, json, framed) = Default::default();
        Self { decoding, metadata: MetadataPrefix::default(), sender: None, parts, bytes: 0, json, framed }
    }

    pub(crate) fn add(&mut self, message: &[u8]) {
        match self.decoding.format().as_avro() {
            Some(avro) => self.add_avro(message, |json| avro.message_to_json(message, json)),
            None => self.frame(message),
        }
    }

    pub(crate) fn add_avro(&mut self, message: &[u8], to_json: impl FnOnce(&mut Vec<u8>) -> Result<(), AvroError>) {
        let mut json = std::mem::take(&mut self.json);
        json.clear();
        match to_json(&mut json) {
            Ok(()) => self.frame(&json),
            Err(error) => self.refuse(message, error.to_string()),
        }
        self.json = json;
    }

    pub(crate) fn refuse(&mut self, message: &[u8], why: String) {
        self.push(Framed::refused(message.to_vec(), why));
    }

    fn frame(&mut self, bytes: &[u8]) {
        let mut framed = std::mem::take(&mut self.framed);
        // The error is ignored, because unreadable bytes become a reject.
        let _ = Framer::new(self.decoding, MAX_RECORD_BYTES).push(bytes, Continuation::End, &mut framed);
        framed.drain(..).for_each(|part| self.push(part));
        self.framed = framed;
    }

    fn push(&mut self, part: Framed) {
        let part = Framed { sender: self.sender.clone(), ..self.metadata.attach(part) };
        self.bytes += part.bytes.len();
        match self.parts.last_mut() {
            Some(last) if last.is_like(&part) && last.ends.len() < PART_ROWS && last.bytes.len() < PART_BYTES => {
                last.append(&part);
            }
            _ => self.parts.push(part),
        }
    }

    /// Whether it should be handed on, even if more messages are ready.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= PART_BYTES
    }

    pub(crate) fn take(&mut self) -> Vec<Arc<Framed>> {
        self.bytes = 0;
        self.parts.drain(..).map(Arc::new).collect()
    }
}
