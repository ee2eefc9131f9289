//! A source that collects files from one or more hosts. Each host has a collector of its own, so one that is slow or
//! down holds up no other.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, try_join_all};
use millrace_checkpoint::{AppStore, Change};
use millrace_config::{Kind, Node, Opt};
use millrace_operators::ALL_READ;
use parking_lot::Mutex;

use super::collector::Collector;
use super::disposal::{AFTER, Disposal};
use super::memory::{self, HostState, ReadFile};
use super::session::join;
use super::{Place, Server, probes};
use crate::api::{
    AfterReading, AppContext, AppView, Capabilities, FailedInput, FailedUnit, NOTHING_READ, Probe, Resources, Retry,
    Rewind, SourceConfig, SourceContext, SourceOptions, SourceSpec, StoreAccess, WaitingFile,
};
use crate::fault::Fault;
use crate::file_store::readiness::{MARKER, Marker, ORDER, RECURSIVE, read_order};
use crate::file_store::selection::FileOrder;
use crate::file_store::{DUPLICATE_SCOPE, DUPLICATES, PATTERN, SKIP_MEMBERS};
use crate::logbook::LoggedInput;

/// Enough for small files to share their commits.
const MAX_UNITS_IN_FLIGHT: usize = 64;

const SETTLE: Opt = Opt::new(
    "settle",
    Kind::Duration,
    "How long a file must stay unchanged before it is read. With a marker, it need not wait.",
)
.default("30s");
const EVERY: Opt = Opt::new("every", Kind::Duration, "The time between two listings of a host.").default("10s");
const COPIES: Opt = Opt::new("copies", Kind::Text, "A local directory that keeps a copy of each file.");
pub(crate) const OPTIONS: &[Opt] =
    &[RECURSIVE, PATTERN, SKIP_MEMBERS, SETTLE, MARKER, ORDER, EVERY, AFTER, COPIES, DUPLICATES, DUPLICATE_SCOPE];

/// The options that are the same for all protocols.
pub(super) struct Collection {
    pub(super) is_recursive: bool,
    pub(super) settle: Duration,
    pub(super) marker: Option<Marker>,
    pub(super) order: FileOrder,
    pub(super) period: Duration,
    pub(super) disposal: Disposal,
    pub(super) copies: Option<PathBuf>,
}

impl Collection {
    fn read(SourceOptions { own, rules, base, .. }: SourceOptions) -> Option<Self> {
        let is_recursive = own.value(RECURSIVE, Node::boolean);
        let marker = own.optional(MARKER, Marker::read);
        let settle = match own.get(MARKER) {
            Some(_) => own.or(SETTLE, Duration::ZERO, Node::duration),
            None => own.value(SETTLE, Node::duration),
        };
        let order = own.value(ORDER, |node| read_order(node, rules));
        let period = own.value(EVERY, Node::positive_duration);
        let copies = own.optional(COPIES, |node| Some(base.join(node.text()?)));
        let disposal = own.value(AFTER, |node| match Disposal::read(node)? {
            disposal if disposal.leaves() || own.get(MARKER).or(own.get(SETTLE)).is_some() => Some(disposal),
            _ => node.refuse(
                "a file that its sender still writes would lose records, so say how a complete file is recognised",
                "give a `marker`; or `settle: 0s` if the sender renames each file into place; or a `settle` longer than \
                 the sender ever keeps a file open",
            ),
        });
        Some(Self {
            is_recursive: is_recursive?,
            settle: settle?,
            marker: marker?,
            order: order?,
            period: period?,
            disposal: disposal?,
            copies: copies?,
        })
    }
}

pub(super) struct Host<S> {
    /// Empty for the only host of a source without `hosts`.
    pub(super) name: String,
    pub(super) place: Place<S>,
}

pub(super) struct RemoteSource<S> {
    name: String,
    pub(super) hosts: Vec<Host<S>>,
    pub(super) collection: Collection,
}

/// `places` are in the order of `hosts`. They are `None` after a mistake.
pub(crate) fn read<S: Server>(options: SourceOptions, places: Option<Vec<Place<S>>>) -> Option<Arc<dyn SourceConfig>> {
    let collection = Collection::read(options)?;
    let names = options.rules.hosts.iter().cloned().chain([String::new()]);
    let hosts = Vec::from_iter(names.zip(places?).map(|(name, place)| Host { name, place }));
    let is_target = |host: &Host<S>| collection.disposal.folder() == Some(host.place.directory.trim_end_matches('/'));
    if hosts.iter().any(|host| host.place.directory.starts_with('/') && is_target(host)) {
        return options.own.get(AFTER)?.refuse("the files would stay where they are", "name another directory");
    }
    Some(Arc::new(RemoteSource { name: options.name.to_owned(), hosts, collection }))
}

