//! Routes that read, try out and change app files.

use std::fs::Permissions;
use std::future::{Ready, ready};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Payload};
use actix_web::{FromRequest, HttpMessage, HttpRequest, dev};
use millrace_runtime::plan::directory_of;
use millrace_runtime::server::run_blocking;
use millrace_runtime::{AppStatus, RequestError, stateful_operators};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::access::Clearance;
use super::books::app_and_query;
use super::reruns::Reruns;
use super::sample_form::{MAX_SAMPLE_BYTES, SampleForm, Scratch};
use super::{Problem, upload};
use crate::authoring::{self, DebugReport, DraftedApp, Focus, SampleFiles, Verdict};
use crate::cli::is_name;
use crate::jobs::{self, Job};
use crate::studio::{AppText, Checked, Edit, EditPlan, Studio, unwritten};

/// An app file in which every byte is escaped.
pub(super) const MAX_JSON_BYTES: u64 = 6 * millrace_config::MAX_FILE_BYTES;

/// Checks and trials take their processors and memory from the running apps, so they wait for a turn.
static CHECKS: Semaphore = Semaphore::const_new(1);
static TRIALS: Semaphore = Semaphore::const_new(1);

type Reply<T> = Result<Json<T>, Problem>;

/// A request of someone who may edit, and the app that it is about.
pub(super) struct Editor {
    studio: Arc<Studio>,
    app: String,
    request: HttpRequest,
}

impl FromRequest for Editor {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let refusal = |detail| Err(Problem::new(StatusCode::FORBIDDEN, detail));
        ready(match request.app_data::<Data<Studio>>() {
            None => refusal("editing is off; start the server with --allow-editing"),
            Some(_) if request.extensions().get() != Some(&Clearance::Full) => {
                refusal("an app file may have secrets, so only the full token opens it")
            }
            Some(studio) => {
                let app = request.match_info().query("app").to_owned();
                Ok(Self { studio: studio.clone().into_inner(), app, request: request.clone() })
            }
        })
    }
}

impl Editor {
    async fn json<T: DeserializeOwned>(&self, body: Payload) -> Result<T, Problem> {
        upload::json(upload::guarded(&self.request, body, MAX_JSON_BYTES)?).await
    }

    /// For work that parses an app, or reads files.
    async fn blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(&Studio, &str) -> Result<T, RequestError> + Send + 'static,
    ) -> Reply<T> {
        let turn = CHECKS.acquire().await;
        let Self { studio, app, .. } = self;
        let work = move || {
            let _turn = turn;
            work(&studio, &app)
        };
        Ok(Json(run_blocking(work).await.map_err(RequestError::from)??))
    }
}

async fn trial<T: DeserializeOwned>(job: &Job, scratch: Option<&Scratch>) -> Reply<T> {
    let _turn = TRIALS.acquire().await;
    Ok(Json(jobs::run(job).await.map_err(|error| scratch.into_iter().fold(error, |error, it| it.hide_in(error)))?))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Language {
    /// The JSON Schema of the app file.
    schema: Value,
    /// The operators that run only in a context.
    stateful: Vec<&'static str>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DraftText {
    text: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DraftRequest {
    encoding: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DebugRequest {
    text: String,
    source: Option<String>,
    focus: Option<Focus>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseRequest {
    text: String,
    source: Option<String>,
    name: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Written {
    path: String,
}

pub(super) async fn language(_: Editor) -> Json<Language> {
    Json(Language { schema: authoring::editor_schema(), stateful: stateful_operators() })
}

pub(super) async fn text(editor: Editor) -> Reply<AppText> {
    editor.blocking(Studio::text).await
}

pub(super) async fn check(editor: Editor, body: Payload) -> Reply<Checked> {
    let DraftText { text } = editor.json(body).await?;
    editor.blocking(|studio, app| studio.check(app, text)).await
}

pub(super) async fn plan(editor: Editor, body: Payload) -> Reply<EditPlan> {
    let DraftText { text } = editor.json(body).await?;
    editor.blocking(|studio, app| studio.plan(app, text)).await
}

pub(super) async fn apply(editor: Editor, reruns: Data<Reruns>, body: Payload) -> Reply<AppStatus> {
    let edit: Edit = editor.json(body).await?;
    if let Some(app) = reruns.running() {
        return Err(
            RequestError::Conflict(format!("corrections of `{app}` are being worked out; wait for them")).into()
        );
    }
    // A task of its own, so that a client that hangs up leaves no edit half made.
    let applied = actix::spawn(editor.studio.apply(editor.app, edit)).await;
    Ok(Json(applied.map_err(|error| Problem::unavailable(error.to_string()))??))
}

pub(super) async fn draft(editor: Editor, body: Payload) -> Reply<DraftedApp> {
    let SampleForm { request: DraftRequest { encoding }, files, scratch } =
        SampleForm::read(&editor.request, body).await?;
    let file = files.inputs.into_iter().next().ok_or_else(|| Problem::bad_request("the part `input` is missing"))?;
    trial(&Job::Draft { file, encoding }, Some(&scratch)).await
}

pub(super) async fn debug(editor: Editor, body: Payload) -> Reply<DebugReport> {
    let SampleForm { request: DebugRequest { text, source, focus }, files, scratch } =
        SampleForm::read(&editor.request, body).await?;
    let app = editor.studio.edited(&editor.app, text)?;
    let state = editor.studio.state.clone();
    trial(&Job::Debug { app, state, files: SampleFiles { source, ..files }, focus }, Some(&scratch)).await
}

pub(super) async fn keep_case(editor: Editor, body: Payload) -> Reply<Written> {
    let SampleForm { request: CaseRequest { text, source, name }, files, scratch } =
        SampleForm::read(&editor.request, body).await?;
    if !source.iter().chain([&name]).all(|name| is_name(name)) {
        return Err(Problem::bad_request("a name has only letters, digits, `_` and `-`"));
    }
    let app = editor.studio.edited(&editor.app, text)?;
    let Json(path) =
        trial(&Job::KeepCase { app, name, files: SampleFiles { source, ..files } }, Some(&scratch)).await?;
    Ok(Json(Written { path }))
}

pub(super) async fn run_cases(editor: Editor, body: Payload) -> Reply<Vec<Verdict>> {
    let DraftText { text } = editor.json(body).await?;
    trial(&Job::RunCases { app: editor.studio.edited(&editor.app, text)? }, None).await
}

pub(super) async fn add_file(editor: Editor, body: Payload) -> Reply<Written> {
    let (_, query) = app_and_query(&editor.request);
    let relative = if let [(name, path)] = &query[..] { Some(path).filter(|_| name == "path") } else { None };
    let relative = relative.ok_or_else(|| Problem::bad_request("this route takes one `path`"))?;
    let path = editor.studio.new_file(&editor.app, relative)?;
    // Its name starts with a dot, so that no source takes it before it is whole.
    let partial = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory_of(&path));
    let (file, partial) = partial.map_err(unwritten(&path))?.into_parts();
    let file = upload::spool(upload::guarded(&editor.request, body, MAX_SAMPLE_BYTES)?, file).await?;
    let keep = move |_: &Studio, _: &str| {
        file.sync_all().and_then(|()| Ok(partial.persist_noclobber(&path)?)).map_err(unwritten(&path))?;
        tracing::info!("{} has been added from the console", path.display());
        Ok(Written { path: path.display().to_string() })
    };
    editor.blocking(keep).await
}
