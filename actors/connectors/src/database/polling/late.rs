//! Looks for rows that have appeared at or below the last value, such as those of a long transaction with `now()`.

use std::time::Duration;

use millrace_formats::Framed;
use tokio::time::Instant;

use super::Rows;
use super::query::{Query, Span};
use super::ranges::{RANGE_ROWS, Range};
use super::row_hashes::{Checksum, RowHash, compare};
use crate::fault::Fault;

/// After this time a search starts no further query, so that it does not delay new rows.
const SEARCH_TIME: Duration = Duration::from_millis(100);
/// After a search that finds nothing, wait this many times as long as it took, to limit the load on the database.
const REST_FACTOR: u32 = 9;

impl<Q: Query> Rows<'_, Q> {
    /// Continues the round through all ranges, and returns the late rows of the first range that has changed.
    pub(super) async fn search(&mut self) -> Result<Option<Vec<Framed>>, Fault> {
        let began = Instant::now();
        let changed = self.next_changed(began).await?;
        self.last_changed = changed.map(|(number, _)| number);
        let found = match changed {
            Some((number, checksum)) => self.compare_range(number, checksum).await?,
            None => None,
        };
        self.next_search =
            Instant::now() + if found.is_none() { began.elapsed() * REST_FACTOR } else { Duration::ZERO };
        Ok(found)
    }

    async fn next_changed(&mut self, began: Instant) -> Result<Option<(u64, Checksum)>, Fault> {
        self.begin().await?;
        let mut changed = None;
        let mut expired = Vec::new();
        while let Some(number) = self.unsearched.pop() {
            let Some(range) = self.ranges.get(number) else { continue };
            let checksum = self.query.checksum(range.span()).await.map_err(self.failure())?;
            changed = (Some(checksum) != range.checksum).then_some((number, checksum));
            expired.extend((changed.is_none() && self.ranges.is_expired(number)).then_some(number));
            if changed.is_some() || began.elapsed() > SEARCH_TIME {
                break;
            }
        }
        self.query.end().await.map_err(self.failure())?;
        if !expired.is_empty() && changed.is_none() {
            self.all_committed().await;
            expired.into_iter().for_each(|number| self.ranges.merge_into_next(number));
            self.ranges.store_changes()?;
        }
        Ok(changed)
    }

    /// Compares a range row by row, and returns the rows that are new. One that has grown large is split.
    async fn compare_range(&mut self, number: u64, checksum: Checksum) -> Result<Option<Vec<Framed>>, Fault> {
        self.all_committed().await;
        let basis = self.coverage.basis.clone();
        self.begin().await?;
        let Some(range) = self.ranges.get(number).filter(|_| self.coverage.basis == basis).cloned() else {
            return self.query.end().await.map(|()| None).map_err(self.failure());
        };
        let page_rows = self.options.rows.max(RANGE_ROWS);
        let mut split = None;
        if checksum.rows as usize > page_rows + RANGE_ROWS {
            let end = self.query.page_end(range.span(), page_rows).await.map_err(self.failure())?;
            split = end.map(|(value, _)| value).filter(|value| *value != range.up_to);
        }
        let up_to = split.as_ref().unwrap_or(&range.up_to);
        let page = self.query.page(Span { up_to: Some(up_to), ..range.span() }).await.map_err(self.failure())?;
        let mut comparison = compare(self.ranges.hashes(number)?, &page.hashes).ok_or_else(|| {
            self.stop(
                &range,
                "one value has more rows than were read, and some of those were updated, so the new ones cannot be identified",
                "Give each new row a value of its own, and restart the app",
            )
        })?;
        if comparison.updated > 0 && comparison.unchanged == 0 {
            let last = self.last.as_deref().unwrap_or_default();
            if !self.query.has_reached(last).await.map_err(self.failure())? {
                return Err(self.stop(
                    &range,
                    "all rows differ from those that were read, and the highest are gone, so the values seem to have begun anew",
                    "To read the table from its start, give the source a new name and another `after`",
                ));
            }
        }
        self.query.end().await.map_err(self.failure())?;

        let seen = Range::new(range.above.clone(), up_to.clone(), Some(Checksum::default().with(&page.hashes)));
        if split.is_some() {
            self.ranges.put(self.ranges.unused_number(), seen, comparison.hashes);
            self.ranges.put(number, Range::new(split, range.up_to, None), comparison.others);
            self.unsearched.push(number);
        } else {
            comparison.hashes.extend(comparison.others.iter().map(RowHash::gone));
            self.ranges.put(number, seen, comparison.hashes);
        }
        if !comparison.is_new.contains(&true) {
            self.ranges.store_changes()?;
            return Ok(None);
        }
        page.frame(&self.context.source.decoding, |position| comparison.is_new[position])
            .map(Some)
            .map_err(self.failure())
    }

    fn stop(&self, Range { above, up_to, .. }: &Range, cause: &str, remedy: &str) -> Fault {
        let above = above.as_ref().map(|above| format!("above {above} and ")).unwrap_or_default();
        Fault::Fatal(format!(
            "the source `{}` would miss rows whose `{}` is {above}at most {up_to}: {cause}. {remedy}; or, to take all \
             rows up to the last value as read, make any edit of `query`",
            self.context.source.name, self.options.column,
        ))
    }
}
