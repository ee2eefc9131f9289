//! The log, on standard error.

use std::sync::OnceLock;

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    /// One object on each line
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub(crate) fn start(format: LogFormat, level: Level) {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level);
    // A log on a full disk must not take the server with it.
    let log = log.log_internal_errors(false);
    // What these clients have to say comes back as errors, and their own lines may hold addresses with secrets.
    let own = Targets::new()
        .with_default(level)
        .with_targets(["async_nats", "object_store", "tokio_postgres"].map(|name| (name, LevelFilter::OFF)));
    match FORMAT.get_or_init(|| format) {
        LogFormat::Text => log.finish().with(own).init(),
        LogFormat::Json => log.json().flatten_event(true).finish().with(own).init(),
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!("{}", panic.to_string().replace('\n', " "))));
}

pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}
