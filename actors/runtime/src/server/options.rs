//! How a server is to run.

use millrace_checkpoint::AppStore;
use millrace_config::suggestion;

use crate::app::{Beacon, Inlet, Live, Source};
use crate::audit::{Selection, retry_failed};
use crate::files::inbox::InputFile;
use crate::outlets::Outlets;
use crate::{App, Query, Sampling, StartError, state};

/// Steps are named `STEP`, or where there are several apps `APP.STEP`.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Do the task, and end.
    pub once: bool,
    pub task: Task,
    /// The steps and sinks that give out all that they hold after that. An empty name stands for all.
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
    /// Try these failed files again.
    Retry(Query),
    Files(Vec<InputFile>),
}

/// What the options mean for one app.
#[derive(Clone)]
pub(crate) enum Mode {
    Serve,
    /// With the steps to flush.
    Once {
        work: Work,
        flush: Vec<String>,
    },
}

#[derive(Clone)]
pub(crate) enum Work {
    WhatIsThere,
    Files(Vec<InputFile>),
    Replay(Selection),
}

impl Options {
    pub(crate) fn check(&self, apps: &[App]) -> Result<(), StartError> {
        for name in self.flush.iter().chain(&self.reset).filter(|name| !name.is_empty()) {
            let named = name.split_once('.').map(|(app, _)| app);
            if !named.map_or(apps.len() == 1, |named| apps.iter().any(|app| app.name == named)) {
                let help = suggestion(named.unwrap_or(""), apps.iter().map(App::name));
                return Err(StartError::Unfit(format!("write the step `{name}` as APP.STEP; for APP, {help}")));
            }
        }
        let is_endless = |source: &&Source| matches!(source.inlet, Some(Inlet::Beacon(Beacon { count: None, .. })));
        if let (true, Task::Input, Some(source)) =
            (self.once, &self.task, apps.iter().flat_map(|app| &app.sources).find(is_endless))
        {
            return Err(StartError::Unfit(format!(
                "--once would never end, since the beacon `{}` has no `count`",
                source.name
            )));
        }
        let listens = |source: &&Source| {
            matches!(source.inlet, Some(Inlet::Http { .. } | Inlet::Live(Live::Tcp { .. } | Live::Udp(_))))
        };
        for source in apps.iter().flat_map(|app| &app.sources).filter(listens) {
            if self.once && matches!(self.task, Task::Input) {
                tracing::warn!("with --once, the source `{}` is not opened", source.name);
            }
        }
        apps.iter().try_for_each(|app| self.flushes(app).map(drop))
    }

    pub(crate) fn resets(&self, app: &App) -> Vec<String> {
        steps_of(app, &self.reset).map(str::to_owned).collect()
    }

    /// For a retry, it also puts the failed files back.
    pub(super) fn mode(&self, app: &App, store: &AppStore) -> Result<Mode, StartError> {
        let work = match &self.task {
            _ if !self.once => return Ok(Mode::Serve),
            Task::Input => Work::WhatIsThere,
            Task::Files(files) => Work::Files(files.clone()),
            Task::Replay(query) => Work::Replay(Selection::parse(query, Selection::OF_REJECTS, app)?),
            Task::Retry(query) => {
                // Or else recovery would move a file that has just been put back to `failed/` again.
                state::recover(app, store, &Outlets::default(), true)?;
                let retried = retry_failed(app, store, Selection::parse(query, Selection::OF_FILES, app)?)?;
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

    fn flushes(&self, app: &App) -> Result<Vec<String>, StartError> {
        holders(app, &Vec::from_iter(steps_of(app, &self.flush)))
            .map_err(|why| StartError::Unfit(format!("--flush: {why}")))
    }
}

/// The steps and sinks that these names stand for. An empty one stands for all.
pub(super) fn holders(app: &App, wanted: &[&str]) -> Result<Vec<String>, String> {
    let steps = app.graph.stateful_steps().iter().filter(|step| step.can_flush());
    let sinks = app.sinks.iter().filter(|sink| sink.gather.is_some()).map(|sink| sink.name.as_str());
    let holders = steps.map(|step| step.name()).chain(sinks);
    if let Some(name) = wanted.iter().find(|name| !name.is_empty() && holders.clone().all(|known| known != **name)) {
        let help = suggestion(name, holders);
        return Err(format!(
            "the app `{}` has no step `{name}` that holds rows back, and no sink of that name that gathers; {help}",
            app.name
        ));
    }
    Ok(holders.filter(|step| wanted.contains(step) || wanted.contains(&"")).map(str::to_owned).collect())
}

fn steps_of<'a>(app: &'a App, names: &'a [String]) -> impl Iterator<Item = &'a str> {
    names.iter().filter_map(|name| match name.split_once('.') {
        Some((owner, step)) => (owner == app.name).then_some(step),
        None => Some(name),
    })
}
