//! Sets the sources going, and ends when they have nothing more to give.

use std::cmp::Reverse;
use std::time::Duration;

use actix::Addr;
use futures_util::future::{join_all, try_join_all};
use millrace_connectors::api::InputFile;
use millrace_connectors::fault::Fault;

use super::dispatcher::Dispatcher;
use super::ingestion::{Ingest, Ingestion};
use super::sequencer::actor::{Finish, Replay, SequencerActor, Tick};
use super::sequencer::expiry;
use super::shared::Shared;
use crate::audit::Selection;

/// How often steps are asked whether time alone has made anything due; more often where one goes by arrival.
const TICK: Duration = Duration::from_millis(250);

const CLOCK_TICK: Duration = Duration::from_millis(20);

const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// What the options mean for one app.
#[derive(Clone)]
pub(crate) enum Mode {
    Serve,
    /// With the steps to flush.
    Once {
        work: Work,
        flush: Vec<String>,
    },
}

#[derive(Clone)]
pub(crate) enum Work {
    WhatIsThere,
    Files(Vec<InputFile>),
    Replay(Selection),
}

/// Where the server ends, this waits for what the sockets have brought to commit. What cannot is parked later.
pub(super) async fn drain(shared: &Shared) {
    if shared.control.is_shutting_down() && shared.may_take_input() {
        let listeners = shared.resources.listeners();
        let emptied = async {
            // Aside, since a reader may share its thread with a sink that is stalled, and other apps have this one.
            let buffers = tokio::task::spawn_blocking(move || listeners.close()).await.unwrap_or_default();
            join_all(buffers.iter().map(|buffer| buffer.emptied())).await
        };
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, emptied).await;
    }
}

/// Ends when all input has been handed to the sequencer, with what is to follow it.
pub(super) async fn take_input(
    dispatcher: &Dispatcher,
    sources: &[Addr<Ingestion>],
    sequencer: &Addr<SequencerActor>,
    mode: Mode,
) -> Result<Finish, Fault> {
    let Mode::Once { work, flush } = mode else {
        // Until a source has looked, one with a lower priority must assume that it has files.
        (0..sources.len()).for_each(|source| dispatcher.set_waiting(source, true));
        sources.iter().for_each(|source| source.do_send(Ingest::Always));
        return tokio::select! {
            ended = keep_time(&dispatcher.shared, sequencer) => ended,
            fault = expiry::watch(&dispatcher.shared, sequencer) => Err(fault),
        };
    };
    let is_caught_up = matches!(work, Work::WhatIsThere);
    match work {
        Work::WhatIsThere => {
            // One source after the other, so that the same files always give the same units.
            let mut sources = Vec::from_iter(sources.iter().zip(&dispatcher.shared.app.sources));
            sources.sort_by_key(|(_, source)| Reverse(source.capabilities().priority));
            let take = async |(ingestion, _): (&Addr<Ingestion>, _)| ingestion.send(Ingest::WhatIsThere).await?;
            // But for imports: one ends only with its exporter, which may be waiting for room in another.
            let (imports, others): (Vec<_>, Vec<_>) =
                sources.into_iter().partition(|(_, source)| source.config.imported_stream().is_some());
            for source in others {
                take(source).await?;
            }
            try_join_all(imports.into_iter().map(take)).await?;
        }
        Work::Files(files) => {
            for alike in files.chunk_by(|one, next| one.source == next.source) {
                sources[alike[0].source].send(Ingest::Only(alike.to_vec())).await??;
            }
        }
        Work::Replay(selection) => _ = sequencer.send(Replay(selection)).await??,
    }
    Ok(Finish { flush, is_caught_up })
}

/// Ends only with a fault.
async fn keep_time(
    Shared { app, read_progress, .. }: &Shared,
    sequencer: &Addr<SequencerActor>,
) -> Result<Finish, Fault> {
    let steps = app.graph.stateful_steps();
    if steps.is_empty() && app.sinks.iter().all(|sink| sink.gather.is_none()) && app.exports().next().is_none() {
        return std::future::pending().await;
    }
    let period = if steps.iter().any(|step| step.reads_the_clock()) { CLOCK_TICK } else { TICK };
    loop {
        tokio::time::sleep(period).await;
        read_progress.behind(async || sequencer.send(Tick).await).await??;
    }
}
