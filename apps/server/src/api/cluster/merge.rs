//! Makes one answer of those that the shards have given.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::table::items;

/// From the mildest to the gravest.
const STATES: [&str; 4] = ["running", "waiting", "paused", "stopped"];
const SAMPLE_ROWS: usize = 20;

/// Counts add up, lists follow each other, and of other values the first stays.
pub(super) fn add(all: &mut Value, one: Value) {
    match (all, one) {
        (Value::Object(all), Value::Object(one)) => {
            one.into_iter().for_each(|(name, value)| add(all.entry(name).or_insert(Value::Null), value));
        }
        (Value::Array(all), Value::Array(one)) => all.extend(one),
        (Value::Number(all), Value::Number(one)) => {
            *all = all.as_u64().unwrap_or(0).saturating_add(one.as_u64().unwrap_or(0)).into()
        }
        (all @ Value::Null, one) => *all = one,
        _ => {}
    }
}

pub(super) fn sum(answers: Vec<Value>) -> Value {
    let mut all = Value::Null;
    answers.into_iter().for_each(|one| add(&mut all, one));
    all
}

/// Takes the list out of a field.
pub(super) fn list(answer: &mut Value, field: &str) -> Vec<Value> {
    if let Value::Array(list) = answer[field].take() { list } else { Vec::new() }
}

/// `blank` is the status of an app that has done nothing. A shard that has not answered makes the app wait.
pub(super) fn status(mut blank: Value, shards: Vec<(&str, Result<Value, String>)>) -> Value {
    let count = shards.len();
    let mut causes = BTreeMap::<_, Vec<&str>>::new();
    let mut sources = Vec::<Value>::new();
    for (name, answer) in shards {
        let mut status = answer.unwrap_or_else(|cause| json!({ "state": "waiting", "cause": cause }));
        if let Value::String(cause) = status["cause"].take() {
            let gravity = STATES.iter().position(|state| status["state"] == *state).unwrap_or(1);
            causes.entry((std::cmp::Reverse(gravity), cause)).or_default().push(name);
        }
        for mut source in list(&mut status, "sources") {
            let Some(known) = sources.iter_mut().find(|known| known["name"] == source["name"]) else {
                sources.push(source);
                continue;
            };
            let age = source["backlog_age_seconds"].take().as_u64();
            known["backlog_age_seconds"] = known["backlog_age_seconds"].as_u64().max(age).into();
            add(known, source);
        }
        add(&mut blank, status);
    }
    let cause = |((_, cause), names): (&(_, String), &Vec<&str>)| {
        if names.len() == count { cause.clone() } else { format!("{}: {cause}", names.join(", ")) }
    };
    blank["state"] = STATES[causes.keys().next().map_or(0, |(gravest, _)| gravest.0)].into();
    blank["cause"] = causes.iter().map(cause).reduce(|all, cause| format!("{all}; {cause}")).into();
    blank["sources"] = sources.into();
    blank
}

/// Every shard has the whole graph, and counts the rows of its part.
pub(super) fn graph(mut all: Value, mut one: Value) -> Value {
    for (node, mut its) in all["nodes"].as_array_mut().into_iter().flatten().zip(list(&mut one, "nodes")) {
        if node["name"] == its["name"] {
            add(&mut node["rows"], its["rows"].take());
        }
    }
    all
}

pub(super) fn sample(mut all: Value, mut one: Value) -> Value {
    add(&mut all["count"], one["count"].take());
    if all["fields"] == one["fields"] {
        let rows = [list(&mut all, "rows"), list(&mut one, "rows")].concat();
        all["rows"] = rows[rows.len().saturating_sub(SAMPLE_ROWS)..].into();
    }
    all
}

/// At the moments of the longest. A shard's history starts where it has come to its node, and is taken as flat before.
pub(super) fn history(shards: &[Value]) -> Value {
    let longest = shards.iter().map(items).max_by_key(|moments| moments.len()).unwrap_or_default();
    let moment = |at: &Value| {
        let then = shards.iter().map(items).filter_map(|moments| {
            moments.get(moments.partition_point(|moment| moment["at"].as_str() <= at.as_str()).saturating_sub(1))
        });
        sum([json!({ "at": at })].into_iter().chain(then.cloned()).collect())
    };
    longest.iter().map(|its| moment(&its["at"])).collect()
}

/// The newest `limit` units of these pages, each by the name of its shard, and where each shard's next page starts.
pub(super) fn ledger(pages: Vec<(&str, Value)>, limit: usize) -> Value {
    let queue =
        |(shard, mut page): (_, Value)| (shard, list(&mut page, "units").into_iter().peekable(), page["next"].as_u64());
    let mut queues = Vec::from_iter(pages.into_iter().map(queue));
    let mut units = Vec::new();
    while units.len() < limit {
        let times = queues
            .iter_mut()
            .enumerate()
            .filter_map(|(at, (_, units, _))| Some((units.peek()?["committed_at"].as_str()?, at)));
        let Some((_, newest)) = times.max() else { break };
        units.extend(queues[newest].1.next());
    }
    let rests = queues.into_iter().filter_map(|(shard, mut units, next)| {
        Some(format!("{shard}:{}", units.next().and_then(|unit| unit["unit"].as_u64()).map(|unit| unit + 1).or(next)?))
    });
    json!({ "units": units, "next": rests.reduce(|all, rest| format!("{all},{rest}")) })
}
