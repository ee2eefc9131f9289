//! Adds up the ledger's postings for a range of time, and checks that each unit balances.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range, RangeInclusive};

use millrace_checkpoint::{Account, AppStore, LedgerEntry, Line, Movement, Outcome, Postings, Tally};
use millrace_connectors::fault::Fault;

/// The place of a reject that a replay has rejected again.
const AGAIN: &str = "again";

/// By account.
pub(super) type Balances = BTreeMap<Account, Tally>;

/// A unit at which an account does not balance.
pub(super) struct Imbalance {
    pub(super) account: Account,
    pub(super) unit: u64,
    /// What should be there, less what is.
    pub(super) missing: Tally,
}

#[derive(Default)]
pub(super) struct LedgerSums {
    /// The first unit that had not committed.
    pub(super) end: u64,
    /// The units of the range. They are consecutive even if the clock was set back, so two days never share one.
    pub(super) units: Option<RangeInclusive<u64>>,
    /// The newest unit that is not after the range, or 0.
    pub(super) last: u64,
    /// The oldest unit of the range that has postings, or else the one after the range.
    pub(super) first_posted: u64,
    /// The time of the ledger's oldest entry, if the range reaches back to entries that have expired.
    pub(super) cut_at: Option<i64>,
    pub(super) unit_count: u64,
    pub(super) failed_files: u64,
    pub(super) duplicate_files: u64,
    /// The units that an earlier release has committed, and those with records from before the app had measures.
    pub(super) without_postings: u64,
    pub(super) without_flow: u64,
    /// The steps that have held rows which their accounts leave out.
    pub(super) uncounted: BTreeSet<String>,
    /// The movements of the range. The rejects of all units are under `Rejects(0)`.
    pub(super) movements: Postings,
    /// These two have the accounts of steps and sinks.
    pub(super) opening: Balances,
    pub(super) closing: Balances,
    /// By how much the held rejects have changed in the range, and after it.
    pub(super) rejects_within: Balances,
    pub(super) rejects_after: Balances,
    /// Each unit and sink whose refused rows the ledger has posted.
    pub(super) refusals: BTreeSet<(u64, String)>,
    /// The newest name of each step's account.
    pub(super) step_names: BTreeMap<u64, String>,
    /// The newest comes first.
    pub(super) imbalances: Vec<Imbalance>,
    /// The unit of the range that was read last, and the balances that it must have begun with.
    expected: Option<(u64, Balances)>,
}

fn add_signed(sum: &mut Tally, line: &Line, tally: &Tally) {
    match line.sign() {
        1 => *sum += tally,
        -1 => *sum -= tally,
        _ => {}
    }
}

fn closing_of(postings: &Postings) -> Balances {
    let closing = postings.lines().filter(|(line, _)| line.movement == Movement::Closing);
    closing.map(|(line, tally)| (line.account.clone(), tally.clone())).collect()
}

fn is_of_rejects(account: &Account) -> bool {
    matches!(account, Account::Rejects(_) | Account::Refusals(_))
}

