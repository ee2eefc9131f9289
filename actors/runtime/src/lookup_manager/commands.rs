//! Command files, as IBM Streams' TEDA has them: each line loads a segment, and a file's lines take effect together.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use millrace_checkpoint::{StoreError, durable};
use millrace_config::suggestion;
use millrace_formats::value::excerpt;

use super::catalog::Slot;
use super::keeper::{Keeper, refuse};
use super::sources::{SETTLE, read_file};
use super::{Load, LoadKind, LoadPart, LookupError, Pulse, Rows, SegmentChange};
use crate::app::same_path;
use crate::clock;
use crate::fault::{Doing, Fault};
use crate::files::identity::{Stat, if_present};
use crate::files::inbox::Sighting;
use crate::files::{ensure_directory, ensure_path, paths, rename_unless_taken, sync_directory};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
struct Command<'a> {
    line: usize,
    kind: LoadKind,
    /// Whether it reads a file also for a segment that has a query.
    wants_file: bool,
    /// Empty for all.
    segment: &'a str,
}

fn parse(text: &str) -> Result<Vec<Command<'_>>, String> {
    let (lines, mut commands) = ((1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)), Vec::new());
    for (line, text) in lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#')) {
        let (word, segment) = text.split_once(';').unwrap_or((text, ""));
        let word = word.trim().to_ascii_lowercase();
        let bare = word.strip_prefix("file_").or_else(|| word.strip_suffix("_file"));
        let Some(kind) = LoadKind::named(bare.unwrap_or(&word)) else {
            let help = "write `init`, `update` or `delete`, then `;` and a segment or nothing";
            return Err(format!("line {line}: `{}` is no command; {help}", excerpt(text)));
        };
        let wants_file = bare.is_some() || kind == LoadKind::Delete;
        commands.push(Command { line, kind, wants_file, segment: segment.trim_end_matches(';').trim() });
    }
    if commands.is_empty() { Err("it has no command".into()) } else { Ok(commands) }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    match File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)? as u64 {
        0..=MAX_FILE_BYTES => Ok(text),
        _ => Err(io::Error::other(format!("a command file may have {} MiB at most", MAX_FILE_BYTES >> 20))),
    }
}

/// The file that a command reads for a segment, unless it runs that segment's query.
fn data_file(command: &Command, slot: &Slot) -> Option<PathBuf> {
    let ending = if command.kind == LoadKind::Delete { "del.csv" } else { "csv" };
    let places = slot.plan.commands.as_ref().filter(|_| command.wants_file || slot.plan.postgres.is_none())?;
    Some(places.data.join(format!("{}.{ending}", slot.plan.name())))
}

fn segments_of<'a>(command: &Command, slots: &[&'a Slot]) -> Result<Vec<&'a Slot>, String> {
    // Not every segment has changes each time, but a full load must leave none out.
    let is_meant = |slot: &&Slot| match command.segment {
        "" => command.kind == LoadKind::Replace || data_file(command, slot).is_none_or(|file| file.exists()),
        named => slot.plan.name() == named,
    };
    match (Vec::from_iter(slots.iter().copied().filter(is_meant)), command.segment) {
        (meant, _) if !meant.is_empty() => Ok(meant),
        (_, "") => Err(format!("line {}: no segment has a file for it", command.line)),
        (_, named) => {
            let help = suggestion(named, slots.iter().map(|slot| slot.plan.name()));
            Err(format!("line {}: no segment `{}` takes commands from here; {help}", command.line, excerpt(named)))
        }
    }
}

/// One directory of command files.
pub(super) struct Commands {
    directory: PathBuf,
    /// Each file as last seen, and where it belongs once it has been run.
    seen: BTreeMap<PathBuf, (Sighting, Option<&'static str>)>,
    /// What was last logged, so that it is logged once.
    trouble: Option<String>,
}

impl Commands {
    pub(super) fn of(keeper: &Keeper) -> Result<Vec<Self>, Fault> {
        let mut all: Vec<Self> = Vec::new();
        for places in keeper.catalog.segments.iter().filter_map(|slot| slot.plan.commands.as_ref()) {
            if all.iter().all(|known| !same_path(&known.directory, &places.directory)) {
                ensure_path(&places.directory)?;
                all.push(Self { directory: places.directory.clone(), seen: BTreeMap::new(), trouble: None });
            }
        }
        Ok(all)
    }

    /// Runs the files that are there, in name order. `is_start` does not wait for them to settle.
    pub(super) fn look(&mut self, keeper: &Keeper, is_start: bool, pulse: Pulse) -> Result<(), StoreError> {
        let mut trouble = self
            .list(if is_start { Duration::ZERO } else { SETTLE })
            .err()
            .map(|error| format!("cannot list {}: {error}", self.directory.display()));
        for (path, (sighting, shelf)) in &mut self.seen {
            if !sighting.time_left().is_zero() {
                break;
            }
            *shelf = shelf.map_or_else(|| run(keeper, &self.directory, path, pulse), |done| Ok(Some(done)))?;
            let Some(shelf) = shelf else { break };
            trouble = trouble.or(put_away(path, &self.directory, shelf).err().map(|fault| fault.to_string()));
        }
        if let Some(trouble) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            tracing::warn!("command files: {trouble}");
        }
        self.trouble = trouble;
        Ok(())
    }

