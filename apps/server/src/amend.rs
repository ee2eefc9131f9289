//! `edit-rejects` and `write-off`.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use millrace_runtime::{
    AmendAnswer, AmendRequest, Amended, EditRequest, EditRow, Options, Query, Question, StartError, Task,
    WriteOffRequest,
};
use serde_json::json;

use crate::cli::{RejectSelectors, TargetOptions};
use crate::client::typed;
use crate::failure::{Failure, say};
use crate::table::visible;
use crate::target::{Target, with_hint};
use crate::{rejects, run, summary};

#[derive(Args)]
#[command(group = ArgGroup::new("content").required(true))]
pub(crate) struct EditOptions {
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    selectors: RejectSelectors,
    /// Give a field a new value, written as the input would have it
    #[arg(long = "field", value_name = "NAME=VALUE", value_parser = field, group = "content")]
    fields: Vec<(String, String)>,
    /// Replace the whole record of one reject with this text
    #[arg(long, value_name = "TEXT", group = "content", allow_hyphen_values = true)]
    raw: Option<String>,
    /// Replace the whole record of one reject with the one in this file
    #[arg(long, value_name = "FILE", group = "content")]
    raw_file: Option<PathBuf>,
    /// Why it is edited; the ledger keeps this
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Edit it even if some sinks or steps have taken the record; they keep the old values
    #[arg(long)]
    force: bool,
    /// Only show the edits
    #[arg(long)]
    dry_run: bool,
    /// Print the answer as the admin API gives it
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(crate) struct WriteOffOptions {
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    selectors: RejectSelectors,
    /// Why they are written off; the ledger keeps this
    #[arg(long, value_name = "TEXT")]
    note: String,
    /// Print the answer as the admin API gives it
    #[arg(long)]
    json: bool,
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

/// Reads a little more than a record may have, so that a larger file is refused and not cut short.
fn read_record(file: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(file)
        .and_then(|file| file.take(AmendRequest::MAX_BYTES as u64 / 2).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(Failure::cannot(format!("read {}", file.display())))
}

pub(crate) fn edit(options: &EditOptions) -> Result<(), Failure> {
    let mut request = EditRequest {
        fields: options.fields.iter().cloned().collect(),
        raw: options.raw.clone(),
        raw_base64: None,
        note: options.note.clone().unwrap_or_default(),
        force: options.force,
        dry_run: options.dry_run,
    };
    if request.fields.len() < options.fields.len() {
        return Err(Failure::Usage("--field names a field twice".into()));
    }
    if let Some(file) = &options.raw_file {
        request.set_raw_bytes(&read_record(file)?);
    }
    report(&send(&options.target, options.selectors.query(), AmendRequest::Edit(request))?, options.json)
}

pub(crate) fn write_off(options: &WriteOffOptions) -> Result<(), Failure> {
    let request = AmendRequest::WriteOff(WriteOffRequest { note: options.note.clone() });
    report(&send(&options.target, options.selectors.query(), request)?, options.json)
}

fn send(target: &TargetOptions, query: Query, request: AmendRequest) -> Result<Amended, Failure> {
    match (Target::of(target)?, &request) {
        (Target::Server(remote), AmendRequest::Edit(body)) => {
            typed(&remote.post("rejects/edit", &query, &json!(body))?)
        }
        (Target::Server(remote), AmendRequest::WriteOff(body)) => {
            typed(&remote.post("rejects/write-off", &query, &json!(body))?)
        }
        (Target::State(app, state), _) if request.is_dry_run() => {
            Ok(millrace_runtime::plan_edits(&app, &state, &query, &request)?)
        }
        (Target::State(app, state), _) => {
            // Fails if there is no state. The run below would create an empty one.
            millrace_runtime::ask_state(&app, &state, Question::Senders, &Vec::new())?;
            let name = app.name().to_owned();
            let answer = AmendAnswer::default();
            let options =
                Options { once: true, task: Task::Amend(query, request, answer.clone()), ..Options::default() };
            run::serve(vec![*app], &state, &options, None, |_, _| {}).map_err(|failure| with_hint(failure, &name))?;
            Ok(answer.take().ok_or(Failure::Interrupted)?.map_err(StartError::from)?)
        }
    }
}

fn report(amended: &Amended, as_json: bool) -> Result<(), Failure> {
    let Amended { edits, replayed, held_again, written_off, not_found, complete } = amended;
    let held = replayed.as_ref().map_or(0, |replayed| replayed.records.rejected + replayed.partial + replayed.refused);
    if as_json {
        say(format_args!("{:#}", json!(amended)));
    } else {
        for EditRow { id, before, after } in edits {
            say(format_args!("{id}\n    before  {}\n    after   {}", visible(&before.raw), visible(&after.raw)));
        }
        match replayed.as_ref().filter(|_| !edits.is_empty()) {
            Some(replayed) => say(format_args!("replayed {}", summary::books(&replayed.records, replayed.partial))),
            None if *written_off > 0 => say(format_args!("wrote off {}", summary::count(*written_off, "reject"))),
            None => {}
        }
        rejects::print(held_again);
    }
    let failure = match not_found.as_slice() {
        _ if !complete => {
            "the app was interrupted, or a sink is behind; run the same command again to finish".to_owned()
        }
        [_, ..] => format!("no such reject is held: {}", not_found.join(", ")),
        [] if edits.is_empty() && *written_off == 0 => "no such reject is held".to_owned(),
        [] if held > 0 => format!("rejected or refused again, and held with the edit: {held}"),
        [] => return Ok(()),
    };
    Err(Failure::Failed(failure))
}
