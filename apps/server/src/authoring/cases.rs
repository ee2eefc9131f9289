//! `test`: runs the cases that are kept beside an app.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use millrace_config::{Document, all, suggestion};
use millrace_runtime::{AppSource, Trial, TrialResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;

use super::TestOptions;
use super::expected::Table;
use super::preview::failed_files;
use crate::backup::directory_of;
use crate::failure::{Failure, say};
use crate::logging::{self, LogFormat};
use crate::run;
use crate::signals::Interruptions;
use crate::summary::count;
use crate::table::visible;

pub(super) const INPUT: &str = "in";
pub(super) const LOOKUPS: &str = "lookups";
pub(super) const PARAMETERS: &str = "params.yaml";
pub(super) const EXPECTED: &str = "expected";
const PARTS: [&str; 4] = [INPUT, LOOKUPS, PARAMETERS, EXPECTED];

pub(super) fn directory_beside(app_file: &Path) -> PathBuf {
    directory_of(app_file).join("tests")
}

fn cases_in(directory: &Path) -> Result<Vec<PathBuf>, Failure> {
    Ok(entries(directory)?.into_iter().filter(|path| path.is_dir()).collect())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The directory's entries in name order, without dot-files. A missing directory has none.
fn entries(directory: &Path) -> Result<Vec<PathBuf>, Failure> {
    let listed = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        listed => listed.map_err(Failure::cannot(format!("list {}", directory.display())))?,
    };
    paths.retain(|path| !name_of(path).starts_with('.'));
    paths.sort();
    Ok(paths)
}

pub(crate) fn test(TestOptions { app, only, cases, update }: &TestOptions) -> Result<(), Failure> {
    logging::start(LogFormat::Text, LevelFilter::OFF);
    let directory = cases.clone().unwrap_or_else(|| directory_beside(&app.file));
    let mut cases = cases_in(&directory)?;
    let names = Vec::from_iter(cases.iter().map(|case| name_of(case)));
    if cases.is_empty() {
        let place = directory.display();
        return Err(Failure::Usage(format!(
            "there is no case in {place}; put input files into {place}/NAME/in, and give --update"
        )));
    } else if let Some(unknown) = only.iter().find(|name| !names.contains(name)) {
        return Err(Failure::Usage(format!(
            "there is no case `{unknown}`; {}",
            suggestion(unknown, names.iter().map(String::as_str))
        )));
    }
    cases.retain(|case| only.is_empty() || only.contains(&name_of(case)));
    let mut failed = 0;
    let mut interruptions = Interruptions::listen()?;
    for case in &cases {
        let Verdict { outcome, report, .. } = verdict(&app.source(), case, *update, &mut interruptions)?;
        failed += u64::from(outcome == Outcome::Failed);
        say(format_args!("{:8}{}", outcome.word(), visible(&name_of(case))));
        report.iter().for_each(|line| say(format!("  {line}").trim_end()));
    }
    let total = count(cases.len() as u64, "case");
    match failed {
        0 if *update => say(format_args!("\n{total}. Review the updated files in expected/ before you trust them")),
        0 => say(format_args!("\n{total} passed")),
        _ => return Err(Failure::Failed(format!("{failed} of {total} failed"))),
    }
    Ok(())
}

/// The verdict on each case beside the app.
pub(crate) fn verdicts(app: &AppSource) -> Result<Vec<Verdict>, Failure> {
    let mut interruptions = Interruptions::listen()?;
    let cases = cases_in(&directory_beside(&app.path))?;
    cases.iter().map(|case| verdict(app, case, false, &mut interruptions)).collect()
}

fn verdict(
    app: &AppSource,
    case: &Path,
    may_update: bool,
    interruptions: &mut Interruptions,
) -> Result<Verdict, Failure> {
    let (outcome, report) =
        match run(app, case, interruptions).and_then(|result| judge(&result, &case.join(EXPECTED), may_update)) {
            Ok(judged) => judged,
            Err(Failure::Failed(why) | Failure::Usage(why)) => (Outcome::Failed, why.lines().map(visible).collect()),
            Err(other @ (Failure::Mistakes(_) | Failure::StateInUse(_) | Failure::Interrupted)) => return Err(other),
        };
    Ok(Verdict { case: name_of(case), outcome, report })
}

fn parameters(file: &Path) -> Result<Vec<(String, String)>, Failure> {
    if !file.exists() {
        return Ok(Vec::new());
    }
    let text = fs::read_to_string(file).map_err(Failure::cannot(format!("read {}", file.display())))?;
    let document = Document::parse(&file.to_string_lossy(), &text, &BTreeMap::new(), &|_| None);
    let read = document
        .root()
        .entries()
        .and_then(|entries| all(entries.iter().map(|(name, value)| name.string().zip(value.string()))));
    document.finish(read).map_err(|problems| Failure::Mistakes(problems.to_string()))
}

pub(super) fn run(app: &AppSource, case: &Path, interruptions: &mut Interruptions) -> Result<TrialResult, Failure> {
    let is_stray = |path: &PathBuf| !PARTS.contains(&&*name_of(path)) && !name_of(path).ends_with(".md");
    if let Some(stray) = entries(case)?.into_iter().find(is_stray) {
        return Err(Failure::Usage(format!(
            "{} does not belong in a test case; {}",
            stray.display(),
            suggestion(&name_of(&stray), PARTS)
        )));
    }
    let mut app = app.clone();
    app.settings.extend(parameters(&case.join(PARAMETERS))?);
    let plan = app.load()?;
    let mut trial = Trial::new(run::unless_in_conflict(vec![plan], &app.settings)?.remove(0))?;
    let mut files = Vec::new();
    for path in entries(&case.join(INPUT))? {
        match path.is_dir() {
            true => files.extend(entries(&path)?.into_iter().map(|file| (file, Some(name_of(&path))))),
            false => files.push((path, None)),
        }
    }
    files.sort_by_key(|(file, _)| name_of(file));
    for (file, source) in files {
        if !trial.add_file(&file, source.as_deref(), "put it into in/SOURCE/")? {
            return Err(Failure::Usage(format!(
                "the name of {} does not match its source's `pattern`",
                file.display()
            )));
        }
    }
    for file in entries(&case.join(LOOKUPS))? {
        trial.set_lookup(name_of(&file).split('.').next().unwrap_or_default(), &file)?;
    }
    if let Some(segment) = trial.unfilled_segments().first() {
        return Err(Failure::Usage(format!(
            "the segment `{segment}` has no `file`, so the case needs lookups/{segment}.csv"
        )));
    }
    match trial.run(None, async || interruptions.next().await)? {
        result if result.units.is_empty() => {
            Err(Failure::Usage(format!("there is no input in {}", case.join(INPUT).display())))
        }
        result => Ok(result),
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "CaseOutcome")]
pub(super) enum Outcome {
    Passed,
    Updated,
    Failed,
}

impl Outcome {
    fn word(self) -> &'static str {
        match self {
            Self::Passed => "ok",
            Self::Updated => "updated",
            Self::Failed => "FAILED",
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Verdict {
    case: String,
    outcome: Outcome,
    report: Vec<String>,
}

pub(super) fn judge(
    result: &TrialResult,
    expected: &Path,
    may_update: bool,
) -> Result<(Outcome, Vec<String>), Failure> {
    let tables = Table::all_of(result)?;
    let files = entries(expected)?;
    let checks_a_sink =
        tables.iter().any(|table| !table.is_rejects() && files.contains(&expected.join(table.file_name())));
    let known = Vec::from_iter(tables.iter().map(Table::file_name));
    if let Some(stray) = files.iter().find(|file| !known.contains(&name_of(file))) {
        let help = suggestion(&name_of(stray), known.iter().map(String::as_str));
        return Err(Failure::Usage(format!("{} is not named after a sink; {help}", stray.display())));
    } else if !checks_a_sink && !may_update {
        return Err(Failure::Usage(format!(
            "nothing is expected of any sink; write {}/SINK.csv, or give --update",
            expected.display()
        )));
    }
    let mut report = Vec::new();
    let mut unchecked = Vec::new();
    for table in &tables {
        let file = expected.join(table.file_name());
        if !files.contains(&file) && checks_a_sink && !table.is_rejects() {
            unchecked.push(table.name.clone());
            continue;
        }
        let wanted = if file.exists() { table.read_like(&file, &result.zone)? } else { table.emptied() };
        let found = table.narrowed_to(&wanted);
        if may_update && (found.rows != wanted.rows || !checks_a_sink) {
            let write = fs::create_dir_all(expected).and_then(|()| fs::write(&file, found.to_csv()));
            write.map_err(Failure::cannot(format!("write {}", file.display())))?;
            report.push(format!("{}: {}", file.display(), count(found.rows.len() as u64, "row")));
        } else if found.rows != wanted.rows {
            report.push(format!("{}: - is expected, + is actual", file.display()));
            report.extend(wanted.difference(&found));
        }
    }
    let outcome = if report.is_empty() {
        Outcome::Passed
    } else if may_update {
        Outcome::Updated
    } else {
        Outcome::Failed
    };
    report.extend(failed_files(result).filter(|_| outcome != Outcome::Passed));
    report.extend(
        (!unchecked.is_empty())
            .then(|| format!("not checked, because expected/ has no file for them: {}", unchecked.join(", "))),
    );
    Ok((outcome, report))
}
