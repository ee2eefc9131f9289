//! The ledger, the rejects and the aggregates of all of an app's shards.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::Json;
use millrace_runtime::{AggregatePage, LedgerPage, RejectList, Replayed, WaitingList};
use serde::de::DeserializeOwned;

use super::Reply;
use super::merge::{self, Merge};
use super::relay::{Recipient, Relay};
use crate::api::Problem;

const DEFAULT_UNITS: usize = 100;
const DEFAULT_ROWS: usize = 1_000;

/// A bad `limit` needs no check here, because the shards refuse it.
fn limit(relay: &Relay, default: usize) -> usize {
    relay.query.iter().rfind(|(name, _)| name == "limit").and_then(|(_, limit)| limit.parse().ok()).unwrap_or(default)
}

fn bad_cursor(name: &str) -> Problem {
    Problem::bad_request(format!("`{name}` must be the `next` of an earlier page"))
}

pub(super) async fn needs_single_server() -> HttpResponse {
    Problem::new(
        StatusCode::CONFLICT,
        "a cluster cannot reconcile its books, or edit or write off rejects; that needs a single server",
    )
    .reply()
}

/// Asks the selected shards, and adds their answers up.
pub(super) async fn summed<T: Merge + DeserializeOwned + Send + 'static>(mut relay: Relay) -> Reply<Option<T>> {
    let shards = relay.selected_shards()?;
    Ok(Json(merge::all(relay.ask_all::<T>(&shards).await?)))
}

/// The pages of the selected shards, each with its shard's name.
enum Pages<T> {
    /// One shard is selected, so its own cursors are in use.
    Only(T),
    Several(Vec<(String, T)>),
}

/// The cursor in this parameter is `SHARD:CURSOR_IN_THAT_SHARD` for each shard that has more, with commas between them.
async fn pages<T: DeserializeOwned + Send + 'static>(relay: &mut Relay, parameter: &str) -> Result<Pages<T>, Problem> {
    let mut shards = relay.selected_shards()?;
    if let [only] = &shards[..] {
        return Ok(Pages::Only(relay.ask(only, &relay.target(&[]), None).await?));
    }
    let cursor = relay.take_parameter(parameter);
    let starts: Option<Vec<_>> =
        cursor.iter().flat_map(|cursor| cursor.split(',')).map(|start| start.split_once(':')).collect();
    let starts = starts.filter(|starts| starts.iter().all(|(name, _)| shards.iter().any(|shard| shard.name == *name)));
    let starts = starts.ok_or_else(|| bad_cursor(parameter))?;
    let start = |shard: &Recipient| starts.iter().find(|(name, _)| *name == shard.name).map(|(_, start)| *start);
    shards.retain(|shard| cursor.is_none() || start(shard).is_some());
    let target = |shard: &Recipient| {
        let start = start(shard).filter(|start| !start.is_empty()).map(|start| (parameter, start.to_owned()));
        relay.target(start.as_slice())
    };
    let pages = shards.iter().zip(relay.ask_each::<T>(&shards, target).await);
    pages.map(|(shard, page)| Ok((shard.name.clone(), page?))).collect::<Result<_, _>>().map(Pages::Several)
}

pub(super) async fn files(mut relay: Relay) -> Reply<LedgerPage> {
    Ok(Json(match pages(&mut relay, "before").await? {
        Pages::Only(page) => page,
        Pages::Several(pages) => merge::ledger(pages, limit(&relay, DEFAULT_UNITS)),
    }))
}

pub(super) async fn rejected_records(mut relay: Relay) -> Reply<RejectList> {
    let after = relay.query.iter().find(|(name, _)| name == "after").map(|(_, cursor)| cursor.clone());
    Ok(Json(match pages(&mut relay, "after").await? {
        Pages::Only(page) => page,
        Pages::Several(pages) => merge::rejects(pages, after.as_deref(), limit(&relay, DEFAULT_UNITS)),
    }))
}

pub(super) async fn waiting_files(relay: Relay) -> Reply<WaitingList> {
    let limit = limit(&relay, DEFAULT_UNITS);
    let mut list = summed::<WaitingList>(relay).await?.0.unwrap_or_default();
    list.more |= list.files.len() > limit;
    list.files.truncate(limit);
    Ok(Json(list))
}

pub(super) async fn replay(mut relay: Relay) -> Reply<Option<Replayed>> {
    // The `keys` shards go first. Otherwise they would replay what the `files` shards have just sent them.
    let (keys, files): (Vec<_>, Vec<_>) = relay.selected_shards()?.into_iter().partition(Recipient::is_keys_shard);
    let mut answers = relay.ask_all::<Replayed>(&keys).await?;
    answers.extend(relay.ask_all::<Replayed>(&files).await?);
    Ok(Json(merge::all(answers)))
}

/// Gives all rows of one shard, and then those of the next. The cursor is `SHARD:CURSOR_IN_THAT_SHARD`.
pub(super) async fn aggregates(mut relay: Relay) -> Reply<AggregatePage> {
    let mut shards = relay.shards_of(relay.app())?;
    let limit = limit(&relay, DEFAULT_ROWS);
    shards.drain(..shards.iter().position(Recipient::is_keys_shard).unwrap_or(0));
    let cursor = relay.take_parameter("after");
    let mut after = None;
    let mut rows = Vec::new();
    if let Some(cursor) = &cursor {
        let (shard, inner) = cursor.split_once(':').ok_or_else(|| bad_cursor("after"))?;
        shards.drain(..shards.iter().position(|known| known.name == shard).ok_or_else(|| bad_cursor("after"))?);
        after = (!inner.is_empty()).then(|| ("after", inner.to_owned()));
    }
    for shard in &shards {
        let page = |rows, inner: &str| Ok(Json(AggregatePage { rows, next: Some(format!("{}:{inner}", shard.name)) }));
        let room = (!rows.is_empty()).then(|| ("limit", (limit - rows.len()).to_string()));
        if room.is_some() && rows.len() == limit {
            return page(rows, "");
        }
        let target = relay.target(&Vec::from_iter(after.take().into_iter().chain(room)));
        let AggregatePage { rows: more_rows, next } = relay.ask::<AggregatePage>(shard, &target, None).await?;
        rows.extend(more_rows);
        if let Some(inner) = next {
            return page(rows, &inner);
        }
    }
    Ok(Json(AggregatePage { rows, next: None }))
}
