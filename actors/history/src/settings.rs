//! The `history` section of an app file, and the options that a cluster file shares with it.

use std::path::Path;
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt};
use millrace_connectors::api::Probe;
use millrace_connectors::buckets::probe_writing;
use millrace_connectors::disk::same_path;
use millrace_connectors::s3::Bucket;

use crate::objects::StoreConfig;

const DIRECTORY: Opt = Opt::new("directory", Kind::Text, "A directory, such as a mounted network file system.");
const BUCKET: Opt = Opt::new("s3", Kind::Map(Bucket::OPTIONS), "A place in a bucket.");
pub const STORE_KIND: Kind = Kind::Variant(|| vec![DIRECTORY, BUCKET]);
pub const SNAPSHOT_AFTER: Opt =
    Opt::new("snapshot_after", Kind::Size, "How much is written between two snapshots, at least.").default("128MiB");

const STORE: Opt = Opt::new("store", STORE_KIND, "Where the history is kept.");
const KEEP: Opt =
    Opt::new("keep", Kind::Duration, "How long daily snapshots and output files are kept.").default("45d");
const OPTIONS: &[Opt] = &[STORE, KEEP, SNAPSHOT_AFTER];
pub const HISTORY: Opt =
    Opt::new("history", Kind::Map(OPTIONS), "A copy of every commit on another disk, for `millrace restore`.");

#[derive(Clone, PartialEq)]
pub struct HistoryConfig {
    pub(crate) store: StoreConfig,
    /// A hash of the store's address as the app file spells it, so that it does not depend on the working directory.
    pub(crate) address: String,
    pub(crate) keep: Duration,
    pub(crate) snapshot_after: u64,
}

impl StoreConfig {
    /// Reads an option of the kind [`STORE_KIND`]. Relative paths start at `base`.
    pub fn read(node: &Node, base: &Path) -> Option<Self> {
        match node.variant("store", &[DIRECTORY, BUCKET])? {
            ("directory", directory) if directory.text()?.contains("://") => {
                directory.refuse("this is a URL, and not a directory", "for a bucket, write `s3: { url: ... }`")
            }
            ("directory", directory) => Some(Self::Directory(base.join(directory.text()?))),
            (_, s3) => Bucket::read(s3.fields(Bucket::OPTIONS)?, base).map(Self::Bucket),
        }
    }
}

pub fn read_snapshot_after(options: Fields) -> Option<u64> {
    options.value(SNAPSHOT_AFTER, |size| size.size(1 << 20..=512 << 20)).map(|bytes| bytes as u64)
}

impl HistoryConfig {
    pub fn read(node: &Node, base: &Path) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let store = options.required(STORE).and_then(|store| StoreConfig::read(store, base));
        let keep = options.value(KEEP, Node::positive_duration);
        let snapshot_after = read_snapshot_after(options);
        let store = store?;
        let address = match &store {
            StoreConfig::Directory(path) => path.strip_prefix(base).unwrap_or(path).display().to_string(),
            StoreConfig::Bucket(bucket) => format!("{} {}", bucket.location.endpoint(), bucket.location),
        };
        let address = blake3::hash(address.as_bytes()).to_string();
        Some(Self { store, address, keep: keep?, snapshot_after: snapshot_after? })
    }

    pub fn has_store_of(&self, other: &Self) -> bool {
        match (&self.store, &other.store) {
            (StoreConfig::Directory(own), StoreConfig::Directory(others)) => same_path(own, others),
            _ => self.address == other.address,
        }
    }

    pub fn probe(&self) -> Probe {
        match &self.store {
            StoreConfig::Directory(directory) => Probe::of_directory(directory, true),
            StoreConfig::Bucket(bucket) => probe_writing(bucket),
        }
    }

    /// The store, if it is a directory.
    pub fn directory(&self) -> Option<&Path> {
        if let StoreConfig::Directory(directory) = &self.store { Some(directory) } else { None }
    }
}
