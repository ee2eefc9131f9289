//! Writes an edited app to its file, and makes the server run it. If the server refuses, the file is put back.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::Arc;

use millrace_runtime::plan::directory_of;
use millrace_runtime::server::run_blocking;
use millrace_runtime::state::Effect;
use millrace_runtime::{AppSource, AppStatus, RequestError, state_paths};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::{EditPlan, Restart, Studio, text_on_disk, unwritten};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Edit {
    text: String,
    /// The `version` of the file that was edited.
    version: String,
    /// The steps whose state may be forgotten, if it does not fit. That cannot be undone.
    #[serde(default)]
    forget: Vec<String>,
}

impl Edit {
    /// The steps to reset, as `APP.STEP`.
    fn resets(&self, plan: &EditPlan) -> Result<Vec<String>, RequestError> {
        if plan.version != self.version {
            return Err(RequestError::Conflict("the app file has changed on disk since it was opened".into()));
        }
        let lost = Vec::from_iter(plan.effects.steps.iter().filter(|step| step.effect == Effect::Lost));
        let unwanted = lost.iter().filter(|step| !self.forget.contains(&step.step));
        let mut refusals = plan.effects.refusals.clone();
        refusals.extend(unwanted.map(|step| format!("the state of `{}` would be lost", step.step)));
        match refusals.is_empty() {
            true => Ok(lost.iter().map(|step| format!("{}.{}", plan.name, step.step)).collect()),
            false => Err(RequestError::BadEdit(refusals.join("\n"))),
        }
    }
}

/// Durably and in one step. A link is followed, and the file keeps its permissions.
fn replace_file(file: &Path, text: &str) -> io::Result<()> {
    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    let directory = directory_of(&file);
    let mut partial = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
    if let Ok(earlier) = file.metadata() {
        // Only root may give a file away, and anyone else owns it afterwards.
        let _ = fchown(partial.as_file(), Some(earlier.uid()), Some(earlier.gid()));
        partial.as_file().set_permissions(earlier.permissions())?;
    }
    partial.write_all(text.as_bytes())?;
    partial.as_file().sync_all()?;
    partial.persist(&file)?;
    File::open(directory)?.sync_all()
}

impl Studio {
    pub(crate) async fn apply(self: Arc<Self>, app: String, edit: Edit) -> Result<AppStatus, RequestError> {
        let _turn = self.applying.lock().await;
        let AppSource { path, texts, .. } = self.source(&app)?;
        let earlier = text_on_disk(&path)?;
        let plan = run_blocking({
            let studio = self.clone();
            let app = app.clone();
            let text = edit.text.clone();
            move || studio.plan(&app, text)
        });
        let plan = plan.await??;
        let reset = edit.resets(&plan)?;
        replace_file(&path, &edit.text).map_err(unwritten(&path))?;
        let EditPlan { name, effects, apps, .. } = plan;
        let applied = match effects.restart {
            None => self.serving.server()?.reload(&app).await,
            Some(cause) => {
                tracing::info!("the apps restart for an edit of `{name}`, since {cause}");
                let (answer, answered) = oneshot::channel();
                let _ = self.restarts.send(Restart { apps, reset, answer }).await;
                answered.await.unwrap_or_else(|_| Err(RequestError::Unavailable("the server is ending".into())))
            }
        };
        if let Err(refusal) = applied {
            earlier
                .map_or_else(|| fs::remove_file(&path), |text| replace_file(&path, &text))
                .map_err(unwritten(&path))?;
            return Err(refusal);
        }
        tracing::info!("an edit of {} has been applied from the console", path.display());
        let kept = state_paths::previous_app_file(&self.state, &name);
        if let Some(Err(error)) = texts.get(&path).filter(|ran| **ran != edit.text).map(|ran| replace_file(&kept, ran))
        {
            tracing::warn!("the edit cannot be undone: {}", unwritten(&kept)(error));
        }
        self.serving.server()?.app(&name)
    }
}
