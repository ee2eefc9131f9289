//! Writes a load's sorted rows as one layer, and checks them for clashes and gaps on the way.

use roaring::RoaringTreemap;

use crate::flaws::Flaws;
use crate::gaps::visit_gaps;
use crate::item::{Item, items};
use crate::overlaps::{OverlapFinder, Sweep, clash};
use crate::progress::ProgressMeter;
use crate::sort::{Sorter, merge};
use crate::table::{ROWS, Table, TableWriter};
use crate::version::OpenSegment;
use crate::{Action, BuildError, Flaw, GapTest, MAX_FLAWS, Repeats};

/// Writes the tables of one layer. The table of whole rows comes first, because it decides which rows are kept.
pub(crate) struct LayerWriter<'a> {
    pub(crate) segment: &'a OpenSegment,
    pub(crate) layer: u64,
    pub(crate) action: Action<'a>,
    /// Rows of this load that lost to another row with the same identity.
    pub(crate) dropped: RoaringTreemap,
    pub(crate) removed: RoaringTreemap,
    pub(crate) flaws: Flaws,
    pub(crate) meter: ProgressMeter<'a>,
}

impl LayerWriter<'_> {
    pub(crate) fn rows(&mut self, sorter: Sorter) -> Result<Table, BuildError> {
        let earlier = self.action.earlier();
        let is_delete = matches!(self.action, Action::Delete(_));
        let repeats = if is_delete { Repeats::First } else { self.segment.definition.repeats };
        let mut table = TableWriter::new(&self.segment.handle, self.layer, ROWS);
        let mut overlaps = OverlapFinder::new(earlier, ROWS);
        let mut remove = |_: &Item, stored: &Item| {
            if earlier.is_some_and(|version| !version.removed.contains(stored.id)) {
                self.removed.insert(stored.id);
            }
        };
        let mut take = |item: &Item| {
            overlaps.push(item, &mut remove)?;
            if is_delete { Ok(()) } else { table.push(item) }
        };
        // The best row so far for the identity that the merge has reached.
        let mut held = Vec::new();
        merge(sorter.finish(), |item| {
            self.meter.tick()?;
            match items(&held).next() {
                Some(best) if best.low == item.low && repeats == Repeats::Last => drop(self.dropped.insert(best.id)),
                Some(best) if best.low == item.low => {
                    self.dropped.insert(item.id);
                    if repeats == Repeats::Fail {
                        self.flaws.note_clash([best.id, item.id], None);
                    }
                    return self.flaws.allow(MAX_FLAWS - 1);
                }
                Some(best) => take(&best)?,
                None => {}
            }
            held.clear();
            item.write(&mut held);
            Ok(())
        })?;
        items(&held).try_for_each(|best| take(&best))?;
        overlaps.flush(&mut remove)?;
        Ok(table.finish()?)
    }

    pub(crate) fn store(&mut self, store: usize, sorter: Sorter) -> Result<Table, BuildError> {
        let definition = &self.segment.definition.stores[store];
        let earlier = self.action.earlier();
        let mut table = TableWriter::new(&self.segment.handle, self.layer, ROWS + 1 + store);
        let is_checked = definition.repeats == Repeats::Fail;
        let mut sweep = Sweep::default();
        let mut overlaps = OverlapFinder::new(earlier.filter(|_| is_checked), ROWS + 1 + store);
        let is_gone = |id| self.removed.contains(id) || earlier.is_some_and(|version| version.removed.contains(id));
        let meet = |flaws: &mut Flaws, new: &Item, stored: &Item| {
            if clash(definition, new, stored) && !is_gone(stored.id) {
                flaws.note_clash([new.id, stored.id], Some(store));
            }
        };
        merge(sorter.finish(), |item| {
            self.meter.tick()?;
            if !self.dropped.is_empty() && self.dropped.contains(item.id) {
                return Ok(());
            }
            if is_checked && let Some(other) = sweep.push(definition, item) {
                self.flaws.note_clash([item.id, other], Some(store));
            }
            overlaps.push(item, |new, stored| meet(&mut self.flaws, new, stored))?;
            table.push(item)?;
            self.flaws.allow(MAX_FLAWS - 1)
        })?;
        overlaps.flush(|new, stored| meet(&mut self.flaws, new, stored))?;
        Ok(table.finish()?)
    }

    /// Ignores a gap between two rows that earlier loads wrote.
    pub(crate) fn check_gaps(&mut self, store: usize, written: &Table, is_flaw: &GapTest) -> Result<(), BuildError> {
        let earlier = self.action.earlier();
        let below = earlier.iter().flat_map(|version| &version.layers).map(|layer| layer.store(store));
        let tables = Vec::from_iter(below.chain([written]));
        let is_gone = |id| self.removed.contains(id) || earlier.is_some_and(|version| version.removed.contains(id));
        for block in written.blocks() {
            visit_gaps(&block?, &tables, is_gone, |before, after| {
                let new = [before.id, after.id].into_iter().find(|id| *id >= self.flaws.first_row);
                if let Some(id) = new.filter(|_| is_flaw(before.to, after.from)) {
                    self.flaws.note(id, Some(store), Flaw::Gap(before.to, after.from));
                }
            })?;
            self.flaws.allow(MAX_FLAWS - 1)?;
            (self.meter.progress)(1.0).then_some(()).ok_or(BuildError::Interrupted)?;
        }
        Ok(())
    }
}
