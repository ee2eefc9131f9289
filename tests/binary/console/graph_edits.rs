//! The graph's edits, on every example and on YAML in each style.

use serde_json::json;

use crate::site::{Site, project_files};

const STYLES: [&str; 4] = [
    "name: app\nsources:\n  a: { files: { directory: in }, schema: [id: int] }\nchain:\nsinks:\n  rows: # all\n",
    "{ name: app, sources: { a: { files: { directory: in }, schema: [id: int] } }, sinks: { rows: {} } }",
    "name: app
sources: { a: { files: { directory: in }, schema: [id: int] } } # one
chain: { steps: [filter: id > 0, { set: { b: 1 } }] } # two
context: [{ steps: [{ name: once, dedup: { key: [id, timestamp '2026-03-01'], time: timestamp '2026-03-01', keep: 1d, duplicates: again } }] }]
sinks: { rows: { from: [once, again] }, log: { from: ledger } }",
    "name: app
sources:
    a:
        files: { directory: in }
        schema: [id: int]
chain:
    width: 1
    steps:
    # first
    -
        filter:
            where: >
                id > 0
            else: rest

    # second
    -   split:
            streams: [low: id < 5]
            else: high   # third
    - union:
        - low # fourth
        - high
sinks:
    rows:
        from:
            - rest # fifth
",
];

#[test]
fn every_edit_gives_the_wiring_that_was_meant_and_keeps_the_comments() {
    let site = Site::empty();
    let examples =
        project_files("apps/examples").into_iter().filter(|it| it.join("app.yaml").exists() && !it.ends_with("custom"));
    let texts = examples.map(|example| (example.clone(), std::fs::read_to_string(example.join("app.yaml")).unwrap()));
    // Grammars are named relative to the app file.
    let grammar = regex::Regex::new(r"grammar: (\w+\.asn)").unwrap();
    let texts = texts
        .map(|(example, text)| grammar.replace_all(&text, format!("grammar: {}/$1", example.display())).into_owned());
    let apps = Vec::from_iter(
        texts.chain(STYLES.map(str::to_owned)).map(|text| json!({ "name": text.lines().next(), "text": text })),
    );
    let (_server, browser) = super::studio::open(&site, "");
    let script = format!("{}\nreturn editAll(...arguments)", include_str!("graph_edits.js"));
    let result = browser.send("/execute/sync", json!({ "script": script, "args": [apps] }));
    let faults = Vec::from_iter(result["faults"].as_array().unwrap().iter().map(|fault| fault.as_str().unwrap()));
    assert!(faults.is_empty(), "{} faults, such as:\n{}", faults.len(), faults[..faults.len().min(4)].join("\n\n"));
    assert!(result["edits"].as_u64().unwrap() > 200, "{result}");
}
