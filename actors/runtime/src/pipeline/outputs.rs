//! What one unit has written to each sink: its rows, its totals, and the name of its file.

use arrow_array::ArrayRef;
use millrace_checkpoint::Output;
use millrace_formats::value::instant;
use millrace_operators::{Batch, Tally};

use super::unit::Label;
use crate::App;
use crate::app::{FileName, Naming, REJECTED};
use crate::notes::Numbering;

/// By sink, with the one for rejects last.
pub(super) struct Outputs(Vec<(u64, Vec<Tally>)>);

impl Outputs {
    pub(super) fn new(app: &App) -> Self {
        let tallies =
            app.sinks.iter().map(|sink| sink.trailer.as_ref().map(|trailer| trailer.begin()).unwrap_or_default());
        Self(tallies.chain([Vec::new()]).map(|tallies| (0, tallies)).collect())
    }

    pub(super) fn add(&mut self, app: &App, sink: usize, batch: &Batch) {
        let (rows, tallies) = &mut self.0[sink];
        *rows += batch.live.count_set_bits() as u64;
        app.sinks[sink].trailer.iter().for_each(|trailer| trailer.add(tallies, &batch.columns, &batch.live));
    }

    pub(super) fn add_rejects(&mut self, app: &App, lines: usize) {
        self.0[app.sinks.len()].0 += lines as u64;
    }

    /// The sinks that have rows, each with its position.
    pub(super) fn named(&self, app: &App, label: &Label, now: i64, numberings: &[Numbering]) -> Vec<(usize, Output)> {
        let output = |(position, (rows, _)): (usize, &(u64, _))| {
            let sequence = numberings.get(position).map_or(0, |numbering| numbering.next);
            let naming = Naming {
                unit: label.unit,
                sequence,
                time: instant(now),
                zone: &app.zone,
                value: &|name| label.text(name),
            };
            let (sink, directory, file) = match app.sinks.get(position) {
                Some(plan) => {
                    (&*plan.name, plan.directory.clone(), plan.file_name.as_ref().map(|name| name.render(&naming)))
                }
                None => (REJECTED, None, Some(FileName::usual("jsonl").render(&naming))),
            };
            (position, Output { sink: sink.to_owned(), directory, file, rows: *rows })
        };
        self.0.iter().enumerate().filter(|(_, (rows, _))| *rows > 0).map(output).collect()
    }

    /// The row that ends this sink's file, or why it cannot be written.
    pub(super) fn trailer(&self, app: &App, sink: usize) -> Result<Option<Vec<ArrayRef>>, String> {
        let Some((plan, trailer)) = app.sinks.get(sink).and_then(|plan| Some((plan, plan.trailer.as_ref()?))) else {
            return Ok(None);
        };
        let row =
            trailer.row(&self.0[sink].1).and_then(|row| match plan.format.misfits(&trailer.schema, &row, 0..1).pop() {
                Some(misfit) => Err(misfit.detail),
                None => Ok(Some(row)),
            });
        row.map_err(|why| format!("the trailer of `{}` cannot be written: {why}", plan.name))
    }
}
