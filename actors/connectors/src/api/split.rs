//! A piece of input that becomes one unit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Change, KnownBy, LedgerEntry};
use millrace_formats::{Compression, Framed};
use tokio::sync::mpsc;

use super::Slice;
use crate::disk::identity::{FileVersion, Stat, if_present};
use crate::fault::{Doing, Fault};

pub struct Split {
    pub file: InputFile,
    pub content: Content,
    pub ack: Ack,
    /// The chain that must read it, if the source chooses.
    pub chain: Option<usize>,
    /// Why it cannot be read, if the source knows that already. Its unit then fails with this cause.
    pub failure: Option<String>,
}

impl Split {
    pub fn new(file: InputFile, content: Content, ack: Ack) -> Self {
        Self { file, content, ack, chain: None, failure: None }
    }
}

/// What a chain is to read.
#[derive(Clone)]
pub enum Content {
    /// The file that was sighted.
    File,
    Slice(Arc<Slice>),
    /// A whole file that only the server knows of. A temporary one goes when this is dropped.
    InternalFile {
        path: Arc<dyn AsRef<Path> + Send + Sync>,
        compression: Compression,
        known_by: KnownBy,
    },
    /// A file of records that another shard has sent. Only the engine makes these.
    Exchange(PathBuf),
    /// Records of a stream, which may still be coming.
    Stream {
        records_before: u64,
        parts: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<StreamItem>>>,
    },
}

/// Without its end, a flow has been given up.
pub enum StreamItem {
    Records(Arc<Framed>),
    End,
}

impl Content {
    pub fn is_stream(&self) -> bool {
        matches!(self, Self::Stream { .. })
    }

    /// Of a whole file.
    pub fn compression(&self, file: &InputFile) -> Compression {
        match self {
            Self::InternalFile { compression, .. } => *compression,
            _ => Compression::of_name(&file.name.to_string_lossy()),
        }
    }

    pub fn known_by(&self) -> KnownBy {
        match self {
            Self::File => KnownBy::Content,
            Self::InternalFile { known_by, .. } => *known_by,
            Self::Slice(_) | Self::Exchange(_) | Self::Stream { .. } => KnownBy::Nothing,
        }
    }
}

type StateChanges = Box<dyn FnOnce(&LedgerEntry) -> Result<Vec<Change>, Fault> + Send>;

type OnCommit = Box<dyn FnOnce(&LedgerEntry) + Send>;

/// What a source needs of its unit's commit.
#[derive(Default)]
pub struct Ack {
    /// Gives what must commit with the unit. Until it has been called, the unit is sure not to have committed.
    pub state_changes: Option<StateChanges>,
    /// Is called once the unit has committed. It may be dropped all the same, where that is not known.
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
    /// By its position in the app.
    pub source: usize,
    pub directory: Arc<Directory>,
    /// The path that it was delivered under, from that directory.
    pub name: PathBuf,
    pub version: Arc<FileVersion>,
}

impl InputFile {
    /// Stands for input that is in no directory. By `stat`, and its name, it is known again as a suspect.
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
    /// As the app file has it. The ledger knows it by this, so that an app can be moved with its files.
    pub configured: String,
    pub path: PathBuf,
}
