//! `trace`.

use clap::Args;
use millrace_runtime::trail::{DatedLookup, Original, RecordEvent, StoryPart, TraceAnswer, TracedRecord, UnitRange};
use millrace_runtime::{Query, Question};
use serde_json::{Map, Value};

use crate::cli::TargetOptions;
use crate::client::typed;
use crate::failure::{Failure, say};
use crate::table::{pairs, visible};
use crate::target::Target;

#[derive(Args)]
pub(crate) struct TraceOptions {
    #[command(flatten)]
    target: TargetOptions,
    /// Only records with these values in the fields of the app's `trace`
    #[arg(value_name = "FIELD=VALUE")]
    conditions: Vec<String>,
    /// Only records whose own time is this or later, such as 2026-03-01, 2026-03-01T08:00:00Z or 12h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only records whose own time is before this
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only the records of this unit
    #[arg(long, value_name = "N")]
    unit: Option<String>,
    /// Only the record with this number in that unit's input
    #[arg(long, value_name = "N", requires = "unit")]
    record: Option<String>,
    /// Show the newest N records [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<String>,
    /// Print the answer as the admin API gives it
    #[arg(long)]
    json: bool,
}

impl TraceOptions {
    fn query(&self) -> Query {
        let Self { since, until, unit, record, limit, .. } = self;
        let options = [("since", since), ("until", until), ("unit", unit), ("record", record), ("limit", limit)];
        let given = options.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let conditions = self.conditions.iter().map(|condition| ("where", condition));
        conditions.chain(given).map(|(name, value)| (name.to_owned(), value.clone())).collect()
    }
}

pub(crate) fn trace(options: &TraceOptions) -> Result<(), Failure> {
    let answer = Target::of(&options.target)?.ask(Question::Trace, &options.query())?;
    if options.json {
        say(format_args!("{answer:#}"));
        return Ok(());
    }
    let TraceAnswer { records, more, searched, last_unit } = typed(&answer)?;
    for record in &records {
        lines(record).iter().for_each(|line| say(visible(line)));
        say("");
    }
    let range = |UnitRange { first, last }: &UnitRange| {
        if first == last { first.to_string() } else { format!("{first} to {last}") }
    };
    let searched = Vec::from_iter(searched.iter().map(range)).join(", ");
    match (more, records.len()) {
        (true, _) => say("There are more: select fewer, or raise --limit"),
        (_, 0) if searched.is_empty() => say(format_args!("The trail has no such unit. The last unit is {last_unit}")),
        (_, found) => {
            say(format_args!("Records found: {found}. Units searched: {searched}. The last unit is {last_unit}"))
        }
    }
    Ok(())
}

fn values(values: &Map<String, Value>) -> String {
    let pair = |(name, value): (&String, &Value)| match value {
        Value::Null => format!("{name}="),
        Value::String(text) if !text.is_empty() && !text.contains([' ', '"']) => format!("{name}={text}"),
        other => format!("{name}={other}"),
    };
    Vec::from_iter(values.iter().map(pair)).join(" ")
}

fn lines(TracedRecord { unit, record, emitted_by, source, file, fields, story, .. }: &TracedRecord) -> Vec<String> {
    let mut lines = vec![match (emitted_by, source.as_ref().zip(file.as_ref())) {
        (Some(step), _) => format!("Row {record} that `{step}` emitted in unit {unit}"),
        (None, Some((source, file))) => format!("Record {record} of unit {unit}: {file}, from the source `{source}`"),
        (None, None) => format!("Record {record} of unit {unit}"),
    }];
    lines.extend((!fields.is_empty()).then(|| format!("  {}", values(fields))));
    for StoryPart { unit, committed_at, action, note, lookups, dated_lookups, events } in story {
        let time = committed_at.as_ref().map(|time| format!(" at {time}")).unwrap_or_default();
        lines.push(format!("  {} in unit {unit}{time}", action.replace('_', " ")));
        let mut details = Vec::from_iter(note.clone().map(|note| ("note", note)));
        details.extend((!lookups.is_empty()).then(|| ("lookups", pairs(lookups))));
        for DatedLookup { segment, version, since, until } in dated_lookups {
            let limit = |word: &str, time: &Option<String>| {
                time.as_ref().map(|time| format!(" {word} {time}")).unwrap_or_default()
            };
            details.push((
                "lookups",
                format!("{segment} {version}, only for calls{}{}", limit("from", since), limit("until", until)),
            ));
        }
        for (label, text) in events.iter().flat_map(describe) {
            match details.last_mut() {
                Some((last, steps)) if *last == label && ["filtered by", "taken by"].contains(&label) => {
                    *steps = format!("{steps}, {text}");
                }
                _ => details.push((label, text)),
            }
        }
        lines.extend(details.into_iter().map(|(label, text)| format!("    {label:12} {text}")));
    }
    lines
}

/// The event's lines, each as a label and a text.
fn describe(event: &RecordEvent) -> Vec<(&'static str, String)> {
    match event {
        RecordEvent::Unknown => vec![("unknown", "the trail does not have what this unit did with it".to_owned())],
        RecordEvent::Edited { before, after } => vec![("before", before.raw.clone()), ("after", after.raw.clone())],
        RecordEvent::Filtered { step } => vec![("filtered by", step.clone())],
        RecordEvent::Branched { stream } => vec![("sent to", stream.clone())],
        RecordEvent::Unread { stream } => vec![("ended in", format!("{stream}, which nothing reads"))],
        RecordEvent::Rejected { step, reason, detail } => {
            vec![("rejected by", format!("{step}, as {reason}: {detail}"))]
        }
        RecordEvent::Reversed { sink, values: row } => vec![("reversed in", sink.clone()), ("", values(row))],
        RecordEvent::Taken { step } => vec![("taken by", step.clone())],
        RecordEvent::Duplicate { step, of: None } => {
            vec![("duplicate", format!("in {step}, of a record that the trail does not have"))]
        }
        RecordEvent::Duplicate { step, of: Some(Original { unit, record, file }) } => {
            let file = file.as_ref().map(|file| format!(": {file}")).unwrap_or_default();
            vec![("duplicate", format!("in {step}, of record {record} of unit {unit}{file}"))]
        }
        RecordEvent::Row { sink, values: row, file, written_in, refused_in_unit, refusal } => {
            let place = match (file, written_in, refusal) {
                (_, _, Some(refusal)) => format!("{sink}, whose destination has refused it: {refusal}"),
                (_, None, _) => format!("{sink}, gathered for a file that is not written yet"),
                (Some(file), ..) => format!("{sink}: {file}"),
                _ if *refused_in_unit > 0 => {
                    format!("{sink}, whose destination refused {refused_in_unit} of the unit's rows")
                }
                _ => sink.clone(),
            };
            vec![("row in", place), ("", values(row))]
        }
    }
}
