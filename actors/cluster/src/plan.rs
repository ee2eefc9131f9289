//! Which node is to hold which shard. Every node works it out from the same view, and so gets the same answer.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{Discriminant, discriminant};

use millrace_runtime::plan::{AppPlan, Shard};

use crate::registry::{Seat, View};

/// A shard, with what its app's rules ask of its node.
#[derive(Clone, Debug)]
pub(super) struct Demand {
    pub(super) seat: Seat,
    tags: BTreeSet<String>,
    /// The shards of its app that it may not share a node with.
    apart_from: BTreeSet<Shard>,
    pub(super) is_relocatable: bool,
}

impl Demand {
    pub(super) fn all_of(app: &AppPlan) -> impl Iterator<Item = Self> {
        app.shards().into_iter().map(|shard| {
            let rules = || app.sharding.rules.iter().filter(move |rule| rule.shards.contains(&shard));
            let exlocated = rules().filter(|rule| rule.exlocate).flat_map(|rule| rule.shards.iter().copied());
            Self {
                seat: Seat { app: app.name.clone(), shard },
                tags: rules().flat_map(|rule| rule.tags.iter().cloned()).collect(),
                apart_from: exlocated.filter(|other| *other != shard).collect(),
                is_relocatable: rules().all(|rule| rule.is_relocatable),
            }
        })
    }

    /// Its shards do the same work, so they are shared out evenly.
    fn stage(&self) -> (&str, Discriminant<Shard>) {
        (&self.seat.app, discriminant(&self.seat.shard))
    }

    /// The nodes that could hold it if it were alone, or why there are none.
    fn candidates<'a>(&self, view: &'a View) -> Result<Vec<&'a str>, String> {
        let seat = self.seat.to_string();
        let mut nodes = Vec::from_iter(view.nodes.iter().map(|(name, node)| (name.as_str(), &node.value)));
        nodes.retain(|(_, card)| card.is_ready && !card.is_leaving && card.apps.contains_key(&self.seat.app));
        let home = view.homes.get(&seat).or(view.holders.get(&seat).map(|holder| &holder.value));
        let may_stay =
            |home: &&String| view.nodes.get(*home).is_none_or(|node| node.value.tags.is_superset(&self.tags));
        let why = match home.filter(|_| !self.is_relocatable).filter(may_stay) {
            Some(home) => {
                nodes.retain(|(name, _)| name == home);
                format!("it is not relocatable, and waits for the node `{home}`")
            }
            None if nodes.is_empty() => "no node is ready".to_owned(),
            None => {
                nodes.retain(|(_, card)| card.tags.is_superset(&self.tags));
                format!("no node has the tags {}", Vec::from_iter(self.tags.iter().map(String::as_str)).join(", "))
            }
        };
        if nodes.iter().any(|(_, card)| !card.declined.contains(&seat)) {
            nodes.retain(|(_, card)| !card.declined.contains(&seat));
        }
        if nodes.is_empty() { Err(why) } else { Ok(nodes.into_iter().map(|(name, _)| name).collect()) }
    }
}

struct Draft<'a> {
    demands: &'a [Demand],
    /// Each by the position of its demand.
    candidates: Vec<Vec<&'a str>>,
    nodes: Vec<Option<&'a str>>,
}

impl<'a> Draft<'a> {
    /// The other shards on this node.
    fn beside(&self, at: usize, node: &str) -> impl Iterator<Item = (usize, &Demand)> {
        self.demands.iter().enumerate().filter(move |(other, _)| *other != at && self.nodes[*other] == Some(node))
    }

    /// Those of them that it may not be with.
    fn rivals(&self, at: usize, node: &str) -> Vec<usize> {
        let Demand { seat, apart_from, .. } = &self.demands[at];
        let is_rival = |other: &Demand| other.seat.app == seat.app && apart_from.contains(&other.seat.shard);
        self.beside(at, node).filter(|(_, other)| is_rival(other)).map(|(other, _)| other).collect()
    }

    /// How many others of its stage the node has, and how many in all.
    fn load(&self, at: usize, node: &str) -> (usize, usize) {
        let alike = self.beside(at, node).filter(|(_, other)| other.stage() == self.demands[at].stage());
        (alike.count(), self.beside(at, node).count())
    }

