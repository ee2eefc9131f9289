//! `run` and `check`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use millrace_config::conceal;
use millrace_connectors::api::Probe;
use millrace_runtime::{AppPlan, Options, RunError, Server, StartError, Task, check_state, outdated_segments};
use tracing::Level;

use crate::api::Api;
use crate::cli::{Apps, CheckOptions, DEFAULT_ADDRESS, RunOptions};
use crate::failure::{Failure, say};
use crate::serving::{Phase, Serving};
use crate::signals::Signals;
use crate::{cluster, editable, logging, progress, summary, systemd};

/// Reports the mistakes of all files together.
pub(crate) fn load(Apps { files, settings, overlays }: &Apps) -> Result<Vec<AppPlan>, Failure> {
    let settings: BTreeMap<String, String> = settings.iter().cloned().collect();
    let mut apps = Vec::new();
    let mut mistakes = String::new();
    for file in files {
        AppPlan::load(file, &settings).map_or_else(|error| mistakes += &error.to_string(), |app| apps.push(app));
    }
    if mistakes.is_empty() {
        mistakes.extend(
            overlays.iter().filter_map(|file| Some(AppPlan::overlay(&mut apps, file, &settings).err()?.to_string())),
        );
    }
    if !mistakes.is_empty() {
        return Err(Failure::Mistakes(mistakes));
    }
    unless_in_conflict(apps, &settings)
}

pub(crate) fn unless_in_conflict(
    apps: Vec<AppPlan>,
    settings: &BTreeMap<String, String>,
) -> Result<Vec<AppPlan>, Failure> {
    match AppPlan::conflicts(&apps, settings) {
        conflicts if conflicts.is_empty() => Ok(apps),
        conflicts => Err(Failure::Usage(conflicts.join("\n"))),
    }
}

pub(crate) fn state_of(apps: &[AppPlan], given: Option<&PathBuf>) -> Result<PathBuf, Failure> {
    match (given, apps) {
        (Some(state), _) => Ok(state.clone()),
        (None, [only]) => Ok(only.default_state()),
        (None, _) => Err(Failure::Usage("several apps need one --state directory".into())),
    }
}

pub(crate) fn check(options: &CheckOptions) -> Result<(), Failure> {
    let apps = load(&options.apps)?;
    let state = options.state.as_ref().map(|given| state_of(&apps, given.as_ref())).transpose()?;
    options.cluster.as_deref().map(cluster::load).transpose()?;
    let mut failures = 0;
    for (app, file) in apps.iter().zip(&options.apps.files) {
        let fit = match &state {
            Some(state) if check_state(app, state)? => format!(", and fits the state in {}", state.display()),
            Some(state) => format!(", and has no state in {} yet", state.display()),
            None if options.cluster.is_some() => {
                format!(", and a cluster runs it as {}", app.in_a_cluster().map_err(StartError::from)?)
            }
            None => String::new(),
        };
        say(format_args!("{}: ok{fit}", file.display()));
        for note in state.as_ref().map_or(Ok(Vec::new()), |state| outdated_segments(app, state))? {
            say(format_args!("  but {note}"));
        }
        failures += if options.connect { report_probes(app) } else { 0 };
    }
    match failures {
        0 => Ok(()),
        _ => Err(Failure::Failed(format!("{} failed", summary::count(failures, "connection")))),
    }
}

/// Returns how many have failed.
fn report_probes(app: &AppPlan) -> u64 {
    let mut failures = 0;
    for (part, Probe { place, outcome }) in app.probe() {
        let (mark, text) = outcome.as_ref().map_or_else(|cause| ("FAILED", cause), |done| ("ok", done));
        say(format_args!("  {mark:6}  {}", conceal(&format!("{part}, {place}: {text}"))));
        failures += u64::from(outcome.is_err());
    }
    failures
}

pub(crate) fn run(options: &RunOptions) -> Result<(), Failure> {
    logging::start(options.log_format, if options.once { Level::WARN } else { Level::INFO });
    let first = options.apps.first_source();
    let is_blank = options.allow_editing && options.apps.files.len() == 1 && !first.path.exists();
    let apps = if is_blank { Vec::new() } else { load(&options.apps)? };
    let state = match is_blank {
        true => options.state.clone().unwrap_or_else(|| first.default_state()),
        false => state_of(&apps, options.state.as_ref())?,
    };
    let mode = Options {
        once: options.once,
        flush: options.flush.clone(),
        reset: options.reset_state.clone(),
        ..Options::default()
    };
    let address = options.listen.as_deref().or((!options.once).then_some(DEFAULT_ADDRESS));
    let tls = options.tls_cert.as_deref().zip(options.tls_key.as_deref());
    let api = address.map(|address| Api::new(address, tls)).transpose()?;

    match (api, &options.node.cluster) {
        (api, _) if options.once => once(apps, &state, &mode, api, options.json)?.check_files(),
        (Some(api), Some(file)) => cluster::run_node(apps, &state, &mode, api, file, &options.node),
        (Some(api), None) if options.allow_editing => editable::serve(apps, first, &state, &mode, api.for_editing()?),
        (api, _) => serve(apps, &state, &mode, api, |_, _| {}).map(drop),
    }
}

