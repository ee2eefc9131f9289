//! `demo`: a real server on the rating example, driven from outside as an operator would drive it.

mod traffic;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use millrace_runtime::{AppState, AppStatus, Options, Server};
use tracing::Level;

use crate::api::Api;
use crate::cli::{Apps, DEFAULT_ADDRESS, DemoOptions};
use crate::client::Client;
use crate::failure::{Failure, say};
use crate::logging::{self, LogFormat};
use crate::{examples, run, summary};

const FILES: u32 = 20;
const POLL: Duration = Duration::from_millis(20);
const FILE_PERIOD: Duration = Duration::from_secs(1);
/// Enough for twelve hours.
const MAX_FURTHER_FILES: usize = 12 * 3600;
/// How many files are kept in each directory of the archive and the output.
const KEPT_FILES: usize = 300;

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
    let state = apps[0].default_state();
    let destinations = apps[0].destinations();
    let is_once = options.once;
    let api =
        Api::new(options.listen.as_deref().unwrap_or(if is_once { "127.0.0.1:0" } else { DEFAULT_ADDRESS }), None)?;
    let mut operator = None;
    let (running, stopped) = mpsc::channel();
    let ended = run::serve(apps, &state, &Options::default(), Some(api), |server, address| {
        let server = server.clone();
        let address = address.expect("it has an API");
        let started = Instant::now();
        let operate = move |server: &Server| {
            let Some(status) = rate_first_files(server, address, &stopped)? else { return Ok(()) };
            say(format_args!("\n{}\n", summary::of_run(&status, &destinations, started.elapsed())));
            if is_once {
                return Ok(());
            }
            say(format_args!("More records keep coming. Ctrl-C ends the demo.\nThe console is at http://{address}/\n"));
            keep_flowing(&directory, &stopped).map_err(Failure::cannot(format!("write to {}", directory.display())))
        };
        operator = Some(std::thread::Builder::new().name("demo".into()).spawn(move || {
            let result = operate(&server);
            server.shut_down();
            result
        }));
    });
    drop(running);
    let _ended = ended?;
    operator.map_or(Ok(()), |operator| {
        let operator = operator.map_err(Failure::cannot("start the demo's thread"))?;
        operator.join().map_err(|_| Failure::Failed("the demo's operator panicked".into()))?
    })?;
    say("The last day's usage is still open, and safe in the state. To write it out too:\n");
    say(format_args!("    millrace run {} --once --flush", app.display()));
    Ok(())
}

/// Waits for this long, or until the server has stopped, which drops the sender. Returns whether it has stopped.
fn stops_within(stopped: &Receiver<()>, period: Duration) -> bool {
    stopped.recv_timeout(period) == Err(RecvTimeoutError::Disconnected)
}

/// Returns the app file.
fn write_input(directory: &Path, records: u32) -> std::io::Result<PathBuf> {
    // The example loads its lookups from files. Here they come through the API.
    let lines =
        examples::app_file("rating").split_inclusive('\n').filter(|line| !line.trim_start().starts_with("file:"));
    fs::write(directory.join("app.yaml"), lines.collect::<String>())?;
    fs::create_dir(directory.join("in"))?;
    for (number, text) in (1..).zip(traffic::call_files(records, FILES)) {
        fs::write(directory.join(format!("in/calls_{number:05}.csv")), text)?;
    }
    Ok(directory.join("app.yaml"))
}

/// Loads the lookups, and waits for the files to go through, unless the server is shut down before.
fn rate_first_files(
    server: &Server,
    address: SocketAddr,
    stopped: &Receiver<()>,
) -> Result<Option<AppStatus>, Failure> {
    let client = Client::new(&address.to_string());
    for (segment, rows) in [("subscribers", traffic::subscribers()), ("tariff", traffic::tariff())] {
        let path = format!("/v1/lookups/{segment}");
        let reply = client.send("PUT", &path, rows.into())?.read_to_string();
        say(format_args!(
            "PUT http://{address}{path} -> {}",
            reply.map_err(Failure::cannot(format!("load {segment}")))?
        ));
    }
    while !stops_within(stopped, POLL) {
        let status = server.apps().remove(0);
        match status.state {
            AppState::Running if status.files.committed >= u64::from(FILES) => return Ok(Some(status)),
            AppState::Stopped => return Err(Failure::Failed(status.cause.unwrap_or_default())),
            _ if status.files.failed > 0 => return Err(Failure::Failed("a file has failed".into())),
            AppState::Waiting | AppState::Running | AppState::Paused => {}
        }
    }
    Ok(None)
}

/// Writes a new input file every second. It also deletes old output, so that a forgotten demo fills no disk.
fn keep_flowing(directory: &Path, stopped: &Receiver<()>) -> std::io::Result<()> {
    for (number, text) in (FILES + 1..).zip(traffic::further_files()).take(MAX_FURTHER_FILES) {
        if stops_within(stopped, FILE_PERIOD) {
            break;
        }
        fs::write(directory.join("in/.partial"), text)?;
        fs::rename(directory.join("in/.partial"), directory.join(format!("in/calls_{number:05}.csv")))?;
        for place in ["in/archive", "out/voice", "out/sms", "out/data", "out/usage", "out/rejected"] {
            let mut files = Vec::from_iter(
                fs::read_dir(directory.join(place)).into_iter().flatten().flatten().map(|entry| entry.path()),
            );
            files.sort();
            files.iter().rev().skip(KEPT_FILES).try_for_each(fs::remove_file)?;
        }
    }
    Ok(())
}
