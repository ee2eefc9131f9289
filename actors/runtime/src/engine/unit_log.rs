//! The log lines of a unit that has committed.

use millrace_checkpoint::{Action, Books, Handling, LedgerEntry, Outcome};

use crate::plan::AppPlan;

pub(super) fn log_unit(app: &AppPlan, entry: &LedgerEntry) {
    let LedgerEntry { unit, outcome, books, .. } = entry;
    let handed_on = Some(entry.handed_on).filter(|count| *count > 0);
    let shard = app.shard().map(tracing::field::display);
    let app = app.name.as_str();
    for (step, books) in entry.steps.iter() {
        let Books { read: rows, passed, filtered, rejected, duplicate } = books.rows;
        let [partial, incomplete] = [books.partial, books.incomplete].map(|count| (count > 0).then_some(count));
        tracing::info!(
            app,
            shard,
            unit,
            rows,
            passed,
            partial,
            filtered,
            rejected,
            duplicate,
            incomplete,
            "`{step}` emitted rows"
        );
    }
    if let Some(origin) = entry.replay.as_ref().filter(|_| !entry.given_up.is_empty()) {
        let count = entry.given_up.values().sum::<u64>();
        let of_unit = origin.of_unit;
        return tracing::warn!(
            app,
            shard,
            unit,
            "gave up the held rejects of unit {of_unit}, past `rejects.keep`: {count}"
        );
    }
    if let Some(correction) = &*entry.correction {
        let first = correction.first_unit;
        return tracing::info!(app, shard, unit, note = correction.note, "corrected the output from unit {first} on");
    }
    if let (Some(origin), Some(Handling { action, taken })) = (&entry.replay, &*entry.handling) {
        let of_unit = origin.of_unit;
        let count = taken.count();
        match action {
            Action::WriteOff { note } => {
                return tracing::info!(app, shard, unit, note, "wrote off held rejects of unit {of_unit}: {count}");
            }
            Action::Edit { note, .. } => {
                tracing::info!(app, shard, unit, note, "edited held rejects of unit {of_unit}: {count}");
            }
            Action::Replay | Action::Expiry => {}
        }
    }
    let Some((_, name)) = entry.file() else {
        let done = if entry.replay.is_some() { "replayed rejected rows" } else { "emitted the rows that were due" };
        return tracing::info!(app, shard, unit, "{done}");
    };
    let file = String::from_utf8_lossy(name);
    match outcome {
        Outcome::Committed => {
            let Books { read, passed, filtered, rejected, duplicate } = books;
            let partial = Some(*entry.partial).filter(|count| *count > 0);
            let done = match (&entry.received, &entry.replay) {
                (Some(_), _) => "committed its part of",
                (_, Some(_)) => "replayed rejects of",
                _ => "committed",
            };
            tracing::info!(
                app,
                shard,
                unit,
                read,
                passed,
                partial,
                filtered,
                rejected,
                duplicate,
                handed_on,
                "{done} {file:?}"
            );
        }
        Outcome::Duplicate { of_unit, of_shard } => {
            let place = of_shard.as_ref().map(|shard| format!(" of {shard}")).unwrap_or_default();
            tracing::warn!(app, shard, unit, "{file:?} is a duplicate of unit {of_unit}{place}");
        }
        Outcome::Failed { cause } => tracing::error!(app, shard, unit, "{file:?} failed: {cause}"),
    }
}
