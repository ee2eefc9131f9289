//! Who may send, and with which secret.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use millrace_config::{Fields, Kind, Node, Opt, all};
use parking_lot::Mutex;

use crate::fault::DynError;
use crate::net::Secret;

/// How long a client counts as refused after its last request.
const REFUSAL_LIFE: Duration = Duration::from_secs(600);
const MAX_REFUSED_CLIENTS: usize = 100;

pub(super) const SECRET: Opt =
    Opt::new("secret", Secret::KIND, "The shared secret of any client. Write ${NAME}, or name a file.");
pub(super) const CLIENTS: Opt =
    Opt::new("clients", Kind::Named(&Secret::KIND), "For each address or network, such as 10.1.0.0/16, its secret.");

/// IPv4 is mapped into IPv6.
#[derive(Clone, Copy)]
struct Network {
    start: u128,
    length: u32,
}

/// The narrowest network comes first.
pub(super) struct Clients<S>(Vec<(Network, S)>);

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn network(text: &str) -> Option<Network> {
    let (address, length) = text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
    let address: IpAddr = address.parse().ok()?;
    let whole = if address.is_ipv4() { 32u32 } else { 128 };
    let open_bits = whole.checked_sub(length.map_or(Ok(whole), str::parse).ok()?)?;
    Some(Network { start: bits(address), length: 128 - open_bits })
}

impl Clients<Secret> {
    pub(super) fn read(options: Fields, base: &Path) -> Option<Self> {
        let client = |(name, secret): &(Node, Node)| {
            let network = network(name.text()?)
                .or_else(|| name.refuse("expected an IP address or a network", "such as 10.1.0.0/16"));
            network.zip(Secret::read(secret, base))
        };
        let any = options.optional(SECRET, |secret| Secret::read(secret, base));
        let mut clients = options.or(CLIENTS, Vec::new(), |clients| all(clients.entries()?.iter().map(client)))?;
        clients.extend(any?.map(|secret| (Network { start: 0, length: 0 }, secret)));
        clients.sort_by_key(|(network, _)| std::cmp::Reverse(network.length));
        if clients.is_empty() { options.missing("`secret` or `clients`") } else { Some(Self(clients)) }
    }

    pub(super) fn reveal(&self) -> Result<Clients<String>, DynError> {
        let reveal = |(network, secret): &(Network, Secret)| match secret.reveal()? {
            empty if empty.is_empty() => Err("a secret is empty, so anybody could send records".into()),
            secret => Ok((*network, secret)),
        };
        self.0.iter().map(reveal).collect::<Result<_, _>>().map(Clients)
    }
}

impl Clients<String> {
    pub(super) fn secret(&self, client: IpAddr) -> Option<&[u8]> {
        let found = self.0.iter().find(|(network, _)| (network.start ^ bits(client)).leading_zeros() >= network.length);
        Some(found?.1.as_bytes())
    }
}

/// The clients whose requests are dropped, by source. The protocol has no answer that would tell them.
#[derive(Default)]
pub(super) struct Refusals(Mutex<BTreeMap<(String, IpAddr), Refusal>>);

/// When, and why.
type Refusal = (Instant, &'static str);

impl Refusals {
    pub(super) fn add(&self, source: &str, client: IpAddr, why: &'static str) {
        let mut all = self.0.lock();
        all.retain(|_, (time, _)| time.elapsed() < REFUSAL_LIFE);
        let key = (source.to_owned(), client);
        if (all.len() < MAX_REFUSED_CLIENTS || all.contains_key(&key))
            && all.insert(key, (Instant::now(), why)).is_none()
        {
            tracing::warn!("the source `{source}` does not answer {client}: {why}");
        }
    }

    pub(super) fn remove(&self, source: &str, client: IpAddr) {
        self.0.lock().retain(|(its, address), _| *address != client || its != source);
    }

    pub(super) fn of(&self, source: &str) -> BTreeMap<String, String> {
        let all = self.0.lock();
        let recent = all.iter().filter(|((its, _), (time, _))| its == source && time.elapsed() < REFUSAL_LIFE);
        recent.map(|((_, client), (_, why))| (client.to_string(), why.to_string())).collect()
    }
}
