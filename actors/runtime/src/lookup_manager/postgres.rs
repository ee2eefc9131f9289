//! A segment's PostgreSQL query, and a run of it into a file.

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use millrace_config::Node;
use millrace_formats::Compression;
use tokio::sync::oneshot;

use super::{LookupError, Pulse, Rows};
use crate::remote::{self, Database, Trouble, read_sql};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const WAIT_STEP: Duration = Duration::from_millis(20);
/// The classes of SQLSTATE that are the query's own fault: its feature, its data, a write, its syntax or names.
const LASTING_FAULTS: [&str; 4] = ["0A", "22", "25", "42"];

#[derive(Clone, PartialEq)]
pub(crate) struct PostgresQuery {
    database: Database,
    pub(crate) sql: String,
    pub(super) every: Option<Duration>,
    timeout: Duration,
}

impl PostgresQuery {
    pub(crate) fn read(node: &Node, base: &Path) -> Option<Self> {
        let options = node.fields(&[&Database::OPTIONS[..], &["query", "every", "timeout"]].concat())?;
        let database = Database::read(options, base);
        let sql = options.required("query").and_then(read_sql);
        let every = options.optional("every", Node::positive_duration);
        let timeout = options.or("timeout", DEFAULT_TIMEOUT, Node::positive_duration);
        Some(Self { database: database?, sql: sql?, every: every?, timeout: timeout? })
    }

    /// Runs on a thread of its own, so that a slow database holds up no other load.
    pub(super) fn start(&self, scratch: &Path) -> Fetch {
        let (mut answer, answered) = oneshot::channel();
        let query = self.clone();
        let scratch = scratch.to_owned();
        let work = move || {
            let run = async |answer: &mut oneshot::Sender<_>| {
                let rows = tokio::time::timeout(query.timeout, query.copy(tempfile::tempfile_in(scratch)?));
                tokio::select! {
                    rows = rows => rows.unwrap_or_else(|_| Err("it has taken longer than its `timeout`".into())),
                    () = answer.closed() => Err("it is no longer wanted".into()),
                }
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let rows = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(&mut answer)));
            drop(answer.send(rows.map_err(|error| describe(&*error))));
        };
        // Without a thread the sender is dropped, which the receiver reports.
        let _ = std::thread::Builder::new().name("postgres".into()).spawn(work);
        Fetch(answered)
    }

    async fn copy(&self, file: File) -> Result<Rows, Trouble> {
        let client = self.database.connect().await?;
        client.batch_execute(&Database::begin_reading(self.timeout)).await?;
        let chunks = client.copy_out(&format!("COPY (\n{}\n) TO STDOUT (FORMAT csv, HEADER)", self.sql)).await?;
        let mut chunks = std::pin::pin!(chunks);
        let mut out = BufWriter::new(file);
        let mut hasher = blake3::Hasher::new();
        while let Some(chunk) = chunks.try_next().await? {
            out.write_all(&chunk)?;
            hasher.update(&chunk);
        }
        let file = out.into_inner()?;
        let source = Some(hasher.finalize().into());
        Ok(Rows { origin: Some("postgres".into()), source, ..Rows::uploaded(file, Compression::None, true) })
    }
}

fn describe(error: &(dyn Error + 'static)) -> LookupError {
    let text = format!("the query has failed: {}", remote::describe(error));
    let state = error.downcast_ref::<tokio_postgres::Error>().and_then(tokio_postgres::Error::code);
    match state.is_some_and(|state| LASTING_FAULTS.iter().any(|class| state.code().starts_with(class))) {
        true => LookupError::bad_file(text),
        false => LookupError::Unavailable(text),
    }
}

/// A run that is under way. Dropping it ends the run.
pub(super) struct Fetch(oneshot::Receiver<Result<Rows, LookupError>>);

fn outcome(answer: Option<Result<Rows, LookupError>>) -> Result<Rows, LookupError> {
    answer.unwrap_or_else(|| Err(LookupError::Unavailable("the query's thread has ended".into())))
}

impl Fetch {
    pub(super) fn poll(&mut self) -> Option<Result<Rows, LookupError>> {
        match self.0.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => None,
            answer => Some(outcome(answer.ok())),
        }
    }

    pub(super) fn wait(mut self, pulse: Pulse) -> Result<Rows, LookupError> {
        while pulse() {
            if let Some(outcome) = self.poll() {
                return outcome;
            }
            std::thread::sleep(WAIT_STEP);
        }
        Err(LookupError::Interrupted)
    }

    pub(super) async fn finished(self) -> Result<Rows, LookupError> {
        outcome(self.0.await.ok())
    }
}
