//! Why an actor gives up, short of a panic. The kind says whose fault it is, and so what the supervisor does.

use std::io;
use std::path::Path;

use millrace_checkpoint::StoreError;
use millrace_config::conceal;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    /// A full disk, a directory that is gone. The app pauses and tries again.
    #[error("{}", conceal(.0))]
    Surroundings(String),
    /// The same, met in work for another actor, whose retries it counts against.
    #[error("{}", conceal(.cause))]
    OnBehalf { actor: String, cause: String },
    /// Trying again cannot help. The app stops.
    #[error("{}", conceal(.0))]
    Fatal(String),
    /// A unit that has reached the state will not commit. The app goes back to its last commit.
    #[error("going back to the last commit")]
    Rollback,
    /// Another actor has ended, and gives the reason itself.
    #[error("another actor has ended")]
    PeerGone,
}

impl Fault {
    pub(crate) fn no_thread(error: io::Error) -> Self {
        Self::Surroundings(format!("cannot start a thread: {error}"))
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => Self::Surroundings(error.to_string()),
            StoreError::Damaged(_) => {
                Self::Fatal(format!("{error}. Keep a copy of it, and `millrace restore` a backup"))
            }
            StoreError::UnknownFormat { .. } => Self::Fatal(error.to_string()),
            StoreError::Preempted => Self::Rollback,
        }
    }
}

impl From<actix::MailboxError> for Fault {
    fn from(_: actix::MailboxError) -> Self {
        Self::PeerGone
    }
}

pub(crate) trait Doing<T> {
    /// Turns an I/O error into "cannot `action` `path`: error".
    fn doing(self, action: &str, path: &Path) -> Result<T, Fault>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T, Fault> {
        self.map_err(|error| Fault::Surroundings(format!("cannot {action} {}: {error}", path.display())))
    }
}
