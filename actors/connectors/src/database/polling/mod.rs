//! Polls a query for the rows above the last value of a rising column, and for those that appear below it.

mod late;
mod options;
mod query;
mod ranges;
mod row_hashes;

use std::sync::Arc;
use std::time::Duration;

use bincode::{Decode, Encode};
use millrace_checkpoint::Change;
use millrace_checkpoint::codec::Added;
use millrace_checkpoint::codec::Format;
use millrace_formats::Framed;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::api::SourceContext;
use crate::connector_state::{self, Position};
use crate::fault::{DynError, Fault};
use crate::net::cannot;
use crate::streaming::{self, SourceReader, UnitEnd};
use ranges::{RANGE_ROWS, Ranges};

pub(crate) use options::{PolledQuery, kind};
pub(crate) use query::{Page, Polled, Query, Span};
pub(crate) use row_hashes::{Checksum, RowHash};

#[derive(Encode, Decode)]
#[bincode(decode_context = "Format")]
struct ReadPosition {
    /// The database, query, column and `after`. A renamed source is recognised by them.
    signature: String,
    column: String,
    last: String,
    coverage: Added<Coverage>,
}

/// Which ranges hold the rows up to the last value.
#[derive(Clone, Default, Encode, Decode)]
struct Coverage {
    /// A random number other than 0. It is part of the ranges' keys, so they survive a renaming of the source.
    id: u64,
    /// See [`Query::begin`]. It is empty while the ranges are not complete.
    basis: String,
}

fn signature(PolledQuery { place, sql, column, after, .. }: &PolledQuery) -> String {
    serde_json::json!([place, sql, column, after]).to_string()
}

struct Rows<'a, Q> {
    options: &'a PolledQuery,
    context: SourceContext<'a>,
    query: Q,
    last: Option<String>,
    /// Whether `last` comes from a row. Otherwise it is the option `after`.
    has_read: bool,
    /// Whether the last poll has read all remaining rows.
    is_caught_up: bool,
    /// Deletes the position that this source had under its old name.
    inherited: Option<Change>,
    coverage: Coverage,
    ranges: Ranges<'a>,
    /// The ranges that are still to be searched for late rows in this round. The last is searched first.
    unsearched: Vec<u64>,
    next_search: Instant,
    next_poll: Instant,
    /// The range that the last search has stopped at.
    last_changed: Option<u64>,
    /// How many of the source's units have not committed yet.
    uncommitted: watch::Sender<usize>,
}

impl<'a, Q: Query> Rows<'a, Q> {
    fn failure(&self) -> impl Fn(DynError) -> Fault + use<'a, Q> {
        let database = &self.options.place;
        move |error| cannot("query", database, &error)
    }

    async fn all_committed(&self) {
        let _ = self.uncommitted.subscribe().wait_for(|count| *count == 0).await;
    }

    fn record_position(&mut self) {
        let position = ReadPosition {
            signature: signature(self.options),
            column: self.options.column.clone(),
            last: self.last.clone().unwrap_or_default(),
            coverage: Added(self.coverage.clone()),
        };
        self.ranges.changes.extend(self.inherited.take());
        self.ranges.changes.push(connector_state::put(
            connector_state::position(Position::Rows, &self.context.source.name),
            &position,
        ));
    }

    /// Starts a transaction in which the ranges can be compared with the query's rows.
    async fn begin(&mut self) -> Result<(), Fault> {
        let basis = self.query.begin().await.map_err(self.failure())?;
        if basis == self.coverage.basis {
            return Ok(());
        }
        let Some(last) = self.last.clone().filter(|_| self.has_read) else {
            self.coverage.basis = basis;
            return Ok(());
        };
        tracing::info!(
            "the source `{}` takes its rows up to {} = {last} as read",
            self.context.source.name,
            self.options.column
        );
        self.all_committed().await;
        self.ranges.clear();
        self.coverage.basis.clear();
        self.record_position();
        self.mark_as_read(&last).await?;
        self.coverage.basis = basis;
        self.record_position();
        Ok(self.ranges.store_changes()?)
    }

    /// Builds ranges for the rows up to this value, without submitting the rows.
    async fn mark_as_read(&mut self, last: &str) -> Result<(), Fault> {
        let mut above = self.options.after.clone();
        loop {
            let rest = Span { above: above.as_deref(), up_to: Some(last) };
            let end = self.query.page_end(rest, self.options.rows.max(RANGE_ROWS)).await.map_err(self.failure())?;
            let up_to = end.filter(|(_, is_full)| *is_full).map_or(last.to_owned(), |(value, _)| value);
            let page = self.query.page(Span { up_to: Some(&up_to), ..rest }).await.map_err(self.failure())?;
            self.ranges.append(above, up_to.clone(), &page.hashes)?;
            self.ranges.store_changes()?;
            if up_to == last {
                return Ok(());
            }
            above = Some(up_to);
        }
    }

    async fn poll(&mut self) -> Result<Option<Vec<Framed>>, Fault> {
        self.begin().await?;
        let failure = self.failure();
        let rest = Span { above: self.last.as_deref(), up_to: None };
        let end = self.query.page_end(rest, self.options.rows).await.map_err(&failure)?;
        self.is_caught_up = end.as_ref().is_none_or(|(_, is_full)| !is_full);
        let mut parts = None;
        if let Some((last, _)) = end {
            self.query.wait_for_writers().await.map_err(&failure)?;
            let page = self.query.page(Span { up_to: Some(&last), ..rest }).await.map_err(&failure)?;
            self.ranges.append(self.last.replace(last.clone()), last, &page.hashes)?;
            self.has_read = true;
            parts = Some(page.frame(&self.context.source.decoding, |_| true).map_err(&failure)?);
        }
        self.query.end().await.map(|()| parts).map_err(failure)
    }

    /// Each poll begins a round of searches, unless one is under way.
    fn plan_searches(&mut self) {
        if self.unsearched.is_empty() {
            self.unsearched = self.ranges.numbers();
        }
        // Most late rows are in the newest range, so it goes first. But if it keeps changing, it must not starve the
        // others.
        if let Some(newest) = self.ranges.newest().filter(|newest| self.last_changed != Some(*newest)) {
            self.unsearched.retain(|number| *number != newest);
            self.unsearched.push(newest);
        }
    }
}

