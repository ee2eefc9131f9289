//! The parts of a message that has been received.

use std::borrow::Cow;

use fe2o3_amqp::types::messaging::{AmqpValue, Body, Message, MessageId};
use fe2o3_amqp::types::primitives::{SimpleValue, Value};
use millrace_formats::{MetadataPrefix, MetadataValue, Type};

use crate::queue::MetadataField;

pub(super) type Received = Message<Body<Value>>;

#[derive(Clone)]
pub(super) enum Part {
    Id,
    CorrelationId,
    Subject,
    Time,
    Header(String),
}

pub(super) const PARTS: [(&str, Part, Type); 4] = [
    ("id", Part::Id, Type::Text),
    ("correlation_id", Part::CorrelationId, Type::Text),
    ("subject", Part::Subject, Type::Text),
    ("time", Part::Time, Type::Timestamp),
];

/// An error shows a body that is neither bytes nor text, such as a map.
pub(super) fn content(message: &Received) -> Result<Cow<'_, [u8]>, String> {
    Ok(match &message.body {
        Body::Data(sections) if sections.len() == 1 => sections[0].0[..].into(),
        Body::Data(sections) => sections.iter().flat_map(|section| section.0.iter().copied()).collect(),
        Body::Value(AmqpValue(Value::String(text))) => text.as_bytes().into(),
        Body::Value(AmqpValue(Value::Binary(bytes))) => bytes[..].into(),
        Body::Value(AmqpValue(Value::Null)) | Body::Empty => Cow::default(),
        other => return Err(format!("{other:?}")),
    })
}

fn id_bytes(id: &MessageId) -> Cow<'_, [u8]> {
    match id {
        MessageId::Ulong(number) => number.to_string().into_bytes().into(),
        MessageId::Uuid(uuid) => format!("{uuid:x}").into_bytes().into(),
        MessageId::Binary(bytes) => bytes[..].into(),
        MessageId::String(text) => text.as_bytes().into(),
    }
}

pub(super) fn id(message: &Received) -> Option<Cow<'_, [u8]>> {
    message.properties.as_ref()?.message_id.as_ref().map(id_bytes)
}

fn header<'a>(message: &'a Received, name: &str) -> Option<Cow<'a, [u8]>> {
    let text = |value: &dyn ToString| Some(value.to_string().into_bytes().into());
    match message.application_properties.as_ref()?.get(name)? {
        SimpleValue::Null => None,
        SimpleValue::String(value) => Some(value.as_bytes().into()),
        SimpleValue::Symbol(value) => Some(value.as_bytes().into()),
        SimpleValue::Binary(value) => Some(value[..].into()),
        SimpleValue::Uuid(value) => text(&format!("{value:x}")),
        SimpleValue::Timestamp(value) => text(&jiff::Timestamp::from_millisecond(value.milliseconds()).ok()?),
        // Numbers and flags.
        other => text(&serde_json::to_string(other).ok()?),
    }
}

pub(super) fn set_metadata(message: &Received, fields: &[MetadataField<Part>], metadata: &mut MetadataPrefix) {
    let properties = message.properties.as_ref();
    metadata.clear();
    for MetadataField { field, part } in fields {
        let bytes = match part {
            Part::Id => id(message),
            Part::CorrelationId => properties.and_then(|it| it.correlation_id.as_ref()).map(id_bytes),
            Part::Subject => properties.and_then(|it| it.subject.as_ref()).map(|text| text.as_bytes().into()),
            Part::Header(name) => header(message, name),
            Part::Time => {
                let time = properties
                    .and_then(|it| it.creation_time.as_ref())
                    .map(|it| it.milliseconds().saturating_mul(1000));
                metadata.add(&field.name, time.map_or(MetadataValue::Null, MetadataValue::Time));
                continue;
            }
        };
        let text = if field.ty == Type::Bytes { MetadataValue::Bytes } else { MetadataValue::Text };
        metadata.add(&field.name, bytes.as_deref().map_or(MetadataValue::Null, text));
    }
}
