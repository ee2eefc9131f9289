//! Decides which stored state each of an app's steps takes over, and refuses an app that would lose any.

use millrace_checkpoint::{AppStore, Declaration, Shape};
use millrace_config::{conceal, suggestion};
use millrace_connectors::api::StateMismatch;
use millrace_operators::StatefulStep;
use schemars::JsonSchema;
use serde::Serialize;

use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::spool;

/// What becomes of a stateful step when an edited app takes the state over.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StepEffect {
    /// The step's name in the edited app, if it is there.
    pub step: String,
    /// Its earlier name, if it is renamed.
    pub was: Option<String>,
    pub effect: Effect,
    /// For `lost`: what has changed, and the ways out.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Kept,
    /// It keeps its state, and has new values.
    Extended,
    /// It starts empty.
    New,
    /// It is removed, and holds nothing.
    Removed,
    /// Its state does not fit the edited app, and can only be forgotten.
    Lost,
}

pub(crate) struct Fit {
    declarations: Vec<Declaration>,
    pub(crate) steps: Vec<StepEffect>,
    /// Why the app's sources and sinks do not fit.
    pub(crate) mismatches: Vec<String>,
}

/// `resets` names the steps whose state the operator wants to forget, by their old or new names.
pub(super) fn declarations(app: &AppPlan, store: &AppStore, resets: &[String]) -> Result<Vec<Declaration>, StartError> {
    let Fit { declarations, steps, mismatches } = fit(app, store, resets)?;
    let mismatches = Vec::from_iter(steps.into_iter().filter_map(|step| step.detail).chain(mismatches));
    if mismatches.is_empty() {
        return Ok(declarations);
    }
    Err(StartError::Unfit(format!("the app `{}` does not fit its state\n{}", app.name, mismatches.join("\n"))))
}

pub(crate) fn fit(app: &AppPlan, store: &AppStore, resets: &[String]) -> Result<Fit, StartError> {
    let stored = store.shapes();
    let steps = app.graph.stateful_steps();
    let is_declared = |name: &str| steps.iter().any(|step| step.name() == name);
    if let Some(unknown) = resets.iter().find(|name| !stored.contains_key(name.as_str()) && !is_declared(name)) {
        let name = &app.name;
        let help = suggestion(unknown, stored.keys().copied());
        return Err(StartError::Unfit(format!("--reset-state: the app `{name}` has no step `{unknown}`; {help}")));
    }
    let is_reset = |name: &str| resets.iter().any(|reset| reset == name);
    let new = |step: &std::sync::Arc<StatefulStep>| Declaration {
        step: step.name().to_owned(),
        shape: step.shape().clone(),
        inherits: None,
    };
    let mut declarations = Vec::from_iter(steps.iter().map(new));
    let mut effects = Vec::new();
    for (&name, &shape) in &stored {
        // After the rename, `was` may stay in the file, and another step may take the old name.
        let renamed = steps.iter().position(|step| step.was() == Some(name) && !stored.contains_key(step.name()));
        let inheritor =
            renamed.or(steps.iter().position(|step| step.name() == name)).map(|inheritor| &mut declarations[inheritor]);
        let step = inheritor.as_ref().map_or(name, |inheritor| &inheritor.step).to_owned();
        let (effect, detail) = match inheritor {
            _ if is_reset(name) || is_reset(&step) => {
                tracing::warn!("--reset-state: forgetting the state of `{name}` in the app `{}`", app.name);
                continue;
            }
            Some(inheritor) if inheritor.shape.continues(shape) => {
                inheritor.inherits = Some(name.to_owned());
                let has_more = inheritor.shape.values.len() > shape.values.len();
                (if has_more { Effect::Extended } else { Effect::Kept }, None)
            }
            _ if StatefulStep::has_state(name, store)? => {
                (Effect::Lost, Some(describe(app, name, shape, inheritor.as_deref())))
            }
            Some(_) => continue,
            None => (Effect::Removed, None),
        };
        effects.push(StepEffect { was: (step != name).then(|| name.to_owned()), step, effect, detail });
    }
    for Declaration { step, .. } in &declarations {
        if effects.iter().all(|known| known.step != *step) {
            effects.push(StepEffect { step: step.clone(), was: None, effect: Effect::New, detail: None });
        }
    }
    let mut mismatches = Vec::new();
    for source in &app.sources {
        mismatches.extend(
            source
                .config
                .check_state(store)?
                .map(|StateMismatch { message, help }| format!("  {message}\n    help: {help}")),
        );
    }
    mismatches.extend(spool::mismatches(app, store)?);
    Ok(Fit { declarations, steps: effects, mismatches })
}

/// Masks the string literals of a shape. They may be secrets from an earlier run's environment, which this run cannot
/// recognise.
fn without_texts(shape: &Shape) -> String {
    Vec::from_iter(shape.to_string().split('\'').step_by(2)).join("'***'")
}

fn describe(app: &AppPlan, name: &str, stored: &Shape, inheritor: Option<&Declaration>) -> String {
    let (change, first_way) = match inheritor {
        None => (
            format!("no step claims the state of `{name}`\n    it was: {}", without_texts(stored)),
            format!("if the step has a new name, give it `was: {name}`"),
        ),
        Some(Declaration { step, shape, .. }) => {
            let shape = shape.to_string();
            let is = conceal(&shape);
            let was = if is == shape { stored.to_string() } else { without_texts(stored) };
            let change = format!("the step `{step}` has changed its shape\n    it was: {was}\n    it is:  {is}");
            (change, "put the step back as it was".to_owned())
        }
    };
    let way = app.flush_hint(name);
    let flush = match StatefulStep::could_flush(stored) {
        true if stored.frame.starts_with("aggregate") && stored.frame.contains(", emit total") => {
            format!("; or write its open windows out, {way}, and then, since it remembers them, reset it")
        }
        true => format!("; or write out what it holds, {way}"),
        false => String::new(),
    };
    format!(
        "  {change}\n    help: {first_way}{flush}; or forget its state, by starting once with `--reset-state {name}`"
    )
}