impl LedgerSums {
    /// Reads the ledger backwards, from its newest entry to the one before the range.
    pub(super) fn read(store: &AppStore, times: Range<i64>) -> Result<Self, Fault> {
        let end = store.next_unit()?;
        let mut sums = Self { end, first_posted: end, ..Self::default() };
        let mut before = None;
        let mut oldest = None;
        store.ledger(end - 1, |entry| {
            oldest = Some((entry.unit, entry.committed_at));
            if sums.units.is_none() && entry.committed_at >= times.end {
                sums.add_rejects(&entry, true);
            } else if entry.committed_at >= times.start {
                sums.add(&entry);
            } else {
                before = Some(entry);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?;
        let has_expired = store.oldest_unit()? > 1;
        let opening = match before {
            Some(entry) => {
                sums.last = sums.last.max(entry.unit);
                sums.name_steps(&entry);
                entry.postings.as_ref().map(closing_of)
            }
            None if has_expired => {
                sums.cut_at = oldest.map(|(_, time)| time);
                None
            }
            None => Some(Balances::new()),
        };
        match opening.filter(|_| sums.without_postings == 0) {
            Some(opening) => {
                sums.check_opening(&opening);
                sums.opening = opening;
            }
            None => sums.opening = sums.expected.take().unwrap_or_default().1,
        }
        if sums.units.is_none() {
            sums.closing = sums.opening.clone();
        }
        Ok(sums)
    }

    fn name_steps(&mut self, entry: &LedgerEntry) {
        for (line, _) in entry.postings.iter().flat_map(Postings::lines) {
            if let Account::Step(slot) = line.account {
                self.step_names.entry(slot).or_insert_with(|| line.place.clone());
            }
        }
    }

    fn add_rejects(&mut self, entry: &LedgerEntry, is_after: bool) {
        for (line, tally) in
            entry.postings.iter().flat_map(Postings::lines).filter(|(line, _)| is_of_rejects(&line.account))
        {
            let changes = if is_after { &mut self.rejects_after } else { &mut self.rejects_within };
            add_signed(changes.entry(line.account.clone()).or_default(), line, tally);
            self.refusals.extend((line.movement == Movement::Refused).then(|| (entry.unit, line.place.clone())));
        }
        self.first_posted = if is_after || entry.postings.is_some() { entry.unit } else { self.first_posted };
    }

    fn add(&mut self, entry: &LedgerEntry) {
        let postings = entry.all_postings();
        let closing = closing_of(&postings);
        if self.units.is_none() {
            self.last = entry.unit;
            self.closing = closing.clone();
        }
        self.units = Some(entry.unit..=self.last);
        self.count(entry, &postings);
        self.name_steps(entry);
        self.add_rejects(entry, false);

        let mut net = Balances::new();
        for (line, tally) in postings.lines().filter(|(line, _)| line.movement != Movement::Closing) {
            if line.movement == Movement::Uncounted {
                self.uncounted.insert(line.place.clone());
                continue;
            } else if !is_of_rejects(&line.account) {
                add_signed(net.entry(line.account.clone()).or_default(), line, tally);
            }
            self.movements.add(summed_as(line, entry.unit), tally);
        }
        let mut opening = closing.clone();
        for (account, net) in net {
            match account {
                Account::Step(_) | Account::Sink(_) => *opening.entry(account).or_default() -= &net,
                _ => self.note_imbalance(account, entry.unit, net),
            }
        }
        if entry.postings.is_some() {
            self.check_opening(&closing);
            self.expected = Some((entry.unit, opening));
        }
    }

    fn count(&mut self, entry: &LedgerEntry, postings: &Postings) {
        self.unit_count += 1;
        self.failed_files += u64::from(matches!(entry.outcome, Outcome::Failed { .. }));
        self.duplicate_files += u64::from(matches!(entry.outcome, Outcome::Duplicate { .. }));
        self.without_postings += u64::from(entry.postings.is_none());
        let has_flow = postings.lines().any(|(line, _)| line.account == Account::Flow);
        self.without_flow += u64::from(entry.input.is_some() && entry.books.read > 0 && !has_flow);
    }

    /// Checks that the unit which was read last has begun with what the unit before it has left.
    fn check_opening(&mut self, left: &Balances) {
        let Some((unit, expected)) = self.expected.take() else { return };
        let mut missing = left.clone();
        expected.into_iter().for_each(|(account, tally)| *missing.entry(account).or_default() -= &tally);
        missing.into_iter().for_each(|(account, missing)| self.note_imbalance(account, unit, missing));
    }

    fn note_imbalance(&mut self, account: Account, unit: u64, missing: Tally) {
        self.imbalances.extend((!missing.is_nothing()).then_some(Imbalance { account, unit, missing }));
    }
}

/// The line of the report that this line of a unit goes into.
fn summed_as(line: &Line, unit: u64) -> Line {
    let (account, place) = match (&line.account, line.movement) {
        (Account::Rejects(of_unit), Movement::Rejected) if *of_unit != unit => (Account::Rejects(0), AGAIN),
        (Account::Rejects(_) | Account::Refusals(_), _) => (Account::Rejects(0), line.place.as_str()),
        (Account::Step(_) | Account::Sink(_), _) => (line.account.clone(), ""),
        (account, _) => (account.clone(), line.place.as_str()),
    };
    Line { account, movement: line.movement, place: place.to_owned() }
}
