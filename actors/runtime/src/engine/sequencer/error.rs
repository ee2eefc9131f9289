//! Why a unit does not reach its commit.

use millrace_connectors::fault::Fault;

use crate::plan::SinkPlan;
use crate::spool::UnwritableRows;

#[derive(Debug, thiserror::Error)]
pub(super) enum UnitError {
    /// The unit's input is to blame, so its file must go to `failed/` with this cause.
    #[error("{0}")]
    BadInput(String),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl UnitError {
    pub(super) fn unwritable(sink: &SinkPlan, error: &UnwritableRows) -> Self {
        match sink.has_records {
            true => Self::BadInput(error.to_string()),
            // A window's rows are not the fault of the file that closes it, and would fail every later file too.
            false => Self::Fault(Fault::Retryable(error.to_string())),
        }
    }
}

/// For a unit without a file that could be failed, such as a flush. The app pauses instead.
impl From<UnitError> for Fault {
    fn from(error: UnitError) -> Self {
        match error {
            UnitError::BadInput(cause) => Self::Retryable(cause),
            UnitError::Fault(fault) => fault,
        }
    }
}
