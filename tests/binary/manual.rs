//! The README and the manual, against the binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::editor_schema::editor_schema;
use crate::site::{Running, Site, assert_says, expect_status, project, project_files, squeezed, validate, wait_for};

/// Every field that some snippet reads.
const FIELDS: &str = "[imsi: text, subscriber: text, caller: text, called: text, plan: text, kind: text, cell: text, \
    switch: text, call_id: text, session_id: text, groups: text, volumes: text, items: text, record_id: int, account: int, \
    seconds: int, duration: int, bytes: int, sequence: int, cause: int, charge: 'decimal(9,4)', \
    per_minute: 'decimal(9,4)', started_at: timestamp, at: timestamp]";

/// By a snippet's words: the sections that it needs and does not show. `SNIPPET` says where it stands, if not at the top.
const SURROUNDINGS: &[(&str, &str)] = &[
    ("/run/secrets/pg", "sinks:\n  rows:\n    SNIPPET"),
    (
        "of: sum(seconds), records: calls",
        "sources:\n  feed:\n    files: { directory: in }\n    record_type: { position: 1 }\n    records: { calls: { when: C, schema: call } }\n    trailer: { when: T, schema: [kind: text, records: int, seconds: int] }\n    SNIPPET",
    ),
    (
        "password: ${CRM_PASSWORD}",
        "lookups:\n  crm:\n    key: [imsi]\n    schema: call\n    stores: { all: { key: [imsi] } }\n    SNIPPET",
    ),
    (
        "join: { left: calls",
        "context:\n  steps:\n    - { name: calls, filter: seconds > 0 }\n    - { name: charges, select: [call_id, at, paid: charge] }\n    SNIPPET",
    ),
    ("from: calls", "chain: { steps: [{ name: calls, filter: seconds > 0 }] }"),
    (
        "from: rated",
        "chain: { steps: [{ name: rated, filter: seconds > 0 }, { name: daily, set: { window_start: at } }] }",
    ),
    ("name: writers", "sinks: { voice: {}, sms: {} }"),
];

/// The app that an overlay is laid over.
const OVERLAID: &str =
    "sinks: { voice: {}, sms: {} }\nplacement: { exlocate: [{ name: chains, members: rating.chain.* }] }";

const GRAMMAR: &str = "Vendor DEFINITIONS IMPLICIT TAGS ::= BEGIN
CallEventRecord ::= CHOICE { moCallRecord [0] Call, mtCallRecord [1] Call }
Call ::= SET { servedIMSI [1] OCTET STRING, answerTime [2] OCTET STRING, callDuration [3] INTEGER }
END";

pub(crate) fn pages() -> Vec<PathBuf> {
    [vec![project("README.md")], project_files("docs")]
        .concat()
        .into_iter()
        .filter(|page| page.extension().is_some_and(|ending| ending == "md"))
        .collect()
}

/// Each one's language and text.
pub(crate) fn blocks(text: &str) -> Vec<(String, String)> {
    let fenced = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, text)| (language.to_owned(), text.to_owned())).collect()
}

fn key_of(line: &str) -> Option<&str> {
    line.split_once(':').map(|(key, _)| key).filter(|key| !key.starts_with([' ', '#']))
}

/// The text of a map, after those entries of `usual` that it does not have.
fn completed(text: &str, usual: &str) -> String {
    let mut is_kept = true;
    let keeps = |line: &&str| {
        is_kept = key_of(line).map_or(is_kept, |key| !text.lines().any(|own| key_of(own) == Some(key)));
        is_kept
    };
    usual.lines().filter(keeps).chain(text.lines()).map(|line| format!("{line}\n")).collect()
}

fn placed(snippet: &str, around: &str) -> String {
    let Some(line) = around.lines().find(|line| line.trim() == "SNIPPET") else { return completed(snippet, around) };
    let own = snippet.len() - snippet.trim_start().len();
    around.replace(line, &Vec::from_iter(snippet.lines().map(|text| line.replace("SNIPPET", &text[own..]))).join("\n"))
}

fn app_around(snippet: &str) -> String {
    let is_source = |key| ["files", "format", "schema", "record_type"].contains(&key);
    let sections = match SURROUNDINGS.iter().find(|(words, _)| snippet.contains(words)) {
        Some((_, around)) => placed(snippet, around),
        None if snippet.starts_with('-') => placed(snippet, "context:\n  steps:\n    SNIPPET"),
        None if key_of(snippet).is_some_and(is_source) => {
            let schema = if snippet.contains("\nrecords:") { "" } else { "schema: call" };
            placed(
                &completed(snippet, &format!("files: {{ directory: in }}\n{schema}")),
                "sources:\n  feed:\n    SNIPPET",
            )
        }
        None => snippet.to_owned(),
    };
    let usual = format!(
        "name: rating
params: {{ width: 2 }}
schemas: {{ call: {FIELDS} }}
sources: {{ feed: {{ files: {{ directory: in }}, schema: {FIELDS} }} }}
sinks: {{ statistics: {{ from: ledger }} }}"
    );
    completed(&sections, &usual)
}

