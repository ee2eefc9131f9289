use millrace_runtime::{AppState, AppStatus, Books, HistoryPoint, LedgerRow, Replayed};
use serde_json::{Value, json};

use crate::api::Problem;

/// A status with these fields. Of the others it has only those that the first release sends.
fn shard(fields: Value) -> AppStatus {
    let mut status = json!({
        "name": "app", "state": "running", "files": { "committed": 0, "duplicate": 0, "failed": 0 },
        "records": Books::default(), "replayed": Books::default(),
        "handed_on": 0, "waiting_handovers": 0, "held": 0, "unknown_tags": 0,
        "sinks": {}, "refused": {}, "gathered": {}, "rejects": {}, "sources": [],
    });
    status.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(status).unwrap()
}

fn merged(shards: Vec<(&str, Result<AppStatus, Problem>)>) -> AppStatus {
    super::status(shard(json!({})), shards)
}

#[test]
fn lags_add_up_and_each_cause_names_its_shards() {
    let lag = |units: u64, cause: Option<&str>| json!({ "units": units, "bytes": units * 100, "cause": cause });
    let status = merged(vec![
        ("files-0", Ok(shard(json!({ "lagging": { "bills": lag(1, Some("refused")), "usage": lag(7, None) } })))),
        ("files-1", Ok(shard(json!({ "lagging": { "bills": lag(2, Some("timed out")) } })))),
        ("keys-0", Ok(shard(json!({ "lagging": { "bills": lag(4, Some("refused")) } })))),
        ("keys-1", Ok(shard(json!({})))),
    ]);
    let bills = lag(7, Some("files-0, keys-0: refused; files-1: timed out"));
    assert_eq!(json!(status.lagging), json!({ "bills": bills, "usage": lag(7, None) }));
    assert_eq!(status.state, AppState::Running);
    assert_eq!(status.cause, None);
}

#[test]
fn the_most_severe_state_wins_and_a_shard_without_an_answer_waits() {
    let paused = || Ok(shard(json!({ "state": "paused", "cause": "by an operator" })));
    let status = merged(vec![("files-0", Err(Problem::unavailable("a node is lost"))), ("keys-0", paused())]);
    assert_eq!(status.state, AppState::Paused);
    assert_eq!(status.cause.unwrap(), "keys-0: by an operator; files-0: a node is lost");
    assert_eq!(merged(vec![("files-0", Err(Problem::unavailable("a node is lost")))]).state, AppState::Waiting);
    assert_eq!(merged(vec![("files-0", paused()), ("keys-0", paused())]).cause.unwrap(), "by an operator");
}

#[test]
fn backlogs_add_up_and_are_as_old_as_the_oldest() {
    let sources = |files: u64, age: u64, down: serde_json::Value| {
        json!([{
            "name": "in", "backlog_files": files, "backlog_bytes": files * 10, "backlog_age_seconds": age,
            "missing_files": u64::MAX, "silent": [], "down": down,
        }])
    };
    let with_backlog =
        |files, age, host: &str| Ok(shard(json!({ "sources": sources(files, age, json!({ host: "no answer" })) })));
    let status = merged(vec![("files-0", with_backlog(1, 60, "a")), ("files-1", with_backlog(2, 5, "b"))]);
    assert_eq!(json!(status.sources), sources(3, 60, json!({ "a": "no answer", "b": "no answer" })));
}

#[test]
fn a_shorter_history_counts_with_its_first_point_before_it_starts() {
    let point = |at: &str, read| HistoryPoint {
        at: at.to_owned(),
        read,
        rejected: 0,
        partial: 0,
        steps: [].into(),
        backlog_files: 0,
        backlog_bytes: 0,
    };
    let shorter = vec![point("12:02", 100), point("12:04", 200)];
    let longer = vec![point("12:01", 1), point("12:03", 2), point("12:05", 3)];
    let expected = [point("12:01", 101), point("12:03", 102), point("12:05", 203)];
    assert_eq!(json!(super::history(&[shorter, longer])), json!(expected));
}

#[test]
fn the_answers_of_a_node_of_the_first_release_can_be_read() {
    let books = Books::default();
    let point = json!({ "at": "12:00", "read": 1, "rejected": 0, "backlog_files": 0, "backlog_bytes": 0 });
    assert_eq!(serde_json::from_value::<HistoryPoint>(point).unwrap().read, 1);
    let replayed = json!({ "records": books, "handed_on": 2, "unfit": 0, "changed": [], "complete": true });
    assert_eq!(serde_json::from_value::<Replayed>(replayed).unwrap().handed_on, 2);
    let row = json!({
        "unit": 3, "committed_at": "12:00", "outcome": "flushed", "records": books, "handed_on": 0, "held": 0,
        "rejects": {}, "unknown_tags": 0, "lookups": {}, "outputs": [],
    });
    assert_eq!(serde_json::from_value::<LedgerRow>(row).unwrap().unit, 3);
}
