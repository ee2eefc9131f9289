//! Every route of the admin API.

use millrace_cluster::ClusterStatus;
use millrace_runtime::trail::TraceAnswer;
use millrace_runtime::{
    ActorStatus, AggregatePage, AmendRequest, Amended, AppStatus, EditRequest, Entry, FailedFiles, HistoryPoint,
    LoadKind, Loaded, Outline, Posted, Question, Reconciliation, Replayed, RetriedFiles, SegmentStatus, StreamSample,
    WaitingList, WriteOffRequest,
};

use schemars::SchemaGenerator;

use super::operation::{Answer, Body, Operation};
use super::reruns::RerunStatus;
use super::{access, books, cluster, lookups, metrics, openapi, operations, posts, reruns, studio, watching};
use crate::authoring::{DebugReport, DraftedApp, Verdict};
use crate::jobs::RerunOrder;
use crate::logging::recent::LogLine;
use crate::studio::{AppText, Checked, Edit, EditPlan};

const FILE_SELECTORS: [&str; 6] = ["file", "source", "since", "until", "unit", "shard"];
const LOAD_PROBLEMS: &[u16] = &[400, 408, 409, 412, 413, 415, 422, 503];

pub(super) fn all() -> Vec<Operation> {
    [of_server(), of_apps(), of_books(), of_reruns(), of_lookups(), of_studio()].into_iter().flatten().collect()
}

/// Whether the route also answers before the first app is written, and while the apps restart for an edit.
pub(super) fn works_without_apps(path: &str) -> bool {
    ["/healthz", "/openapi.json", "/v1/access", "/v1/logs"].contains(&path) || path.starts_with("/v1/studio/")
}

fn of_server() -> Vec<Operation> {
    let text = || Answer::Other("text/plain");
    vec![
        Operation::new("health", "GET /healthz", async || "ok\n", "Check that the server is alive").answers(text()),
        Operation::new("readiness", "GET /readyz", operations::ready, "Check that every app is running")
            .answers(text())
            .refuses(&[503]),
        Operation::new("metrics", "GET /metrics", metrics::render, "Get the metrics, in Prometheus's text format")
            .answers(text()),
        Operation::new("openapi", "GET /openapi.json", openapi::serve, "Get this OpenAPI document")
            .gives::<serde_json::Value>(),
        Operation::new(
            "getAccess",
            "GET /v1/access",
            access::abilities,
            "Tell what the caller can do with this server",
        )
        .gives::<access::Abilities>(),
        Operation::new("logs", "GET /v1/logs", watching::logs, "List the log's last lines, newest first")
            .gives::<Vec<LogLine>>(),
        Operation::new("backup", "POST /v1/backup", operations::backup, "Download a backup of the whole server")
            .answers(Answer::Other("application/x-tar"))
            .refuses(&[409, 503]),
        Operation::new(
            "getCluster",
            "GET /v1/cluster",
            cluster::status,
            "Get the cluster's nodes and shards; null on a single server",
        )
        .gives::<Option<ClusterStatus>>(),
        Operation::new(
            "forgetNode",
            "DELETE /v1/cluster/nodes/{node}",
            cluster::forget,
            "Forget a node that will not come back",
        )
        .gives::<ClusterStatus>()
        .refuses(&[409, 503]),
        Operation::new("listActors", "GET /v1/actors", operations::actors, "List all actors")
            .gives::<Vec<ActorStatus>>(),
        Operation::new(
            "restartActor",
            "POST /v1/actors/{name}/restart",
            operations::restart,
            "Restart an actor, and reset its restart budget",
        )
        .refuses(&[503]),
        Operation::new(
            "failActor",
            "POST /v1/actors/{name}/fail",
            operations::fail,
            "Make an actor panic, to test recovery",
        )
        .refuses(&[409, 503]),
    ]
}

