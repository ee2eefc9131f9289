//! Finds each file that a source has read since a backup, by its hash, so that a restore can have it read again.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use millrace_formats::archive::enclosing_archives;

use super::options::Handling;
use super::{DirectorySource, archive, layout, listing, returned};
use crate::api::{AppView, Rewind};
use crate::disk::identity::{identify, if_present};
use crate::disk::relocation::Relocation;
use crate::fault::{Doing, Fault};
use crate::logbook::LoggedInput;
use crate::paths;

/// A refusal names at most so many files.
const MAX_NAMED_FILES: usize = 10;

/// The units since the backup, without the members of zip and tar files.
#[derive(Default)]
struct Wanted<'a> {
    /// The files whose records were counted.
    needed: Vec<&'a LoggedInput>,
    /// The files that have failed, or were empty. Nothing is lost if they are gone.
    others: Vec<&'a LoggedInput>,
    /// A member of each zip or tar file that was not read to its end.
    unfinished: Vec<&'a LoggedInput>,
}

impl<'a> Wanted<'a> {
    fn of(later: &[&'a LoggedInput]) -> Self {
        let mut wanted = Self::default();
        for &input in later {
            if input.is_member {
                let is_listed = |other: &&LoggedInput| outer_file(other) == outer_file(input);
                if input.has_records && !wanted.unfinished.iter().any(is_listed) {
                    wanted.unfinished.push(input);
                }
                continue;
            }
            let is_its = |member: &mut &LoggedInput| {
                member.directory == input.directory && member.name().starts_with(input.name())
            };
            let has_members = wanted.unfinished.extract_if(.., is_its).count() > 0;
            if input.has_records || has_members {
                wanted.needed.push(input);
            } else if !input.is_duplicate {
                wanted.others.push(input);
            }
        }
        wanted
    }
}

fn outer_file(member: &LoggedInput) -> (&str, &Path) {
    (&member.directory, enclosing_archives(member.name()).last().unwrap_or(member.name()))
}

fn refusal(missing: &[&LoggedInput], place: &str) -> Rewind {
    let describe = |input: &&LoggedInput| format!("{:?} of unit {}", input.name(), input.unit);
    let named = Vec::from_iter(missing.iter().take(MAX_NAMED_FILES).map(describe)).join(", ");
    let more = missing.len().saturating_sub(MAX_NAMED_FILES);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    Rewind::Missing(format!("{place} no longer has {named}{more}"))
}

/// Finds the files of a source that moves them, each only once.
struct Search<'a> {
    source: &'a DirectorySource,
    app: &'a dyn AppView,
    found: HashSet<PathBuf>,
    files: Vec<Relocation>,
}

