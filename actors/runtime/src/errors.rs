//! Why a server cannot start, and why it cannot do what it is asked.

use std::path::PathBuf;

use millrace_checkpoint::StoreError;
use millrace_connectors::fault::Fault;

use crate::plan::{AppError, ShardingError};
use crate::supervisor::GaveUp;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// An app or an option does not fit the state.
    #[error("{0}")]
    Unfit(String),
    #[error("another server is using the state in {}", .0.display())]
    StateInUse(PathBuf),
    /// A signal has ended a trial run early.
    #[error("it was interrupted")]
    Interrupted,
    #[error("{0}")]
    Failed(String),
}

/// Why an app has ended before its work was done.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    GaveUp(#[from] GaveUp),
    #[error("records from a socket are lost: {0}")]
    RecordsLost(Fault),
}

impl RunError {
    /// One line for each error.
    pub fn describe_all(errors: &[Self]) -> String {
        Vec::from_iter(errors.iter().map(Self::to_string)).join("\n")
    }
}

impl From<AppError> for StartError {
    fn from(error: AppError) -> Self {
        Self::Unfit(error.brief())
    }
}

impl From<ShardingError> for StartError {
    fn from(error: ShardingError) -> Self {
        Self::Unfit(error.to_string())
    }
}

/// Why an edited app cannot replace the one that runs.
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("{0} can change only when the server is restarted")]
    NeedsRestart(String),
    /// It conflicts with another app of the server.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Sharding(#[from] ShardingError),
}

impl From<EditError> for StartError {
    fn from(error: EditError) -> Self {
        Self::Unfit(error.to_string())
    }
}

impl From<Fault> for StartError {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.to_string())
    }
}

impl From<RequestError> for StartError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::BadQuery(why) => Self::Unfit(why),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<StoreError> for StartError {
    fn from(error: StoreError) -> Self {
        Fault::from(error).into()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    BadQuery(String),
    /// The edited app is wrong, or cannot take the place of the running one.
    #[error("{0}")]
    BadEdit(String),
    #[error("the app is not running: {0}")]
    NotRunning(String),
    #[error("the app is stopped; restart its actor first")]
    Stopped,
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unavailable(String),
    /// The body cannot be read, or its Idempotency-Key has been used with another body.
    #[error("{0}")]
    BadBody(String),
}

impl From<Fault> for RequestError {
    fn from(fault: Fault) -> Self {
        Self::Unavailable(fault.to_string())
    }
}

impl From<StartError> for RequestError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Unfit(why) => Self::BadEdit(why),
            StartError::StateInUse(_) | StartError::Interrupted | StartError::Failed(_) => {
                Self::Unavailable(error.to_string())
            }
        }
    }
}

/// A number with its noun, for a message: "1 row", "2 rows".
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
