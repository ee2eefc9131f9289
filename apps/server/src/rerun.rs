//! `rerun`: writes tables or corrections from old input, and applies corrections.

use std::path::Path;
use std::sync::Arc;

use crate::client::typed;
use millrace_runtime::{
    AppPlan, CorrectionGoal, CorrectionReport, CorrectionRequest, Job, LedgerPage, Options, Question, Rerun,
    RerunRequest, Runner, StartError, Task, ask_state, state, work_out_corrections,
};
use tracing::Level;

use crate::cli::RerunOptions;

use crate::failure::{Failure, say};
use crate::logging::{self, LogFormat};
use crate::summary::{count, grouped};
use crate::table::{Column, lines};
use crate::target::{self, Remote};
use crate::{progress, run, signals};

pub(crate) fn rerun(options: &RerunOptions) -> Result<(), Failure> {
    logging::start(LogFormat::Text, Level::WARN);
    let (app, state) = target::load(&options.app, &options.settings, options.state.as_ref())?;
    let request = RerunRequest {
        query: options.selectors.query(&[]),
        files: options.files.clone(),
        calls_since: options.calls_since.clone(),
        calls_until: options.calls_until.clone(),
        time_fields: options.time_fields.clone(),
        lookups: options.lookups.clone(),
        old_lookups: options.old_lookups,
        empty_state: options.empty_state,
    };
    let goal = match &options.output {
        Some(output) if !options.corrections => return write_tables(app, &state, &request, output, options),
        Some(output) => CorrectionGoal::Files(output.clone()),
        None if options.apply => CorrectionGoal::Apply(options.note.clone().unwrap_or_default()),
        None => CorrectionGoal::DryRun,
    };
    let request =
        CorrectionRequest { rerun: request, goal, edited_app: options.edited_app, leave: options.leave.clone() };
    let mut operator = Operator { app: &app, state: &state, server: None, has_paused: false };
    let report = match options.apply {
        true => apply(&mut operator, &request, options.url.as_deref())?,
        false => work_out_corrections(&app, &state, &request, &mut operator)?,
    };
    match options.json {
        true => say(format_args!("{:#}", serde_json::json!(report))),
        false => print_report(&report, &request.goal),
    }
    report.unit.map_or(Ok(()), |unit| check_accepted(&app, &state, unit))
}

/// Runs a job without a summary.
pub(crate) fn run_job(Job { app, state, options }: Job) -> Result<(), Failure> {
    if signals::is_ending() {
        return Err(Failure::Interrupted);
    }
    let mut bar = None;
    let mut failed_before = 0;
    let failed = |server: &millrace_runtime::Server| server.apps().iter().map(|app| app.files.failed).sum::<u64>();
    let ended = run::serve(vec![app], &state, &options, None, |server, _| {
        failed_before = failed(server);
        bar = progress::show(server, false);
    });
    drop(bar);
    match &ended?.0 {
        server if server.is_shut_down() => Err(Failure::Interrupted),
        server if failed(server) > failed_before => Err(Failure::Failed(
            "a file fails when it is read again, so all of its rows would be reversed. Nothing has been corrected"
                .into(),
        )),
        _ => Ok(()),
    }
}

fn write_tables(
    app: AppPlan,
    state: &Path,
    request: &RerunRequest,
    output: &Path,
    options: &RerunOptions,
) -> Result<(), Failure> {
    let Rerun { job, earlier_files, changed_segments } =
        Rerun::prepare(app, state, request, (output, !options.no_flush), run_job)?;
    let done = run::once(vec![job.app], &job.state, &job.options, None, options.json)?;
    if !done.was_interrupted {
        std::fs::remove_dir_all(&job.state).map_err(Failure::cannot(format!("delete {}", job.state.display())))?;
    }
    if earlier_files > 0 && !options.json {
        say(format_args!(
            "  earlier  {} read only to rebuild the state, and counted above",
            count(earlier_files as u64, "file")
        ));
    }
    if !changed_segments.is_empty() && !options.json {
        let segments = changed_segments.join(", ");
        say(format_args!("  lookups  other versions than at first, of {segments}; --old-lookups uses the first ones"));
    }
    done.result()
}

/// Runs the jobs, and pauses the server that has the app, if one does.
struct Operator<'a> {
    app: &'a AppPlan,
    state: &'a Path,
    server: Option<Remote>,
    has_paused: bool,
}

impl Runner for Operator<'_> {
    type Error = Failure;

    fn run(&mut self, job: Job) -> Result<(), Failure> {
        run_job(job)
    }

    fn is_interrupted(&self) -> bool {
        signals::is_ending()
    }

    fn hold_app(&mut self) -> Result<(), Failure> {
        let Some(server) = &self.server else { return Ok(()) };
        let is_paused = || state::is_paused(self.app, self.state).map_err(StartError::from);
        self.has_paused = !is_paused()?;
        if !self.has_paused {
            tracing::warn!("the app is paused, and stays so until `millrace resume {}`", self.app.name());
        }
        server.call("POST", "pause", &Vec::new())?;
        match is_paused()? {
            true => Ok(()),
            false => Err(Failure::Usage(format!(
                "that server does not use the state in {}; see --url",
                self.state.display()
            ))),
        }
    }
}

