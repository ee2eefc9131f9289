//! `millrace lookup`, which asks a running server.

mod options;
mod progress;

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use millrace_runtime::{Compression, LoadKind};
use serde_json::Value;

use crate::backup::directory_of;
use crate::cli::ServerOptions;
use crate::client::{Client, json};
use crate::failure::{Failure, say};
use crate::summary::{count, grouped};
use crate::table::{ColumnSpec, items, shown, table};
use options::{Change, FileLoad, LoadFlags, LookupCommand};

pub(crate) use options::LookupOptions;

pub(crate) fn lookup(
    LookupOptions { command, server: ServerOptions { url, json } }: &LookupOptions,
) -> Result<(), Failure> {
    let client = Client::new(url);
    let (answer, print): (_, fn(&Value)) = match command {
        LookupCommand::List { segment: None } => (client.get("/v1/lookups")?, |all| print_segments(items(all))),
        LookupCommand::List { segment: Some(segment) } => {
            (client.get(&format!("/v1/lookups/{segment}"))?, print_segment)
        }
        LookupCommand::Init { change, file: Some(file), load } => {
            (send(&client, LoadKind::Replace, change, file, load)?, print_load)
        }
        LookupCommand::Init { change, file: None, load } => {
            (post(&client, change, &format!("refresh?force={}", load.force))?, print_load)
        }
        LookupCommand::Update(FileLoad { change, file, load }) => {
            (send(&client, LoadKind::Update, change, file, load)?, print_load)
        }
        LookupCommand::Delete(FileLoad { change, file, load }) => {
            (send(&client, LoadKind::Delete, change, file, load)?, print_load)
        }
        LookupCommand::Rollback { change, to } => (
            post(&client, change, &format!("rollback?{}", to.map(|to| format!("to={to}")).unwrap_or_default()))?,
            print_load,
        ),
        LookupCommand::Get { store: (segment, store), key, at } => {
            let pairs = key.iter().map(|value| ("key", value)).chain(at.iter().map(|at| ("at", at)));
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            (client.get(&format!("/v1/lookups/{segment}/{store}?{query}"))?, print_entry)
        }
        LookupCommand::Export { segment, file, version } => return export(&client, segment, file.as_deref(), *version),
    };
    if *json {
        say(format_args!("{answer:#}"))
    } else {
        print(&answer)
    }
    Ok(())
}

impl Change {
    /// `rest` is the end of the path, with the `?` that starts the query.
    fn path(&self, rest: &str) -> String {
        format!("/v1/lookups/{}{rest}&dry_run={}", self.segment, self.dry_run)
    }

    fn headers(&self) -> Vec<(&'static str, String)> {
        Vec::from_iter(self.if_version.map(|version| ("if-match", format!("\"{version}\""))))
    }
}

fn post(client: &Client, change: &Change, route: &str) -> Result<Value, Failure> {
    let call = |_: &_| client.request("POST", &change.path(&format!("/{route}")), &change.headers(), &[][..]);
    json(progress::shown(client, Some(&change.segment), "waiting", None, call)?)
}

fn send(client: &Client, kind: LoadKind, change: &Change, file: &Path, flags: &LoadFlags) -> Result<Value, Failure> {
    let open = || -> io::Result<(Box<dyn Read>, _)> {
        if file == Path::new("-") {
            return Ok((Box::new(io::stdin()), None));
        }
        let opened = File::open(file)?;
        let known = file.metadata()?;
        match known.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false => Ok((Box::new(opened), known.is_file().then_some(known.len()))),
        }
    };
    let (rows, size) = open().map_err(Failure::cannot(format!("read {}", file.display())))?;
    // Check the segment first. A server that refuses a body before its end closes the connection, which hides the
    // reason.
    client.get(&format!("/v1/lookups/{}", change.segment))?;
    let mut headers = change.headers();
    headers.extend(match Compression::of_name(&file.to_string_lossy()) {
        Compression::None => None,
        Compression::Gzip => Some(("content-encoding", "gzip".to_owned())),
        Compression::Zstd => Some(("content-encoding", "zstd".to_owned())),
    });
    let (method, route) = match kind {
        LoadKind::Replace => ("PUT", ""),
        LoadKind::Update => ("PATCH", ""),
        LoadKind::Delete => ("POST", "/delete"),
    };
    let path = change.path(&format!("{route}?force={}&plain={}", flags.force, flags.plain));
    let call = |bar: &indicatif::ProgressBar| {
        client.request(method, &path, &headers, ureq::SendBody::from_reader(&mut bar.wrap_read(rows)))
    };
    json(progress::shown(client, Some(&change.segment), "sending", size, call)?)
}

