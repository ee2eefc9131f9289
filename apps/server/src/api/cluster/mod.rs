//! The routes on a node of a cluster. Each asks the shards or nodes that it concerns, and merges their answers.

mod books;
mod merge;
mod relay;

use std::io::Seek;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, Payload};
use actix_web::{HttpResponse, Route, guard};
use futures_util::future::try_join_all;
use millrace_cluster::{ClusterStatus, Node};
use millrace_runtime::{
    ActorStatus, AppStatus, CommandError, FailedFiles, HistoryPoint, Outline, RejectCount, RetriedFiles, StreamSample,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use super::{Problem, posts, upload};
use crate::logging::recent::LogLine;
use merge::Merge;
use relay::{RECIPIENT_HEADER, Recipient, Relay};

pub(super) use relay::route_to_shard;

type Reply<T> = Result<Json<T>, Problem>;

/// The route that takes precedence over an operation's usual route on a node. Lookups need none, since every node has
/// all of them.
pub(super) fn route(id: &str, route: Route) -> Option<Route> {
    let is_for_cluster = guard::fn_guard(|request| !request.head().headers().contains_key(RECIPIENT_HEADER));
    let route = match id {
        // These also handle the requests that another node has passed on.
        "pauseApp" | "resumeApp" | "reloadApp" => route,
        _ => route.guard(is_for_cluster),
    };
    Some(match id {
        "readiness" => route.to(async |node: Data<Node>| super::operations::readiness(node.not_ready())),
        "logs" => route.to(logs),
        "backup" => route.to(backup),
        "listActors" => route.to(actors),
        "restartActor" | "failActor" => route.to(command),
        "listApps" => route.to(apps),
        "getApp" => route.to(app),
        "pauseApp" => route.to(|relay| set_paused(relay, true)),
        "resumeApp" => route.to(|relay| set_paused(relay, false)),
        "reloadApp" => route.to(reload),
        "flushApp" => route.to(flush),
        "getGraph" => route.to(merged::<Outline>),
        "getSample" => route.to(merged::<StreamSample>),
        "getHistory" => route.to(history),
        "getAggregate" => route.to(books::aggregates),
        "postRecords" => route.to(post),
        "listFiles" => route.to(books::files),
        "listFailedFiles" => route.to(books::summed::<FailedFiles>),
        "listWaitingFiles" => route.to(books::waiting_files),
        "retryFiles" => route.to(books::summed::<RetriedFiles>),
        "countRejects" => route.to(books::summed::<RejectCount>),
        "listRejects" => route.to(books::rejected_records),
        "replayRejects" => route.to(books::replay),
        "listSenders" | "forgetSender" => route.to(senders),
        "applyCorrections" | "getRerun" | "startRerun" | "cancelRerun" => route.to(correct),
        "reconcile" | "editRejects" | "writeOffRejects" => route.to(books::needs_single_server),
        "traceRecords" => route.to(trace),
        _ => return None,
    })
}

pub(super) async fn status(node: Option<Data<Node>>) -> Json<Option<ClusterStatus>> {
    Json(node.map(|node| node.status()))
}

pub(super) async fn forget(node: Option<Data<Node>>, name: Path<String>) -> Result<Json<ClusterStatus>, Problem> {
    let node = node.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "this server is not in a cluster"))?;
    node.forget(&name).await?;
    Ok(Json(node.status()))
}

async fn backup() -> HttpResponse {
    Problem::new(
        StatusCode::CONFLICT,
        "a node cannot make a backup: a cluster's state is in etcd and in its store, and no node has all of it",
    )
    .reply()
}

async fn correct() -> HttpResponse {
    Problem::new(StatusCode::CONFLICT, "a cluster cannot apply corrections: its shards keep no snapshots").reply()
}

async fn trace() -> HttpResponse {
    Problem::new(StatusCode::CONFLICT, "a cluster cannot trace records: its shards keep no trail").reply()
}

async fn status_of(relay: &Relay, app: &str) -> Result<AppStatus, Problem> {
    let shards = relay.shards_of(app)?;
    let answers = relay.get_each::<AppStatus>(&shards, &format!("/v1/apps/{app}")).await;
    let names = shards.iter().map(|shard| shard.name.as_str());
    Ok(merge::status(relay.node.blank_status(app)?, names.zip(answers).collect()))
}

async fn apps(relay: Relay) -> Reply<Vec<AppStatus>> {
    try_join_all(relay.node.app_names().map(|app| status_of(&relay, app))).await.map(Json)
}

async fn app(relay: Relay) -> Reply<AppStatus> {
    status_of(&relay, relay.app()).await.map(Json)
}

/// A client gets the app's status. A node that has passed the request on gets `null`.
async fn set_paused(relay: Relay, is_paused: bool) -> Reply<Option<AppStatus>> {
    if relay.request.headers().contains_key(RECIPIENT_HEADER) {
        relay.node.heed_pause(relay.app()).await;
        return Ok(Json(None));
    }
    relay.node.set_paused(relay.app(), is_paused).await?;
    let unconfirmed = |problem: Problem| problem.prefixed("the change is stored, but not every node has confirmed it");
    relay.ask_all::<IgnoredAny>(&relay.nodes()).await.map_err(unconfirmed)?;
    Ok(Json(Some(status_of(&relay, relay.app()).await?)))
}

