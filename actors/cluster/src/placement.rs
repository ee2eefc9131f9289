//! Decides which node should hold each shard. Every node computes this from the same view, and so gets the same result.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{Discriminant, discriminant};

use millrace_runtime::plan::{AppPlan, Shard};

use crate::keys::ShardId;
use crate::view::View;

/// Why no node can hold a shard.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Unplaced {
    #[error("it is not relocatable, and waits for the node `{0}`")]
    Pinned(String),
    #[error("no node is ready")]
    NoNodeReady,
    #[error("no node has the tags {}", .0.join(", "))]
    MissingTags(Vec<String>),
    #[error("`exlocate` leaves it no node")]
    Exlocated,
}

/// A shard, and what the app's placement rules require of its node.
#[derive(Clone, Debug)]
pub(super) struct ShardRequest {
    pub(super) shard_id: ShardId,
    tags: BTreeSet<String>,
    /// The shards of the same app that must be on other nodes.
    apart_from: BTreeSet<Shard>,
    pub(super) is_relocatable: bool,
}

impl ShardRequest {
    pub(super) fn all_of(app: &AppPlan) -> impl Iterator<Item = Self> {
        app.shards().into_iter().map(|shard| {
            let rules = || app.sharding.rules.iter().filter(move |rule| rule.shards.contains(&shard));
            let exlocated = rules().filter(|rule| rule.exlocate).flat_map(|rule| rule.shards.iter().copied());
            Self {
                shard_id: ShardId { app: app.name.clone(), shard },
                tags: rules().flat_map(|rule| rule.tags.iter().cloned()).collect(),
                apart_from: exlocated.filter(|other| *other != shard).collect(),
                is_relocatable: rules().all(|rule| rule.is_relocatable),
            }
        })
    }

    /// The shards of one stage do the same work, so they are spread evenly over the nodes.
    fn stage(&self) -> (&str, Discriminant<Shard>) {
        (&self.shard_id.app, discriminant(&self.shard_id.shard))
    }

    /// The nodes that could hold this shard if there were no other shards.
    fn candidates<'a>(&self, view: &'a View) -> Result<Vec<&'a str>, Unplaced> {
        let shard_id = self.shard_id.to_string();
        let mut nodes = Vec::from_iter(view.nodes.iter().map(|(name, node)| (name.as_str(), &node.value)));
        nodes.retain(|(_, info)| info.is_ready && !info.is_leaving && info.apps.contains_key(&self.shard_id.app));
        let pin = view.pins.get(&shard_id).or(view.holders.get(&shard_id).map(|holder| &holder.value));
        let may_stay = |pin: &&String| view.nodes.get(*pin).is_none_or(|node| node.value.tags.is_superset(&self.tags));
        let why = match pin.filter(|_| !self.is_relocatable).filter(may_stay) {
            Some(pin) => {
                nodes.retain(|(name, _)| name == pin);
                Unplaced::Pinned(pin.clone())
            }
            None if nodes.is_empty() => Unplaced::NoNodeReady,
            None => {
                nodes.retain(|(_, info)| info.tags.is_superset(&self.tags));
                Unplaced::MissingTags(self.tags.iter().cloned().collect())
            }
        };
        if nodes.iter().any(|(_, info)| !info.declined.contains(&shard_id)) {
            nodes.retain(|(_, info)| !info.declined.contains(&shard_id));
        }
        if nodes.is_empty() { Err(why) } else { Ok(nodes.into_iter().map(|(name, _)| name).collect()) }
    }
}

struct Assignment<'a> {
    requests: &'a [ShardRequest],
    /// Both lists have the same order as `requests`.
    candidates: Vec<Vec<&'a str>>,
    nodes: Vec<Option<&'a str>>,
}

impl<'a> Assignment<'a> {
    /// The other shards on this node.
    fn beside(&self, at: usize, node: &str) -> impl Iterator<Item = (usize, &ShardRequest)> {
        self.requests.iter().enumerate().filter(move |(other, _)| *other != at && self.nodes[*other] == Some(node))
    }

