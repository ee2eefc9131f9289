//! What the routes do on a node of a cluster: they ask each shard or node that is concerned, and merge the answers.

mod books;
mod merge;
mod relay;

use millrace_cluster::{ClusterStatus, Node};
use std::io::Seek;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, Payload};
use actix_web::{HttpResponse, Route, guard};
use futures_util::future::try_join_all;
use millrace_runtime::CommandError;
use serde_json::{Value, json};

use super::{Problem, posts, upload};
use relay::{PART, Part, Relay};

pub(super) use relay::direct;

type Reply = Result<Json<Value>, Problem>;

/// What goes before an operation's usual route on a node. Lookups need nothing, since each node has them all.
pub(super) fn route(id: &str, route: Route) -> Option<Route> {
    let is_whole = guard::fn_guard(|request| !request.head().headers().contains_key(PART));
    let route = match id {
        // A node answers its own part of these too.
        "pauseApp" | "resumeApp" | "reloadApp" => route,
        _ => route.guard(is_whole),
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
        "getGraph" => route.to(|relay| watch(relay, |shards| shards.into_iter().reduce(merge::graph))),
        "getSample" => route.to(|relay| watch(relay, |shards| shards.into_iter().reduce(merge::sample))),
        "getHistory" => route.to(|relay| watch(relay, |shards| Some(merge::history(&shards)))),
        "getAggregate" => route.to(books::aggregates),
        "postRecords" => route.to(post),
        "listFiles" => route.to(books::files),
        "retryFiles" | "countRejects" => route.to(books::summed),
        "listRejects" => route.to(books::rejected_records),
        "replayRejects" => route.to(books::replay),
        "listSenders" | "forgetSender" => route.to(senders),
        _ => return None,
    })
}

pub(super) async fn status(node: Option<Data<Node>>) -> Json<Option<ClusterStatus>> {
    Json(node.map(|node| node.status()))
}

pub(super) async fn forget(node: Option<Data<Node>>, name: Path<String>) -> Result<Json<ClusterStatus>, Problem> {
    let node = node.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "this server is in no cluster"))?;
    node.forget(&name).await?;
    Ok(Json(node.status()))
}

async fn backup() -> HttpResponse {
    Problem::new(StatusCode::CONFLICT, "a cluster's state is in etcd and in its store, and no node has all of it")
        .reply()
}

async fn status_of(relay: &Relay, app: &str) -> Result<Value, Problem> {
    let shards = relay.shards_of(app)?;
    let answers = relay.glance(&shards, &format!("/v1/apps/{app}")).await;
    let answers =
        shards.iter().zip(answers).map(|(shard, answer)| (&*shard.name, answer.map_err(|problem| problem.to_string())));
    Ok(merge::status(json!(relay.node.blank_status(app)?), answers.collect()))
}

async fn apps(relay: Relay) -> Reply {
    Ok(Json(try_join_all(relay.node.app_names().map(|app| status_of(&relay, app))).await?.into()))
}

async fn app(relay: Relay) -> Reply {
    status_of(&relay, relay.app()).await.map(Json)
}

async fn set_paused(relay: Relay, is_paused: bool) -> Reply {
    if relay.request.headers().contains_key(PART) {
        relay.node.heed_pause(relay.app()).await;
        return Ok(Json(Value::Null));
    }
    relay.node.set_paused(relay.app(), is_paused).await?;
    let unheard = |problem: Problem| problem.of("that is noted, but not every node has answered");
    relay.ask_all(&relay.nodes()).await.map_err(unheard)?;
    app(relay).await
}

async fn reload(relay: Relay) -> Reply {
    if relay.request.headers().contains_key(PART) {
        return Ok(relay.node.reload(relay.app()).await.map(|()| Json(Value::Null))?);
    }
    relay.shards_of(relay.app())?;
    relay.ask_all(&relay.nodes()).await?;
    app(relay).await
}

async fn flush(relay: Relay) -> Reply {
    for stage in relay.shards_of(relay.app())?.chunk_by(|one, next| one.has_keys() == next.has_keys()) {
        relay.ask_all(stage).await?;
    }
    app(relay).await
}

