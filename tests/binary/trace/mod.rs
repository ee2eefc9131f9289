//! `millrace trace`, the trail that it reads, and rows that cite their input.

mod aftermath;
mod citing;
mod kills;
mod storage;
mod stories;

use serde_json::Value;

use crate::site::Site;

#[track_caller]
pub(crate) fn search(site: &Site, query: &str) -> Value {
    site.expect(0, &format!("trace app.yaml --json {query}")).parse().unwrap()
}

/// The records that a search finds, oldest first.
#[track_caller]
pub(crate) fn found(site: &Site, query: &str) -> Vec<Value> {
    search(site, query)["records"].as_array().unwrap().iter().rev().cloned().collect()
}

/// Each as `unit:record`.
#[track_caller]
fn found_ids(site: &Site, query: &str) -> Vec<String> {
    found(site, query).iter().map(|record| format!("{}:{}", record["unit"], record["record"])).collect()
}

fn events(part: &Value) -> &[Value] {
    part["events"].as_array().unwrap()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, str::to_owned)
}

/// The values of a `row` event, as a line of CSV.
fn line_of(row: &Value) -> String {
    Vec::from_iter(row["values"].as_object().unwrap().values().map(plain)).join(",")
}

/// One line for each part of a record's story, such as `read 1: taken once; row rated ann,10`.
pub(crate) fn outline(record: &Value) -> Vec<String> {
    let event = |event: &Value| {
        let words = match event["event"].as_str().unwrap() {
            "row" | "reversed" => vec![plain(&event["sink"]), line_of(event)],
            "duplicate" => vec![format!("of {}:{}", event["of"]["unit"], event["of"]["record"])],
            "edited" => vec![plain(&event["after"]["raw"])],
            _ => ["step", "stream", "reason"].iter().filter_map(|key| event.get(key)).map(plain).collect(),
        };
        [vec![plain(&event["event"])], words].concat().join(" ")
    };
    let part = |part: &Value| {
        let events = Vec::from_iter(events(part).iter().map(event)).join("; ");
        format!("{} {}: {events}", plain(&part["action"]), part["unit"]).trim_end().to_owned()
    };
    record["story"].as_array().unwrap().iter().map(part).collect()
}

/// The outline of the only record that a search finds.
#[track_caller]
pub(crate) fn story(site: &Site, query: &str) -> Vec<String> {
    let records = found(site, query);
    assert_eq!(records.len(), 1, "{records:#?}");
    outline(&records[0])
}
