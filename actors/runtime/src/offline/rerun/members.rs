//! Finds the members of zip and tar archives again, for a rerun.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Digest, Input, LedgerEntry};
use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::identity::Start;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::files::{DirectorySource, archive};
use millrace_formats::archive::{ArchiveError, Member, Unpacker};

use crate::plan::AppPlan;

/// The members of an archive, each with the hash of its bytes. A damaged archive has none.
pub(super) fn unpack(path: &Path, scratch: &Path) -> Result<Vec<(Digest, Member)>, Fault> {
    let file = File::open(path).doing("read", path)?;
    let members = match Unpacker::new(scratch).unpack(&file, &path.to_string_lossy()) {
        Err(ArchiveError::Io(error)) => return Err(error).doing("unpack", path),
        unpacked => unpacked.unwrap_or_default(),
    };
    let hashed = |member: Member| {
        let digest = File::open(&member.file).and_then(|file| Start::of(&file, member.size).digest());
        Ok((digest.doing("read", &member.file)?, member))
    };
    members.into_iter().map(hashed).collect()
}

/// Takes members out of the archives that the ledger names.
pub(super) struct MemberFinder<'a> {
    app: &'a AppPlan,
    /// The archives' own units by their names, oldest first.
    archives: HashMap<&'a [u8], Vec<(&'a LedgerEntry, &'a Input)>>,
    /// Files that the user has named.
    named: &'a [PathBuf],
    /// The members of the archive that was unpacked last. The next member is most likely among them.
    unpacked: HashMap<Digest, Member>,
}

impl<'a> MemberFinder<'a> {
    /// `archives` has the oldest unit first.
    pub(super) fn new(app: &'a AppPlan, archives: impl Iterator<Item = &'a LedgerEntry>, named: &'a [PathBuf]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (entry, input) in archives.filter_map(|entry| Some((entry, entry.input.as_ref()?))) {
            by_name.entry(&input.name[..]).or_default().push((entry, input));
        }
        Self { app, archives: by_name, named, unpacked: HashMap::new() }
    }

    /// Puts the bytes that this unit has read at `target`. Returns false if no archive has them any more.
    pub(super) fn extract(
        &mut self,
        source: &DirectorySource,
        unit: u64,
        member: &Input,
        target: &Path,
    ) -> Result<bool, Fault> {
        let scratch = target.parent().unwrap_or(target);
        ensure_path(scratch)?;
        let digest = &member.identity.digest;
        let above = Path::new(OsStr::from_bytes(&member.name)).ancestors();
        // An archive that was mended and retried has several units.
        let namesakes = above.filter_map(|name| self.archives.get(name.as_os_str().as_bytes())).flatten();
        for (entry, input) in namesakes.filter(|(entry, input)| entry.unit > unit && member.is_member_of(input)) {
            if self.unpacked.contains_key(digest) {
                break;
            }
            let has_its_name =
                |path: &&PathBuf| path.file_name() == Path::new(OsStr::from_bytes(&input.name)).file_name();
            let named = self.named.iter().find(has_its_name).cloned();
            if let Some(path) = archive::find(self.app, source, entry, input)?.or(named) {
                self.unpacked = unpack(&path, scratch)?.into_iter().collect();
            }
        }
        let Some(found) = self.unpacked.get(digest) else { return Ok(false) };
        // A link would share its inode with another member of the same bytes, so it would look like a renamed file.
        let copy = tempfile::NamedTempFile::new_in(scratch).doing("create a file in", scratch)?;
        std::fs::copy(&found.file, &copy).doing("create", target)?;
        copy.persist(target).map_err(|refusal| refusal.error).doing("create", target)?;
        Ok(true)
    }
}
