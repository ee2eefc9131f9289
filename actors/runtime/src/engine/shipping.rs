//! Ships to the history what no commit waits for, and tries again after a failure.
//!
//! It has a thread of its own, because consumers remove files also while the app is paused or stopped.

use std::sync::Arc;
use std::time::Duration;

use millrace_connectors::fault::Fault;

use super::{AppResources, RunningApp};

const PERIOD: Duration = Duration::from_secs(1);

/// Goes on until the app is dropped.
pub(crate) fn start(running: &RunningApp) -> Result<(), Fault> {
    let Some(shipper) = running.resources.shipper.clone() else { return Ok(()) };
    let resources = Arc::downgrade(&running.resources);
    let tick = move || {
        loop {
            std::thread::sleep(PERIOD);
            let Some(resources) = resources.upgrade() else { return };
            // The shipper keeps the cause of a failure, for the status and the alert.
            let _ = resources.with_store(|store| shipper.tick(store.database()).map_err(Fault::from));
        }
    };
    std::thread::Builder::new().name("shipping".into()).spawn(tick).map(drop).map_err(Fault::no_thread)
}

/// Ships the rest when the app has ended. A failure loses nothing, because what is not shipped has not left the server.
pub(crate) async fn finish(resources: &Arc<AppResources>, is_once: bool) {
    let Some(shipper) = resources.shipper.clone() else { return };
    let resources = resources.clone();
    let close = move || resources.with_store(|store| shipper.close(store.database(), is_once).map_err(Fault::from));
    if let Ok(Err(fault)) = tokio::task::spawn_blocking(close).await {
        tracing::warn!("the history gets the last writes after the next start: {fault}");
    }
}
