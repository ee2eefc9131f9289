//! Objects in a bucket of S3, or of a store that speaks its protocol.

mod bucket;
mod client;
mod listing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use millrace_config::{Kind, Opt};

use crate::api::{Connector, Guarantee, InputKind, Payload, SinkKind, SinkOptions, SourceKind, SourceOptions};
use crate::buckets::{BucketSink, BucketSource, SOURCE_OPTIONS};

pub use bucket::Bucket;

fn sink_options() -> Vec<Opt> {
    [Bucket::OPTIONS, Bucket::SINK_OPTIONS].concat()
}

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(SourceKind {
        option: Opt::new("s3", Kind::Joined(|| [Bucket::OPTIONS, SOURCE_OPTIONS].concat()), "Objects in a bucket."),
        guarantee: Guarantee::ExactlyOnce,
        input: InputKind::NamedFiles,
        read: |SourceOptions { own, base, .. }| BucketSource::read(own, Bucket::read(own, base)),
    }),
    sink: Some(SinkKind {
        option: Opt::new("s3", Kind::Joined(sink_options), "Objects in a bucket."),
        guarantee: Guarantee::ExactlyOnce,
        payload: Payload::RemoteFiles,
        read: |SinkOptions { node, base, .. }| {
            Some(Arc::new(BucketSink(Bucket::read_for_sink(node.fields(&sink_options())?, base)?)))
        },
    }),
    silenced_crates: &["object_store"],
    ..Connector::NONE
};
