//! Records that are sent to an app's HTTP source.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use millrace_checkpoint::{LedgerEntry, Outcome};
use millrace_connectors::disk::scratch_file;
use millrace_connectors::fault::Fault;
use millrace_connectors::http::{HttpSource, Post, Posts};
use millrace_formats::{Compression, MAX_RECORD_BYTES};
use schemars::JsonSchema;
use serde::Serialize;
use tempfile::TempPath;

use super::{Server, run_blocking};
use crate::engine::RunningApp;
use crate::errors::RequestError;
use crate::ledger_row::LedgerRow;
use crate::plan::AppPlan;

const MAX_KEY_BYTES: usize = 255;

/// A request whose body is being received.
pub struct Posting {
    running: Arc<RunningApp>,
    source: String,
    key: Option<String>,
    body: TempPath,
    has_lines: bool,
    pub max_bytes: u64,
}

/// The unit that has the records, as the ledger shows it.
#[derive(Serialize, JsonSchema)]
pub struct Posted {
    #[serde(flatten)]
    unit: LedgerRow,
    /// Whether the same body has been sent with this Idempotency-Key before.
    repeated: bool,
}

pub fn max_body(app: &AppPlan, source: &str) -> Result<u64, RequestError> {
    match app.source_named(source).and_then(|at| app.sources[at].config_as()) {
        Some(HttpSource { max_body }) => Ok(*max_body),
        _ => Err(RequestError::NotFound("the app has no `http` source of this name".into())),
    }
}

impl Server {
    /// Returns the file that the body is to be written to.
    pub fn begin_post(&self, app: &str, source: &str, key: Option<&str>) -> Result<(Posting, File), RequestError> {
        let hosted = self.find(app)?;
        let is_key = |key: &str| (1..=MAX_KEY_BYTES).contains(&key.len());
        let plan = hosted.running.control.app();
        let max_bytes = max_body(&plan, source)?;
        if !key.is_none_or(is_key) {
            return Err(RequestError::BadQuery(format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} characters")));
        } else if let Some(cause) = self.status(hosted).cause {
            return Err(RequestError::Unavailable(format!("nothing was taken, since the app is not running: {cause}")));
        }
        let has_lines = plan.source_named(source).is_some_and(|at| plan.sources[at].decoding.format().can_grow());
        let (file, body) = scratch_file(&self.state)?.into_parts();
        let running = hosted.running.clone();
        Ok((
            Posting { running, source: source.to_owned(), key: key.map(str::to_owned), body, has_lines, max_bytes },
            file,
        ))
    }
}

/// `curl -d` removes line ends, so a CSV body becomes one long header.
fn is_one_line(body: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(body).and_then(|file| file.take(MAX_RECORD_BYTES as u64).read_to_end(&mut start));
    read.is_ok() && !start.trim_ascii().is_empty() && !start.contains(&b'\n') && !start.contains(&b'\r')
}

impl Posting {
    /// Answers after the commit.
    pub async fn finish(self, compression: Compression) -> Result<Posted, RequestError> {
        let Self { running, source, key, body, has_lines, .. } = self;
        let advice = if key.is_some() {
            "send it again with the same key"
        } else {
            "an Idempotency-Key would make it safe to send again"
        };
        let unknown = |_| {
            RequestError::Unavailable(format!("the app has restarted or stopped, and may have taken this; {advice}"))
        };
        let body = Arc::new(body);
        let entry = running
            .resources
            .connectors
            .of_app::<Posts>()
            .deliver(&source, Post { key, body: body.clone(), compression })
            .await
            .map_err(unknown)?;
        let digest = |entry: &LedgerEntry| entry.input.as_ref().map(|input| input.identity.digest);
        let (taken, is_repeat) = match &entry.outcome {
            Outcome::Committed
                if entry.books.read == 0 && compression == Compression::None && has_lines && is_one_line(&body) =>
            {
                let why = "the body has no line end, and so no records; with curl, send it by --data-binary";
                return Err(RequestError::BadBody(why.into()));
            }
            Outcome::Committed => (entry, false),
            Outcome::Failed { cause } => {
                return Err(RequestError::BadBody(format!("nothing of the body was taken: {cause}")));
            }
            &Outcome::Duplicate { of_unit, .. } => {
                let original =
                    run_blocking(move || running.with_store(|_, store| store.entry(of_unit).map_err(Fault::from)))
                        .await??;
                let original = original.filter(|original| digest(original) == digest(&entry));
                let reused =
                    || RequestError::BadBody(format!("unit {of_unit} has used this Idempotency-Key with another body"));
                (original.ok_or_else(reused)?, true)
            }
        };
        Ok(Posted { unit: LedgerRow::new(taken), repeated: is_repeat })
    }
}
