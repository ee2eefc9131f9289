//! The summary of a run, and the books as text.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_runtime::{AppStatus, Books, StepBooks};

/// With commas between the thousands.
pub(crate) fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

fn outcomes(books: &Books, partial: u64) -> String {
    let [passed, filtered, rejected, duplicate] =
        [books.passed, books.filtered, books.rejected, books.duplicate].map(grouped);
    let in_part = if partial > 0 { format!(" ({} only in part)", grouped(partial)) } else { String::new() };
    format!("{passed} passed{in_part} + {filtered} filtered + {rejected} rejected + {duplicate} duplicate")
}

pub(crate) fn books(books: &Books, partial: u64) -> String {
    format!("{} read = {}", grouped(books.read), outcomes(books, partial))
}

fn step_books(StepBooks { rows, partial, incomplete, .. }: &StepBooks) -> String {
    let incomplete = if *incomplete > 0 { format!("; {} incomplete", grouped(*incomplete)) } else { String::new() };
    format!("{} emitted = {}{incomplete}", grouped(rows.read), outcomes(rows, *partial))
}

/// A line for each step that has emitted rows.
pub(crate) fn step_lines(status: &AppStatus) -> impl Iterator<Item = String> {
    of_steps(&status.steps).map(|(step, books)| format!("{step}: {books}"))
}

/// The name and the books of each step that has emitted rows.
pub(crate) fn of_steps(steps: &BTreeMap<String, StepBooks>) -> impl Iterator<Item = (&String, String)> {
    steps.iter().filter(|(_, books)| books.rows.read > 0).map(|(step, books)| (step, step_books(books)))
}

pub(crate) fn of_run(status: &AppStatus, destinations: &BTreeMap<String, String>, took: Duration) -> String {
    let AppStatus { name, files, records, replayed, held, unknown_tags, sinks, refused, gathered, .. } = status;
    let [committed, duplicate, failed] = [files.committed, files.duplicate, files.failed].map(grouped);
    let mut text = format!("{name}, in {:.1} s", took.as_secs_f64());
    if replayed.read > 0 {
        text += &format!("\n  replayed {}", books(replayed, 0));
    }
    if replayed.read == 0 || files.committed + files.duplicate + files.failed > 0 {
        text += &format!(
            "\n  files    {committed} committed, {duplicate} duplicate, {failed} failed\n  records  {}",
            books(records, status.partial)
        );
    }
    for step in step_lines(status) {
        text += &format!("\n  step     {step}");
    }
    if status.given_up > 0 {
        text += &format!("\n  given up {} past `rejects.keep`", count(status.given_up, "held reject"));
    }
    if *held > 0 {
        text += &format!("\n  held     {} in unfinished stitches", count(*held, "record"));
    }
    if *unknown_tags > 0 {
        text += &format!("\n  skipped  {} that the grammar does not have", count(*unknown_tags, "element"));
    }
    let width = sinks.values().map(|rows| grouped(*rows).len()).max().unwrap_or(0);
    for (position, (sink, rows)) in sinks.iter().enumerate() {
        let heading = if position == 0 { "rows" } else { "" };
        let place = destinations.get(sink).cloned().unwrap_or_else(|| format!("discarded by `{sink}`"));
        text += &format!("\n  {heading:9}{:>width$}  {place}", grouped(*rows));
        if let Some(refused) = refused.get(sink).filter(|refused| **refused > 0) {
            text += &format!(", which has refused {}", grouped(*refused));
        }
        if let Some(rows) = gathered.get(sink).filter(|rows| **rows > 0) {
            text += &format!("; {} for a later file, or for --flush", count(*rows, "row") + " gathered");
        }
    }
    text
}
