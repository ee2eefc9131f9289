//! The options of a sink.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt};
use millrace_operators::Sink;
use regex::Regex;

use super::Loader;
use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, ShutdownTime, SinkConfig, SinkKind, SinkOptions, SinkSpec,
};
use crate::database::{Database, UPSERT, read_upsert_key};
use crate::net::{TIMEOUT, block_on};
use crate::odbc::data_source::DataSource;

const TABLE: Opt = Opt::new("table", Kind::Text, "The table to load, as SQL names it. It must exist.");

fn options() -> Vec<Opt> {
    [DataSource::OPTIONS, &[TABLE, UPSERT, TIMEOUT]].concat()
}

pub(crate) const SINK: SinkKind = SinkKind {
    option: Opt::new("odbc", Kind::Joined(options), "A table of a database with an ODBC driver."),
    guarantee: Guarantee::ExactlyOnce,
    payload: Payload::TableRows,
    read: |SinkOptions { node, sink, base }| Some(Arc::new(read_table(node.fields(&options())?, sink, base)?)),
};

#[derive(Clone, PartialEq)]
pub(super) struct Table {
    pub(super) database: DataSource,
    /// What stands before the table's own name, with its dot. Both are SQL.
    pub(super) namespace: String,
    pub(super) name: String,
    /// The columns by which a row replaces another. Without any, rows are appended.
    pub(super) key: Vec<String>,
    pub(super) timeout: Duration,
}

fn read_name(node: &Node) -> Option<(String, String)> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let part = r#"(?:\w[\w$#]*|"[\w$# -]+"|`[\w$# -]+`|\[[\w$# -]+\])"#;
        Regex::new(&format!(r"^((?:{part}\.){{0,2}})({part})$")).expect("it is valid")
    });
    let parts = NAME.captures(node.text()?).map(|parts| (parts[1].to_owned(), parts[2].to_owned()));
    parts.or_else(|| node.refuse("expected TABLE or SCHEMA.TABLE", "put a name with a space in the database's quotes"))
}

fn read_table(options: Fields, sink: &Sink, base: &Path) -> Option<Table> {
    let database = DataSource::read(options, base);
    let key = options.or(UPSERT, Vec::new(), |key| read_upsert_key(key, sink));
    let timeout = options.value(TIMEOUT, Node::positive_duration);
    let (namespace, name) = options.required(TABLE).and_then(read_name)?;
    Some(Table { database: database?, namespace, name, key: key?, timeout: timeout? })
}

impl Table {
    /// The SQL name of a table in the same schema.
    pub(super) fn beside(&self, name: &str) -> String {
        format!("{}{name}", self.namespace)
    }
}

impl SinkConfig for Table {
    fn destination(&self) -> Option<String> {
        Some(format!("`{}` in {}", self.name, self.database))
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Loader { table: self.clone(), session: None })
    }

    fn upsert_key(&self) -> &[String] {
        &self.key
    }

    fn probe(&self, _: &dyn AppView, sink: &SinkSpec) -> Option<Probe> {
        Some(Probe::new(self.destination()?, block_on(super::probe(self, sink))))
    }
}
