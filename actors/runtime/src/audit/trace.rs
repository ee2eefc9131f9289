//! Reads a request to trace records.

use std::path::Path;

use millrace_checkpoint::AppStore;

use super::{Query, Selection};
use crate::errors::RequestError;
use crate::plan::AppPlan;

use crate::trail::{self, QueryError, TraceAnswer, TraceQuery};

const DEFAULT_LIMIT: usize = 20;

/// `where` may be repeated. `since` and `until` are about the record's own time.
pub(super) const PARAMETERS: &[&str] = &["where", "since", "until", "unit", "record", "limit"];

pub(super) fn answer(
    app: &AppPlan,
    store: &AppStore,
    state: &Path,
    query: &Query,
) -> Result<TraceAnswer, RequestError> {
    let values = |wanted| query.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let bad = |error: QueryError| RequestError::BadQuery(error.to_string());
    let others = Vec::from_iter(query.iter().filter(|(name, _)| name != "where" && name != "record").cloned());
    let Selection { since, until, units, limit, .. } = Selection::parse(&others, PARAMETERS, app)?;
    let record = match Vec::from_iter(values("record").map(str::parse))[..] {
        [] => None,
        [Ok(number)] => Some(number),
        _ => return Err(RequestError::BadQuery("`record` must be the number of one record".into())),
    };
    let times = since..=if until == i64::MAX { until } else { until.saturating_sub(1) };
    let limit = if values("limit").next().is_some() { limit } else { DEFAULT_LIMIT };
    let query = TraceQuery::new(app, &Vec::from_iter(values("where")), times, units, record, limit).map_err(bad)?;
    Ok(trail::search(app, store, state, &query)?)
}
