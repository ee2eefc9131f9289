//! An aggregate's open windows, as of the last commit.

use arrow_array::ArrayRef;
use millrace_checkpoint::AppStore;
use millrace_config::suggestion;
use millrace_connectors::fault::Fault;
use millrace_formats::Schema;
use millrace_operators::Cursor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Server;
use crate::errors::RequestError;
use crate::plan::AppPlan;
use crate::values::{json_value, parse_key};

const DEFAULT_ROWS: usize = 1_000;
const MAX_ROWS: usize = 10_000;

#[derive(Default)]
pub struct AggregateQuery {
    /// One value for each field of `by`. If it is empty, all keys are returned.
    pub key: Vec<String>,
    /// Each is `FIELD=VALUE`, for a field of `by`.
    pub conditions: Vec<String>,
    pub after: Option<String>,
    pub limit: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AggregatePage {
    pub rows: Vec<Map<String, Value>>,
    pub next: Option<String>,
}

impl Server {
    /// Reads the database, so it may block.
    pub fn aggregates(&self, app: &str, step: &str, query: &AggregateQuery) -> Result<AggregatePage, RequestError> {
        self.find(app)?.running.with_store(|app, store| read(app, store, step, query))
    }
}

/// For each field of `by`, the value that the query asks for.
fn key_parts(app: &AppPlan, by: &Schema, query: &AggregateQuery) -> Result<Vec<Option<ArrayRef>>, RequestError> {
    let parse = |fields: &Schema, values: &[String]| {
        parse_key(fields, &app.zone, values).map_err(|error| RequestError::BadQuery(error.to_string()))
    };
    let mut parts = match query.key.is_empty() {
        true => vec![None; by.fields.len()],
        false => parse(by, &query.key)?.into_iter().map(Some).collect(),
    };
    for condition in &query.conditions {
        let found = condition.split_once('=').and_then(|(name, value)| Some((by.position(name)?, value)));
        let Some((at, value)) = found.filter(|(at, _)| parts[*at].is_none()) else {
            let fields = Vec::from_iter(by.names()).join(", ");
            return Err(RequestError::BadQuery(format!(
                "give `where` as FIELD=VALUE, without `key`, and at most once for each of: {fields}"
            )));
        };
        parts[at] = parse(&by.project(&[at]), &[value.to_owned()])?.pop();
    }
    Ok(parts)
}

fn read(app: &AppPlan, store: &AppStore, name: &str, query: &AggregateQuery) -> Result<AggregatePage, RequestError> {
    let aggregates = || app.graph.stateful_steps().iter().filter_map(|step| Some((step, step.aggregate_key()?)));
    let Some((step, by)) = aggregates().find(|(step, _)| step.name() == name) else {
        let help = suggestion(name, aggregates().map(|(step, _)| step.name()));
        return Err(RequestError::NotFound(format!(
            "the app has no aggregate `{name}` with windows that all keys share; {help}"
        )));
    };
    let parts = key_parts(app, &by, query)?;
    let bad_cursor = || RequestError::BadQuery("`after` must be the `next` of an earlier page".into());
    let after = query.after.as_deref().map(|text| Cursor::parse(text).ok_or_else(bad_cursor)).transpose()?;
    let limit = query.limit.as_ref().map_or(Some(DEFAULT_ROWS), |text| text.parse().ok());
    let limit = limit.filter(|limit| (1..=MAX_ROWS).contains(limit));
    let limit = limit.ok_or_else(|| RequestError::BadQuery(format!("`limit` must be from 1 to {MAX_ROWS}")))?;

    let page = step.open_rows(&store.snapshot(), &parts, after.as_ref(), limit);
    let page = page.map_err(Fault::from)?;
    let mut rows = Vec::new();
    for (captured, columns) in &page.batches {
        let fields = step.output_schema().fields.iter().zip(columns);
        for row in 0..columns[0].len() {
            let values = fields.clone().map(|(field, column)| (field.name.clone(), json_value(field.ty, column, row)));
            let captured = (!captured.is_empty()).then(|| ("@group".to_owned(), Value::from(&**captured)));
            rows.push(captured.into_iter().chain(values).collect());
        }
    }
    Ok(AggregatePage { rows, next: page.next.map(|cursor| cursor.to_string()) })
}
