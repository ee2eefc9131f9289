//! Cuts a stream of records into units, by size and by time.
//!
//! A unit is usually handed in when it has ended. Where a sink sends at once, it is handed in with its first record,
//! and the rest follows it through the steps. No other unit can pass it, so it ends early when one waits.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::Change;
use millrace_formats::Framed;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::Tapping;
use crate::fault::Fault;
use crate::files::identity::Stat;
use crate::files::inbox::InputFile;
use crate::notes::{self, Position};
use crate::pipeline::Shared;
use crate::pipeline::unit::{Content, Flowing, Parcel, Receipt};

/// What an open unit may last although another waits. Less would fill the ledger where two streams take turns.
const SHORTEST_TURN: Duration = Duration::from_millis(10);

/// What a unit's end means to its source.
pub(super) struct Closure {
    /// They commit with the unit.
    pub(super) notes: Vec<Change>,
    pub(super) committed: Box<dyn FnOnce() + Send>,
}

pub(super) trait Tap {
    /// The next records, or `None` at the end. Unless it [`Self::is_full`] after each call, dropping the future must
    /// lose nothing.
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault>;

    /// Whether the unit must end, whatever its size and age.
    fn is_full(&self) -> bool;

    /// Ends the unit that has all that `next` has given since the last.
    fn close(&mut self) -> Closure;
}

/// Ends when the tap does, or the app winds down. With `drains`, the end of the server does not stop it.
pub(super) async fn cut(tap: &mut impl Tap, tapping: Tapping<'_>, drains: bool) -> Result<(), Fault> {
    let Shared { app, store, standing, .. } = tapping.shared();
    let plan = tapping.plan();
    let Tapping { dispatcher, source, .. } = tapping;
    let key = notes::position(Position::Records, &plan.name);
    let mut records = store.note(&key)?.unwrap_or(0u64);
    let is_open = app.sinks.iter().any(|sink| sink.is_immediate);
    let stopped = async || {
        let _ = dispatcher.wind_down.clone().wait_for(|is_time| *is_time).await;
        if drains && standing.is_ending() {
            std::future::pending().await
        }
    };
    loop {
        let mut parts = tokio::select! {
            biased;
            () = stopped() => None,
            parts = tap.next() => parts?,
        };
        if parts.is_none() {
            return Ok(());
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        let (notes, mut noted) = oneshot::channel();
        let (listener, mut listening) = oneshot::channel::<Box<dyn FnOnce() + Send>>();
        let receipt = Receipt::noting(move |_| noted.try_recv().map_err(|_| Fault::PeerGone))
            .then(move |_| listening.try_recv().into_iter().for_each(|committed| committed()));
        let name = format!("{}_{}", plan.name, records + 1).into();
        let content = Content::Flow { records_before: records, parts: Arc::new(receiver.into()) };
        let mut parcel =
            Some(Parcel::new(InputFile::stand_in(source, String::new(), name, Stat::default()), content, receipt));
        let hand_in = async |parcel| dispatcher.dispatch(parcel, dispatcher.turn(source).await).await;
        let ticket = if let Some(parcel) = parcel.take_if(|_| is_open) { hand_in(parcel).await } else { u64::MAX };

        let began = Instant::now();
        let mut bytes = 0;
        let mut is_due = pin!(async {
            let contended = async {
                dispatcher.contended(ticket).await;
                sleep_until(began + SHORTEST_TURN).await;
            };
            tokio::select! { () = sleep_until(began + plan.cutting.age) => {}, () = contended => {}, () = stopped() => {} }
        });
        while let Some(taken) = parts.take() {
            for part in taken {
                records += part.ends.len() as u64;
                bytes += part.bytes.len();
                // Without a chain to hear of it, the generation is ending.
                let _ = sender.send(Flowing::Part(part));
            }
            if bytes < plan.cutting.bytes && !tap.is_full() {
                parts = tokio::select! {
                    biased;
                    () = &mut is_due => None,
                    parts = tap.next() => parts?,
                };
            }
        }
        let mut closure = tap.close();
        closure.notes.push(notes::put(key.clone(), &records));
        let _ = (notes.send(closure.notes), listener.send(closure.committed), sender.send(Flowing::End));
        if let Some(parcel) = parcel {
            hand_in(parcel).await;
        }
    }
}
