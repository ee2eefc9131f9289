//! Tells systemd that the server has started, and that none of its actors is stalled. Elsewhere it does nothing.

use sd_notify::NotifyState;

/// So that one late beat does not end the server.
const BEATS_PER_TIMEOUT: u32 = 4;

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("systemd cannot be told how the server is: {error}");
    }
}

/// The watchdog is fed from the calling thread, which has the supervisors, so it starves too if that one hangs.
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
