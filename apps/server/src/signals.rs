//! SIGTERM and SIGINT end a server, and SIGHUP reloads its apps.

use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::failure::Failure;

const LISTEN: &str = "listen for signals";

/// Whether a signal has asked the process to end. It is shared, because one command may run several servers in turn.
static IS_ENDING: Mutex<Option<watch::Receiver<bool>>> = Mutex::new(None);

pub(crate) fn is_ending() -> bool {
    IS_ENDING.lock().as_ref().is_some_and(|is_ending| *is_ending.borrow())
}

/// Ends the process without the exit handlers of C libraries. They would free memory that another thread may still use,
/// such as one in an ODBC driver.
pub(crate) fn exit(status: i32) -> ! {
    signal_hook::low_level::exit(status)
}

pub(crate) struct Signals {
    stopped: watch::Receiver<bool>,
    hang_up: Signal,
}

/// SIGTERM and SIGINT. Once this exists, they no longer kill the process. An early signal is kept for [`Self::next`].
pub(crate) struct Interruptions {
    terminate: Signal,
    interrupt: Signal,
}

fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()
}

impl Interruptions {
    pub(crate) fn listen() -> Result<Self, Failure> {
        let runtime = runtime().map_err(Failure::cannot(LISTEN))?;
        let listen = || -> std::io::Result<_> {
            let _within = runtime.enter();
            Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
        };
        let listening = listen();
        // From here on any runtime delivers the signals. The caller may be inside one, where a plain drop would panic.
        runtime.shutdown_background();
        listening.map_err(Failure::cannot(LISTEN))
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! { _ = self.terminate.recv() => {}, _ = self.interrupt.recv() => {} }
    }
}

/// Reports the first signal, and exits on the second. It has its own thread, so that it works even if all others hang.
fn watch_for_shutdown(mut interruptions: Interruptions) -> std::io::Result<watch::Receiver<bool>> {
    let runtime = runtime()?;
    let (stop, stopped) = watch::channel(false);
    let watch = async move {
        interruptions.next().await;
        tracing::warn!("shutting down after the current units; a second signal ends the server at once");
        let _ = stop.send(true);
        interruptions.next().await;
        // This is as safe as kill -9. A clean shutdown would wait for an actor that hangs.
        exit(1);
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(watch)).map(|_| stopped)
}

impl Signals {
    /// From here on a signal no longer kills the process, and waits for [`Self::handle_during`].
    pub(crate) fn listen() -> Result<Self, Failure> {
        let mut is_ending = IS_ENDING.lock();
        let stopped = match is_ending.clone() {
            Some(stopped) => stopped,
            None => watch_for_shutdown(Interruptions::listen()?).map_err(Failure::cannot(LISTEN))?,
        };
        *is_ending = Some(stopped.clone());
        Ok(Self { stopped, hang_up: signal(SignalKind::hangup()).map_err(Failure::cannot(LISTEN))? })
    }

    /// Waits for `work`, or for the signal that ends the server.
    pub(crate) async fn unless_ending<T>(mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            result = work => Some(result),
            _ = self.stopped.wait_for(|is_time| *is_time) => None,
        }
    }

    /// Handles signals until `running` ends. `reload` must not block, since an app that hangs never answers.
    pub(crate) async fn handle_during<T>(
        self,
        running: impl Future<Output = T>,
        shut_down: impl FnOnce(),
        reload: impl Fn(),
    ) -> T {
        let Self { mut stopped, mut hang_up } = self;
        let ending = async {
            drop(stopped.wait_for(|is_time| *is_time).await);
            shut_down();
            std::future::pending().await
        };
        let reloads = async {
            loop {
                hang_up.recv().await;
                reload();
            }
        };
        tokio::select! {
            never = reloads => never,
            end = running => end,
            never = ending => never,
        }
    }
}
