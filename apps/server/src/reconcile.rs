//! `reconcile`.

use clap::Args;
use millrace_runtime::{AccountReport, Discrepancy, Figures, Question, Reconciliation, ReportLine, Side};

use crate::cli::TargetOptions;
use crate::client::typed;
use crate::failure::{Failure, say};
use crate::summary;
use crate::table::{Column, lines};
use crate::target::Target;

#[derive(Args)]
pub(crate) struct ReconcileOptions {
    #[command(flatten)]
    target: TargetOptions,
    /// The day in the app's time zone: a date such as 2026-03-01, today or yesterday [default: the whole ledger]
    #[arg(long, value_name = "DATE", conflicts_with_all = ["since", "until"])]
    day: Option<String>,
    /// Only units committed at or after this time, such as 2026-03-01, 2026-03-01T08:00:00Z or 12h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only units committed before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Print the answer as the admin API gives it
    #[arg(long)]
    json: bool,
}

pub(crate) fn reconcile(
    ReconcileOptions { target, day, since, until, json }: &ReconcileOptions,
) -> Result<(), Failure> {
    let range = [("day", day), ("since", since), ("until", until)];
    let query = range.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?))).collect();
    let answer = Target::of(target)?.ask(Question::Reconciliation, &query)?;
    let report: Reconciliation = typed(&answer)?;
    if *json {
        say(format_args!("{answer:#}"))
    } else {
        print(&report)
    }
    if report.balances { Ok(()) } else { Err(Failure::Failed("the books do not balance".into())) }
}

/// For example `3, seconds 180, charge 1.20 (1 without)`.
pub(crate) fn in_words(figures: &Figures) -> String {
    let measures = figures.measures.keys().map(|measure| format!(", {measure} {}", cell(figures, measure)));
    format!("{}{}", figures.count, String::from_iter(measures))
}

fn cell(figures: &Figures, measure: &str) -> String {
    match (figures.measures.get(measure), figures.without_value.get(measure)) {
        (Some(amount), Some(rows)) => format!("{amount} ({rows} without)"),
        (Some(amount), None) => amount.clone(),
        (None, Some(_)) => "-".to_owned(),
        (None, None) => String::new(),
    }
}

fn title(account: &str, name: Option<&String>) -> String {
    match (account, name) {
        ("emitted", Some(name)) => format!("rows of {name}"),
        (_, Some(name)) => format!("{account} {name}"),
        _ => account.to_owned(),
    }
}

fn label(ReportLine { side, movement, place, .. }: &ReportLine) -> String {
    let sign = match side {
        Side::Opening => "opening:",
        Side::In => "+",
        Side::Out => "-",
        Side::Closing => "closing:",
    };
    format!("  {sign} {} {place}", movement.replace('_', " "))
}

fn print(report: &Reconciliation) {
    let Reconciliation { since, until, units, failed_files, duplicate_files, measures, .. } = report;
    let since = since.as_deref().unwrap_or("the start of the ledger");
    let numbers = report.first_unit.zip(report.last_unit).map(|(first, last)| format!(" ({first} to {last})"));
    say(format_args!(
        "From {since} to {}: {}{}",
        until.as_deref().unwrap_or("now"),
        summary::count(*units, "unit"),
        numbers.unwrap_or_default()
    ));
    if failed_files + duplicate_files > 0 {
        say(format_args!("Files that were not read: {failed_files} failed, {duplicate_files} duplicate"));
    }
    report.notes.iter().for_each(say);

    let mut rows = Vec::new();
    for AccountReport { account, name, lines, missing } in &report.accounts {
        rows.push((title(account, name.as_ref()), None));
        rows.extend(lines.iter().map(|line| (label(line), Some(&line.figures))));
        rows.extend(missing.as_ref().map(|missing| ("  MISSING".to_owned(), Some(missing))));
    }
    let column = |heading: &str, value: &dyn Fn(&Figures) -> String| {
        Column::new(heading, rows.iter().map(|(_, figures)| figures.map(value).unwrap_or_default()), true)
    };
    let mut columns = vec![Column::new("", rows.iter().map(|(label, _)| label.trim_end()), false)];
    columns.push(column("count", &|figures| figures.count.to_string()));
    columns.extend(measures.iter().map(|measure| column(measure, &|figures| cell(figures, measure))));
    say("");
    lines(&columns).iter().for_each(say);
    say("");
    for Discrepancy { unit, account, name, missing } in &report.discrepancies {
        say(format_args!("At unit {unit}, {} is missing {}", title(account, name.as_ref()), in_words(missing)));
    }
    if report.balances {
        say("The books balance.");
    }
}
