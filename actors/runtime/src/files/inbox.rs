//! Finds the files that are ready in a source's directory.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::identity::{Stat, if_present};
use crate::clock;
use crate::fault::{Doing, Fault};

/// Between scans that find nothing to do, rest this many times as long as one took.
pub(crate) const REST_PER_SCAN: u32 = 200;

/// A scan keeps only so many names, the first ones, so that a backlog takes no memory.
const MAX_SIGHTINGS: usize = 25_000;

/// Visits the regular files whose names are wanted.
pub(crate) fn list(
    directory: &Path,
    wants: impl Fn(&OsStr) -> bool,
    mut visit: impl FnMut(OsString, Stat),
) -> Result<(), Fault> {
    for entry in fs::read_dir(directory).doing("list", directory)? {
        let entry = entry.doing("list", directory)?;
        let name = entry.file_name();
        if !wants(&name) {
            continue;
        }
        let metadata = match entry.path().metadata() {
            // A link that leads in a circle is no more a file than one that leads nowhere.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => None,
            metadata => if_present(metadata).doing("look at", &entry.path())?,
        };
        if let Some(metadata) = metadata.filter(fs::Metadata::is_file) {
            visit(name, Stat::of(&metadata));
        }
    }
    Ok(())
}

/// Decides when a file has been unchanged for long enough.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) stat: Stat,
    ready_at: Instant,
}

impl Sighting {
    /// The time that the file had rested when it was first seen counts too.
    pub(crate) fn new(stat: Stat, earlier: Option<Self>, settle: Duration) -> Self {
        let rested = clock::since((stat.changed_at / 1000) as i64);
        match earlier {
            Some(earlier) if earlier.stat == stat => earlier,
            Some(_) => Self { stat, ready_at: Instant::now() + settle },
            None => Self { stat, ready_at: Instant::now() + settle.saturating_sub(rested) },
        }
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.ready_at.saturating_duration_since(Instant::now())
    }
}

#[derive(Default)]
pub(crate) struct Inbox {
    sightings: BTreeMap<OsString, Sighting>,
    /// The last name that the last scan kept, if it left others out.
    pub(crate) cut_after: Option<OsString>,
}

impl Inbox {
    pub(crate) fn scan(
        &mut self,
        directory: &Path,
        settle: Duration,
        wants: impl Fn(&OsStr) -> bool,
    ) -> Result<(), Fault> {
        let (mut sightings, mut is_cut) = (BTreeMap::new(), false);
        list(directory, wants, |name, stat| {
            let sighting = Sighting::new(stat, self.sightings.get(&name).copied(), settle);
            sightings.insert(name, sighting);
            if sightings.len() > MAX_SIGHTINGS {
                is_cut = sightings.pop_last().is_some();
            }
        })?;
        self.cut_after = sightings.keys().next_back().filter(|_| is_cut).cloned();
        self.sightings = sightings;
        Ok(())
    }

    /// The files of the last scan that are ready, in name order.
    pub(crate) fn take_ready(&mut self) -> Vec<(OsString, Stat)> {
        let now = Instant::now();
        let ready = self.sightings.extract_if(.., |_, sighting| sighting.ready_at <= now);
        ready.map(|(name, sighting)| (name, sighting.stat)).collect()
    }

    /// How long until all files of the last scan are ready, if none changes.
    pub(crate) fn time_left(&self) -> Duration {
        self.sightings.values().map(Sighting::time_left).max().unwrap_or_default()
    }

    pub(crate) fn unsettled(&self) -> impl Iterator<Item = &OsString> {
        self.sightings.keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_backlog_is_listed_in_parts_and_in_order() {
        let (directory, mut inbox) = (tempfile::tempdir().unwrap(), Inbox::default());
        let names: Vec<OsString> = (0..MAX_SIGHTINGS + 3).map(|number| format!("{number:06}").into()).collect();
        fs::write(directory.path().join(&names[0]), "").unwrap();
        names[1..]
            .iter()
            .for_each(|name| fs::hard_link(directory.path().join(&names[0]), directory.path().join(name)).unwrap());
        inbox.scan(directory.path(), Duration::ZERO, |_| true).unwrap();
        let (last, mut taken) = (inbox.cut_after.clone().unwrap(), inbox.take_ready());
        inbox.scan(directory.path(), Duration::ZERO, |name| name > last).unwrap();
        taken.extend(inbox.take_ready());
        assert!(inbox.cut_after.is_none() && taken.into_iter().map(|(name, _)| name).eq(names));
    }
}
