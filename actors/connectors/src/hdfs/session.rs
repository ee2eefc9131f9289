//! The requests of HDFS.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use futures_util::TryFutureExt;
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, HdfsError, WriteOptions};

use crate::disk::identity::if_present;
use crate::net::{io_within, outage};
use crate::remote::{Entry, EntryKind, Filter, MAX_LISTED_FILES, Session, Version, too_many_files};

const CHUNK_BYTES: usize = 1 << 20;
/// Java's classes for a cluster that is starting, failing over or short of data nodes.
const TRANSIENT_CLASSES: [&str; 5] =
    ["SafeModeException", "StandbyException", "RetriableException", "NotReplicatedYetException", "java.io.IOException"];
/// What `hdfs dfs -put` calls a file until it is complete.
const UNFINISHED: &str = "._COPYING_";

pub(super) struct HdfsSession {
    pub(super) client: Client,
    pub(super) timeout: Duration,
}

pub(super) fn failure(error: HdfsError) -> io::Error {
    // The name node's messages go on with a stack trace.
    let text = error.to_string().lines().next().unwrap_or_default().to_owned();
    match error {
        HdfsError::IOError(_) | HdfsError::DataTransferError(_) | HdfsError::LookupError(_) => outage(text),
        HdfsError::RPCError(class, _) if TRANSIENT_CLASSES.iter().any(|name| class.ends_with(name)) => outage(text),
        HdfsError::FileNotFound(_) => io::Error::new(ErrorKind::NotFound, "there is no such file or directory"),
        _ => io::Error::other(text),
    }
}

fn version_of(status: &FileStatus) -> Version {
    Version { size: status.length as u64, modified: status.modification_time.cast_signed().saturating_mul(1000) }
}

/// A new file may show only its full blocks until it is closed, and closing it is the first change of its time.
fn is_open(status: &FileStatus) -> bool {
    let has_only_full_blocks = (status.length as u64).is_multiple_of(status.blocksize.unwrap_or(0));
    status.length == 0 || has_only_full_blocks && status.modification_time == status.access_time
}

impl HdfsSession {
    /// The library's futures are too large for a thread's stack.
    fn timed<T>(&self, request: impl Future<Output = hdfs_native::Result<T>>) -> impl Future<Output = io::Result<T>> {
        io_within(self.timeout, Box::pin(request).map_err(failure))
    }

    async fn status(&self, path: &str) -> io::Result<Option<FileStatus>> {
        if_present(self.timed(self.client.get_file_info(path)).await)
    }
}

impl Session for HdfsSession {
    async fn list(&mut self, directory: &str, _: Filter<'_>) -> io::Result<Vec<Entry>> {
        let listing = self.client.list_status_iter(directory, false);
        let mut entries = Vec::new();
        while let Some(status) = self.timed(async { listing.next().await.transpose() }).await? {
            let name = status.path.rsplit('/').next().unwrap_or_default().to_owned();
            let kind = match status.isdir {
                // Hadoop's own jobs skip such names, as in `_temporary` and `_SUCCESS`.
                _ if name.starts_with('_') || name.ends_with(UNFINISHED) => EntryKind::Other,
                true => EntryKind::Directory,
                false if is_open(&status) => EntryKind::Other,
                false => EntryKind::File(version_of(&status)),
            };
            entries.push(Entry { name, kind });
            if entries.len() > MAX_LISTED_FILES {
                return Err(too_many_files());
            }
        }
        Ok(entries)
    }

    async fn version(&mut self, path: &str) -> io::Result<Option<Version>> {
        let Some(status) = self.status(path).await? else { return Ok(None) };
        // A listing may count a block that is still being written, and a reader does not. So the versions of an open
        // file differ, as if it had changed.
        let readable = self.timed(self.client.read(path)).await.map_or(status.length, |reader| reader.file_length());
        Ok(Some(Version { size: readable as u64, ..version_of(&status) }))
    }

    async fn is_directory(&mut self, path: &str) -> io::Result<bool> {
        Ok(self.status(path).await?.is_some_and(|status| status.isdir))
    }

    async fn download(&mut self, path: &str, _: u64, out: &mut (dyn Write + Send)) -> io::Result<()> {
        let mut reader = self.timed(self.client.read(path)).await?;
        while reader.remaining() > 0 {
            out.write_all(&self.timed(reader.read_bytes(CHUNK_BYTES)).await?)?;
        }
        Ok(())
    }

    async fn upload(&mut self, path: &str, content: &mut (dyn Read + Send)) -> io::Result<()> {
        let options = WriteOptions::default().overwrite(true).create_parent(false);
        let mut writer = self.timed(self.client.create(path, options)).await?;
        loop {
            let mut chunk = Vec::new();
            if content.take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
                break;
            }
            self.timed(writer.write_bytes(chunk.into())).await?;
        }
        self.timed(writer.hsync()).await?;
        self.timed(writer.close()).await
    }

    async fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.timed(self.client.rename(from, to, false)).await
    }

    async fn delete(&mut self, path: &str) -> io::Result<()> {
        self.timed(self.client.delete(path, false)).await.map(drop)
    }

    async fn create_directory(&mut self, path: &str) -> io::Result<()> {
        self.timed(self.client.mkdirs(path, 0o777, false)).await
    }
}
