//! `run --allow-editing`: a server whose apps the console can replace, and that may start without any.

use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_runtime::state::Lock;
use millrace_runtime::{AppPlan, AppSource, Options, RequestError, RunError, Server, StartError};
use tokio::sync::mpsc::Receiver;

use crate::api::Api;
use crate::failure::Failure;
use crate::run::{self, StoppedServer};
use crate::serving::{Phase, Serving};
use crate::signals::{self, Signals};
use crate::studio::{Restart, Studio};
use crate::systemd;

struct Opened {
    server: StoppedServer,
    running: LocalBoxFuture<'static, Vec<RunError>>,
}

struct Host {
    /// It is kept through each restart, so that no other process can take the state in between.
    lock: Arc<Lock>,
    serving: Serving,
    restarts: Receiver<Restart>,
}

/// `first` is the app that the console writes if there are no `apps`.
pub(crate) fn serve(
    apps: Vec<AppPlan>,
    first: AppSource,
    state: &Path,
    options: &Options,
    api: Api,
) -> Result<(), Failure> {
    actix::System::new().block_on(async {
        let signals = Signals::listen()?;
        let serving = Serving::new(Phase::Blank);
        let (studio, restarts) = Studio::new(serving.clone(), first, state);
        let host = Host { lock: Arc::new(Lock::take(state)?), serving: serving.clone(), restarts };
        let opened = host.open(apps, options)?;
        let listening = api.listen(serving.clone(), None, Some(Arc::new(studio)))?;
        systemd::report(move || serving.server().map(|server| server.stalled()).unwrap_or_default());
        let ended = host.run(opened, signals).await;
        listening.stop().await;
        ended
    })
}

impl Host {
    fn open(&self, apps: Vec<AppPlan>, options: &Options) -> Result<Option<Opened>, StartError> {
        if apps.is_empty() {
            tracing::info!("there is no app yet; write one on the console's page Studio");
            self.serving.set(Phase::Blank);
            return Ok(None);
        }
        options.check(&apps)?;
        let (server, running) = Server::open_locked(apps, self.lock.clone(), options)?;
        self.serving.set(Phase::Up(server.clone()));
        Ok(Some(Opened { server: StoppedServer(server), running: running.boxed_local() }))
    }

    async fn run(mut self, mut opened: Option<Opened>, mut signals: Signals) -> Result<(), Failure> {
        loop {
            let (restart, earlier) = match opened {
                Some(opened) => self.run_apps(opened, signals).await?,
                None => (signals.unless_ending(self.restarts.recv()).await.flatten(), Vec::new()),
            };
            let Some(Restart { apps, reset, answer }) = restart.filter(|_| !signals::is_ending()) else {
                return Ok(());
            };
            signals = Signals::listen()?;
            let caution = if reset.is_empty() { "" } else { ". The steps that were to be forgotten may be empty now" };
            opened = match self.open(apps, &Options { reset, ..Options::default() }) {
                Ok(opened) => {
                    let _ = answer.send(Ok(()));
                    opened
                }
                Err(error) => {
                    let refusal = format!("the edited app cannot start, so the edit is taken back: {error}{caution}");
                    tracing::error!("{refusal}");
                    let earlier = earlier.iter().map(|app| app.duplicate()).collect::<Result<_, _>>();
                    let reopened = self.open(earlier?, &Options::default());
                    let _ = answer.send(Err(RequestError::BadEdit(refusal)));
                    reopened?
                }
            };
        }
    }

    /// Runs until the server ends or a restart is asked for. Also returns the apps as they last ran.
    async fn run_apps(
        &mut self,
        Opened { server: ended, mut running }: Opened,
        signals: Signals,
    ) -> Result<(Option<Restart>, Vec<Arc<AppPlan>>), Failure> {
        let StoppedServer(server) = &ended;
        let mut restart = None;
        let running = async {
            tokio::select! {
                errors = &mut running => errors,
                Some(asked) = self.restarts.recv() => {
                    restart = Some(asked);
                    self.serving.set(Phase::Restarting);
                    server.shut_down();
                    running.await
                }
            }
        };
        run::until_the_end(server, running, signals).await?;
        Ok((restart, server.plans()))
    }
}
