//! What an edit would mean for a running app and its state.

use std::sync::Arc;

use millrace_connectors::disk::same_path;
use schemars::JsonSchema;
use serde::Serialize;

use super::Server;
use crate::errors::{EditError, RequestError};
use crate::plan::AppPlan;
use crate::state::{self, Effect, Fit, StepEffect};
use crate::supervisor::Health;

#[derive(Default, Serialize, JsonSchema)]
pub struct EditEffects {
    /// Why the edit cannot be applied to a running server at all.
    pub refusals: Vec<String>,
    /// Why all apps of the server must restart. Without a cause, a reload is enough.
    pub restart: Option<String>,
    pub steps: Vec<StepEffect>,
    /// What the app will wait for, and what can no longer be done after the edit.
    pub notes: Vec<String>,
}

impl Server {
    /// The app as it runs.
    pub fn plan(&self, app: &str) -> Result<Arc<AppPlan>, RequestError> {
        Ok(self.find(app)?.running.control.app())
    }

    pub fn plans(&self) -> Vec<Arc<AppPlan>> {
        self.apps.iter().map(|hosted| hosted.running.control.app()).collect()
    }

    /// Reads the database, so it may block.
    pub fn effects_of(&self, app: &str, edited: &AppPlan) -> Result<EditEffects, RequestError> {
        let hosted = self.find(app)?;
        let current = hosted.running.control.app();
        let refused = |why: &str| Ok(EditEffects { refusals: vec![why.to_owned()], ..EditEffects::default() });
        if edited.name != current.name {
            return refused("an app with a new `name` is a new app, which does not get this one's state");
        } else if !same_path(&edited.output, &current.output) {
            return refused("to change `output`, stop the server, and move `.staging` to the new directory");
        }
        let Fit { steps, mismatches: mut refusals, .. } =
            hosted.running.with_store(|_, store| state::fit(edited, store, &[]).map_err(RequestError::from))?;
        let restart = match self.check_edit(&current, edited) {
            Err(EditError::NeedsRestart(what)) => Some(format!("{what} is new or changed")),
            _ if edited.missing_stream(&self.exporters).is_some() => Some("it has a new `export` or `import`".into()),
            _ if steps.iter().any(|step| step.effect == Effect::Lost) => Some("a step's state is forgotten".into()),
            _ if matches!(hosted.handle.health(), Health::Stopped(_)) => Some("the app is stopped".into()),
            _ => None,
        };
        if let Some(cause) = &restart {
            // The old reader could not be stopped, and would take lines away from the new one.
            if self.plans().iter().any(|app| app.reads_standard_input()) {
                refusals.push(format!("{cause}, and a server that reads standard input cannot restart its apps"));
            }
            let hangs = |actor| format!("{cause}, and the apps cannot restart while {actor} is stalled");
            refusals.extend(self.stalled().into_iter().map(hangs));
        }
        let reshaped = current.sinks.iter().filter(|old| {
            old.corrections.is_some() && edited.sinks.iter().any(|new| new.name == old.name && new.schema != old.schema)
        });
        let notes = Vec::from_iter(reshaped.map(|sink| {
            format!(
                "the earlier rows of `{}` cannot be corrected once its columns change, so make any corrections first",
                sink.name
            )
        }));
        Ok(EditEffects { refusals, restart, steps, notes })
    }
}
