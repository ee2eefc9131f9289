//! A piece of input that becomes one unit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Change, KnownBy, LedgerEntry};
use millrace_formats::{Compression, Framed};
use tokio::sync::mpsc;

use super::Cut;
use crate::disk::identity::{Sighted, Stat, if_present};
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
    Cut(Arc<Cut>),
    /// A whole file that only the server knows of. A temporary one goes when this is dropped.
    Held {
        path: Arc<dyn AsRef<Path> + Send + Sync>,
        compression: Compression,
        known_by: KnownBy,
    },
    /// A file of records that another shard has sent. Only the engine makes these.
    Exchange(PathBuf),
    /// Records of a stream, which may still be coming.
    Flow {
        records_before: u64,
        parts: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<Flowing>>>,
    },
}

/// Without its end, a flow has been given up.
pub enum Flowing {
    Part(Arc<Framed>),
    End,
}

impl Content {
    pub fn is_flow(&self) -> bool {
        matches!(self, Self::Flow { .. })
    }

    /// Of a whole file.
    pub fn compression(&self, file: &InputFile) -> Compression {
        match self {
            Self::Held { compression, .. } => *compression,
            _ => Compression::of_name(&file.name.to_string_lossy()),
        }
    }

    pub fn known_by(&self) -> KnownBy {
        match self {
            Self::File => KnownBy::Content,
            Self::Held { known_by, .. } => *known_by,
            Self::Cut(_) | Self::Exchange(_) | Self::Flow { .. } => KnownBy::Nothing,
        }
    }
}

type Notes = Box<dyn FnOnce(&LedgerEntry) -> Result<Vec<Change>, Fault> + Send>;

type Listener = Box<dyn FnOnce(&LedgerEntry) + Send>;

/// What a source needs of its unit's commit.
#[derive(Default)]
pub struct Ack {
    /// Gives what must commit with the unit. Until it has been called, the unit is sure not to have committed.
    pub notes: Option<Notes>,
    /// Is called once the unit has committed. It may be dropped all the same, where that is not known.
    pub listener: Option<Listener>,
}

impl Ack {
    pub fn noting(notes: impl FnOnce(&LedgerEntry) -> Result<Vec<Change>, Fault> + Send + 'static) -> Self {
        Self { notes: Some(Box::new(notes)), listener: None }
    }

    pub fn then(self, listener: impl FnOnce(&LedgerEntry) + Send + 'static) -> Self {
        Self { listener: Some(Box::new(listener)), ..self }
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
    pub sighted: Arc<Sighted>,
}

impl InputFile {
    /// Stands for input that is in no directory. By `stat`, and its name, it is known again as a suspect.
    pub fn stand_in(source: usize, place: String, name: PathBuf, stat: Stat) -> Self {
        let sighted = Arc::new(Sighted { path: PathBuf::from(&place).join(&name), stat });
        Self { source, directory: Arc::new(Directory { spelled: place, path: PathBuf::new() }), name, sighted }
    }

    /// The file that is at `path` now, if there is one.
    pub fn at(path: PathBuf, source: usize, directory: Directory, name: PathBuf) -> Result<Option<Self>, Fault> {
        let stat = if_present(path.metadata()).doing("look at", &path)?.as_ref().map(Stat::of);
        Ok(stat.map(|stat| Self {
            source,
            directory: Arc::new(directory),
            name,
            sighted: Arc::new(Sighted { path, stat }),
        }))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Directory {
    /// As the app file has it. The ledger knows it by this, so that an app can be moved with its files.
    pub spelled: String,
    pub path: PathBuf,
}
