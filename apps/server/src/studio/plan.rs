//! Checks an edited app, and works out what applying it would do. Nothing here changes anything.

use millrace_config::MAX_FILE_BYTES;
use millrace_runtime::state::{Effect, StepEffect};
use millrace_runtime::{AppError, AppPlan, AppSource, EditEffects, Outline, RequestError, outdated_segments};
use schemars::JsonSchema;
use serde::Serialize;

use super::diff::{DiffLine, hunks};
use super::{Studio, text_on_disk, version_of};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Checked {
    mistakes: Vec<PlacedMistake>,
    /// It is null if there are mistakes.
    outline: Option<Outline>,
}

#[derive(Serialize, JsonSchema)]
struct PlacedMistake {
    /// Both count from 1. The column counts characters.
    line: usize,
    column: usize,
    message: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct EditPlan {
    /// The name of the edited app.
    pub(super) name: String,
    /// From the text that runs to the edited one.
    diff: Vec<Vec<DiffLine>>,
    #[serde(flatten)]
    pub(super) effects: EditEffects,
    /// The version of the file on disk.
    pub(super) version: String,
    /// All apps of the server, with the edit.
    #[serde(skip)]
    #[schemars(skip)]
    pub(super) apps: Vec<AppPlan>,
}

impl Studio {
    /// The app with this text in place of its file.
    pub(crate) fn edited(&self, app: &str, text: String) -> Result<AppSource, RequestError> {
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(RequestError::BadBody(format!("an app file may have {} MiB at most", MAX_FILE_BYTES >> 20)));
        }
        Ok(self.source(app)?.with_text(text))
    }

    pub(crate) fn check(&self, app: &str, text: String) -> Result<Checked, RequestError> {
        let source = self.edited(app, text)?;
        let mistakes = match source.load() {
            Ok(plan) => return Ok(Checked { mistakes: Vec::new(), outline: Some(plan.outline()) }),
            Err(AppError::Wrong(problems)) if problems.file() == source.path.to_string_lossy() => {
                Vec::from_iter((problems.list().iter()).map(|it| PlacedMistake {
                    line: it.line,
                    column: it.column,
                    message: it.to_string(),
                }))
            }
            // An overlay no longer fits.
            Err(error) => vec![PlacedMistake { line: 1, column: 1, message: error.brief() }],
        };
        Ok(Checked { mistakes, outline: None })
    }

    pub(crate) fn plan(&self, app: &str, text: String) -> Result<EditPlan, RequestError> {
        let wrong = |error: AppError| RequestError::BadEdit(error.brief());
        let AppSource { path, texts, settings, .. } = self.source(app)?;
        let diff = hunks(texts.get(&path).map_or("", String::as_str), &text);
        let edited = self.edited(app, text)?.load().map_err(wrong)?;
        let name = edited.name().to_owned();
        let mut apps = Vec::new();
        let mut position = 0;
        let mut loaded = Vec::new();
        let mut effects = if self.serving.is_blank() {
            first_effects(&edited)
        } else {
            let server = self.serving.server()?;
            for other in server.plans() {
                match other.name() == app {
                    true => position = apps.len(),
                    false => apps.push(other.duplicate().map_err(wrong)?),
                }
            }
            loaded.extend(server.segments().into_iter().filter(|it| it.version > 0).map(|it| it.name));
            server.effects_of(app, &edited)?
        };
        loaded.extend(edited.segment_files().filter(|(_, file)| file.exists()).map(|(name, _)| name.to_owned()));
        let empty = edited.outline().segments.into_iter().filter(|segment| !loaded.contains(segment));
        effects.notes.extend(outdated_segments(&edited, &self.state)?);
        effects
            .notes
            .extend(empty.map(|segment| format!("the app takes no input until the segment `{segment}` is loaded")));
        // The lookup manager has its settings from the first app, so the order stays.
        apps.insert(position, edited);
        effects.refusals.extend(AppPlan::conflicts(&apps, &settings));
        let version = version_of(&text_on_disk(&path)?.unwrap_or_default());
        Ok(EditPlan { name, diff, effects, version, apps })
    }
}

/// The start itself refuses an app that does not fit a state which is there already.
fn first_effects(app: &AppPlan) -> EditEffects {
    let new = |step: &str| StepEffect { step: step.to_owned(), was: None, effect: Effect::New, detail: None };
    let steps = app.graph.stateful_steps().iter().map(|step| new(step.name())).collect();
    EditEffects { restart: Some("it is the server's first app".into()), steps, ..EditEffects::default() }
}
