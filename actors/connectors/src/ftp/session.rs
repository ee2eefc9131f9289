//! The commands of FTP.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use millrace_formats::value::{civil_to_micros, excerpt};
use suppaftp::list::ListParser;
use suppaftp::tokio::{AsyncRustlsFtpStream, AsyncRustlsStream, TransferStream};
use suppaftp::{FtpError, FtpResult, Status};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::net::{io_within, outage};
use crate::remote::{Entry, EntryKind, Filter, MAX_LISTED_FILES, Session, Version, too_many_files};

const CHUNK_BYTES: usize = 256 << 10;
const MAX_LISTING_BYTES: u64 = 256 * MAX_LISTED_FILES as u64;
/// A listing shows times to the minute. So a file whose line has been the same for this long has not changed.
const SETTLED_AFTER: Duration = Duration::from_secs(120);

/// A file's line in the last listing.
struct Line {
    text: String,
    since: Instant,
    /// Set once the line has settled. It saves two commands for each file and listing.
    version: Option<Version>,
}

pub(super) struct FtpSession {
    stream: AsyncRustlsFtpStream,
    /// The directory of the login. Commands use absolute paths, because a listing changes the working directory.
    home: String,
    timeout: Duration,
    /// By directory and name.
    lines: HashMap<String, HashMap<String, Line>>,
}

pub(super) fn failure(error: FtpError) -> io::Error {
    match error {
        FtpError::ConnectionError(error) => error,
        FtpError::UnexpectedResponse(answer) => {
            let text = format!("it answers {}", String::from_utf8_lossy(&answer.body).trim());
            // These three say that the service or the data connection has failed.
            if matches!(answer.status.code(), 421 | 425 | 426) { outage(text) } else { io::Error::other(text) }
        }
        // The library passes on only the text of a TLS error.
        FtpError::SecureError(text) if text.contains("certificate") || text.contains("alert") => {
            io::Error::other(format!("TLS has failed: {text}"))
        }
        other => outage(other),
    }
}

async fn timed<T>(timeout: Duration, command: impl Future<Output = FtpResult<T>>) -> io::Result<T> {
    io_within(timeout, async { command.await.map_err(failure) }).await
}

/// `None` if the answer is that the file or directory is not available.
async fn if_available<T>(timeout: Duration, command: impl Future<Output = FtpResult<T>>) -> io::Result<Option<T>> {
    let answer = async {
        match command.await {
            Err(FtpError::UnexpectedResponse(answer)) if answer.status == Status::FileUnavailable => Ok(None),
            other => other.map(Some),
        }
    };
    timed(timeout, answer).await
}

impl FtpSession {
    pub(super) fn new(stream: AsyncRustlsFtpStream, home: String, timeout: Duration) -> Self {
        Self { stream, home, timeout, lines: HashMap::new() }
    }

    fn absolute(&self, path: &str) -> String {
        match path {
            "." => self.home.clone(),
            _ if path.starts_with('/') => path.to_owned(),
            _ => format!("{}/{path}", self.home.trim_end_matches('/')),
        }
    }

    /// Stops after more than `most` bytes, and then ends the transfer as failed.
    async fn receive(
        &self,
        mut transfer: TransferStream<AsyncRustlsStream>,
        most: u64,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut received = 0;
        loop {
            let count = match io_within(self.timeout, transfer.read(&mut chunk)).await {
                // Many servers close without a TLS alert. The answer on the control connection says if all has come.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
                read => read?,
            };
            received += count as u64;
            out.write_all(&chunk[..count])?;
            if count == 0 || received > most {
                let finished = timed(self.timeout, transfer.finish()).await;
                return if count == 0 { finished } else { Err(io::Error::other("it sends more bytes than it may")) };
            }
        }
    }
}

