//! The options of a source.

use std::sync::Arc;

use bincode::{Decode, Encode};
use futures_util::future::LocalBoxFuture;
use millrace_config::{Kind, Node, Opt};
use millrace_formats::{Field, Type};

use crate::api::{
    AfterReading, AppView, Capabilities, Guarantee, InputKind, Probe, Rewind, SourceConfig, SourceContext, SourceKind,
    SourceOptions, SourceSpec,
};
use crate::fault::Fault;
use crate::kafka::cluster::{Cluster, read_topic};
use crate::logbook::LoggedInput;
use crate::net::http::Service;
use crate::queue::{MetadataField, read_fields};
use crate::streaming::MAX_FETCHED_UNITS;

const TOPIC: Opt = Opt::new("topic", Kind::Text, "The topic to read. It must exist.");
const START: Opt =
    Opt::new("start", Kind::Text, "Where a source that has never read starts: earliest, latest, group, or a time.")
        .default("earliest");
const GROUP: Opt =
    Opt::new("group", Kind::Text, "The consumer group that shows the source's lag. By default it is millrace-<app>.");
const REJECTS: [(&str, bool); 2] = [("pause", false), ("reject", true)];
const UNKNOWN_SCHEMA: Opt =
    Opt::new("unknown_schema", Kind::Choice(&REJECTS), "What a message does whose schema the registry lacks.")
        .default("pause");
const REGISTRY: Opt = Opt::new("registry", Kind::Joined(registry_options), "The schema registry for `format: avro`.");

fn registry_options() -> Vec<Opt> {
    [Service::OPTIONS, &[UNKNOWN_SCHEMA]].concat()
}

pub(crate) const SOURCE: SourceKind = SourceKind {
    option: Opt::new(
        "kafka",
        Kind::Joined(|| [Cluster::OPTIONS, &[TOPIC, START, GROUP, InputKind::FIELDS, REGISTRY]].concat()),
        "Messages from a Kafka topic.",
    ),
    guarantee: Guarantee::ExactlyOnce,
    input: InputKind::Messages,
    read: |options| Some(Arc::new(Subscription::read(options)?)),
};

#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(super) enum Start {
    Earliest,
    Latest,
    Group,
    /// In milliseconds since the epoch.
    At(i64),
}

#[derive(Clone)]
pub(super) enum Part {
    Key,
    Topic,
    Partition,
    Offset,
    Time,
    Header(String),
}

#[derive(Clone)]
pub(super) struct Subscription {
    pub(super) cluster: Cluster,
    pub(super) topic: String,
    pub(super) start: Start,
    group: Option<String>,
    pub(super) fields: Vec<MetadataField<Part>>,
    pub(super) registry: Option<Service>,
    pub(super) rejects_unknown_schemas: bool,
}

fn read_start(node: &Node) -> Option<Start> {
    match node.text()? {
        "earliest" => Some(Start::Earliest),
        "latest" => Some(Start::Latest),
        "group" => Some(Start::Group),
        time => time.parse().ok().map(|time: jiff::Timestamp| Start::At(time.as_millisecond().max(0))).or_else(|| {
            node.refuse("expected earliest, latest, group, or a time with its offset", "such as 2026-03-01T00:00:00Z")
        }),
    }
}

impl Subscription {
    fn read(SourceOptions { own, decoding, base, .. }: SourceOptions) -> Option<Self> {
        let cluster = Cluster::read(own, base);
        let topic = own.required(TOPIC).and_then(read_topic);
        let start = own.value(START, read_start);
        let group = own.optional(GROUP, Node::string);
        let parts = [
            ("key", Part::Key, Type::Text),
            ("topic", Part::Topic, Type::Text),
            ("partition", Part::Partition, Type::Int),
            ("offset", Part::Offset, Type::Int),
            ("time", Part::Time, Type::Timestamp),
        ];
        let fields = read_fields(own, &parts, Part::Header);
        let registry = own.optional(REGISTRY, |node| {
            if decoding?.format().as_avro().is_none_or(|avro| avro.has_schema()) {
                return node.refuse("`registry` needs `format: avro`, without a `schema` of its own", "");
            }
            let own = node.fields(&registry_options())?;
            let rejects = own.value(UNKNOWN_SCHEMA, |node| node.choice("action", REJECTS));
            Service::read(own, base).zip(rejects)
        });
        let (registry, rejects) = registry?.unzip();
        Some(Self {
            cluster: cluster?,
            topic: topic?,
            start: start?,
            group: group?,
            fields: fields?,
            registry,
            rejects_unknown_schemas: rejects == Some(true),
        })
    }

    pub(super) fn group(&self, app: &dyn AppView) -> String {
        self.group.clone().unwrap_or_else(|| format!("millrace-{}", app.name()))
    }

    pub(super) fn place(&self) -> String {
        format!("`{}` on {}", self.topic, self.cluster)
    }
}

impl SourceConfig for Subscription {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            reports_progress: true,
            can_be_sharded: true,
            after_reading: AfterReading::StaysInStore,
            ..Capabilities::default()
        }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(super::run(self, context))
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        Some(MAX_FETCHED_UNITS)
    }

    fn metadata(&self) -> Vec<Field> {
        self.fields.iter().map(|it| it.field.clone()).collect()
    }

    fn rewind(&self, _: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
        Ok(Rewind::unless_it_has_read(later))
    }

    fn probe(&self, app: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        vec![Probe::new(self.place(), super::fetcher::probe(self, &self.group(app)))]
    }
}