/// Answers as [`set_paused`] does.
async fn reload(relay: Relay) -> Reply<Option<AppStatus>> {
    if relay.request.headers().contains_key(RECIPIENT_HEADER) {
        relay.node.reload(relay.app()).await?;
        return Ok(Json(None));
    }
    relay.shards_of(relay.app())?;
    relay.ask_all::<IgnoredAny>(&relay.nodes()).await?;
    Ok(Json(Some(status_of(&relay, relay.app()).await?)))
}

async fn flush(relay: Relay) -> Reply<AppStatus> {
    for stage in relay.shards_of(relay.app())?.chunk_by(|one, next| one.is_keys_shard() == next.is_keys_shard()) {
        relay.ask_all::<IgnoredAny>(stage).await?;
    }
    app(relay).await
}

/// The answers of those shards that give one. It is an error only if no shard does.
async fn available_answers<T: DeserializeOwned + Send + 'static>(relay: &Relay) -> Result<Vec<T>, Problem> {
    let mut answers = Vec::new();
    let mut last_problem = None;
    for answer in relay.get_each::<T>(&relay.shards_of(relay.app())?, relay.request.path()).await {
        match answer {
            Ok(answer) => answers.push(answer),
            Err(problem) => last_problem = Some(problem),
        }
    }
    last_problem.filter(|_| answers.is_empty()).map_or(Ok(answers), Err)
}

async fn merged<T: Merge + DeserializeOwned + Send + 'static>(relay: Relay) -> Reply<Option<T>> {
    Ok(Json(merge::all(available_answers::<T>(&relay).await?)))
}

async fn history(relay: Relay) -> Reply<Vec<HistoryPoint>> {
    Ok(Json(merge::history(&available_answers::<Vec<HistoryPoint>>(&relay).await?)))
}

/// Joins the lists of all recipients that answer. `label` marks each entry with its recipient's name.
async fn joined<T: DeserializeOwned + Send + 'static>(
    relay: &Relay,
    recipients: &[Recipient],
    label: impl Fn(&mut T, &str),
) -> Vec<T> {
    let mut all = Vec::new();
    for (recipient, answer) in recipients.iter().zip(relay.get_each::<Vec<T>>(recipients, relay.request.path()).await) {
        let mut entries = answer.unwrap_or_default();
        entries.iter_mut().for_each(|entry| label(entry, &recipient.name));
        all.extend(entries);
    }
    all
}

async fn logs(relay: Relay) -> Json<Vec<LogLine>> {
    let mut lines = joined(&relay, &relay.nodes(), |line: &mut LogLine, node| line.node = Some(node.to_owned())).await;
    lines.sort_by(|one, other| other.at.cmp(&one.at));
    Json(lines)
}

fn nodes_and_shards(relay: &Relay) -> Vec<Recipient> {
    let shards = relay.node.app_names().flat_map(|app| relay.shards_of(app).unwrap_or_default());
    relay.nodes().into_iter().chain(shards).collect()
}

async fn actors(relay: Relay) -> Json<Vec<ActorStatus>> {
    let label = |actor: &mut ActorStatus, place: &str| actor.name = format!("{}@{place}", actor.name);
    Json(joined(&relay, &nodes_and_shards(&relay), label).await)
}

/// Restarts or fails the actor `NAME@SHARD` or `NAME@NODE`. Without `@`, every actor of that name.
async fn command(relay: Relay, name: Path<String>) -> Result<HttpResponse, Problem> {
    let (actor, place) = name.split_once('@').map_or((name.as_str(), None), |(actor, place)| (actor, Some(place)));
    let verb = relay.request.path().rsplit('/').next().unwrap_or_default();
    let target = format!("/v1/actors/{}/{verb}", String::from_iter(form_urlencoded::byte_serialize(actor.as_bytes())));
    let mut recipients = nodes_and_shards(&relay);
    recipients.retain(|recipient| place.is_none_or(|place| place == recipient.name));
    let mut answers = relay.ask_each::<IgnoredAny>(&recipients, |_| target.clone()).await;
    answers.retain(|answer| !answer.as_ref().is_err_and(|problem| problem.status() == StatusCode::NOT_FOUND));
    answers.into_iter().min_by_key(Result::is_err).unwrap_or(Err(CommandError::NoSuchActor.into()))?;
    Ok(HttpResponse::Accepted().finish())
}

/// Only the first shard has sources that track their senders, so its answer is passed on as it is.
async fn senders(relay: Relay) -> Reply<Box<RawValue>> {
    Ok(Json(relay.ask(&relay.shards_of(relay.app())?[0], &relay.target(&[]), None).await?))
}

/// Only the first shard has HTTP sources. If another node holds that shard, the body is passed on to that node.
async fn post(relay: Relay, body: Payload) -> Result<HttpResponse, Problem> {
    let first = relay.shards_of(relay.app())?.swap_remove(0);
    if let Some(server) = relay.node.shard(&first.header) {
        return posts::post(server.into(), relay.request, body).await;
    }
    let _permit = posts::admit()?;
    let (file, max_bytes) = relay.node.begin_relay(relay.app(), relay.request.match_info().query("source"))?;
    let mut file = upload::spool(upload::guarded(&relay.request, body, max_bytes)?, file).await?;
    file.rewind().map_err(|error| Problem::unavailable(error.to_string()))?;
    Ok(HttpResponse::Ok().json(relay.ask::<Box<RawValue>>(&first, &relay.target(&[]), Some(file)).await?))
}
