//! What all nodes of a cluster share: its keys in etcd, and its objects in the store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::{LEDGER_RETENTION, RetentionClock, StoreError};
use millrace_connectors::clock;
use millrace_history::{Head, Objects};
use millrace_runtime::StartError;
use millrace_runtime::plan::{AppPlan, Layout};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::etcd::{Compare, Etcd, KeyValue, Op, encode};
use crate::keys::{Key, ShardId};
use crate::settings::Cluster;
use crate::view::{Leased, View};

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
/// By default, etcd allows 128 operations in one transaction.
pub(super) const MAX_CHANGES: usize = 100;
const DIGESTS_PER_PAGE: usize = 10_000;
/// The folder and the name of an empty object. A node that can read it has the same store as the other nodes.
const MARKER: [&str; 2] = ["cluster", "seal"];

/// The unit that first committed a file. Other shards use it to recognize duplicates.
#[derive(Serialize, Deserialize)]
pub(super) struct FirstCommit {
    pub(super) shard: String,
    pub(super) unit: u64,
    /// In microseconds since the epoch.
    pub(super) at: i64,
}

/// The head of a log, from its key in etcd. A log without that key is empty.
pub(super) fn head_of(stored: Option<&KeyValue>) -> Result<Head, StoreError> {
    stored.map_or(Ok(Head::default()), |stored| Ok(Head { revision: stored.changed, ..stored.decode()? }))
}

/// A node's access to etcd and to the shared store.
pub(super) struct ClusterClient {
    pub(super) cluster: Cluster,
    /// A random number that ties the store and the output directories to this cluster's keys in etcd.
    pub(super) id: u128,
    pub(super) etcd: Etcd,
    pub(super) objects: Arc<Objects>,
}

impl ClusterClient {
    /// Creates the cluster if etcd does not have it yet.
    pub(super) fn open(cluster: &Cluster, scratch: &Path) -> Result<Self, StoreError> {
        let etcd = Etcd::new(cluster.etcd.clone(), SHORTEST_TIMEOUT.max(cluster.lease_period / 3));
        let key = Key::Id.path(&cluster.name);
        let objects = |id: u128| Objects::new(cluster.store.clone(), format!("{}-{id:032x}", cluster.name), scratch);
        loop {
            if let Some(id) = etcd.get(&key)?.as_ref().map(KeyValue::decode).transpose()? {
                objects(id).get(MARKER[0], MARKER[1], &mut |_| Ok(()))?;
                return Ok(Self { cluster: cluster.clone(), id, etcd, objects: Arc::new(objects(id)) });
            }
            let id = fastrand::u128(..);
            objects(id).create().and_then(|()| objects(id).put(MARKER[0], MARKER[1], &|_| Ok(())))?;
            let founding =
                etcd.transact(&[Compare::Created(key.clone(), 0)], &[Op::Put(key.clone(), encode(&id))], &[&key])?;
            if founding.is_err_and(|found| found.iter().all(|found| found.value != encode(&id))) {
                objects(id).abandon(MARKER[0]);
            }
        }
    }

    pub(super) fn key(&self, key: Key) -> String {
        key.path(&self.cluster.name)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>, StoreError> {
        self.etcd.get(&self.key(key))?.as_ref().map(KeyValue::decode).transpose()
    }

    pub(super) fn put(&self, key: Key, value: &impl Serialize) -> Op {
        Op::Put(self.key(key), encode(value))
    }

    /// A condition that is true only while the shard's lease with this epoch lasts.
    pub(super) fn fence(&self, shard_id: &ShardId, epoch: i64) -> Compare {
        Compare::Created(self.key(Key::Holder(shard_id)), epoch)
    }

    pub(super) fn view(&self) -> Result<View, StoreError> {
        fn leased<T: DeserializeOwned>(stored: &KeyValue) -> Result<Leased<T>, StoreError> {
            Ok(Leased { value: stored.decode()?, lease: stored.lease, since: stored.created })
        }
        let folder = self.key(Key::View);
        let mut view = View::default();
        for stored in self.etcd.list(&folder, "", 0)? {
            let (kind, name) = stored.key[folder.len()..].split_once('/').unwrap_or_default();
            match (kind, name.to_owned()) {
                ("nodes", name) => drop(view.nodes.insert(name, leased(&stored)?)),
                ("members", name) => _ = view.members.insert(name),
                ("holders", shard_id) => drop(view.holders.insert(shard_id, leased(&stored)?)),
                ("homes", shard_id) => drop(view.pins.insert(shard_id, stored.decode()?)),
                ("paused", app) => _ = view.paused.insert(app),
                ("lookups", _) => view.lookups = head_of(Some(&stored))?,
                _ => {}
            }
        }
        Ok(view)
    }

    /// The change that stores this app's layout in etcd, if it differs. It is an error if the stored layout cannot be
    /// changed into this one.
    pub(super) fn layout_change(&self, app: &AppPlan) -> Result<Option<(Compare, Op)>, StartError> {
        let key = self.key(Key::Layout(&app.name));
        let stored = self.etcd.get(&key)?;
        let old = stored.as_ref().map(KeyValue::decode::<Layout>).transpose()?;
        let new = app.continued_layout(old.clone().unwrap_or_else(|| app.layout()))?;
        let unchanged = Compare::Changed(key.clone(), stored.map_or(0, |stored| stored.changed));
        Ok((old.as_ref() != Some(&new)).then(|| (unchanged, Op::Put(key, encode(&new)))))
    }

    pub(super) fn agree_on_layout(&self, app: &AppPlan) -> Result<(), StartError> {
        while let Some((unchanged, change)) = self.layout_change(app)?
            && !self.etcd.change(&[unchanged], &[change])?
        {}
        Ok(())
    }

    /// Deletes the digests that are older than the ledgers' retention.
    pub(super) fn expire_digests(&self) -> Result<(), StoreError> {
        let now = clock::now();
        let clock = self.get::<RetentionClock>(Key::Clock)?.unwrap_or(RetentionClock::starting_at(now)).at(now, 0);
        self.etcd.change(&[], &[self.put(Key::Clock, &clock)])?;
        let folder = self.key(Key::Digests);
        let mut after = String::new();
        while let page @ [.., last] = &self.etcd.list(&folder, &after, DIGESTS_PER_PAGE)?[..] {
            let is_old = |stored: &&KeyValue| {
                stored.decode().is_ok_and(|FirstCommit { at, .. }| clock.since(at) > LEDGER_RETENTION)
            };
            for old in Vec::from_iter(page.iter().filter(is_old)).chunks(MAX_CHANGES) {
                let unchanged = old.iter().map(|stored| Compare::Changed(stored.key.clone(), stored.changed));
                let deletions = old.iter().map(|stored| Op::Delete(stored.key.clone()));
                self.etcd.change(&Vec::from_iter(unchanged), &Vec::from_iter(deletions))?;
            }
            after.clone_from(&last.key);
        }
        Ok(())
    }
}
