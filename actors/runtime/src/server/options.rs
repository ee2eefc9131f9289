//! How a server is to run.

use std::sync::Arc;

use millrace_checkpoint::AppStore;
use millrace_config::suggestion;
use millrace_connectors::api::{InputFile, Once, Resources};

use crate::audit::{AmendRequest, Query, Selection, retry_failed};
use crate::engine::{AmendAnswer, Mode, Script, Work, finish_committed};
use crate::errors::StartError;
use crate::observe::Sampling;
use crate::plan::AppPlan;

/// A step is named `STEP`, or `APP.STEP` if there are several apps.
#[derive(Clone, Default)]
pub struct Options {
    /// Do the task, and end.
    pub once: bool,
    pub task: Task,
    /// The steps and sinks that emit all that they hold after the task. An empty name stands for all.
    pub flush: Vec<String>,
    /// The steps whose state to forget.
    pub reset: Vec<String>,
    pub sampling: Sampling,
}

#[derive(Clone, Debug, Default)]
pub enum Task {
    /// Take the input that is there.
    #[default]
    Input,
    /// Replay these rejects.
    Replay(Query),
    /// Edit or write off these rejects.
    Amend(Query, AmendRequest, AmendAnswer),
    /// Try these failed files again.
    Retry(Query),
    Files(Vec<InputFile>),
    Rerun(Arc<Script>),
    /// Commit the correction that has been prepared for this unit.
    Correct(u64),
}

impl Options {
    pub fn check(&self, apps: &[AppPlan]) -> Result<(), StartError> {
        for name in self.flush.iter().chain(&self.reset).filter(|name| !name.is_empty()) {
            let named = name.split_once('.').map(|(app, _)| app);
            if !named.map_or(apps.len() == 1, |named| apps.iter().any(|app| app.name == named)) {
                let help = suggestion(named.unwrap_or(""), apps.iter().map(AppPlan::name));
                return Err(StartError::Unfit(format!("write the step `{name}` as APP.STEP; for APP, {help}")));
            }
        }
        for source in apps.iter().flat_map(|app| &app.sources).filter(|_| self.once && matches!(self.task, Task::Input))
        {
            match source.capabilities().once {
                Once::ReadsWhatIsThere => {}
                Once::StaysClosed => tracing::warn!("with --once, the source `{}` is not opened", source.name),
                Once::NeverEnds(why) => {
                    return Err(StartError::Unfit(format!(
                        "--once would never end, since the source `{}` {why}",
                        source.name
                    )));
                }
            }
        }
        apps.iter().try_for_each(|app| self.flushes(app).map(drop))
    }

    pub fn resets(&self, app: &AppPlan) -> Vec<String> {
        steps_of(app, &self.reset).map(str::to_owned).collect()
    }

    /// For a retry, it also puts the failed files back.
    pub(super) fn mode(&self, app: &AppPlan, store: &AppStore, connectors: &Resources) -> Result<Mode, StartError> {
        let work = match &self.task {
            _ if !self.once => return Ok(Mode::Serve),
            Task::Input => Work::WhatIsThere,
            Task::Rerun(script) => Work::Rerun(script.clone()),
            Task::Correct(unit) => Work::Correct(*unit),
            Task::Files(files) => Work::Files(files.clone()),
            Task::Replay(query) => Work::Replay(Box::new(Selection::parse(query, Selection::OF_REJECTS, app)?)),
            Task::Amend(query, request, answer) => Work::Amend(Box::new(request.check(query, app)?), answer.clone()),
            Task::Retry(query) => {
                // Otherwise recovery would move a file that has just been put back into `failed/` again.
                finish_committed(app, store, connectors)?;
                let retried = retry_failed(app, store, connectors, Selection::parse(query, Selection::OF_FILES, app)?)?;
                retried
                    .blocked
                    .iter()
                    .for_each(|file| tracing::warn!("{file:?} stays, since a file of its name is waiting"));
                retried
                    .objects
                    .iter()
                    .for_each(|name| tracing::warn!("{name:?} will be fetched again by the next `run`"));
                Work::Files(retried.files)
            }
        };
        Ok(Mode::Once { work, flush: self.flushes(app)? })
    }

    fn flushes(&self, app: &AppPlan) -> Result<Vec<String>, StartError> {
        flush_targets(app, &Vec::from_iter(steps_of(app, &self.flush)))
            .map_err(|why| StartError::Unfit(format!("--flush: {why}")))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the app `{app}` has no step `{name}` that holds rows back, and no sink of that name that gathers; {help}")]
pub(super) struct UnknownFlushTarget {
    app: String,
    name: String,
    help: String,
}

/// The steps and sinks that these names stand for. An empty one stands for all.
pub(super) fn flush_targets(app: &AppPlan, wanted: &[&str]) -> Result<Vec<String>, UnknownFlushTarget> {
    let steps = app.graph.stateful_steps().iter().filter(|step| step.can_flush());
    let sinks = app.sinks.iter().filter(|sink| sink.gather.is_some()).map(|sink| sink.name.as_str());
    let flush_targets = steps.map(|step| step.name()).chain(sinks);
    if let Some(name) =
        wanted.iter().find(|name| !name.is_empty() && flush_targets.clone().all(|known| known != **name))
    {
        let help = suggestion(name, flush_targets);
        return Err(UnknownFlushTarget { app: app.name.clone(), name: (*name).to_owned(), help });
    }
    Ok(flush_targets.filter(|step| wanted.contains(step) || wanted.contains(&"")).map(str::to_owned).collect())
}

fn steps_of<'a>(app: &'a AppPlan, names: &'a [String]) -> impl Iterator<Item = &'a str> {
    names.iter().filter_map(|name| match name.split_once('.') {
        Some((owner, step)) => (owner == app.name).then_some(step),
        None => Some(name),
    })
}
