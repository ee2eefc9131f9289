//! How a server is to run.

use millrace_config::suggestion;

use crate::{App, StartError};

/// Steps are named `STEP`, or where there are several apps `APP.STEP`.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Take the input that is there, and end.
    pub once: bool,
    /// The aggregates whose open windows to close after that input. An empty name stands for all.
    pub flush: Vec<String>,
    /// The steps whose state to forget.
    pub reset: Vec<String>,
}

/// What the options mean for one app.
#[derive(Clone)]
pub(crate) enum Mode {
    Serve,
    /// With the steps to flush.
    Once {
        flush: Vec<String>,
    },
}

impl Options {
    pub(super) fn check(&self, apps: &[App]) -> Result<(), StartError> {
        for name in self.flush.iter().chain(&self.reset).filter(|name| !name.is_empty()) {
            let named = name.split_once('.').map(|(app, _)| app);
            if !named.map_or(apps.len() == 1, |named| apps.iter().any(|app| app.name == named)) {
                let help = suggestion(named.unwrap_or(""), apps.iter().map(App::name));
                return Err(StartError::Unfit(format!("write the step `{name}` as APP.STEP; for APP, {help}")));
            }
        }
        apps.iter().try_for_each(|app| self.mode(app).map(drop))
    }

    pub(super) fn resets(&self, app: &App) -> Vec<String> {
        steps_of(app, &self.reset).map(str::to_owned).collect()
    }

    pub(super) fn mode(&self, app: &App) -> Result<Mode, StartError> {
        let steps = app.graph.stateful_steps().iter().filter(|step| step.aggregate_key().is_some());
        let (aggregates, wanted) = (steps.map(|step| step.name()), Vec::from_iter(steps_of(app, &self.flush)));
        if let Some(name) =
            wanted.iter().find(|name| !name.is_empty() && aggregates.clone().all(|known| known != **name))
        {
            let help = suggestion(name, aggregates);
            return Err(StartError::Unfit(format!(
                "--flush: the app `{}` has no aggregate `{name}`; {help}",
                app.name
            )));
        }
        let flush = aggregates.filter(|step| wanted.contains(step) || wanted.contains(&"")).map(str::to_owned);
        Ok(if self.once { Mode::Once { flush: flush.collect() } } else { Mode::Serve })
    }
}

fn steps_of<'a>(app: &'a App, names: &'a [String]) -> impl Iterator<Item = &'a str> {
    names.iter().filter_map(|name| match name.split_once('.') {
        Some((owner, step)) => (owner == app.name).then_some(step),
        None => Some(name),
    })
}
