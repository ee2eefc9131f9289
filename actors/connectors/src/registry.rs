//! The list of all connectors. A new connector is its folder, and one line here.

use std::sync::{LazyLock, Once};

use millrace_config::{Registered, Registry};

use crate::api::{Connector, LookupKind, SinkKind, SourceKind};

pub const CONNECTORS: &[Connector] = &[
    crate::files::CONNECTOR,
    crate::socket::TCP,
    crate::socket::UDP,
    crate::socket::STDIN,
    crate::socket::STDOUT,
    crate::http::CONNECTOR,
    crate::postgres::CONNECTOR,
    crate::odbc::CONNECTOR,
    crate::sftp::CONNECTOR,
    crate::ftp::CONNECTOR,
    crate::hdfs::CONNECTOR,
    crate::s3::CONNECTOR,
    crate::azure::CONNECTOR,
    crate::gcs::CONNECTOR,
    crate::nats::CONNECTOR,
    crate::kafka::CONNECTOR,
    crate::amqp::CONNECTOR,
    crate::radius::CONNECTOR,
    crate::export::IMPORT,
    crate::export::EXPORT,
    crate::beacon::CONNECTOR,
    crate::discard::CONNECTOR,
];

fn registry_of<T: Registered>(noun: &'static str, entries: impl Iterator<Item = T>) -> Registry<T> {
    let registry = Registry::new(noun, &[]);
    entries.for_each(|entry| registry.add(entry));
    registry
}

pub static SOURCES: LazyLock<Registry<SourceKind>> =
    LazyLock::new(|| registry_of("source", CONNECTORS.iter().filter_map(|connector| connector.source)));

/// The sink of an app file that names none. It has no key, so it is not among the [`SINKS`].
pub const DEFAULT_SINK: SinkKind = crate::files::SINK;

pub static SINKS: LazyLock<Registry<SinkKind>> = LazyLock::new(|| {
    let sinks = CONNECTORS.iter().filter_map(|connector| connector.sink);
    registry_of("sink", sinks.filter(|sink| sink.option.name != DEFAULT_SINK.option.name))
});

pub static LOOKUPS: LazyLock<Registry<LookupKind>> =
    LazyLock::new(|| registry_of("query", CONNECTORS.iter().filter_map(|connector| connector.lookup)));

/// Makes the databases known to the step `query`. Call it before an app's options are read or listed.
pub fn register_databases() {
    static ONCE: Once = Once::new();
    let databases = CONNECTORS.iter().filter_map(|connector| connector.database);
    ONCE.call_once(|| databases.for_each(millrace_operators::register_database));
}
