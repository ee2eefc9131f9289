//! Work that the server gives to a process of its own: trials of an app, and reruns.
//!
//! Such work runs the engine a second time. In the server's process, it would show up in the log and the metrics as if
//! it were real, and its memory would count against the real apps.
//!
//! The server starts itself as `millrace job`, and writes the [`Job`] as one line of JSON. The child writes
//! [`Message`]s. It ends when its standard input is closed, so it never outlives a request or the server.

mod child;
mod parent;

use std::path::PathBuf;

use millrace_runtime::AppSource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::authoring::{Focus, SampleFiles};

pub(crate) use child::work;
pub(crate) use parent::{run, run_holding};

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    Draft { file: PathBuf, encoding: Option<String> },
    Debug { app: AppSource, state: PathBuf, files: SampleFiles, focus: Option<Focus> },
    KeepCase { app: AppSource, name: String, files: SampleFiles },
    RunCases { app: AppSource },
    Correct { app: AppSource, state: PathBuf, order: Box<RerunOrder> },
}

/// The options of `millrace rerun --corrections`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RerunOrder {
    /// Select calls by their own time.
    calls_since: Option<String>,
    calls_until: Option<String>,
    /// The fields that have the time of a call.
    time: Vec<String>,
    /// Select units by the time of their commit.
    since: Option<String>,
    until: Option<String>,
    file: Option<String>,
    /// Each is `SEGMENT` or `SEGMENT@VERSION`. All other segments are as they were.
    lookups: Vec<String>,
    old_lookups: bool,
    edited_app: bool,
    /// The sinks without `corrections` that may keep their rows.
    leave: Vec<String>,
    /// Whether to send the corrections. Otherwise it is a dry run.
    apply: bool,
    note: String,
}

#[derive(Serialize, Deserialize)]
enum Message {
    /// The app must commit no further unit. The server answers with an empty line once that is so.
    Hold,
    Done(Value),
    Failed(String),
}