    /// The shards on this node that the shard `at` must not share a node with.
    fn conflicts(&self, at: usize, node: &str) -> Vec<usize> {
        let ShardRequest { shard_id, apart_from, .. } = &self.requests[at];
        let conflicts_with =
            |other: &ShardRequest| other.shard_id.app == shard_id.app && apart_from.contains(&other.shard_id.shard);
        self.beside(at, node).filter(|(_, other)| conflicts_with(other)).map(|(other, _)| other).collect()
    }

    /// How many other shards the node has: of the same stage, and in all.
    fn load(&self, at: usize, node: &str) -> (usize, usize) {
        let alike = self.beside(at, node).filter(|(_, other)| other.stage() == self.requests[at].stage());
        (alike.count(), self.beside(at, node).count())
    }

    fn lightest(&self, at: usize) -> Option<&'a str> {
        let free = self.candidates[at].iter().copied().filter(|node| self.conflicts(at, node).is_empty());
        free.min_by_key(|node| self.load(at, node))
    }

    /// Places the shard on a node where it conflicts with one other shard, if that shard can move elsewhere.
    fn displace(&mut self, at: usize) {
        for node in self.candidates[at].clone() {
            let [conflicting] = self.conflicts(at, node)[..] else { continue };
            self.nodes[at] = Some(node);
            match self.lightest(conflicting) {
                Some(other) => return self.nodes[conflicting] = Some(other),
                None => self.nodes[at] = None,
            }
        }
    }

    /// Moves one shard, if that evens the loads out.
    fn improve(&mut self) -> bool {
        let better = |at: usize| {
            let here = self.nodes[at]?;
            let there = self.lightest(at)?;
            (self.load(at, there) < self.load(at, here)).then(|| (self.load(at, here), at, there))
        };
        (0..self.requests.len()).filter_map(better).max().map(|(_, at, there)| self.nodes[at] = Some(there)).is_some()
    }
}

