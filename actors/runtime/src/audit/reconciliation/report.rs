//! The answer to a reconciliation.

use std::collections::BTreeSet;

use millrace_checkpoint::{Account, Line, Movement, Tally};
use millrace_connectors::clock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::held::{Held, Waiting};
use super::sums::{Imbalance, LedgerSums};
use crate::audit::Selection;
use crate::errors::RequestError;
use crate::ledger_row::{Figures, account_name, measures_in, movement_name};
use crate::plan::AppPlan;

const MAX_DISCREPANCIES: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reconciliation {
    /// Whether every account balances, in every unit.
    pub balances: bool,
    pub since: Option<String>,
    pub until: Option<String>,
    /// How many units have committed in the range.
    pub units: u64,
    pub first_unit: Option<u64>,
    pub last_unit: Option<u64>,
    /// The records of these files were not read, so no account has them.
    pub failed_files: u64,
    pub duplicate_files: u64,
    pub measures: Vec<String>,
    pub accounts: Vec<AccountReport>,
    /// The oldest 100 at most.
    pub discrepancies: Vec<Discrepancy>,
    /// What the figures do not cover, in words.
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AccountReport {
    /// `records`, `emitted`, `flow`, `step`, `sink` or `rejects`.
    pub account: String,
    /// The step or the sink.
    pub name: Option<String>,
    pub lines: Vec<ReportLine>,
    /// The opening balance and what came in, less what went out and the closing balance. It is null if that is nothing.
    pub missing: Option<Figures>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Opening,
    In,
    Out,
    Closing,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReportLine {
    pub side: Side,
    pub movement: String,
    /// The source, step or sink at which it happened. It may be empty.
    pub place: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// A unit at which an account does not balance.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Discrepancy {
    pub unit: u64,
    pub account: String,
    pub name: Option<String>,
    /// What should be there, less what is.
    pub missing: Figures,
}

struct Writer<'a> {
    sums: &'a LedgerSums,
    held: &'a Held,
    measures: BTreeSet<String>,
}

/// A line before it is shown: its side, its movement, its place and its figures.
type Entry = (Side, &'static str, String, Tally);

impl Writer<'_> {
    fn name_of(&self, account: &Account) -> Option<String> {
        match account {
            Account::Emitted(name) | Account::Sink(name) => Some(name.clone()),
            Account::Step(slot) => self.sums.step_names.get(slot).cloned(),
            _ => None,
        }
    }

    fn entries(&self, account: &Account) -> Vec<Entry> {
        let own = self.sums.movements.lines().filter(|(line, _)| line.account == *account);
        let side = |line: &Line| if line.sign() > 0 { Side::In } else { Side::Out };
        let mut entries = Vec::from_iter(
            own.map(|(line, tally)| (side(line), movement_name(line.movement), line.place.clone(), tally.clone())),
        );
        let [opening, closing] =
            [&self.sums.opening, &self.sums.closing].map(|balances| balances.get(account).cloned().unwrap_or_default());
        let mut add = |side, movement, tally| entries.push((side, movement, String::new(), tally));
        match account {
            Account::Step(_) => {
                add(Side::Opening, "held", opening);
                add(Side::Closing, "held", closing);
            }
            Account::Rejects(_) | Account::Refusals(_) => {
                add(Side::Opening, "held", self.held.opening_rejects.clone());
                add(Side::Closing, "held", self.held.closing_rejects.clone());
            }
            Account::Sink(sink) => {
                let Waiting { earlier, within: mut waiting } = self.held.waiting.get(sink).cloned().unwrap_or_default();
                let total =
                    |movement| self.sums.movements.total(|line| line.account == *account && line.movement == movement);
                let mut published = total(Movement::Written);
                published -= &total(Movement::Refused);
                published -= &waiting;
                waiting += &earlier;
                add(Side::Opening, "gathered", opening);
                add(Side::Opening, "waiting", earlier);
                add(Side::Out, "published", published);
                add(Side::Closing, "gathered", closing);
                add(Side::Closing, "waiting", waiting);
                entries.retain(|(_, movement, _, tally)| {
                    *movement != movement_name(Movement::Written) && !tally.is_empty()
                });
            }
            Account::Records | Account::Emitted(_) | Account::Flow => {}
        }
        entries.sort_by_key(|(side, ..)| *side);
        entries
    }

    fn account(&self, account: &Account) -> AccountReport {
        let mut missing = Tally::default();
        let mut lines = Vec::new();
        for (side, movement, place, tally) in self.entries(account) {
            if side < Side::Out {
                missing += &tally
            } else {
                missing -= &tally
            }
            let figures = Figures::of_line(account, movement, &tally, &self.measures);
            lines.push(ReportLine { side, movement: movement.to_owned(), place, figures });
        }
        AccountReport {
            account: account_name(account).to_owned(),
            name: self.name_of(account),
            lines,
            missing: (!missing.is_nothing()).then(|| Figures::new(&missing, &BTreeSet::new())),
        }
    }

    fn discrepancy(&self, Imbalance { account, unit, missing }: &Imbalance) -> Discrepancy {
        let missing = Figures::new(missing, &BTreeSet::new());
        Discrepancy { unit: *unit, account: account_name(account).to_owned(), name: self.name_of(account), missing }
    }
}

fn notes(app: &AppPlan, sums: &LedgerSums) -> Vec<String> {
    let LedgerSums { without_postings, without_flow, .. } = *sums;
    let mut notes =
        Vec::from_iter(sums.cut_at.map(|time| format!("The ledger has no entries before {}.", clock::text(time))));
    if without_postings > 0 {
        notes.push(format!(
            "Units of an earlier release, which count only in the records and emitted rows: {without_postings}."
        ));
    }
    let uncounted = sums
        .uncounted
        .iter()
        .map(|step| format!("The account of `{step}` leaves out what it held before an upgrade or an edit."));
    notes.extend(uncounted);
    if without_flow > 0 && !app.graph.measures().is_empty() {
        notes.push(format!("Units from before the app had measures, which the flow leaves out: {without_flow}."));
    }
    notes
}

pub(super) fn write(
    app: &AppPlan,
    selection: &Selection,
    sums: &LedgerSums,
    held: &Held,
) -> Result<Reconciliation, RequestError> {
    if let Some(time) = sums.cut_at.filter(|_| sums.units.is_none()) {
        return Err(RequestError::BadQuery(format!("the ledger has no entries before {} any more", clock::text(time))));
    }
    let mut measures = Vec::from_iter(app.graph.measures().iter().map(|measure| measure.name.clone()));
    let former = Vec::from_iter(measures_in(&sums.movements).into_iter().filter(|name| !measures.contains(name)));
    measures.extend(former);
    let writer = Writer { sums, held, measures: measures.iter().cloned().collect() };

    let mut accounts = BTreeSet::from([Account::Records, Account::Rejects(0)]);
    accounts.extend(sums.movements.lines().map(|(line, _)| line.account.clone()));
    accounts.extend(
        sums.opening
            .iter()
            .chain(&sums.closing)
            .filter(|(_, tally)| !tally.is_nothing())
            .map(|(account, _)| account.clone()),
    );
    accounts.extend(held.waiting.keys().cloned().map(Account::Sink));
    let mut accounts = Vec::from_iter(accounts);
    // Slots are random, so the steps go by their names.
    let steps = accounts.partition_point(|account| *account < Account::Step(0))
        ..accounts.partition_point(|account| *account <= Account::Step(u64::MAX));
    accounts[steps].sort_by_key(|account| writer.name_of(account));
    let accounts = Vec::from_iter(accounts.iter().map(|account| writer.account(account)));

    let mut imbalances = Vec::from_iter(sums.imbalances.iter().chain(&held.imbalances));
    imbalances.sort_by_key(|imbalance| imbalance.unit);
    Ok(Reconciliation {
        balances: imbalances.is_empty() && accounts.iter().all(|account| account.missing.is_none()),
        since: (selection.since > i64::MIN).then(|| clock::text(selection.since)),
        until: (selection.until < i64::MAX).then(|| clock::text(selection.until)),
        units: sums.unit_count,
        first_unit: sums.units.as_ref().map(|units| *units.start()),
        last_unit: sums.units.as_ref().map(|units| *units.end()),
        failed_files: sums.failed_files,
        duplicate_files: sums.duplicate_files,
        measures,
        accounts,
        discrepancies: imbalances.into_iter().take(MAX_DISCREPANCIES).map(|it| writer.discrepancy(it)).collect(),
        notes: notes(app, sums),
    })
}
