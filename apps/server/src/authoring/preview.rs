//! `preview`: what a file's records look like after each step.

use std::collections::BTreeMap;
use std::path::Path;

use millrace_config::suggestion;
use millrace_formats::Type;
use millrace_runtime::{OutlineNode, RecordPlace, Rejection, Sampling, StreamSample, Trial, TrialResult};
use tracing::level_filters::LevelFilter;

use super::PreviewOptions;
use super::follow::Way;
use super::graph::caption;
use crate::failure::{Failure, say};
use crate::logging::{self, LogFormat};
use crate::signals::Interruptions;
use crate::summary::{books, count, grouped, step_lines};
use crate::table::{Column, blocks, shown, visible};
use crate::target;

const INDENT: &str = "  ";

/// By step and reason: how many there are, and the first few.
type Rejects = BTreeMap<(String, String), (u64, Vec<Rejection>)>;

pub(crate) fn preview(options: &PreviewOptions) -> Result<(), Failure> {
    logging::start(LogFormat::Text, LevelFilter::OFF);
    let result = run_trial(options)?;
    match options.record {
        Some(_) => Way::of(&result)?.iter().for_each(Way::print),
        None => print_steps(&result, options)?,
    }
    step_lines(&result.status).for_each(say);
    say(books(&result.status.records, result.status.partial));
    duplicate_files(&result).for_each(say);
    let failures = failed_files(&result);
    failures.reduce(|all, one| format!("{all}\n{one}")).map_or(Ok(()), |message| Err(Failure::Failed(message)))
}

fn run_trial(
    PreviewOptions { app, files, record, limit, steps, source, lookups, state }: &PreviewOptions,
) -> Result<TrialResult, Failure> {
    let (app, state) = target::load(&app.file, &app.settings, state.as_ref())?;
    let names = Vec::from_iter(app.outline().nodes.into_iter().map(|node| node.name));
    if let Some(unknown) = steps.iter().find(|step| !names.contains(step)) {
        return Err(Failure::Usage(format!(
            "--step {unknown}: {}",
            suggestion(unknown, names.iter().map(String::as_str))
        )));
    }
    if let Some((last, earlier)) = files.split_last().filter(|_| record.is_some())
        && earlier.iter().any(|file| file.file_name() == last.file_name())
    {
        return Err(Failure::Usage("with --record, the last file needs a name of its own".into()));
    }
    // Listen first. Otherwise a signal would leave the trial's copies of the records on disk.
    let mut interruptions = Interruptions::listen()?;
    let mut trial = Trial::new(app)?;
    for file in files {
        if !trial.add_file(file, source.as_deref(), "give --source")? {
            say(format_args!("{}\n", left_alone(file)));
        }
    }
    lookups.iter().try_for_each(|(segment, file)| trial.set_lookup(segment, Path::new(file)))?;
    if let Some(segment) = trial.borrow_lookups(&state)?.first() {
        return Err(Failure::Usage(format!(
            "the segment `{segment}` has no `file`, and no rows in {}; give --lookup {segment}=FILE",
            state.display()
        )));
    }
    let sampling =
        record.map_or(Sampling::First(*limit as usize), |number| Sampling::Record(RecordPlace { file: None, number }));
    Ok(trial.run(Some(sampling), async || interruptions.next().await)?)
}

pub(super) fn title(node: &OutlineNode) -> String {
    match caption(node) {
        caption if caption.is_empty() => node.name.clone(),
        caption => format!("{} ({caption})", node.name),
    }
}

pub(super) fn first_rejects(result: &TrialResult, limit: usize) -> Result<Rejects, Failure> {
    let mut rejects = Rejects::new();
    result.visit_rejects(|reject| {
        let (count, first) = rejects.entry((reject.step.clone(), reject.reason.clone())).or_default();
        *count += 1;
        first.extend((first.len() < limit).then_some(reject));
    })?;
    Ok(rejects)
}

/// One line for each file that has the bytes of an earlier one.
pub(super) fn duplicate_files(result: &TrialResult) -> impl Iterator<Item = String> {
    let duplicates = result.units.iter().filter(|unit| unit["outcome"] == "duplicate");
    duplicates.map(|unit| format!("{} has the same bytes as an earlier file, and was not read", shown(&unit["file"])))
}

pub(super) fn failed_files(result: &TrialResult) -> impl Iterator<Item = String> {
    let failures = result.units.iter().filter(|unit| unit["outcome"] == "failed");
    failures.map(|unit| format!("{} fails as a whole: {}", shown(&unit["file"]), shown(&unit["cause"])))
}

pub(super) fn left_alone(file: &Path) -> String {
    let file = file.display();
    format!(
        "`run` would leave {file} alone, since its name does not match the source's `pattern`, or starts with a dot."
    )
}

fn print_steps(
    result: &TrialResult,
    PreviewOptions { files, limit, steps, .. }: &PreviewOptions,
) -> Result<(), Failure> {
    let rejects = first_rejects(result, *limit as usize)?;
    for (position, node) in
        result.outline.nodes.iter().enumerate().filter(|(_, node)| steps.is_empty() || steps.contains(&node.name))
    {
        say(format_args!(
            "{}{}",
            title(node),
            node.rows.map(|rows| format!(": {}", count(rows, "row"))).unwrap_or_default()
        ));
        if let Some((_, sample)) =
            result.samples.iter().find(|(its, sample)| *its == position && !sample.rows.is_empty())
        {
            print_rows(sample, files.len() > 1);
        }
        for ((_, reason), (count, first)) in rejects.iter().filter(|((step, _), _)| *step == node.name) {
            say(format_args!("{INDENT}{} rejected as {reason}", grouped(*count)));
            first.iter().for_each(|reject| print_reject(reject, files.len() > 1));
        }
        say("");
    }
    Ok(())
}

fn print_rows(StreamSample { fields, rows, count, .. }: &StreamSample, names_files: bool) {
    let mut leading = Vec::new();
    if rows.iter().any(|row| row.record.is_some()) {
        leading.extend(
            names_files
                .then(|| Column::new("file", rows.iter().map(|row| row.file.as_deref().unwrap_or_default()), false)),
        );
        leading.push(Column::new(
            "#",
            rows.iter().map(|row| row.record.map(|number| number.to_string()).unwrap_or_default()),
            true,
        ));
    }
    let column = |(at, field): (usize, &millrace_runtime::Column)| {
        let is_number = field.r#type.parse().is_ok_and(Type::is_number);
        Column::new(&field.name, rows.iter().map(|row| row.values[at].as_deref().unwrap_or_default()), is_number)
    };
    for (number, block) in
        blocks(&leading, &Vec::from_iter(fields.iter().enumerate().map(column)), INDENT.len()).iter().enumerate()
    {
        say(format_args!("{}{INDENT}{}", if number > 0 { "\n" } else { "" }, block.join(&format!("\n{INDENT}"))));
    }
    if *count > rows.len() as u64 {
        say(format_args!("{INDENT}and {} more", grouped(count - rows.len() as u64)));
    }
}

fn print_reject(Rejection { file, record, detail, raw, .. }: &Rejection, names_files: bool) {
    let file = file.as_ref().filter(|_| names_files).map(|file| format!("{} ", visible(file))).unwrap_or_default();
    let place = record.map_or("a row".to_owned(), |number| format!("{file}#{number}"));
    say(format_args!("{INDENT}{INDENT}{place}: {}\n{INDENT}{INDENT}{INDENT}{}", visible(detail), visible(raw)));
}
