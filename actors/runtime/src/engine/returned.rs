//! Reads the files that the restore of a backup has returned, in their original order and before any other input.

use std::collections::HashSet;
use std::time::Duration;

use actix::Addr;
use millrace_connectors::connector_state;
use millrace_connectors::fault::Fault;

use super::dispatcher::Dispatcher;
use super::ingestion::{Ingest, Ingestion};

const IN_FLIGHT_POLL: Duration = Duration::from_millis(5);

async fn all_archived(dispatcher: &Dispatcher) {
    while !dispatcher.in_flight.lock().is_empty() {
        tokio::time::sleep(IN_FLIGHT_POLL).await;
    }
}

pub(super) async fn read(dispatcher: &Dispatcher, sources: &[Addr<Ingestion>]) -> Result<(), Fault> {
    let shared = &dispatcher.shared;
    if !shared.store.has_notes(connector_state::RESTORED)? {
        return Ok(());
    }
    let app = shared.app.clone();
    let files = tokio::task::spawn_blocking(move || app.returned_files()).await.map_err(|_| Fault::PeerGone)??;
    let mut names = HashSet::new();
    for file in files {
        // A file is compared with the last one of its name, so that one must have committed.
        if !names.insert(file.name.clone()) {
            all_archived(dispatcher).await;
            names = HashSet::from([file.name.clone()]);
        }
        shared.until_input_may_be_taken().await;
        sources[file.source].send(Ingest::Only(vec![file])).await??;
    }
    if !names.is_empty() {
        all_archived(dispatcher).await;
    }
    Ok(())
}
