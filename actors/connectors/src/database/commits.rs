//! The table `millrace_commits`, which has the last unit that each sink of each state has loaded.
//!
//! A user may have created that table, and Millrace may not be allowed to alter it. So the column `state` holds the
//! state, the app and the target table together.

use std::fmt;
use std::ops::ControlFlow;

use millrace_checkpoint::{AppStore, LedgerEntry, Output, StoreError};

use crate::api::SinkContext;
use crate::connector_state;
use crate::fault::DynError;

pub(crate) const NAME: &str = "millrace_commits";
/// How many of the newest units are searched for rows that the table has lost.
const MAX_COMPARED_UNITS: usize = 100_000;

/// `STATE APP TABLE`, or for a shard `STATE@FAMILY APP TABLE`. A row of format version 1 has the state alone.
#[derive(Clone, Copy, PartialEq)]
struct Owner<'a> {
    state: &'a str,
    /// The identity that the shards of a cluster share, also with the single server that they were imported from.
    family: &'a str,
    app_and_table: Option<(&'a str, &'a str)>,
}

impl<'a> Owner<'a> {
    fn parse(text: &'a str) -> Self {
        let (identity, rest) = text.split_once(' ').unwrap_or((text, ""));
        let (state, family) = identity.split_once('@').unwrap_or((identity, identity));
        Self { state, family, app_and_table: rest.split_once(' ') }
    }
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.state)?;
        if self.family != self.state {
            write!(f, "@{}", self.family)?;
        }
        self.app_and_table.map_or(Ok(()), |(app, table)| write!(f, " {app} {table}"))
    }
}

struct Row<'a> {
    owner: Owner<'a>,
    sink: &'a str,
    unit: u64,
}

impl Row<'_> {
    fn condition(&self) -> String {
        format!("state = {} AND sink = {}", literal(&self.owner.to_string()), literal(self.sink))
    }
}

/// A row as the table has it.
pub(crate) struct StoredRow {
    pub(crate) state: String,
    pub(crate) sink: String,
    pub(crate) unit: u64,
}

/// One sink's row of the table.
#[derive(Clone)]
pub(crate) struct OwnRow {
    pub(crate) table: String,
    pub(crate) owner: String,
    pub(crate) sink: String,
    /// The least unit that it must have before a load.
    pub(crate) unit: u64,
    pub(crate) exists: bool,
}

/// For a statement that a message suggests.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The highest unit of the ledger that is not above this one, or 0.
fn known_up_to(store: &AppStore, unit: u64) -> Result<u64, StoreError> {
    let mut known = 0;
    store.ledger(unit, |entry| {
        known = entry.unit;
        ControlFlow::Break(())
    })?;
    Ok(known)
}

/// A restore leaves a gap in the numbers, so a unit may be below the state's next one and still be unknown to it.
fn check_not_ahead(row: &Row, store: &AppStore, commits: &str) -> Result<(), DynError> {
    if row.unit < store.oldest_unit()? || store.entry(row.unit)?.is_some() {
        return Ok(());
    }
    let known = known_up_to(store, row.unit)?;
    Err(format!(
        "the table has rows up to unit {}, but the state is restored or an old copy, and knows those up to unit {known}. \
         The later rows would be loaded twice. Delete them from the table, or see that their input is not read again. \
         Then run: UPDATE {commits} SET unit = {known} WHERE {}",
        row.unit,
        row.condition(),
    )
    .into())
}

fn check_not_behind(row: &Row, finished: u64, store: &AppStore, commits: &str) -> Result<(), DynError> {
    let is_loaded = |output: &Output| {
        output.sink == row.sink && output.sent_as.as_ref().is_some_and(|sent_as| sent_as.starts_with("table rows"))
    };
    let mut lost = None;
    let mut compared = 0;
    store.ledger(finished, |LedgerEntry { unit, outputs, .. }| {
        compared += 1;
        lost = (unit > row.unit && outputs.iter().any(is_loaded)).then_some(unit);
        let is_done = lost.is_some() || unit <= row.unit || compared == MAX_COMPARED_UNITS;
        if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    let Some(lost) = lost else { return Ok(()) };
    Err(format!(
        "the table has rows up to unit {}, but the sink has given out rows up to unit {lost}. The database may have \
         been restored or have failed over to a standby that was behind, or a staged file may be gone. Load the missing rows, which \
         `millrace rerun` can write. Then run: UPDATE {commits} SET unit = {lost} WHERE {}",
        row.unit,
        row.condition(),
    )
    .into())
}

impl OwnRow {
    /// `found` has all rows of `table`. Fails if loading `target` would repeat or skip rows.
    pub(crate) fn among(
        found: &[StoredRow],
        table: &str,
        target: &str,
        context: SinkContext,
    ) -> Result<Self, DynError> {
        let SinkContext { state, sink, app, store, published_until, .. } = context;

        let finished = known_up_to(store, published_until)?;
        let family =
            store.note::<u128>(connector_state::FAMILY)?.map_or(state.to_owned(), |family| format!("{family:032x}"));
        let own = Owner { state, family: &family, app_and_table: Some((app.name(), target)) };
        let commits = Self {
            table: table.into(),
            owner: own.to_string(),
            sink: sink.name.clone(),
            unit: finished,
            exists: false,
        };
        let rows = found.iter().map(|row| Row { owner: Owner::parse(&row.state), sink: &row.sink, unit: row.unit });
        let rows = Vec::from_iter(rows);
        let is_for_target = |row: &&Row| match row.owner.app_and_table {
            Some(_) => row.owner.app_and_table == own.app_and_table,
            None => row.sink == sink.name,
        };
        let is_own = |row: &&Row| row.owner.state == state && (row.sink == sink.name || is_for_target(row));
        rows.iter().filter(is_own).try_for_each(|row| check_not_ahead(row, store, table))?;
        if !rows.iter().filter(is_for_target).any(|row| row.owner.family == family || row.owner.state == state) {
            // A row of format version 1 names no app, so it may be another app's. It only stops a state that has never
            // run.
            let is_new = store.next_unit()? == 1;
            let is_earlier = |row: &&Row| row.unit > 0 && (is_new || row.owner.app_and_table.is_some());
            let earlier = Vec::from_iter(rows.iter().filter(is_for_target).filter(is_earlier));
            commits.refuse_other_states(&earlier, finished)?;
        }

        // The sink may have loaded a different target table before.
        let last = rows.iter().filter(is_own).filter(|row| row.sink == sink.name).max_by_key(|row| row.unit);
        last.map_or(Ok(()), |row| check_not_behind(row, finished, store, table))?;
        let exists = rows.iter().any(|row| row.owner == own && row.sink == sink.name);
        Ok(Self { unit: last.map_or(finished, |row| row.unit), exists, ..commits })
    }

    fn refuse_other_states(&self, earlier: &[&Row], finished: u64) -> Result<(), DynError> {
        let Some(Row { owner, unit, .. }) = earlier.first() else { return Ok(()) };
        let Self { table, sink, .. } = self;
        Err(format!(
            "another state of this app, {}, has loaded the table up to its unit {unit}. This state does not know that \
             input, and would load it twice. If the other state is lost, delete its rows from the table or see that \
             their input is not read again, and then run: DELETE FROM {table} WHERE {}; \
             if another server rightly loads this table too, run: INSERT INTO {table} VALUES ({}, {}, {finished})",
            owner.state,
            Vec::from_iter(earlier.iter().map(|row| row.condition())).join(" OR "),
            literal(&self.owner),
            literal(sink),
        )
        .into())
    }
}
