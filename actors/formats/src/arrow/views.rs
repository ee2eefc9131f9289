//! Adds up the lengths of the texts that a message's views point to.
//!
//! Any number of views can share one long text, and the Arrow library validates it as UTF-8 once for each view. So the
//! message is first decoded with binary views, which need no validation.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::{Field, Message, Type};
use arrow_schema::{ArrowError, DataType, SchemaRef};

pub(super) struct ViewCounter {
    /// The input's schema, with binary views in place of string views.
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
}

/// Collects the offsets in the metadata of the type bytes that declare this field, or a field inside it, a string view.
fn find_views(field: Field, places: &mut Vec<usize>) {
    if field.type_type() == Type::Utf8View {
        places.push(field._tab.loc() + usize::from(field._tab.vtable().get(Field::VT_TYPE_TYPE)));
    }
    field.children().into_iter().flatten().for_each(|child| find_views(child, places));
}

fn viewed_bytes(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::BinaryView => array.as_binary_view().lengths().map(|length| length as usize).sum(),
        // A dictionary's values were counted with the dictionary's own message.
        DataType::Dictionary(..) => 0,
        _ => array.to_data().child_data().iter().map(|child| viewed_bytes(&make_array(child.clone()))).sum(),
    }
}

impl ViewCounter {
    /// `metadata` is the buffer that contains `schema`. Returns `None` if the schema has no string views.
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
