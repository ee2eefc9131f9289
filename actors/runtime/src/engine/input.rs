//! Starts the sources, and runs the timers that let windows close without input.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures_util::future::{join_all, try_join_all};
use millrace_connectors::api::InputFile;
use millrace_connectors::fault::Fault;

use tokio::sync::oneshot;

use super::dispatcher::Dispatcher;
use super::ingestion::{Ingest, Ingestion};
use super::returned;
use super::script::{self, Script};
use super::sequencer::actor::{Amend, Correct, Finish, Replay, SequencerActor, Tick};
use super::sequencer::amending::AmendAnswer;
use super::sequencer::expiry;
use super::shared::Shared;
use crate::audit::{Amendment, Selection};

/// How often the steps are asked whether anything is due by time alone. `CLOCK_TICK` is for steps that go by the clock.
const TICK: Duration = Duration::from_millis(250);

const CLOCK_TICK: Duration = Duration::from_millis(20);

const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether an app keeps running, or does one piece of work and ends.
#[derive(Clone)]
pub(crate) enum Mode {
    Serve,
    /// `flush` names the steps and sinks that then emit all that they hold.
    Once {
        work: Work,
        flush: Vec<String>,
    },
}

#[derive(Clone)]
pub(crate) enum Work {
    WhatIsThere,
    Files(Vec<InputFile>),
    Replay(Box<Selection>),
    Rerun(Arc<Script>),
    /// Commit the correction that has been prepared for this unit.
    Correct(u64),
    Amend(Box<Amendment>, AmendAnswer),
}

/// At a shutdown, waits for the records that sockets have received to commit. Any that do not are stored afterwards.
pub(super) async fn drain(shared: &Shared) {
    if shared.control.is_shutting_down() && shared.may_take_input() {
        let listeners = shared.resources.listeners();
        let emptied = async {
            // Closing can block, because a listener may share its thread with a stalled sink. Other apps need this
            // thread.
            let buffers = tokio::task::spawn_blocking(move || listeners.close()).await.unwrap_or_default();
            join_all(buffers.iter().map(|buffer| buffer.emptied())).await
        };
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, emptied).await;
    }
}

/// Ends when all input has been dispatched. Returns the sequencer's last message.
pub(super) async fn take_input(
    dispatcher: &Dispatcher,
    sources: &[Addr<Ingestion>],
    sequencer: &Addr<SequencerActor>,
    mode: Mode,
) -> Result<Finish, Fault> {
    if matches!(mode, Mode::Serve | Mode::Once { work: Work::WhatIsThere, .. }) {
        returned::read(dispatcher, sources).await?;
    }
    let Mode::Once { work, flush } = mode else {
        // Until a source has looked for input, the sources with a lower priority must assume that it has some.
        (0..sources.len()).for_each(|source| dispatcher.set_waiting(source, true));
        sources.iter().for_each(|source| source.do_send(Ingest::Always));
        return tokio::select! {
            ended = send_ticks(&dispatcher.shared, sequencer) => ended,
            fault = expiry::watch(&dispatcher.shared, sequencer) => Err(fault),
        };
    };
    let ends_rerun = matches!(work, Work::Rerun(_));
    let is_caught_up = matches!(work, Work::WhatIsThere);
    match work {
        Work::WhatIsThere => {
            // One source after the other, so that the same files always give the same units.
            let mut sources = Vec::from_iter(sources.iter().zip(&dispatcher.shared.app.sources));
            sources.sort_by_key(|(_, source)| Reverse(source.capabilities().priority));
            let take = async |(ingestion, _): (&Addr<Ingestion>, _)| ingestion.send(Ingest::WhatIsThere).await?;
            // Imports run together: one ends only when its exporter does, and that may be waiting for room in another
            // import.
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
        Work::Rerun(script) => script::play(dispatcher, sequencer, &script).await?,
        Work::Correct(unit) => {
            let (answer, answered) = oneshot::channel();
            sequencer.send(Correct { unit, answer }).await??;
            answered.await.map_err(|_| Fault::PeerGone)?.map_err(|refusal| Fault::Fatal(refusal.to_string()))?;
        }
        // A generation that follows a failure must not do it a second time.
        Work::Amend(_, answer) if answer.0.lock().is_some() => {}
        Work::Amend(amendment, answer) => {
            let amended = sequencer.send(Amend(*amendment)).await??;
            *answer.0.lock() = Some(amended);
        }
        Work::Replay(selection) => _ = sequencer.send(Replay(*selection)).await??,
    }
    Ok(Finish { flush, is_caught_up, ends_rerun })
}

/// Sends the sequencer a tick at a fixed period. It ends only with a fault.
async fn send_ticks(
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
        read_progress.advance_after(async || sequencer.send(Tick).await).await??;
    }
}
