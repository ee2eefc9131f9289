//! The requests of SFTP. They use the library's raw session, because its listing takes quadratic time.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use russh::ChannelStream;
use russh::client::{Handle, Msg};
use russh_sftp::client::error::Error;
use russh_sftp::client::{Config, RawSftpSession};
use russh_sftp::extensions;
use russh_sftp::protocol::{FileAttributes, OpenFlags, StatusCode};

use super::login::Verifier;
use crate::net::outage;
use crate::remote::{Entry, EntryKind, Filter, MAX_LISTED_FILES, Session, Version, too_many_files};

/// Every server takes requests of this size.
const USUAL_CHUNK_BYTES: u64 = 32 << 10;
const MAX_CHUNK_BYTES: u64 = 255 << 10;
/// So many bytes are on their way at once, so that a long round trip does not limit the rate.
const BYTES_IN_FLIGHT: u64 = 2 << 20;

pub(super) struct SftpSession {
    raw: RawSftpSession,
    /// The connection ends when this is dropped.
    _connection: Handle<Verifier>,
    chunk_bytes: u64,
    can_sync: bool,
}

fn has_status(error: &Error, code: StatusCode) -> bool {
    matches!(error, Error::Status(status) if status.status_code == code)
}

fn failure(error: Error) -> io::Error {
    match error {
        Error::Status(status) => match status.status_code {
            StatusCode::NoSuchFile => io::Error::new(ErrorKind::NotFound, "there is no such file or directory"),
            StatusCode::PermissionDenied => ErrorKind::PermissionDenied.into(),
            StatusCode::NoConnection | StatusCode::ConnectionLost => outage(status.error_message),
            // Version 3 of the protocol has no code for these two causes.
            StatusCode::Failure if status.error_message == "Failure" => {
                io::Error::other("the server reports a failure; its disk may be full, or the name may be taken")
            }
            _ => io::Error::other(status.error_message),
        },
        Error::Timeout => io::Error::new(ErrorKind::TimedOut, "there was no answer within `timeout`"),
        Error::Limited(_) => io::Error::other(error),
        _ => outage("the connection was lost"),
    }
}

fn version_of(attributes: &FileAttributes) -> io::Result<Version> {
    let size = attributes.size.ok_or_else(|| io::Error::other("the server does not tell the size of a file"))?;
    Ok(Version { size, modified: i64::from(attributes.mtime.unwrap_or(0)) * 1_000_000 })
}

impl SftpSession {
    pub(super) async fn start(
        connection: Handle<Verifier>,
        channel: ChannelStream<Msg>,
        timeout: Duration,
    ) -> io::Result<Self> {
        let config = Config { request_timeout_secs: timeout.as_secs().max(1), ..Config::default() };
        let raw = RawSftpSession::new_with_config(channel, config);
        let offered = raw.init().await.map_err(failure)?.extensions;
        let mut chunk_bytes = USUAL_CHUNK_BYTES;
        if offered.contains_key(extensions::LIMITS) {
            let limits = raw.limits().await.map_err(failure)?;
            chunk_bytes =
                Some(limits.max_read_len.min(limits.max_write_len)).filter(|it| *it > 0).unwrap_or(chunk_bytes);
        }
        let can_sync = offered.contains_key(extensions::FSYNC);
        Ok(Self { raw, _connection: connection, chunk_bytes: chunk_bytes.min(MAX_CHUNK_BYTES), can_sync })
    }

    fn requests_in_flight(&self) -> usize {
        (BYTES_IN_FLIGHT / self.chunk_bytes).min(64) as usize
    }

    async fn attributes(&self, path: &str) -> io::Result<Option<FileAttributes>> {
        match self.raw.stat(path).await {
            Err(error) if has_status(&error, StatusCode::NoSuchFile) => Ok(None),
            found => Ok(Some(found.map_err(failure)?.attrs)),
        }
    }

    /// A server may answer with fewer bytes than were asked for, also before the end of the file.
    async fn read_chunk(&self, handle: &str, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        while let missing @ 1.. = length.saturating_sub(chunk.len() as u64) {
            match self.raw.read(handle, offset + chunk.len() as u64, missing as u32).await {
                Ok(read) if read.data.is_empty() => break,
                Ok(read) if chunk.is_empty() => chunk = read.data,
                Ok(read) => chunk.extend(read.data),
                Err(error) if has_status(&error, StatusCode::Eof) => break,
                Err(error) => return Err(failure(error)),
            }
        }
        Ok(chunk)
    }

