//! What the connectors for messages share.

mod acknowledgements;
mod batch;
mod fields;
mod recent;
mod staged;

pub(crate) use acknowledgements::{Acknowledgements, Due, acknowledging};
pub(crate) use batch::Batch;
pub(crate) use fields::{MetadataField, read_fields};
pub(crate) use recent::Recent;
pub(crate) use staged::{Columns, HEADERS, Message, next_row};
