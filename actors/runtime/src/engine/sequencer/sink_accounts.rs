//! Keeps each sink's account: the rows that it receives, gathers and writes, with the measures in its own columns.

use millrace_checkpoint::{Account, AppStore, Line, Movement, Postings, StoreError, Sums, Tally};

use crate::plan::{AppPlan, SinkPlan};
use crate::spool::Gathered;

/// The measures of the rows that each sink has gathered. The last entry of the ledger has them.
pub(super) fn gathered_sums(
    app: &AppPlan,
    store: &AppStore,
    gathered: &[Option<Gathered>],
) -> Result<Vec<Sums>, StoreError> {
    let last = store.last_entry()?.and_then(|entry| entry.postings.0).unwrap_or_default();
    let sums = |(sink, gathered): (&SinkPlan, &Option<Gathered>)| {
        let account = Account::Sink(sink.name.clone());
        last.total(|line: &Line| gathered.is_some() && line.account == account && line.movement == Movement::Closing)
            .sums
    };
    Ok(app.sinks.iter().zip(gathered).map(sums).collect())
}

/// What has happened to a sink's rows in one unit. The three counts come from different places, so they are a check.
pub(super) struct SinkAccount<'a> {
    pub(super) received: &'a Tally,
    /// The rows of the unit's outputs.
    pub(super) written: u64,
    /// The rows that the sink has gathered after the unit.
    pub(super) gathered: u64,
    /// Whether the unit's own rows are among those.
    pub(super) keeps_received: bool,
}

impl SinkAccount<'_> {
    /// Updates the `sums` of the gathered rows. A sink writes all that it had gathered, or nothing.
    pub(super) fn post(self, sink: &str, sums: &mut Sums, postings: &mut Postings) {
        let mut written = Tally::of(self.written);
        let mut gathered = Tally::of(self.gathered);
        if self.written > 0 { &mut written } else { &mut gathered }.add_sums(sums);
        if self.keeps_received { &mut gathered } else { &mut written }.add_sums(&self.received.sums);
        for (movement, tally) in
            [(Movement::Received, self.received), (Movement::Written, &written), (Movement::Closing, &gathered)]
        {
            postings.post(Account::Sink(sink.to_owned()), movement, sink, tally);
        }
        *sums = gathered.sums;
    }
}
