//! A query that a `query` step asks for the keys of each batch, with its cache.
//!
//! The rows are matched with the keys here, as values of the key's types. So a database that ignores case gives the same
//! result as one that does not, and as a lookup.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lru::LruCache;
use millrace_config::{Kind, Node, Opt};
use millrace_formats::value::{Printer, parse_column};
use millrace_operators::{DatabaseKind, QueryAnswer, QueryKey, QueryShape, RemoteTable};
use parking_lot::Mutex;

use super::{Database, QUERY, read_sql};
use crate::fault::DynError;
use crate::net::{TIMEOUT, block_on, describe, within};

const MAX_CACHED_ROWS: usize = 100_000_000;

const CACHE_ROWS: Opt =
    Opt::new("cache_rows", Kind::Number, "How many rows are kept for later batches. 0 keeps none.").default("100000");
const CACHE_FOR: Opt = Opt::new("cache_for", Kind::Duration, "How long a row is kept.").default("1m");

pub(crate) struct KeyedQuery {
    pub(crate) sql: String,
    pub(crate) shape: QueryShape,
    pub(crate) timeout: Duration,
}

pub(crate) trait Asked: Database {
    type Session: Send + Sync;

    const KEYS_AT_ONCE: usize;

    fn open(&self, query: &KeyedQuery) -> impl Future<Output = Result<Self::Session, DynError>> + Send;

    /// The rows that have one of the keys. Each has the texts of its key, and then of its values.
    fn fetch(
        session: &Self::Session,
        query: &KeyedQuery,
        keys: &[QueryKey],
    ) -> impl Future<Output = Result<Vec<Vec<String>>, DynError>> + Send;

    /// Whether a key has a character that the column's character set does not have.
    fn lacks_character(error: &DynError) -> bool;
}

fn options<D: Database>() -> Vec<Opt> {
    [D::OPTIONS, &[QUERY, CACHE_ROWS, CACHE_FOR, TIMEOUT]].concat()
}

pub(crate) const fn kind<D: Asked>(name: &'static str, help: &'static str) -> DatabaseKind {
    DatabaseKind {
        option: Opt::new(name, Kind::Joined(options::<D>), help),
        read: |node, base, shape| Some(Arc::new(Table::<D>::read(node, base, shape)?)),
    }
}

/// The local time at an instant, as SQL writes it.
pub(crate) fn civil_text(instant: &str, zone: &TimeZone) -> String {
    let civil = |instant: Timestamp| zone.to_datetime(instant).strftime("%Y-%m-%d %H:%M:%S%.f").to_string();
    instant.parse().map_or_else(|_| instant.to_owned(), civil)
}

type Cache = LruCache<QueryKey, (Instant, Arc<[String]>)>;

struct Table<D: Asked> {
    database: D,
    query: KeyedQuery,
    /// It has no misses, so a row counts as soon as it has been added.
    cache: Option<Mutex<Cache>>,
    cache_for: Duration,
    /// At most one for each chain.
    idle: Mutex<Vec<D::Session>>,
}

impl<D: Asked> Table<D> {
    fn read(node: &Node, base: &Path, shape: QueryShape) -> Option<Self> {
        let options = node.fields(&options::<D>())?;
        let database = D::read(options, base);
        let sql = options.required(QUERY).and_then(read_sql);
        let rows = options.value(CACHE_ROWS, |rows| rows.count(0..=MAX_CACHED_ROWS));
        let cache_for = options.value(CACHE_FOR, Node::positive_duration);
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        Some(Self {
            database: database?,
            query: KeyedQuery { sql: sql?, shape, timeout: timeout? },
            cache: NonZeroUsize::new(rows?).map(|rows| Mutex::new(LruCache::sparse(rows))),
            cache_for: cache_for?,
            idle: Mutex::default(),
        })
    }