fn of_apps() -> Vec<Operation> {
    vec![
        Operation::new("listApps", "GET /v1/apps", operations::apps, "List all apps, with their states and totals")
            .gives::<Vec<AppStatus>>(),
        Operation::new("getApp", "GET /v1/apps/{app}", operations::app, "Get one app's state and totals")
            .gives::<AppStatus>(),
        Operation::new(
            "pauseApp",
            "POST /v1/apps/{app}/pause",
            operations::pause,
            "Pause an app, so that it takes no more input",
        )
        .gives::<AppStatus>()
        .refuses(&[503]),
        Operation::new("resumeApp", "POST /v1/apps/{app}/resume", operations::resume, "Resume a paused app")
            .gives::<AppStatus>()
            .refuses(&[503]),
        Operation::new(
            "reloadApp",
            "POST /v1/apps/{app}/reload",
            operations::reload,
            "Read the app file again, and apply it",
        )
        .gives::<AppStatus>()
        .refuses(&[409, 422, 503]),
        Operation::new(
            "flushApp",
            "POST /v1/apps/{app}/flush",
            operations::flush,
            "Emit all that the app holds: open windows, unfinished stitches and gathered rows",
        )
        .takes(&["step"])
        .gives::<AppStatus>()
        .refuses(&[400, 409, 503]),
        Operation::new("getGraph", "GET /v1/apps/{app}/graph", watching::graph, "Get an app's steps and actors")
            .gives::<Outline>()
            .refuses(&[503]),
        Operation::new(
            "getHistory",
            "GET /v1/apps/{app}/history",
            watching::history,
            "Get an app's totals and backlog over the last hour",
        )
        .gives::<Vec<HistoryPoint>>()
        .refuses(&[503]),
        Operation::new(
            "getSample",
            "GET /v1/apps/{app}/streams/{stream}",
            watching::sample,
            "Get recent rows of a source, step or sink",
        )
        .gives::<StreamSample>()
        .refuses(&[503]),
        Operation::new(
            "getAggregate",
            "GET /v1/apps/{app}/aggregates/{step}",
            operations::aggregates,
            "List an aggregate's open windows",
        )
        .takes(&["key", "where", "after", "limit"])
        .gives::<AggregatePage>()
        .refuses(&[400, 503]),
        Operation::new(
            "postRecords",
            "POST /v1/apps/{app}/sources/{source}",
            posts::post,
            "Send records to an HTTP source",
        )
        .takes(&["Idempotency-Key", "Content-Encoding"])
        .reads(Body::File)
        .gives::<Posted>()
        .refuses(&[400, 408, 413, 415, 422, 429, 503]),
    ]
}

