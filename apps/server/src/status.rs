//! `status`, `actors`, `pause`, `resume`, `reload` and `flush`, which ask a running server.

use serde_json::Value;

use crate::cli::{ActorsOptions, AppOrder, FlushOptions, ServerOptions, StatusOptions};
use crate::client::{Client, json};
use crate::failure::{Failure, say};
use crate::summary;
use crate::table::{items, pairs, shown, table};

impl ServerOptions {
    pub(crate) fn print(&self, answer: &Value, print: impl FnOnce(&Value)) {
        if self.json { say(format_args!("{answer:#}")) } else { print(answer) }
    }
}

pub(crate) fn status(StatusOptions { app, server }: &StatusOptions) -> Result<(), Failure> {
    let client = Client::new(&server.url);
    match app {
        None => server.print(&client.get("/v1/apps")?, |apps| print_apps(items(apps))),
        Some(app) => server.print(&client.get(&format!("/v1/apps/{app}"))?, print_app),
    }
    Ok(())
}

/// `verb` is the last part of the route.
pub(crate) fn order(verb: &str, AppOrder { app, server }: &AppOrder) -> Result<(), Failure> {
    let status = json(Client::new(&server.url).send("POST", &format!("/v1/apps/{app}/{verb}"), Vec::new())?)?;
    server.print(&status, |status| print_apps(std::slice::from_ref(status)));
    Ok(())
}

pub(crate) fn flush(FlushOptions { order: app, steps }: &FlushOptions) -> Result<(), Failure> {
    order(&format!("flush?{}", Vec::from_iter(steps.iter().map(|step| format!("step={step}"))).join("&")), app)
}

/// Prints each row of the table with its notes below it.
pub(crate) fn print_noted(columns: &[(&str, &str)], rows: &[Value], notes: impl Fn(&Value) -> Vec<(String, String)>) {
    let lines = table(columns, rows);
    say(&lines[0]);
    for (line, row) in lines[1..].iter().zip(rows) {
        say(line);
        for (what, text) in notes(row).into_iter().filter(|(_, text)| !text.is_empty()) {
            say(format_args!("    {what}: {text}"));
        }
    }
}

fn print_apps(apps: &[Value]) {
    let columns = [
        ("app", "/name"),
        ("state", "/state"),
        ("files", "/files/committed"),
        ("failed", "/files/failed"),
        ("read", "/records/read"),
        ("passed", "/records/passed"),
        ("filtered", "/records/filtered"),
        ("rejected", "/records/rejected"),
        ("duplicate", "/records/duplicate"),
    ];
    print_noted(&columns, apps, |app| {
        let own = [("because", "cause"), ("last failed file", "last_failed_file"), ("not reloaded", "reload_error")];
        let troubles = items(&app["sources"]).iter().map(|source| {
            let counts = [("backlog_files", "waiting"), ("missing_files", "missing")];
            let counts = counts
                .into_iter()
                .filter(|(count, _)| source[count] != 0)
                .map(|(count, word)| format!("{} {word}", source[count]));
            let silence = (!items(&source["silent"]).is_empty()).then(|| "some are overdue".to_owned());
            (format!("files of {}", shown(&source["name"])), Vec::from_iter(counts.chain(silence)).join(", "))
        });
        let lags = app["lagging"].as_object().into_iter().flatten().map(|(sink, lag)| {
            let cause = lag["cause"].as_str().unwrap_or("it is catching up");
            (
                format!("units that wait for the sink {sink}"),
                format!("{}; {}", lag["units"], crate::table::visible(cause)),
            )
        });
        let mended = (app["replayed"]["passed"] != 0)
            .then(|| ("rejects that have passed in a replay".into(), shown(&app["replayed"]["passed"])));
        let losses = [("records that have passed only in part", "partial"), ("held rejects given up", "given_up")];
        own.into_iter()
            .chain(losses.into_iter().filter(|(_, field)| app[field] != 0))
            .map(|(what, field)| (what.to_owned(), shown(&app[field])))
            .chain(summary::of_steps(&app["steps"]).map(|(step, books)| (format!("rows of {step}"), books)))
            .chain(mended)
            .chain(lags)
            .chain(troubles)
            .collect()
    });
}

fn print_app(app: &Value) {
    print_apps(std::slice::from_ref(app));
    say(format_args!("\nrows:    {}\nrejects: {}", pairs(&app["sinks"]), pairs(&app["rejects"])));
}

pub(crate) fn actors(ActorsOptions { restart, server }: &ActorsOptions) -> Result<(), Failure> {
    let client = Client::new(&server.url);
    if let Some(actor) = restart {
        client.send("POST", &format!("/v1/actors/{actor}/restart"), Vec::new())?;
    }
    let columns = [
        ("actor", "/name"),
        ("state", "/state"),
        ("restarts", "/restarts"),
        ("records", "/records"),
        ("queue", "/queue"),
    ];
    let notes = |actor: &Value| {
        let stall = if actor["stalled"] == true { "it holds work, and is not getting on" } else { "" };
        vec![("stalled".into(), stall.into()), ("last error".into(), shown(&actor["last_error"]))]
    };
    server.print(&client.get("/v1/actors")?, |actors| print_noted(&columns, items(actors), notes));
    Ok(())
}
