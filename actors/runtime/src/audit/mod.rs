//! What an operator or an auditor can ask of an app's state: its ledger, its held rejects and its senders.

mod amendment;
mod edits;
mod failures;
mod held;
mod ledger;
mod reconciliation;
mod retry;
mod selection;
mod trace;
mod waiting;

use std::path::Path;

use millrace_checkpoint::AppStore;
use millrace_connectors::fault::Fault;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::errors::RequestError;
use crate::plan::AppPlan;
use crate::senders::{self, SenderStatus};
use crate::trail::TraceAnswer;

pub(crate) use amendment::Amendment;
pub use amendment::{AmendRequest, EditRequest, WriteOffRequest};
pub(crate) use edits::{UnitEdits, plan_edits};
pub(crate) use failures::FailureIndex;
pub use failures::{FailedFile, FailedFiles};
pub use held::{HeldReject, RejectCount, RejectList};
pub(crate) use held::{HeldRejects, list as list_rejects};
pub(crate) use ledger::visit as visit_ledger;
pub use ledger::{LedgerCursor, LedgerPage};
pub use reconciliation::{AccountReport, Discrepancy, Reconciliation, ReportLine, Side};
pub(crate) use retry::{Retried, retry_failed};
pub use selection::Query;
pub(crate) use selection::{Selection, parse_time};
pub use waiting::{WaitingList, WaitingRow};

/// A request that only reads the state.
#[derive(Clone, Copy, Debug)]
pub enum Question {
    Files,
    /// How many rejects are held.
    Rejects,
    RejectedRecords,
    Senders,
    /// The stories of some records.
    Trace,
    Reconciliation,
}

impl Question {
    /// The query parameters that it accepts.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Files => Selection::OF_LEDGER,
            Self::Rejects => Selection::OF_REJECTS,
            Self::RejectedRecords => Selection::OF_LISTED_REJECTS,
            Self::Senders => &[],
            Self::Reconciliation => &["day", "since", "until"],
            Self::Trace => trace::PARAMETERS,
        }
    }

    pub(crate) fn answer(
        self,
        app: &AppPlan,
        store: &AppStore,
        state: &Path,
        query: &Query,
    ) -> Result<Value, RequestError> {
        let selection = || Selection::parse(query, self.parameters(), app);
        Ok(match self {
            Self::Files => json!(ledger::search(app, store, &selection()?)?),
            Self::Rejects => json!(held::count(store, &selection()?)?),
            Self::RejectedRecords => json!(held::list(app, store, &selection()?)?),
            Self::Senders => json!(selection().and(Ok(senders_of(app, store)?))?),
            Self::Reconciliation => json!(reconciliation::reconcile(app, store, &selection()?)?),
            Self::Trace => json!(trace::answer(app, store, state, query)?),
        })
    }

    /// The JSON Schema of the answer.
    pub fn schema(self, generator: &mut SchemaGenerator) -> Schema {
        match self {
            Self::Files => generator.subschema_for::<ledger::LedgerPage>(),
            Self::Rejects => generator.subschema_for::<held::RejectCount>(),
            Self::RejectedRecords => generator.subschema_for::<held::RejectList>(),
            Self::Senders => generator.subschema_for::<Vec<SenderStatus>>(),
            Self::Reconciliation => generator.subschema_for::<Reconciliation>(),
            Self::Trace => generator.subschema_for::<TraceAnswer>(),
        }
    }
}

/// Each shard of a cluster has only a part of the app's books.
fn require_single_server(app: &AppPlan, work: &str) -> Result<(), RequestError> {
    app.shard().map_or(Ok(()), |_| Err(RequestError::Conflict(format!("{work} needs a single server"))))
}

pub(crate) fn senders_of(app: &AppPlan, store: &AppStore) -> Result<Vec<SenderStatus>, Fault> {
    let senders = senders::load(store)?;
    let own = app.sources.iter().filter(|source| app.reads_source(source));
    Ok(own.flat_map(|source| senders::statuses(&senders, source)).map(|(status, _)| status).collect())
}