    async fn rows_in(&self, session: &D::Session, keys: &[QueryKey]) -> Result<Vec<Vec<String>>, DynError> {
        let mut rows = Vec::new();
        let mut batches = Vec::from_iter(keys.chunks((D::KEYS_AT_ONCE / self.query.shape.key.fields.len()).max(1)));
        while let Some(batch) = batches.pop() {
            match (within(self.query.timeout, D::fetch(session, &self.query, batch)).await, batch) {
                // No row can have this key.
                (Err(error), [key]) if D::lacks_character(&error) && !key.concat().is_ascii() => {}
                (Err(error), [_, _, ..]) if D::lacks_character(&error) => batches.extend(batch.chunks(batch.len() / 2)),
                (found, _) => rows.extend(found?),
            }
        }
        Ok(rows)
    }

    async fn rows(&self, keys: &[QueryKey]) -> Result<Vec<Vec<String>>, DynError> {
        let idle = self.idle.lock().pop();
        // The database may have closed it meanwhile, so its error does not count.
        if let Some(session) = idle
            && let Ok(rows) = self.rows_in(&session, keys).await
        {
            self.idle.lock().push(session);
            return Ok(rows);
        }
        let session = within(self.query.timeout, self.database.open(&self.query)).await?;
        self.rows_in(&session, keys).await.inspect(|_| self.idle.lock().push(session))
    }

    fn by_key(&self, rows: Vec<Vec<String>>) -> HashMap<QueryKey, QueryAnswer> {
        let QueryShape { key, zone, .. } = &self.query.shape;
        let mut keys = vec![QueryKey::new(); rows.len()];
        for (at, field) in key.fields.iter().enumerate() {
            let column = parse_column(field.ty, zone, rows.iter().map(|row| row[at].as_bytes()), &mut |_, _| {});
            let mut printer = Printer::new(field.ty, &column);
            keys.iter_mut().enumerate().for_each(|(row, key)| key.push(printer.text(row).unwrap_or_default()));
        }
        let mut answers = HashMap::new();
        for (key, mut row) in keys.into_iter().zip(rows) {
            let answer = QueryAnswer::Row(row.split_off(key.len()).into());
            let known = answers.entry(key).or_insert_with(|| answer.clone());
            if *known != answer {
                *known = QueryAnswer::Ambiguous;
            }
        }
        answers
    }

    fn cached(&self, keys: &[QueryKey]) -> Vec<Option<QueryAnswer>> {
        let mut cache = self.cache.as_ref().map(Mutex::lock);
        let fresh = |key| {
            let (fetched, row) = cache.as_mut()?.get::<QueryKey>(key)?;
            (fetched.elapsed() < self.cache_for).then(|| QueryAnswer::Row(row.clone()))
        };
        keys.iter().map(fresh).collect()
    }
}

impl<D: Asked> RemoteTable for Table<D> {
    fn place(&self) -> String {
        self.database.to_string()
    }

    fn ask(&self, keys: &[QueryKey]) -> Result<Vec<QueryAnswer>, String> {
        let cached = self.cached(keys);
        // Databases refuse a NUL in text, or end the text there.
        let is_wanted =
            |(key, known): &(&QueryKey, &Option<_>)| known.is_none() && !key.iter().any(|part| part.contains('\0'));
        let wanted = Vec::from_iter(keys.iter().zip(&cached).filter(is_wanted).map(|(key, _)| key.clone()));
        let began = Instant::now();
        let rows = if wanted.is_empty() { Ok(Vec::new()) } else { block_on(self.rows(&wanted)) };
        let mut fetched =
            self.by_key(rows.map_err(|error| format!("cannot query {}: {}", self.database, describe(&*error)))?);
        let mut cache = self.cache.as_ref().map(Mutex::lock);
        let mut take = |key: &QueryKey| {
            let answer = fetched.remove(key).unwrap_or(QueryAnswer::Missing);
            if let (QueryAnswer::Row(row), Some(cache)) = (&answer, &mut cache) {
                cache.put(key.clone(), (began, row.clone()));
            }
            answer
        };
        Ok(keys.iter().zip(cached).map(|(key, known)| known.unwrap_or_else(|| take(key))).collect())
    }

    fn probe(&self) -> Result<(), String> {
        let attempt = async {
            self.database.columns_of(&self.query.sql, self.query.timeout).await?;
            self.rows(&[]).await
        };
        block_on(attempt).map(drop).map_err(|error| describe(&*error))
    }
}
