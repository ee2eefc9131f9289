//! The cluster file.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use millrace_config::Node;

use super::objects::StorePlace;
use crate::AppError;
use crate::app::{directory_of, read_document};
use crate::remote::Bucket;
use crate::remote::etcd::EtcdPlace;

const DEFAULT_LEASE: Duration = Duration::from_secs(10);
/// etcd counts a lease in seconds, and by default grants none below two.
const LEASE_SECONDS: std::ops::RangeInclusive<u64> = 2..=3600;
const DEFAULT_SNAPSHOT_AFTER: usize = 128 << 20;

/// Where the nodes of a cluster meet.
#[derive(Clone)]
pub struct Cluster {
    pub(super) name: String,
    pub(super) etcd: EtcdPlace,
    pub(super) store: StorePlace,
    pub(super) lease: Duration,
    /// In bytes of commits.
    pub(super) snapshot_after: u64,
}

impl Cluster {
    /// Reads and checks the file, and touches no other.
    pub fn load(file: &Path) -> Result<Self, AppError> {
        let document = read_document(file, &BTreeMap::new(), &mut BTreeMap::new())?;
        Ok(document.finish(Self::read(document.root(), directory_of(file)))?)
    }

    fn read(root: &Node, base: &Path) -> Option<Self> {
        let options = root.fields(&["name", "etcd", "store", "lease", "snapshot_after"])?;
        let name = options.required("name").and_then(Node::name);
        let etcd = options.required("etcd").and_then(|etcd| EtcdPlace::read(etcd, base));
        let store = options.required("store").and_then(|store| match store.variant("store", &["directory", "s3"])? {
            ("directory", directory) if directory.text()?.contains("://") => {
                directory.refuse("this is a URL, and not a directory", "for a bucket, write `s3: { url: ... }`")
            }
            ("directory", directory) => Some(StorePlace::Directory(base.join(directory.text()?))),
            (_, s3) => Bucket::read(s3.fields(&Bucket::OPTIONS)?, base).map(StorePlace::Bucket),
        });
        let lease = options.or("lease", DEFAULT_LEASE, |lease| {
            let is_possible =
                |period: &Duration| LEASE_SECONDS.contains(&period.as_secs()) && period.subsec_nanos() == 0;
            Some(lease.duration()?)
                .filter(is_possible)
                .or_else(|| lease.refuse("a lease is whole seconds, from 2s to 1h", ""))
        });
        let snapshot_after =
            options.or("snapshot_after", DEFAULT_SNAPSHOT_AFTER, |size| size.size(1 << 20..=512 << 20));
        Some(Self {
            name: name?.to_owned(),
            etcd: etcd?,
            store: store?,
            lease: lease?,
            snapshot_after: snapshot_after? as u64,
        })
    }
}