/// The result of a run with `--once`.
pub(crate) struct RunResult {
    failed_files: u64,
    pub(crate) was_interrupted: bool,
}

impl RunResult {
    fn check_files(&self) -> Result<(), Failure> {
        match self.failed_files {
            0 => Ok(()),
            failed => Err(Failure::Failed(format!("{} failed", summary::count(failed, "file")))),
        }
    }

    /// For a task that must finish, so that an interruption is a failure too.
    pub(crate) fn result(&self) -> Result<(), Failure> {
        match self.was_interrupted {
            true => Err(Failure::Failed("it was interrupted; run the same command again to finish".into())),
            false => self.check_files(),
        }
    }
}

/// Runs the task, and prints a summary.
pub(crate) fn once(
    apps: Vec<AppPlan>,
    state: &Path,
    options: &Options,
    api: Option<Api>,
    json: bool,
) -> Result<RunResult, Failure> {
    let started = Instant::now();
    let tables = Vec::from_iter(apps.iter().map(AppPlan::destinations));
    let mut before = Vec::new();
    let writes_stdout = apps.iter().any(AppPlan::writes_standard_output);
    let say = |text: &dyn Display| if writes_stdout { drop(writeln!(std::io::stderr(), "{text}")) } else { say(text) };
    let mut bar = None;
    let ended = serve(apps, state, options, api, |server, _| {
        before = server.apps();
        bar = (!writes_stdout).then(|| progress::show(server, matches!(options.task, Task::Input)));
    });
    drop(bar);
    let StoppedServer(server) = &ended?;
    let mut failed_files = 0;
    for ((after, before), tables) in server.apps().into_iter().zip(&before).zip(tables) {
        let done = after.since(before);
        failed_files += done.files.failed;
        if json {
            say(&serde_json::json!(done));
            continue;
        }
        say(&summary::of_run(&done, &tables, started.elapsed()));
        let senders = server.senders(&done.name).map_err(Failure::cannot("read the senders"))?;
        senders
            .iter()
            .filter(|sender| sender.missing_files > 0)
            .for_each(|sender| say(&format_args!("  missing  {sender}")));
    }
    Ok(RunResult { failed_files, was_interrupted: server.is_shut_down() })
}

/// A server whose apps have ended. Its state stays open for questions until this is dropped.
pub(crate) struct StoppedServer(pub(crate) Arc<Server>);

impl Drop for StoppedServer {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Runs until the apps have finished or are shut down. `opened` gets the server and the API's address first.
pub(crate) fn serve(
    apps: Vec<AppPlan>,
    state: &Path,
    options: &Options,
    api: Option<Api>,
    opened: impl FnOnce(&Arc<Server>, Option<std::net::SocketAddr>),
) -> Result<StoppedServer, Failure> {
    actix::System::new().block_on(async {
        let signals = Signals::listen()?;
        let (server, running) = Server::open(apps, state, options)?;
        let ended = StoppedServer(server.clone());
        let listening = api.map(|api| api.listen(Serving::new(Phase::Up(server.clone())), None, None)).transpose()?;
        opened(&server, listening.as_ref().map(|listening| listening.address));
        let watched = server.clone();
        systemd::report(move || watched.stalled());
        let result = until_the_end(&server, running, signals).await;
        if let Some(listening) = listening {
            listening.stop().await;
        }
        result.map(|()| ended)
    })
}

/// Runs the server's apps, and reloads or ends them on a signal.
pub(crate) async fn until_the_end(
    server: &Arc<Server>,
    running: impl Future<Output = Vec<RunError>>,
    signals: Signals,
) -> Result<(), Failure> {
    let reload = || {
        for (app, server) in server.apps().into_iter().map(|app| (app, server.clone())) {
            // Each reload logs its own result.
            actix::spawn(async move { server.reload(&app.name).await });
        }
    };
    let errors = signals.handle_during(running, || server.shut_down(), reload).await;
    if errors.is_empty() { Ok(()) } else { Err(Failure::Failed(RunError::describe_all(&errors))) }
}