/// Leaves out the shards that do not answer.
async fn watch(relay: Relay, merge: fn(Vec<Value>) -> Option<Value>) -> Reply {
    let mut answers = Vec::new();
    let mut refusal = None;
    for answer in relay.glance(&relay.shards_of(relay.app())?, relay.request.path()).await {
        answer.map_or_else(|problem| refusal = Some(problem), |answer| answers.push(answer));
    }
    refusal.filter(|_| answers.is_empty()).map_or_else(|| Ok(Json(merge(answers).into())), Err)
}

/// The lists of all parts that answer, each entry with the name of its part.
async fn gathered(relay: &Relay, parts: &[Part]) -> Vec<(String, Value)> {
    let answers = parts.iter().zip(relay.glance(parts, relay.request.path()).await);
    let lists = answers.filter_map(|(part, answer)| Some((part, answer.ok()?.as_array()?.clone())));
    lists
        .flat_map(|(part, list)| list.into_iter().filter(Value::is_object).map(|entry| (part.name.clone(), entry)))
        .collect()
}

async fn logs(relay: Relay) -> Json<Vec<Value>> {
    let with_node = |(node, mut line): (String, Value)| {
        line["node"] = node.into();
        line
    };
    let mut lines = Vec::from_iter(gathered(&relay, &relay.nodes()).await.into_iter().map(with_node));
    lines.sort_by(|one, other| other["at"].as_str().cmp(&one["at"].as_str()));
    Json(lines)
}

fn all_parts(relay: &Relay) -> Vec<Part> {
    let shards = relay.node.app_names().flat_map(|app| relay.shards_of(app).unwrap_or_default());
    relay.nodes().into_iter().chain(shards).collect()
}

async fn actors(relay: Relay) -> Json<Vec<Value>> {
    let placed = |(part, mut actor): (String, Value)| {
        actor["name"] = format!("{}@{part}", actor["name"].as_str().unwrap_or_default()).into();
        actor
    };
    Json(gathered(&relay, &all_parts(&relay)).await.into_iter().map(placed).collect())
}

/// For the actor `NAME@PART`, or for each that has this name.
async fn command(relay: Relay, name: Path<String>) -> Result<HttpResponse, Problem> {
    let (actor, place) = name.split_once('@').map_or((name.as_str(), None), |(actor, place)| (actor, Some(place)));
    let verb = relay.request.path().rsplit('/').next().unwrap_or_default();
    let target = format!("/v1/actors/{}/{verb}", String::from_iter(form_urlencoded::byte_serialize(actor.as_bytes())));
    let parts =
        Vec::from_iter(all_parts(&relay).into_iter().filter(|part| place.is_none_or(|place| place == part.name)));
    let mut answers = relay.ask_each(&parts, |_| target.clone()).await;
    answers.retain(|answer| !answer.as_ref().is_err_and(|problem| problem.status() == StatusCode::NOT_FOUND));
    answers.into_iter().min_by_key(Result::is_err).unwrap_or(Err(CommandError::NoSuchActor.into()))?;
    Ok(HttpResponse::Accepted().finish())
}

/// The first shard has every source that counts its senders.
async fn senders(relay: Relay) -> Reply {
    Ok(Json(relay.ask(&relay.shards_of(relay.app())?[0], &relay.target(&[]), None).await?))
}

/// It has every HTTP source too.
async fn post(relay: Relay, body: Payload) -> Result<HttpResponse, Problem> {
    let first = relay.shards_of(relay.app())?.swap_remove(0);
    if let Some(server) = relay.node.shard(&first.header) {
        return posts::post(server.into(), relay.request, body).await;
    }
    let _place = posts::admit()?;
    let (file, most) = relay.node.begin_relay(relay.app(), relay.request.match_info().query("source"))?;
    let mut file = upload::spool(upload::guarded(&relay.request, body, most)?, file).await?;
    file.rewind().map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    Ok(HttpResponse::Ok().json(relay.ask(&first, &relay.target(&[]), Some(file)).await?))
}
