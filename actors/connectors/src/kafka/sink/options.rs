//! The options of a sink.

use std::sync::Arc;

use millrace_config::{Kind, Node, Opt};
use millrace_formats::{OutputFormat, Schema};

use super::Writer;
use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, ShutdownTime, SinkConfig, SinkKind, SinkOptions, SinkSpec,
};
use crate::kafka::cluster::{Cluster, read_topic};
use crate::net::http::Service;
use crate::queue::{Columns, HEADERS};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

const TOPIC: Opt = Opt::new("topic", Kind::Text, "The topic to write. It must exist.");
const KEY: Opt = Opt::new("key", Kind::Text, "The column with each message's key, which chooses its partition.");
const COMPRESSION: Opt =
    Opt::new("compression", Kind::Choice(&CODECS), "How batches of messages are compressed.").default("lz4");
const COMMITS_TOPIC: Opt =
    Opt::new("commits_topic", Kind::Text, "The compacted topic that records what has been sent.")
        .default("millrace-commits");
const SUBJECT: Opt =
    Opt::new("subject", Kind::Text, "The subject of the rows' schema. By default it is <topic>-value.");
const REGISTRY: Opt = Opt::new("registry", Kind::Joined(registry_options), "The schema registry for `format: avro`.");

fn registry_options() -> Vec<Opt> {
    [Service::OPTIONS, &[SUBJECT]].concat()
}

fn options() -> Vec<Opt> {
    [Cluster::OPTIONS, &[TOPIC, KEY, HEADERS, COMPRESSION, COMMITS_TOPIC, REGISTRY]].concat()
}

pub(crate) const SINK: SinkKind = SinkKind {
    option: Opt::new("kafka", Kind::Joined(options), "One Kafka message for each row."),
    guarantee: Guarantee::ExactlyOnce,
    payload: Payload::Messages,
    read: |options| Some(Arc::new(Topic::read(options)?)),
};

#[derive(Clone, PartialEq)]
pub(super) struct Topic {
    pub(super) cluster: Cluster,
    pub(super) name: String,
    pub(super) columns: Columns,
    pub(super) compression: &'static str,
    pub(super) commits: String,
    /// With the subject.
    pub(super) registry: Option<(Service, String)>,
}

impl Topic {
    fn read(SinkOptions { node, sink, base }: SinkOptions) -> Option<Self> {
        let options = node.fields(&options())?;
        let cluster = Cluster::read(options, base);
        let name = options.required(TOPIC).and_then(read_topic);
        let columns = Columns::read(options, KEY, &sink.schema);
        let compression = options.value(COMPRESSION, |node| node.choice("compression", CODECS.map(|it| (it, it))));
        let commits = options.value(COMMITS_TOPIC, read_topic);
        let registry = options.optional(REGISTRY, |node| {
            let own = node.fields(&registry_options())?;
            Service::read(own, base).zip(own.or(SUBJECT, format!("{}-value", name.as_ref()?), Node::string))
        });
        if name.is_some() && name == commits {
            return node.refuse("`topic` and `commits_topic` must differ", "");
        }
        Some(Self {
            cluster: cluster?,
            name: name?,
            columns: columns?,
            compression: compression?,
            commits: commits?,
            registry: registry?,
        })
    }
}

impl SinkConfig for Topic {
    fn destination(&self) -> Option<String> {
        Some(format!("`{}` on {}", self.name, self.cluster))
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Writer { topic: self.clone(), session: None, awaited: Default::default() })
    }

    fn metadata_columns(&self) -> &[usize] {
        &self.columns.positions
    }

    fn unfit_format(&self, format: &OutputFormat, schema: &Schema) -> Option<&'static str> {
        (self.registry.is_some() && format.avro_schema(schema).is_none()).then_some("`registry` needs `format: avro`")
    }

    fn probe(&self, app: &dyn AppView, sink: &SinkSpec) -> Option<Probe> {
        Some(Probe::new(self.destination()?, super::probe(self, app, sink)))
    }
}
