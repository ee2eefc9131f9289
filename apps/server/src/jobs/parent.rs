//! The server's side of a job.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use millrace_runtime::RequestError;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::{Job, Message};

/// This is the running program even after an upgrade has replaced its file.
const OWN_PROGRAM: &str = "/proc/self/exe";

/// Dropping the future ends the job.
pub(crate) async fn run<T: DeserializeOwned>(job: &Job) -> Result<T, RequestError> {
    run_holding(job, async || Ok(())).await
}

/// For a job that may ask the server to `hold` the app.
pub(crate) async fn run_holding<T: DeserializeOwned>(
    job: &Job,
    mut hold: impl AsyncFnMut() -> Result<(), RequestError>,
) -> Result<T, RequestError> {
    let unable = |error: io::Error| RequestError::Unavailable(format!("the job cannot be run: {error}"));
    let (input, lines) = channel();
    let (output, mut messages) = unbounded_channel();
    let _ = input.send(serde_json::to_string(job).map_err(|error| unable(error.into()))?);
    start(lines, output).map_err(unable)?;
    loop {
        match messages.recv().await {
            Some(Message::Hold) => hold().await.map(|()| drop(input.send(String::new())))?,
            Some(Message::Done(result)) => return serde_json::from_value(result).map_err(|error| unable(error.into())),
            Some(Message::Failed(why)) => return Err(RequestError::BadBody(why)),
            None => return Err(unable(io::Error::other("its process has ended, perhaps for lack of memory"))),
        }
    }
}

/// The pipes block, so each has a thread.
fn start(lines: Receiver<String>, messages: UnboundedSender<Message>) -> io::Result<()> {
    let mut command = Command::new(OWN_PROGRAM);
    // Only the server itself reports to systemd.
    command.arg("job").env_remove("NOTIFY_SOCKET").env_remove("WATCHDOG_USEC");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut input = child.stdin.take().expect("it is piped");
    let thread = || std::thread::Builder::new().name("job".into());
    thread().spawn(move || read_messages(child, &messages))?;
    thread().spawn(move || lines.iter().try_for_each(|line| writeln!(input, "{line}"))).map(drop)
}

fn read_messages(mut child: Child, messages: &UnboundedSender<Message>) {
    let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
    // A custom step may print lines of its own.
    lines.filter_map(|line| serde_json::from_str(&line).ok()).for_each(|message| _ = messages.send(message));
    let _ = child.wait();
}
