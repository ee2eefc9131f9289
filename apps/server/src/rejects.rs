//! `rejects`.

use millrace_runtime::Question;

use crate::cli::RejectsOptions;
use crate::failure::{Failure, say};
use crate::table::{items, shown, table};
use crate::target::Target;

pub(crate) fn rejects(
    RejectsOptions { target, selectors, reason, limit, json }: &RejectsOptions,
) -> Result<(), Failure> {
    let held = Target::of(target)?
        .ask(Question::RejectedRecords, &selectors.query(&[("reason", reason), ("limit", limit)]))?;
    if *json {
        say(format_args!("{held:#}"));
        return Ok(());
    }
    let columns =
        [("unit", "/unit"), ("file", "/file"), ("record", "/record"), ("reason", "/reasons/0"), ("detail", "/detail")];
    let (records, lines) = (items(&held["records"]), table(&columns, items(&held["records"])));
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