    fn list(&mut self, settle: Duration) -> io::Result<()> {
        let mut seen = BTreeMap::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            let is_command = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("cmd"))
                && !paths::is_left_alone(path.file_name().unwrap_or_default());
            let metadata = if is_command { if_present(path.metadata())? } else { None };
            let Some(stat) = metadata.filter(fs::Metadata::is_file).as_ref().map(Stat::of) else { continue };
            let earlier = self.seen.get(&path);
            let shelf = earlier.filter(|(sighting, _)| sighting.stat == stat).and_then(|(_, shelf)| *shelf);
            seen.insert(path, (Sighting::new(stat, earlier.map(|(sighting, _)| *sighting), settle), shelf));
        }
        self.seen = seen;
        Ok(())
    }
}

/// Returns where the file belongs now, or `None` if it was interrupted.
fn run(keeper: &Keeper, directory: &Path, path: &Path, pulse: Pulse) -> Result<Option<&'static str>, StoreError> {
    let listens =
        |slot: &&Slot| slot.plan.commands.as_ref().is_some_and(|places| same_path(&places.directory, directory));
    let (slots, name) =
        (Vec::from_iter(keeper.catalog.segments.iter().filter(listens)), path.file_name().unwrap_or_default());
    let (outcome, blamed) = match gather(keeper, &slots, path, pulse) {
        Ok(parts) => {
            let named = slots
                .iter()
                .copied()
                .filter(|slot| parts.iter().any(|part| part.segment == slot.plan.name()))
                .collect();
            (keeper.load(&Load { parts, ..Load::default() }, pulse).map(drop), named)
        }
        Err(LookupError::Interrupted) => return Ok(None),
        Err(error) => {
            slots.iter().for_each(|slot| refuse(slot, error.to_string()));
            (Err(error), slots)
        }
    };
    match outcome {
        Ok(()) => Ok(Some(paths::ARCHIVE)),
        Err(LookupError::Interrupted) => Ok(None),
        Err(LookupError::Storage(error)) => Err(error),
        Err(error) => {
            let problem = format!("the command file {name:?} has failed: {error}");
            tracing::error!("{problem}");
            blamed.iter().for_each(|slot| slot.content.lock().problem = Some(problem.clone()));
            Ok(Some(paths::FAILED))
        }
    }
}

fn gather(keeper: &Keeper, slots: &[&Slot], path: &Path, pulse: Pulse) -> Result<Vec<LoadPart>, LookupError> {
    let text = read_text(path).map_err(|error| LookupError::bad_file(error.to_string()))?;
    let (name, mut parts) = (path.file_name().unwrap_or_default().to_string_lossy(), Vec::new());
    for command in parse(&text).map_err(LookupError::bad_file)? {
        for slot in segments_of(&command, slots).map_err(LookupError::bad_file)? {
            let rows = match (data_file(&command, slot), &slot.plan.postgres) {
                (Some(file), _) => Rows { source: None, ..read_file(&file, &keeper.scratch)? },
                (None, query) => query.as_ref().expect("it has no file").start(&keeper.scratch).wait(pulse)?,
            };
            let origin = rows.origin.as_ref().map(|origin| format!("{origin} by {name}"));
            let change = SegmentChange::Rows(command.kind, Rows { origin, ..rows });
            parts.push(LoadPart { segment: slot.plan.name().to_owned(), if_version: Vec::new(), change });
        }
    }
    Ok(parts)
}

/// Scripts use one name again and again, so a name that is taken gets the time in front.
fn put_away(path: &Path, directory: &Path, shelf: &str) -> Result<(), Fault> {
    let (shelf, name) = (directory.join(shelf), path.file_name().unwrap_or_default());
    ensure_directory(&shelf)?;
    let rename = |to: &Path| durable("put_command_away", || rename_unless_taken(path, to));
    let moved = match rename(&shelf.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            rename(&shelf.join(paths::dated_name(clock::now(), name)))
        }
        moved => moved,
    };
    moved.doing("move", path)?;
    sync_directory(&shelf).and_then(|()| sync_directory(directory))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_as_scripts_write_them() {
        let commands = parse("\u{feff}init;\r\n\r\n# nightly\nUPDATE ; crm \nfile_init;crm;\ndelete").unwrap();
        let read = Vec::from_iter(commands.iter().map(|c| (c.line, c.kind.name(), c.wants_file, c.segment)));
        assert_eq!(
            read,
            [(1, "init", false, ""), (4, "update", false, "crm"), (5, "init", true, "crm"), (6, "delete", true, "")]
        );
        assert!(parse("init;\ninit,crm").unwrap_err().starts_with("line 2: `init,crm` is no command"));
        assert_eq!(parse("\n").unwrap_err(), "it has no command");
    }
}