fn export(client: &Client, segment: &str, file: Option<&Path>, version: Option<u64>) -> Result<(), Failure> {
    if file.is_some_and(|file| Compression::of_name(&file.to_string_lossy()) != Compression::None) {
        return Err(Failure::Usage(
            "an export is not compressed; leave the file out, and pipe it through gzip or zstd".into(),
        ));
    }
    let path =
        format!("/v1/lookups/{segment}/versions/{}", version.map_or("current".into(), |number| number.to_string()));
    let mut rows = client.send("GET", &path, Vec::new())?.into_reader();
    let Some(file) = file.filter(|file| *file != Path::new("-")) else {
        return match io::copy(&mut rows, &mut io::stdout().lock()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::cannot("copy the rows")(error)),
            _ => Ok(()),
        };
    };
    // The file appears atomically, since a segment may be watching it.
    let copy = |bar: &indicatif::ProgressBar| {
        let mut partial =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory_of(file))?;
        io::copy(&mut bar.wrap_read(rows), &mut partial)?;
        partial.persist(file)?.sync_all()
    };
    progress::shown(client, None, "receiving", None, copy).map_err(Failure::cannot(format!("write {}", file.display())))
}

fn print_load(loaded: &Value) {
    let segment = shown(&loaded["segment"]);
    let rows = count(loaded["rows"].as_u64().unwrap_or(0), "row");
    let counted = |what: &str| format!("{} {}", grouped(loaded[what].as_u64().unwrap_or(0)), what.replace('_', " "));
    let kinds = ["added", "replaced", "removed"].into_iter().chain((loaded["not_found"] != 0).then_some("not_found"));
    let changes = Vec::from_iter(kinds.map(counted)).join(", ");
    match loaded["dry_run"] == true {
        true => say(format_args!("{segment} would have {rows}: {changes}. Nothing has changed")),
        false => say(format_args!("{segment} is at version {}, with {rows}: {changes}", loaded["version"])),
    }
    let row = |values: &Value| Vec::from_iter(items(values).iter().map(shown)).join(", ");
    for change in items(&loaded["preview"]["rows"]) {
        for (sign, values) in
            [('-', &change["before"]), ('+', &change["after"])].into_iter().filter(|it| !it.1.is_null())
        {
            say(format_args!("  {sign} {}", row(values)));
        }
    }
    let changed: u64 = ["added", "changed", "removed"].iter().filter_map(|kind| loaded["preview"][kind].as_u64()).sum();
    if (1..changed).contains(&(items(&loaded["preview"]["rows"]).len() as u64)) {
        say("  ...");
    }
    print_undone("It undoes", &loaded["undone"]);
}

fn print_undone(subject: &str, undone: &Value) {
    let Some(rows) = undone["rows"].as_u64() else { return };
    say(format_args!("{subject} earlier changes to {}:", count(rows, "row")));
    let keys = items(&undone["keys"]);
    keys.iter().for_each(|key| say(format_args!("  {}", shown(key))));
    if rows > keys.len() as u64 {
        say("  ...");
    }
}

fn print_entry(entry: &Value) {
    say(format_args!("found in version {}", entry["version"]));
    let values = entry["values"].as_object().into_iter().flatten();
    let width = values.clone().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    values.for_each(|(name, value)| say(format!("  {name:width$}  {}", shown(value)).trim_end()));
}

fn print_segments(segments: &[Value]) {
    let columns: &[ColumnSpec<Value>] = &[
        ("segment", |row| row["name"].clone()),
        ("version", |row| row["version"].clone()),
        ("rows", |row| row["rows"].clone()),
        ("bytes", |row| row["bytes"].clone()),
        ("loaded", |row| row["loaded_at"].clone()),
    ];
    let lines = table(columns, segments);
    say(&lines[0]);
    let mut stores = Vec::new();
    for (line, segment) in lines[1..].iter().zip(segments) {
        say(line);
        if let Some(stage) = segment["loading"]["stage"].as_str() {
            say(format_args!("    loading: {stage}, {}%", segment["loading"]["percent"]));
        }
        if !segment["last_error"].is_null() {
            say(format_args!("    last error: {}", shown(&segment["last_error"])));
        }
        for mut store in items(&segment["stores"]).iter().cloned() {
            store["name"] = format!("{}.{}", shown(&segment["name"]), shown(&store["name"])).into();
            store["resident"] = if store["resident"] == true { "memory" } else { "disk" }.into();
            stores.push(store);
        }
    }
    let columns: &[ColumnSpec<Value>] = &[
        ("store", |row| row["name"].clone()),
        ("rows", |row| row["rows"].clone()),
        ("bytes", |row| row["bytes"].clone()),
        ("served from", |row| row["resident"].clone()),
        ("memory", |row| row["memory_bytes"].clone()),
        ("hits", |row| row["hits"].clone()),
        ("misses", |row| row["misses"].clone()),
    ];
    say("");
    table(columns, &stores).iter().for_each(say);
}

fn print_segment(segment: &Value) {
    print_segments(std::slice::from_ref(segment));
    let columns: &[ColumnSpec<Value>] = &[
        ("version", |row| row["version"].clone()),
        ("loaded", |row| row["loaded_at"].clone()),
        ("action", |row| row["action"].clone()),
        ("from", |row| row["origin"].clone()),
        ("rows", |row| row["rows"].clone()),
        ("added", |row| row["added"].clone()),
        ("replaced", |row| row["replaced"].clone()),
        ("removed", |row| row["removed"].clone()),
        ("kept", |row| row["kept"].clone()),
    ];
    say("");
    table(columns, items(&segment["history"])).iter().for_each(say);
    for past in items(&segment["history"]) {
        print_undone(&format!("\nVersion {} undid", past["version"]), &past["undone"]);
    }
}
