//! Which actors share a thread: the `placement` of an app, and of its overlays.

use std::collections::{BTreeMap, BTreeSet};

use millrace_config::{Kind, Node, Opt, suggestion};

use super::AppPlan;
use super::names::{self, matching};

const NAME: Opt = Opt::new("name", Kind::Text, "A name by which an overlay can replace the group.");
const MEMBERS: Opt = Opt::new("members", Kind::TEXTS, "The names of actors. They may have * and ?.");
const GROUPS: Kind = Kind::List(&Kind::Map(&[NAME, MEMBERS]));
const COLOCATE: Opt = Opt::new("colocate", GROUPS, "The members of each of these groups share one thread.");
const EXLOCATE: Opt = Opt::new("exlocate", GROUPS, "No two members of one of these groups may share a thread.");
pub(super) const PLACEMENT: Opt =
    Opt::new("placement", Kind::Map(&[COLOCATE, EXLOCATE]), "Which actors share a thread.");

#[derive(Clone)]
struct Group {
    name: Option<String>,
    /// True for `colocate`, and false for `exlocate`.
    is_together: bool,
    members: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Placement {
    groups: Vec<Group>,
}

impl Group {
    fn describe(&self) -> String {
        let kind = if self.is_together { "colocate" } else { "exlocate" };
        self.name.as_ref().map_or(format!("an unnamed `{kind}` group"), |name| format!("the `{kind}` group `{name}`"))
    }
}

impl Placement {
    /// Adds a section's groups. A group replaces an earlier one of the same name. `actors` is empty if the app has
    /// other mistakes, and the section is then still checked.
    pub(super) fn change(&mut self, section: &Node, actors: &[String]) {
        let Some(options) = section.fields(&[COLOCATE, EXLOCATE]) else { return };
        let mut named = BTreeSet::new();
        let mut places = vec![section; self.groups.len()];
        for (kind, is_together) in [(COLOCATE, true), (EXLOCATE, false)] {
            for entry in options.get(kind).and_then(Node::list).unwrap_or_default() {
                let Some(group) = entry.fields(&[NAME, MEMBERS]) else { continue };
                let name = group.get(NAME).and_then(|node| match node.name()? {
                    name if !named.insert(name) => node.refuse(format!("there is already a group called `{name}`"), ""),
                    name => Some(name.to_owned()),
                });
                let patterns = group
                    .get(MEMBERS)
                    .map_or(Some(&[][..]), |list| if list.is_single() { list.one_or_more() } else { list.list() });
                let earlier = self.groups.iter().position(|known| name.is_some() && known.name == name);
                if patterns.is_some_and(<[Node]>::is_empty) && earlier.is_none() {
                    let known = suggestion(
                        name.as_deref().unwrap_or_default(),
                        self.groups.iter().filter_map(|known| known.name.as_deref()),
                    );
                    entry.problem("this group has no `members`, and there is none of its name to remove", known);
                }
                if let Some(earlier) = earlier {
                    self.groups.remove(earlier);
                    places.remove(earlier);
                }
                let members =
                    BTreeSet::from_iter(patterns.into_iter().flatten().flat_map(|pattern| matching(pattern, actors)));
                if !members.is_empty() {
                    self.groups.push(Group { name, is_together, members });
                    places.push(entry);
                }
            }
        }
        self.check(&places);
    }

    /// Each set of actors that share a thread, with the groups that put them together.
    fn shared_threads(&self) -> Vec<(BTreeSet<&String>, Vec<&Group>)> {
        let mut shared_threads = Vec::<(BTreeSet<&String>, Vec<&Group>)>::new();
        for group in self.groups.iter().filter(|group| group.is_together) {
            let met =
                shared_threads.extract_if(.., |(actors, _)| group.members.iter().any(|member| actors.contains(member)));
            let (actors, groups): (Vec<_>, Vec<_>) = met.chain([(group.members.iter().collect(), vec![group])]).unzip();
            shared_threads.push((actors.into_iter().flatten().collect(), groups.concat()));
        }
        shared_threads
    }

    fn check(&self, places: &[&Node]) {
        for (apart, place) in self.groups.iter().zip(places).filter(|(group, _)| !group.is_together) {
            for (actors, groups) in self.shared_threads() {
                if let [one, other, ..] =
                    Vec::from_iter(apart.members.iter().filter(|member| actors.contains(member)))[..]
                {
                    let together = Vec::from_iter(groups.iter().map(|group| group.describe())).join(" and ");
                    let message =
                        format!("{} keeps `{one}` and `{other}` apart, but they share a thread", apart.describe());
                    place.problem(message, format!("that follows from {together}"));
                }
            }
        }
    }

    /// The thread of each actor in a `colocate` group. It is named after a named group, or else after its first actor.
    fn threads(&self, app: &str) -> BTreeMap<String, String> {
        let mut threads = BTreeMap::new();
        for (actors, groups) in self.shared_threads() {
            let named = groups.iter().find_map(|group| group.name.as_ref()).map(|name| format!("{app}:{name}"));
            let thread = named.or_else(|| actors.first().copied().cloned()).unwrap_or_default();
            threads.extend(actors.into_iter().map(|actor| (actor.clone(), thread.clone())));
        }
        threads
    }
}

impl AppPlan {
    /// The one thread for all actors between a source and an immediate sink. There is none if the app has no such sink,
    /// or has a `placement`.
    pub(crate) fn immediate_thread(&self) -> Option<String> {
        let has_one = self.sinks.iter().any(|sink| sink.is_immediate) && self.placement.groups.is_empty();
        has_one.then(|| format!("{}:immediate", self.name))
    }

    /// Whether a source is the client of another system.
    pub(crate) fn has_clients(&self) -> bool {
        self.sources.iter().any(|source| source.capabilities().is_client)
    }

    /// Whether the listeners share that thread. It then outlives the actors, so it must not run a client's tasks.
    pub(crate) fn reads_on_immediate_thread(&self) -> bool {
        self.immediate_thread().is_some() && !self.has_clients()
    }

    /// The thread of each actor that shares one.
    pub(crate) fn threads(&self) -> BTreeMap<String, String> {
        let Some(thread) = self.immediate_thread() else { return self.placement.threads(&self.name) };
        let immediate = self.sinks.iter().filter(|sink| sink.is_immediate).map(|sink| names::sink(self, &sink.name));
        // Waking another thread takes longer than all the work on a record.
        let above = [names::ingestions(self), names::chains(self), vec![names::sequencer(self)]];
        let way = above.into_iter().chain(names::contexts(self)).flatten().chain(immediate);
        way.map(|actor| (actor, thread.clone())).collect()
    }
}
