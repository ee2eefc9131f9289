//! A running app's ledger, rejects and senders.

use serde_json::{Value, json};

use super::control::aside;
use super::{RequestError, Server};
use crate::audit::{self, Retried, Selection};
use crate::fault::Fault;
use crate::{Query, Question, Replayed, SenderStatus};

fn cut_short(fault: Fault) -> RequestError {
    let cause = if fault == Fault::PeerGone {
        "the app has restarted or stopped, and the log says why".into()
    } else {
        fault.to_string()
    };
    RequestError::Unavailable(format!("{cause}. It may be done in part, and it is safe to ask again"))
}

impl Server {
    /// May block.
    pub fn ask(&self, app: &str, question: Question, query: &Query) -> Result<Value, RequestError> {
        self.find(app)?.standing.with_store(|app, store| Ok(question.answer(app, store, query)))?
    }

    /// May block.
    pub fn senders(&self, app: &str) -> Result<Vec<SenderStatus>, RequestError> {
        Ok(self.find(app)?.standing.with_store(audit::senders_of)?)
    }

    /// Its gaps go with it, and its next file starts the count anew. Returns whether there was such a sender.
    pub async fn forget_sender(&self, app: &str, source: &str, sender: &str) -> Result<bool, RequestError> {
        self.find(app)?.standing.forget_sender((source.to_owned(), sender.to_owned())).await.map_err(cut_short)
    }

    /// Answers once what came of the rejects has committed.
    pub async fn replay(&self, app: &str, query: &Query) -> Result<Replayed, RequestError> {
        let hosted = self.find(app)?;
        let selection = Selection::parse(query, Selection::OF_REJECTS, &hosted.standing.app())?;
        match self.status(hosted).cause {
            Some(cause) => Err(RequestError::NotRunning(cause)),
            None => hosted.standing.replay(selection).await.map_err(cut_short),
        }
    }

    /// Answers once the failed files are input again.
    pub async fn retry(&self, app: &str, query: &Query) -> Result<Value, RequestError> {
        let standing = self.find(app)?.standing.clone();
        let selection = Selection::parse(query, Selection::OF_FILES, &standing.app())?;
        let retry = move || {
            let _between_commits = standing.committing.lock();
            standing.with_store(|app, store| audit::retry_failed(app, store, selection))
        };
        let Retried { files, objects, blocked } = aside(retry).await?.map_err(cut_short)?;
        let files =
            Vec::from_iter(files.iter().map(|file| &file.name).chain(&objects).map(|name| name.to_string_lossy()));
        Ok(json!({ "files": files, "blocked": Vec::from_iter(blocked.iter().map(|path| path.to_string_lossy())) }))
    }
}
