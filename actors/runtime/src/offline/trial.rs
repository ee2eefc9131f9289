//! Runs files through an app as a server would, in a scratch directory: for `preview` and `test`.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use millrace_checkpoint::{Access, Database};
use millrace_config::{Document, suggestion};
use millrace_connectors::api::{InputFile, InputKind, REJECTED};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::Doing;
use millrace_connectors::files::DirectorySource;
use millrace_formats::Schema;
use millrace_lookup::LookupStorage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

use super::rerun::{chosen, copy_lookups};
use crate::audit::Question;
use crate::errors::{RunError, StartError};
use crate::observe::{AppStatus, Breakpoint, RecordPlace, Sampling, StreamSample};
use crate::plan::{AppPlan, Outline};
use crate::server::{Options, Server, Task};
use crate::state_paths;

pub struct Trial {
    app: AppPlan,
    files: Vec<InputFile>,
    scratch: TempDir,
}

/// The result of a trial, with all windows closed.
pub struct TrialResult {
    pub status: AppStatus,
    pub outline: Outline,
    /// Each sample comes with the position of its node in the outline.
    pub samples: Vec<(usize, StreamSample)>,
    /// The record that the samples are of, if they are of one.
    pub followed: Option<RecordPlace>,
    /// The ledger's entries, oldest first.
    pub units: Vec<Value>,
    /// The columns of each sink.
    pub sinks: Vec<(String, Schema)>,
    pub zone: TimeZone,
    scratch: TempDir,
}

/// A line of a file of rejects.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    pub file: Option<String>,
    pub record: Option<u64>,
    pub step: String,
    pub reason: String,
    pub detail: String,
    pub raw: String,
}

impl Trial {
    /// The ledger is read as one page, which must also have room for the flush.
    const MAX_FILES: usize = 9_000;

