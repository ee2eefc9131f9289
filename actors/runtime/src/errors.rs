//! Why a server cannot start, and why it cannot do what it is asked.

use millrace_checkpoint::StoreError;
use millrace_connectors::fault::Fault;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// An app or an option does not fit the state.
    #[error("{0}")]
    Unfit(String),
    #[error("{0}")]
    Failed(String),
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
    /// A body that cannot be read, or whose key has come with another.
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
            StartError::Failed(why) => Self::Unavailable(why),
        }
    }
}