fn check_same_app(server: &Remote, app: &AppPlan) -> Result<(), Failure> {
    if server.status()?["rules"] == app.rules_text() {
        return Ok(());
    }
    Err(Failure::Usage(format!(
        "the server runs other sources, steps or columns than this app file has\n    \
         help: give the same --set as the server has. Or, if the file's edits are to go into production, first run \
         `millrace reload {}`",
        app.name()
    )))
}

/// A refused reversal leaves its call billed twice, so the command must not look as if all were well.
fn check_accepted(app: &AppPlan, state: &Path, unit: u64) -> Result<(), Failure> {
    let page: LedgerPage = typed(&ask_state(app, state, Question::Files, &vec![("unit".into(), unit.to_string())])?)?;
    let refusing = page.units.iter().flat_map(|unit| &unit.outputs).filter(|output| output.refused > 0);
    let refusals =
        Vec::from_iter(refusing.map(|output| format!("{} of `{}`", count(output.refused, "row"), output.sink)));
    if refusals.is_empty() {
        return Ok(());
    }
    Err(Failure::Failed(format!(
        "the destination has refused {}, so it is not right yet\n    \
         help: `millrace rejects APP --unit {unit}` shows why. Remove the cause, and send the rows with `millrace \
         reprocess APP --unit {unit}`",
        refusals.join(" and ")
    )))
}

fn apply(operator: &mut Operator, request: &CorrectionRequest, url: Option<&str>) -> Result<CorrectionReport, Failure> {
    let Operator { app, state, .. } = *operator;
    // Fails if there is no state. The run below would create an empty one.
    state::existing(app, state)?;
    let on_state = |task: Task| {
        let app = app.duplicate()?;
        run_job(Job { app, state: state.to_owned(), options: Options { once: true, task, ..Options::default() } })
    };
    // The state must first have this version of the app, and of the lookups' files. An empty script emits nothing.
    match on_state(Task::Rerun(Arc::default())) {
        Err(Failure::StateInUse(_)) => check_same_app(operator.server.insert(Remote::new(url, app.name())), app)?,
        result => result?,
    }
    let applied = work_out_corrections(app, state, request, operator).and_then(|report| {
        match (report.unit, &operator.server) {
            _ if signals::is_ending() => return Err(Failure::Interrupted),
            (None, _) => {}
            (Some(unit), None) => on_state(Task::Correct(unit))?,
            (Some(unit), Some(server)) => {
                drop(server.call("POST", "corrections", &vec![("unit".into(), unit.to_string())])?)
            }
        }
        Ok(report)
    });
    let resumed = match &operator.server {
        Some(server) if operator.has_paused => server.call("POST", "resume", &Vec::new()).map(drop),
        _ => Ok(()),
    };
    applied.and_then(|report| resumed.map(|()| report))
}

fn print_report(report: &CorrectionReport, goal: &CorrectionGoal) {
    let lookups =
        Vec::from_iter(report.lookups.iter().map(|(segment, version)| format!("version {version} of {segment}")));
    let with =
        if lookups.is_empty() { String::new() } else { format!(", the selected calls with {}", lookups.join(" and ")) };
    say(format_args!("Rated units {} to {} again{with}.", report.first_unit, report.last_unit));
    // A sink's name and counts stand only beside its first amount.
    let mut rows = Vec::new();
    for (name, sink) in &report.sinks {
        let mut counts = [name.clone(), grouped(sink.changed), grouped(sink.added), grouped(sink.removed)];
        for amount in &sink.amounts {
            let sums = [&amount.column, &amount.old, &amount.new, &amount.difference].map(String::clone);
            rows.push([std::mem::take(&mut counts), sums].concat());
        }
    }
    let headings = ["SINK", "CHANGED", "ADDED", "REMOVED", "AMOUNT", "OLD", "NEW", "DIFFERENCE"];
    let column = |(at, heading): (usize, &str)| {
        Column::new(heading, rows.iter().map(|row| &row[at]), !matches!(heading, "SINK" | "AMOUNT"))
    };
    lines(&Vec::from_iter(headings.into_iter().enumerate().map(column))).iter().for_each(say);
    if report.held_before != report.held_after {
        say(format_args!("Held rejects go from {} to {}.", grouped(report.held_before), grouped(report.held_after)));
    }
    if report.has_steps {
        say("Open windows and allowances are not in this table. The corrections bring them up to date too.");
    }
    if !report.left_sinks.is_empty() {
        say(format_args!("These sinks have no `corrections`, and keep their rows: {}.", report.left_sinks.join(", ")));
    }
    match (goal, report.unit) {
        (CorrectionGoal::DryRun, _) => say("This was a dry run, and nothing has changed."),
        (CorrectionGoal::Files(output), _) => {
            say(format_args!("The rows are in {}, and the app has not changed.", output.display()))
        }
        (CorrectionGoal::Apply(_), Some(unit)) => say(format_args!("The corrections have committed as unit {unit}.")),
        (CorrectionGoal::Apply(_), None) => say("There is nothing to correct."),
    }
}
