//! Windows that all keys share. Each pane is a bucket, and a window is added up from its panes when it closes.

mod added_up;
mod block;
mod emit;
mod live;
mod log;
mod packing;
mod slider;
mod totals;

use millrace_checkpoint::StoreError;

use super::GroupInput;
use super::cells::Cells;
use super::fold::{Layout, overflow};
use super::input::Target;
use crate::Refusal;
use log::Records;

pub use live::{Cursor, Page};
pub(super) use log::PaneLog;
pub(super) use slider::Sliders;

/// One group's part of a step with panes.
pub(super) struct PaneState {
    pub(super) cells: Cells<PaneLog>,
    pub(super) sliders: Sliders,
}

impl PaneState {
    pub(super) fn push(&mut self, layout: &Layout, input: &GroupInput) -> Result<Vec<Refusal>, StoreError> {
        let Self { cells, sliders } = self;
        let added = &layout.contributions(input);
        let records = Records { input, added };
        let mut refusals = Vec::new();
        let mut taken = Vec::new();
        let load = layout.load_of(added);
        for run in &input.runs {
            let Target { bucket, copy } = input.target(run);
            let string_load = |string: usize| {
                let added = run.positions.clone().filter_map(|at| added.strings(at).nth(string));
                layout.string_load(string, added.map(<[u8]>::len).sum())
            };
            let string_load = (0..layout.widths().1).map(string_load).fold(0.0, f64::max);
            let run_load = load * run.positions.len() as f64 + string_load;
            // Headroom covers any run of the records that the pane accepts. Without it, the copy needs its own check.
            let mut of_copy = match copy.as_ref().filter(|_| layout.headroom == 1) {
                Some(copy) => cells.with(copy, run.shard, |log, storage| log.take_totals(run_load, storage))?,
                None => None,
            };
            let has_room = cells.is_half_empty();
            sliders.note_change(bucket, run.shard);
            taken.clear();
            cells.with(bucket, run.shard, |log, storage| {
                log.add_load(run_load, storage)?;
                if log.may_overflow() || of_copy.is_some() {
                    for position in run.positions.clone() {
                        match log.check(layout, records, position, of_copy.as_mut())? {
                            Some(why) => refusals.push(overflow(input.rows[position], why)),
                            None => taken.push(position),
                        }
                    }
                } else {
                    taken.extend(run.positions.clone());
                }
                log.write(records, &taken, has_room);
                Ok(())
            })?;
            let Some(copy) = copy else { continue };
            cells.with(copy, run.shard, |log, _| {
                log.write(records, &taken, has_room);
                log.return_totals(run_load, of_copy);
                Ok(())
            })?;
        }
        Ok(refusals)
    }
}
