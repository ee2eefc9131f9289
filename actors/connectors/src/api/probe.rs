//! What `check --connect` finds out about another system.

use std::path::Path;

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

    /// Tries a directory that is read, or also written. A missing one is fine if it is written and can be created.
    pub fn of_directory(directory: &Path, is_written: bool) -> Self {
        let attempt = || match directory.ancestors().find(|path| path.as_os_str().is_empty() || path.exists()) {
            Some(nearest) if is_written => {
                tempfile::Builder::new().prefix(".millrace-check-").tempfile_in(Path::new(".").join(nearest))?;
                Ok(if nearest == directory { "it can be written" } else { "it can be created" })
            }
            _ => directory.read_dir().map(|_| "it can be listed"),
        };
        Self::new(directory.display(), attempt().map_err(|error| error.kind().to_string().into()))
    }
}
