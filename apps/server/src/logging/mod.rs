//! The log: on standard error, and its recent lines for the console.

pub(crate) mod recent;

use std::io::{self, Write};
use std::sync::OnceLock;

use clap::ValueEnum;
use millrace_connectors::registry::CONNECTORS;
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

struct StandardError;

impl Write for StandardError {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        let text = millrace_config::conceal(&text);
        crate::progress::suspend_bar(|| io::stderr().write_all(text.as_bytes())).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `level` is for standard error. The recent lines are kept whatever it is.
pub(crate) fn start(format: LogFormat, level: impl Into<LevelFilter>) {
    // A log on a full disk must not stop the server.
    let log =
        tracing_subscriber::fmt::layer().with_writer(|| StandardError).with_target(false).log_internal_errors(false);
    let log = match FORMAT.get_or_init(|| format) {
        LogFormat::Text => log.boxed(),
        LogFormat::Json => log.json().flatten_event(true).boxed(),
    };
    // The connectors' client libraries are silenced: their errors are reported anyway, and their own lines may contain
    // secrets.
    let own = Targets::new().with_default(Level::INFO).with_target("actix_server", Level::WARN).with_targets(
        CONNECTORS.iter().flat_map(|connector| connector.silenced_crates).map(|name| (*name, LevelFilter::OFF)),
    );
    tracing_subscriber::registry().with(log.with_filter(level.into())).with(recent::RecentLines).with(own).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{}", panic.to_string().replace('\n', " "))));
}

pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}
