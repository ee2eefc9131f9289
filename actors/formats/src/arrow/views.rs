//! Adds up the text that a message's views point at.
//!
//! Any number of views can share one long text, and the library checks it as UTF-8 for each. So the message is first
//! read as if they were views of bytes, which need no such check.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::{Field, Message, Type};
use arrow_schema::{ArrowError, DataType, SchemaRef};

pub(super) struct ViewCounter {
    /// With views of bytes for those of text.
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
}

/// The places in the metadata of the bytes that make this field, or one inside it, a view of text.
fn find_views(field: Field, places: &mut Vec<usize>) {
    if field.type_type() == Type::Utf8View {
        places.push(field._tab.loc() + usize::from(field._tab.vtable().get(Field::VT_TYPE_TYPE)));
    }
    field.children().into_iter().flatten().for_each(|child| find_views(child, places));
}

fn viewed_bytes(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::BinaryView => array.as_binary_view().lengths().map(|length| length as usize).sum(),
        // Its values have been counted with their own message.
        DataType::Dictionary(..) => 0,
        _ => array.to_data().child_data().iter().map(|child| viewed_bytes(&make_array(child.clone()))).sum(),
    }
}

impl ViewCounter {
    /// `metadata` holds the `schema`. Nothing where that has no views of text.
    pub(super) fn new(schema: arrow_ipc::Schema, metadata: &[u8]) -> Result<Option<Self>, ArrowError> {
        let mut places = Vec::new();
        schema.fields().into_iter().flatten().for_each(|field| find_views(field, &mut places));
        if places.is_empty() {
            return Ok(None);
        }
        let mut metadata = metadata.to_vec();
        places.into_iter().for_each(|place| metadata[place] = Type::BinaryView.0);
        let schema = arrow_ipc::root_as_message(&metadata).ok().and_then(|message| message.header_as_schema());
        let schema = schema.ok_or_else(|| ArrowError::IpcError("its schema is damaged".into()))?;
        let schema = Arc::new(arrow_ipc::convert::try_fb_to_schema(schema)?);
        Ok(Some(Self { schema, dictionaries: HashMap::new() }))
    }

    pub(super) fn count(&mut self, message: &Message, body: &[u8]) -> Result<usize, ArrowError> {
        let body = Buffer::from(body);
        if let Some(dictionary) = message.header_as_dictionary_batch() {
            read_dictionary(&body, dictionary, &self.schema, &mut self.dictionaries, &message.version())?;
            return Ok(self.dictionaries.get(&dictionary.id()).map_or(0, viewed_bytes));
        }
        let Some(batch) = message.header_as_record_batch() else { return Ok(0) };
        let table = read_record_batch(&body, batch, self.schema.clone(), &self.dictionaries, None, &message.version())?;
        Ok(table.columns().iter().map(viewed_bytes).sum())
    }
}
