//! What the user has asked a rerun to do.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use millrace_checkpoint::{LedgerEntry, Outcome};
use millrace_config::suggestion;
use millrace_formats::value::DAY_MICROS;

use crate::audit::{Query, Selection, parse_time};
use crate::errors::StartError;
use crate::plan::AppPlan;

#[derive(Default)]
pub struct RerunRequest {
    /// Selects units from the ledger.
    pub query: Query,
    /// Files that the user has named.
    pub files: Vec<PathBuf>,
    pub calls_since: Option<String>,
    pub calls_until: Option<String>,
    /// The fields that have the time of a call.
    pub time_fields: Vec<String>,
    /// The corrected segments, each as `SEGMENT` or `SEGMENT@VERSION`.
    pub lookups: Vec<String>,
    /// Whether the other segments are as they were. It follows if `lookups` names any.
    pub old_lookups: bool,
    /// Whether the user accepts that the stateful steps lack all earlier input.
    pub empty_state: bool,
}

/// The units and the calls that a rerun is about.
pub(in crate::offline) struct Scope {
    pub(super) selection: Selection,
    /// If the user has named files, the units that have read them.
    pub(super) named_units: Option<HashSet<u64>>,
    pub(in crate::offline) calls: Option<Range<i64>>,
    pub(in crate::offline) time_fields: Vec<String>,
}

impl Scope {
    pub(in crate::offline) fn parse(request: &RerunRequest, app: &AppPlan) -> Result<Self, StartError> {
        let time = |flag: &str, text: &Option<String>, otherwise: i64| {
            text.as_deref().map_or(Some(otherwise), |text| parse_time(text, app)).ok_or_else(|| {
                StartError::Unfit(format!("{flag} must be a time such as 2026-03-01 or 2026-03-01T08:00:00Z"))
            })
        };
        let calls = time("--calls-since", &request.calls_since, i64::MIN)?
            ..time("--calls-until", &request.calls_until, i64::MAX)?;
        if calls.is_empty() {
            return Err(StartError::Unfit("--calls-until is not included, so it must be after --calls-since".into()));
        }
        let calls = Some(calls).filter(|calls| *calls != (i64::MIN..i64::MAX));
        let time_fields = match &calls {
            Some(_) => time_fields(request, app)?,
            None if request.time_fields.is_empty() => Vec::new(),
            None => return Err(StartError::Unfit("--time goes with --calls-since or --calls-until".into())),
        };
        let selection = Selection::parse(&request.query, Selection::OF_FILES, app)?;
        Ok(Self { selection, named_units: None, calls, time_fields })
    }

    /// No selected unit has committed before this time. A call is not read before it is made, but a switch's clock may
    /// be some hours off.
    pub(super) fn earliest_commit(&self) -> i64 {
        self.calls.as_ref().map_or(i64::MIN, |calls| calls.start.saturating_sub(DAY_MICROS))
    }

    pub(super) fn has(&self, entry: &LedgerEntry) -> bool {
        entry.outcome == Outcome::Committed
            && entry.correction.is_none()
            && entry.committed_at >= self.earliest_commit()
            && self.selection.has_entry(entry)
            && self.named_units.as_ref().is_none_or(|units| units.contains(&entry.unit))
    }
}

fn time_fields(request: &RerunRequest, app: &AppPlan) -> Result<Vec<String>, StartError> {
    let of_sources = app.graph.source_times();
    if let Some(unknown) = request.time_fields.iter().find(|field| !app.graph.has_time(field)) {
        let help = suggestion(unknown, of_sources);
        return Err(StartError::Unfit(format!("--time: the app has no timestamp field `{unknown}`; {help}")));
    }
    match (&request.time_fields[..], &Vec::from_iter(of_sources)[..]) {
        ([], [only]) => Ok(vec![(*only).to_owned()]),
        ([], []) => Err(StartError::Unfit("say with --time which field has the time of a call".into())),
        ([], several) => Err(StartError::Unfit(format!(
            "say with --time which field has the time of a call; the sources have {}",
            several.join(", ")
        ))),
        (given, _) => Ok(given.to_vec()),
    }
}
