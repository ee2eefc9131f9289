//! `files` and `senders`.

use millrace_runtime::{Question, forget_sender};
use serde_json::Value;

use crate::cli::{FilesOptions, SendersOptions};
use crate::failure::{Failure, say};
use crate::summary;
use crate::table::{items, pairs, shown, table, with_shard};
use crate::target::{Target, with_hint};

pub(crate) fn files(options: &FilesOptions) -> Result<(), Failure> {
    let FilesOptions { outcome, reason, checksum, limit, before, .. } = options;
    let more = [("outcome", outcome), ("reason", reason), ("checksum", checksum), ("limit", limit), ("before", before)];
    let page = Target::of(&options.target)?.ask(Question::Files, &options.selectors.query(&more))?;
    let units = items(&page["units"]);
    if options.json {
        say(format_args!("{page:#}"));
        return Ok(());
    }
    let columns = [
        ("unit", "/unit"),
        ("committed", "/committed_at"),
        ("outcome", "/outcome"),
        ("read", "/records/read"),
        ("passed", "/records/passed"),
        ("filtered", "/records/filtered"),
        ("rejected", "/records/rejected"),
        ("duplicate", "/records/duplicate"),
        ("source", "/source"),
        ("file", "/file"),
    ];
    let lines = table(&with_shard(&columns, units), units);
    say(&lines[0]);
    for (line, unit) in lines[1..].iter().zip(units) {
        say(line);
        details(unit, options.long).for_each(|(name, text)| say(format_args!("      {name:13} {text}")));
    }
    if !page["next"].is_null() {
        say(format_args!("There are older units: --before {}", shown(&page["next"])));
    }
    Ok(())
}

fn details(unit: &Value, is_long: bool) -> impl Iterator<Item = (&'static str, String)> {
    let of_unit = format!("{} {}", shown(&unit["of_shard"]), shown(&unit["of_unit"])).trim().to_owned();
    let mut details = vec![("cause", shown(&unit["cause"])), ("of unit", of_unit)];
    details.extend(unit["handed_on"].as_u64().filter(|count| *count > 0).map(|count| ("handed on", count.to_string())));
    details.extend((unit["partial"] != 0).then(|| ("only in part", shown(&unit["partial"]))));
    details.extend(summary::of_steps(&unit["steps"]).map(|(step, books)| ("step", format!("{step}: {books}"))));
    details.push(("given up", pairs(&unit["given_up"])));
    // A record that one sink has refused counts as passed if another has it.
    let lines: u64 = unit["rejects"].as_object().into_iter().flatten().filter_map(|(_, lines)| lines.as_u64()).sum();
    let counted: u64 = ["rejected", "duplicate"].iter().filter_map(|outcome| unit["records"][outcome].as_u64()).sum();
    details.extend((is_long || lines > counted).then(|| ("rejects", pairs(&unit["rejects"]))));
    if is_long {
        let unknown_tags = Some(&unit["unknown_tags"]).filter(|count| **count != 0).map(shown).unwrap_or_default();
        details.extend([
            ("from byte", shown(&unit["start_byte"])),
            ("bytes", shown(&unit["bytes"])),
            ("checksum", shown(&unit["checksum"])),
        ]);
        details.extend([("lookups", pairs(&unit["lookups"])), ("unknown tags", unknown_tags)]);
        for output in items(&unit["outputs"]) {
            let file = if output["file"].is_null() { "discarded".to_owned() } else { shown(&output["file"]) };
            details.push(("output", format!("{}: {file}, rows: {}", shown(&output["sink"]), output["rows"])));
        }
    }
    details.into_iter().filter(|(_, text)| !text.is_empty())
}

pub(crate) fn senders(options: &SendersOptions) -> Result<(), Failure> {
    let target = Target::of(&options.target)?;
    if let Some(whom) = &options.forget {
        return forget(&target, whom);
    }
    let mut senders = target.ask(Question::Senders, &Vec::new())?;
    if options.json {
        say(format_args!("{senders:#}"));
        return Ok(());
    }
    for sender in senders.as_array_mut().into_iter().flatten() {
        let gap = |gap: &Value| {
            if gap["first"] == gap["last"] { shown(&gap["first"]) } else { format!("{}-{}", gap["first"], gap["last"]) }
        };
        sender["gaps"] = Vec::from_iter(items(&sender["gaps"]).iter().map(gap)).join(", ").into();
    }
    let columns = [
        ("source", "/source"),
        ("sender", "/sender"),
        ("last file", "/last_file_at"),
        ("number", "/last_number"),
        ("missing", "/missing_files"),
        ("gaps", "/gaps"),
    ];
    table(&columns, items(&senders)).iter().for_each(say);
    Ok(())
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
