//! `files` and `senders`.

use millrace_runtime::{
    Changes, EditRow, Gap, LedgerCursor, LedgerPage, LedgerRow, MeasureLine, Question, SenderStatus, WrittenOffRow,
    forget_sender,
};
use serde_json::json;

use crate::cli::{FilesOptions, SendersOptions};
use crate::client::typed;
use crate::failure::{Failure, say};
use crate::reconcile::in_words;
use crate::summary;
use crate::table::{ColumnSpec, pairs, table, text, visible};
use crate::target::{Target, with_hint};

const MAX_SHOWN_IDS: usize = 20;

pub(crate) fn files(options: &FilesOptions) -> Result<(), Failure> {
    let FilesOptions { outcome, reason, checksum, limit, before, .. } = options;
    let more = [("outcome", outcome), ("reason", reason), ("checksum", checksum), ("limit", limit), ("before", before)];
    let page = Target::of(&options.target)?.ask(Question::Files, &options.selectors.query(&more))?;

    if options.json {
        say(format_args!("{page:#}"));
        return Ok(());
    }
    let LedgerPage { units, next } = typed(&page)?;
    let columns: &[ColumnSpec<LedgerRow>] = &[
        ("shard", |row| json!(row.shard)),
        ("unit", |row| json!(row.unit)),
        ("committed", |row| json!(row.committed_at)),
        ("outcome", |row| json!(row.outcome)),
        ("read", |row| json!(row.records.read)),
        ("passed", |row| json!(row.records.passed)),
        ("filtered", |row| json!(row.records.filtered)),
        ("rejected", |row| json!(row.records.rejected)),
        ("duplicate", |row| json!(row.records.duplicate)),
        ("source", |row| json!(row.source)),
        ("file", |row| json!(row.file)),
    ];
    let has_shards = units.iter().any(|unit| unit.shard.is_some());
    let lines = table(if has_shards { columns } else { &columns[1..] }, &units);
    say(&lines[0]);
    for (line, unit) in lines[1..].iter().zip(&units) {
        say(line);
        details(unit, options.long).for_each(|(name, text)| say(format_args!("      {name:13} {}", visible(&text))));
    }
    match next {
        Some(LedgerCursor::Unit(unit)) => say(format_args!("There are older units: --before {unit}")),
        Some(LedgerCursor::PerShard(units)) => say(format_args!("There are older units: --before {units}")),
        None => {}
    }
    Ok(())
}

fn details(unit: &LedgerRow, is_long: bool) -> impl Iterator<Item = (&'static str, String)> {
    let unless_zero = |count: u64| text((count > 0).then_some(count));
    let mut details = vec![
        ("cause", text(unit.cause.as_ref())),
        ("of unit", format!("{} {}", text(unit.of_shard.as_ref()), text(unit.of_unit)).trim().to_owned()),
        ("handed on", unless_zero(unit.handed_on)),
        ("only in part", unless_zero(unit.partial)),
    ];
    details.extend(summary::of_steps(&unit.steps).map(|(step, books)| ("step", format!("{step}: {books}"))));
    details.push(("given up", pairs(&unit.given_up)));
    details.extend(changes(&unit.changes));
    // The columns hide some rejects: a record that one sink has refused counts as passed if another sink has it.
    let has_hidden_rejects = unit.rejects.values().sum::<u64>() > unit.records.rejected + unit.records.duplicate;
    details.extend((is_long || has_hidden_rejects).then(|| ("rejects", pairs(&unit.rejects))));
    if is_long {
        details.extend([
            ("from byte", text(unit.start_byte)),
            ("bytes", text(unit.bytes)),
            ("checksum", text(unit.checksum.as_ref())),
            ("lookups", pairs(&unit.lookups)),
            ("unknown tags", unless_zero(unit.unknown_tags)),
        ]);
        for MeasureLine { account, movement, place, figures } in &unit.measures {
            let line = format!("{account}, {} {place}", movement.replace('_', " "));
            details.push(("measures", format!("{}: {}", line.trim_end(), in_words(figures))));
        }
        for output in &unit.outputs {
            let file = output.file.as_deref().unwrap_or("discarded");
            details.push(("output", format!("{}: {file}, rows: {}", output.sink, output.rows)));
        }
    }
    details.into_iter().filter(|(_, text)| !text.is_empty())
}

fn changes(Changes { note, edits, written_off, corrected }: &Changes) -> Vec<(&'static str, String)> {
    let mut details = vec![("note", text(note.as_ref()))];
    for EditRow { id, before, after } in edits {
        details.extend([("edited", id.clone()), ("  before", before.raw.clone()), ("  after", after.raw.clone())]);
    }
    for WrittenOffRow { step, records, ids } in written_off {
        let more = if ids.len() > MAX_SHOWN_IDS { ", and more in --json" } else { "" };
        let ids = ids[..ids.len().min(MAX_SHOWN_IDS)].join(", ");
        details.push(("written off", format!("{} of {step}: {ids}{more}", summary::count(*records, "reject"))));
    }
    for (sink, rows) in corrected {
        let amounts = String::from_iter(rows.amounts.iter().map(|(column, net)| format!("; {column} {net}")));
        let counts = format!("{} changed, {} added, {} removed", rows.changed, rows.added, rows.removed);
        details.push(("corrected", format!("{sink}: {counts}{amounts}")));
    }
    details
}

pub(crate) fn senders(options: &SendersOptions) -> Result<(), Failure> {
    let target = Target::of(&options.target)?;
    if let Some(whom) = &options.forget {
        return forget(&target, whom);
    }
    let senders = target.ask(Question::Senders, &Vec::new())?;
    if options.json {
        say(format_args!("{senders:#}"));
        return Ok(());
    }
    let columns: &[ColumnSpec<SenderStatus>] = &[
        ("source", |row| json!(row.source)),
        ("sender", |row| json!(row.sender)),
        ("last file", |row| json!(row.last_file_at)),
        ("number", |row| json!(row.last_number)),
        ("missing", |row| json!(row.missing_files)),
        ("gaps", |row| json!(Vec::from_iter(row.gaps.iter().map(gap)).join(", "))),
    ];
    table(columns, &typed::<Vec<SenderStatus>>(&senders)?).iter().for_each(say);
    Ok(())
}

fn gap(Gap { first, last }: &Gap) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

fn forget(target: &Target, whom: &str) -> Result<(), Failure> {
    let (source, sender) = whom.split_once('/').unwrap_or((whom, ""));
    match target {
        Target::Server(remote) => drop(remote.call(
            "DELETE",
            "senders",
            &vec![("source".into(), source.into()), ("sender".into(), sender.into())],
        )?),
        Target::State(app, state) => {
            if !forget_sender(app, state, source, sender).map_err(|error| with_hint(error.into(), app.name()))? {
                return Err(Failure::Failed("there is no such sender".into()));
            }
        }
    }
    say(format_args!("Forgot {whom}"));
    Ok(())
}
