//! Which records a search is for.

use std::ops::RangeInclusive;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef};
use millrace_config::suggestion;
use millrace_connectors::fault::Fault;
use millrace_formats::value::excerpt;
use millrace_formats::{Field, Schema};
use millrace_lookup::Keys;

use super::loaded::LoadedBlock;
use crate::plan::AppPlan;
use crate::trail::file::TrailFile;
use crate::trail::index::{Bounds, FrameEntry, value_hashes};
use crate::values::{KeyError, parse_key};

pub(crate) struct TraceQuery {
    /// The name of each field that has an index, and the text of its value.
    values: Vec<(String, String)>,
    /// The name of the time's field, and the wanted times in microseconds since the epoch.
    times: Option<(String, RangeInclusive<i64>)>,
    pub(super) units: RangeInclusive<u64>,
    record: Option<u64>,
    pub(super) limit: usize,
    /// Whether it is only for the emitted rows that have no time.
    is_for_timeless_rows: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    #[error("the app `{0}` has no `trace` section, so it keeps no trail of its records; see docs/audit.md")]
    NotTraced(String),
    #[error("expected FIELD=VALUE, found `{0}`")]
    NoValue(String),
    #[error("`{name}` is not among the fields of the app's `trace`; {help}")]
    UnknownField { name: String, help: String },
    #[error("`{0}` is given twice")]
    Repeated(String),
    #[error("a search by time needs `time` in the app's `trace`")]
    NoTime,
    #[error("`record` needs `unit`")]
    NoUnit,
    #[error(transparent)]
    BadValue(#[from] KeyError),
}

/// A query, for the fields and types of one file.
pub(super) struct Criteria {
    /// The position of each field, the hash of its value, and the value as a key.
    values: Vec<(usize, u64, Keys)>,
    times: Option<(usize, RangeInclusive<i64>)>,
    record: Option<u64>,
}

/// A column of one row.
fn parse(app: &AppPlan, field: &Field, text: &str) -> Result<ArrayRef, KeyError> {
    parse_key(&Schema { fields: vec![field.clone()] }, &app.zone, &[text.to_owned()]).map(|mut row| row.remove(0))
}

impl TraceQuery {
    /// Each of the `conditions` is `FIELD=VALUE`. `times` are the record's own.
    pub(crate) fn new(
        app: &AppPlan,
        conditions: &[&str],
        mut times: RangeInclusive<i64>,
        units: RangeInclusive<u64>,
        record: Option<u64>,
        limit: usize,
    ) -> Result<Self, QueryError> {
        let trace = app.trace.as_ref().ok_or_else(|| QueryError::NotTraced(app.name.clone()))?;
        let time = trace.fields.fields.last().filter(|_| trace.has_time);
        let mut values = Vec::<(String, String)>::new();
        for condition in conditions {
            let (name, text) = condition.split_once('=').ok_or_else(|| QueryError::NoValue(excerpt(condition)))?;
            let unknown =
                || QueryError::UnknownField { name: excerpt(name), help: suggestion(name, trace.fields.names()) };
            let field = &trace.fields.fields[trace.fields.position(name).ok_or_else(unknown)?];
            let value = parse(app, field, text)?;
            if values.iter().any(|(earlier, _)| earlier == name) {
                return Err(QueryError::Repeated(name.to_owned()));
            } else if Some(field) != time {
                values.push((name.to_owned(), text.to_owned()));
            } else if value.is_null(0) {
                return Err(QueryError::NoValue((*condition).to_owned()));
            } else {
                let exact = value.as_primitive::<TimestampMicrosecondType>().value(0);
                times = exact.max(*times.start())..=exact.min(*times.end());
            }
        }
        if record.is_some() && units.start() != units.end() {
            return Err(QueryError::NoUnit);
        }
        let times = match times == (i64::MIN..=i64::MAX) {
            true => None,
            false => Some((time.ok_or(QueryError::NoTime)?.name.clone(), times)),
        };
        Ok(Self { values, times, units, record, limit, is_for_timeless_rows: false })
    }

    /// A row that a step has emitted may lack the time, and a search by fields and time must not hide it.
    pub(super) fn for_timeless_rows(&self) -> Option<Self> {
        let is_needed = self.times.is_some() && !self.values.is_empty();
        is_needed.then(|| Self {
            values: self.values.clone(),
            times: None,
            units: self.units.clone(),
            is_for_timeless_rows: true,
            ..*self
        })
    }

    pub(super) fn may_be_in(&self, loaded: &LoadedBlock) -> bool {
        !self.is_for_timeless_rows || loaded.block.emitted_by.is_some()
    }

    pub(super) fn of_unit(unit: u64) -> Self {
        Self {
            values: Vec::new(),
            times: None,
            units: unit..=unit,
            record: None,
            limit: usize::MAX,
            is_for_timeless_rows: false,
        }
    }

