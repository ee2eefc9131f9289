//! `connectors`: the kinds of sources and sinks that this binary has, and what each guarantees.

use millrace_connectors::api::{Guarantee, Payload};
use millrace_connectors::registry::CONNECTORS;
use serde_json::{Value, json};

use crate::table::{ColumnSpec, table};

fn row(role: &str, option: millrace_config::Opt, guarantee: Guarantee) -> Value {
    json!({ "name": option.name, "role": role, "guarantee": guarantee, "help": option.help })
}

pub(crate) fn list(as_json: bool) -> String {
    let sources = CONNECTORS.iter().filter_map(|connector| connector.source);
    let sinks =
        CONNECTORS.iter().filter_map(|connector| connector.sink).filter(|sink| sink.payload != Payload::Nothing);
    let sources = sources.map(|source| row("source", source.option, source.guarantee));
    let rows = Vec::from_iter(sources.chain(sinks.map(|sink| row("sink", sink.option, sink.guarantee))));
    if as_json {
        return format!("{:#}", Value::from(rows));
    }
    let columns: &[ColumnSpec<Value>] = &[
        ("ROLE", |row| row["role"].clone()),
        ("NAME", |row| row["name"].clone()),
        ("GUARANTEE", |row| row["guarantee"].clone()),
        ("WHAT", |row| row["help"].clone()),
    ];
    table(columns, &rows).join("\n")
}
