//! What one unit has written to each sink: its rows, its totals, and the name of its file.

use arrow_array::ArrayRef;
use millrace_checkpoint::Output;
use millrace_connectors::api::{AppView, REJECTED};
use millrace_connectors::fault::Fault;
use millrace_formats::spool;
use millrace_formats::value::instant;
use millrace_operators::{Batch, RunningTotal};

use super::Ahead;
use crate::engine::unit::Label;
use crate::plan::{AppPlan, FileName, Naming};
use crate::spool::{Gathered, Totals};

pub(in crate::engine) struct Outputs {
    /// By sink, with the one for rejects last.
    written: Vec<Written>,
    /// The time of the unit.
    now: i64,
    /// The steps and sinks that must give out all that they hold.
    pub(in crate::engine) flush: Vec<String>,
}

#[derive(Default)]
struct Written {
    rows: u64,
    /// Counted only for a sink that gathers.
    bytes: u64,
    tallies: Vec<RunningTotal>,
    /// In place of `tallies`, for a sink that spools.
    totals: Totals,
    /// Whether these rows begin a new file, since they do not fit into that of the rows gathered before.
    are_apart: bool,
}

/// What becomes of the rows that a sink has not written out: the unit's, and those that it has gathered before.
struct Fate {
    /// Those that it writes out now.
    due: Option<Gathered>,
    /// Those that it holds afterwards, if the unit has added to them.
    kept: Option<Gathered>,
}

impl Outputs {
    pub(in crate::engine) fn new(app: &AppPlan, now: i64) -> Self {
        let tallies =
            app.sinks.iter().map(|sink| sink.trailer.as_ref().map(|trailer| trailer.begin()).unwrap_or_default());
        let written = tallies.chain([Vec::new()]).map(|tallies| Written { tallies, ..Written::default() });
        Self { written: written.collect(), now, flush: Vec::new() }
    }

    pub(in crate::engine) fn add(&mut self, app: &AppPlan, sink: usize, batch: &Batch) {
        let Written { rows, bytes, tallies, totals, .. } = &mut self.written[sink];
        let plan = &app.sinks[sink];
        *rows += batch.live.count_set_bits() as u64;
        if plan.gather.is_some() {
            *bytes += spool::size(&batch.columns, &Vec::from_iter(batch.live.set_indices()));
        }
        if plan.spools() {
            totals.add(plan, &batch.columns, &batch.live);
        } else if let Some(trailer) = &plan.trailer {
            trailer.add(tallies, &batch.columns, &batch.live);
        }
    }

    pub(in crate::engine) fn add_staged(&mut self, sink: usize, rows: usize) {
        self.written[sink].rows += rows as u64;
    }

    pub(in crate::engine) fn add_rejects(&mut self, app: &AppPlan, lines: usize) {
        self.written[app.sinks.len()].rows += lines as u64;
    }

    /// Decides which rows of the sinks that spool go into the same files. The inner error says why the unit's own rows
    /// cannot be written.
    pub(in crate::engine) fn arrange(&mut self, app: &AppPlan, ahead: &mut Ahead) -> Result<Result<(), String>, Fault> {
        for (sink, plan) in app.sinks.iter().enumerate().filter(|(_, plan)| plan.spools()) {
            let own = std::mem::take(&mut self.written[sink].totals);
            if own.check(plan, &ahead.totals[sink]).is_err() {
                match own.check(plan, &Totals::default()) {
                    Ok(()) => self.written[sink].are_apart = true,
                    Err(cause) if plan.has_records => return Ok(Err(cause)),
                    // A window's rows are no fault of the file that closes it, and would fail every later one too.
                    Err(cause) => return Err(Fault::Retryable(cause)),
                }
            }
            match self.fate(app, sink, ahead) {
                Fate { due: None, .. } => ahead.totals[sink].merge(own),
                Fate { kept: None, .. } => ahead.totals[sink] = Totals::default(),
                _ => ahead.totals[sink] = own,
            }
        }
        Ok(Ok(()))
    }

    fn fate(&self, app: &AppPlan, sink: usize, ahead: &Ahead) -> Fate {
        let written = &self.written[sink];
        let own = Gathered { since: self.now, rows: written.rows, bytes: written.bytes };
        let before = ahead.gathered.get(sink).copied().flatten();
        if written.are_apart {
            return Fate { due: before, kept: Some(own) };
        }
        let all = before.map_or(own, |it| Gathered { rows: it.rows + own.rows, bytes: it.bytes + own.bytes, ..it });
        match app.sinks.get(sink).is_none_or(|plan| all.is_due(plan, self.now, &self.flush)) {
            true => Fate { due: Some(all).filter(|all| all.rows > 0), kept: None },
            false => Fate { due: None, kept: Some(all).filter(|_| own.rows > 0) },
        }
    }

    /// The sinks that keep this unit's rows for a later file, each with all that it then has.
    pub(in crate::engine) fn kept(&self, app: &AppPlan, ahead: &Ahead) -> Vec<(usize, Gathered)> {
        (0..app.sinks.len()).filter_map(|sink| Some((sink, self.fate(app, sink, ahead).kept?))).collect()
    }

    /// The sinks that give rows out with this unit, each with its position.
    pub(in crate::engine) fn named(&self, app: &AppPlan, label: &Label, ahead: &Ahead) -> Vec<(usize, Output)> {
        let output = |position: usize| {
            let plan = app.sinks.get(position);
            let pending = self.fate(app, position, ahead).due?;
            let naming = Naming {
                prefix: &app.name_prefix(),
                unit: label.unit,
                sequence: ahead.numberings.get(position).map_or(0, |numbering| numbering.next),
                time: instant(pending.since),
                zone: &app.zone,
                value: &|name| label.text(name),
            };
            let (sink, directory, file) = match plan {
                Some(plan) => {
                    (&*plan.name, plan.directory.clone(), plan.file_name.as_ref().map(|name| name.render(&naming)))
                }
                None => (REJECTED, None, Some(FileName::usual("jsonl").render(&naming))),
            };
            let sink = sink.to_owned();
            let sent_as = plan.and_then(|plan| plan.sent_as());
            Some((position, Output { sink, directory, file, rows: pending.rows, part: 0, sent_as, refused: 0 }))
        };
        (0..self.written.len()).filter_map(output).collect()
    }

    /// The row that ends this sink's file, or why it cannot be written. Files from a spool get theirs from the sink.
    pub(in crate::engine) fn trailer(&self, app: &AppPlan, sink: usize) -> Result<Option<Vec<ArrayRef>>, String> {
        app.sinks
            .get(sink)
            .filter(|plan| !plan.spools())
            .map_or(Ok(None), |plan| plan.trailer_row(&self.written[sink].tallies))
    }
}
