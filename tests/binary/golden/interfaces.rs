//! The names that other programs rely on: routes and their fields, metrics, actors, and the editor's schema.

use serde_json::Value;

use super::{assert_golden, sorted_lines};
use crate::editor_schema::editor_schema;
use crate::site::{COPY, Running, Site, free_port, wait_for};

/// Prints a JSON document as an indented outline with sorted keys. The `annotations` are left out, but a property
/// that has the name of an annotation is kept.
fn outline(value: &Value, annotations: &[&str]) -> String {
    let mut value = value.clone();
    remove_annotations(&mut value, annotations);
    value.sort_all_objects();
    let mut text = String::new();
    write_outline(&value, 0, &mut text);
    text.trim_start().to_owned() + "\n"
}

fn remove_annotations(value: &mut Value, annotations: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, field| !annotations.contains(&name.as_str()) || field.is_object());
            fields.values_mut().for_each(|field| remove_annotations(field, annotations));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| remove_annotations(item, annotations)),
        _ => {}
    }
}

fn write_outline(value: &Value, depth: usize, text: &mut String) {
    const LONGEST_INLINE: usize = 140;
    let inline = value.to_string();
    let children = match value {
        _ if inline.len() <= LONGEST_INLINE => Vec::new(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (format!("{name}:"), field)).collect(),
        Value::Array(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        _ => Vec::new(),
    };
    if children.is_empty() {
        *text += &format!(" {inline}");
    }
    for (label, child) in children {
        *text += &format!("\n{}{label}", "  ".repeat(depth));
        write_outline(child, depth + 1, text);
    }
}

#[test]
fn the_editor_schema() {
    assert_golden("editor_schema", &outline(&editor_schema(&Site::empty()), &["description", "default"]));
}

#[test]
fn routes_and_their_fields() {
    let site = Site::new(COPY);
    let mut document = site.serve("").get("/openapi.json");
    document["info"]["version"].take();
    assert_golden("openapi", &outline(&document, &["description", "summary"]));
}

/// The type of each metric, and each series without its value.
pub(super) fn metric_lines(server: &Running) -> Vec<String> {
    let text = server.request("GET", "/metrics", &[], "").1;
    let line = |line: &str| match line.strip_prefix("# TYPE ") {
        Some(name_and_type) => Some(name_and_type.to_owned()),
        None if line.starts_with('#') => None,
        None => line.rsplit_once(' ').map(|(series, _)| series.replace(env!("CARGO_PKG_VERSION"), "<version>")),
    };
    text.lines().filter_map(line).collect()
}

/// Without the further workers that a machine with more than two cores has.
pub(super) fn actor_names(server: &Running) -> Vec<String> {
    let actors = server.get("/v1/actors");
    let names = actors.as_array().unwrap().iter().map(|actor| actor["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.split_once(".worker.").is_none_or(|(_, number)| ["0", "1"].contains(&number))).collect()
}

#[test]
fn metrics_and_actors() {
    let webhook = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new(&format!(
        "name: app
lookups:
  plans: {{ key: [id], schema: [id: int, plan: text], stores: {{ by_id: {{ key: [id], values: [plan] }} }} }}
sources:
  drop: {{ files: {{ directory: in, settle: 0s }}, schema: [id: int, at: timestamp] }}
  feed: {{ tcp: {{ listen: {} }}, schema: [id: int, at: timestamp] }}
chain:
  width: 2
  steps:
    - {{ from: [drop, feed], lookup: {{ store: plans.by_id, key: [id] }} }}
    - meter: {{ name: calls, labels: [plan] }}
    - meter: {{ name: ids, value: sum(id) }}
context:
  - groups: {{ by: [id], count: 2 }}
    steps: [{{ name: whole, stitch: {{ key: [id], time: at, values: {{ at: min(at) }}, complete: true, timeout: 1h }} }}]
  - groups: {{ by_value: \"CASE WHEN id < 5 THEN 'low' ELSE 'high' END\", names: [low, high] }}
    steps: [{{ name: once, dedup: {{ key: [id, at], time: at, keep: 1d }} }}]
sinks:
  rows: {{ gather: {{ rows: 100 }} }}
  shared: {{ export: {{ stream: calls }} }}
alerts: {{ webhook: 'http://{}' }}
",
        free_port(),
        webhook.local_addr().unwrap(),
    ));
    let server = site.serve("");
    server.call("PUT", "/v1/lookups/plans", "id,plan\n1,gold\n");
    site.deliver("a.csv", "id,at\n1,2026-03-01\n");
    server.wait_committed(1);
    wait_for("the commit's duration", || server.metric("millrace_commit_seconds_count{app=\"app\"}") > 0.0);
    assert_golden("actors", &sorted_lines(actor_names(&server)));
    assert_golden("metrics", &sorted_lines(metric_lines(&server)));
}
