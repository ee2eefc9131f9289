//! Keeps a record rejected in a rerun, if an operator has edited it or written it off since. Otherwise a corrected
//! tariff could bill the record as it first came.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Batch, Pass, Reason, Refusal, Reject};

const REASON: &str = "handled";
const DETAIL: &str = "it would pass now, but an operator has edited it or written it off";

impl Pass {
    /// The withheld records that this step had rejected, and that it has now let through.
    fn withheld_by(&self, step: &Arc<str>) -> impl Iterator<Item = usize> + use<> {
        let mut records =
            BTreeSet::from_iter(self.withheld.iter().filter(|(_, its)| its == step).map(|(record, _)| *record));
        if !records.is_empty() {
            self.rejects
                .iter()
                .filter(|reject| reject.step == *step)
                .for_each(|reject| _ = records.remove(&reject.row));
        }
        records.into_iter()
    }

    /// Call it before any stream begins.
    pub(crate) fn withhold_at_source(&mut self, source: &Arc<str>) {
        let reject =
            |row| Reject { row, step: source.clone(), reason: Reason::Rule(REASON.into()), detail: DETAIL.into() };
        let rejects = Vec::from_iter(self.withheld_by(source).map(reject));
        self.rejects.extend(rejects);
    }

    /// A record with several rows is left alone, because the step may have rejected only one of them.
    pub(crate) fn withhold(&mut self, step: &Arc<str>, batch: &mut Batch) {
        let rows = self.withheld_by(step).map(|record| batch.rows_from(record));
        let rows = rows.filter(|rows| rows.len() == 1 && batch.live.value(rows.start));
        let refusals =
            rows.map(|rows| Refusal { row: rows.start, reason: Reason::Rule(REASON.into()), detail: DETAIL.into() });
        let refusals = Vec::from_iter(refusals);
        self.refuse(step, batch, refusals);
    }
}
