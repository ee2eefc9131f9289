//! What follows a commit for every sink: its staged files go to its committer, and refused rows go to the rejects.
//!
//! A staged file is deleted when its destination has it. So recovery publishes whatever is still staged, and each
//! destination must recognise a repeat as well as it can.

mod committers;
pub(crate) mod local;
mod refused;
pub mod staging;
pub mod superseded;

use millrace_checkpoint::AppStore;

use crate::api::{AppView, Attempt, Committer, PublishError, REFUSED, REJECTED, SinkContext, Staged};
use crate::disk::sync_directory;
use crate::fault::{Doing, Fault};
use crate::paths;

pub use committers::Committers;

/// Why a sink's files are still staged.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub fault: Fault,
    /// See [`PublishError::Outage`].
    pub is_outage: bool,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, is_outage: false }
    }
}

/// Returns once the sink's destination has these files. The context's `published_until` is given as it will be then.
pub fn publish(committer: &mut dyn Committer, context: SinkContext, files: Vec<Staged>) -> Result<(), Failure> {
    let SinkContext { app, store, sink, attempt, .. } = context;
    let is_sent = sink.sent_as().is_some();
    let mut waiting = Vec::new();
    for staged in files {
        if is_sent && attempt == Attempt::Repeated && !staged.exists()? {
            finish(staged, app, store)?;
        } else {
            waiting.push(staged);
        }
    }
    let published_until = waiting.first().map_or(context.published_until, |staged| staged.unit - 1);
    committer.publish(SinkContext { published_until, ..context }, &mut waiting).map_err(|error| Failure {
        is_outage: matches!(error, PublishError::Outage(_)),
        fault: Fault::Retryable(match sink.config.destination().filter(|_| !sink.payload.is_local()) {
            Some(destination) => format!("cannot send to {destination}: {error}"),
            None => error.to_string(),
        }),
    })?;
    if is_sent && !waiting.is_empty() {
        if attempt == Attempt::Repeated {
            tracing::warn!("the sink `{}` has caught up. Units that were waiting: {}", sink.name, waiting.len());
        }
        waiting.into_iter().try_for_each(|staged| finish(staged, app, store))?;
        sync_directory(&paths::staging(app.workplace()))?;
    }
    Ok(())
}

/// Publishes files that belong to no current sink: rejects, records for other shards, and files staged by a sink that
/// has since been removed or changed.
pub fn publish_unclaimed(
    app: &dyn AppView,
    store: &AppStore,
    files: Vec<Staged>,
    attempt: Attempt,
) -> Result<(), Fault> {
    let (sent, local): (Vec<_>, Vec<_>) = files.into_iter().partition(|staged| staged.output.sent_as.is_some());
    local::rename_into_place(app, &local, attempt)?;
    let count = sent.len();
    for (position, staged) in sent.into_iter().enumerate() {
        if staged.exists()? {
            let further = match count - position - 1 {
                0 => "",
                _ => ", and also the later files there whose names end in the name of that sink",
            };
            return Err(Fault::Retryable(format!(
                "unit {} has committed {} for the sink `{}`, which is gone or has changed. Put it back until they are \
                 sent; or, to go on without them, move {} away{further}",
                staged.unit,
                staged.output.sent_as.as_deref().unwrap_or_default(),
                staged.output.sink,
                staged.path.display(),
            )));
        }
        finish(staged, app, store)?;
    }
    Ok(())
}

/// Deletes a staged file that has been sent, and holds its refused rows as rejects. This can be repeated.
fn finish(staged: Staged, app: &dyn AppView, store: &AppStore) -> Result<(), Fault> {
    let unit = staged.unit;
    let sink = &staged.output.sink;
    let refusals = staged.beside(REFUSED);
    if let Some(spec) = app.sinks().into_iter().find(|spec| spec.name == *sink) {
        superseded::follow(store, spec, unit, &staged.path, &refusals)?;
    }
    staged.delete().doing("delete", &staged.path)?;
    let name = format!("{}{}_{sink}.{REFUSED}.jsonl", app.name_prefix(), paths::numbered(unit));
    if refusals.try_exists().doing("look at", &refusals)? {
        // The deletion must be durable first. Otherwise a further attempt might deliver a row that is held.
        sync_directory(&paths::staging(app.workplace()))?;
        let rows = refused::hold(app, store, unit, sink, &refusals)?;

        tracing::warn!(
            app = app.name(),
            unit,
            "the destination of `{sink}` has refused {rows} of its rows; see {REJECTED}/{name}"
        );
    }
    local::set_aside(app, unit, &refusals, &name)
}
