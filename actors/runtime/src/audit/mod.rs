//! What an operator or an auditor can ask of an app's state: its ledger, its held rejects and its senders.

mod held;
mod ledger;
mod retry;
mod selection;

use millrace_checkpoint::AppStore;
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::senders::{self, SenderStatus};
use crate::{App, RequestError};

pub(crate) use held::HeldRejects;
pub(crate) use ledger::{LedgerRow, schema as ledger_schema, visit as visit_ledger};
pub(crate) use retry::{Retried, retry_failed};
pub use selection::Query;
pub(crate) use selection::Selection;

/// None of them changes anything.
#[derive(Clone, Copy, Debug)]
pub enum Question {
    Files,
    Rejects,
    Senders,
}

impl Question {
    pub(crate) fn answer(self, app: &App, store: &AppStore, query: &Query) -> Result<Value, RequestError> {
        Ok(match self {
            Self::Files => json!(ledger::search(store, &Selection::parse(query, Selection::OF_LEDGER, app)?)?),
            Self::Rejects => json!(held::count(app, store, &Selection::parse(query, Selection::OF_REJECTS, app)?)?),
            Self::Senders => json!(Selection::parse(query, &[], app).map(|_| senders_of(app, store))??),
        })
    }
}

pub(crate) fn senders_of(app: &App, store: &AppStore) -> Result<Vec<SenderStatus>, Fault> {
    let senders = senders::load(store)?;
    Ok(app.sources.iter().flat_map(|source| senders::statuses(&senders, source)).map(|(status, _)| status).collect())
}
