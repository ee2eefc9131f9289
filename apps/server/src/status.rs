//! `status`, `actors`, `pause`, `resume`, `reload` and `flush`, which ask a running server.

use millrace_runtime::{ActorStatus, AppState, AppStatus, SourceStatus};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cli::{ActorsOptions, AppCommandOptions, FlushOptions, ServerOptions, StatusOptions};
use crate::client::{Client, json, typed};
use crate::failure::{Failure, say};
use crate::summary;
use crate::table::{ColumnSpec, pairs, print_with_notes, text};

impl ServerOptions {
    /// With `--json`, prints the answer as it came, including the fields that a newer server has added.
    pub(crate) fn print<T: DeserializeOwned>(&self, answer: &Value, print: impl FnOnce(&T)) -> Result<(), Failure> {
        match self.json {
            true => say(format_args!("{answer:#}")),
            false => print(&typed::<T>(answer)?),
        }
        Ok(())
    }
}

pub(crate) fn status(StatusOptions { app, server }: &StatusOptions) -> Result<(), Failure> {
    let client = Client::new(&server.url);
    match app {
        None => server.print(&client.get("/v1/apps")?, |apps: &Vec<AppStatus>| print_apps(apps)),
        Some(app) => server.print(&client.get(&format!("/v1/apps/{app}"))?, print_app),
    }
}

/// `verb` is the last part of the route.
pub(crate) fn command(verb: &str, AppCommandOptions { app, server }: &AppCommandOptions) -> Result<(), Failure> {
    let status = json(Client::new(&server.url).send("POST", &format!("/v1/apps/{app}/{verb}"), Vec::new())?)?;
    server.print(&status, |status: &AppStatus| print_apps(std::slice::from_ref(status)))
}

pub(crate) fn flush(FlushOptions { command: app, steps }: &FlushOptions) -> Result<(), Failure> {
    command(&format!("flush?{}", Vec::from_iter(steps.iter().map(|step| format!("step={step}"))).join("&")), app)
}

fn print_apps(apps: &[AppStatus]) {
    let columns: &[ColumnSpec<AppStatus>] = &[
        ("app", |row| json!(row.name)),
        ("state", |row| json!(row.state)),
        ("files", |row| json!(row.files.committed)),
        ("failed", |row| json!(row.files.failed)),
        ("read", |row| json!(row.records.read)),
        ("passed", |row| json!(row.records.passed)),
        ("filtered", |row| json!(row.records.filtered)),
        ("rejected", |row| json!(row.records.rejected)),
        ("duplicate", |row| json!(row.records.duplicate)),
    ];
    print_with_notes(columns, apps, app_notes);
}

fn app_notes(app: &AppStatus) -> Vec<(String, String)> {
    let unless_zero = |count: u64| text((count > 0).then_some(count));
    let mut notes = vec![
        ("because".into(), text(app.cause.as_ref())),
        (
            "also".into(),
            text(
                (app.paused_by_operator && app.state == AppState::Stopped)
                    .then_some("an operator has paused it, until `millrace resume`"),
            ),
        ),
        ("last failed file".into(), text(app.last_failed_file.as_ref())),
        ("not reloaded".into(), text(app.reload_error.as_ref())),
        ("records that have passed only in part".into(), unless_zero(app.partial)),
        ("held rejects given up".into(), unless_zero(app.given_up)),
    ];
    notes.extend(summary::of_steps(&app.steps).map(|(step, books)| (format!("rows of {step}"), books)));
    notes.push(("rejects that have passed in a replay".into(), unless_zero(app.replayed.passed)));
    for (sink, lag) in &app.lagging {
        let cause = lag.cause.as_deref().unwrap_or("it is catching up");
        notes.push((format!("units that wait for the sink {sink}"), format!("{}; {cause}", lag.units)));
    }
    if let Some(history) = app.history.as_ref().filter(|history| history.lag_seconds > 0 || history.cause.is_some()) {
        let cause = history.cause.as_deref().unwrap_or("an upload is running");
        notes.push(("seconds that the history is behind".into(), format!("{}; {cause}", history.lag_seconds)));
    }
    notes.extend(app.sources.iter().map(|source| (format!("files of {}", source.name), source_note(source))));
    for source in &app.sources {
        notes
            .extend(source.down.iter().map(|(host, cause)| (format!("host {host} of {}", source.name), cause.clone())));
    }
    notes
}

fn source_note(SourceStatus { backlog_files, missing_files, silent, .. }: &SourceStatus) -> String {
    let notes = [
        (*backlog_files > 0).then(|| format!("{backlog_files} waiting")),
        (*missing_files > 0).then(|| format!("{missing_files} missing")),
        (!silent.is_empty()).then(|| "some are overdue".to_owned()),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join(", ")
}

fn print_app(app: &AppStatus) {
    print_apps(std::slice::from_ref(app));
    say(format_args!("\nrows:    {}\nrejects: {}", pairs(&app.sinks), pairs(&app.rejects)));
}

pub(crate) fn actors(ActorsOptions { restart, server }: &ActorsOptions) -> Result<(), Failure> {
    let client = Client::new(&server.url);
    if let Some(actor) = restart {
        client.send("POST", &format!("/v1/actors/{actor}/restart"), Vec::new())?;
    }
    let columns: &[ColumnSpec<ActorStatus>] = &[
        ("actor", |row| json!(row.name)),
        ("state", |row| if row.waits_for.is_some() { json!("waiting") } else { json!(row.state) }),
        ("restarts", |row| json!(row.restarts)),
        ("records", |row| json!(row.records)),
        ("queue", |row| json!(row.queue)),
    ];
    let notes = |actor: &ActorStatus| {
        let stall = if actor.stalled { "it has work, but makes no progress" } else { "" };
        vec![("stalled".into(), stall.into()), ("last error".into(), text(actor.last_error.as_ref()))]
    };
    server.print(&client.get("/v1/actors")?, |actors: &Vec<ActorStatus>| print_with_notes(columns, actors, notes))
}
