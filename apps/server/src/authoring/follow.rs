//! `preview --record`: one record's way through the steps.

use millrace_runtime::{OutlineNode, Rejection, SampleRow, StreamSample, TrialResult};

use super::preview::title;
use crate::failure::{Failure, say};
use crate::summary::count;
use crate::table::{Column, lines, visible};

/// Each field's name and value.
type Fields<'a> = Vec<(&'a str, Option<&'a str>)>;

fn fields<'a>(sample: &'a StreamSample, row: &'a SampleRow) -> Fields<'a> {
    sample.fields.iter().zip(&row.values).map(|(field, value)| (&*field.name, value.as_deref())).collect()
}

fn print_fields(fields: &Fields) {
    let names = Column::new("", fields.iter().map(|(name, _)| name), false);
    let values = Column::new("", fields.iter().map(|(_, value)| value.unwrap_or("NULL")), false);
    lines([&names, &values])[1..].iter().for_each(|line| say(format_args!("  {line}")));
}

/// Follows the record of the last file, if that file has committed.
pub(super) fn print(result: &TrialResult, record: u64) -> Result<(), Failure> {
    let Some(unit) =
        result.units.iter().rfind(|unit| unit["file"].is_string()).filter(|unit| unit["outcome"] == "committed")
    else {
        return Ok(());
    };
    let file = unit["file"].as_str();
    let read = unit["records"]["read"].as_u64().unwrap_or(0);
    if record > read {
        return Err(Failure::Usage(format!("--record {record}: the file has {}", count(read, "record"))));
    }
    let nodes = &result.outline.nodes;
    let mut rejects = Vec::new();
    result.visit_rejects(|reject| {
        rejects.extend((reject.record == Some(record) && reject.file.as_deref() == file).then_some(reject))
    })?;
    let mut rows = vec![Vec::new(); nodes.len()];
    for (position, sample) in &result.samples {
        rows[*position]
            .extend(sample.rows.iter().filter(|row| row.file.as_deref() == file).map(|row| fields(sample, row)));
    }
    for (position, node) in nodes.iter().enumerate() {
        let before = Vec::from_iter(node.inputs.iter().flat_map(|input| &rows[*input]));
        let its_rejects = Vec::from_iter(rejects.iter().filter(|reject| reject.step == node.name));
        if rows[position].is_empty() && before.is_empty() && its_rejects.is_empty()
            || node.kind == "branch" && rows[position].is_empty()
        {
            continue;
        }
        let is_branch = |(at, other): &(usize, &OutlineNode)| {
            other.kind == "branch" && other.inputs == [position] && !rows[*at].is_empty()
        };
        let fate = match nodes.iter().enumerate().find(is_branch) {
            _ if !rows[position].is_empty() || !its_rejects.is_empty() => String::new(),
            Some((_, branch)) => format!(": sends it to `{}`", branch.name),
            None if node.holds_rows => ": takes it in, and emits its own rows later".to_owned(),
            None => ": filters it out".to_owned(),
        };
        say(format_args!("{}{fate}", title(node)));
        print_step(node, &before, &rows[position]);
        for Rejection { reason, detail, raw, .. } in its_rejects {
            say(format_args!("  rejected as {reason}: {}\n    {}", visible(detail), visible(raw)));
        }
    }
    say("");
    Ok(())
}

/// A step shows only the fields that it has changed.
fn print_step(node: &OutlineNode, before: &[&Fields], after: &[Fields]) {
    let is_whole = ["sink", "select"].contains(&node.kind.as_str());
    for (number, row) in (1..).zip(after) {
        let earlier = if before.len() == after.len() { before.get(number - 1) } else { before.first() };
        let changed = Vec::from_iter(
            row.iter().copied().filter(|field| is_whole || earlier.is_none_or(|earlier| !earlier.contains(field))),
        );
        if after.len() > 1 {
            say(format_args!("  row {number}"));
        }
        if changed.is_empty() { say("  passes") } else { print_fields(&changed) }
    }
}
