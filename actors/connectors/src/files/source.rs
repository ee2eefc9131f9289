//! A source of files in local directories, as the engine sees it.

use crate::file_store::selection::FileOrder;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::{AppStore, LedgerEntry, StoreError};
use millrace_config::{Kind, Opt};
use millrace_formats::DecodingConfig;

use super::growing::CaughtUp;
use super::options::{DirectoryOptions, Handling, OPTIONS};
use super::scanner::Scanner;
use super::unread::Unread;
use super::{archive, directory_lock, listing, retry, returned, rewind};
use crate::api::{
    AfterReading, AppContext, AppView, Capabilities, Conflict, Directory, FailedInput, FailedUnit, Guarantee,
    InputFile, InputKind, NOTHING_READ, Probe, Resources, Retry, Rewind, SourceConfig, SourceContext, SourceKind,
    SourceOptions, SourceSpec, StateMismatch, StoreAccess, WaitingFile,
};
use crate::connector_state;
use crate::disk::identity::Stat;
use crate::disk::same_path;
use crate::fault::Fault;
use crate::file_store::memory::{self, SeenFile};
use crate::logbook::LoggedInput;

pub(super) const SOURCE: SourceKind = SourceKind {
    option: Opt::new("files", Kind::Map(OPTIONS), "Files in a directory."),
    guarantee: Guarantee::ExactlyOnce,
    input: InputKind::NamedFiles,
    read: |SourceOptions { name, own, decoding, rules, base }| {
        let options = DirectoryOptions::read(own, rules, base)?;
        Some(Arc::new(DirectorySource { name: name.to_owned(), decoding: decoding?.clone(), options }))
    },
};

pub struct DirectorySource {
    pub(super) name: String,
    pub(super) decoding: DecodingConfig,
    pub(super) options: DirectoryOptions,
}

/// The app's sources of this kind, in the order of the app file.
pub(super) fn directory_sources(app: &dyn AppView) -> impl Iterator<Item = &DirectorySource> {
    app.sources().into_iter().filter_map(SourceSpec::config_as)
}

impl DirectorySource {
    /// Replaces a source of any kind, to read files that an operator names.
    pub fn of_named_files(source: &SourceSpec) -> Self {
        let order = source.config_as::<Self>().map_or(FileOrder::Name, |own| own.options.order.clone());
        Self {
            name: source.name.clone(),
            decoding: source.decoding.clone(),
            options: DirectoryOptions::of_named_files(order),
        }
    }

    /// Whether the source would read a file of this name.
    pub fn wants(&self, name: &OsStr) -> bool {
        self.options.wants(name)
    }

    /// Whether a name in this directory belongs to this source. A file that two sources want belongs to the first.
    pub(super) fn owns<'a>(&'a self, app: &'a dyn AppView, directory: &Path) -> impl Fn(&OsStr) -> bool + use<'a> {
        let earlier = directory_sources(app).take_while(|other| other.name != self.name);
        let earlier_here = Vec::from_iter(earlier.filter(|other| other.options.watches(directory)));
        move |name| self.wants(name) && !earlier_here.iter().any(|other| other.wants(name))
    }

    pub(super) fn lacks_marker(&self, file: &Path) -> bool {
        self.options.marker.as_ref().is_some_and(|marker| !marker.of(file).exists())
    }

    /// Whether a file that stays in its directory has been read completely, and has not changed since.
    pub(super) fn has_read(
        &self,
        directory: &Directory,
        name: &Path,
        stat: Stat,
        resources: &Resources,
        store: &AppStore,
    ) -> Result<bool, Fault> {
        Ok(match self.options.handling {
            Handling::Move => false,
            Handling::Growing => resources.of_app::<CaughtUp>().lock().get(&directory.path.join(name)) == Some(&stat),
            Handling::ReadOnly => {
                let seen: Option<SeenFile> =
                    store.note(&memory::read_only_file(&self.name, &directory.configured, name))?;
                seen.is_some_and(|seen| stat.is_of(&seen.identity))
            }
        })
    }
}

