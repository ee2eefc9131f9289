//! A piece of input that becomes one unit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Change, KnownBy, LedgerEntry};
use millrace_formats::{Compression, Framed};
use tokio::sync::mpsc;

use super::{ArchiveBooks, Slice};
use crate::disk::identity::{FileVersion, Stat, if_present};
use crate::fault::{Doing, Fault};

pub struct Split {
    pub file: InputFile,
    pub content: Content,
    pub ack: Ack,
    /// The chain that must read it, if the source chooses.
    pub chain: Option<usize>,
    /// Why the input cannot be read, if the source knows that already. The unit then fails with this cause.
    pub failure: Option<String>,
    /// The source's senders that have input waiting. Windows wait for them, even before their first record.
    pub waiting_senders: Vec<String>,
}

impl Split {
    pub fn new(file: InputFile, content: Content, ack: Ack) -> Self {
        Self { file, content, ack, chain: None, failure: None, waiting_senders: Vec::new() }
    }
}

/// What a chain is to read.
#[derive(Clone)]
pub enum Content {
    /// The file in [`InputFile::version`].
    File,
    Slice(Arc<Slice>),
    /// A whole file that belongs to the server, such as a download. A temporary file is deleted when this is dropped.
    InternalFile {
        path: Arc<dyn AsRef<Path> + Send + Sync>,
        compression: Compression,
        known_by: KnownBy,
    },
    /// A member of a zip or tar archive, in a temporary file.
    Member(Arc<dyn AsRef<Path> + Send + Sync>),
    /// An archive whose members have all been submitted. It has no records of its own.
    Archive(Arc<ArchiveBooks>),
    /// A file of records that another shard has sent. Only the engine makes these.
    Exchange(PathBuf),
    /// Records of a stream, which may still be coming.
    Stream {
        records_before: u64,
        parts: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<StreamItem>>>,
    },
}

/// If the channel closes before `End`, the unit has been abandoned.
pub enum StreamItem {
    Records(Arc<Framed>),
    End,
}

impl Content {
    pub fn is_stream(&self) -> bool {
        matches!(self, Self::Stream { .. })
    }

    /// The compression of a whole file.
    pub fn compression(&self, file: &InputFile) -> Compression {
        match self {
            Self::InternalFile { compression, .. } => *compression,
            _ => Compression::of_name(&file.name.to_string_lossy()),
        }
    }

    pub fn known_by(&self) -> KnownBy {
        match self {
            Self::File | Self::Member(_) => KnownBy::Content,
            Self::InternalFile { known_by, .. } => *known_by,
            Self::Slice(_) | Self::Archive(_) | Self::Exchange(_) | Self::Stream { .. } => KnownBy::Nothing,
        }
    }
}

type StateChanges = Box<dyn FnOnce(&LedgerEntry) -> Result<Vec<Change>, Fault> + Send>;

type OnCommit = Box<dyn FnOnce(&LedgerEntry) + Send>;

/// The callbacks through which a source takes part in the commit of its unit.
#[derive(Default)]
pub struct Ack {
    /// Returns the connector state that commits with the unit. If it has not been called, the unit has certainly not
    /// committed.
    pub state_changes: Option<StateChanges>,
    /// Called after the unit has committed. If it is dropped without a call, the outcome of the commit is unknown.
    pub on_commit: Option<OnCommit>,
}

impl Ack {
    pub fn with_state(state_changes: impl FnOnce(&LedgerEntry) -> Result<Vec<Change>, Fault> + Send + 'static) -> Self {
        Self { state_changes: Some(Box::new(state_changes)), on_commit: None }
    }

    pub fn on_commit(self, on_commit: impl FnOnce(&LedgerEntry) + Send + 'static) -> Self {
        Self { on_commit: Some(Box::new(on_commit)), ..self }
    }
}

/// A file to make a unit of.
#[derive(Clone, Debug)]
pub struct InputFile {
    /// The position of its source in the app.
    pub source: usize,
    pub directory: Arc<Directory>,
    /// The path under which the file was delivered, relative to `directory`.
    pub name: PathBuf,
    pub version: Arc<FileVersion>,
}

impl InputFile {
    /// Describes input that is not in a directory. The engine uses `name` and `stat` to recognise input that has
    /// crashed an actor before.
    pub fn synthetic(source: usize, place: String, name: PathBuf, stat: Stat) -> Self {
        let version = Arc::new(FileVersion { path: PathBuf::from(&place).join(&name), stat });
        Self { source, directory: Arc::new(Directory { configured: place, path: PathBuf::new() }), name, version }
    }

    /// The file that is at `path` now, if there is one.
    pub fn at(path: PathBuf, source: usize, directory: Directory, name: PathBuf) -> Result<Option<Self>, Fault> {
        let stat = if_present(path.metadata()).doing("look at", &path)?.as_ref().map(Stat::of);
        Ok(stat.map(|stat| Self {
            source,
            directory: Arc::new(directory),
            name,
            version: Arc::new(FileVersion { path, stat }),
        }))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Directory {
    /// The path as written in the app file. The ledger stores this form, so that an app can be moved together with its
    /// files.
    pub configured: String,
    pub path: PathBuf,
}
