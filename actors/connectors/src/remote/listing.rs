//! Finds the input files in a host's directory.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use super::session::{doing, join, split};
use super::source::Collection;
use super::{EntryKind, MAX_LISTED_FILES, Session, Version, too_many_files};
use crate::api::FileRules;
use crate::file_store::selection::{FileOrder, capture_rank};

const MAX_DEPTH: usize = 32;

pub(super) struct Listed {
    /// Relative to the host's directory.
    pub(super) path: String,
    pub(super) version: Version,
    pub(super) lacks_marker: bool,
}

impl Collection {
    fn wants(&self, rules: &FileRules, name: &str) -> bool {
        !name.starts_with('.')
            && rules.pattern.as_ref().is_none_or(|pattern| pattern.is_match(name))
            && !self.marker.as_ref().is_some_and(|marker| marker.matches(name))
            && !self.disposal.has_named(name)
    }

    /// The path of the file's marker.
    pub(super) fn marker_of(&self, path: &str) -> Option<String> {
        Some(self.marker.as_ref()?.of(Path::new(path)).to_string_lossy().into_owned())
    }

    /// Returns the files in the order in which they are to be read.
    pub(super) async fn list(
        &self,
        session: &mut impl Session,
        directory: &str,
        rules: &FileRules,
    ) -> io::Result<Vec<Listed>> {
        let is_wanted = |name: &str| self.wants(rules, name);
        let mut files = Vec::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            let path = join(directory, &folder);
            let entries = match session.list(&path, &is_wanted).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.is_empty() => continue,
                listed => listed.map_err(doing("list", &path))?,
            };
            let names = HashSet::<&str>::from_iter(entries.iter().map(|entry| &*entry.name));
            // A server must not lead us out of the directory.
            for entry in entries.iter().filter(|entry| !entry.name.is_empty() && !entry.name.contains(['/', '\0'])) {
                let inner = join(&folder, &entry.name);
                match entry.kind {
                    EntryKind::File(version) if is_wanted(&entry.name) => {
                        let lacks_marker = match self.marker_of(&entry.name) {
                            // Some servers do not list such names.
                            Some(hidden) if hidden.starts_with('.') => {
                                session.version(&join(&path, &hidden)).await?.is_none()
                            }
                            marker => marker.is_some_and(|marker| !names.contains(&*marker)),
                        };
                        files.push(Listed { path: inner, version, lacks_marker });
                    }
                    EntryKind::Directory if self.enters(directory, &inner) => folders.push(inner),
                    _ => {}
                }
            }
            if files.len() + folders.len() > MAX_LISTED_FILES {
                return Err(doing("list", directory)(too_many_files()));
            }
        }
        files.sort_by_cached_key(|file| {
            let rank = match &self.order {
                FileOrder::Name => (0, String::new()),
                FileOrder::Time => (file.version.modified.into(), String::new()),
                FileOrder::Capture(capture) => capture_rank(rules.pattern.as_ref(), capture, split(&file.path).1),
            };
            (rank, file.path.clone())
        });
        Ok(files)
    }

    fn enters(&self, directory: &str, folder: &str) -> bool {
        self.is_recursive
            && !split(folder).1.starts_with('.')
            && folder.split('/').count() <= MAX_DEPTH
            && self.disposal.folder().is_none_or(|target| join(directory, target) != join(directory, folder))
    }
}
