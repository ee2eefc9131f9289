//! Finds the files that a source has moved away since a backup, so that a restore can make them input again.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use millrace_checkpoint::{AppStore, Digest, Outcome};

use super::options::Handling;
use super::{DirectorySource, layout};
use crate::api::{AppView, Rewind};
use crate::disk::identity::identify;
use crate::disk::relocation::{CLOCK_SLACK, Relocation, changed_since};
use crate::fault::{Doing, Fault};
use crate::{clock, paths};

fn digest_of(path: &Path) -> Result<Option<Digest>, Fault> {
    Ok(identify(path).doing("read", path)?.map(|identity| identity.digest))
}

/// The hash of each file in the ledger, with whether the file has failed.
fn known_files(store: &AppStore) -> Result<HashSet<(Digest, bool)>, Fault> {
    let mut known = HashSet::new();
    store.ledger(u64::MAX, |entry| {
        let has_failed = matches!(entry.outcome, Outcome::Failed { .. });
        known.extend(entry.input.map(|input| (input.identity.digest, has_failed)));
        ControlFlow::Continue(())
    })?;
    Ok(known)
}

/// The path under which a file was delivered: without its day's folder, and without the prefix that it got if its name
/// was in use. `is_used` says whether a file of that path is in the archive, or has been put back.
fn delivered_as(moved: &Path, is_by_day: bool, is_used: impl Fn(&Path, &Path) -> bool) -> [PathBuf; 2] {
    let day = moved.iter().next().filter(|top| is_by_day && top.to_string_lossy().parse::<Date>().is_ok());
    let name = day.and_then(|day| moved.strip_prefix(day).ok()).unwrap_or(moved);
    let bare = moved.file_name().and_then(paths::prefixed_unit).map(|(_, bare)| bare);
    let bare = bare.filter(|bare| is_used(&moved.with_file_name(bare), &name.with_file_name(bare)));
    [bare.map_or(name.to_owned(), |bare| name.with_file_name(bare)), name.to_owned()]
}

pub(super) fn rewind(
    source: &DirectorySource,
    app: &dyn AppView,
    store: &AppStore,
    taken_at: i64,
) -> Result<Rewind, Fault> {
    let options = &source.options;
    if options.handling != Handling::Move {
        return Ok(Rewind::Files(Vec::new()));
    } else if options.archive.keep.is_some_and(|keep| clock::since(taken_at.saturating_mul(1_000_000)) > keep) {
        return Ok(Rewind::Impossible(
            "the backup is older than `archive.keep`, so some of that input is deleted".into(),
        ));
    }
    let known = known_files(store)?;
    let has_forgotten_files = store.oldest_unit()? > 1;
    let mut files = Vec::new();
    let mut searched = BTreeSet::new();
    let mut targets = BTreeSet::new();
    for directory in options.directories.iter().map(|directory| &directory.path) {
        let owns = source.owns(app, directory);
        // A failed archive may have members that have committed, so failed files are read again too.
        for (place, has_failed) in
            [(layout::archive(options, directory), false), (directory.join(layout::FAILED), true)]
        {
            if !searched.insert(place.clone()) {
                continue;
            }
            let mut moved_files = changed_since(&place, taken_at)?;
            // Of two files with one name, the earlier gets the name back.
            moved_files.sort_by_key(|(_, metadata)| (metadata.ctime(), metadata.ctime_nsec()));
            for (moved, metadata) in moved_files {
                let is_used = |moved: &Path, name: &Path| place.join(moved).exists() || directory.join(name).exists();
                let mut names = Vec::from(delivered_as(&moved, options.archive.is_by_day && !has_failed, is_used));
                names.retain(|name| owns(name.file_name().unwrap_or_default()));
                let from = place.join(&moved);
                let Some(digest) = (if names.is_empty() { None } else { digest_of(&from)? }) else { continue };
                if known.contains(&(digest, has_failed)) {
                    if has_forgotten_files && metadata.ctime() > taken_at + CLOCK_SLACK {
                        return Ok(Rewind::Impossible(format!(
                            "{} has been copied or changed, so its time does not tell when it was read",
                            from.display()
                        )));
                    }
                    continue;
                }
                let places = Vec::from_iter(names.iter().map(|name| directory.join(name)));
                if places.iter().any(|place| digest_of(place).is_ok_and(|found| found == Some(digest))) {
                    continue;
                }
                let Some(to) = places.into_iter().find(|to| !to.exists() && targets.insert(to.clone())) else {
                    let why = format!("{} has no free name in {}", from.display(), directory.display());
                    return Ok(Rewind::Impossible(why));
                };
                files.push(Relocation { marker: options.marker.as_ref().map(|marker| marker.of(&to)), from, to });
            }
        }
    }
    Ok(Rewind::Files(files))
}