    async fn read_all(&self, handle: &str, size: u64, out: &mut (dyn Write + Send)) -> io::Result<()> {
        let offsets = (0..size).step_by(self.chunk_bytes as usize);
        let reads = offsets.map(|offset| self.read_chunk(handle, offset, self.chunk_bytes.min(size - offset)));
        let mut chunks = stream::iter(reads).buffered(self.requests_in_flight());
        while let Some(chunk) = chunks.try_next().await? {
            if chunk.is_empty() {
                break;
            }
            out.write_all(&chunk)?;
        }
        Ok(())
    }

    async fn write_all(&self, handle: &str, content: &mut (dyn Read + Send)) -> io::Result<()> {
        let mut writes = stream::FuturesUnordered::new();
        for offset in (0..).step_by(self.chunk_bytes as usize) {
            let mut chunk = Vec::with_capacity(self.chunk_bytes as usize);
            if content.take(self.chunk_bytes).read_to_end(&mut chunk)? == 0 {
                break;
            }
            writes.push(self.raw.write(handle, offset, chunk));
            if writes.len() >= self.requests_in_flight() {
                writes.try_next().await.map_err(failure)?;
            }
        }
        while writes.try_next().await.map_err(failure)?.is_some() {}
        if self.can_sync { self.raw.fsync(handle).await.map(drop).map_err(failure) } else { Ok(()) }
    }

    async fn read_directory(&self, handle: &str, directory: &str, is_wanted: Filter<'_>) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while entries.len() <= MAX_LISTED_FILES {
            let files = match self.raw.readdir(handle).await {
                Err(error) if has_status(&error, StatusCode::Eof) => return Ok(entries),
                read => read.map_err(failure)?.files,
            };
            for file in files {
                let kind = match file.attrs.file_type() {
                    kind if kind.is_dir() => EntryKind::Directory,
                    _ if !is_wanted(&file.filename) => EntryKind::Other,
                    kind if kind.is_file() => EntryKind::File(version_of(&file.attrs)?),
                    // A link counts as the file that it leads to.
                    _ => match self.attributes(&format!("{directory}/{}", file.filename)).await? {
                        Some(target) if target.permissions.is_none() || target.file_type().is_file() => {
                            EntryKind::File(version_of(&target)?)
                        }
                        _ => EntryKind::Other,
                    },
                };
                entries.push(Entry { name: file.filename, kind });
            }
        }
        Err(too_many_files())
    }

    /// A write may fail only now. After a lost connection, a request would only wait for its timeout.
    async fn close<T>(&self, handle: String, result: io::Result<T>) -> io::Result<T> {
        if result.as_ref().is_err_and(|error| crate::net::is_unreachable(error)) {
            return result;
        }
        let closed = self.raw.close(handle).await.map_err(failure);
        result.and_then(|value| closed.map(|_| value))
    }
}

impl Session for SftpSession {
    async fn list(&mut self, directory: &str, is_wanted: Filter<'_>) -> io::Result<Vec<Entry>> {
        let handle = self.raw.opendir(directory).await.map_err(failure)?.handle;
        let entries = self.read_directory(&handle, directory, is_wanted).await;
        self.close(handle, entries).await
    }

    async fn version(&mut self, path: &str) -> io::Result<Option<Version>> {
        self.attributes(path).await?.as_ref().map(version_of).transpose()
    }

    async fn is_directory(&mut self, path: &str) -> io::Result<bool> {
        Ok(self.attributes(path).await?.is_some_and(|attributes| attributes.file_type().is_dir()))
    }

    async fn download(&mut self, path: &str, size: u64, out: &mut (dyn Write + Send)) -> io::Result<()> {
        let handle = self.raw.open(path, OpenFlags::READ, FileAttributes::empty()).await.map_err(failure)?.handle;
        let read = self.read_all(&handle, size, out).await;
        self.close(handle, read).await
    }

    async fn upload(&mut self, path: &str, content: &mut (dyn Read + Send)) -> io::Result<()> {
        let flags = OpenFlags::CREATE | OpenFlags::TRUNCATE | OpenFlags::WRITE;
        let handle = self.raw.open(path, flags, FileAttributes::empty()).await.map_err(failure)?.handle;
        let written = self.write_all(&handle, content).await;
        self.close(handle, written).await
    }

    async fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.raw.rename(from, to).await.map(drop).map_err(failure)
    }

    async fn delete(&mut self, path: &str) -> io::Result<()> {
        self.raw.remove(path).await.map(drop).map_err(failure)
    }

    async fn create_directory(&mut self, path: &str) -> io::Result<()> {
        self.raw.mkdir(path, FileAttributes::empty()).await.map(drop).map_err(failure)
    }
}