impl SourceConfig for DirectorySource {
    fn capabilities(&self) -> Capabilities {
        let handling = self.options.handling;
        Capabilities {
            priority: self.options.priority,
            reports_progress: true,
            can_be_sharded: handling != Handling::Growing,
            reads_parts_of_files: handling == Handling::Growing,
            after_reading: match handling {
                Handling::ReadOnly => AfterReading::StaysInDirectory,
                Handling::Move | Handling::Growing => AfterReading::Gone,
            },
            runs_while_paused: true,
            ..Capabilities::default()
        }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let scanner = Scanner::new(self, context);
            if context.is_endless { scanner.watch().await } else { scanner.run_once().await }
        })
    }

    fn read_files<'a>(
        &'a self,
        context: SourceContext<'a>,
        files: Vec<InputFile>,
    ) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move { Scanner::new(self, context).read_files(files).await })
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        // The next slice of a growing file starts at the position that the last one has committed.
        (self.options.handling == Handling::Growing).then_some(1)
    }

    fn probe(&self, _: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        let is_written = self.options.handling == Handling::Move;
        let inputs = self.options.directories.iter().map(|directory| Probe::of_directory(&directory.path, is_written));
        inputs.chain(self.options.archive.directory.iter().map(|archive| Probe::of_directory(archive, true))).collect()
    }

    fn reads_directory(&self, directory: &Path) -> bool {
        self.options.watches(directory)
    }

    fn conflicts_in(&self, app: &dyn AppView) -> Vec<Conflict> {
        let mut earlier = directory_sources(app).take_while(|other| other.name != self.name);
        let shared =
            earlier.find_map(|other| other.options.disagrees_on_archive(&self.options)).map(|archive| Conflict {
                message: format!("{} is also the archive of a source with another `keep`", archive.display()),
                help: "give each its own",
            });
        let inputs = directory_sources(app).flat_map(|source| &source.options.directories);
        let used = Vec::from_iter(inputs.map(|directory| directory.path.clone()).chain(app.tables().into_values()));
        let mut expiring = self.options.archives().filter(|_| self.options.archive.keep.is_some());
        let misused =
            expiring.find(|archive| used.iter().any(|other| same_path(archive, other))).map(|archive| Conflict {
                message: format!("`keep` would delete from {}, which has another use", archive.display()),
                help: "give the archive a directory of its own",
            });
        shared.into_iter().chain(misused).collect()
    }

    fn conflict_with(&self, other: &SourceSpec) -> Option<String> {
        let other = &other.config_as::<Self>()?.options;
        if let Some(directory) = self.options.competes_with(other) {
            return Some(format!("would take each other's files from {}", directory.display()));
        }
        let archive = self.options.disagrees_on_archive(other)?;
        Some(format!("share the archive {}, and differ in its `keep`", archive.display()))
    }

    fn check_state(&self, store: &AppStore) -> Result<Option<StateMismatch>, StoreError> {
        let (kind, was) = match self.options.handling {
            Handling::Growing => (connector_state::READ_ONLY_FILES, "read_only"),
            Handling::Move | Handling::ReadOnly => (connector_state::GROWING_FILES, "growing"),
        };
        Ok(store.has_notes(&connector_state::key(kind, &[self.name.as_bytes(), &[]]))?.then(|| StateMismatch {
            message: format!("the source `{}` was `{was}`, and would now read its files a second time", self.name),
            help: "put it back as it was; or take those files out of its reach, and give it a new name",
        }))
    }

    /// A directory that is only read is not created. If it is missing, the app pauses and says so.
    fn directories_to_create(&self) -> Vec<PathBuf> {
        let inputs = self.options.directories.iter().filter(|_| self.options.handling == Handling::Move);
        let above_archives = self.options.archives().filter_map(|archive| archive.parent().map(Path::to_owned));
        inputs.map(|directory| directory.path.clone()).chain(above_archives).collect()
    }

    /// Fails if another server reads the source's files. Any other error is left to the first scan, which pauses the
    /// app and tries again.
    fn on_server_start(&self, AppContext { app, resources, .. }: AppContext) -> Result<(), Fault> {
        match directory_lock::renew(app, self, resources) {
            Err(refusal @ Fault::Fatal(_)) => Err(refusal),
            _ => Ok(()),
        }
    }

    fn archive(&self, app: &dyn AppView, entries: &[&LedgerEntry]) -> Result<(), Fault> {
        archive::move_inputs(app, &self.options, entries)
    }

    fn failed_input(&self, context: AppContext, unit: FailedUnit) -> Result<FailedInput, Fault> {
        let path = retry::failed_file(context, self, unit)?;
        let path = path.map(|path| std::path::absolute(&path).unwrap_or(path));
        Ok(path.map_or(FailedInput::Gone, |path| FailedInput::At(path.display().to_string())))
    }

    fn retry(&self, context: AppContext, unit: FailedUnit) -> Result<Retry, Fault> {
        retry::retry(context, self, unit)
    }

    fn rewind(&self, app: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
        rewind::rewind(self, app, later)
    }

    fn returned_files(&self, app: &dyn AppView, source: usize) -> Result<Vec<(u64, InputFile)>, Fault> {
        returned::list(app, self, source)
    }

    fn archived_since(&self, app: &dyn AppView, time: i64) -> Result<Vec<(PathBuf, Metadata)>, Fault> {
        archive::arrived_since(app, self, time)
    }

    fn locked_directory(&self, app: &dyn AppView) -> Option<PathBuf> {
        directory_lock::held_for(app, self)
    }

    fn visit_waiting_files(
        &self,
        app: &dyn AppView,
        resources: &Resources,
        store: &dyn StoreAccess,
        visit: &mut dyn FnMut(WaitingFile),
    ) {
        // A directory that cannot be listed pauses the app, which says why.
        let _ = listing::list(app, self, &resources.state, |file| {
            let has_read = |store: &AppStore| self.has_read(file.directory, file.name, file.stat(), resources, store);
            if self.options.handling == Handling::Move || !store.ask(&has_read)? {
                let is_ready = self.options.handling != Handling::Growing
                    && !self.lacks_marker(&file.directory.path.join(file.name));
                let since = (file.stat().changed_at / 1000) as i64;
                visit(WaitingFile { name: file.name, bytes: file.stat().size, since, is_ready });
            }
            Ok(())
        });
    }

    fn read_until(&self, AppContext { app, store, resources }: AppContext, began: i64, is_caught_up: bool) -> i64 {
        let mut unread = Unread::new(self, began);
        let listed = listing::list(app, self, &resources.state, |file| {
            if !self.has_read(file.directory, file.name, file.stat(), resources, store)? {
                unread.add(&file, false);
            }
            Ok(())
        });
        let is_known = listed.is_ok() && (is_caught_up || unread.has_whole_files);
        if is_known { unread.oldest(is_caught_up) } else { NOTHING_READ }
    }
}
