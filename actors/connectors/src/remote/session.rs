//! What a protocol for file servers implements.
//!
//! The kind of an error says what has happened: `NotFound` for a missing file, a kind for which
//! [`is_unreachable`](crate::net::is_unreachable) is true for a lost connection, and any other for a refusal.

use std::fmt::Display;
use std::io::{self, Read, Write};

use bincode::{Decode, Encode};

pub(crate) const MAX_LISTED_FILES: usize = 2_000_000;

/// What tells one content of a file from another, without reading it.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(crate) struct Version {
    pub(crate) size: u64,
    /// In microseconds since the epoch, by the server's clock.
    pub(crate) modified: i64,
}

pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) kind: EntryKind,
}

pub(crate) enum EntryKind {
    File(Version),
    Directory,
    /// It is no input, but may be a marker.
    Other,
}

/// Whether a file of this name is wanted. A listing need not find out the version of any other.
pub(crate) type Filter<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// A server with the login for it. It is shown as a URL without a path and without secrets.
pub(crate) trait Server: Clone + Display + PartialEq + Send + Sync + 'static {
    /// The connector's name.
    const SCHEME: &str;
    type Session: Session;

    fn connect(&self) -> impl Future<Output = io::Result<Self::Session>> + Send;
}

/// Each method limits the time for which the server may be silent.
pub(crate) trait Session: Send {
    fn list(&mut self, directory: &str, is_wanted: Filter) -> impl Future<Output = io::Result<Vec<Entry>>> + Send;

    /// `None` if there is no such file.
    fn version(&mut self, path: &str) -> impl Future<Output = io::Result<Option<Version>>> + Send;

    fn is_directory(&mut self, path: &str) -> impl Future<Output = io::Result<bool>> + Send;

    /// `size` is the size that the file is known to have. Fewer or more bytes may come if it has changed.
    fn download(
        &mut self,
        path: &str,
        size: u64,
        out: &mut (dyn Write + Send),
    ) -> impl Future<Output = io::Result<()>> + Send;

    /// Replaces any file at that path, and makes the new one durable if the server can.
    fn upload(&mut self, path: &str, content: &mut (dyn Read + Send)) -> impl Future<Output = io::Result<()>> + Send;

    /// The caller has seen that `to` is free. It must not be replaced, if the protocol can prevent that.
    fn rename(&mut self, from: &str, to: &str) -> impl Future<Output = io::Result<()>> + Send;

    fn delete(&mut self, path: &str) -> impl Future<Output = io::Result<()>> + Send;

    fn create_directory(&mut self, path: &str) -> impl Future<Output = io::Result<()>> + Send;
}

pub(crate) fn too_many_files() -> io::Error {
    io::Error::other(format!("it has more than the limit of {MAX_LISTED_FILES} files; move old ones away"))
}

/// An absolute `path` stays as it is.
pub(super) fn join(directory: &str, path: &str) -> String {
    match directory {
        _ if path.starts_with('/') => path.to_owned(),
        _ if path.is_empty() => directory.to_owned(),
        "" | "." => path.to_owned(),
        _ => format!("{}/{path}", directory.trim_end_matches('/')),
    }
}

/// The folder and the name.
pub(super) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Says what was being done, and keeps the error's kind.
pub(super) fn doing(action: &str, path: &str) -> impl FnOnce(io::Error) -> io::Error + use<> {
    let attempt = format!("cannot {action} {path:?}");
    move |error| io::Error::new(error.kind(), format!("{attempt}: {}", crate::net::describe(&error)))
}

/// Creates the missing folders of a path that is relative to `directory`.
pub(super) async fn create_folders(session: &mut impl Session, directory: &str, folders: &str) -> io::Result<()> {
    let ends = folders.match_indices('/').map(|(end, _)| end).chain([folders.len()]).filter(|end| *end > 0);
    for path in Vec::from_iter(ends.map(|end| join(directory, &folders[..end]))) {
        // Another shard may create it at the same time.
        if !session.is_directory(&path).await?
            && let Err(error) = session.create_directory(&path).await
            && !session.is_directory(&path).await?
        {
            return Err(doing("create", &path)(error));
        }
    }
    Ok(())
}
