//! `job`: the child's side.

use std::io::{Write, stdin, stdout};
use std::sync::mpsc::{self, Receiver};

use millrace_runtime::{CorrectionGoal, CorrectionRequest, RerunRequest, Runner, work_out_corrections};
use rustix::process::{Signal, getpid, kill_process};
use serde_json::{Value, json};

use super::{Job, Message, RerunOrder};
use crate::failure::Failure;
use crate::{authoring, rerun, signals};

fn send(message: &Message) -> Result<(), Failure> {
    writeln!(stdout(), "{}", json!(message)).map_err(Failure::cannot("answer the server"))
}

pub(crate) fn work() -> Result<(), Failure> {
    let mut line = String::new();
    stdin().read_line(&mut line).map_err(Failure::cannot("read the job"))?;
    let job = serde_json::from_str(&line).map_err(Failure::cannot("read the job"))?;
    let (answer, answers) = mpsc::channel();
    let listen = move || {
        stdin().lines().map_while(Result::ok).for_each(|_| _ = answer.send(()));
        // A signal ends the work as Ctrl-C would, so that its temporary files are deleted.
        let _ = kill_process(getpid(), Signal::TERM);
    };
    std::thread::Builder::new().spawn(listen).map_err(Failure::cannot("start a thread"))?;
    send(&match result_of(job, answers) {
        Ok(result) => Message::Done(result),
        Err(Failure::Interrupted) => Message::Failed("it was interrupted".into()),
        Err(Failure::Failed(why) | Failure::StateInUse(why) | Failure::Usage(why) | Failure::Mistakes(why)) => {
            Message::Failed(millrace_config::conceal(&why).into_owned())
        }
    })
}

fn result_of(job: Job, answers: Receiver<()>) -> Result<Value, Failure> {
    Ok(match job {
        Job::Draft { file, encoding } => json!(authoring::draft_app(&file, encoding.as_deref(), None)?),
        Job::Debug { app, state, files, focus } => {
            json!(authoring::debug(app.load()?, &state, &files, focus.as_ref())?)
        }
        Job::KeepCase { app, name, files } => json!(authoring::keep_case(&app, &name, &files)?.to_string_lossy()),
        Job::RunCases { app } => json!(authoring::verdicts(&app)?),
        Job::Correct { app, state, order } => {
            json!(work_out_corrections(&app.load()?, &state, &request_of(*order), &mut ServerRunner(answers))?)
        }
    })
}

fn request_of(order: RerunOrder) -> CorrectionRequest {
    let selectors = [("since", order.since), ("until", order.until), ("file", order.file)];
    let rerun = RerunRequest {
        query: selectors.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect(),
        calls_since: order.calls_since,
        calls_until: order.calls_until,
        time_fields: order.time,
        lookups: order.lookups,
        old_lookups: order.old_lookups,
        ..RerunRequest::default()
    };
    let goal = if order.apply { CorrectionGoal::Apply(order.note) } else { CorrectionGoal::DryRun };
    CorrectionRequest { rerun, goal, edited_app: order.edited_app, leave: order.leave }
}

/// Leaves it to the server to hold the app.
struct ServerRunner(Receiver<()>);

impl Runner for ServerRunner {
    type Error = Failure;

    fn run(&mut self, job: millrace_runtime::Job) -> Result<(), Failure> {
        rerun::run_job(job)
    }

    fn is_interrupted(&self) -> bool {
        signals::is_ending()
    }

    fn hold_app(&mut self) -> Result<(), Failure> {
        send(&Message::Hold)?;
        self.0.recv().map_err(|_| Failure::Interrupted)
    }
}
