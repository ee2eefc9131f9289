//! One record's way through the steps, for `preview --record` and the debugger.

use millrace_runtime::{OutlineNode, Rejection, SampleRow, StreamSample, TrialResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::preview::title;
use crate::failure::{Failure, say};
use crate::summary::count;
use crate::table::{Column, lines, visible};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Way {
    /// A row that a step has emitted has no file and no number.
    file: Option<String>,
    record: Option<u64>,
    /// How many records the file has.
    records: u64,
    /// The sources, steps and sinks that the record has reached.
    stages: Vec<WayStage>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct WayStage {
    name: String,
    title: String,
    /// What became of the record, if it has left no row and no reject here.
    fate: Option<String>,
    rows: Vec<Vec<WayField>>,
    rejects: Vec<Rejection>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct WayField {
    name: String,
    value: Option<String>,
    /// Whether this stage has added the field, or changed its value.
    is_new: bool,
}

/// Each field's name and value.
type Fields<'a> = Vec<(&'a str, Option<&'a str>)>;

fn fields<'a>(sample: &'a StreamSample, row: &'a SampleRow) -> Fields<'a> {
    sample.fields.iter().zip(&row.values).map(|(field, value)| (&*field.name, value.as_deref())).collect()
}

impl Way {
    /// There is none if the record's file has not committed, or if a breakpoint has stopped nothing.
    pub(super) fn of(result: &TrialResult) -> Result<Option<Self>, Failure> {
        let Some(place) = &result.followed else {
            let stages = stages(result, None, Vec::new());
            let with_row = Vec::from_iter(stages.into_iter().filter(|stage| !stage.rows.is_empty()));
            return Ok((!with_row.is_empty()).then_some(Self {
                file: None,
                record: None,
                records: 0,
                stages: with_row,
            }));
        };
        let is_its = |file: &str| place.file.as_ref().is_none_or(|wanted| wanted == file);
        let unit = result.units.iter().rfind(|unit| unit["file"].as_str().is_some_and(is_its));
        let Some(unit) = unit.filter(|unit| unit["outcome"] == "committed") else { return Ok(None) };
        let file = unit["file"].as_str();
        let records = unit["records"]["read"].as_u64().unwrap_or(0);
        let record = Some(place.number);
        if place.number > records {
            return Err(Failure::Usage(format!("record {}: the file has {}", place.number, count(records, "record"))));
        }
        let mut rejects = Vec::new();
        result.visit_rejects(|reject| {
            rejects.extend((reject.record == record && reject.file.as_deref() == file).then_some(reject))
        })?;
        Ok(Some(Self { file: file.map(str::to_owned), record, records, stages: stages(result, file, rejects) }))
    }

    /// A step shows only the fields that it has changed.
    pub(super) fn print(&self) {
        for WayStage { title, fate, rows, rejects, .. } in &self.stages {
            say(format_args!("{title}{}", fate.as_ref().map(|fate| format!(": {fate}")).unwrap_or_default()));
            for (number, row) in (1..).zip(rows) {
                if rows.len() > 1 {
                    say(format_args!("  row {number}"));
                }
                print_fields(&Vec::from_iter(row.iter().filter(|field| field.is_new)));
            }
            for Rejection { reason, detail, raw, .. } in rejects {
                say(format_args!("  rejected as {reason}: {}\n    {}", visible(detail), visible(raw)));
            }
        }
        say("");
    }
}

fn print_fields(fields: &[&WayField]) {
    if fields.is_empty() {
        return say("  passes");
    }
    let names = Column::new("", fields.iter().map(|field| &field.name), false);
    let values = Column::new("", fields.iter().map(|field| field.value.as_deref().unwrap_or("NULL")), false);
    lines([&names, &values])[1..].iter().for_each(|line| say(format_args!("  {line}")));
}

fn stages(result: &TrialResult, file: Option<&str>, mut rejects: Vec<Rejection>) -> Vec<WayStage> {
    let nodes = &result.outline.nodes;
    let mut rows = vec![Vec::new(); nodes.len()];
    for (position, sample) in &result.samples {
        rows[*position]
            .extend(sample.rows.iter().filter(|row| row.file.as_deref() == file).map(|row| fields(sample, row)));
    }
    let mut stages = Vec::new();
    for (position, node) in nodes.iter().enumerate() {
        let before = Vec::from_iter(node.inputs.iter().flat_map(|input| &rows[*input]));
        let rejects = Vec::from_iter(rejects.extract_if(.., |reject| reject.step == node.name));
        if rows[position].is_empty() && (before.is_empty() && rejects.is_empty() || node.kind == "branch") {
            continue;
        }
        let is_branch = |(at, other): &(usize, &OutlineNode)| {
            other.kind == "branch" && other.inputs == [position] && !rows[*at].is_empty()
        };
        let fate = match nodes.iter().enumerate().find(is_branch) {
            _ if !rows[position].is_empty() || !rejects.is_empty() => None,
            Some((_, branch)) => Some(format!("sends it to `{}`", branch.name)),
            None if node.holds_rows => Some("takes it in, and emits its own rows later".to_owned()),
            None => Some("filters it out".to_owned()),
        };
        let rows = compared(node, &before, &rows[position]);
        stages.push(WayStage { name: node.name.clone(), title: title(node), fate, rows, rejects });
    }
    stages
}

fn compared(node: &OutlineNode, before: &[&Fields], after: &[Fields]) -> Vec<Vec<WayField>> {
    let is_whole = ["sink", "select"].contains(&node.kind.as_str());
    let of_row = |(at, row): (usize, &Fields)| {
        let earlier = if before.len() == after.len() { before.get(at) } else { before.first() };
        let field = |field @ (name, value): &(&str, Option<&str>)| WayField {
            name: (*name).to_owned(),
            value: value.map(str::to_owned),
            is_new: is_whole || earlier.is_none_or(|earlier| !earlier.contains(field)),
        };
        row.iter().map(field).collect()
    };
    after.iter().enumerate().map(of_row).collect()
}
