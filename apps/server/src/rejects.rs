//! `rejects`.

use millrace_runtime::{HeldReject, Question, RejectCount, RejectList};
use serde_json::json;

use crate::cli::RejectsOptions;
use crate::client::typed;
use crate::failure::{Failure, say};
use crate::table::{ColumnSpec, pairs, table, visible};
use crate::target::Target;

/// Tells which rejects are held. This helps when a selection has found nothing, as with a misspelt reason.
pub(crate) fn say_what_is_held(target: &Target) -> Result<(), Failure> {
    let held: RejectCount = typed(&target.ask(Question::Rejects, &Vec::new())?)?;
    say(match pairs(&held.reasons) {
        reasons if reasons.is_empty() => "No rejected record is held. Duplicates are never held".to_owned(),
        reasons => format!("No such record is held. The held rejects are: {reasons}"),
    });
    Ok(())
}

pub(crate) fn rejects(RejectsOptions { target, selectors, limit, json }: &RejectsOptions) -> Result<(), Failure> {
    let target = Target::of(target)?;
    let mut query = selectors.query();
    query.extend(limit.clone().map(|limit| ("limit".to_owned(), limit)));
    let held = target.ask(Question::RejectedRecords, &query)?;
    if *json {
        say(format_args!("{held:#}"));
        return Ok(());
    }
    let RejectList { records, more, .. } = typed(&held)?;
    if records.is_empty() {
        return say_what_is_held(&target);
    }
    print(&records);
    if more {
        say("There are more: select fewer, or raise --limit");
    }
    Ok(())
}

pub(crate) fn print(records: &[HeldReject]) {
    if records.is_empty() {
        return;
    }
    let columns: &[ColumnSpec<HeldReject>] = &[
        ("shard", |row| json!(row.shard)),
        ("id", |row| json!(row.id)),
        ("file", |row| json!(row.file)),
        ("record", |row| json!(row.record)),
        ("reason", |row| json!(row.reasons.first())),
        ("detail", |row| json!(row.detail)),
    ];
    let has_shards = records.iter().any(|record| record.shard.is_some());
    let lines = table(if has_shards { columns } else { &columns[1..] }, records);
    say(&lines[0]);
    lines[1..]
        .iter()
        .zip(records)
        .for_each(|(line, record)| say(format_args!("{line}\n    {}", visible(&record.raw.raw))));
}
