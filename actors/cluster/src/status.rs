//! What operators see of a cluster: its status, its metrics and its alerts.

use crate::plan::plan;
use millrace_runtime::RequestError;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::Instant;

use millrace_runtime::observe::alerts::{Conditions, Observation, Watcher};
use millrace_runtime::observe::{AppState, AppStatus, metrics};
use millrace_runtime::plan::AppPlan;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cluster_metrics;
use crate::node::Node;
use crate::plan::Demand;
use crate::registry::{Seat, View};

/// How long a shard may be between two nodes before that is an alert.
const UNOWNED_LEASES: u32 = 2;

#[derive(Serialize, JsonSchema)]
pub struct ClusterStatus {
    pub name: String,
    /// The one that answers.
    pub node: String,
    /// Why that one takes no part. The rest is then as it last heard it.
    pub trouble: Option<String>,
    pub nodes: Vec<NodeStatus>,
    pub shards: Vec<ShardStatus>,
    /// The apps whose files are not the same on all nodes, each with which nodes have the same.
    pub mixed: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
pub struct NodeStatus {
    pub name: String,
    /// `joining`, `up`, `leaving`; or `lost`, where its lease has run out.
    pub state: &'static str,
    pub url: Option<String>,
    tags: Vec<String>,
    shards: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct ShardStatus {
    pub app: String,
    pub shard: String,
    /// `running` once its node has its state, `starting` until then, or `unowned`.
    pub state: &'static str,
    pub node: Option<String>,
    /// Why it is not running.
    pub cause: Option<String>,
}

impl Node {
    pub fn status(&self) -> ClusterStatus {
        let view = self.view.borrow().clone();
        let demands = Vec::from_iter(self.templates().flat_map(|app| Vec::from_iter(Demand::all_of(&app))));
        let node = |name: &String| {
            let card = view.nodes.get(name).map(|node| &node.value);
            NodeStatus {
                name: name.clone(),
                state: card.map_or("lost", |card| {
                    if card.is_leaving {
                        "leaving"
                    } else if card.is_ready {
                        "up"
                    } else {
                        "joining"
                    }
                }),
                url: card.map(|card| card.url.clone()),
                tags: card.into_iter().flat_map(|card| card.tags.clone()).collect(),
                shards: view.holders.values().filter(|holder| holder.value == *name).count(),
            }
        };
        let shard = |(seat, planned): (Seat, Result<String, String>)| {
            let text = seat.to_string();
            let card = |name: &String| view.nodes.get(name).map(|node| &node.value);
            let holder = view.holders.get(&text).map(|holder| holder.value.clone());
            let setback =
                |name: &String| Some(format!("`{name}` cannot start it: {}", card(name)?.setbacks.get(&text)?));
            let (state, cause) = match (&holder, planned) {
                (Some(name), _) if card(name).is_some_and(|card| card.running.contains(&text)) => ("running", None),
                (Some(name), _) => {
                    ("starting", setback(name).or_else(|| Some(format!("`{name}` is fetching its state"))))
                }
                (None, Ok(name)) => {
                    ("unowned", setback(&name).or_else(|| Some(format!("it is on its way to `{name}`"))))
                }
                (None, Err(why)) => ("unowned", Some(why)),
            };
            ShardStatus { app: seat.app, shard: seat.shard.to_string(), state, node: holder, cause }
        };
        ClusterStatus {
            name: self.registry.cluster.name.clone(),
            node: self.member.name.clone(),
            trouble: self.trouble.lock().as_ref().map(|(cause, _)| cause.clone()),
            nodes: view
                .members
                .iter()
                .chain(view.nodes.keys().filter(|name| !view.members.contains(*name)))
                .map(node)
                .collect(),
            shards: plan(&view, &demands).into_iter().map(shard).collect(),
            mixed: self.app_names().filter_map(|app| Some((app.to_owned(), mixture(&view, app)?))).collect(),
        }
    }

    /// That of an app which has done nothing.
    pub fn blank_status(&self, app: &str) -> Result<AppStatus, RequestError> {
        self.templates()
            .find(|known| known.name == app)
            .map(|app| blank(&app))
            .ok_or_else(millrace_runtime::server::no_such_app)
    }

    /// The shards that should run here and do not, and the actors that are stalled. Where the node takes no part,
    /// that is the node itself.
    pub fn not_ready(&self) -> Vec<String> {
        let is_running =
            |server: &millrace_runtime::Server| server.apps().iter().all(|app| app.state == AppState::Running);
        let idle = self.shards().into_iter().filter(|(_, server)| !is_running(server)).map(|(seat, _)| seat);
        let seats = idle.chain(self.setbacks.lock().keys().cloned().collect::<Vec<_>>()).map(|seat| seat.to_string());
        let is_ready = self.view.borrow().nodes.get(&self.member.name).is_some_and(|own| own.value.is_ready);
        let itself = (!is_ready || self.trouble.lock().is_some()).then(|| "this node".to_owned());
        seats.chain(self.stalled()).chain(itself).collect()
    }

