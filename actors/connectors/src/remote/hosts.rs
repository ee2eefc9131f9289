//! The hosts of a source or a sink, each with its login and its directory.

use std::fmt;
use std::path::Path;

use millrace_config::{Fields, Kind, Node, Opt, all};

use super::{Server, sink, source};
use crate::api::{Connector, Guarantee, InputKind, Payload, SinkKind, SinkOptions, SourceKind};
use crate::file_store::hosts;

const HOST: Opt = Opt::new("host", Kind::Text, "The server: HOST or HOST:PORT.");
const DIRECTORY: Opt =
    Opt::new("directory", Kind::Text, "The directory on the server. A relative one starts where the login does.");

/// A directory on a server.
#[derive(Clone, PartialEq)]
pub(crate) struct Place<S> {
    pub(crate) server: S,
    pub(crate) directory: String,
}

impl<S: Server> fmt::Display for Place<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let home = if self.directory.starts_with('/') { "" } else { "/~/" };
        write!(f, "{}{home}{}", self.server, self.directory)
    }
}

/// The options of one host. Its own replace those that all hosts share.
#[derive(Clone, Copy)]
pub(crate) struct HostOptions<'a> {
    pub(crate) address: &'a Node,
    own: Option<Fields<'a>>,
    shared: Fields<'a>,
}

impl<'a> HostOptions<'a> {
    /// The map in which this option is to be read.
    pub(crate) fn with(self, option: Opt) -> Fields<'a> {
        self.own.filter(|own| own.get(option).is_some()).unwrap_or(self.shared)
    }

    fn place<S: Hosted>(self, base: &Path) -> Option<Place<S>> {
        let server = S::read(self, base);
        let directory = self.with(DIRECTORY).required(DIRECTORY).and_then(|node| match node.text()? {
            text if text.is_empty() || text.starts_with('~') || text.contains(char::is_control) => {
                node.refuse("this is no directory", "write `.` for the directory of the login, and `cdr` for one in it")
            }
            _ => node.string(),
        });
        Some(Place { server: server?, directory: directory? })
    }
}

/// A server that is named by its host, so that a source can have several.
pub(crate) trait Hosted: Server {
    /// The options of the login.
    const OPTIONS: &[Opt];

    fn read(options: HostOptions, base: &Path) -> Option<Self>;
}

fn host_options<S: Hosted>() -> Vec<Opt> {
    [&[HOST, DIRECTORY], S::OPTIONS].concat()
}

fn source_options<S: Hosted>() -> Vec<Opt> {
    let hosts = Opt::new(
        hosts::KEY,
        const { Kind::Either(&Kind::TEXTS, &Kind::Named(&Kind::Either(&Kind::Text, &Kind::Joined(host_options::<S>)))) },
        "The servers, each as HOST or HOST:PORT. A map gives them names, and may give each options of its own.",
    );
    [&[hosts, DIRECTORY], S::OPTIONS, source::OPTIONS].concat()
}

fn sink_options<S: Hosted>() -> Vec<Opt> {
    [host_options::<S>(), vec![sink::STAGING]].concat()
}

fn read_hosts<S: Hosted>(options: Fields, base: &Path) -> Option<Vec<Place<S>>> {
    let place = |(_, value): (&Node, &Node)| {
        let own = if value.is_map() { Some(value.fields(&host_options::<S>())?) } else { None };
        let address = own.map_or(Some(value), |own| own.required(HOST))?;
        HostOptions { address, own, shared: options }.place(base)
    };
    let mut entries = hosts::entries(options.required(hosts::KEY)?)?.into_iter();
    // A mistake in a shared option would be reported again for each further host.
    let first = place(entries.next()?)?;
    all([Some(first)].into_iter().chain(entries.map(place)))
}

/// The source and the sink of a protocol. `help` describes both.
pub(crate) const fn connector<S: Hosted>(help: &'static str) -> Connector {
    let source = SourceKind {
        option: Opt::new(S::SCHEME, Kind::Joined(source_options::<S>), help),
        guarantee: Guarantee::ExactlyOnce,
        input: InputKind::NamedFiles,
        read: |options| source::read(options, read_hosts::<S>(options.own, options.base)),
    };
    let sink = SinkKind {
        option: Opt::new(S::SCHEME, Kind::Joined(sink_options::<S>), help),
        guarantee: Guarantee::ExactlyOnce,
        payload: Payload::RemoteFiles,
        read: |SinkOptions { node, base, .. }| {
            let options = node.fields(&sink_options::<S>())?;
            let host = options.required(HOST).map(|address| HostOptions { address, own: None, shared: options });
            sink::read(options, host.and_then(|host| host.place::<S>(base)))
        },
    };
    Connector { source: Some(source), sink: Some(sink), ..Connector::NONE }
}
