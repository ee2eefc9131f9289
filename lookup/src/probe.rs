//! Looks up a batch of keys in a store. Every layer offers its matching rows, and the best row for each key wins.

use std::sync::atomic::Ordering::Relaxed;

use arrow_array::{Array, ArrayRef, TimestampMicrosecondArray, UInt32Array, new_null_array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer};
use arrow_select::{interleave::interleave, take::take};
use millrace_checkpoint::StoreError;
use roaring::RoaringTreemap;

use crate::cache::LayerKeys;
use crate::item::{Item, depth, items};
use crate::layer::Layer;
use crate::version::Residents;
use crate::{Keys, Matching, Repeats, StoreDefinition, Validity, Version, withdrawals};

/// A key with more bytes of rows is not cached, so that a batch cannot collect much in memory.
const MAX_CACHED_BYTES: usize = if cfg!(test) { 150 } else { 4 << 10 };

#[derive(Clone, Copy)]
pub struct Probes<'a> {
    /// Columns of the types of the store's key.
    pub key: &'a [ArrayRef],
    /// The time of each probe, if the store's rows have periods.
    pub times: Option<&'a TimestampMicrosecondArray>,
    pub wanted: &'a BooleanBuffer,
}

/// The answer to a batch of probes.
pub struct Found {
    pub hits: BooleanBuffer,
    /// The store's value columns, NULL where there is no hit.
    pub values: Vec<ArrayRef>,
}

/// Where a matching row's values are. `source` is a resident table, or the list of rows read from disk.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) source: u32,
    pub(crate) row: u32,
}

/// The highest rank wins: first the narrowest span, then the latest start, then the row that `repeats` prefers.
type Rank = (u32, i64, u64);

pub(crate) struct BestMatches<'a> {
    pub(crate) store: &'a StoreDefinition,
    removed: Option<&'a RoaringTreemap>,
    /// The time of each probe. Empty if rows are always valid.
    times: Vec<i64>,
    best: Vec<Option<(Rank, Place)>>,
}

impl BestMatches<'_> {
    #[inline]
    pub(crate) fn time(&self, probe: usize) -> Option<i64> {
        self.times.get(probe).copied()
    }

    #[inline]
    pub(crate) fn needs_ids(&self) -> bool {
        self.removed.is_some() || self.store.repeats != Repeats::Fail
    }

    /// How many bytes of the probe's key its best match covers, in a store of prefixes.
    pub(crate) fn prefix_bytes(&self, probe: usize) -> usize {
        self.best[probe].map_or(0, |((depth, ..), _)| depth as usize / 8)
    }

    /// Whether the row is valid at the probe's time, and has not been removed.
    #[inline]
    pub(crate) fn is_valid(&self, probe: usize, [from, to]: [i64; 2], id: u64) -> bool {
        self.time(probe).is_none_or(|time| (from..to).contains(&time))
            && self.removed.is_none_or(|removed| !removed.contains(id))
    }

    /// Returns whether the row is the best match so far.
    #[inline]
    pub(crate) fn offer(&mut self, probe: usize, depth: u32, [from, _]: [i64; 2], id: u64, place: Place) -> bool {
        let rank = (
            if matches!(self.store.matching, Matching::Prefix | Matching::Nested) { depth } else { 0 },
            if self.store.validity == Validity::From { from } else { 0 },
            if self.store.repeats == Repeats::First { !id } else { id },
        );
        let is_best = self.best[probe].is_none_or(|(best, _)| rank > best);
        if is_best {
            self.best[probe] = Some((rank, place));
        }
        is_best
    }

    /// Offers an item from disk. While it is the best match, its values are kept in `read[probe]`.
    fn offer_item(&mut self, probe: usize, item: &Item, source: u32, read: &mut [Vec<u8>]) {
        let place = Place { source, row: probe as u32 };
        if self.is_valid(probe, item.period, item.id)
            && self.offer(probe, depth(item.low, item.high), item.period, item.id, place)
        {
            item.values.clone_into(&mut read[probe]);
        }
    }

    /// Decodes the values of the winning rows from disk into columns, and points those matches at them.
    fn decode(&mut self, source: u32, read: &[Vec<u8>]) -> Result<Vec<ArrayRef>, StoreError> {
        let mut winners = Keys::default();
        for (_, place) in self.best.iter_mut().flatten().filter(|(_, place)| place.source == source) {
            winners.push(&read[place.row as usize]);
            place.row = winners.count() as u32 - 1;
        }
        decode_values(self.store, &winners)
    }
}

pub(crate) fn decode_values(store: &StoreDefinition, values: &Keys) -> Result<Vec<ArrayRef>, StoreError> {
    values.decode(&store.values).ok_or_else(|| StoreError::damaged("a segment's rows cannot be decoded"))
}

/// The rows that can match. As in SQL, NULL equals nothing.
fn without_nulls<'a>(columns: impl Iterator<Item = &'a dyn Array>, rows: &BooleanBuffer) -> Vec<usize> {
    columns.filter_map(Array::nulls).fold(rows.clone(), |rows, nulls| &rows & nulls.inner()).set_indices().collect()
}

impl Version {
    /// Looks up records' keys. The first call may wait while the store is read into memory.
    pub fn probe(&self, store: usize, probes: Probes) -> Result<Found, StoreError> {
        let residents = self.residents(store, None)?;
        let usage = self.usage(store);
        usage.cache.lock().resize(residents.cache_bytes);
        let found = self.search(store, probes, Some(residents))?;
        let hits = found.hits.count_set_bits();
        usage.hits.fetch_add(hits as u64, Relaxed);
        usage.misses.fetch_add((probes.wanted.count_set_bits() - hits) as u64, Relaxed);
        Ok(found)
    }

