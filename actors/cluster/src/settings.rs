//! The cluster file, which says where etcd and the shared store are.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use millrace_config::{Kind, Node, Opt};
use millrace_history::{SNAPSHOT_AFTER, STORE_KIND, StoreConfig, read_snapshot_after};
use millrace_runtime::plan::{AppError, directory_of, read_document};

use crate::etcd::{self, EtcdConfig};

const NAME: Opt = Opt::new("name", Kind::Text, "The cluster's name. Its keys in etcd start with /millrace/<name>/.");
const ETCD: Opt = Opt::new("etcd", Kind::Map(etcd::OPTIONS), "How to reach etcd.");
const STORE: Opt = Opt::new("store", STORE_KIND, "Where commits, snapshots and lookups are kept.");
const LEASE: Opt =
    Opt::new("lease", Kind::Duration, "How long a node may be silent before its shards move.").default("10s");

/// etcd counts a lease in seconds, and by default grants none below two.
const LEASE_SECONDS: std::ops::RangeInclusive<u64> = 2..=3600;

/// A checked cluster file.
#[derive(Clone)]
pub struct Cluster {
    pub(super) name: String,
    pub(super) etcd: EtcdConfig,
    pub(super) store: StoreConfig,
    /// How long a node's lease in etcd lasts without a renewal.
    pub(super) lease_period: Duration,
    /// How many bytes of commits a shard writes between two snapshots.
    pub(super) snapshot_after: u64,
}

impl Cluster {
    /// Reads and checks the file. It opens no other file, and no connection.
    pub fn load(file: &Path) -> Result<Self, AppError> {
        let document = read_document(file, &BTreeMap::new(), &mut BTreeMap::new())?;
        Ok(document.finish(Self::read(document.root(), directory_of(file)))?)
    }

    fn read(root: &Node, base: &Path) -> Option<Self> {
        let options = root.fields(&[NAME, ETCD, STORE, LEASE, SNAPSHOT_AFTER])?;
        let name = options.required(NAME).and_then(Node::name);
        let etcd = options.required(ETCD).and_then(|etcd| EtcdConfig::read(etcd, base));
        let store = options.required(STORE).and_then(|store| StoreConfig::read(store, base));
        let lease = options.value(LEASE, |lease| {
            let is_possible =
                |period: &Duration| LEASE_SECONDS.contains(&period.as_secs()) && period.subsec_nanos() == 0;
            Some(lease.duration()?)
                .filter(is_possible)
                .or_else(|| lease.refuse("a lease is whole seconds, from 2s to 1h", ""))
        });
        let snapshot_after = read_snapshot_after(options);
        Some(Self {
            name: name?.to_owned(),
            etcd: etcd?,
            store: store?,
            lease_period: lease?,
            snapshot_after: snapshot_after?,
        })
    }
}
