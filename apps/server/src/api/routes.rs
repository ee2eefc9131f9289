//! Every route of the admin API.

use millrace_cluster::ClusterStatus;
use millrace_runtime::{
    ActorStatus, AggregatePage, AppStatus, Entry, HistoryPoint, LoadKind, Loaded, Outline, Posted, Question, Replayed,
    RetriedFiles, SegmentStatus, StreamSample,
};

use super::operation::{Answer, Body, Operation};
use super::{books, cluster, lookups, metrics, openapi, operations, posts, watching};
use crate::logging::recent::LogLine;

const FILE_SELECTORS: [&str; 6] = ["file", "source", "since", "until", "unit", "shard"];
const LOAD_PROBLEMS: &[u16] = &[400, 408, 409, 412, 413, 415, 422, 503];

pub(super) fn all() -> Vec<Operation> {
    [of_server(), of_apps(), of_books(), of_lookups()].into_iter().flatten().collect()
}

fn of_server() -> Vec<Operation> {
    let text = || Answer::Other("text/plain");
    vec![
        Operation::new("health", "GET /healthz", async || "ok\n", "Whether every route can answer").answers(text()),
        Operation::new("readiness", "GET /readyz", operations::ready, "Whether every app is running")
            .answers(text())
            .refuses(&[503]),
        Operation::new("metrics", "GET /metrics", metrics::render, "Metrics, as Prometheus text").answers(text()),
        Operation::new("openapi", "GET /openapi.json", openapi::serve, "This document").gives::<serde_json::Value>(),
        Operation::new("logs", "GET /v1/logs", watching::logs, "The log's last lines, newest first")
            .gives::<Vec<LogLine>>(),
        Operation::new("backup", "POST /v1/backup", operations::backup, "A backup of the whole server")
            .answers(Answer::Other("application/x-tar"))
            .refuses(&[409, 503]),
        Operation::new(
            "getCluster",
            "GET /v1/cluster",
            cluster::status,
            "Its nodes and shards; null on a single server",
        )
        .gives::<Option<ClusterStatus>>(),
        Operation::new("forgetNode", "DELETE /v1/cluster/nodes/{node}", cluster::forget, "Give up a node that is gone")
            .gives::<ClusterStatus>()
            .refuses(&[409, 503]),
        Operation::new("listActors", "GET /v1/actors", operations::actors, "Every actor").gives::<Vec<ActorStatus>>(),
        Operation::new(
            "restartActor",
            "POST /v1/actors/{name}/restart",
            operations::restart,
            "Restart it with a fresh budget",
        )
        .refuses(&[503]),
        Operation::new("failActor", "POST /v1/actors/{name}/fail", operations::fail, "Make it panic, as a drill")
            .refuses(&[409, 503]),
    ]
}

fn of_apps() -> Vec<Operation> {
    vec![
        Operation::new("listApps", "GET /v1/apps", operations::apps, "Every app's state and totals")
            .gives::<Vec<AppStatus>>(),
        Operation::new("getApp", "GET /v1/apps/{app}", operations::app, "One app's state and totals")
            .gives::<AppStatus>(),
        Operation::new("pauseApp", "POST /v1/apps/{app}/pause", operations::pause, "Take no more input")
            .gives::<AppStatus>()
            .refuses(&[503]),
        Operation::new("resumeApp", "POST /v1/apps/{app}/resume", operations::resume, "End a pause")
            .gives::<AppStatus>()
            .refuses(&[503]),
        Operation::new(
            "reloadApp",
            "POST /v1/apps/{app}/reload",
            operations::reload,
            "Apply the app file as it is now",
        )
        .gives::<AppStatus>()
        .refuses(&[409, 422, 503]),
        Operation::new(
            "flushApp",
            "POST /v1/apps/{app}/flush",
            operations::flush,
            "Give out open windows and all else that is held",
        )
        .takes(&["step"])
        .gives::<AppStatus>()
        .refuses(&[400, 409, 503]),
        Operation::new("getGraph", "GET /v1/apps/{app}/graph", watching::graph, "Its steps and actors")
            .gives::<Outline>()
            .refuses(&[503]),
        Operation::new(
            "getHistory",
            "GET /v1/apps/{app}/history",
            watching::history,
            "Its totals and backlog over the last hour",
        )
        .gives::<Vec<HistoryPoint>>()
        .refuses(&[503]),
        Operation::new(
            "getSample",
            "GET /v1/apps/{app}/streams/{stream}",
            watching::sample,
            "Recent rows of a source, step or sink",
        )
        .gives::<StreamSample>()
        .refuses(&[503]),
        Operation::new(
            "getAggregate",
            "GET /v1/apps/{app}/aggregates/{step}",
            operations::aggregates,
            "An aggregate's open windows",
        )
        .takes(&["key", "after", "limit"])
        .gives::<AggregatePage>()
        .refuses(&[400, 503]),
        Operation::new(
            "postRecords",
            "POST /v1/apps/{app}/sources/{source}",
            posts::post,
            "Give records to an HTTP source",
        )
        .takes(&["Idempotency-Key", "Content-Encoding"])
        .reads(Body::File)
        .gives::<Posted>()
        .refuses(&[400, 408, 413, 415, 422, 429, 503]),
    ]
}

