//! `rejects`.

use millrace_runtime::Question;

use crate::cli::RejectsOptions;
use crate::failure::{Failure, say};
use crate::table::{items, pairs, shown, table, with_shard};
use crate::target::Target;

/// For a selection that has found nothing, as a misspelt reason does.
pub(crate) fn say_what_is_held(target: &Target) -> Result<(), Failure> {
    say(match pairs(&target.ask(Question::Rejects, &Vec::new())?["reasons"]) {
        reasons if reasons.is_empty() => "No rejected record is held. Duplicates never are".to_owned(),
        reasons => format!("No such record is held. These are: {reasons}"),
    });
    Ok(())
}

pub(crate) fn rejects(
    RejectsOptions { target, selectors, reason, limit, json }: &RejectsOptions,
) -> Result<(), Failure> {
    let target = Target::of(target)?;
    let held = target.ask(Question::RejectedRecords, &selectors.query(&[("reason", reason), ("limit", limit)]))?;
    if *json {
        say(format_args!("{held:#}"));
        return Ok(());
    } else if items(&held["records"]).is_empty() {
        return say_what_is_held(&target);
    }
    let columns =
        [("unit", "/unit"), ("file", "/file"), ("record", "/record"), ("reason", "/reasons/0"), ("detail", "/detail")];
    let records = items(&held["records"]);
    let lines = table(&with_shard(&columns, records), records);
    say(&lines[0]);
    lines[1..]
        .iter()
        .zip(records)
        .for_each(|(line, record)| say(format_args!("{line}\n    {}", shown(&record["raw"]))));
    if held["more"] == true {
        say("There are more: select fewer, or raise --limit");
    }
    Ok(())
}
