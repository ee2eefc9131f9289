//! Editing a running server's app files from the console.

mod apply;
mod diff;
mod plan;

use std::fs;
use std::path::{Component, Path, PathBuf};

use millrace_runtime::plan::{directory_of, read_text};
use millrace_runtime::{AppPlan, AppSource, RequestError, state_paths};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::serving::Serving;

pub(crate) use apply::Edit;
pub(crate) use plan::{Checked, EditPlan};

pub(crate) struct Studio {
    serving: Serving,
    /// The app that a blank server is to run.
    first: AppSource,
    pub(crate) state: PathBuf,
    restarts: mpsc::Sender<Restart>,
    /// One edit is applied at a time.
    applying: Mutex<()>,
}

/// Asks for these apps in place of those that run.
pub(crate) struct Restart {
    pub(crate) apps: Vec<AppPlan>,
    /// The steps whose state to forget, as `APP.STEP`.
    pub(crate) reset: Vec<String>,
    pub(crate) answer: oneshot::Sender<Result<(), RequestError>>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct AppText {
    path: String,
    /// What the file has now. It is empty if the file does not exist.
    text: String,
    /// A hash of that text. An edit gives it, so that it overwrites no other edit unseen.
    version: String,
    /// Whether the app runs with that text.
    is_running: bool,
    /// The text that ran before the last edit was applied here.
    previous: Option<String>,
}

fn version_of(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..16].to_owned()
}

fn text_on_disk(file: &Path) -> Result<Option<String>, RequestError> {
    file.exists().then(|| read_text(file)).transpose().map_err(|error| RequestError::Unavailable(error.brief()))
}

impl Studio {
    pub(crate) fn new(serving: Serving, first: AppSource, state: &Path) -> (Self, mpsc::Receiver<Restart>) {
        let (restarts, requests) = mpsc::channel(1);
        (Self { serving, first, state: state.to_owned(), restarts, applying: Mutex::default() }, requests)
    }

    /// What the app runs with. On a blank server, any name stands for its one file.
    pub(crate) fn source(&self, app: &str) -> Result<AppSource, RequestError> {
        if self.serving.is_blank() { Ok(self.first.clone()) } else { Ok(self.serving.server()?.plan(app)?.source()) }
    }

    pub(crate) fn text(&self, app: &str) -> Result<AppText, RequestError> {
        let AppSource { path, texts, .. } = self.source(app)?;
        let text = text_on_disk(&path)?.unwrap_or_default();
        let previous = match self.serving.is_blank() {
            true => None,
            false => text_on_disk(&state_paths::previous_app_file(&self.state, app))?,
        };
        Ok(AppText {
            version: version_of(&text),
            is_running: texts.get(&path) == Some(&text),
            path: std::path::absolute(&path).unwrap_or(path).display().to_string(),
            text,
            previous,
        })
    }

    /// The place for a new file that the app is to name or read. Its directory is created.
    pub(crate) fn new_file(&self, app: &str, relative: &str) -> Result<PathBuf, RequestError> {
        let is_plain = |part| matches!(part, Component::Normal(_));
        if relative.is_empty() || !Path::new(relative).components().all(is_plain) {
            return Err(RequestError::BadQuery("`path` must lead down from the app file's directory".into()));
        }
        let path = directory_of(&self.source(app)?.path).join(relative);
        if path.symlink_metadata().is_ok() {
            return Err(RequestError::Conflict(format!("{relative} is there already, and is not overwritten")));
        }
        fs::create_dir_all(directory_of(&path)).map_err(unwritten(&path))?;
        Ok(path)
    }
}

pub(crate) fn unwritten(path: &Path) -> impl Fn(std::io::Error) -> RequestError {
    move |error| RequestError::Unavailable(format!("cannot write {}: {error}", path.display()))
}
