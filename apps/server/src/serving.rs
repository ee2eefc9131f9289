//! The server that the admin API is about. An edit in the console can replace it while the API keeps listening.

use std::sync::Arc;

use millrace_runtime::{RequestError, Server};
use parking_lot::RwLock;

#[derive(Clone)]
pub(crate) enum Phase {
    /// The app file does not exist yet.
    Blank,
    Restarting,
    Up(Arc<Server>),
}

#[derive(Clone)]
pub(crate) struct Serving(Arc<RwLock<Phase>>);

impl Serving {
    pub(crate) fn new(phase: Phase) -> Self {
        Self(Arc::new(RwLock::new(phase)))
    }

    pub(crate) fn set(&self, phase: Phase) {
        *self.0.write() = phase;
    }

    pub(crate) fn is_blank(&self) -> bool {
        matches!(*self.0.read(), Phase::Blank)
    }

    pub(crate) fn server(&self) -> Result<Arc<Server>, RequestError> {
        match &*self.0.read() {
            Phase::Up(server) => Ok(server.clone()),
            Phase::Blank => {
                Err(RequestError::Unavailable("the server has no app yet; write one in its console".into()))
            }
            Phase::Restarting => Err(RequestError::Unavailable("the apps are restarting after an edit".into())),
        }
    }
}