impl<Q: Query> SourceReader for Rows<'_, Q> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        let is_endless = self.context.is_endless;
        loop {
            let wants_search = if is_endless { self.next_search < self.next_poll } else { self.is_caught_up };
            let searches = wants_search && !self.unsearched.is_empty();
            if is_endless {
                tokio::time::sleep_until(if searches { self.next_search } else { self.next_poll }).await;
            } else if self.is_caught_up && !searches {
                return Ok(None);
            }
            let _request = self.context.engine.begin_request();
            let found = if searches { self.search().await? } else { self.poll().await? };
            if is_endless && !searches {
                self.next_poll = Instant::now() + if self.is_caught_up { self.options.period } else { Duration::ZERO };
                self.plan_searches();
            }
            if let Some(parts) = found {
                return Ok(Some(parts.into_iter().map(Arc::new).collect()));
            }
        }
    }

    fn is_full(&self) -> bool {
        true
    }

    fn close(&mut self) -> UnitEnd {
        self.record_position();
        self.uncommitted.send_modify(|count| *count += 1);
        let uncommitted = self.uncommitted.clone();
        UnitEnd {
            state_changes: std::mem::take(&mut self.ranges.changes),
            committed: Box::new(move || uncommitted.send_modify(|count| *count -= 1)),
        }
    }
}

async fn run(database: &impl Polled, options: &PolledQuery, context: SourceContext<'_>) -> Result<(), Fault> {
    let name = &context.source.name;
    let stored = context.store.notes::<ReadPosition>(&connector_state::position(Position::Rows, ""))?;
    let stored = || stored.iter().map(|(owner, position)| (String::from_utf8_lossy(owner), position));
    let was_this =
        |owner: &str, its: &ReadPosition| !context.app.has_source(owner) && its.signature == signature(options);
    let earlier =
        stored().find(|(owner, _)| owner == name).or_else(|| stored().find(|(owner, its)| was_this(owner, its)));
    if let Some((_, ReadPosition { column, last, .. })) =
        earlier.as_ref().filter(|(_, its)| its.column != options.column)
    {
        return Err(Fault::Fatal(format!(
            "the source `{name}` has read up to {column} = {last}, and by another `rising` column would read rows a \
             second time. Put it back; or give the source a new name, and say in `after` where it starts"
        )));
    }
    let inherited = earlier.as_ref().filter(|(owner, _)| owner != name);
    if let Some((owner, ReadPosition { column, last, .. })) = inherited {
        tracing::warn!("the source `{name}` continues where `{owner}` was, above {column} = {last}");
    }
    let inherited =
        inherited.map(|(owner, _)| Change::Delete { key: connector_state::position(Position::Rows, owner) });
    let position = earlier.map(|(_, its)| its);
    let last = position.map(|its| its.last.clone()).or(options.after.clone());
    let coverage = position.map(|its| its.coverage.0.clone()).filter(|coverage| coverage.id != 0);
    let coverage = coverage.unwrap_or_else(|| Coverage { id: fastrand::u64(1..), basis: String::new() });
    let request = context.engine.begin_request();
    let query = database.poll(options).await.map_err(|error| cannot("query", &options.place, &error))?;
    drop(request);
    let ranges = Ranges::load(context.store, coverage.id, last.as_deref())?;
    let mut rows = Rows {
        options,
        context,
        query,
        last,
        has_read: position.is_some(),
        is_caught_up: false,
        inherited,
        coverage,
        unsearched: ranges.numbers(),
        ranges,
        next_poll: Instant::now(),
        next_search: Instant::now(),
        last_changed: None,
        uncommitted: watch::Sender::new(0),
    };
    streaming::cut_into_units(&mut rows, context, false).await
}

#[cfg(test)]
mod tests {
    use millrace_checkpoint::codec;

    use super::ReadPosition;

    #[test]
    fn the_progress_of_format_version_1_has_its_value_and_no_ranges() {
        let position: ReadPosition = codec::decode(&codec::encode_key(&("outline", "id", "32"))).unwrap();
        assert_eq!((&*position.last, position.coverage.id), ("32", 0));
    }
}
