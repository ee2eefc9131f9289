//! Turns messages into records.

use std::panic::{AssertUnwindSafe, catch_unwind};

use millrace_formats::{DecodingConfig, MetadataValue, Type};
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};

use super::options::{Part, Subscription};
use crate::fault::DynError;
use crate::kafka::registry::{Registry, Schema, unframe};
use crate::queue::Batch;

pub(super) struct Decoder<'a> {
    options: &'a Subscription,
    registry: Option<Registry>,
    pub(super) batch: Batch<'a>,
}

/// The last header of this name counts.
fn header<'a>(message: &'a BorrowedMessage, name: &str) -> Option<&'a [u8]> {
    let headers = message.headers()?;
    // The library panics at a name that is not UTF-8.
    let mut all = (0..headers.count()).filter_map(|at| catch_unwind(AssertUnwindSafe(|| headers.try_get(at))).ok()?);
    all.rfind(|header| header.key == name)?.value
}

impl<'a> Decoder<'a> {
    pub(super) fn new(options: &'a Subscription, decoding: &'a DecodingConfig) -> Result<Self, DynError> {
        Ok(Self {
            options,
            registry: options.registry.as_ref().map(Registry::new).transpose()?,
            batch: Batch::new(decoding),
        })
    }

    fn set_metadata(&mut self, message: &BorrowedMessage) {
        self.batch.metadata.clear();
        for it in &self.options.fields {
            let text = if it.field.ty == Type::Bytes { MetadataValue::Bytes } else { MetadataValue::Text };
            let value = match &it.part {
                Part::Key => message.key().map(text),
                Part::Topic => Some(text(self.options.topic.as_bytes())),
                Part::Partition => Some(MetadataValue::Int(message.partition().into())),
                Part::Offset => Some(MetadataValue::Int(message.offset())),
                Part::Time => {
                    message.timestamp().to_millis().map(|time| MetadataValue::Time(time.saturating_mul(1000)))
                }
                Part::Header(name) => header(message, name).map(text),
            };
            self.batch.metadata.add(&it.field.name, value.unwrap_or(MetadataValue::Null));
        }
    }

    /// A tombstone has no records.
    pub(super) fn add(&mut self, message: &BorrowedMessage) -> Result<(), DynError> {
        let Some(payload) = message.payload() else { return Ok(()) };
        self.set_metadata(message);
        let Some(registry) = &mut self.registry else {
            self.batch.add(payload);
            return Ok(());
        };
        let Some((id, record)) = unframe(payload) else {
            self.batch.refuse(payload, "the message does not start with a zero and the id of a schema".into());
            return Ok(());
        };
        let unknown = || format!("the registry does not have the schema {id}");
        match registry.schema(id)? {
            Schema::Avro(schema) => self.batch.add_avro(payload, |json| schema.to_json(record, json)),
            Schema::Unusable(why) => self.batch.refuse(payload, why.clone()),
            Schema::Unknown if self.options.rejects_unknown_schemas => self.batch.refuse(payload, unknown()),
            Schema::Unknown => {
                return Err(format!(
                    "{}, which the message at offset {} of partition {} needs. Name the right registry, or pass the \
                     message with `unknown_schema: reject`",
                    unknown(),
                    message.offset(),
                    message.partition(),
                )
                .into());
            }
        }
        Ok(())
    }
}