    /// The frames of a file that may have a wanted record, newest first.
    pub(super) fn candidates(&self, file: &TrailFile, criteria: &Criteria) -> Result<Vec<FrameEntry>, Fault> {
        let reader = file.reader()?;
        let mut by_hash = None::<Vec<usize>>;
        for (_, hash, _) in &criteria.values {
            let mut frames = file.frames_with(&reader, *hash)?;
            frames.retain(|frame| by_hash.as_ref().is_none_or(|so_far| so_far.binary_search(frame).is_ok()));
            if frames.is_empty() {
                return Ok(Vec::new());
            }
            by_hash = Some(frames);
        }
        let frames = file.frames(&reader)?;
        let positions = by_hash.unwrap_or_else(|| (0..frames.len()).collect());
        let is_wanted = |frame: &&FrameEntry| {
            self.units.contains(&frame.unit)
                && self.may_have_time(frame.times)
                && !(self.is_for_timeless_rows && frame.times.overlap(i64::MIN, i64::MAX))
                && self.record.is_none_or(|number| frame.may_have_number(number))
        };
        Ok(positions.into_iter().rev().filter_map(|at| frames.get(at)).filter(is_wanted).cloned().collect())
    }

    pub(super) fn may_have_time(&self, bounds: Bounds) -> bool {
        self.times.as_ref().is_none_or(|(_, times)| bounds.overlap(*times.start(), *times.end()))
    }

    /// `None` if the file was written without one of the fields.
    pub(super) fn criteria(&self, app: &AppPlan, file: &TrailFile) -> Option<Criteria> {
        let time = file.layout.traced.as_ref()?.time;
        let value = |(name, text): &(String, String)| {
            let position = file.traced.position(name).filter(|position| Some(*position) != time)?;
            let value = parse(app, &file.traced.fields[position], text).ok()?;
            Criteria::equal_to(position, name, &value)
        };
        let times = match &self.times {
            Some((name, times)) => Some((time.filter(|at| file.traced.fields[*at].name == *name)?, times.clone())),
            None => None,
        };
        Some(Criteria { values: self.values.iter().map(value).collect::<Option<_>>()?, times, record: self.record })
    }
}

impl Criteria {
    fn equal_to(position: usize, name: &str, value: &ArrayRef) -> Option<(usize, u64, Keys)> {
        Some((position, value_hashes(name, value, &[0]).pop()?, Keys::encode(std::slice::from_ref(value), 0..1)))
    }

    /// Finds the records that have the first of these values in each field. `None` if the file lacks one of the fields.
    pub(super) fn of_values(file: &TrailFile, values: &[(&Field, ArrayRef)]) -> Option<Self> {
        let mut criteria = Self { values: Vec::new(), times: None, record: None };
        let is_first = |at: &usize| values[..*at].iter().all(|(earlier, _)| earlier.name != values[*at].0.name);
        for (field, value) in (0..values.len()).filter(is_first).map(|at| &values[at]) {
            let position = file.traced.fields.iter().position(|known| known == *field)?;
            if file.layout.time() != Some(position) {
                criteria.values.push(Self::equal_to(position, &field.name, value)?);
            } else if value.is_valid(0) {
                let time = value.as_primitive::<TimestampMicrosecondType>().value(0);
                criteria.times = Some((position, time..=time));
            }
        }
        Some(criteria)
    }

    /// The positions of the block's records that meet all criteria, in order.
    pub(super) fn records_in(&self, loaded: &LoadedBlock) -> Result<Vec<u32>, Fault> {
        let block = &loaded.block;
        let mut records = match self.values.is_empty() && self.times.is_none() {
            true => Vec::from_iter(0..block.records),
            false => self.with_values(loaded)?,
        };
        if let Some(number) = self.record {
            let is_input = block.emitted_by.is_none() && block.reading_unit == block.unit;
            records.retain(|record| is_input && block.numbers.get(*record as usize) == Some(number));
        }
        Ok(records)
    }

    fn with_values(&self, loaded: &LoadedBlock) -> Result<Vec<u32>, Fault> {
        let mut found = Vec::new();
        for (at, values) in loaded.block.values.iter().enumerate() {
            let columns = loaded.values(at)?;
            let column = |field: usize| values.fields.iter().position(|known| *known == field).map(|at| &columns[at]);
            let records = values.table.records.to_vec();
            let mut rows = Vec::from_iter(0..records.len());
            if let Some((field, wanted)) = &self.times {
                let times = column(*field).map(|times| times.as_primitive::<TimestampMicrosecondType>());
                rows.retain(|row| times.is_some_and(|it| it.is_valid(*row) && wanted.contains(&it.value(*row))));
            }
            for (field, _, wanted) in &self.values {
                let keys = column(*field).map(|it| Keys::encode(std::slice::from_ref(it), rows.iter().copied()));
                let mut keys = keys.iter().flat_map(Keys::iter);
                rows.retain(|_| keys.next() == Some(wanted.get(0)));
            }
            found.extend(rows.into_iter().map(|row| records[row]));
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }
}
