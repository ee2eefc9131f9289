//! The options of a source.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_config::{Kind, Node, Opt};
use millrace_formats::DecodingConfig;

use super::clients::{CLIENTS, Clients, Refusals, SECRET};
use super::dictionary::Dictionary;
use super::record::{DERIVED, Recorder};
use crate::api::{
    AppView, Capabilities, Guarantee, InputKind, Once, Probe, Resources, SourceConfig, SourceContext, SourceKind,
    SourceOptions, SourceSpec,
};
use crate::fault::Fault;
use crate::net::{Endpoint, LISTEN, Secret, probe_listening};
use crate::streaming::MAX_FETCHED_UNITS;

/// Clients wait for their answers, and try again after a few seconds.
const CUT_AGE: Duration = Duration::from_millis(200);

const DICTIONARIES: Opt =
    Opt::new("dictionaries", Kind::TEXTS, "Files with further attributes, in the format of FreeRADIUS.");

pub(super) const SOURCE: SourceKind = SourceKind {
    option: Opt::new("radius", Kind::Map(&[LISTEN, SECRET, CLIENTS, DICTIONARIES]), "RADIUS accounting requests."),
    guarantee: Guarantee::ExactlyOnce,
    input: InputKind::Objects,
    read: |options| Some(Arc::new(Server::read(options)?)),
};

pub(super) struct Server {
    name: String,
    pub(super) address: SocketAddr,
    pub(super) clients: Clients<Secret>,
    pub(super) recorder: Recorder,
}

fn read_dictionaries(files: &[Node], base: &Path) -> Option<Dictionary> {
    let mut dictionary = Dictionary::standard();
    for node in files {
        // Only comments have other bytes than ASCII, often in an old encoding.
        let text = |path: &Path| std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let added = dictionary.add_file(&base.join(node.text()?), &|path| node.named_file(path, text));
        added.map_or_else(|why| node.refuse(why, ""), Some)?;
    }
    Some(dictionary)
}

/// A field that no dictionary has would be NULL in every record.
fn unknown_field<'a>(decoding: &'a DecodingConfig, dictionary: &Dictionary) -> Option<&'a str> {
    let known = HashSet::<&str>::from_iter(dictionary.names().chain(DERIVED));
    let is_known = |name: &str| known.contains(name) || name.starts_with("vendor_") || name.starts_with("attribute_");
    decoding.types().flat_map(|schema| &schema.fields).map(|field| field.path()).find(|name| !is_known(name))
}

impl Server {
    fn read(SourceOptions { name, own, decoding, base, .. }: SourceOptions) -> Option<Self> {
        let listen = own.required(LISTEN);
        let address = listen.and_then(Endpoint::read_listen);
        let clients = Clients::read(own, base);
        let dictionary = read_dictionaries(own.or(DICTIONARIES, &[][..], Node::one_or_more)?, base)?;
        if let Some(field) = unknown_field(decoding?, &dictionary) {
            return own.get(DICTIONARIES).or(listen)?.refuse(
                format!("the schema has `{field}`, but no dictionary has such an attribute"),
                "write Acct-Session-Id as acct_session_id, and name a vendor's file in `dictionaries`",
            );
        }
        Some(Self {
            name: name.to_owned(),
            address: address?,
            clients: clients?,
            recorder: Recorder::new(dictionary, decoding?),
        })
    }
}

impl SourceConfig for Server {
    fn capabilities(&self) -> Capabilities {
        Capabilities { once: Once::StaysClosed, is_client: true, ..Capabilities::default() }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(super::run(self, context))
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        Some(MAX_FETCHED_UNITS)
    }

    fn cut_age(&self) -> Option<Duration> {
        Some(CUT_AGE)
    }

    fn exclusive(&self) -> Option<String> {
        (self.address.port() != 0).then(|| format!("the RADIUS port {}", self.address.port()))
    }

    fn down_hosts(&self, resources: &Resources) -> BTreeMap<String, String> {
        resources.of_app::<Refusals>().of(&self.name)
    }

    fn probe(&self, _: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        let outcome = self.clients.reveal().and_then(|_| probe_listening(std::net::UdpSocket::bind(self.address)));
        vec![Probe::new(format!("udp://{}", self.address), outcome)]
    }
}
