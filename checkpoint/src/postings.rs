//! What a unit adds to the accounts that a reconciliation balances.

use std::collections::{BTreeMap, BTreeSet};

use bincode::{Decode, Encode};

use crate::{Books, LedgerEntry, Tally};

/// In each account: opening balance + what comes in - what goes out = closing balance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Account {
    /// The unit's books, which count each record once. It has no balance.
    Records,
    /// The books of the rows that this step has emitted. It has no balance.
    Emitted(String),
    /// The rows on their way through the steps, in an app with measures. It has no balance.
    Flow,
    /// What waits in the stateful step with this slot.
    Step(u64),
    /// What this sink has gathered.
    Sink(String),
    /// The held rejects of this unit.
    Rejects(u64),
    /// The held rows that this unit has sent, and that a destination has refused.
    Refusals(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Movement {
    Read,
    Replayed,
    Emitted,
    /// Further copies of rows, where a stream has several readers.
    Copied,
    /// What a step has added, by computing a measure or by making several rows of one. It may be negative.
    Added,
    /// Into the account of a step or a sink.
    Received,
    Passed,
    /// To a sink.
    Delivered,
    /// By a step that holds rows.
    Taken,
    /// By a sink or step, before the record was replayed.
    TakenBefore,
    Filtered,
    Duplicate,
    Rejected,
    /// From a step, as part of the rows that it has emitted.
    Released,
    /// From a sink, into the outputs of a unit.
    Written,
    /// The part of `Written` that the destination has refused.
    Refused,
    WrittenOff,
    GivenUp,
    /// By how much a correction has changed the balance.
    Corrected,
    /// The balance after the unit. Only the accounts of steps and sinks state one.
    Closing,
    /// Says only that a step has held rows which its account leaves out, because they came before an upgrade or an edit.
    Uncounted,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Line {
    pub account: Account,
    pub movement: Movement,
    /// The source, step or sink at which it happened. It may be empty.
    pub place: String,
}

impl Line {
    /// 1 if the line counts as coming into its account, -1 if as going out, and 0 if as neither.
    pub fn sign(&self) -> i8 {
        use Movement::*;
        match (&self.account, self.movement) {
            (_, Closing | Uncounted) | (Account::Sink(_), Refused) => 0,
            (Account::Rejects(_) | Account::Refusals(_), Rejected | Refused) => 1,
            (Account::Rejects(_) | Account::Refusals(_), Replayed) => -1,
            (_, Read | Replayed | Emitted | Copied | Added | Received | Corrected) => 1,
            (_, Passed | Delivered | Taken | TakenBefore | Filtered | Duplicate | Rejected) => -1,
            (_, Released | Written | Refused | WrittenOff | GivenUp) => -1,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Postings(BTreeMap<Line, Tally>);

impl Postings {
    pub fn post(&mut self, account: Account, movement: Movement, place: &str, tally: &Tally) {
        if !tally.is_empty() {
            self.add(Line { account, movement, place: place.to_owned() }, tally);
        }
    }

    /// A line that comes to nothing is removed.
    pub fn add(&mut self, line: Line, tally: &Tally) {
        let mut sum = self.0.remove(&line).unwrap_or_default();
        sum += tally;
        self.0.extend((!sum.is_empty()).then_some((line, sum)));
    }

    pub fn add_all(&mut self, other: Self) {
        other.0.into_iter().for_each(|(line, tally)| self.add(line, &tally));
    }

    pub fn remove(&mut self, is_removed: impl Fn(&Line) -> bool) {
        self.0.retain(|line, _| !is_removed(line));
    }

    pub fn lines(&self) -> impl Iterator<Item = (&Line, &Tally)> {
        self.0.iter()
    }

    /// The sum of the lines that `is_wanted` accepts.
    pub fn total(&self, is_wanted: impl Fn(&Line) -> bool) -> Tally {
        let mut total = Tally::default();
        self.lines().filter(|(line, _)| is_wanted(line)).for_each(|(_, tally)| total += tally);
        total
    }

    fn post_books(&mut self, account: &Account, arrival: Movement, books: Books) {
        let counts = [
            (arrival, books.read),
            (Movement::Passed, books.passed),
            (Movement::Filtered, books.filtered),
            (Movement::Duplicate, books.duplicate),
            (Movement::Rejected, books.rejected),
        ];
        counts.into_iter().for_each(|(movement, count)| self.post(account.clone(), movement, "", &Tally::of(count)));
    }
}

impl LedgerEntry {
    /// The entry's `postings`, together with its books.
    pub fn all_postings(&self) -> Postings {
        let mut all = self.postings.0.clone().unwrap_or_default();
        let arrival = if self.replay.is_some() { Movement::Replayed } else { Movement::Read };
        all.post_books(&Account::Records, arrival, self.books);
        for (step, books) in self.steps.iter() {
            all.post_books(&Account::Emitted(step.clone()), Movement::Emitted, books.rows);
        }
        all
    }
}

/// Works out a correction's postings: those of the rerun's units, less those of the original units.
///
/// For a unit that was corrected before, the original is the entry of that earlier rerun. Sinks are left out, because the
/// correction posts the rows that it really sends. So are refused rows, which a correction must leave held.
#[derive(Default)]
pub struct Restatement {
    difference: Postings,

    /// The units that have replayed refused rows. A rerun has no such rows, so their books cannot be compared.
    resending: BTreeSet<u64>,
}

impl Restatement {
    /// Call it for a unit before [`Self::add_rerun`].
    pub fn add_original(&mut self, entry: &LedgerEntry) {
        let postings = entry.all_postings();
        let is_resent =
            |line: &Line| matches!(line.account, Account::Refusals(_)) && line.movement == Movement::Replayed;
        if postings.lines().any(|(line, _)| is_resent(line)) {
            self.resending.insert(entry.unit);
        }
        postings.lines().for_each(|(line, tally)| self.add(entry.unit, line, &-tally));
    }

    pub fn add_rerun(&mut self, entry: &LedgerEntry) {
        entry.all_postings().lines().for_each(|(line, tally)| self.add(entry.unit, line, tally));
    }

    fn add(&mut self, unit: u64, line: &Line, tally: &Tally) {
        let account = line.account.clone();
        match (&line.account, line.sign()) {
            (Account::Sink(_) | Account::Refusals(_), _) | (_, 0) => {}
            (Account::Records, _) if self.resending.contains(&unit) => {}
            (Account::Records | Account::Emitted(_) | Account::Flow | Account::Step(_), _) => {
                self.difference.add(line.clone(), tally)
            }
            (_, 1) => self.difference.post(account, Movement::Corrected, &line.place, tally),
            _ => self.difference.post(account, Movement::Corrected, &line.place, &-tally),
        }
    }

    pub fn postings(self) -> Postings {
        self.difference
    }
}