impl Search<'_> {
    /// Returns whether the file is there.
    fn take(&mut self, input: &LoggedInput) -> Result<bool, Fault> {
        let Self { source, app, .. } = *self;
        let directory = app.directory().join(&input.directory);
        let folder = returned::folder(app, &directory, &source.name, input.digest());
        let to = returned::path(&folder, input.position, input.name());
        let archive = layout::archive(&source.options, &directory);
        let day = archive.join(layout::day(input.committed_at, app.zone()));
        let moved = [day, archive, directory.join(layout::FAILED), directory.clone()];
        let moved = moved.iter().flat_map(|place| archive::paths_of(place, input.unit, input.name()));
        // An earlier restore may have returned it.
        let places =
            Vec::from_iter([to.clone()].into_iter().chain(returned::places(&folder, input.name())).chain(moved));
        // A crash may have left it under a temporary name, on its way to the archive.
        let owner = layout::input_owner(app);
        let on_its_way = places.iter().filter_map(|place| place.parent()).flat_map(|folder| {
            let [_, whole] = paths::arriving(folder, &owner, input.unit);
            [paths::leaving(folder, &owner, input.unit), whole]
        });
        for from in places.iter().cloned().chain(on_its_way) {
            let has_its_size = from.metadata().is_ok_and(|found| found.is_file() && found.len() == input.size);
            if has_its_size
                && !self.found.contains(&from)
                && identify(&from).doing("read", &from)?.is_some_and(|found| found.digest == input.digest())
            {
                self.add(from, to, &directory.join(input.name()));
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Such a zip or tar file is still in its input directory, or waits where an earlier restore has put it.
    fn take_unfinished(&mut self, member: &LoggedInput) -> Result<bool, Fault> {
        let directory = self.app.directory().join(&member.directory);
        let (_, name) = outer_file(member);
        let from = directory.join(name);
        let Some(found) = identify(&from).doing("read", &from)? else {
            return Ok(returned::list(self.app, self.source, 0)?.iter().any(|(_, file)| file.name == name));
        };
        let folder = returned::folder(self.app, &directory, &self.source.name, found.digest);
        self.add(from.clone(), returned::path(&folder, member.position, name), &from);
        Ok(true)
    }

    fn add(&mut self, from: PathBuf, to: PathBuf, delivered: &Path) {
        let marker = self.source.options.marker.as_ref().filter(|_| from == delivered).map(|marker| marker.of(&from));
        self.found.insert(from.clone());
        self.files.push(Relocation { from, to, marker });
    }
}

fn of_moved_files(source: &DirectorySource, app: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
    let wanted = Wanted::of(later);
    let longer = HashMap::<u64, u64>::from_iter(later.iter().filter_map(|it| Some((it.continues?, it.position))));
    let mut search = Search { source, app, found: HashSet::new(), files: Vec::new() };
    let mut missing = Vec::new();
    let mut is_in_order = true;
    for input in wanted.needed {
        match (search.take(input)?, longer.get(&input.unit)) {
            (true, _) => {}
            // The file has grown, so these records now come together with the later ones.
            (false, Some(position)) => is_in_order &= *position == input.position + 1,
            (false, None) => missing.push(input),
        }
    }
    for member in wanted.unfinished {
        if !search.take_unfinished(member)? {
            missing.push(member);
        }
    }
    for input in wanted.others {
        search.take(input)?;
    }
    let files = search.files;
    Ok(if missing.is_empty() { Rewind::Possible { files, is_in_order } } else { refusal(&missing, "its archive") })
}

/// Whether the file has the bytes that the unit has read, at their offset.
fn has_bytes(path: &Path, input: &LoggedInput) -> Result<bool, Fault> {
    let compare = || {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(input.offset.unwrap_or(0)))?;
        Ok(blake3::Hasher::new().update_reader(file.take(input.size))?.finalize() == input.digest())
    };
    Ok(if_present(compare()).doing("read", path)?.unwrap_or(false))
}

fn of_files_in_place(source: &DirectorySource, app: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
    let wanted = Wanted::of(later);
    let mut listed = Vec::new();
    listing::list(app, source, app.output(), |file| {
        listed.push(file.directory.path.join(file.name));
        Ok(())
    })?;
    let place_of = |directory: &str, name: &Path| app.directory().join(directory).join(name);
    let is_gone = |member: &&LoggedInput| !place_of(&member.directory, outer_file(member).1).exists();
    let mut missing = Vec::from_iter(wanted.unfinished.into_iter().filter(is_gone));
    let is_growing = source.options.handling == Handling::Growing;
    'inputs: for input in wanted.needed {
        // A growing file may have been rotated.
        for path in [&place_of(&input.directory, input.name())].into_iter().chain(listed.iter().filter(|_| is_growing))
        {
            if has_bytes(path, input)? {
                continue 'inputs;
            }
        }
        missing.push(input);
    }
    // Of several files, the source would read each to its end, in an order of its own.
    let possible = Rewind::Possible { files: Vec::new(), is_in_order: listed.len() <= 1 };
    Ok(if missing.is_empty() { possible } else { refusal(&missing, "its directory") })
}

pub(super) fn rewind(source: &DirectorySource, app: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
    let directories = &source.options.directories;
    let is_elsewhere = |input: &&&LoggedInput| {
        let is_below = input.name().components().all(|part| matches!(part, std::path::Component::Normal(_)));
        !is_below || directories.iter().all(|directory| directory.configured != input.directory)
    };
    match later.iter().find(is_elsewhere) {
        _ if later.is_empty() => Ok(Rewind::BY_ITSELF),
        Some(input) => Ok(Rewind::Impossible(format!(
            "unit {} has read {:?}, which was in none of the source's directories",
            input.unit,
            Path::new(&input.directory).join(input.name()),
        ))),
        None if source.options.handling == Handling::Move => of_moved_files(source, app, later),
        None => of_files_in_place(source, app, later),
    }
}
