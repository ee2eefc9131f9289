//! The OpenAPI document, against what the server answers.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Map, Value, json};

use crate::cluster::Cluster;
use crate::editing;
use crate::site::{COPY, Running, Site, expect_status, validate, wait_for};

/// The method, the path and query, and the body for each operation, by its id.
const REQUESTS: &str = r#"replaceSegment PUT /v1/lookups/tariff prefix,zone,per_minute|44,uk,1|1,us,2
updateSegment PATCH /v1/lookups/tariff prefix,zone,per_minute|7,x,1
updateSegment PATCH /v1/lookups/tariff prefix,zone,per_minute|7,x,free
deleteRows POST /v1/lookups/tariff/delete prefix|7
rollBackSegment POST /v1/lookups/tariff/rollback
refreshSegment POST /v1/lookups/tariff/refresh
loadSegments POST /v1/lookups --b|content-disposition: form-data; name=tariff.delete||prefix|1|--b--|
listSegments GET /v1/lookups
getSegment GET /v1/lookups/tariff
getSegment GET /v1/lookups/other
lookUp GET /v1/lookups/tariff/by_number?key=4420
exportSegment GET /v1/lookups/tariff/versions/current
postRecords POST /v1/apps/rating/sources/posted id|1|x
health GET /healthz
readiness GET /readyz
metrics GET /metrics
openapi GET /openapi.json
logs GET /v1/logs
getAccess GET /v1/access
listFailedFiles GET /v1/apps/rating/files/failed
listWaitingFiles GET /v1/apps/rating/files/waiting
startRerun POST /v1/apps/rating/rerun {}
getRerun GET /v1/apps/rating/rerun
cancelRerun DELETE /v1/apps/rating/rerun
updateSegment PATCH /v1/lookups/tariff?dry_run prefix,zone,per_minute|44,x,1
listActors GET /v1/actors
listApps GET /v1/apps
getApp GET /v1/apps/rating
getGraph GET /v1/apps/rating/graph
getHistory GET /v1/apps/rating/history
getSample GET /v1/apps/rating/streams/sink.voice
getAggregate GET /v1/apps/rating/aggregates/daily?limit=1
listFiles GET /v1/apps/rating/files
listFiles GET /v1/apps/rating/files?limit=x
retryFiles POST /v1/apps/rating/files/retry
countRejects GET /v1/apps/rating/rejects
listRejects GET /v1/apps/rating/rejects/records
replayRejects POST /v1/apps/rating/rejects/replay
applyCorrections POST /v1/apps/rating/corrections?unit=1
traceRecords GET /v1/apps/rating/trace?limit=1000
editRejects POST /v1/apps/rating/rejects/edit?reason=malformed&source=switches {"fields":{"duration":"1"}}
writeOffRejects POST /v1/apps/rating/rejects/write-off?reason=unknown_subscriber {"note":"test"}
listFiles GET /v1/apps/rating/files?limit=2
reconcile GET /v1/apps/rating/reconciliation
listSenders GET /v1/apps/rating/senders
forgetSender DELETE /v1/apps/rating/senders?source=switches
backup POST /v1/backup
getCluster GET /v1/cluster
forgetNode DELETE /v1/cluster/nodes/gone
flushApp POST /v1/apps/rating/flush?step=daily
reloadApp POST /v1/apps/rating/reload
pauseApp POST /v1/apps/rating/pause
readiness GET /readyz
resumeApp POST /v1/apps/rating/resume
failActor POST /v1/actors/rating.chain.0/fail
restartActor POST /v1/actors/rating.chain.0/restart"#;

/// For a server without an app. `TEXT` stands for one, as a string of JSON.
const EDITS: &str = r#"getLanguage GET /v1/studio/language
draftApp POST /v1/studio/draft --b|content-disposition: form-data; name=request||{}|SAMPLE
checkEdit POST /v1/studio/apps/new/check {"text":"name: 1 2"}
checkEdit POST /v1/studio/apps/new/check {"text":TEXT}
planEdit POST /v1/studio/apps/new/plan {"text":TEXT}
debugEdit POST /v1/studio/apps/new/debug --b|content-disposition: form-data; name=request||{"text":TEXT}|SAMPLE
debugEdit POST /v1/studio/apps/new/debug --b|content-disposition: form-data; name=request||{"text":TEXT,"focus":{"record":{"number":1}}}|SAMPLE
keepCase POST /v1/studio/apps/new/cases --b|content-disposition: form-data; name=request||{"text":TEXT,"name":"one"}|SAMPLE
runCases POST /v1/studio/apps/new/test {"text":TEXT}
addFile PUT /v1/studio/apps/new/files?path=notes.txt hello
listApps GET /v1/apps
applyEdit POST /v1/studio/apps/new/apply {"text":TEXT,"version":"af1349b9f5f9a1a6"}
getAppFile GET /v1/studio/apps/app"#;
const SAMPLE: &str = "--b|content-disposition: form-data; name=input; filename=a.csv||id,note|1,a|x,b||--b--|";

fn site() -> Site {
    let site = Site::of_example("rating");
    site.edit("sources:\n", "sources:\n  posted: { http: {}, schema: [id: int] }\n");
    site.edit(
        "- reject: { when: duration < 0, reason: negative_duration }",
        "- { from: switches, filter: duration >= 0 }",
    );
    site.edit(r"pattern: '\.csv(\.gz)?$'", r"pattern: '_(?<number>\d+)'");
    site.edit("    format: csv\n", "    sequence: { number: 'file.number::int * 2' }\n");
    site
}