impl Session for FtpSession {
    async fn list(&mut self, directory: &str, is_wanted: Filter<'_>) -> io::Result<Vec<Entry>> {
        // A path after `LIST` would be taken for a pattern.
        if !self.is_directory(directory).await? {
            return Err(io::Error::new(ErrorKind::NotFound, "it does not exist, or the user may not enter it"));
        }
        let command = self.stream.custom_data_command("LIST", &[Status::AboutToSend, Status::AlreadyOpen]);
        let (_, transfer) = timed(self.timeout, command).await?;
        let mut listing = Vec::new();
        self.receive(transfer, MAX_LISTING_BYTES, &mut listing).await?;
        let listing = String::from_utf8_lossy(&listing);
        let mut earlier = self.lines.remove(directory).unwrap_or_default();
        let mut lines = HashMap::new();
        let mut entries = Vec::new();
        for text in listing.lines().filter(|line| !line.is_empty() && !line.starts_with("total ")) {
            let file = match ListParser::parse_posix(text).or_else(|_| ListParser::parse_dos(text)) {
                // A device, a pipe or a socket.
                Err(_)
                    if text.starts_with(['b', 'c', 'p', 's']) && text.get(1..2).is_some_and(|it| "r-".contains(it)) =>
                {
                    continue;
                }
                parsed => {
                    parsed.map_err(|_| io::Error::other(format!("its line {:?} is not understood", excerpt(text))))?
                }
            };
            let name = file.name().to_owned();
            let mut kind = if file.is_directory() { EntryKind::Directory } else { EntryKind::Other };
            if !file.is_directory() && is_wanted(&name) {
                let new = || Line { text: text.to_owned(), since: Instant::now(), version: None };
                let mut line = earlier.remove(&name).filter(|line| line.text == text).unwrap_or_else(new);
                let version = match line.version {
                    // The collector reports such a file, since no command can name it.
                    None if name.contains(char::REPLACEMENT_CHARACTER) => {
                        Some(Version { size: file.size() as u64, modified: 0 })
                    }
                    None => self.version(&format!("{directory}/{name}")).await?,
                    known => known,
                };
                line.version = version.filter(|_| file.is_file() && line.since.elapsed() > SETTLED_AFTER);
                kind = match version {
                    Some(version) => EntryKind::File(version),
                    // It has just gone, unless the server keeps listing it.
                    None if !file.is_file() || line.since.elapsed() < SETTLED_AFTER => EntryKind::Other,
                    None => return Err(io::Error::other(format!("it lists {name:?}, but refuses to tell its size"))),
                };
                lines.insert(name.clone(), line);
            }
            entries.push(Entry { name, kind });
            if entries.len() > MAX_LISTED_FILES {
                return Err(too_many_files());
            }
        }
        self.lines.insert(directory.to_owned(), lines);
        Ok(entries)
    }

    async fn version(&mut self, path: &str) -> io::Result<Option<Version>> {
        let path = self.absolute(path);
        let Some(size) = if_available(self.timeout, self.stream.size(&path)).await? else { return Ok(None) };
        let modified = if_available(self.timeout, self.stream.mdtm(&path)).await?;
        Ok(Some(Version { size: size as u64, modified: modified.map_or(0, civil_to_micros) }))
    }

    async fn is_directory(&mut self, path: &str) -> io::Result<bool> {
        let path = self.absolute(path);
        Ok(if_available(self.timeout, self.stream.cwd(path)).await?.is_some())
    }

    async fn download(&mut self, path: &str, size: u64, out: &mut (dyn Write + Send)) -> io::Result<()> {
        let path = self.absolute(path);
        let transfer = timed(self.timeout, self.stream.retr_as_stream(path)).await?;
        self.receive(transfer, size, out).await
    }

    async fn upload(&mut self, path: &str, content: &mut (dyn Read + Send)) -> io::Result<()> {
        let path = self.absolute(path);
        let mut transfer = timed(self.timeout, self.stream.put_with_stream(path)).await?;
        let mut chunk = vec![0; CHUNK_BYTES];
        while let count @ 1.. = content.read(&mut chunk)? {
            io_within(self.timeout, transfer.write_all(&chunk[..count])).await?;
        }
        timed(self.timeout, transfer.finish()).await
    }

    async fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let [from, to] = [from, to].map(|path| self.absolute(path));
        timed(self.timeout, self.stream.rename(from, to)).await
    }

    async fn delete(&mut self, path: &str) -> io::Result<()> {
        let path = self.absolute(path);
        timed(self.timeout, self.stream.rm(path)).await
    }

    async fn create_directory(&mut self, path: &str) -> io::Result<()> {
        let path = self.absolute(path);
        timed(self.timeout, self.stream.mkdir(path)).await
    }
}
