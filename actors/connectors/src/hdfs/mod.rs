//! Files in Hadoop's file system, through its own protocol.

mod cluster;
mod session;

use millrace_config::{Kind, Opt};

use crate::api::{Connector, Guarantee, InputKind, Payload, SinkKind, SinkOptions, SourceKind};
use crate::remote::{Server, sink, source};
use cluster::Cluster;

const HELP: &str = "Files in HDFS.";

fn sink_options() -> Vec<Opt> {
    [Cluster::OPTIONS, &[sink::STAGING]].concat()
}

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(SourceKind {
        option: Opt::new(Cluster::SCHEME, Kind::Joined(|| [Cluster::OPTIONS, source::OPTIONS].concat()), HELP),
        guarantee: Guarantee::ExactlyOnce,
        input: InputKind::NamedFiles,
        read: |options| source::read(options, Cluster::read(options.own, options.base).map(|place| vec![place])),
    }),
    sink: Some(SinkKind {
        option: Opt::new(Cluster::SCHEME, Kind::Joined(sink_options), HELP),
        guarantee: Guarantee::ExactlyOnce,
        payload: Payload::RemoteFiles,
        read: |SinkOptions { node, base, .. }| {
            let options = node.fields(&sink_options())?;
            sink::read(options, Cluster::read(options, base))
        },
    }),
    silenced_crates: &["hdfs_native", "hadoop_native"],
    ..Connector::NONE
};
