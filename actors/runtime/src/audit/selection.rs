//! Which units or rejects a request is about. The API and the command line use the same parameters.

use std::ops::RangeInclusive;
use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use millrace_checkpoint::{Held, HeldRecord, LedgerEntry};
use millrace_config::{parse_duration, suggestion};
use millrace_connectors::clock;
use millrace_formats::archive::enclosing_names;
use millrace_formats::value::excerpt;
use wildmatch::WildMatch;

use crate::errors::RequestError;
use crate::ledger_row::{OUTCOMES, outcome_of};
use crate::plan::AppPlan;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

/// The names and values of a URL's query.
pub type Query = Vec<(String, String)>;

#[derive(Clone, Debug)]
pub(crate) struct Selection {
    file: Option<WildMatch>,
    source: Option<String>,
    /// In microseconds since the epoch.
    pub(super) since: i64,
    pub(super) until: i64,
    pub(super) units: RangeInclusive<u64>,
    outcome: Option<&'static str>,
    checksum: Option<String>,
    reason: Option<String>,
    pub(super) limit: usize,
}

/// A time with an offset, a date or time in the app's zone, or an age.
pub(crate) fn parse_time(text: &str, app: &AppPlan) -> Option<i64> {
    let local = || app.zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Some(clock::now() - i64::try_from(parse_duration(text)?.as_micros()).ok()?);
    text.parse::<Timestamp>().ok().or_else(local).map(|time| time.as_microsecond()).or_else(ago)
}

impl Selection {
    pub(crate) const OF_FILES: &[&str] = &["file", "source", "since", "until", "unit"];
    pub(crate) const OF_REJECTS: &[&str] = &["file", "source", "since", "until", "unit", "reason"];
    pub(super) const OF_LISTED_REJECTS: &[&str] =
        &["file", "source", "since", "until", "unit", "reason", "limit", "before"];
    pub(super) const OF_LEDGER: &[&str] =
        &["file", "source", "since", "until", "unit", "reason", "outcome", "checksum", "limit", "before"];

    pub(crate) fn all() -> Self {
        Self {
            file: None,
            source: None,
            since: i64::MIN,
            until: i64::MAX,
            units: 0..=u64::MAX,
            outcome: None,
            checksum: None,
            reason: None,
            limit: DEFAULT_LIMIT,
        }
    }

    /// Refuses an unknown or repeated parameter, because ignoring it would select more than the user meant.
    pub(crate) fn parse(query: &Query, known: &[&str], app: &AppPlan) -> Result<Self, RequestError> {
        let mut selection = Self::all();
        for (at, (name, value)) in query.iter().enumerate() {
            let wrong = |why: &str| RequestError::BadQuery(format!("`{}` {why}", excerpt(name)));
            if !known.contains(&name.as_str()) {
                return Err(wrong(&format!("does not apply here; {}", suggestion(name, known.iter().copied()))));
            } else if query[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(wrong("is given twice"));
            }
            selection.set(name, value, app)?;
        }
        Ok(selection)
    }

    fn set(&mut self, name: &str, value: &str, app: &AppPlan) -> Result<(), RequestError> {
        let must_be = |expected: &str| RequestError::BadQuery(format!("`{name}` must be {expected}"));
        let time = || {
            parse_time(value, app)
                .ok_or_else(|| must_be("a time such as 2026-03-01 or 2026-03-01T08:00:00Z, or an age such as 12h"))
        };
        let unit = || value.parse::<u64>().map_err(|_| must_be("the number of a unit"));
        let (first, last) = self.units.clone().into_inner();
        match name {
            "file" => self.file = Some(WildMatch::new(value)),
            "source" => self.source = Some(value.to_owned()),
            "since" => self.since = time()?,
            "until" => self.until = time()?,
            "unit" => self.units = unit()?..=last.min(unit()?),
            "before" => self.units = first..=last.min(unit()?.saturating_sub(1)),
            "outcome" => {
                let outcome = OUTCOMES.into_iter().find(|known| *known == value);
                self.outcome = Some(outcome.ok_or_else(|| must_be(&format!("one of {}", OUTCOMES.join(", "))))?);
            }
            "checksum" => self.checksum = Some(value.to_ascii_lowercase()),
            "reason" => self.reason = Some(value.to_owned()),
            _ => {
                let limit = value.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
                self.limit = limit.ok_or_else(|| must_be(&format!("from 1 to {MAX_LIMIT}")))?;
            }
        }
        Ok(())
    }

    pub(crate) fn with_outcome(self, outcome: &'static str) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    pub(super) fn for_any_reason(&self) -> Self {
        Self { reason: None, ..self.clone() }
    }

    /// A pattern may match the file's path, its name alone, or the name of the archive that it came in.
    fn has_file(&self, unit: u64, time: i64, file: Option<(&str, &[u8])>) -> bool {
        let path = file.map(|(_, path)| String::from_utf8_lossy(path));
        let matches = |pattern: &WildMatch| {
            path.as_ref().is_some_and(|path| {
                pattern.matches(path)
                    || path.rsplit_once('/').is_some_and(|(_, name)| pattern.matches(name))
                    || enclosing_names(Path::new(&**path)).any(|archive| pattern.matches(&archive))
            })
        };
        self.units.contains(&unit)
            && (self.since..self.until).contains(&time)
            && self.source.as_deref().is_none_or(|wanted| file.is_some_and(|(source, _)| source == wanted))
            && self.file.as_ref().is_none_or(matches)
    }

    pub(crate) fn has_entry(&self, entry: &LedgerEntry) -> bool {
        let checksum = || entry.input.as_ref().map(|input| blake3::Hash::from(input.identity.digest).to_hex());
        self.has_file(entry.unit, entry.committed_at, entry.file())
            && self.outcome.is_none_or(|outcome| outcome == outcome_of(entry))
            && self.reason.as_ref().is_none_or(|reason| entry.rejects.contains_key(reason))
            && self.checksum.as_ref().is_none_or(|start| checksum().is_some_and(|checksum| checksum.starts_with(start)))
    }

    pub(super) fn has_batch(&self, Held { origin, read_at, records, .. }: &Held) -> bool {
        self.has_file(origin.of_unit, *read_at, origin.file()) && records.iter().any(|record| self.has_record(record))
    }

    pub(crate) fn has_record(&self, record: &HeldRecord) -> bool {
        self.reason.as_ref().is_none_or(|reason| record.reasons.contains(reason))
    }
}
