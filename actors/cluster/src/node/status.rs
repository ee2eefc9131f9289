//! The status of the cluster, and the readiness of this node.

use std::collections::{BTreeMap, BTreeSet};

use millrace_runtime::RequestError;
use millrace_runtime::observe::{AppState, AppStatus};
use millrace_runtime::plan::AppPlan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::keys::ShardId;
use crate::placement::{ShardRequest, Unplaced, place};
use crate::view::View;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Joining,
    Up,
    Leaving,
    Lost,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShardPhase {
    Unowned,
    Starting,
    Running,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    pub name: String,
    /// The node that gives this answer.
    pub node: String,
    /// Why that node takes no part in the cluster. If this is set, the other fields may be out of date.
    pub trouble: Option<String>,
    pub nodes: Vec<NodeStatus>,
    pub shards: Vec<ShardStatus>,
    /// The apps whose file is not the same on all nodes. The text says which nodes agree with each other.
    pub mixed: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub name: String,
    /// `joining`, `up`, `leaving`, or `lost` if the node's lease has expired.
    #[schemars(with = "String")]
    pub state: NodeState,
    pub url: Option<String>,
    pub tags: Vec<String>,
    /// How many shards the node holds.
    pub shards: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShardStatus {
    pub app: String,
    pub shard: String,
    /// `unowned` while no node holds the shard, `starting` while its node fetches its state, and then `running`.
    #[schemars(with = "String")]
    pub state: ShardPhase,
    pub node: Option<String>,
    /// Why the shard is not running.
    pub cause: Option<String>,
}

impl Node {
    pub fn status(&self) -> ClusterStatus {
        let view = self.view.borrow().clone();
        let requests = Vec::from_iter(self.plans().flat_map(|app| Vec::from_iter(ShardRequest::all_of(&app))));
        let node = |name: &String| {
            let info = view.nodes.get(name).map(|node| &node.value);
            NodeStatus {
                name: name.clone(),
                state: match info {
                    None => NodeState::Lost,
                    Some(info) if info.is_leaving => NodeState::Leaving,
                    Some(info) if info.is_ready => NodeState::Up,
                    Some(_) => NodeState::Joining,
                },
                url: info.map(|info| info.url.clone()),
                tags: info.into_iter().flat_map(|info| info.tags.clone()).collect(),
                shards: view.holders.values().filter(|holder| holder.value == *name).count(),
            }
        };
        let shard = |(shard_id, planned): (ShardId, Result<String, Unplaced>)| {
            let text = shard_id.to_string();
            let info = |name: &String| view.nodes.get(name).map(|node| &node.value);
            let holder = view.holders.get(&text).map(|holder| holder.value.clone());
            let failure =
                |name: &String| Some(format!("`{name}` cannot start it: {}", info(name)?.start_failures.get(&text)?));
            let (state, cause) = match (&holder, planned) {
                (Some(name), _) if info(name).is_some_and(|info| info.running.contains(&text)) => {
                    (ShardPhase::Running, None)
                }
                (Some(name), _) => {
                    (ShardPhase::Starting, failure(name).or_else(|| Some(format!("`{name}` is fetching its state"))))
                }
                (None, Ok(name)) => {
                    (ShardPhase::Unowned, failure(&name).or_else(|| Some(format!("it is moving to `{name}`"))))
                }
                (None, Err(why)) => (ShardPhase::Unowned, Some(why.to_string())),
            };
            ShardStatus { app: shard_id.app, shard: shard_id.shard.to_string(), state, node: holder, cause }
        };
        ClusterStatus {
            name: self.client.cluster.name.clone(),
            node: self.member.name.clone(),
            trouble: self.outage.lock().as_ref().map(|outage| outage.cause.clone()),
            nodes: view
                .members
                .iter()
                .chain(view.nodes.keys().filter(|name| !view.members.contains(*name)))
                .map(node)
                .collect(),
            shards: place(&view, &requests).into_iter().map(shard).collect(),
            mixed: self.app_names().filter_map(|app| Some((app.to_owned(), difference(&view, app)?))).collect(),
        }
    }

    /// The status of an app that has done nothing yet.
    pub fn blank_status(&self, app: &str) -> Result<AppStatus, RequestError> {
        self.plans()
            .find(|known| known.name == app)
            .map(|app| blank(&app))
            .ok_or_else(millrace_runtime::server::no_such_app)
    }

    /// What keeps this node from being ready: shards that should run here and do not, stalled actors, and the node
    /// itself if it takes no part in the cluster.
    pub fn not_ready(&self) -> Vec<String> {
        let is_running =
            |server: &millrace_runtime::Server| server.apps().iter().all(|app| app.state == AppState::Running);
        let idle = self.shards().into_iter().filter(|(_, server)| !is_running(server)).map(|(shard_id, _)| shard_id);
        let shard_ids = idle
            .chain(self.start_failures.lock().keys().cloned().collect::<Vec<_>>())
            .map(|shard_id| shard_id.to_string());
        let is_ready = self.view.borrow().nodes.get(&self.member.name).is_some_and(|own| own.value.is_ready);
        let itself = (!is_ready || self.outage.lock().is_some()).then(|| "this node".to_owned());
        shard_ids.chain(self.stalled()).chain(itself).collect()
    }

    /// The stalled actors of the lookups and of all shards on this node.
    pub fn stalled(&self) -> Vec<String> {
        let of_shard = |(shard_id, server): (ShardId, std::sync::Arc<millrace_runtime::Server>)| {
            server.stalled().into_iter().map(move |actor| format!("{actor}@{}", shard_id.shard))
        };
        self.lookup_server.stalled().into_iter().chain(self.shards().into_iter().flat_map(of_shard)).collect()
    }
}

fn difference(view: &View, app: &str) -> Option<String> {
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

pub(super) fn blank(app: &AppPlan) -> AppStatus {
    AppStatus::new(app, AppState::Running, None, Default::default())
}
