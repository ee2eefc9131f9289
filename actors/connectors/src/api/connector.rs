//! One entry of the registry.

use millrace_operators::DatabaseKind;
use serde::Serialize;

use super::{LookupKind, SinkKind, SourceKind};

/// All that an app file can do with one system.
#[derive(Clone, Copy)]
pub struct Connector {
    pub source: Option<SourceKind>,
    pub sink: Option<SinkKind>,
    pub lookup: Option<LookupKind>,
    /// What a `query` step can ask.
    pub database: Option<DatabaseKind>,
    /// Crates whose own log lines are switched off, because they may show secrets or repeat our errors.
    pub silenced_crates: &'static [&'static str],
}

impl Connector {
    /// Fills in the fields that a connector leaves out.
    pub const NONE: Self = Self { source: None, sink: None, lookup: None, database: None, silenced_crates: &[] };
}

/// The delivery guarantee if Millrace or the other system is killed, with the default options. The conformance test
/// checks it for each connector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Guarantee {
    ExactlyOnce,
    AtLeastOnce,
    AtMostOnce,
}
