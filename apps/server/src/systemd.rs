//! Tells systemd that the server has started, and that none of its actors is stalled. Elsewhere it does nothing.

use sd_notify::NotifyState;

/// So that one late beat does not end the server.
const BEATS_PER_TIMEOUT: u32 = 4;

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// The watchdog is fed from the calling thread, which runs the supervisors. So systemd also notices if that thread
/// hangs.
pub(crate) fn report(stalled: impl Fn() -> Vec<String> + 'static) {
    notify(NotifyState::Ready);
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    actix::spawn(async move {
        loop {
            match stalled().join(", ") {
                names if names.is_empty() => notify(NotifyState::Watchdog),
                names => tracing::error!("systemd's watchdog is not fed, since these are stalled: {names}"),
            }
            tokio::time::sleep(timeout / BEATS_PER_TIMEOUT).await;
        }
    });
}
