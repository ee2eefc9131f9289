//! The option `hosts`: a list of addresses, or a map from each host's name to its address or its own options.

use millrace_config::{Node, all};

pub(crate) const KEY: &str = "hosts";
const MAX_HOSTS: usize = 1000;

/// For each host, the node of its name and the node of its value.
pub(crate) fn entries(hosts: &Node) -> Option<Vec<(&Node, &Node)>> {
    Some(match hosts.is_map() {
        true => hosts.entries()?.iter().map(|(name, value)| (name, value)).collect(),
        false => hosts.one_or_more()?.iter().map(|address| (address, address)).collect(),
    })
}

/// A name is the first folder in the paths of its host's files.
pub(super) fn read_names(hosts: &Node) -> Option<Vec<String>> {
    let entries = entries(hosts)?;
    if !(1..=MAX_HOSTS).contains(&entries.len()) {
        return hosts.refuse(format!("a source has from 1 to {MAX_HOSTS} hosts"), "");
    }
    let read = |(name, _): &(&Node, _)| if hosts.is_map() { name.name() } else { name.text() }.map(str::to_owned);
    let names = all(entries.iter().map(read))?;
    match (1..names.len()).find(|at| names[..*at].contains(&names[*at])) {
        Some(at) => entries[at].0.refuse("this host is listed twice", ""),
        None => Some(names),
    }
}