    /// As [`millrace_runtime::Server::stalled`], of all that runs here.
    pub fn stalled(&self) -> Vec<String> {
        let of_shard = |(seat, server): (Seat, std::sync::Arc<millrace_runtime::Server>)| {
            server.stalled().into_iter().map(move |actor| format!("{actor}@{}", seat.shard))
        };
        self.base.stalled().into_iter().chain(self.shards().into_iter().flat_map(of_shard)).collect()
    }

    /// As [`millrace_runtime::Server::record_meters`] does, for the shards that run here.
    pub fn record_meters(&self) {
        self.shards().iter().for_each(|(seat, server)| metrics::of_shard(seat.shard, || server.record_meters()));
    }

    /// As [`millrace_runtime::Server::record_metrics`] does, for the shards that run here and for the cluster.
    pub fn record_metrics(&self) {
        self.base.record_metrics();
        self.shards().iter().for_each(|(seat, server)| metrics::of_shard(seat.shard, || server.record_metrics()));
        for (name, app) in &self.apps {
            metrics::record_incidents(name, app.incidents.counts());
            metrics::record_alerts(name, app.incidents.deliveries());
        }
        let objects = &self.registry.objects;
        let bytes = [&objects.written_bytes, &objects.read_bytes].map(|bytes| bytes.load(Ordering::Relaxed));
        cluster_metrics::record_cluster(&self.status(), self.registry.etcd.requests(), bytes);
    }
}

fn mixture(view: &View, app: &str) -> Option<String> {
    let mut editions = BTreeMap::<&str, Vec<&str>>::new();
    for (name, edition) in view.nodes.iter().filter_map(|(name, node)| Some((name, node.value.apps.get(app)?))) {
        editions.entry(edition).or_default().push(name);
    }
    let sets = BTreeSet::from_iter(editions.values().map(|nodes| format!("[{}]", nodes.join(", "))));
    (sets.len() > 1).then(|| {
        format!(
            "its file, or a parameter in its rules, differs between the nodes {}",
            Vec::from_iter(sets).join(" and ")
        )
    })
}

fn blank(app: &AppPlan) -> AppStatus {
    AppStatus::new(app, AppState::Running, None, Default::default())
}

/// Tells each app's webhook what none of its shards would. What concerns all nodes is left to the senior one.
pub(super) struct Lookout {
    watchers: Vec<Watcher>,
    /// By app and shard.
    unowned_since: BTreeMap<(String, String), Instant>,
    mixed_since: BTreeMap<String, Instant>,
}

impl Lookout {
    pub(super) fn new(node: &Node) -> Self {
        let watcher = |app: std::sync::Arc<AppPlan>| {
            node.apps[&app.name].incidents.watcher(&node.base.observe_lookups(&app, blank(&app), false))
        };
        Self {
            watchers: node.templates().map(watcher).collect(),
            unowned_since: BTreeMap::new(),
            mixed_since: BTreeMap::new(),
        }
    }

    pub(super) fn look(&mut self, node: &Node) {
        let status = node.status();
        let lease = node.registry.cluster.lease;
        let now = Instant::now();
        let is_senior = node.view.borrow().senior() == Some(&node.member.name);
        let unowned = Vec::from_iter(status.shards.iter().filter(|shard| shard.state != "running"));
        let seat = |shard: &ShardStatus| (shard.app.clone(), shard.shard.clone());
        self.unowned_since =
            unowned.iter().map(|shard| (seat(shard), *self.unowned_since.get(&seat(shard)).unwrap_or(&now))).collect();
        self.mixed_since.retain(|app, _| status.mixed.contains_key(app));
        for ((app, deployed), watcher) in node.templates().zip(node.apps.values()).zip(&mut self.watchers) {
            let mut conditions = Conditions::new();
            let name = &app.name;
            if let Some((cause, _)) =
                node.trouble.lock().as_ref().filter(|(_, since)| since.elapsed() > lease * UNOWNED_LEASES)
            {
                conditions.insert(
                    ("node_cut_off", status.node.clone()),
                    format!("{name}: the node `{}` takes no part: {cause}", status.node),
                );
            }
            for lost in status.nodes.iter().filter(|other| is_senior && other.state == "lost") {
                conditions
                    .insert(("node_lost", lost.name.clone()), format!("{name}: the node `{}` is lost", lost.name));
            }
            let is_overdue = |shard: &ShardStatus| now - self.unowned_since[&seat(shard)] > lease * UNOWNED_LEASES;
            for ShardStatus { shard, cause, .. } in
                unowned.iter().filter(|shard| is_senior && shard.app == *name && is_overdue(shard))
            {
                let text = format!("{name}: no node runs the shard {shard}: {}", cause.as_deref().unwrap_or_default());
                conditions.insert(("shard_unowned", shard.clone()), text);
            }
            if let Some(mixture) = status.mixed.get(name) {
                let since = *self.mixed_since.entry(name.clone()).or_insert(now);
                if is_senior && now - since > lease * UNOWNED_LEASES {
                    conditions.insert(("app_mixed", name.clone()), format!("{name}: {mixture}"));
                }
            }
            let seen = Observation { conditions, ..node.base.observe_lookups(&app, blank(&app), is_senior) };
            deployed.incidents.look(watcher, &app, &seen);
        }
    }
}
