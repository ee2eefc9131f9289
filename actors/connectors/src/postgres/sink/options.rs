//! The options of a sink.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_operators::Sink;

use super::Loader;
use super::errors::is_outage;
use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind,
    SinkOptions, SinkSpec, Staged,
};
use crate::database::{Database, UPSERT, read_upsert_key};
use crate::net::{TIMEOUT, block_on, within};
use crate::postgres::client::{Postgres, identifier};

const TABLE: Opt = Opt::new("table", Kind::Text, "The table to load, as TABLE or SCHEMA.TABLE. It must exist.");

fn options() -> Vec<Opt> {
    [Postgres::OPTIONS, &[TABLE, UPSERT, TIMEOUT]].concat()
}

pub(crate) const SINK: SinkKind = SinkKind {
    option: Opt::new("postgres", Kind::Joined(options), "A PostgreSQL table."),
    guarantee: Guarantee::ExactlyOnce,
    payload: Payload::TableRows,
    read: |SinkOptions { node, sink, base }| Some(Arc::new(read_table(node.fields(&options())?, sink, base)?)),
};

#[derive(Clone, PartialEq)]
pub(crate) struct Table {
    pub(crate) database: Postgres,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    /// The columns by which a row replaces another. Without any, rows are appended.
    pub(crate) key: Vec<String>,
    pub(crate) timeout: Duration,
}

fn read_table(options: Fields, sink: &Sink, base: &Path) -> Option<Table> {
    let database = Postgres::read(options, base);
    let key = options.or(UPSERT, Vec::new(), |key| read_upsert_key(key, sink));
    let timeout = options.value(TIMEOUT, Node::positive_duration);
    let node = options.required(TABLE)?;
    let parts = all(node.text()?.split('.').map(|part| (!part.is_empty()).then(|| part.to_owned())));
    let (namespace, name) = match parts.as_deref() {
        Some([name]) => (None, name.clone()),
        Some([namespace, name]) => (Some(namespace.clone()), name.clone()),
        _ => return node.refuse("expected TABLE or SCHEMA.TABLE", ""),
    };
    Some(Table { database: database?, namespace, name, key: key?, timeout: timeout? })
}

impl Table {
    /// The SQL name of a table in the same schema.
    pub(super) fn beside(&self, name: &str) -> String {
        String::from_iter(self.namespace.iter().map(|own| identifier(own) + ".")) + &identifier(name)
    }
}

impl SinkConfig for Table {
    fn destination(&self) -> Option<String> {
        Some(format!("`{}` in {}", self.name, self.database))
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Loader::new(self.clone()))
    }

    fn probe(&self, _: &dyn AppView, sink: &SinkSpec) -> Option<Probe> {
        Some(Probe::new(self.destination()?, block_on(within(self.timeout, super::probe(self, sink)))))
    }

    fn upsert_key(&self) -> &[String] {
        &self.key
    }
}

impl Committer for Loader {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        self.send(context, files).map_err(|error| PublishError::new(is_outage(&*error), error))
    }
}
