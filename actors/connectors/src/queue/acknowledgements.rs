//! Acknowledges messages in order, so that a repeated one is acknowledged only after the unit with its first copy has
//! committed. A lost acknowledgement only causes another repeat.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::fault::Fault;

/// How long a source that has ended waits for its last commits.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// Some messages, and the commit that they wait for.
type Group<T> = (Vec<T>, Option<oneshot::Receiver<()>>);

pub(crate) struct Acknowledgements<T> {
    /// Those of the open unit.
    open: Vec<T>,
    groups: mpsc::UnboundedSender<Group<T>>,
    waiting: Arc<AtomicUsize>,
}

pub(crate) struct Due<T> {
    groups: mpsc::UnboundedReceiver<Group<T>>,
    waiting: Arc<AtomicUsize>,
}

impl<T> Acknowledgements<T> {
    pub(crate) fn new() -> (Self, Due<T>) {
        let (sender, groups) = mpsc::unbounded_channel();
        let waiting = Arc::<AtomicUsize>::default();
        (Self { open: Vec::new(), groups: sender, waiting: waiting.clone() }, Due { groups, waiting })
    }

    /// `has_open_unit` says whether any new message has been read since the last `close`.
    pub(crate) fn add(&mut self, message: T, has_open_unit: bool) {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        if has_open_unit {
            self.open.push(message);
        } else {
            let _ = self.groups.send((vec![message], None));
        }
    }

    pub(crate) fn in_open_unit(&self) -> usize {
        self.open.len()
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Ends a unit. Call the result when that has committed.
    pub(crate) fn close(&mut self) -> impl FnOnce() + Send + use<T> {
        let (committed, heard) = oneshot::channel();
        let _ = self.groups.send((std::mem::take(&mut self.open), Some(heard)));
        move || _ = committed.send(())
    }
}

impl<T> Due<T> {
    /// `None` once the source has ended, or a unit has been abandoned.
    pub(crate) async fn next(&mut self) -> Option<Vec<T>> {
        let (messages, committed) = self.groups.recv().await?;
        if let Some(committed) = committed {
            committed.await.ok()?;
        }
        self.waiting.fetch_sub(messages.len(), Ordering::Relaxed);
        Some(messages)
    }
}

/// Runs both. `reading` must drop its [`Acknowledgements`] when it ends, so that `answering` ends too.
pub(crate) async fn acknowledging(
    reading: impl Future<Output = Result<(), Fault>>,
    answering: impl Future<Output = ()>,
) -> Result<(), Fault> {
    let (mut reading, mut answering) = (pin!(reading), pin!(answering));
    tokio::select! {
        read = &mut reading => read?,
        () = &mut answering => return reading.await,
    }
    let _ = tokio::time::timeout(LAST_WAIT, answering).await;
    Ok(())
}
