//! What one unit has written to each sink: its rows, its totals, and the name of its file.

use arrow_array::ArrayRef;
use millrace_checkpoint::Output;
use millrace_formats::spool;
use millrace_formats::value::instant;
use millrace_operators::{Batch, Tally};

use super::order::Ahead;
use super::unit::Label;
use crate::App;
use crate::app::{FileName, Naming, REJECTED, SinkPlan};
use crate::files::spool::Gathered;

pub(super) struct Outputs {
    /// By sink, with the one for rejects last.
    written: Vec<Written>,
    /// The time of the unit.
    now: i64,
    /// The steps and sinks that must give out all that they hold.
    pub(super) flush: Vec<String>,
}

#[derive(Default)]
struct Written {
    rows: u64,
    /// Counted only for a sink that gathers.
    bytes: u64,
    tallies: Vec<Tally>,
}

impl Outputs {
    pub(super) fn new(app: &App, now: i64) -> Self {
        let tallies =
            app.sinks.iter().map(|sink| sink.trailer.as_ref().map(|trailer| trailer.begin()).unwrap_or_default());
        let written = tallies.chain([Vec::new()]).map(|tallies| Written { tallies, ..Written::default() });
        Self { written: written.collect(), now, flush: Vec::new() }
    }

    pub(super) fn add(&mut self, app: &App, sink: usize, batch: &Batch) {
        let (Written { rows, bytes, tallies }, plan) = (&mut self.written[sink], &app.sinks[sink]);
        *rows += batch.live.count_set_bits() as u64;
        if plan.gather.is_some() {
            *bytes += spool::size(&batch.columns, &Vec::from_iter(batch.live.set_indices()));
        }
        plan.trailer.iter().for_each(|trailer| trailer.add(tallies, &batch.columns, &batch.live));
    }

    pub(super) fn add_staged(&mut self, sink: usize, rows: usize) {
        self.written[sink].rows += rows as u64;
    }

    pub(super) fn add_rejects(&mut self, app: &App, lines: usize) {
        self.written[app.sinks.len()].rows += lines as u64;
    }

    /// All that this sink has not written out: the unit's rows, and those that it has gathered before.
    fn pending(&self, sink: usize, ahead: &Ahead) -> Gathered {
        let (Written { rows, bytes, .. }, before) = (&self.written[sink], ahead.gathered.get(sink).copied().flatten());
        let before = before.unwrap_or(Gathered { since: self.now, rows: 0, bytes: 0 });
        Gathered { rows: before.rows + rows, bytes: before.bytes + bytes, ..before }
    }

    /// The sinks that keep this unit's rows for a later file, each with all that it then has.
    pub(super) fn kept(&self, app: &App, ahead: &Ahead) -> Vec<(usize, Gathered)> {
        let pending = (0..app.sinks.len())
            .filter(|sink| self.written[*sink].rows > 0)
            .map(|sink| (sink, self.pending(sink, ahead)));
        pending.filter(|(sink, pending)| !pending.is_due(&app.sinks[*sink], self.now, &self.flush)).collect()
    }

    /// The sinks that give rows out with this unit, each with its position.
    pub(super) fn named(&self, app: &App, label: &Label, ahead: &Ahead) -> Vec<(usize, Output)> {
        let output = |position: usize| {
            let (plan, pending) = (app.sinks.get(position), self.pending(position, ahead));
            (pending.rows > 0 && plan.is_none_or(|plan| pending.is_due(plan, self.now, &self.flush))).then_some(())?;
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
            let (sink, sent_as) = (sink.to_owned(), plan.and_then(SinkPlan::sent_as));
            Some((position, Output { sink, directory, file, rows: pending.rows, part: 0, sent_as, refused: 0 }))
        };
        (0..self.written.len()).filter_map(output).collect()
    }

    /// The row that ends this sink's file, or why it cannot be written. Files from a spool get theirs from the sink.
    pub(super) fn trailer(&self, app: &App, sink: usize) -> Result<Option<Vec<ArrayRef>>, String> {
        app.sinks
            .get(sink)
            .filter(|plan| !plan.spools())
            .map_or(Ok(None), |plan| plan.trailer_row(&self.written[sink].tallies))
    }
}
