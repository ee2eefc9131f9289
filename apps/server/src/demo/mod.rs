//! `demo`: a real server on the rating example, driven from outside as an operator would drive it.

mod traffic;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use millrace_runtime::{AppState, Options, Server};
use tracing::Level;

use crate::api::Api;
use crate::cli::{Apps, DemoOptions};
use crate::client::Client;
use crate::failure::{Failure, say};
use crate::logging::{self, LogFormat};
use crate::{examples, run, summary};

const FILES: u32 = 20;

pub(crate) fn run(options: &DemoOptions) -> Result<(), Failure> {
    let directory = match &options.directory {
        Some(directory) => examples::claim_directory(directory).map(|()| directory.clone())?,
        None => tempfile::TempDir::with_prefix("millrace-demo-").map_err(Failure::cannot("create a directory"))?.keep(),
    };
    let app = write_input(&directory, options.records)
        .map_err(Failure::cannot(format!("write to {}", directory.display())))?;
    say(format_args!(
        "Wrote {} in {FILES} files to {}/in",
        summary::count(options.records.into(), "call record"),
        directory.display()
    ));

    logging::start(LogFormat::Text, Level::ERROR);
    let apps = run::load(&Apps { files: vec![app.clone()], settings: Vec::new(), overlays: Vec::new() })?;
    let (state, started) = (apps[0].default_state(), Instant::now());
    let destinations = apps[0].destinations();
    let mut operator = None;
    let run::Ended(server) =
        &run::serve(apps, &state, &Options::default(), Some(Api::new("127.0.0.1:0", None)?), |server, address| {
            let server = server.clone();
            operator = address.map(|address| {
                std::thread::spawn(move || {
                    let result = operate(&server, address);
                    server.shut_down();
                    result
                })
            });
        })?;
    let (status, took) = (server.apps().remove(0), started.elapsed());
    // After Ctrl-C the files are not all done, and the operator would wait for ever.
    if let Some(operator) =
        operator.filter(|operator| operator.is_finished() || status.files.committed == u64::from(FILES))
    {
        operator.join().map_err(|_| Failure::Failed("the demo's operator panicked".into()))??;
    }
    say(format_args!("\n{}\n", summary::of_run(&status, &destinations, took)));
    say("The last day's usage is still open, and safe in the state. To write it out too:\n");
    say(format_args!("    millrace run {} --once --flush", app.display()));
    Ok(())
}

/// Returns the app file.
fn write_input(directory: &Path, records: u32) -> std::io::Result<PathBuf> {
    // The example loads its lookups from files. Here they come through the API.
    let lines =
        examples::app_file("rating").split_inclusive('\n').filter(|line| !line.trim_start().starts_with("file:"));
    fs::write(directory.join("app.yaml"), lines.collect::<String>())?;
    fs::create_dir(directory.join("in"))?;
    for (number, text) in (1..).zip(traffic::call_files(records, FILES)) {
        fs::write(directory.join(format!("in/calls_{number:03}.csv")), text)?;
    }
    Ok(directory.join("app.yaml"))
}

/// Loads the lookups, and waits for the files to go through.
fn operate(server: &Server, address: SocketAddr) -> Result<(), Failure> {
    let client = Client::new(&address.to_string());
    for (segment, rows) in [("subscribers", traffic::subscribers()), ("tariff", traffic::tariff())] {
        let path = format!("/v1/lookups/{segment}");
        let reply = client.send("PUT", &path, rows.into())?.read_to_string();
        say(format_args!(
            "PUT http://{address}{path} -> {}",
            reply.map_err(Failure::cannot(format!("load {segment}")))?
        ));
    }
    loop {
        let status = server.apps().remove(0);
        match status.state {
            AppState::Running if status.files.committed == u64::from(FILES) => return Ok(()),
            AppState::Running if status.files.failed == 0 => std::thread::sleep(Duration::from_millis(20)),
            _ => return Err(Failure::Failed(status.cause.unwrap_or("a file has failed".into()))),
        }
    }
}
