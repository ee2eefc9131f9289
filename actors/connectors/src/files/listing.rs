//! Lists the files that belong to a source.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;

use super::growing::followed::wanted_before_rotation;
use super::options::Handling;
use super::source::directory_sources;
use super::{DirectorySource, layout};
use crate::api::{AppView, Directory};
use crate::disk::identity::{Stat, if_present};
use crate::fault::{Doing, Fault};

pub(super) const MAX_DEPTH: usize = 32;
/// NFS, three kinds of SMB, FUSE, Ceph, 9P and Lustre.
const REMOTE_FILE_SYSTEMS: [u32; 8] =
    [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x6573_5546, 0x00c3_6400, 0x0102_1997, 0x0bd0_0bd0];

pub(super) struct Listed<'a> {
    pub(super) directory: &'a Arc<Directory>,
    /// The path relative to `directory`.
    pub(super) name: &'a Path,
    pub(super) metadata: Metadata,
    /// Whether its times come from another machine's clock.
    pub(super) is_remote: bool,
}

impl Listed<'_> {
    pub(super) fn stat(&self) -> Stat {
        Stat::of(&self.metadata)
    }
}

#[derive(Default)]
pub(super) struct ListingSummary {
    /// Whether an input directory has the original of a file that was archived on another file system.
    pub(super) has_watched_originals: bool,
}

/// Visits the regular files that the source wants, and the rotated forms of its growing files. It never enters the
/// server's own directories, such as `state`.
pub(super) fn list(
    app: &dyn AppView,
    source: &DirectorySource,
    state: &Path,
    mut visit: impl FnMut(Listed) -> Result<(), Fault>,
) -> Result<ListingSummary, Fault> {
    let options = &source.options;
    let mut summary = ListingSummary::default();
    let excluded = if options.is_recursive { excluded_directories(app, state) } else { Vec::new() };
    for directory in options.directories.iter().filter(|_| app.reads(&source.name)) {
        let wants = source.owns(app, &directory.path);
        let mut pending = vec![(directory.path.clone(), 0)];
        let is_rotated = |name: &OsStr| {
            options.handling == Handling::Growing
                && wanted_before_rotation(source, name.as_ref()).is_some_and(|earlier| wants(earlier.as_os_str()))
                && !directory_sources(app)
                    .any(|other| other.options.wants(name) && other.options.watches(&directory.path))
        };
        while let Some((folder, depth)) = pending.pop() {
            let entries = if depth == 0 { fs::read_dir(&folder).map(Some) } else { if_present(fs::read_dir(&folder)) };
            let is_remote = is_remote(&folder);
            for entry in entries.doing("list", &folder)?.into_iter().flatten() {
                let Some(entry) = if_present(entry).doing("list", &folder)? else { continue };
                let name = entry.file_name();
                let path = entry.path();
                summary.has_watched_originals |= depth == 0 && layout::is_watched(&name);
                if options.is_recursive && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    if layout::is_left_alone(&name) || place(&path).is_some_and(|place| excluded.contains(&place)) {
                        continue;
                    } else if depth == MAX_DEPTH {
                        return Err(Fault::Retryable(format!(
                            "{} is nested past the limit of {MAX_DEPTH} levels",
                            path.display()
                        )));
                    }
                    pending.push((path, depth + 1));
                } else if let relative = path.strip_prefix(&directory.path).unwrap_or(&path)
                    && (wants(&name) || is_rotated(&name))
                    && app.takes(&source.name, relative)
                    && let Some(metadata) = regular_file(&path)?
                {
                    visit(Listed { directory, name: relative, metadata, is_remote })?;
                }
            }
        }
    }
    Ok(summary)
}

pub(super) fn is_remote(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|found| REMOTE_FILE_SYSTEMS.contains(&(found.f_type as u32)))
}

pub(super) fn regular_file(path: &Path) -> Result<Option<Metadata>, Fault> {
    match path.metadata() {
        // A loop of symbolic links is ignored, like a dangling link.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => Ok(None),
        metadata => Ok(if_present(metadata).doing("look at", path)?.filter(Metadata::is_file)),
    }
}

pub(super) fn place(directory: &Path) -> Option<(u64, u64)> {
    directory.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// The device and inode of each directory that has another use. They are not scanned, even inside an input directory.
pub(super) fn excluded_directories(app: &dyn AppView, state: &Path) -> Vec<(u64, u64)> {
    let all_options = directory_sources(app).map(|source| &source.options);
    let inputs = all_options.flat_map(|options| {
        options.directories.iter().map(|directory| directory.path.clone()).chain(options.archives())
    });
    let all = inputs.chain(app.tables().into_values()).chain([app.output().to_owned(), state.to_owned()]);
    all.filter_map(|directory| place(&directory)).collect()
}
