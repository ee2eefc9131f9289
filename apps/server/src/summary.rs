//! What went where, for people.

use std::path::Path;
use std::time::Duration;

use millrace_runtime::AppStatus;

/// With commas between the thousands.
fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub(crate) fn of_run(
    AppStatus { name, files, records, sinks, .. }: &AppStatus,
    output: &Path,
    took: Duration,
) -> String {
    let [committed, duplicate_files, failed] = [files.committed, files.duplicate, files.failed].map(grouped);
    let [read, passed, filtered, rejected, duplicate] =
        [records.read, records.passed, records.filtered, records.rejected, records.duplicate].map(grouped);
    let mut text = format!(
        "{name}, in {:.1} s\n  files    {committed} committed, {duplicate_files} duplicate, {failed} failed\n  \
         records  {read} read = {passed} passed + {filtered} filtered + {rejected} rejected + {duplicate} duplicate",
        took.as_secs_f64(),
    );
    let width = sinks.values().map(|rows| grouped(*rows).len()).max().unwrap_or(0);
    for (position, (sink, rows)) in sinks.iter().enumerate() {
        let heading = if position == 0 { "rows" } else { "" };
        text += &format!("\n  {heading:9}{:>width$}  {}", grouped(*rows), output.join(sink).display());
    }
    text
}
