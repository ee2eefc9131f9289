//! `reprocess`.

use millrace_runtime::{Options, Query, Question, RejectCount, Replayed, RetriedFiles, Task};

use crate::cli::ReprocessOptions;
use crate::client::typed;
use crate::failure::{Failure, say};

use crate::table::{pairs, visible};
use crate::target::{Remote, Target, with_hint};
use crate::{run, summary};

pub(crate) fn reprocess(options: &ReprocessOptions) -> Result<(), Failure> {
    let target = Target::of(&options.target)?;
    let query = options.selectors.query();
    match target {
        _ if options.dry_run => {
            let held = target.ask(Question::Rejects, &query)?;
            if options.json {
                say(format_args!("{held:#}"));
                return Ok(());
            }
            let held: RejectCount = typed(&held)?;
            let records = summary::count(held.records, "record");
            let reasons = pairs(&held.reasons);
            say(format_args!("{records} held{}{reasons}", if reasons.is_empty() { "" } else { ": " }));
            Ok(())
        }
        Target::Server(remote) if options.failed => retry(&remote, &query, options.json),
        Target::Server(ref remote) => match replay(remote, &query, options.json)? {
            0 if !options.json => crate::rejects::say_what_is_held(&target),
            _ => Ok(()),
        },
        Target::State(app, state) => {
            // Fails if there is no state. The run below would create an empty one.
            millrace_runtime::ask_state(&app, &state, Question::Senders, &Vec::new())?;
            let name = app.name().to_owned();
            let task = if options.failed { Task::Retry(query) } else { Task::Replay(query) };
            let mode = Options { once: true, task, ..Options::default() };
            let done = run::once(vec![*app], &state, &mode, None, options.json)
                .map_err(|failure| with_hint(failure, &name))?;
            done.result()
        }
    }
}

/// Returns how many records were selected.
fn replay(remote: &Remote, query: &Query, json: bool) -> Result<u64, Failure> {
    let replayed = remote.call("POST", "rejects/replay", query)?;
    let Replayed { records, partial, refused, handed_on, unfit, changed, complete } = typed(&replayed)?;
    let books = summary::books(&records, partial);
    say(match handed_on {
        _ if json => format!("{replayed:#}"),
        0 => format!("replayed {books}"),
        _ if records.read == 0 => format!("replayed {handed_on} through the chain; `status` shows how they end"),
        _ => format!("replayed {handed_on} through the chain, of which `status` shows the end, and {books}"),
    });
    if refused > 0 && !json {
        say(format_args!("{refused} of the rows were refused by their destination, and are held"));
    }
    if unfit > 0 && !json {
        let changed = Vec::from_iter(changed).join(", ");
        say(format_args!(
            "{unfit} more stay held, because these sources, steps or sinks have had them, and were removed or rewired since: {changed}"
        ));
    }
    match complete {
        true => Ok(records.read + handed_on + unfit),
        false => Err(Failure::Failed(
            "the app was interrupted, or a sink is behind; run the same command again to finish".into(),
        )),
    }
}

fn retry(remote: &Remote, query: &Query, json: bool) -> Result<(), Failure> {
    let retried = remote.call("POST", "files/retry", query)?;
    if json {
        say(format_args!("{retried:#}"));
        return Ok(());
    }
    let RetriedFiles { files, blocked } = typed(&retried)?;
    say(format_args!("{} will be tried again", summary::count(files.len() as u64, "file")));
    files.iter().for_each(|file| say(format_args!("  {}", visible(file))));
    blocked.iter().for_each(|file| {
        say(format_args!("{} is not moved, because a file of the same name is waiting in the input", visible(file)))
    });
    Ok(())
}