#[test]
fn every_snippet_of_an_app_passes_check_and_the_editors_schema() {
    let site = Site::new(&app_around(OVERLAID));
    let mut apps = Vec::new();
    let mut wrong = String::new();
    site.write("vendor.asn", GRAMMAR);
    // The tutorial is followed below, and the example's own binary checks the page on Rust.
    for page in pages().iter().filter(|page| !page.ends_with("tutorial.md") && !page.ends_with("custom.md")) {
        for (_, snippet) in
            blocks(&fs::read_to_string(page).unwrap()).into_iter().filter(|(language, _)| language == "yaml")
        {
            let beside = match &snippet {
                overlay if overlay.starts_with("app:") => "app.yaml --overlay",
                cluster if cluster.contains("\netcd:") => "app.yaml --cluster",
                _ => "",
            };
            let file = format!("{}.yaml", apps.len());
            site.write(&file, if beside.is_empty() { app_around(&snippet) } else { snippet });
            let mut check = site.command(&format!("check {beside} {file}"));
            check.envs(
                ["PG_PASSWORD", "CRM_PASSWORD", "NATS_PASSWORD", "OAM_PASSWORD", "S3_KEY"].map(|name| (name, "secret")),
            );
            let ended = check.env("ALERT_URL", "https://alerts.example").output().unwrap();
            if !ended.status.success() {
                wrong += &format!("{}: {}", page.display(), String::from_utf8_lossy(&ended.stderr));
            }
            apps.extend(beside.is_empty().then(|| site.path(file)));
        }
    }
    assert!(wrong.is_empty() && !apps.is_empty(), "{wrong}");
    validate(&site, 0, &editor_schema(&site), &apps);
}

/// A block of YAML replaces those sections of the app, and one of text is what the commands before it print.
fn follow(page: &str) {
    let site = Site::empty();
    let binary = Path::new(env!("CARGO_BIN_EXE_millrace"));
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut said = String::new();
    let mut server = None::<Running>;
    for (language, text) in blocks(page) {
        match language.as_str() {
            "yaml" if !site.path("app.yaml").exists() => site.write("app.yaml", text),
            "yaml" => site.write("app.yaml", completed(&text, &site.read("app.yaml"))),
            "text" => squeezed(&text).split("...\n").for_each(|part| assert_says(&said, part)),
            _ if text == "millrace run app.yaml\n" => {
                let running = server.insert(site.serve(""));
                wait_for("the app", || running.status_of("GET", "/readyz") == 200);
            }
            _ => {
                if text.contains("--once") {
                    server.take().into_iter().for_each(Running::stop);
                }
                // The usual port may be taken.
                let url = server.as_ref().map(|server| format!("--url {}", server.url)).unwrap_or_default();
                let mut shell = Command::new("bash");
                shell.args(["-ec", &format!("millrace() {{ command millrace \"$@\" {url}; }}\n{text}")]);
                said = squeezed(&expect_status(0, shell.env("PATH", &path).current_dir(site.path(""))));
            }
        }
    }
}

#[test]
fn the_tutorial_can_be_followed_word_for_word() {
    follow(&fs::read_to_string(project("docs/tutorial.md")).unwrap());
}

#[test]
fn each_recipe_prints_what_it_shows() {
    let page = fs::read_to_string(project("docs/recipes.md")).unwrap();
    let recipes = Vec::from_iter(page.split("\n## ").skip(1));
    assert!(recipes.len() >= 5 && recipes.iter().all(|recipe| recipe.contains("```text")));
    recipes.into_iter().for_each(follow);
}

#[test]
fn every_command_and_option_is_in_the_reference() {
    let site = Site::empty();
    let page = fs::read_to_string(project("docs/cli.md")).unwrap();
    let help = site.expect(0, "--help");
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands = Vec::from_iter(listed.filter(|command| *command != "help"));
    assert!(commands.contains(&"run"), "{help}");
    for command in commands {
        assert!(page.contains(&format!("millrace {command}")), "{command}");
        for option in site.expect(0, &format!("{command} -h")).lines().filter_map(|line| line.trim().strip_prefix("--"))
        {
            let option = option.split([' ', '[']).next().unwrap();
            assert!(page.contains(&format!("--{option}")), "{command} --{option}");
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|link| !link.contains("://"))
        {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_place = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line.trim_start_matches('#')) == place)
            };
            assert!(target.exists() && (place.is_empty() || has_place()), "{}: {link}", page.display());
        }
    }
}
