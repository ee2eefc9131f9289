//! Routes that work out corrections, and apply them. That can take hours, so it goes on without its client.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::web::{Data, Json, Path, Payload};
use millrace_connectors::clock;
use millrace_runtime::{CorrectionReport, RequestError, Server};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::Notify;

use super::{Problem, upload};
use crate::jobs::{self, Job, RerunOrder};

const MAX_ORDER_BYTES: u64 = 64 << 10;

#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct RerunStatus {
    order: RerunOrder,
    started_at: String,
    /// It is null while the rerun is under way. Afterwards there is either a `report` or a `cause`.
    ended_at: Option<String>,
    report: Option<CorrectionReport>,
    /// Why it has failed.
    cause: Option<String>,
    #[serde(skip)]
    #[schemars(skip)]
    cancel: Arc<Notify>,
}

/// The last rerun of each app since the server started.
#[derive(Default)]
pub(super) struct Reruns(Mutex<BTreeMap<String, RerunStatus>>);

impl Reruns {
    /// The app whose rerun is under way. There is one at a time, because it takes as much memory as the app itself.
    pub(super) fn running(&self) -> Option<String> {
        self.0.lock().iter().find(|(_, status)| status.ended_at.is_none()).map(|(app, _)| app.clone())
    }
}

type Reply<T> = Result<Json<T>, Problem>;

pub(super) async fn status(
    server: Data<Server>,
    reruns: Data<Reruns>,
    app: Path<String>,
) -> Reply<Option<RerunStatus>> {
    server.plan(&app)?;
    Ok(Json(reruns.0.lock().get(&*app).cloned()))
}

pub(super) async fn cancel(
    server: Data<Server>,
    reruns: Data<Reruns>,
    app: Path<String>,
) -> Reply<Option<RerunStatus>> {
    reruns.0.lock().get(&*app).iter().for_each(|status| status.cancel.notify_one());
    status(server, reruns, app).await
}

pub(super) async fn start(
    server: Data<Server>,
    reruns: Data<Reruns>,
    request: HttpRequest,
    body: Payload,
) -> Reply<RerunStatus> {
    let order: RerunOrder = upload::json(upload::guarded(&request, body, MAX_ORDER_BYTES)?).await?;
    let app = request.match_info().query("app").to_owned();
    let source = server.plan(&app)?.source();
    // The API has one thread, and nothing waits between this check and the entry below.
    if let Some(app) = reruns.running() {
        return Err(RequestError::Conflict(format!("corrections of `{app}` are being worked out already")).into());
    }
    let job = Job::Correct { app: source, state: server.state().to_owned(), order: Box::new(order.clone()) };
    let now = || clock::precise_text(clock::now());
    let cancel = Arc::new(Notify::new());
    let status =
        RerunStatus { order, started_at: now(), ended_at: None, report: None, cause: None, cancel: cancel.clone() };
    reruns.0.lock().insert(app.clone(), status.clone());
    actix::spawn(async move {
        let result = correct(&server, &app, &job, &cancel).await;
        reruns.0.lock().entry(app).and_modify(|status| {
            status.ended_at = Some(now());
            status.cause = result.as_ref().err().map(|error| millrace_config::conceal(&error.to_string()).into_owned());
            status.report = result.ok();
        });
    });
    Ok(Json(status))
}

async fn correct(server: &Server, app: &str, job: &Job, cancel: &Notify) -> Result<CorrectionReport, RequestError> {
    let mut has_paused = false;
    let hold = async || {
        has_paused = !server.app(app)?.paused_by_operator;
        server.set_paused(app, true).await
    };
    let mut result: Result<CorrectionReport, _> = tokio::select! {
        report = jobs::run_holding(job, hold) => report,
        () = cancel.notified() => Err(RequestError::Conflict("it was cancelled, and nothing has been corrected".into())),
    };
    if let Ok(CorrectionReport { unit: Some(unit), .. }) = result {
        result = server.correct(app, unit).await.and(result);
    }
    // The corrections may have committed, so their report matters more. The app's state shows that it is still paused.
    if has_paused && let Err(error) = server.set_paused(app, false).await {
        tracing::error!("the app `{app}` cannot be resumed after its corrections: {error}");
    }
    result
}