/// The node for each shard. A shard stays where it is, unless a rule or the balance requires a move.
pub(super) fn place(view: &View, requests: &[ShardRequest]) -> BTreeMap<ShardId, Result<String, Unplaced>> {
    let candidates = requests.iter().map(|request| request.candidates(view).unwrap_or_default()).collect();
    let mut assignment = Assignment { requests, candidates, nodes: vec![None; requests.len()] };
    let mut order = Vec::from_iter(0..requests.len());
    order.sort_by_key(|at| (assignment.candidates[*at].len(), requests[*at].apart_from.is_empty()));
    for &at in &order {
        let holder = view.holders.get(&requests[at].shard_id.to_string()).map(|holder| holder.value.as_str());
        assignment.nodes[at] =
            holder.filter(|node| assignment.candidates[at].contains(node) && assignment.conflicts(at, node).is_empty());
    }
    for &at in &order {
        assignment.nodes[at] = assignment.nodes[at].or_else(|| assignment.lightest(at));
        if assignment.nodes[at].is_none() {
            assignment.displace(at);
        }
    }
    while assignment.improve() {}
    let outcome = |(request, node): (&ShardRequest, Option<&str>)| {
        let why = || request.candidates(view).err().unwrap_or(Unplaced::Exlocated);
        (request.shard_id.clone(), node.map(str::to_owned).ok_or_else(why))
    };
    requests.iter().zip(assignment.nodes).map(outcome).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::{Leased, NodeInfo};

    fn leased<T>(value: T) -> Leased<T> {
        Leased { value, lease: Default::default(), since: 0 }
    }

    fn join(view: &mut View, name: &str, tags: &[&str]) {
        let tags = tags.iter().map(|tag| tag.to_string()).collect();
        let apps = [("app".to_owned(), String::new())].into();
        view.nodes.insert(name.into(), leased(NodeInfo { tags, apps, is_ready: true, ..NodeInfo::default() }));
    }

    fn requests(count: usize) -> Vec<ShardRequest> {
        let request = |shard| ShardRequest {
            shard_id: ShardId { app: "app".into(), shard },
            tags: [].into(),
            apart_from: [].into(),
            is_relocatable: true,
        };
        (0..count).map(Shard::Files).chain((0..count).map(Shard::Keys)).map(request).collect()
    }

    /// Releases and claims one at a time and in any order, as nodes do. Returns how many were released.
    fn settle(view: &mut View, requests: &[ShardRequest], random: &mut fastrand::Rng) -> usize {
        for released in 0..1000 {
            loop {
                let holder =
                    |shard_id: &ShardId| view.holders.get(&shard_id.to_string()).map(|holder| holder.value.clone());
                let due = Vec::from_iter(
                    place(view, requests).into_iter().filter(|(shard_id, node)| holder(shard_id) != node.clone().ok()),
                );
                let Some((shard_id, node)) = random.choice(due) else { return released };
                if view.holders.remove(&shard_id.to_string()).is_some() {
                    break;
                }
                view.holders.insert(shard_id.to_string(), leased(node.unwrap()));
            }
        }
        panic!("the shards never come to rest");
    }

    #[test]
    fn each_stage_is_shared_out_evenly_and_a_lost_node_leaves_no_shard_without_one() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut view = View::default();
            let requests = requests(random.usize(1..9));
            for step in 0..8 {
                match random.choice(view.nodes.keys().cloned()).filter(|_| view.nodes.len() > 1 && random.bool()) {
                    Some(lost) => {
                        view.nodes.remove(&lost);
                        view.holders.retain(|_, holder| holder.value != lost);
                    }
                    None => join(&mut view, &format!("n{}-{step}", random.u8(..)), &[]),
                }
                let released = settle(&mut view, &requests, &mut random);
                assert!(released <= requests.len().div_ceil(view.nodes.len()) + 2, "seed {seed}: {released} moves");
                assert_eq!(view.holders.len(), requests.len());
                for stage in ["files", "keys"] {
                    let held = |node| {
                        view.holders
                            .iter()
                            .filter(|(shard_id, holder)| shard_id.contains(stage) && holder.value == node)
                            .count()
                    };
                    let loads = Vec::from_iter(view.nodes.keys().cloned().map(held));
                    assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "seed {seed}: {loads:?}");
                }
            }
        }
    }

    #[test]
    fn any_rules_come_to_rest_and_are_kept() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut view = View::default();
            let mut requests = requests(3);
            let apart =
                BTreeSet::from_iter(requests.iter().map(|request| request.shard_id.shard).filter(|_| random.bool()));
            for request in &mut requests {
                request.tags.extend(["a", "b"].map(String::from).into_iter().filter(|_| random.u8(..4) == 0));
                request.apart_from.extend(
                    apart
                        .iter()
                        .filter(|other| apart.contains(&request.shard_id.shard) && **other != request.shard_id.shard),
                );
            }
            for node in 0..4 {
                join(&mut view, &format!("n{node}"), &Vec::from_iter(["a", "b"].into_iter().filter(|_| random.bool())));
                settle(&mut view, &requests, &mut random);
                let holder = |shard| view.holders.get(&format!("app/{shard}")).map(|holder| &holder.value);
                for (request, node) in
                    requests.iter().filter_map(|request| Some((request, holder(request.shard_id.shard)?)))
                {
                    assert!(view.nodes[node].value.tags.is_superset(&request.tags), "seed {seed}");
                    assert!(request.apart_from.iter().all(|other| holder(*other) != Some(node)), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_shard_gives_way_to_one_that_has_no_other_node() {
        let mut view = View::default();
        let mut requests = requests(1);
        requests[0].apart_from = [Shard::Keys(0)].into();
        requests[1].apart_from = [Shard::FIRST].into();
        requests[1].tags.insert("big".into());
        join(&mut view, "a", &["big"]);
        view.holders.insert("app/files-0".into(), leased("a".into()));
        let nodes = |view: &View| Vec::from_iter(place(view, &requests).into_values());
        assert_eq!(nodes(&view), [Ok("a".into()), Err(Unplaced::Exlocated)]);
        join(&mut view, "b", &[]);
        assert_eq!(nodes(&view), [Ok("b".into()), Ok("a".into())]);
    }
}
