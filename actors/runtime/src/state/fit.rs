//! Decides which stored state each of an app's steps takes over, and refuses an app that would lose any.

use millrace_checkpoint::{AppStore, Declaration, Shape};
use millrace_config::{conceal, suggestion};
use millrace_connectors::api::StateMismatch;
use millrace_operators::StatefulStep;

use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::spool;

/// `resets` names the steps whose state the operator wants to forget, by their old or new names.
pub(super) fn declarations(app: &AppPlan, store: &AppStore, resets: &[String]) -> Result<Vec<Declaration>, StartError> {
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
    let mut mismatches = Vec::new();
    for (&name, &shape) in &stored {
        // After the rename, `was` may stay in the file, and another step may take the old name.
        let renamed = steps.iter().position(|step| step.was() == Some(name) && !stored.contains_key(step.name()));
        let inheritor =
            renamed.or(steps.iter().position(|step| step.name() == name)).map(|inheritor| &mut declarations[inheritor]);
        match inheritor {
            _ if is_reset(name) || inheritor.as_ref().is_some_and(|inheritor| is_reset(&inheritor.step)) => {
                tracing::warn!("--reset-state: forgetting the state of `{name}` in the app `{}`", app.name);
            }
            Some(inheritor) if inheritor.shape.continues(shape) => inheritor.inherits = Some(name.to_owned()),
            _ if StatefulStep::has_state(name, store)? => {
                mismatches.push(describe(app, name, shape, inheritor.as_deref()))
            }
            _ => {}
        }
    }
    for source in &app.sources {
        mismatches.extend(
            source
                .config
                .check_state(store)?
                .map(|StateMismatch { message, help }| format!("  {message}\n    help: {help}")),
        );
    }
    mismatches.extend(spool::mismatches(app, store)?);
    if mismatches.is_empty() {
        return Ok(declarations);
    }
    Err(StartError::Unfit(format!("the app `{}` does not fit its state\n{}", app.name, mismatches.join("\n"))))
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
