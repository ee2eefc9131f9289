//! The console's debugger: a preview whose result is data.

use std::path::{Path, PathBuf};

use millrace_runtime::{AppPlan, Books, RecordPlace, Rejection, Sampling, StreamSample, Trial};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::follow::Way;
use super::preview::{duplicate_files, failed_files, first_rejects, left_alone, title};
use crate::failure::Failure;
use crate::signals::Interruptions;

const SHOWN_ROWS: usize = 50;
const SHOWN_REJECTS: usize = 10;

/// The files that an app is tried on.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SampleFiles {
    /// In name order, as a test case has them.
    pub(crate) inputs: Vec<PathBuf>,
    /// The source that reads them, if their names do not tell.
    pub(crate) source: Option<String>,
    /// Each with the segment whose rows it has.
    pub(crate) lookups: Vec<(String, PathBuf)>,
}

/// What to look at. Without one, it is the first rows of each step.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Focus {
    /// One record, counted from 1. Without `file`, it is of the last file.
    Record { file: Option<String>, number: std::num::NonZeroU64 },
    /// The first record that meets the condition after this step, once `skip` of them have passed.
    Breakpoint { step: String, condition: String, skip: usize },
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct DebugReport {
    records: Books,
    partial: u64,
    /// What is wrong with the files as a whole.
    warnings: Vec<String>,
    /// Empty if the run has a focus.
    steps: Vec<StepReport>,
    /// Null without a focus, or if no record meets the condition.
    way: Option<Way>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct StepReport {
    name: String,
    title: String,
    /// The fields whose values the step has computed.
    computed: Vec<String>,
    /// Null for a step that only routes rows.
    sample: Option<StreamSample>,
    rejects: Vec<ReasonReport>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ReasonReport {
    reason: String,
    count: u64,
    first: Vec<Rejection>,
}

pub(crate) fn debug(
    app: AppPlan,
    state: &Path,
    files: &SampleFiles,
    focus: Option<&Focus>,
) -> Result<DebugReport, Failure> {
    let mut interruptions = Interruptions::listen()?;
    let changed = millrace_runtime::changed_segments(&app, state)?;
    let is_stale = |name: &str| changed.iter().any(|it| it == name) && files.lookups.iter().all(|(it, _)| it != name);
    let stale = app.segment_files().filter(|(segment, _)| is_stale(segment));
    let mut warnings = Vec::from_iter(stale.map(|(segment, file)| {
        format!(
            "`{segment}` has the rows of {} in this run. The server's rows have been changed since.",
            file.display()
        )
    }));
    let mut trial = Trial::new(app)?;
    for file in &files.inputs {
        if !trial.add_file(file, files.source.as_deref(), "choose its source")? {
            warnings.push(left_alone(file.file_name().unwrap_or_default().as_ref()));
        }
    }
    files.lookups.iter().try_for_each(|(segment, file)| trial.set_lookup(segment, file))?;
    if let Some(segment) = trial.borrow_lookups(state)?.first() {
        return Err(Failure::Usage(format!("the segment `{segment}` has no rows yet; choose a file for it")));
    }
    let sampling = match focus {
        None => Sampling::First(SHOWN_ROWS),
        Some(Focus::Record { file, number }) => {
            Sampling::Record(RecordPlace { file: file.clone(), number: number.get() })
        }
        Some(Focus::Breakpoint { step, condition, skip }) => trial.breakpoint(step, condition, *skip)?,
    };
    let mut result = trial.run(Some(sampling), async || interruptions.next().await)?;
    warnings.extend(failed_files(&result).chain(duplicate_files(&result)));
    let mut report = DebugReport {
        records: result.status.records,
        partial: result.status.partial,
        warnings,
        steps: Vec::new(),
        way: None,
    };
    if focus.is_some() {
        return Ok(DebugReport { way: Way::of(&result)?, ..report });
    }
    let mut rejects = Vec::from_iter(first_rejects(&result, SHOWN_REJECTS)?);
    for (position, node) in result.outline.nodes.iter().enumerate() {
        let own = rejects.extract_if(.., |((step, _), _)| *step == node.name);
        report.steps.push(StepReport {
            name: node.name.clone(),
            title: title(node),
            computed: node.computed.clone(),
            sample: result.samples.extract_if(.., |(its, _)| *its == position).next().map(|(_, sample)| sample),
            rejects: own.map(|((_, reason), (count, first))| ReasonReport { reason, count, first }).collect(),
        });
    }
    Ok(report)
}
