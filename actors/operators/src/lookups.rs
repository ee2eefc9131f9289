//! The lookup versions that a unit's steps probe.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;
use millrace_lookup::{Found, Probes, Version};

use crate::expr::choose;
use crate::{Batch, CallTimes, Pass};

#[derive(Clone, Default)]
pub struct Lookups {
    /// In the order of the app's segments.
    pub versions: Vec<Arc<Version>>,
    /// Only a rerun has any. Where two cover the same call, the later one applies.
    pub dated: Vec<DatedVersion>,
}

/// A version that takes the place of the unit's own, for the calls of some dates.
#[derive(Clone)]
pub struct DatedVersion {
    /// The segment's position in the app.
    pub segment: usize,
    pub version: Arc<Version>,
    pub calls: Range<i64>,
    pub call_times: Arc<CallTimes>,
}

impl From<Vec<Arc<Version>>> for Lookups {
    fn from(versions: Vec<Arc<Version>>) -> Self {
        Self { versions, dated: Vec::new() }
    }
}

impl Lookups {
    /// Answers each row of `batch` from the version that applies to its record.
    pub(crate) fn probe(
        &self,
        (segment, store): (usize, usize),
        probes: Probes,
        batch: &Batch,
        pass: &Pass,
    ) -> Result<Found, StoreError> {
        let wanted = probes.wanted;
        let mut found = self.versions[segment].probe(store, probes)?;
        for dated in self.dated.iter().filter(|dated| dated.segment == segment) {
            let records = dated.call_times.records_within(pass, &dated.calls);
            let rows = wanted & &BooleanBuffer::collect_bool(wanted.len(), |row| records.value(batch.origin(row)));
            let Found { hits, values } = dated.version.probe(store, Probes { wanted: &rows, ..probes })?;
            found.hits = &(&found.hits & &!&rows) | &hits;
            for (column, value) in found.values.iter_mut().zip(&values) {
                *column = choose(rows.clone(), value, column);
            }
        }
        Ok(found)
    }
}
