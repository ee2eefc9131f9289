//! The ledger, the rejects and the aggregates of all of an app's shards.

use actix_web::web::Json;
use serde_json::{Value, json};

use super::relay::{Part, Relay};
use super::{Reply, merge};
use crate::api::Problem;

const DEFAULT_UNITS: usize = 100;
const DEFAULT_ROWS: usize = 1_000;

/// One that is wrong is refused by the shards.
fn limit(relay: &Relay, default: usize) -> usize {
    relay.query.iter().rfind(|(name, _)| name == "limit").and_then(|(_, limit)| limit.parse().ok()).unwrap_or(default)
}

fn bad_cursor(name: &str) -> Problem {
    Problem::bad_request(format!("`{name}` must be the `next` of an earlier page"))
}

/// For answers that are counts and lists.
pub(super) async fn summed(mut relay: Relay) -> Reply {
    let shards = relay.selected()?;
    Ok(Json(merge::sum(relay.ask_all(&shards).await?)))
}

pub(super) async fn files(mut relay: Relay) -> Reply {
    let mut shards = relay.selected()?;
    if let [only] = &shards[..] {
        return Ok(Json(relay.ask(only, &relay.target(&[]), None).await?));
    }
    let cursor = relay.take("before");
    let rests: Option<Vec<_>> =
        cursor.iter().flat_map(|cursor| cursor.split(',')).map(|rest| rest.split_once(':')).collect();
    let rests = rests.filter(|rests| rests.iter().all(|(name, _)| shards.iter().any(|shard| shard.name == *name)));
    let rests = rests.ok_or_else(|| bad_cursor("before"))?;
    let before =
        |shard: &Part| rests.iter().find(|(name, _)| *name == shard.name).map(|(_, unit)| ("before", unit.to_string()));
    shards.retain(|shard| cursor.is_none() || before(shard).is_some());
    let pages = relay.ask_each(&shards, |shard| relay.target(before(shard).as_slice())).await;
    let pages =
        shards.iter().zip(pages).map(|(shard, page)| Ok((&*shard.name, page?))).collect::<Result<_, Problem>>()?;
    Ok(Json(merge::ledger(pages, limit(&relay, DEFAULT_UNITS))))
}

pub(super) async fn rejected_records(mut relay: Relay) -> Reply {
    let shards = relay.selected()?;
    let limit = limit(&relay, DEFAULT_UNITS);
    let mut lists = relay.ask_all(&shards).await?;
    let mut records =
        Vec::from_iter(lists.iter_mut().flat_map(|list| merge::list(list, "records").into_iter().enumerate()));
    // In turns, so that each shard's newest come first.
    records.sort_by_key(|(place, _)| *place);
    let more = records.len() > limit || lists.iter().any(|list| list["more"] == true);
    Ok(Json(
        json!({ "records": Vec::from_iter(records.into_iter().take(limit).map(|(_, record)| record)), "more": more }),
    ))
}

pub(super) async fn replay(mut relay: Relay) -> Reply {
    // The later stage first, or it would try again what the earlier one has just handed it.
    let (later, earlier): (Vec<_>, Vec<_>) = relay.selected()?.into_iter().partition(Part::has_keys);
    let answers = [relay.ask_all(&later).await?, relay.ask_all(&earlier).await?].concat();
    let complete = answers.iter().all(|answer| answer["complete"] == true);
    let mut all = merge::sum(answers);
    let mut changed = merge::list(&mut all, "changed");
    changed.sort_by_key(Value::to_string);
    changed.dedup();
    all["complete"] = complete.into();
    all["changed"] = changed.into();
    Ok(Json(all))
}

/// One shard's rows after the other's.
pub(super) async fn aggregates(mut relay: Relay) -> Reply {
    let mut shards = relay.shards_of(relay.app())?;
    let limit = limit(&relay, DEFAULT_ROWS);
    shards.drain(..shards.iter().position(Part::has_keys).unwrap_or(0));
    let cursor = relay.take("after");
    let mut after = None;
    let mut rows = Vec::new();
    if let Some(cursor) = &cursor {
        let (shard, inner) = cursor.split_once(':').ok_or_else(|| bad_cursor("after"))?;
        shards.drain(..shards.iter().position(|known| known.name == shard).ok_or_else(|| bad_cursor("after"))?);
        after = (!inner.is_empty()).then(|| ("after", inner.to_owned()));
    }
    for shard in &shards {
        let next = |inner: &str, rows| Ok(Json(json!({ "rows": rows, "next": format!("{}:{inner}", shard.name) })));
        let room = (!rows.is_empty()).then(|| ("limit", (limit - rows.len()).to_string()));
        if room.is_some() && rows.len() == limit {
            return next("", rows);
        }
        let mut page =
            relay.ask(shard, &relay.target(&Vec::from_iter(after.take().into_iter().chain(room))), None).await?;
        rows.extend(merge::list(&mut page, "rows"));
        if let Some(inner) = page["next"].as_str() {
            return next(inner, rows);
        }
    }
    Ok(Json(json!({ "rows": rows, "next": null })))
}