    pub fn new(mut app: AppPlan) -> Result<Self, StartError> {
        let scratch = tempfile::Builder::new()
            .prefix("millrace-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .doing("create a directory in", &std::env::temp_dir())?;
        for plan in app.segments.iter_mut().map(Arc::make_mut) {
            plan.settle = Duration::ZERO;
        }
        Ok(Self { app, files: Vec::new(), scratch })
    }

    /// Returns whether the source would take a file of this name by itself. `help` tells the user how to name a source.
    pub fn add_file(&mut self, path: &Path, source: Option<&str>, help: &str) -> Result<bool, StartError> {
        if self.files.len() == Self::MAX_FILES {
            return Err(StartError::Unfit(format!("there may be {} files at most", Self::MAX_FILES)));
        }
        let file = chosen(&self.app, path, source, help)?;
        let source = &self.app.sources[file.source];
        let is_wanted = source.config_as::<DirectorySource>().is_none_or(|source| source.wants(file.name.as_os_str()));
        self.files.push(file);
        Ok(is_wanted)
    }

    /// Loads the segment from this file, and not from its usual source.
    pub fn set_lookup(&mut self, segment: &str, file: &Path) -> Result<(), StartError> {
        let Some(position) = self.app.segments.iter().position(|plan| plan.name() == segment) else {
            let known = suggestion(segment, self.app.segments.iter().map(|plan| plan.name()));
            return Err(StartError::Unfit(format!("the app has no segment `{segment}`; {known}")));
        };
        Arc::make_mut(&mut self.app.segments[position]).file = Some(file.to_owned());
        Ok(())
    }

    /// The segments that have no file to be loaded from.
    pub fn unfilled_segments(&self) -> Vec<String> {
        self.app.segments.iter().filter(|plan| plan.file.is_none()).map(|plan| plan.name().to_owned()).collect()
    }

    /// Copies the lookups of a state if any segment has no file. Returns the segments that the state does not have
    /// either.
    pub fn borrow_lookups(&self, state: &Path) -> Result<Vec<String>, StartError> {
        let mut unfilled = self.unfilled_segments();
        let own = self.scratch.path().join("state");
        if !unfilled.is_empty() && Database::exists(&state_paths::lookup_database(state))? {
            copy_lookups(state, &own)?;
            let storage = LookupStorage::open(&state_paths::lookup_database(&own), Access::ReadOnly)?;
            unfilled.retain(|segment| storage.current(segment) == 0);
        }
        Ok(unfilled)
    }

    /// The sampling that stops at a record which meets the condition after this step. It passes over `skip` of them.
    pub fn breakpoint(&self, step: &str, condition: &str, skip: usize) -> Result<Sampling, StartError> {
        let nodes = self.app.graph.nodes();
        let Some(node) = nodes.iter().position(|node| &*node.name == step && node.has_rows()) else {
            let known = suggestion(step, nodes.iter().filter(|node| node.has_rows()).map(|node| &*node.name));
            return Err(StartError::Unfit(format!("the app has no stream `{step}`; {known}")));
        };
        let text = Value::from(condition).to_string();
        let document = Document::standalone(&text);
        let read = nodes[node].condition(document.root(), &self.app.zone);
        let condition = document.finish(read).map_err(|problems| {
            let texts = Vec::from_iter(problems.list().iter().map(ToString::to_string));
            StartError::Unfit(format!("in the condition: {}", texts.join("\n")))
        })?;
        Ok(Sampling::Until(Breakpoint { node, condition: Arc::new(condition), skip }))
    }

    /// With a `sampling`, the sinks' rows are discarded; without one, they are all kept. Beacons run if there is no
    /// file. The first `interruption` shuts the trial down cleanly, and a second ends it at once.
    pub fn run(
        self,
        sampling: Option<Sampling>,
        mut interruption: impl AsyncFnMut(),
    ) -> Result<TrialResult, StartError> {
        let Self { mut app, files, scratch } = self;
        let configs = Vec::from_iter(app.sources.iter().map(|source| source.config.clone()));
        app = app.redirected(&scratch.path().join("out"));
        for (source, config) in app.sources.iter_mut().zip(configs) {
            if matches!(source.input, InputKind::Generated(_)) && files.is_empty() {
                source.spec.config = config;
            } else if matches!(source.input, InputKind::ArrowRows) {
                source.spec.decoding = source.decoding.in_plain_csv(&[]);
            }
        }
        app.sinks.iter_mut().for_each(|sink| sink.make_plain(sampling.is_none()));
        let sinks = app.sinks.iter().map(|sink| (sink.name.clone(), sink.schema.clone())).collect();
        let name = app.name.clone();
        let zone = app.zone.clone();
        let options = Options {
            once: true,
            task: if files.is_empty() { Task::Input } else { Task::Files(files) },
            flush: vec![String::new()],
            reset: Vec::new(),
            sampling: sampling.unwrap_or(Sampling::First(0)),
        };
        let (server, ended) = actix::System::new().block_on(async {
            let (server, running) = Server::open(vec![app], &scratch.path().join("state"), &options)?;
            let mut running = std::pin::pin!(running);
            let ended = tokio::select! {
                errors = &mut running => match errors.is_empty() {
                    true => Ok(()),
                    false => Err(StartError::Failed(RunError::describe_all(&errors))),
                },
                () = interruption() => {
                    server.shut_down();
                    tokio::select! { _ = running => {}, () = interruption() => {} }
                    Err(StartError::Interrupted)
                }
            };
            Ok::<_, StartError>((server, ended))
        })?;
        let read_result = || {
            let mut ledger = server.ask(&name, Question::Files, &vec![("limit".into(), "10000".into())])?;
            let units =
                ledger["units"].as_array_mut().map(std::mem::take).unwrap_or_default().into_iter().rev().collect();
            let status = server.app(&name)?;
            let outline = server.outline(&name)?;
            let samples = server.samples(&name)?;
            let followed = server.followed_record(&name)?;
            Ok(TrialResult { status, outline, samples, followed, units, sinks, zone, scratch })
        };
        let result = ended.and_then(|()| read_result());
        server.close();
        result
    }
}

impl TrialResult {
    /// A sink's CSV files, in order.
    pub fn files_of(&self, sink: &str) -> Result<Vec<PathBuf>, StartError> {
        let directory = self.scratch.path().join("out").join(sink);
        let listing = if_present(fs::read_dir(&directory)).doing("list", &directory)?.into_iter().flatten();
        let mut files =
            listing.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>().doing("list", &directory)?;
        files.sort();
        Ok(files)
    }

    pub fn visit_rejects(&self, mut visit: impl FnMut(Rejection)) -> Result<(), StartError> {
        for path in self.files_of(REJECTED)? {
            for line in BufReader::new(File::open(&path).doing("read", &path)?).lines() {
                visit(line.and_then(|line| Ok(serde_json::from_str(&line)?)).doing("read", &path)?);
            }
        }
        Ok(())
    }
}
