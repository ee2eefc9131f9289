//! The one place that names a cluster's keys in etcd. They are stored, so their wording must not change.

use millrace_runtime::StartError;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::time::Duration;

use millrace_checkpoint::{Digest, LEDGER_RETENTION, RetentionClock, StoreError};
use millrace_connectors::clock;
use millrace_runtime::plan::{AppPlan, Layout, Shard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::etcd::{Etcd, If, Stored, Then};
use crate::log::Head;
use crate::objects::Objects;
use crate::settings::Cluster;

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
/// etcd takes 128 in one transaction, unless it is told otherwise.
pub(super) const MAX_CHANGES: usize = 100;
const DIGESTS_PER_PAGE: usize = 10_000;
/// The folder and the name of the object by which a node knows that it has the same store as the others.
const SEAL: [&str; 2] = ["cluster", "seal"];

/// A shard of an app.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seat {
    pub(super) app: String,
    pub(super) shard: Shard,
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.app, self.shard)
    }
}

pub(super) enum Key<'a> {
    Id,
    /// The folder of all that a [`View`] has.
    View,
    /// A [`Card`], under its node's lease.
    Node(&'a str),
    /// There from a node's start until it has left in good order.
    Member(&'a str),
    /// A node's name, under its lease. The revision that created it is the epoch of the lease.
    Holder(&'a Seat),
    /// The node of a shard that may not move, by the seat's text.
    Home(&'a str),
    Paused(&'a str),
    /// Each a [`Head`].
    Lookups,
    Head(&'a Seat),
    /// By app. An empty name gives their folder.
    Layout(&'a str),
    /// What the shard's supervisor remembers.
    Budgets(&'a Seat),
    /// An [`Original`], by app and by the file's hash.
    Digest(&'a str, &'a Digest),
    Digests,
    /// The [`RetentionClock`] by which those are deleted.
    Clock,
}

/// What a node says of itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) url: String,
    pub(super) tags: BTreeSet<String>,
    /// Each with its [edition](AppPlan::edition).
    pub(super) apps: BTreeMap<String, String>,
    /// Whether it has the lookups, and so can take shards.
    pub(super) is_ready: bool,
    pub(super) is_leaving: bool,
    /// How far it has read their log.
    pub(super) lookups: u64,
    /// By seat, as are the causes of those that it could not start.
    pub(super) running: BTreeSet<String>,
    pub(super) setbacks: BTreeMap<String, String>,
    /// Those that it has failed to start for so long that any other node should try.
    pub(super) declined: BTreeSet<String>,
}

/// What is there under a lease.
#[derive(Clone)]
pub(super) struct Leased<T> {
    pub(super) value: T,
    pub(super) lease: i64,
    /// The revision that has created it.
    pub(super) since: i64,
}

/// The cluster at one revision. Shards are known by their seats' text.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) nodes: BTreeMap<String, Leased<Card>>,
    pub(super) members: BTreeSet<String>,
    pub(super) holders: BTreeMap<String, Leased<String>>,
    pub(super) homes: BTreeMap<String, String>,
    pub(super) paused: BTreeSet<String>,
    pub(super) lookups: Head,
}

impl View {
    /// The node that does what only one may.
    pub(super) fn senior(&self) -> Option<&str> {
        let staying = self.nodes.iter().filter(|(_, node)| !node.value.is_leaving);
        staying.min_by_key(|(_, node)| node.since).map(|(name, _)| name.as_str())
    }
}

/// The unit that has committed a file.
#[derive(Serialize, Deserialize)]
pub(super) struct Original {
    pub(super) shard: String,
    pub(super) unit: u64,
    /// In microseconds since the epoch.
    pub(super) at: i64,
}

pub(super) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data always encodes")
}

pub(super) fn decode<T: DeserializeOwned>(stored: &Stored) -> Result<T, StoreError> {
    serde_json::from_str(&stored.value)
        .map_err(|error| StoreError::Unavailable(format!("{stored} cannot be read: {error}")))
}

/// What the nodes of a cluster have in common.
pub(super) struct Registry {
    pub(super) cluster: Cluster,
    /// Random. Ties the store and the output directories to these keys.
    pub(super) id: u128,
    pub(super) etcd: Etcd,
    pub(super) objects: Objects,
}

impl Cluster {
    fn key(&self, key: Key) -> String {
        let own = match key {
            Key::Id => "id".to_owned(),
            Key::View => "view/".to_owned(),
            Key::Node(name) => format!("view/nodes/{name}"),
            Key::Member(name) => format!("view/members/{name}"),
            Key::Holder(seat) => format!("view/holders/{seat}"),
            Key::Home(seat) => format!("view/homes/{seat}"),
            Key::Paused(app) => format!("view/paused/{app}"),
            Key::Lookups => "view/lookups/head".to_owned(),
            Key::Head(seat) => format!("heads/{seat}"),
            Key::Layout(app) => format!("layouts/{app}"),
            Key::Budgets(seat) => format!("budgets/{seat}"),
            Key::Digest(app, digest) => format!("digests/{app}/{}", blake3::Hash::from(*digest)),
            Key::Digests => "digests/".to_owned(),
            Key::Clock => "clock".to_owned(),
        };
        format!("/millrace/{}/{own}", self.name)
    }
}

impl Registry {
    /// Founds the cluster if etcd does not know it.
    pub(super) fn open(cluster: &Cluster, scratch: &Path) -> Result<Self, StoreError> {
        let etcd = Etcd::new(cluster.etcd.clone(), SHORTEST_TIMEOUT.max(cluster.lease / 3));
        let key = cluster.key(Key::Id);
        let objects = |id: u128| Objects::new(cluster.store.clone(), format!("{}-{id:032x}", cluster.name), scratch);
        loop {
            if let Some(id) = etcd.get(&key)?.as_ref().map(decode).transpose()? {
                objects(id).get(SEAL[0], SEAL[1], &mut |_| Ok(()))?;
                return Ok(Self { cluster: cluster.clone(), id, etcd, objects: objects(id) });
            }
            let id = fastrand::u128(..);
            objects(id).create().and_then(|()| objects(id).put(SEAL[0], SEAL[1], &|_| Ok(())))?;
            let founding =
                etcd.transact(&[If::Created(key.clone(), 0)], &[Then::Put(key.clone(), encode(&id))], &[&key])?;
            if founding.is_err_and(|found| found.iter().all(|found| found.value != encode(&id))) {
                objects(id).abandon(SEAL[0]);
            }
        }
    }

    pub(super) fn key(&self, key: Key) -> String {
        self.cluster.key(key)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>, StoreError> {
        self.etcd.get(&self.key(key))?.as_ref().map(decode).transpose()
    }

    pub(super) fn put(&self, key: Key, value: &impl Serialize) -> Then {
        Then::Put(self.key(key), encode(value))
    }

    /// Holds for as long as this lease lasts.
    pub(super) fn fence(&self, seat: &Seat, epoch: i64) -> If {
        If::Created(self.key(Key::Holder(seat)), epoch)
    }

    pub(super) fn view(&self) -> Result<View, StoreError> {
        fn leased<T: DeserializeOwned>(stored: &Stored) -> Result<Leased<T>, StoreError> {
            Ok(Leased { value: decode(stored)?, lease: stored.lease, since: stored.created })
        }
        let folder = self.key(Key::View);
        let mut view = View::default();
        for stored in self.etcd.list(&folder, "", 0)? {
            let (kind, name) = stored.key[folder.len()..].split_once('/').unwrap_or_default();
            match (kind, name.to_owned()) {
                ("nodes", name) => drop(view.nodes.insert(name, leased(&stored)?)),
                ("members", name) => _ = view.members.insert(name),
                ("holders", seat) => drop(view.holders.insert(seat, leased(&stored)?)),
                ("homes", seat) => drop(view.homes.insert(seat, decode(&stored)?)),
                ("paused", app) => _ = view.paused.insert(app),
                ("lookups", _) => view.lookups = Head::of(Some(&stored))?,
                _ => {}
            }
        }
        Ok(view)
    }

    /// The change that makes this app's layout the cluster's, if one is needed. It is refused where the cluster has
    /// another, which it cannot go on from.
    pub(super) fn layout_change(&self, app: &AppPlan) -> Result<Option<(If, Then)>, StartError> {
        let key = self.key(Key::Layout(&app.name));
        let stored = self.etcd.get(&key)?;
        let old = stored.as_ref().map(decode::<Layout>).transpose()?;
        let new = app.continued_layout(old.clone().unwrap_or_else(|| app.layout()))?;
        let unchanged = If::Changed(key.clone(), stored.map_or(0, |stored| stored.changed));
        Ok((old.as_ref() != Some(&new)).then(|| (unchanged, Then::Put(key, encode(&new)))))
    }

    pub(super) fn agree_on_layout(&self, app: &AppPlan) -> Result<(), StartError> {
        while let Some((unchanged, change)) = self.layout_change(app)?
            && !self.etcd.change(&[unchanged], &[change])?
        {}
        Ok(())
    }

    /// Forgets the files that the ledgers have forgotten.
    pub(super) fn expire_digests(&self) -> Result<(), StoreError> {
        let now = clock::now();
        let clock = self.get::<RetentionClock>(Key::Clock)?.unwrap_or(RetentionClock::starting_at(now)).at(now, 0);
        self.etcd.change(&[], &[self.put(Key::Clock, &clock)])?;
        let folder = self.key(Key::Digests);
        let mut after = String::new();
        while let page @ [.., last] = &self.etcd.list(&folder, &after, DIGESTS_PER_PAGE)?[..] {
            let is_old =
                |stored: &&Stored| decode(stored).is_ok_and(|Original { at, .. }| clock.since(at) > LEDGER_RETENTION);
            for old in Vec::from_iter(page.iter().filter(is_old)).chunks(MAX_CHANGES) {
                let unchanged = old.iter().map(|stored| If::Changed(stored.key.clone(), stored.changed));
                let deletions = old.iter().map(|stored| Then::Delete(stored.key.clone()));
                self.etcd.change(&Vec::from_iter(unchanged), &Vec::from_iter(deletions))?;
            }
            after.clone_from(&last.key);
        }
        Ok(())
    }
}
