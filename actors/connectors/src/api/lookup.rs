//! A query that a segment is loaded from.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_config::{DynEq, Node, Opt, Registered};

use super::Probe;

#[derive(Clone, Copy)]
pub struct LookupKind {
    /// The key that selects this kind in a segment's options.
    pub option: Opt,
    /// Reads the value of that key. The path is the directory of the app file.
    pub read: fn(&Node, &Path) -> Option<Arc<dyn LookupQuery>>,
}

impl Registered for LookupKind {
    fn option(&self) -> Opt {
        self.option
    }
}

pub trait LookupQuery: DynEq + Send + Sync {
    /// When this text changes, the segment is loaded again.
    fn text(&self) -> &str;

    /// How often the query runs. Without a period it runs once, and then on request.
    fn period(&self) -> Option<Duration>;

    /// Runs the query, and writes its result as CSV with a header.
    fn run<'a>(&'a self, out: &'a mut dyn Write) -> LocalBoxFuture<'a, Result<(), QueryError>>;

    fn probe(&self) -> Probe;
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The query itself is at fault, and would fail again.
    #[error("the query has failed: {0}")]
    Wrong(String),
    #[error("the query has failed: {0}")]
    Unavailable(String),
}