fn of_books() -> Vec<Operation> {
    let amend = |operation: Operation| {
        operation.takes(AmendRequest::PARAMETERS).gives::<Amended>().refuses(&[400, 408, 409, 413, 503])
    };
    let ask = |id, route, question: Question, summary| {
        Operation::new(id, route, move |server, request| books::ask(question, server, request), summary)
            .takes(question.parameters())
            .takes(if question.parameters().is_empty() { &[] } else { &["shard"] })
            .answers(Answer::Json(Box::new(move |generator| question.schema(generator))))
            .refuses(&[400, 503])
    };
    vec![
        ask("listFiles", "GET /v1/apps/{app}/files", Question::Files, "Search the ledger, newest unit first"),
        Operation::new(
            "listFailedFiles",
            "GET /v1/apps/{app}/files/failed",
            books::failed_files,
            "List the failed files that have not been retried or removed",
        )
        .takes(&["shard"])
        .gives::<FailedFiles>()
        .refuses(&[400]),
        Operation::new(
            "listWaitingFiles",
            "GET /v1/apps/{app}/files/waiting",
            books::waiting_files,
            "List the files that wait to be read",
        )
        .takes(WaitingList::PARAMETERS)
        .takes(&["shard"])
        .gives::<WaitingList>()
        .refuses(&[400]),
        Operation::new(
            "retryFiles",
            "POST /v1/apps/{app}/files/retry",
            books::retry,
            "Move failed files back into the input",
        )
        .takes(&FILE_SELECTORS)
        .gives::<RetriedFiles>()
        .refuses(&[400, 503]),
        ask(
            "countRejects",
            "GET /v1/apps/{app}/rejects",
            Question::Rejects,
            "Count the rejected records that are held",
        ),
        ask(
            "listRejects",
            "GET /v1/apps/{app}/rejects/records",
            Question::RejectedRecords,
            "List the rejected records that are held",
        ),
        Operation::new("replayRejects", "POST /v1/apps/{app}/rejects/replay", books::replay, "Replay rejected records")
            .takes(Question::Rejects.parameters())
            .takes(&["shard"])
            .gives::<Replayed>()
            .refuses(&[400, 409, 503]),
        amend(Operation::new(
            "editRejects",
            "POST /v1/apps/{app}/rejects/edit",
            |server, request, body| books::amend(AmendRequest::Edit, server, request, body),
            "Change held rejects, and replay them",
        ))
        .reads(Body::Json(SchemaGenerator::subschema_for::<EditRequest>)),
        amend(Operation::new(
            "writeOffRejects",
            "POST /v1/apps/{app}/rejects/write-off",
            |server, request, body| books::amend(AmendRequest::WriteOff, server, request, body),
            "Give up held rejects for good, with a note",
        ))
        .reads(Body::Json(SchemaGenerator::subschema_for::<WriteOffRequest>)),
        Operation::new(
            "reconcile",
            "GET /v1/apps/{app}/reconciliation",
            |server, request| books::ask(Question::Reconciliation, server, request),
            "Add up what came in, went out and is held, and check that it balances",
        )
        .takes(Question::Reconciliation.parameters())
        .gives::<Reconciliation>()
        .refuses(&[400, 409, 503]),
        Operation::new(
            "applyCorrections",
            "POST /v1/apps/{app}/corrections",
            books::correct,
            "Commit the corrections that `millrace rerun --apply` has prepared as this unit",
        )
        .takes(&["unit"])
        .gives::<AppStatus>()
        .refuses(&[400, 409, 503]),
        Operation::new(
            "traceRecords",
            "GET /v1/apps/{app}/trace",
            |server, request| books::ask(Question::Trace, server, request),
            "Find records, and tell what became of each",
        )
        .takes(Question::Trace.parameters())
        .gives::<TraceAnswer>()
        .refuses(&[400, 409, 503]),
        ask(
            "listSenders",
            "GET /v1/apps/{app}/senders",
            Question::Senders,
            "List the senders, with the gaps in their sequence numbers",
        ),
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

fn of_reruns() -> Vec<Operation> {
    vec![
        Operation::new("getRerun", "GET /v1/apps/{app}/rerun", reruns::status, "Get the app's last rerun, if any")
            .gives::<Option<RerunStatus>>()
            .refuses(&[409]),
        Operation::new("startRerun", "POST /v1/apps/{app}/rerun", reruns::start, "Begin to work out corrections")
            .reads(Body::Json(SchemaGenerator::subschema_for::<RerunOrder>))
            .gives::<RerunStatus>()
            .refuses(&[400, 408, 409, 413]),
        Operation::new("cancelRerun", "DELETE /v1/apps/{app}/rerun", reruns::cancel, "Cancel the app's rerun")
            .gives::<Option<RerunStatus>>()
            .refuses(&[409]),
    ]
}

fn of_studio() -> Vec<Operation> {
    let text = || Body::Json(SchemaGenerator::subschema_for::<studio::DraftText>);
    let operations = [
        Operation::new("getLanguage", "GET /v1/studio/language", studio::language, "Get the schema of app files")
            .gives::<studio::Language>(),
        Operation::new("getAppFile", "GET /v1/studio/apps/{app}", studio::text, "Get the text of an app's file")
            .gives::<AppText>(),
        Operation::new("checkEdit", "POST /v1/studio/apps/{app}/check", studio::check, "Find the mistakes in a text")
            .reads(text())
            .gives::<Checked>(),
        Operation::new(
            "planEdit",
            "POST /v1/studio/apps/{app}/plan",
            studio::plan,
            "Tell what applying a text would do",
        )
        .reads(text())
        .gives::<EditPlan>(),
        Operation::new(
            "applyEdit",
            "POST /v1/studio/apps/{app}/apply",
            studio::apply,
            "Write the app's file, and run it",
        )
        .reads(Body::Json(SchemaGenerator::subschema_for::<Edit>))
        .gives::<AppStatus>(),
        Operation::new("draftApp", "POST /v1/studio/draft", studio::draft, "Draft an app for a sample file")
            .reads(Body::Form("`request`, which is JSON and may have an `encoding`, and the file `input`"))
            .gives::<DraftedApp>(),
        Operation::new("debugEdit", "POST /v1/studio/apps/{app}/debug", studio::debug, "Try a text on sample files")
            .reads(Body::Form(
                "`request`, which is JSON with the `text` and perhaps a `source` and a `focus`; files named `input` or \
                 `lookup.SEGMENT`",
            ))
            .gives::<DebugReport>(),
        Operation::new(
            "keepCase",
            "POST /v1/studio/apps/{app}/cases",
            studio::keep_case,
            "Keep a trial as a test case",
        )
        .reads(Body::Form(
            "`request`, which is JSON with the `text`, the case's `name` and perhaps a `source`; files named `input` \
                 or `lookup.SEGMENT`",
        ))
        .gives::<studio::Written>(),
        Operation::new(
            "runCases",
            "POST /v1/studio/apps/{app}/test",
            studio::run_cases,
            "Run the test cases on a text",
        )
        .reads(text())
        .gives::<Vec<Verdict>>(),
        Operation::new("addFile", "PUT /v1/studio/apps/{app}/files", studio::add_file, "Put a new file beside the app")
            .takes(&["path!"])
            .reads(Body::File)
            .gives::<studio::Written>(),
    ];
    operations.map(|operation| operation.refuses(&[400, 408, 409, 413, 422, 503])).into()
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
        Operation::new("listSegments", "GET /v1/lookups", lookups::list, "List all lookup segments")
            .gives::<Vec<SegmentStatus>>(),
        Operation::new(
            "loadSegments",
            "POST /v1/lookups",
            lookups::load_together,
            "Load several segments in one atomic change",
        )
        .takes(&["dry_run", "force", "plain"])
        .reads(Body::Form("Files, each named SEGMENT, SEGMENT.update or SEGMENT.delete"))
        .gives::<Vec<Loaded>>()
        .refuses(&[400, 404, 408, 409, 412, 413, 422, 503]),
        Operation::new("getSegment", "GET /v1/lookups/{segment}", lookups::status, "Get one segment, with its history")
            .gives::<SegmentStatus>(),
        load("replaceSegment", "PUT /v1/lookups/{segment}", LoadKind::Replace, "Replace all rows of a segment"),
        load("updateSegment", "PATCH /v1/lookups/{segment}", LoadKind::Update, "Add or overwrite rows"),
        // A store may be named `delete`, `refresh` or `rollback`, so GET on these paths is a lookup.
        load("deleteRows", "POST /v1/lookups/{segment}/delete", LoadKind::Delete, "Remove the rows with these keys")
            .shadowing(),
        change(Operation::new(
            "refreshSegment",
            "POST /v1/lookups/{segment}/refresh",
            lookups::refresh,
            "Load a segment again from its own file or query",
        ))
        .takes(&["force"])
        .shadowing(),
        change(Operation::new(
            "rollBackSegment",
            "POST /v1/lookups/{segment}/rollback",
            lookups::rollback,
            "Roll a segment back to an earlier version",
        ))
        .takes(&["to"])
        .shadowing(),
        Operation::new(
            "exportSegment",
            "GET /v1/lookups/{segment}/versions/{version}",
            lookups::export,
            "Export the rows of one version as CSV",
        )
        .answers(Answer::Other("text/csv"))
        .refuses(&[400, 503]),
        Operation::new("lookUp", "GET /v1/lookups/{segment}/{store}", lookups::get, "Look a key up in a store")
            .takes(&["key", "at"])
            .gives::<Entry>()
            .refuses(&[400, 503]),
    ]
}