#[test]
fn the_document_is_valid_and_every_operation_answers_as_it_says() {
    let site = site();
    site.edit("sinks:\n", "trace: { by: imsi }\nmeasures: { charge: charge }\nsinks:\n");
    assert_eq!(refused_operations(&site, &site.serve("")), ["forgetNode", "applyCorrections"]);
}

#[test]
fn so_they_do_on_a_node_of_a_cluster() {
    let mut cluster = Cluster::new(site());
    cluster.start_all(&["gone", "a", "b"]);
    cluster.kill("gone");
    cluster.wait_settled();
    let has_first = |name: &&str| cluster.holder("files-0") == *name;
    let other = ["a", "b"].into_iter().find(|name| !has_first(name)).unwrap();
    assert_eq!(
        refused_operations(&cluster.site, &cluster.nodes[other]),
        [
            "backup",
            "editRejects",
            "writeOffRejects",
            "reconcile",
            "applyCorrections",
            "traceRecords",
            "getRerun",
            "startRerun",
            "cancelRerun"
        ]
    );
}

#[test]
fn so_do_the_routes_of_the_studio() {
    let site = Site::empty();
    let requests = EDITS.replace("TEXT", &json!(COPY).to_string()).replace("SAMPLE", SAMPLE);
    assert!(refusals(&site, &editing::serve(&site, ""), &requests, true).is_empty());
}

#[test]
fn the_document_allows_the_parameters_that_the_server_does() {
    let mut cluster = Cluster::new(site());
    cluster.start_all(&["a"]);
    let site = &cluster.site;
    let node = cluster.any();
    wait_for("both files", || node.get("/v1/apps/rating")["files"]["committed"] == 2);
    let document = node.get("/openapi.json");
    let page = node.get("/v1/apps/rating/files?limit=1");
    for (method, route, name, sound) in [
        ("GET", "files", "before", page["next"].as_str().unwrap()),
        ("GET", "files", "shard", "keys-3"),
        ("POST", "flush", "step", "daily"),
    ] {
        let parameters = &document["paths"][format!("/v1/apps/{{app}}/{route}")][method.to_lowercase()]["parameters"];
        let schema = &parameters.as_array().unwrap().iter().find(|known| known["name"] == name).unwrap()["schema"];
        for (value, status) in [(sound, 200), ("", 400)] {
            assert_eq!(node.status_of(method, &format!("/v1/apps/rating/{route}?{name}={value}")), status, "{name}");
            site.write("value.json", json!(value).to_string());
            validate(site, (status != 200).into(), schema.get("items").unwrap_or(schema), &[site.path("value.json")]);
        }
    }
}

fn refused_operations(site: &Site, server: &Running) -> Vec<String> {
    wait_for("both files", || server.get("/v1/apps/rating")["files"]["committed"] == 2);
    refusals(site, server, REQUESTS, false)
}

/// Makes every request, and holds its answer against the document. Returns the operations that have not succeeded, of
/// the studio or of the rest.
fn refusals(site: &Site, server: &Running, requests: &str, is_studio: bool) -> Vec<String> {
    let document = server.get("/openapi.json");
    site.write("openapi.json", document.to_string());
    expect_status(0, Command::new("openapi-spec-validator").arg(site.path("openapi.json")));

    let operations =
        || document["paths"].as_object().unwrap().values().flat_map(|path| path.as_object().unwrap().values());
    let mut schemas = Map::new();
    let mut answers = Map::new();
    let mut succeeded = BTreeSet::new();
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    for line in requests.lines() {
        let [id, method, path, body] = std::array::from_fn(|at| line.splitn(4, ' ').nth(at).unwrap_or_default());
        let kind = if body.starts_with("--b") { "multipart/form-data; boundary=b" } else { "application/octet-stream" };
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", server.url))
            .header("authorization", format!("Bearer {}", editing::TOKEN))
            .header("content-type", kind);
        let mut reply = agent.run(request.body(body.replace('|', "\r\n")).unwrap()).unwrap();
        let described = &operations().find(|operation| operation["operationId"] == id).unwrap()["responses"]
            [reply.status().as_str()];
        let content = reply.body().mime_type().map_or(described, |kind| &described["content"][kind]);
        assert!(content.is_object(), "{line}: {reply:?}");
        succeeded.extend(reply.status().is_success().then_some(id));
        let bytes = reply.body_mut().read_to_vec().unwrap();
        if let Some(schema) = content.get("schema") {
            schemas.insert(line.into(), schema.clone());
            answers.insert(line.into(), serde_json::from_slice(&bytes).unwrap());
        }
    }
    site.write("answers.json", Value::from(answers).to_string());
    validate(
        site,
        0,
        &json!({ "properties": schemas, "components": document["components"] }),
        &[site.path("answers.json")],
    );
    let own = document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.contains("/studio/") == is_studio);
    let ids = own
        .flat_map(|(_, path)| path.as_object().unwrap().values())
        .map(|operation| operation["operationId"].as_str().unwrap());
    ids.filter(|id| !succeeded.contains(id)).map(str::to_owned).collect()
}