impl<S: Server> RemoteSource<S> {
    fn states(&self, resources: &Resources) -> impl Iterator<Item = (&Host<S>, Arc<Mutex<HostState>>)> {
        self.hosts.iter().map(|host| (host, memory::host_state(resources, &self.name, &host.name)))
    }

    /// All files that were waiting before this time have been submitted. A host that is down does not count.
    pub(super) fn progress(&self, resources: &Resources) -> i64 {
        let of_host = |state: &HostState| match state.failure {
            Some(_) => crate::clock::now(),
            None => state.oldest_ready().unwrap_or(ALL_READ).min(state.listed_at.unwrap_or(NOTHING_READ)),
        };
        self.states(resources).map(|(_, state)| of_host(&state.lock())).min().unwrap_or(NOTHING_READ)
    }

    async fn collect(&self, context: SourceContext<'_>) -> Result<(), Fault> {
        let collectors = self.hosts.iter().map(|host| Collector::new(self, host, context).run());
        tokio::select! {
            biased;
            () = context.engine.wind_down() => return Ok(()),
            collected = try_join_all(collectors) => collected?,
        };
        // Only a run with `--once` comes here. It fails, but only after it has read the hosts that are up.
        let causes = Vec::from_iter(self.down_hosts(context.resources).into_values());
        if causes.is_empty() { Ok(()) } else { Err(Fault::Retryable(causes.join("; "))) }
    }
}

impl<S: Server> SourceConfig for RemoteSource<S> {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            reports_progress: true,
            can_be_sharded: true,
            after_reading: AfterReading::StaysInStore,
            is_client: true,
            ..Capabilities::default()
        }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(self.collect(context))
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        Some(MAX_UNITS_IN_FLIGHT)
    }

    fn probe(&self, _: &dyn AppView, source: &SourceSpec) -> Vec<Probe> {
        let copies = self.collection.copies.iter().map(|directory| Probe::of_directory(directory, true));
        probes::of_source(self, &source.rules).into_iter().chain(copies).collect()
    }

    fn down_hosts(&self, resources: &Resources) -> BTreeMap<String, String> {
        self.states(resources)
            .filter_map(|(host, state)| Some((host.name.clone(), state.lock().failure.clone()?)))
            .collect()
    }

    fn directories_to_create(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.collection.copies.clone())
    }

    fn failed_input(&self, AppContext { store, .. }: AppContext, unit: FailedUnit) -> Result<FailedInput, Fault> {
        let place = |(host, path): (&str, String)| if host.is_empty() { path } else { format!("{path} on {host}") };
        Ok(failed_file(self, store, unit)?.map(place).map_or(FailedInput::Gone, FailedInput::At))
    }

    fn retry(&self, AppContext { store, .. }: AppContext, unit: FailedUnit) -> Result<Retry, Fault> {
        let Some((host, path)) = failed_file(self, store, unit)? else { return Ok(Retry::Nothing) };
        store.change_notes(&[Change::Delete { key: memory::key(&path, &self.name, host) }])?;
        Ok(Retry::AtNextListing(OsStr::from_bytes(&unit.input.name).into()))
    }

    fn rewind(&self, _: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
        Ok(Rewind::unless_it_has_read(later))
    }

    fn visit_waiting_files(
        &self,
        _: &dyn AppView,
        resources: &Resources,
        _: &dyn StoreAccess,
        visit: &mut dyn FnMut(WaitingFile),
    ) {
        self.states(resources).for_each(|(host, state)| state.lock().visit_unread(&host.name, visit));
    }

    fn read_until(&self, AppContext { resources, .. }: AppContext, _: i64, is_caught_up: bool) -> i64 {
        let oldest = self.states(resources).filter_map(|(_, state)| state.lock().oldest_ready()).min();
        if is_caught_up { oldest.unwrap_or(ALL_READ) } else { NOTHING_READ }
    }
}

/// The host and the path of the file that the source remembers to have failed in this unit.
fn failed_file<'s, S>(
    source: &'s RemoteSource<S>,
    store: &AppStore,
    FailedUnit { entry, input, .. }: FailedUnit,
) -> Result<Option<(&'s str, String)>, Fault> {
    let name = String::from_utf8_lossy(&input.name);
    for Host { name: host, place } in &source.hosts {
        let Some(path) = name.strip_prefix(host.as_str()) else { continue };
        let path = join(&place.directory, path.trim_start_matches('/'));
        let known = store.note::<ReadFile>(&memory::key(&path, &source.name, host))?;
        if known.is_some_and(|file| file.has_failed && file.unit == entry.unit) {
            return Ok(Some((host, path)));
        }
    }
    Ok(None)
}