    /// Looks up keys for the admin API. It always reads from disk, and does not count in the metrics.
    pub fn peek(&self, store: usize, probes: Probes) -> Result<Found, StoreError> {
        self.search(store, probes, None)
    }

    fn search(&self, store: usize, probes: Probes, residents: Option<&Residents>) -> Result<Found, StoreError> {
        let columns = probes.key.iter().map(|column| &**column).chain(probes.times.map(|times| times as &dyn Array));
        let rows = without_nulls(columns, probes.wanted);
        let keys = Keys::encode(probes.key, rows.iter().copied());
        let search = |keys: &Keys, rows: &[usize]| self.search_keys(store, keys, rows, probes, residents);
        match &self.definition().stores[store] {
            definition if definition.has_withdrawals => withdrawals::search(definition.matching, keys, rows, search),
            _ => Ok(search(&keys, &rows)?.0),
        }
    }

    /// Finds the best row for each key. `rows` has the position of each key among the probes.
    fn search_keys(
        &self,
        store: usize,
        keys: &Keys,
        rows: &[usize],
        probes: Probes,
        residents: Option<&Residents>,
    ) -> Result<(Found, BestMatches<'_>), StoreError> {
        let mut matches = BestMatches {
            store: &self.definition().stores[store],
            removed: Some(&self.removed).filter(|removed| !removed.is_empty()),
            times: probes.times.map(|times| rows.iter().map(|row| times.value(*row)).collect()).unwrap_or_default(),
            best: vec![None; rows.len()],
        };
        let mut sources: Vec<&[ArrayRef]> = Vec::new();
        for resident in residents.into_iter().flat_map(|residents| &residents.tables).flatten() {
            resident.probe(keys, sources.len() as u32, &mut matches);
            sources.push(&resident.rows.values);
        }
        let source = sources.len() as u32;
        let is_all_resident = sources.len() == self.layers.len();
        let mut read = vec![Vec::new(); if is_all_resident { 0 } else { rows.len() }];
        for (at, layer) in self.layers.iter().enumerate() {
            let offer = |probe, item: &Item| matches.offer_item(probe, item, source, &mut read);
            match residents.map(|residents| &residents.tables[at]) {
                Some(Some(_)) => {}
                Some(None) => self.fetch_cached(store, layer, keys, offer)?,
                None => layer.store(store).overlapping(&Vec::from_iter(keys.iter().map(|key| [key; 2])), offer)?,
            }
        }
        let read = (!is_all_resident).then(|| matches.decode(source, &read)).transpose()?;
        sources.extend(read.as_deref());
        let places = rows.iter().copied().zip(&matches.best).filter_map(|(row, best)| Some((row, best.as_ref()?.1)));
        Ok((gather(matches.store, &sources, places, probes.wanted.len()), matches))
    }

    fn fetch_cached(
        &self,
        store: usize,
        layer: &Layer,
        keys: &Keys,
        mut offer: impl FnMut(usize, &Item),
    ) -> Result<(), StoreError> {
        let usage = self.usage(store);
        let cached = LayerKeys::new(layer.id, keys);
        let offer_all = |probe, block: &[u8]| items(block).for_each(|item| offer(probe, &item));
        let mut unknown = usage.cache.lock().get(&cached, offer_all);
        usage.disk_reads.fetch_add(unknown.len() as u64, Relaxed);
        let spans = Vec::from_iter(unknown.iter().map(|probe| [keys.get(*probe); 2]));
        let mut blocks = vec![Vec::new(); keys.count()];
        layer.store(store).overlapping(&spans, |at, item| {
            let probe = unknown[at];
            offer(probe, item);
            if blocks[probe].len() <= MAX_CACHED_BYTES {
                item.write(&mut blocks[probe]);
            }
        })?;
        unknown.retain(|probe| blocks[*probe].len() <= MAX_CACHED_BYTES);
        usage.cache.lock().put(&cached, &mut unknown, &blocks);
        Ok(())
    }
}

fn gather(
    store: &StoreDefinition,
    sources: &[&[ArrayRef]],
    places: impl Iterator<Item = (usize, Place)>,
    length: usize,
) -> Found {
    let mut hits = BooleanBufferBuilder::new(length);
    hits.append_n(length, false);
    let places = places.inspect(|(row, _)| hits.set_bit(*row, true));
    let values: Result<_, _> = if let [only] = sources {
        let mut rows = vec![0; length];
        places.for_each(|(row, place)| rows[row] = place.row);
        let rows = UInt32Array::new(rows.into(), Some(NullBuffer::new(hits.finish_cloned())));
        only.iter().map(|column| take(column, &rows, None)).collect()
    } else {
        let mut matches = vec![(sources.len(), 0); length];
        places.for_each(|(row, place)| matches[row] = (place.source as usize, place.row as usize));
        let column = |(at, ty): (usize, _)| {
            let null = new_null_array(ty, 1);
            interleave(&Vec::from_iter(sources.iter().map(|source| &*source[at]).chain([&*null])), &matches)
        };
        store.values.iter().enumerate().map(column).collect()
    };
    Found { hits: hits.finish(), values: values.expect("only rows that exist are offered") }
}