fn of_books() -> Vec<Operation> {
    let ask = |id, route, question: Question, summary| {
        Operation::new(id, route, move |server, request| books::ask(question, server, request), summary)
            .takes(question.parameters())
            .takes(if question.parameters().is_empty() { &[] } else { &["shard"] })
            .answers(Answer::Json(Box::new(move |generator| question.schema(generator))))
            .refuses(&[400, 503])
    };
    vec![
        ask("listFiles", "GET /v1/apps/{app}/files", Question::Files, "The ledger, newest first"),
        Operation::new("retryFiles", "POST /v1/apps/{app}/files/retry", books::retry, "Make failed files input again")
            .takes(&FILE_SELECTORS)
            .gives::<RetriedFiles>()
            .refuses(&[400, 503]),
        ask("countRejects", "GET /v1/apps/{app}/rejects", Question::Rejects, "How many rejected records are held"),
        ask(
            "listRejects",
            "GET /v1/apps/{app}/rejects/records",
            Question::RejectedRecords,
            "The rejected records that are held",
        ),
        Operation::new("replayRejects", "POST /v1/apps/{app}/rejects/replay", books::replay, "Replay rejected records")
            .takes(Question::Rejects.parameters())
            .takes(&["shard"])
            .gives::<Replayed>()
            .refuses(&[400, 409, 503]),
        ask("listSenders", "GET /v1/apps/{app}/senders", Question::Senders, "Senders, with the gaps in their numbers"),
        Operation::new(
            "forgetSender",
            "DELETE /v1/apps/{app}/senders",
            books::forget_sender,
            "Forget a sender and its gaps",
        )
        .takes(&["source!", "sender"])
        .gives::<books::Forgotten>()
        .refuses(&[400, 503]),
    ]
}

fn of_lookups() -> Vec<Operation> {
    let change =
        |operation: Operation| operation.takes(&["dry_run", "If-Match"]).gives::<Loaded>().refuses(LOAD_PROBLEMS);
    let load = |id, route, kind, summary| {
        let operation =
            Operation::new(id, route, move |server, request, body| lookups::load(kind, server, request, body), summary);
        change(operation).takes(&["force", "plain", "Content-Encoding"]).reads(Body::File)
    };
    vec![
        Operation::new("listSegments", "GET /v1/lookups", lookups::list, "Every segment").gives::<Vec<SegmentStatus>>(),
        Operation::new("loadSegments", "POST /v1/lookups", lookups::load_together, "Several loads as one")
            .takes(&["dry_run", "force", "plain"])
            .reads(Body::Form)
            .gives::<Vec<Loaded>>()
            .refuses(&[400, 404, 408, 409, 412, 413, 422, 503]),
        Operation::new("getSegment", "GET /v1/lookups/{segment}", lookups::status, "One segment, with its history")
            .gives::<SegmentStatus>(),
        load("replaceSegment", "PUT /v1/lookups/{segment}", LoadKind::Replace, "Replace all rows"),
        load("updateSegment", "PATCH /v1/lookups/{segment}", LoadKind::Update, "Add or overwrite rows"),
        // A store may have any of these three names.
        load("deleteRows", "POST /v1/lookups/{segment}/delete", LoadKind::Delete, "Remove the rows with these keys")
            .shadowing(),
        change(Operation::new(
            "refreshSegment",
            "POST /v1/lookups/{segment}/refresh",
            lookups::refresh,
            "Load its own file or query",
        ))
        .takes(&["force"])
        .shadowing(),
        change(Operation::new(
            "rollBackSegment",
            "POST /v1/lookups/{segment}/rollback",
            lookups::rollback,
            "Go back to earlier rows",
        ))
        .takes(&["to"])
        .shadowing(),
        Operation::new(
            "exportSegment",
            "GET /v1/lookups/{segment}/versions/{version}",
            lookups::export,
            "A version's rows",
        )
        .answers(Answer::Other("text/csv"))
        .refuses(&[400, 503]),
        Operation::new("lookUp", "GET /v1/lookups/{segment}/{store}", lookups::get, "What a store has for a key")
            .takes(&["key", "at"])
            .gives::<Entry>()
            .refuses(&[400, 503]),
    ]
}
