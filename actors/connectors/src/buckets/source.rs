//! Reads the objects below a prefix, in the order of their keys. The objects stay in the bucket, and the source
//! remembers them. A store offers only a listing to find new ones, so the source polls.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use millrace_checkpoint::{AppStore, Change, KnownBy, LedgerEntry};
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_formats::Compression;
use object_store::path::Path;
use object_store::{Error, GetOptions};
use tokio::sync::watch;

use super::errors::is_archived;
use super::memory::{self, ReadObject};
use super::probes::probe_reading;
use super::{Client, Listed, Location, Provider, Refused};
use crate::api::{
    Ack, AfterReading, AppContext, AppView, Capabilities, Content, FailedInput, FailedUnit, InputFile, Probe, Retry,
    Rewind, SourceConfig, SourceContext, SourceSpec, Split,
};
use crate::disk::identity::Stat;
use crate::disk::scratch_file;
use crate::fault::{DynError, Fault};
use crate::file_store::selection::FileOrder;
use crate::file_store::{DUPLICATE_SCOPE, DUPLICATES, PATTERN, SKIP_MEMBERS, members};
use crate::logbook::LoggedInput;
use crate::net::cannot;
use crate::streaming::MAX_FETCHED_UNITS;
use crate::{clock, connector_state};

const UNUSABLE_KEY: &str = "its key cannot be fetched: it begins or ends with `/`, or has `//`, a control character, or \
                            `.` or `..` as a part. Copy the object to a key without these";

const EVERY: Opt = Opt::new("every", Kind::Duration, "The time between two listings of the bucket.").default("10s");

pub(crate) const SOURCE_OPTIONS: &[Opt] = &[PATTERN, SKIP_MEMBERS, EVERY, DUPLICATES, DUPLICATE_SCOPE];

pub(crate) struct BucketSource<P> {
    provider: P,
    period: Duration,
}

impl<P: Provider> BucketSource<P> {
    pub(crate) fn read(options: Fields, provider: Option<P>) -> Option<Arc<dyn SourceConfig>> {
        let period = options.value(EVERY, Node::positive_duration);
        Some(Arc::new(Self { provider: provider?, period: period? }))
    }
}

impl<P: Provider> SourceConfig for BucketSource<P> {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            reports_progress: true,
            can_be_sharded: true,
            after_reading: AfterReading::StaysInStore,
            is_client: true,
            ..Capabilities::default()
        }
    }

    fn rewind(&self, _: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
        Ok(Rewind::unless_it_has_read(later))
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(run(&self.provider, self.period, context))
    }

    fn probe(&self, _: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        vec![probe_reading(&self.provider)]
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        Some(MAX_FETCHED_UNITS)
    }

    fn failed_input(&self, AppContext { store, .. }: AppContext, unit: FailedUnit) -> Result<FailedInput, Fault> {
        let place = || format!("{} in {}", String::from_utf8_lossy(&unit.input.name), unit.input.directory);
        Ok(failure_key(store, unit)?.map_or(FailedInput::Gone, |_| FailedInput::At(place())))
    }

    fn retry(&self, AppContext { store, .. }: AppContext, unit: FailedUnit) -> Result<Retry, Fault> {
        let Some(key) = failure_key(store, unit)? else { return Ok(Retry::Nothing) };
        store.change_notes(&[Change::Delete { key }])?;
        Ok(Retry::AtNextListing(OsStr::from_bytes(&unit.input.name).into()))
    }
}

/// The key under which the source remembers that the object has failed in this unit.
fn failure_key(store: &AppStore, FailedUnit { entry, input, .. }: FailedUnit) -> Result<Option<Vec<u8>>, Fault> {
    let known = memory::objects(store, &input.directory, &input.name)?;
    Ok(known.into_iter().find(|object| object.read.failed_in == Some(entry.unit)).map(|object| object.key))
}

