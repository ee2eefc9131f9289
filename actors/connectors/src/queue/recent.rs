//! Remembers the messages that a source has read lately, so that it recognises one that is sent again.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use millrace_checkpoint::{AppStore, Change, StoreError};

use crate::connector_state::{self, RECENT_MESSAGES};

/// Only time in which the source runs counts, because senders repeat their messages after an outage of any length.
const RETENTION: Duration = Duration::from_secs(3600);
const MAX_MESSAGES: usize = 2_000_000;

struct Unit {
    number: u64,
    read_at: Instant,
    hashes: Vec<u128>,
}

pub(crate) struct Recent {
    prefix: Vec<u8>,
    all: HashSet<u128>,
    units: VecDeque<Unit>,
    open: Vec<u128>,
}

impl Recent {
    /// `origin` names where the messages come from, so that the source can be renamed.
    pub(crate) fn load(store: &AppStore, origin: &str) -> Result<Self, StoreError> {
        let prefix = connector_state::key(RECENT_MESSAGES, &[origin.as_bytes(), b""]);
        let unit = |(number, hashes): (Vec<u8>, _)| {
            let number = number.try_into().map_err(|_| StoreError::damaged("recent messages have a wrong key"))?;
            Ok(Unit { number: u64::from_be_bytes(number), read_at: Instant::now(), hashes })
        };
        let units: VecDeque<Unit> = store.notes(&prefix)?.into_iter().map(unit).collect::<Result<_, StoreError>>()?;
        let all = units.iter().flat_map(|unit| unit.hashes.iter().copied()).collect();
        Ok(Self { prefix, all, units, open: Vec::new() })
    }

    /// Returns whether the message is new.
    pub(crate) fn insert(&mut self, hash: u128) -> bool {
        let is_new = self.all.insert(hash);
        self.open.extend(is_new.then_some(hash));
        is_new
    }

    /// Ends a unit, and returns what commits with it.
    pub(crate) fn close(&mut self) -> Vec<Change> {
        let key = |number: u64| [&self.prefix[..], &number.to_be_bytes()].concat();
        let number = self.units.back().map_or(0, |unit| unit.number + 1);
        let mut changes = vec![connector_state::put(key(number), &self.open)];
        while let Some(old) =
            self.units.pop_front_if(|old| old.read_at.elapsed() > RETENTION || self.all.len() > MAX_MESSAGES)
        {
            old.hashes.iter().for_each(|hash| _ = self.all.remove(hash));
            changes.push(Change::Delete { key: key(old.number) });
        }
        self.units.push_back(Unit { number, read_at: Instant::now(), hashes: std::mem::take(&mut self.open) });
        changes
    }
}