    fn lightest(&self, at: usize) -> Option<&'a str> {
        let free = self.candidates[at].iter().copied().filter(|node| self.rivals(at, node).is_empty());
        free.min_by_key(|node| self.load(at, node))
    }

    /// Takes a node from one rival, if that can go elsewhere.
    fn displace(&mut self, at: usize) {
        for node in self.candidates[at].clone() {
            let [rival] = self.rivals(at, node)[..] else { continue };
            self.nodes[at] = Some(node);
            match self.lightest(rival) {
                Some(other) => return self.nodes[rival] = Some(other),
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
        (0..self.demands.len()).filter_map(better).max().map(|(_, at, there)| self.nodes[at] = Some(there)).is_some()
    }
}

/// For each seat its node, or why it has none. A shard stays where it is unless a rule or the balance wants it elsewhere.
pub(super) fn plan(view: &View, demands: &[Demand]) -> BTreeMap<Seat, Result<String, String>> {
    let candidates = demands.iter().map(|demand| demand.candidates(view).unwrap_or_default()).collect();
    let mut draft = Draft { demands, candidates, nodes: vec![None; demands.len()] };
    let mut order = Vec::from_iter(0..demands.len());
    order.sort_by_key(|at| (draft.candidates[*at].len(), demands[*at].apart_from.is_empty()));
    for &at in &order {
        let holder = view.holders.get(&demands[at].seat.to_string()).map(|holder| holder.value.as_str());
        draft.nodes[at] =
            holder.filter(|node| draft.candidates[at].contains(node) && draft.rivals(at, node).is_empty());
    }
    for &at in &order {
        draft.nodes[at] = draft.nodes[at].or_else(|| draft.lightest(at));
        if draft.nodes[at].is_none() {
            draft.displace(at);
        }
    }
    while draft.improve() {}
    let outcome = |(demand, node): (&Demand, Option<&str>)| {
        let why = || demand.candidates(view).err().unwrap_or("`exlocate` leaves it no node".into());
        (demand.seat.clone(), node.map(str::to_owned).ok_or_else(why))
    };
    demands.iter().zip(draft.nodes).map(outcome).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::{Card, Leased};

    fn leased<T>(value: T) -> Leased<T> {
        Leased { value, lease: 0, since: 0 }
    }

    fn join(view: &mut View, name: &str, tags: &[&str]) {
        let tags = tags.iter().map(|tag| tag.to_string()).collect();
        let apps = [("app".to_owned(), String::new())].into();
        view.nodes.insert(name.into(), leased(Card { tags, apps, is_ready: true, ..Card::default() }));
    }

    fn demands(count: usize) -> Vec<Demand> {
        let demand = |shard| Demand {
            seat: Seat { app: "app".into(), shard },
            tags: [].into(),
            apart_from: [].into(),
            is_relocatable: true,
        };
        (0..count).map(Shard::Files).chain((0..count).map(Shard::Keys)).map(demand).collect()
    }

    /// Releases and claims one at a time and in any order, as nodes do. Returns how many were released.
    fn settle(view: &mut View, demands: &[Demand], random: &mut fastrand::Rng) -> usize {
        for released in 0..1000 {
            loop {
                let holder = |seat: &Seat| view.holders.get(&seat.to_string()).map(|holder| holder.value.clone());
                let due = Vec::from_iter(
                    plan(view, demands).into_iter().filter(|(seat, node)| holder(seat) != node.clone().ok()),
                );
                let Some((seat, node)) = random.choice(due) else { return released };
                if view.holders.remove(&seat.to_string()).is_some() {
                    break;
                }
                view.holders.insert(seat.to_string(), leased(node.unwrap()));
            }
        }
        panic!("the shards never come to rest");
    }

    #[test]
    fn each_stage_is_shared_out_evenly_and_a_lost_node_leaves_no_shard_without_one() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut view = View::default();
            let demands = demands(random.usize(1..9));
            for step in 0..8 {
                match random.choice(view.nodes.keys().cloned()).filter(|_| view.nodes.len() > 1 && random.bool()) {
                    Some(lost) => {
                        view.nodes.remove(&lost);
                        view.holders.retain(|_, holder| holder.value != lost);
                    }
                    None => join(&mut view, &format!("n{}-{step}", random.u8(..)), &[]),
                }
                let released = settle(&mut view, &demands, &mut random);
                assert!(released <= demands.len().div_ceil(view.nodes.len()) + 2, "seed {seed}: {released} moves");
                assert_eq!(view.holders.len(), demands.len());
                for stage in ["files", "keys"] {
                    let held = |node| {
                        view.holders
                            .iter()
                            .filter(|(seat, holder)| seat.contains(stage) && holder.value == node)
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
            let mut demands = demands(3);
            let apart = BTreeSet::from_iter(demands.iter().map(|demand| demand.seat.shard).filter(|_| random.bool()));
            for demand in &mut demands {
                demand.tags.extend(["a", "b"].map(String::from).into_iter().filter(|_| random.u8(..4) == 0));
                demand.apart_from.extend(
                    apart.iter().filter(|other| apart.contains(&demand.seat.shard) && **other != demand.seat.shard),
                );
            }
            for node in 0..4 {
                join(&mut view, &format!("n{node}"), &Vec::from_iter(["a", "b"].into_iter().filter(|_| random.bool())));
                settle(&mut view, &demands, &mut random);
                let holder = |shard| view.holders.get(&format!("app/{shard}")).map(|holder| &holder.value);
                for (demand, node) in demands.iter().filter_map(|demand| Some((demand, holder(demand.seat.shard)?))) {
                    assert!(view.nodes[node].value.tags.is_superset(&demand.tags), "seed {seed}");
                    assert!(demand.apart_from.iter().all(|other| holder(*other) != Some(node)), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_shard_gives_way_to_one_that_has_no_other_node() {
        let mut view = View::default();
        let mut demands = demands(1);
        demands[0].apart_from = [Shard::Keys(0)].into();
        demands[1].apart_from = [Shard::FIRST].into();
        demands[1].tags.insert("big".into());
        join(&mut view, "a", &["big"]);
        view.holders.insert("app/files-0".into(), leased("a".into()));
        let nodes = |view: &View| Vec::from_iter(plan(view, &demands).into_values());
        assert_eq!(nodes(&view), [Ok("a".into()), Err("`exlocate` leaves it no node".into())]);
        join(&mut view, "b", &[]);
        assert_eq!(nodes(&view), [Ok("b".into()), Ok("a".into())]);
    }
}
