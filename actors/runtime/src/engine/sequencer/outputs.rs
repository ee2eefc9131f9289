//! What one unit has written to each sink: its rows, its totals, and the name of its file.

use arrow_array::ArrayRef;
use millrace_checkpoint::Output;
use millrace_connectors::api::{AppView, REJECTED};

use millrace_formats::spool;
use millrace_formats::value::instant;
use millrace_operators::{Batch, RunningTotal};

use super::{PendingState, UnitError};
use crate::engine::unit::UnitInfo;
use crate::plan::{AppPlan, FileName, Naming, TrailerError};
use crate::spool::{FolderTotals, Gathered};

pub(super) struct Outputs {
    /// By sink, with the one for rejects last.
    written: Vec<Written>,
    /// The time of the unit.
    now: i64,
    /// The steps and sinks that must emit all that they hold.
    pub(super) flush: Vec<String>,
}

#[derive(Default)]
struct Written {
    rows: u64,
    /// Counted only for a sink that gathers.
    bytes: u64,
    running_totals: Vec<RunningTotal>,
    /// Used in place of `running_totals` by a sink that spools.
    totals: FolderTotals,
    /// Whether these rows start a new file, because they do not fit into one with the rows gathered before.
    starts_new_file: bool,
}

/// What happens to a sink's unwritten rows: those of this unit, and those gathered before.
struct Disposition {
    /// The rows that the sink writes out now.
    due: Option<Gathered>,
    /// The rows that stay gathered, if the unit has added to them.
    kept: Option<Gathered>,
}

impl Outputs {
    pub(super) fn new(app: &AppPlan, now: i64) -> Self {
        let running_totals =
            app.sinks.iter().map(|sink| sink.trailer.as_ref().map(|trailer| trailer.begin()).unwrap_or_default());
        let written =
            running_totals.chain([Vec::new()]).map(|running_totals| Written { running_totals, ..Written::default() });
        Self { written: written.collect(), now, flush: Vec::new() }
    }

    pub(super) fn add(&mut self, app: &AppPlan, sink: usize, batch: &Batch) {
        let Written { rows, bytes, running_totals, totals, .. } = &mut self.written[sink];
        let plan = &app.sinks[sink];
        *rows += batch.live.count_set_bits() as u64;
        if plan.gather.is_some() {
            *bytes += spool::size(&batch.columns, &Vec::from_iter(batch.live.set_indices()));
        }
        if plan.spools() {
            totals.add(plan, &batch.columns, &batch.live);
        } else if let Some(trailer) = &plan.trailer {
            trailer.add(running_totals, &batch.columns, &batch.live);
        }
    }

    pub(super) fn add_staged(&mut self, sink: usize, rows: usize) {
        self.written[sink].rows += rows as u64;
    }

    pub(super) fn add_rejects(&mut self, app: &AppPlan, lines: usize) {
        self.written[app.sinks.len()].rows += lines as u64;
    }

    /// Decides, for each sink that spools, whether the unit's rows go into the same files as those gathered before. It
    /// fails if the unit's rows cannot be written even alone.
    pub(super) fn arrange(&mut self, app: &AppPlan, pending: &mut PendingState) -> Result<(), UnitError> {
        for (sink, plan) in app.sinks.iter().enumerate().filter(|(_, plan)| plan.spools()) {
            let own = std::mem::take(&mut self.written[sink].totals);
            if own.check(plan, &pending.totals[sink]).is_err() {
                match own.check(plan, &FolderTotals::default()) {
                    Ok(()) => self.written[sink].starts_new_file = true,
                    Err(error) => return Err(UnitError::unwritable(plan, &error)),
                }
            }
            match self.disposition(app, sink, pending) {
                Disposition { due: None, .. } => pending.totals[sink].merge(own),
                Disposition { kept: None, .. } => pending.totals[sink] = FolderTotals::default(),
                _ => pending.totals[sink] = own,
            }
        }
        Ok(())
    }

    fn disposition(&self, app: &AppPlan, sink: usize, pending: &PendingState) -> Disposition {
        let written = &self.written[sink];
        let own = Gathered { since: self.now, rows: written.rows, bytes: written.bytes };
        let before = pending.gathered.get(sink).copied().flatten();
        if written.starts_new_file {
            return Disposition { due: before, kept: Some(own) };
        }
        let all = before.map_or(own, |it| Gathered { rows: it.rows + own.rows, bytes: it.bytes + own.bytes, ..it });
        match app.sinks.get(sink).is_none_or(|plan| all.is_due(plan, self.now, &self.flush)) {
            true => Disposition { due: Some(all).filter(|all| all.rows > 0), kept: None },
            false => Disposition { due: None, kept: Some(all).filter(|_| own.rows > 0) },
        }
    }

    /// The sinks that keep this unit's rows for a later file, each with all that it has gathered then.
    pub(super) fn kept(&self, app: &AppPlan, pending: &PendingState) -> Vec<(usize, Gathered)> {
        (0..app.sinks.len()).filter_map(|sink| Some((sink, self.disposition(app, sink, pending).kept?))).collect()
    }

    /// The outputs of this unit, each with the position of its sink.
    pub(super) fn named(&self, app: &AppPlan, info: &UnitInfo, pending: &PendingState) -> Vec<(usize, Output)> {
        let output = |position: usize| {
            let plan = app.sinks.get(position);
            let due = self.disposition(app, position, pending).due?;
            let naming = Naming {
                prefix: &app.name_prefix(),
                unit: info.unit,
                sequence: pending.numberings.get(position).map_or(0, |numbering| numbering.next),
                time: instant(due.since),
                zone: &app.zone,
                value: &|name| info.text(name),
            };
            let (sink, directory, file) = match plan {
                Some(plan) => {
                    (&*plan.name, plan.directory.clone(), plan.file_name.as_ref().map(|name| name.render(&naming)))
                }
                None => (REJECTED, None, Some(FileName::usual("jsonl").render(&naming))),
            };
            let sink = sink.to_owned();
            let sent_as = plan.and_then(|plan| plan.sent_as());
            Some((position, Output { sink, directory, file, rows: due.rows, part: 0, sent_as, refused: 0 }))
        };
        (0..self.written.len()).filter_map(output).collect()
    }

    /// The trailer row of this sink's file. A sink that spools computes its own.
    pub(super) fn trailer(&self, app: &AppPlan, sink: usize) -> Result<Option<Vec<ArrayRef>>, TrailerError> {
        app.sinks
            .get(sink)
            .filter(|plan| !plan.spools())
            .map_or(Ok(None), |plan| plan.trailer_row(&self.written[sink].running_totals))
    }
}
