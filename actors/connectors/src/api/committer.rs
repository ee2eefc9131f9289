//! The committer of a sink, which publishes staged files after their unit has committed.

use millrace_checkpoint::AppStore;

use super::{AppView, Resources, SinkSpec, Staged};
use crate::fault::DynError;
use crate::net::describe;

#[derive(Clone, Copy, PartialEq)]
pub enum Attempt {
    First,
    /// After a start or a failure. The destination may have any part of the files already.
    Repeated,
}

/// The sink and the app whose output is published.
#[derive(Clone, Copy)]
pub struct SinkContext<'a> {
    /// The identity of the app's state. Together with the sink's name and a unit's number, it identifies a staged file
    /// uniquely.
    pub state: &'a str,
    pub sink: &'a SinkSpec,
    pub app: &'a dyn AppView,
    pub store: &'a AppStore,
    pub resources: &'a Resources,
    pub attempt: Attempt,
    /// The sink has published all units up to this one. Later units may commit to the store at any time.
    pub published_until: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    /// The destination is down or cannot be reached. The app goes on, until the sink's `max_lag` is used up.
    #[error("{}", describe(&**.0))]
    Outage(DynError),
    /// Somebody has to change something, such as a password or a table. The app pauses at once, so that no more rows
    /// are staged in a form that the destination does not take.
    #[error("{}", describe(&**.0))]
    Refused(DynError),
}

impl PublishError {
    pub fn new(is_outage: bool, error: DynError) -> Self {
        if is_outage { Self::Outage(error) } else { Self::Refused(error) }
    }
}

/// The second phase of a commit, for one sink.
pub trait Committer: Send {
    /// Returns once the destination has all of the files, which are in the order of their units. After a failure or a
    /// crash it is called with the same files again. It must then skip the rows that the destination already has, as
    /// far as it can find that out.
    ///
    /// Before the app reads input, it is called even without files, so that it can connect and check the destination.
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError>;

    /// Sends encoded rows that have not committed. Only a [`Payload::Stream`] or [`Payload::Datagrams`] needs it.
    fn send_now(&mut self, _: &SinkSpec, _rows: &[u8]) -> Result<(), DynError> {
        Err("this destination takes only rows that have committed".into())
    }
}
