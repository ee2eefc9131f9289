//! `millrace schema`, against what `check` takes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::site::{COPY, Site, assert_says, project_files, validate};

/// No key is like it, so `check` lists them all.
const STRANGER: &str = "qqqqqqqqqqqqqqqq";

pub(crate) fn editor_schema(site: &Site) -> Value {
    site.expect(0, "schema").parse().unwrap()
}

/// For each map with fixed keys: those keys, and the least that has [`STRANGER`] in their place. `open` has the
/// references that lead here, because a field's `fields` refer to fields again.
fn probes(schema: &Value, root: &Value, open: &[&Value]) -> Vec<(BTreeSet<String>, Value)> {
    let within = |inner: &Value, wrap: &dyn Fn(Value) -> Value| {
        Vec::from_iter(probes(inner, root, open).into_iter().map(|(keys, probe)| (keys, wrap(probe))))
    };
    let mut found = Vec::new();
    for (keyword, inner) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            "$ref" if !open.contains(&inner) => {
                let target = root.pointer(&inner.as_str().unwrap()[1..]).unwrap();
                found.extend(probes(target, root, &[open, &[inner]].concat()));
            }
            "anyOf" | "allOf" => found.extend(inner.as_array().unwrap().iter().flat_map(|one| probes(one, root, open))),
            "items" => found.extend(within(inner, &|probe| json!([probe]))),
            "additionalProperties" => found.extend(within(inner, &|probe| json!({ "one": probe }))),
            "properties" => {
                let options = inner.as_object().unwrap();
                found.push((options.keys().cloned().collect(), json!({ STRANGER: 1 })));
                found.extend(options.iter().flat_map(|(key, option)| within(option, &|probe| json!({ key: probe }))));
            }
            _ => {}
        }
    }
    found
}

fn laid_over(base: &Value, probe: &Value) -> Value {
    if let (Some(base), Some(probe)) = (base.get(0), probe.get(0)) {
        return json!([laid_over(base, probe)]);
    }
    let (Some(entries), true) = (probe.as_object(), base.is_object()) else { return probe.clone() };
    let mut merged = base.clone();
    entries.iter().for_each(|(key, value)| merged[key] = laid_over(&base[key], value));
    merged
}

/// `check` looks into some maps only where what stands around them is sound.
fn surroundings() -> [Value; 6] {
    let app = |source: Value| {
        json!({
            "name": "app",
            "schemas": { "all": [{ "one": "text" }] },
            "lookups": { "one": { "schema": "all", "key": "one" } },
            "sources": { "one": source },
            "sinks": { "one": {} },
        })
    };
    let plain = app(json!({ "files": { "directory": "in" }, "schema": "all" }));
    let query = json!({ "steps": [{ "query": { "key": { "a": "one" }, "values": [{ "b": "text" }] } }] });
    [
        plain.clone(),
        app(json!({ "tcp": { "listen": 1 }, "records": { "one": { "when": "a", "schema": "all" } } })),
        json!({}),
        app(json!({ "format": "avro", "schema": "all" })),
        laid_over(&plain, &json!({ "chain": query, "context": query })),
        laid_over(&plain, &json!({ "context": [query] })),
    ]
}

#[test]
fn it_offers_the_keys_that_check_takes() {
    let site = Site::empty();
    let schema = editor_schema(&site);
    let mut compared = BTreeSet::new();
    let probes = probes(&schema, &schema, &[]);
    for (keys, probe) in &probes {
        for app in surroundings().map(|base| format!("{:#}", laid_over(&base, probe))) {
            let refusal_of = |key: &str| {
                site.write("app.yaml", app.replace(STRANGER, key));
                let said = String::from_utf8(site.command("check app.yaml").output().unwrap().stderr).unwrap();
                let (_, rest) = ["key", "format", "store", "choice"]
                    .iter()
                    .find_map(|what| said.split_once(&format!("unknown {what} `{key}`")))?;
                Some(rest.lines().nth(3)?.split_once("choose from: ").unwrap_or_default().1.to_owned())
            };
            let Some(help) = refusal_of(STRANGER) else { continue };
            let listed =
                BTreeSet::from_iter(help.split(", ").filter(|key| !["", "..."].contains(key)).map(str::to_owned));
            assert!(listed.is_subset(keys), "{probe} takes {listed:?}");
            keys.difference(&listed).for_each(|key| assert_eq!(refusal_of(key), None, "{key} in {probe}"));
            compared.insert(keys);
            break;
        }
    }
    assert_eq!(Vec::from_iter(probes.iter().filter(|(keys, _)| !compared.contains(keys))), [&probes[0]; 0]);
}

#[test]
fn it_takes_every_example_and_no_misspelt_key() {
    let site = Site::new(&COPY.replace("settle", "setle"));
    let examples = Vec::from_iter(project_files("apps/examples").iter().map(|example| example.join("app.yaml")));
    validate(&site, 0, &editor_schema(&site), &examples);
    assert_says(&validate(&site, 1, &editor_schema(&site), &[site.path("app.yaml")]), "'setle' was unexpected");
}
