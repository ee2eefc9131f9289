//! Asks the kernel which files are open for writing.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The kernel gives the namespace that has all processes this inode number, on every machine.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
/// A descriptor's link in `/proc` has this permission if the file is open for writing.
const OWNER_WRITE: u32 = 0o200;

#[derive(Default)]
pub(super) struct Writers {
    /// For each file name: the processes that have such a file open, and their links in `/proc`. A link is followed
    /// only if its name is asked for, because any other may lead to a mount that hangs.
    open: HashMap<OsString, Vec<(u32, PathBuf)>>,
    /// The users who have a process that this process may not inspect.
    hidden_users: HashSet<u32>,
    /// False in a container.
    sees_all_processes: bool,
}

impl Writers {
    pub(super) fn find() -> Self {
        let namespace = fs::metadata("/proc/self/ns/pid");
        let sees_all_processes = namespace.is_ok_and(|namespace| namespace.ino() == INITIAL_PID_NAMESPACE);
        let mut writers = Self { sees_all_processes, ..Self::default() };
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let process = entry.file_name().to_str().and_then(|name| name.parse().ok());
            let Some(process) = process.filter(|process| *process != std::process::id()) else { continue };
            if writers.look_into(process, &entry.path()).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
            {
                writers.hidden_users.extend(entry.metadata().map(|found| found.uid()));
            }
        }
        writers
    }

    fn look_into(&mut self, process: u32, directory: &Path) -> io::Result<()> {
        for descriptor in fs::read_dir(directory.join("fd"))? {
            let link = descriptor?.path();
            let target = match fs::read_link(&link) {
                // It has just been closed.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                target => target?,
            };
            // Sockets and pipes have no path.
            if let Some(name) = target.file_name().filter(|_| target.is_absolute()) {
                self.open.entry(name.to_owned()).or_default().push((process, link));
            }
        }
        Ok(())
    }

    /// A process that has this file open for writing.
    pub(super) fn of(&self, file: &Path) -> Option<u32> {
        let place = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let writes = |link: &Path| link.symlink_metadata().is_ok_and(|found| found.mode() & OWNER_WRITE != 0);
        let real = if file.is_symlink() { file.canonicalize().ok()? } else { file.to_owned() };
        let links = self.open.get(real.file_name()?)?;
        let wanted = place(file)?;
        links.iter().find(|(_, link)| writes(link) && place(link) == Some(wanted)).map(|(process, _)| *process)
    }

    /// Whether [`Self::of`] would see a writer of this local file. It assumes that the writer runs as the file's owner.
    pub(super) fn would_show(&self, file: &Path) -> bool {
        // With `hidepid`, the processes of other users are not even listed.
        let own_user = rustix::process::geteuid();
        let is_visible = |user| (own_user.is_root() || own_user.as_raw() == user) && !self.hidden_users.contains(&user);
        // A file with several names may be open under another.
        self.sees_all_processes && file.metadata().is_ok_and(|found| is_visible(found.uid()) && found.nlink() == 1)
    }
}
