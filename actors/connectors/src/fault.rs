//! Why an actor stops, other than by a panic. The variant decides what the supervisor does.

use std::io;
use std::path::Path;

use millrace_checkpoint::StoreError;
use millrace_config::conceal;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// For example, a disk is full or a directory is missing. The app pauses and tries again.
    #[error("{}", conceal(.0))]
    Retryable(String),
    /// It happened in work that was done for another actor. The supervisor counts it against that actor.
    #[error("{fault}")]
    OnBehalf { actor: String, fault: Box<Fault> },
    /// Trying again cannot help. The app stops.
    #[error("{}", conceal(.0))]
    Fatal(String),
    /// A unit has already changed the state, and will not commit. The app goes back to its last commit.
    #[error("going back to the last commit")]
    Rollback,
    /// Another actor has ended. That actor reports the reason.
    #[error("another actor has ended")]
    PeerGone,
}

impl Fault {
    pub fn on_behalf_of(self, actor: String) -> Self {
        Self::OnBehalf { actor, fault: Box::new(self) }
    }

    pub fn no_thread(error: io::Error) -> Self {
        Self::Retryable(format!("cannot start a thread: {error}"))
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) | StoreError::Query(_) => Self::Retryable(error.to_string()),
            StoreError::Damaged(_) => {
                Self::Fatal(format!("{error}. Keep a copy of it, and `millrace restore` its history or a backup"))
            }
            StoreError::UnknownFormat { .. } | StoreError::Superseded(_) => Self::Fatal(error.to_string()),
            StoreError::Preempted => Self::Rollback,
        }
    }
}

impl From<actix::MailboxError> for Fault {
    fn from(_: actix::MailboxError) -> Self {
        Self::PeerGone
    }
}

/// An error of a client library, or a message about another system.
pub type DynError = Box<dyn std::error::Error + Send + Sync>;

pub trait Doing<T> {
    /// Turns an I/O error into "cannot `action` `path`: error".
    fn doing(self, action: &str, path: &Path) -> Result<T, Fault>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T, Fault> {
        self.map_err(|error| Fault::Retryable(format!("cannot {action} {}: {error}", path.display())))
    }
}
