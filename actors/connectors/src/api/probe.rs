//! What `check --connect` finds out about another system.

use crate::fault::DynError;
use crate::net::describe;

/// One attempt to reach a system with an app's options. It leaves no data behind.
pub struct Probe {
    /// The system, as messages show it.
    pub place: String,
    /// What has worked, or why something has not.
    pub outcome: Result<String, String>,
}

impl Probe {
    pub fn new(place: impl ToString, outcome: Result<impl Into<String>, DynError>) -> Self {
        Self { place: place.to_string(), outcome: outcome.map(Into::into).map_err(|error| describe(&*error)) }
    }
}
