//! Gets and scans.

use std::ops::ControlFlow;

use bincode::BorrowDecode;
use rocksdb::{ReadOptions, Snapshot};

use super::{Database, Family, StoreError, prefix_end};
use crate::codec;

impl Database {
    pub fn get<T: for<'a> BorrowDecode<'a, codec::Format>>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.get_encoded(None, Family::Default, key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    /// Reads sorted keys in one batched get. `visit` receives each key's position and its value.
    pub fn get_many(
        &self,
        keys: &[Vec<u8>],
        mut visit: impl FnMut(usize, Option<&[u8]>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let values = self.rocks.batched_multi_get_cf(self.handle(Family::Default), keys, true);
        let read = |(at, value): (usize, Result<Option<rocksdb::DBPinnableSlice>, _>)| {
            visit(at, value.map_err(|error| self.unreadable(error))?.as_deref())
        };
        values.into_iter().enumerate().try_for_each(read)
    }

    /// Finds the first key at or after `prefix + first` that starts with `prefix`. Returns it without the prefix.
    pub fn first_key(&self, prefix: &[u8], first: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut found = None;
        self.scan_from(None, Family::Default, prefix, first, |key, _| {
            found = Some(key.to_vec());
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    pub(crate) fn get_encoded(
        &self,
        as_of: Option<&Snapshot>,
        family: Family,
        key: &[u8],
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let mut options = ReadOptions::default();
        as_of.inspect(|snapshot| options.set_snapshot(snapshot));
        self.rocks.get_cf_opt(self.handle(family), key, &options).map_err(|error| self.unreadable(error))
    }

    /// Visits the keys that start with `prefix`, in order, each without the prefix.
    pub fn scan(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.scan_from(None, Family::Default, prefix, &[], |key, value| visit(key, value).map(ControlFlow::Continue))
    }

    /// Like `scan`, from the key `prefix + first` until `visit` breaks.
    pub fn scan_until(
        &self,
        prefix: &[u8],
        first: &[u8],
        visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, StoreError>,
    ) -> Result<(), StoreError> {
        self.scan_from(None, Family::Default, prefix, first, visit)
    }

    pub(crate) fn snapshot(&self) -> Snapshot<'_> {
        self.rocks.snapshot()
    }

    /// Like `scan_until`, in any family and as of any snapshot.
    pub(crate) fn scan_from(
        &self,
        as_of: Option<&Snapshot>,
        family: Family,
        prefix: &[u8],
        first: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, StoreError>,
    ) -> Result<(), StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(prefix_end(prefix));
        options.fill_cache(false);
        as_of.inspect(|snapshot| options.set_snapshot(snapshot));
        let mut cursor = self.rocks.raw_iterator_cf_opt(self.handle(family), options);
        cursor.seek([prefix, first].concat());
        while let Some((key, value)) = cursor.item() {
            if visit(&key[prefix.len()..], value)?.is_break() {
                break;
            }
            cursor.next();
        }
        cursor.status().map_err(|error| self.unreadable(error))
    }

    /// Visits the values of the keys from `prefix + last` down to `prefix + first`, until `visit` breaks.
    pub(crate) fn scan_back(
        &self,
        prefix: &[u8],
        first: &[u8],
        last: &[u8],
        mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>, StoreError>,
    ) -> Result<(), StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound([prefix, first].concat());
        let mut cursor = self.rocks.raw_iterator_opt(options);
        cursor.seek_for_prev([prefix, last].concat());
        while let Some(value) = cursor.value()
            && visit(value)?.is_continue()
        {
            cursor.prev();
        }
        cursor.status().map_err(|error| self.unreadable(error))
    }
}
