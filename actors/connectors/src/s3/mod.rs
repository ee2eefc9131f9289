//! Objects in a bucket of S3, or of a store that speaks its protocol.

mod bucket;
mod errors;
mod listing;
mod memory;
mod sink;
mod source;

use crate::api::Connector;

pub use bucket::Bucket;

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(source::SOURCE),
    sink: Some(sink::SINK),
    lookup: None,
    silenced_crates: &["object_store"],
};
