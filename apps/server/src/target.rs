//! The app that a command is about: on a state directory, or in a running server.

use std::path::{Path, PathBuf};

use millrace_runtime::{AppPlan, Query, Question, ask_state};
use serde_json::Value;
use tracing::Level;

use crate::cli::{Apps, DEFAULT_ADDRESS, TargetOptions, is_name};
use crate::client::{Client, json};
use crate::failure::Failure;
use crate::logging::{self, LogFormat};
use crate::run;

pub(crate) enum Target {
    State(Box<AppPlan>, PathBuf),
    Server(Remote),
}

pub(crate) struct Remote {
    client: Client,
    app: String,
}

/// An app, and its state directory.
pub(crate) fn load(
    file: &Path,
    settings: &[(String, String)],
    state: Option<&PathBuf>,
) -> Result<(AppPlan, PathBuf), Failure> {
    let app =
        run::load(&Apps { files: vec![file.to_owned()], settings: settings.to_vec(), overlays: Vec::new() })?.remove(0);
    let state = state.cloned().unwrap_or_else(|| app.default_state());
    Ok((app, state))
}

impl Target {
    /// Also starts the log, so that warnings about the state are shown.
    pub(crate) fn of(TargetOptions { app, settings, state, url }: &TargetOptions) -> Result<Self, Failure> {
        logging::start(LogFormat::Text, Level::WARN);
        let name = app.to_str().filter(|name| is_name(name));
        let remote = |name: &str| Self::Server(Remote::new(url.as_deref(), name));
        match name {
            Some(name) if url.is_some() || !app.is_file() && state.is_none() && settings.is_empty() => Ok(remote(name)),
            _ if url.is_some() => Ok(remote(load(app, settings, None)?.0.name())),
            _ => load(app, settings, state.as_ref()).map(|(app, state)| Self::State(Box::new(app), state)),
        }
    }

    pub(crate) fn ask(&self, question: Question, query: &Query) -> Result<Value, Failure> {
        let route = match question {
            Question::Files => "files",
            Question::Rejects => "rejects",
            Question::RejectedRecords => "rejects/records",
            Question::Senders => "senders",
            Question::Reconciliation => "reconciliation",
            Question::Trace => "trace",
        };
        match self {
            Self::State(app, state) => Ok(ask_state(app, state, question, query)?),
            Self::Server(remote) => remote.call("GET", route, query),
        }
    }
}

impl Remote {
    pub(crate) fn new(url: Option<&str>, app: &str) -> Self {
        Self { client: Client::new(url.unwrap_or(DEFAULT_ADDRESS)), app: app.to_owned() }
    }

    pub(crate) fn status(&self) -> Result<Value, Failure> {
        self.client.get(&format!("/v1/apps/{}", self.app))
    }

    pub(crate) fn call(&self, method: &str, route: &str, query: &Query) -> Result<Value, Failure> {
        self.send(method, route, query, Vec::new())
    }

    pub(crate) fn post(&self, route: &str, query: &Query, body: &Value) -> Result<Value, Failure> {
        self.send("POST", route, query, body.to_string().into_bytes())
    }

    fn send(&self, method: &str, route: &str, query: &Query, body: Vec<u8>) -> Result<Value, Failure> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        json(self.client.send(method, &format!("/v1/apps/{}/{route}?{query}", self.app), body)?)
    }
}

/// If the state is locked, adds how to ask the server that holds the lock.
pub(crate) fn with_hint(failure: Failure, app: &str) -> Failure {
    match failure {
        Failure::StateInUse(message) => Failure::Failed(format!(
            "{message}. To ask that server, give the app's name, `{app}`, in place of its file"
        )),
        other => other,
    }
}