struct Objects<'a, P: Provider> {
    bucket: &'a Location,
    client: P::Client,
    context: SourceContext<'a>,
    /// The state keys of the objects whose units have not committed yet.
    in_flight: watch::Sender<HashSet<Vec<u8>>>,
}

/// The outcome of a download.
enum Download {
    Whole,
    /// The object was deleted or changed after it was listed.
    Changed,
    /// The object's unit fails with this cause.
    Unreadable(String),
    /// Access was denied, to all objects or only to this one. It is tried again after each listing.
    Denied(DynError),
}

enum Access {
    Allowed,
    Denied(Fault),
}

fn version(object: &Listed) -> String {
    object.e_tag.clone().unwrap_or_else(|| format!("{} {}", object.last_modified, object.size))
}

impl<P: Provider> Objects<'_, P> {
    /// Whether the object is input. Dot-files and empty objects, such as folder markers, are not. `name` is relative to
    /// the folder.
    fn is_input(&self, name: &str, object: &Listed) -> bool {
        let spec = self.context.source;
        let last = name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let is_hidden = name.split('/').any(|part| part.starts_with('.') && part != "." && part != "..");
        object.size > 0
            && !is_hidden
            && spec.rules.pattern.as_ref().is_none_or(|pattern| pattern.is_match(last))
            && self.context.app.takes(&spec.name, name.as_ref())
    }

    /// Whether this version has been read. An entry for an endpoint that no source uses any more counts too, because
    /// the store may have moved.
    fn is_known(&self, place: &str, name: &str, version: &str) -> Result<bool, Fault> {
        if let Some(own) =
            self.context.store.note::<ReadObject>(&memory::object(place, name.as_bytes(), self.bucket.endpoint()))?
        {
            return Ok(own.version == version);
        }
        let is_in_use = |endpoint: &[u8]| {
            let mut sources =
                self.context.app.sources().into_iter().filter_map(SourceSpec::config_as::<BucketSource<P>>);
            sources.any(|source| source.provider.location().endpoint().as_bytes() == endpoint)
        };
        let mut others = memory::objects(self.context.store, place, name.as_bytes())?;
        others.retain(|other| !other.endpoint.as_deref().is_some_and(is_in_use));
        Ok(others.iter().any(|other| other.read.version == version))
    }

    async fn download(&self, object: &Listed, file: &mut impl Write) -> Result<Download, DynError> {
        // The library would normalise such a key, and fetch a different object.
        let Some(location) = Path::parse(&object.key).ok().filter(|path| path.as_ref() == object.key) else {
            return Ok(Download::Unreadable(UNUSABLE_KEY.into()));
        };
        let options = GetOptions { if_match: object.e_tag.clone(), ..GetOptions::default() };
        let mut chunks = match self.client.store().get_opts(&location, options).await {
            Err(Error::NotFound { .. } | Error::Precondition { .. }) => return Ok(Download::Changed),
            Err(error) if is_archived(&error) => {
                let why = "it is in an archive storage class, such as Glacier. Restore it, and `reprocess --failed`";
                return Ok(Download::Unreadable(why.into()));
            }
            Err(error @ Error::PermissionDenied { .. }) => return Ok(Download::Denied(error.into())),
            found => found?.into_stream(),
        };
        while let Some(chunk) = chunks.try_next().await? {
            file.write_all(&chunk)?;
        }
        Ok(Download::Whole)
    }

    async fn take(&self, object: &Listed, name: &str) -> Result<Access, Fault> {
        let SourceContext { position: source, engine, .. } = self.context;
        let place = self.bucket.to_string();
        let version = version(object);
        let key = memory::object(&place, name.as_bytes(), self.bucket.endpoint());
        // Check in this order, because an object is stored as read before it leaves `in_flight`.
        if self.in_flight.borrow().contains(&key) || self.is_known(&place, name, &version)? {
            return Ok(Access::Allowed);
        }
        let permit = engine.acquire_permit().await;
        let fetch_error = |error: DynError| cannot("fetch", &format!("{name:?} of {place}"), &error);
        let mut file = scratch_file(&self.context.resources.state)?;
        let failure = match self.download(object, &mut file).await.map_err(fetch_error)? {
            Download::Whole => None,
            Download::Unreadable(cause) => Some(cause),
            Download::Denied(error) => return Ok(Access::Denied(fetch_error(error))),
            Download::Changed => {
                tracing::warn!("{name:?} of {place} changed or went away as it was taken, so none of it counts yet");
                return Ok(Access::Allowed);
            }
        };
        self.in_flight.send_modify(|keys| _ = keys.insert(key.clone()));
        let its_key = key.clone();
        let change = move |entry: &LedgerEntry| {
            Ok(vec![connector_state::put(key, &ReadObject { version, failed_in: entry.failed_in() })])
        };
        let in_flight = self.in_flight.clone();
        let ack = Ack::with_state(change).on_commit(move |_| in_flight.send_modify(|keys| _ = keys.remove(&its_key)));
        let is_archive = failure.is_none() && members::is_archive(self.context.source, file.path(), name.as_ref());
        let content = Content::InternalFile {
            path: Arc::new(file.into_temp_path()),
            compression: Compression::of_name(name),
            known_by: KnownBy::Content,
        };
        let changed_at = object.last_modified.parse().map_or(0, Timestamp::as_microsecond).into();
        let input = InputFile::synthetic(source, place, name.into(), Stat { inode: 0, size: object.size, changed_at });

        let split = Split { failure, ..Split::new(input, content, ack) };
        if is_archive {
            drop(permit);
            members::submit(self.context, split, &FileOrder::Name).await?;
        } else {
            engine.dispatch(split, permit).await;
        }
        Ok(Access::Allowed)
    }

    /// Reads the new objects in the folder. An object to which access is denied does not block the others.
    async fn take_all(&self) -> Result<(), Fault> {
        let folder = self.bucket.folder();
        // A sender that writes `/in/a.csv` means the folder `in` too. Such an object is named by its whole key.
        let rooted = (P::Client::HAS_ROOTED_KEYS && !folder.is_empty()).then(|| format!("/{folder}"));
        let mut first_denial = None;
        for prefix in [&folder].into_iter().chain(&rooted) {
            let mut token = None;
            loop {
                let page = match self.client.page(prefix, token.as_deref()).await {
                    // A policy may allow only the folder itself, and some stores allow no such keys.
                    Err(error) if *prefix != folder && error.is::<Refused>() => break,
                    page => page.map_err(|error| cannot("list", self.bucket, &error))?,
                };
                for object in page.objects.iter().filter(|object| object.key.starts_with(prefix)) {
                    let name = object.key.strip_prefix(&folder).unwrap_or(&object.key);
                    if self.is_input(name, object)
                        && let Access::Denied(fault) = self.take(object, name).await?
                    {
                        first_denial.get_or_insert(fault);
                    }
                }
                token = page.next.filter(|token| !token.is_empty());
                if token.is_none() {
                    break;
                }
            }
        }
        let Some(denial) = first_denial else { return Ok(()) };
        // The error pauses the app, which would abandon the uncommitted units of the other objects.
        let _ = self.in_flight.subscribe().wait_for(HashSet::is_empty).await;
        Err(denial)
    }
}

async fn run<P: Provider>(provider: &P, period: Duration, context: SourceContext<'_>) -> Result<(), Fault> {
    let bucket = provider.location();
    let client = provider.client().map_err(|error| cannot("list", bucket, &error))?;
    let objects = Objects::<P> { bucket, client, context, in_flight: watch::Sender::default() };
    loop {
        let request = context.engine.begin_request();
        let began = clock::now();
        objects.take_all().await?;
        context.engine.report_progress(began);
        drop(request);
        if !context.is_endless {
            return Ok(());
        }
        tokio::time::sleep(period).await;
    }
}
