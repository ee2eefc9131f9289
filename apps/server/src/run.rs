//! `run` and `check`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use millrace_runtime::{App, Mode, Server};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

use crate::api::Api;
use crate::cli::{Apps, RunOptions};
use crate::failure::{Failure, say};
use crate::summary;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";

/// Reports the mistakes of all files together.
pub(crate) fn load(Apps { files, settings }: &Apps) -> Result<Vec<App>, Failure> {
    let settings: BTreeMap<String, String> = settings.iter().cloned().collect();
    let loaded = files.iter().map(|file| App::load(file, &settings).inspect_err(|error| eprint!("{error}")).ok());
    let apps: Vec<App> = loaded.flatten().collect();
    if apps.len() < files.len() {
        return Err(Failure::Usage("nothing was run or changed".into()));
    }
    match App::conflicts(&apps, &settings) {
        conflicts if conflicts.is_empty() => Ok(apps),
        conflicts => Err(Failure::Usage(conflicts.join("\n"))),
    }
}

pub(crate) fn check(apps: &Apps) -> Result<(), Failure> {
    load(apps)?;
    apps.files.iter().for_each(|file| say(format_args!("{}: ok", file.display())));
    Ok(())
}

pub(crate) fn start_logging(level: Level) {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level).init();
}

pub(crate) fn run(options: &RunOptions) -> Result<(), Failure> {
    let started = Instant::now();
    let apps = load(&options.apps)?;
    let state = match (&options.state, &apps[..]) {
        (Some(state), _) => state.clone(),
        (None, [only]) => only.default_state(),
        (None, _) => return Err(Failure::Usage("several apps need one --state directory".into())),
    };
    let mode = if options.once { Mode::Once { flush: options.flush } } else { Mode::Serve };
    let address = options.listen.as_deref().or((!options.once).then_some(DEFAULT_ADDRESS));
    let api = address.map(Api::new).transpose()?;
    start_logging(if options.once { Level::WARN } else { Level::INFO });

    let outputs: Vec<_> = apps.iter().map(|app| app.output().to_owned()).collect();
    let mut before = Vec::new();
    let server = serve(apps, &state, mode, api, |server, _| before = server.apps())?;
    if !options.once {
        return Ok(());
    }
    let mut failed_files = 0;
    for ((after, before), output) in server.apps().into_iter().zip(&before).zip(outputs) {
        let done = after.since(before);
        say(summary::of_run(&done, &output, started.elapsed()));
        failed_files += done.files.failed;
    }
    if failed_files > 0 {
        Err(Failure::Failed(format!("{} went to failed/", summary::count(failed_files, "file"))))
    } else {
        Ok(())
    }
}

/// Runs until the apps have finished or are shut down. `opened` gets the server and the API's address first.
pub(crate) fn serve(
    apps: Vec<App>,
    state: &Path,
    mode: Mode,
    api: Option<Api>,
    opened: impl FnOnce(&Arc<Server>, Option<std::net::SocketAddr>),
) -> Result<Arc<Server>, Failure> {
    actix::System::new().block_on(async {
        // From here on a signal waits for the server, rather than killing it.
        let mut terminate = signal(SignalKind::terminate()).map_err(Failure::cannot("listen for signals"))?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::cannot("listen for signals"))?;
        let (server, running) = Server::open(apps, state, mode)?;
        let listening = api.map(|api| api.listen(server.clone())).transpose()?;
        opened(&server, listening.as_ref().map(|listening| listening.address));

        let mut next_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        let signals = async {
            next_signal().await;
            tracing::info!("finishing what is in hand; a second signal ends the server at once");
            server.shut_down();
            next_signal().await;
            // As safe as kill -9, and an actor that hangs would block an orderly way out.
            std::process::exit(1);
        };
        let errors: Vec<String> = tokio::select! {
            errors = running => errors,
            never = signals => never,
        };
        if let Some(listening) = listening {
            listening.stop().await;
        }
        if errors.is_empty() { Ok(server) } else { Err(Failure::Failed(errors.join("\n"))) }
    })
}
