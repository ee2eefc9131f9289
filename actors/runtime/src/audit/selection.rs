//! Which units or rejects a request is about. The API and the command line use the same parameters.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use millrace_checkpoint::{Held, HeldKey, HeldRecord, LedgerEntry, RejectId};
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

/// A reject's place in the list of held rejects. It stays valid when that reject or others are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RejectCursor {
    pub(super) batch: HeldKey,
    pub(super) position: u64,
}

impl RejectCursor {
    fn parse(text: &str) -> Option<Self> {
        let [unit, batch, position] = Vec::from_iter(text.split('.'))[..] else { return None };
        Some(Self { batch: (unit.parse().ok()?, batch.parse().ok()?), position: position.parse().ok()? })
    }
}

impl fmt::Display for RejectCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.batch.0, self.batch.1, self.position)
    }
}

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
    /// In lower case. The record or the detail of its rejection must have it.
    text: Option<String>,
    /// The last reject of the previous page.
    pub(super) after: Option<RejectCursor>,
    /// Empty if any id will do.
    ids: BTreeSet<RejectId>,
    pub(super) limit: usize,
}

/// A time with an offset, a date or time in the app's zone, or an age.
pub(crate) fn parse_time(text: &str, app: &AppPlan) -> Option<i64> {
    let local = || app.zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Some(clock::now() - i64::try_from(parse_duration(text)?.as_micros()).ok()?);
    text.parse::<Timestamp>().ok().or_else(local).map(|time| time.as_microsecond()).or_else(ago)
}

/// The first moment of a day in the app's time zone, and that of the next day.
fn day(text: &str, app: &AppPlan) -> Option<(i64, i64)> {
    let today = app.zone.to_datetime(Timestamp::from_microsecond(clock::now()).ok()?).date();
    let day = match text {
        "today" => today,
        "yesterday" => today.yesterday().ok()?,
        _ => Date::strptime("%Y-%m-%d", text).ok()?,
    };
    let start = |day: Date| app.zone.to_timestamp(day.into()).ok().map(|time| time.as_microsecond());
    start(day).zip(start(day.tomorrow().ok()?))
}

impl Selection {
    pub(crate) const OF_FILES: &[&str] = &["file", "source", "since", "until", "unit"];
    pub(crate) const OF_REJECTS: &[&str] = &["file", "source", "since", "until", "unit", "reason", "id", "text"];
    pub(super) const OF_LISTED_REJECTS: &[&str] =
        &["file", "source", "since", "until", "unit", "reason", "id", "text", "limit", "before", "after"];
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
            text: None,
            after: None,
            ids: BTreeSet::new(),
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
            } else if name == "day" && query.len() > 1 {
                return Err(wrong("does not go with `since` or `until`"));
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
            "day" => {
                (self.since, self.until) =
                    day(value, app).ok_or_else(|| must_be("a date such as 2026-03-01, today or yesterday"))?
            }
            "id" => {
                let ids = value.split(',').map(RejectId::parse).collect::<Option<_>>();
                self.select_ids(
                    ids.ok_or_else(|| must_be("ids as `millrace rejects` shows them, such as 17:5 or 17:5,17:8"))?,
                );
            }
            "unit" => self.units = first.max(unit()?)..=last.min(unit()?),
            "before" => self.units = first..=last.min(unit()?.saturating_sub(1)),
            "outcome" => {
                let outcome = OUTCOMES.into_iter().find(|known| *known == value);
                self.outcome = Some(outcome.ok_or_else(|| must_be(&format!("one of {}", OUTCOMES.join(", "))))?);
            }
            "checksum" => self.checksum = Some(value.to_ascii_lowercase()),
            "text" => self.text = Some(value.to_lowercase()),
            "after" => {
                self.after = Some(RejectCursor::parse(value).ok_or_else(|| must_be("the `next` of an earlier page"))?)
            }
            "reason" => self.reason = Some(value.to_owned()),
            _ => {
                let limit = value.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
                self.limit = limit.ok_or_else(|| must_be(&format!("from 1 to {MAX_LIMIT}")))?;
            }
        }
        Ok(())
    }

    fn select_ids(&mut self, ids: BTreeSet<RejectId>) {
        let (first, last) = self.units.clone().into_inner();
        let units = ids.first().zip(ids.last());
        self.units = units.map_or(0..=0, |(oldest, newest)| first.max(oldest.unit)..=last.min(newest.unit));
        self.ids = ids;
    }

    pub(crate) fn of_ids(ids: BTreeSet<RejectId>) -> Self {
        let mut selection = Self::all();
        selection.select_ids(ids);
        selection
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &RejectId> {
        self.ids.iter()
    }

    pub(crate) fn with_outcome(self, outcome: &'static str) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    /// A pattern may match the file's path, its name alone, or the name of the archive that it came in.
    pub(super) fn has_file(&self, unit: u64, time: i64, file: Option<(&str, &[u8])>) -> bool {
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

    pub(super) fn has_batch(&self, held: &Held) -> bool {
        self.has_file(held.origin.of_unit, held.read_at, held.origin.file())
            && held.records.iter().any(self.records_of(held))
    }

    /// Tells which records of this batch are selected.
    pub(crate) fn records_of<'a>(&'a self, held: &Held) -> impl Fn(&HeldRecord) -> bool + use<'a> {
        let id = |position| RejectId { unit: held.origin.of_unit, series: held.series(), position };
        let positions = BTreeSet::from_iter(self.ids.range(id(0)..=id(u64::MAX)).map(|id| id.position));
        move |record| {
            self.reason.as_ref().is_none_or(|reason| record.reasons.contains(reason))
                && (self.ids.is_empty() || positions.contains(&record.position()))
                && self.text.as_ref().is_none_or(|text| {
                    let has = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase().contains(text);
                    has(&record.raw) || has(record.detail.as_bytes())
                })
        }
    }
}
