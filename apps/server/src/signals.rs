//! SIGTERM and SIGINT end a server, and SIGHUP reloads its apps.

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::failure::Failure;

pub(crate) struct Signals {
    stopped: oneshot::Receiver<()>,
    hang_up: Signal,
}

/// Tells of the first SIGTERM or SIGINT. It has its own thread, so that the second works whatever else is busy.
fn watch_for_the_end() -> std::io::Result<oneshot::Receiver<()>> {
    let (runtime, (stop, stopped)) =
        (tokio::runtime::Builder::new_current_thread().enable_io().build()?, oneshot::channel());
    let listen = |kind| {
        let _within = runtime.enter();
        signal(kind)
    };
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let watch = async move {
        let mut next_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next_signal().await;
        tracing::warn!("finishing what is in hand and leaving the rest; a second signal ends the server at once");
        let _ = stop.send(());
        next_signal().await;
        // As safe as kill -9, and an actor that hangs would block an orderly way out.
        std::process::exit(1);
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(watch)).map(|_| stopped)
}

impl Signals {
    /// From here on a signal waits for the server, rather than killing it.
    pub(crate) fn listen() -> Result<Self, Failure> {
        let listen =
            || Ok::<_, std::io::Error>(Self { stopped: watch_for_the_end()?, hang_up: signal(SignalKind::hangup())? });
        listen().map_err(Failure::cannot("listen for signals"))
    }

    /// Acts on them until the server has ended. `reload` must not wait, since an app that hangs never answers.
    pub(crate) async fn attend<T>(
        self,
        running: impl Future<Output = T>,
        shut_down: impl FnOnce(),
        reload: impl Fn(),
    ) -> T {
        let Self { stopped, mut hang_up } = self;
        let ending = async {
            let _ = stopped.await;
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
