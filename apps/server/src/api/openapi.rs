//! The OpenAPI document, made from the routes and from the types of their answers.

use std::collections::BTreeSet;

use actix_web::http::StatusCode;
use actix_web::web::Json;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::access::OPEN_ROUTES;
use super::operation::{Answer, Body, Operation};
use super::{Problem, routes};

const TIME: &str = "A time such as `2026-03-01` or `2026-03-01T08:00:00Z`, or an age such as `12h`";
const REJECT: &str = "[0-9]{1,19}(:[^,]+)?:[0-9]{1,19}";
const SHARD: &str = "(files|keys)-[0-9]{1,2}";

fn matching(pattern: &str) -> Value {
    json!({ "type": "string", "pattern": format!("^({pattern})$") })
}

/// A name that starts with a capital is a header. A name that ends in `!` is required.
fn parameter(spelled: &str) -> Value {
    let name = spelled.trim_end_matches('!');
    let text = json!({ "type": "string" });
    let flag = json!({ "type": "boolean" });
    let number = json!({ "type": "integer", "minimum": 0, "maximum": u64::MAX });
    let time = json!({ "type": "string", "minLength": 2, "examples": ["2026-03-01T08:00:00Z"] });
    let versions = matching(r#"\s*(\*|"*[0-9]{1,19}"*(\s*,\s*"*[0-9]{1,19}"*)*)\s*"#);
    let rest = format!("{SHARD}:[0-9]{{1,20}}");
    let (schema, description) = match name {
        "file" => (text, "A file's name or path; `*` and `?` are wildcards"),
        "source" => (text, "A source's name"),
        "sender" => (text, "A sender's name, if the source tells its senders apart"),
        "since" | "until" => (time, TIME),
        "unit" => (number, "A unit's number"),
        "record" => (number, "A record's number in the input of `unit`"),
        "where" => (
            json!({ "type": "array", "items": text }),
            "`FIELD=VALUE`, for a field of the `by` of the trace or the aggregate",
        ),
        "before" => (
            matching(&format!("[0-9]{{1,19}}|{rest}(,{rest})*")),
            "Only units with a lower number. For the next page, give the `next` of the previous page",
        ),
        "shard" => (matching(SHARD), "In a cluster, only this shard; a single server refuses it"),
        "step" => (
            json!({ "type": "array", "items": { "type": "string", "minLength": 1 } }),
            "A step that holds rows, or a sink that gathers; by default all",
        ),
        "id" => (matching(&format!("{REJECT}(,{REJECT})*")), "The ids of held rejects, with commas between them"),
        "day" => (
            matching("[0-9]{4}-[0-9]{2}-[0-9]{2}|today|yesterday"),
            "A day in the app's time zone, in place of `since` and `until`",
        ),
        "text" => (text, "A part of the rejected record, or of the detail of its rejection, in any case"),
        "path" => (text, "The path of a new file, below the app file's directory"),
        "reason" => (text, "A reason for which records were rejected"),
        "outcome" => (json!({ "type": "string", "enum": millrace_runtime::OUTCOMES }), "Only units with this outcome"),
        "checksum" => (text, "The start of a file's BLAKE3 hash"),
        "limit" => (
            json!({ "type": "integer", "minimum": 1, "maximum": 10_000 }),
            "The largest number of entries in one answer",
        ),
        "after" => (text, "The `next` of the previous page"),
        "key" => (json!({ "type": "array", "items": text }), "One value for each part of the key"),
        "at" => (time, "The time at which the row must be valid; by default now"),
        "to" => (number, "The version to go back to; by default the previous version"),
        "dry_run" => (flag, "Make every check, and change nothing"),
        "force" => (flag, "Load even if that empties the segment, or shrinks it by more than `max_shrink_percent`"),
        "plain" => (flag, "The body is CSV as an export writes it, whatever the segment's own format is"),
        "If-Match" => (versions, "Change the segment only if it is at this version, which its `ETag` gives"),
        "Content-Encoding" => {
            (json!({ "type": "string", "enum": ["identity", "gzip", "zstd"] }), "How the body is compressed")
        }
        "Idempotency-Key" => (
            json!({ "type": "string", "minLength": 1, "maxLength": 255 }),
            "A body that is sent again with the same key is not processed twice",
        ),
        _ => unreachable!("every parameter of a route is described here"),
    };
    let place = if name.starts_with(char::is_uppercase) { "header" } else { "query" };
    json!({ "name": name, "in": place, "required": name != spelled, "description": description, "schema": schema })
}

fn placeholder(name: &str) -> Value {
    let pattern = if name == "version" { "current|[0-9]{1,18}" } else { "[A-Za-z0-9_-]+([.@][A-Za-z0-9_-]+)*" };
    json!({ "name": name, "in": "path", "required": true, "schema": matching(pattern) })
}

fn describe(operation: &Operation, generator: &mut SchemaGenerator) -> Value {
    let placeholders = Vec::from_iter(
        operation.path.split('/').filter_map(|step| step.strip_prefix('{')?.strip_suffix('}')).map(placeholder),
    );
    let is_open = OPEN_ROUTES.contains(&operation.path);
    let mut responses = match &operation.answer {
        Answer::Accepted => json!({ "202": { "description": "Accepted" } }),
        Answer::Json(schema) => {
            json!({ "200": { "description": "OK", "content": { "application/json": { "schema": schema(generator) } } } })
        }
        Answer::Other(kind) => json!({ "200": { "description": "OK", "content": { *kind: {} } } }),
    };
    let usual = [
        (!is_open).then_some(401),
        Some(403),
        (!placeholders.is_empty()).then_some(404),
        (!routes::works_without_apps(operation.path)).then_some(503),
    ];
    for status in BTreeSet::from_iter(usual.into_iter().flatten().chain(operation.problems.iter().copied())) {
        responses[status.to_string()] = json!({
            "description": StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()),
            "content": { "application/problem+json": { "schema": generator.subschema_for::<Problem>() } },
        });
    }
    let mut described = json!({
        "operationId": operation.id,
        "summary": operation.summary,
        "parameters": Vec::from_iter(placeholders.into_iter().chain(operation.parameters.iter().copied().map(parameter))),
        "responses": responses,
        "security": if is_open { json!([]) } else { json!([{ "token": [] }]) },
    });
    let file = json!({ "type": "string", "format": "binary" });
    described.as_object_mut().expect("it was made as one").extend(operation.body.as_ref().map(|body| {
        let (description, kind, schema) = match body {
            Body::File => ("A file in the declared format", "application/octet-stream", file),
            Body::Json(schema) => ("The request", "application/json", json!(schema(generator))),
            Body::Form(parts) => (
                *parts,
                "multipart/form-data",
                json!({ "type": "object", "minProperties": 1, "additionalProperties": file }),
            ),
        };
        (
            "requestBody".to_owned(),
            json!({ "description": description, "required": !matches!(body, Body::File), "content": { kind: { "schema": schema } } }),
        )
    }));
    described
}

pub(super) async fn serve() -> Json<Value> {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for operation in routes::all() {
        paths[operation.path][operation.method.as_str().to_lowercase()] = describe(&operation, &mut generator);
    }
    let token =
        json!({ "type": "http", "scheme": "bearer", "description": "Required if the server has MILLRACE_TOKEN set" });
    Json(json!({
        "openapi": "3.1.0",
        "info": { "title": "Millrace admin API", "version": env!("CARGO_PKG_VERSION"), "description": "Later releases may add fields to the answers." },
        "paths": paths,
        "components": { "schemas": generator.take_definitions(true), "securitySchemes": { "token": token } },
    }))
}
