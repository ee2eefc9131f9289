//! Makes loads, and keeps the storage and the catalog in step: a version is durable before any unit sees it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_connectors::clock;
use millrace_connectors::file_store::readiness::lacks_line_end;
use millrace_formats::Compression;
use millrace_lookup::{Action, Changes, Provenance, SourceLoad, Switch, Undone, Version};

use super::catalog::SegmentSlot;
use super::request::{RowsForm, UndoneRows};
use super::version_builder::VersionBuilder;
use super::{Catalog, KeepGoing, Load, LoadKind, LoadPart, Loaded, LookupError, Rows, SegmentChange, undone};
use crate::errors::counted;

pub(super) struct SegmentLoader {
    pub(super) catalog: Arc<Catalog>,
    /// The directory for temporary files.
    pub(super) scratch: PathBuf,
}

/// A segment's next version, while a load is under way.
struct StagedVersion<'a> {
    slot: &'a SegmentSlot,
    version: Version,
    loaded_at: i64,
    actions: Vec<&'static str>,
    origins: Vec<String>,
    changes: Changes,
    provenance: Provenance,
    undone: Undone,
    /// Whether the rows are from a file whose last line has no end, and that may therefore be truncated.
    may_be_cut: bool,
}

impl StagedVersion<'_> {
    /// Whether the load has brought all rows. Only a comparison can then tell what has changed.
    fn is_whole(&self) -> bool {
        self.actions.iter().any(|action| [LoadKind::Replace.name(), "rollback"].contains(action))
    }

    /// A delete that finds no row makes no version, which would push an earlier one out of the history. A command file
    /// needs one to be remembered by.
    fn is_idle(&self) -> bool {
        self.actions.iter().all(|action| *action == LoadKind::Delete.name())
            && self.changes.removed == 0
            && self.provenance.command.is_none()
    }

    fn check_shrinkage(&self) -> Result<(), LookupError> {
        let before = self.slot.version().map_or(0, |version| version.rows());
        let after = self.version.rows();
        let name = self.slot.plan.name();
        let limit = self.slot.plan.max_shrink_percent(before);
        let effect = match after {
            // A rollback is never refused: its rows were accepted before, and it is usually urgent.
            _ if after >= before || self.actions == ["rollback"] => return Ok(()),
            0 => format!("empty the segment `{name}`, which has {}", counted(before, "row")),
            _ if self.may_be_cut && limit < 100 => format!(
                "shrink the segment `{name}` from {before} rows to {after}, by a file that seems cut short: its last \
                 line has no end"
            ),
            _ if (before - after) * 100 <= before * limit => return Ok(()),
            _ => format!(
                "shrink the segment `{name}` from {before} rows to {after}, by more than {limit}% \
                 (`max_shrink_percent`)"
            ),
        };
        Err(LookupError::Conflict(format!("this would {effect}; if that is meant, load it with `force`")))
    }
}

impl SegmentLoader {
    fn version_builder<'a>(&'a self, slot: &'a SegmentSlot, keep_going: KeepGoing<'a>) -> VersionBuilder<'a> {
        let storage = &self.catalog.storage;
        let scratch = &self.scratch;
        VersionBuilder { storage, scratch, slot, number: storage.current(slot.plan.name()) + 1, keep_going }
    }

    /// The current version in storage and when it was loaded, unless the catalog already has it.
    fn unpublished(&self, slot: &SegmentSlot) -> Result<Option<(Version, i64)>, StoreError> {
        let newest = self.catalog.storage.history(slot.plan.name()).into_iter().next();
        let Some(record) =
            newest.filter(|record| Some(record.version) != slot.version().map(|version| version.number()))
        else {
            return Ok(None);
        };
        let version = self.catalog.storage.version(&slot.plan.segment.definition, record.version)?;
        Ok(Some((
            version.ok_or_else(|| StoreError::damaged("a segment's current version has no rows"))?,
            record.loaded_at,
        )))
    }

    /// Puts the stored versions into the catalog, if they fit the segments' current definitions.
    pub(super) fn catch_up(&self) -> Result<(), StoreError> {
        let mut stored = Vec::new();
        for slot in &self.catalog.segments {
            match self.unpublished(slot)? {
                Some((version, loaded_at)) if version.fits() => stored.push((slot, version, loaded_at)),
                // The old version is withdrawn, because no unit may see older rows than the units on other nodes.
                Some(_) if self.catalog.shared.is_some() => {
                    let state = &mut *slot.state.lock();
                    state.version = None;
                    state.last_error = Some("its rows are indexed for another version of the app file".into());
                }
                _ => {}
            }
        }
        self.publish(stored);
        self.catalog.storage.collect()
    }

    /// Rebuilds the indexes of a stored version that does not fit the segment's current definition.
    pub(super) fn reindex(&self, slot: &SegmentSlot, keep_going: KeepGoing) -> Result<(), StoreError> {
        let Some((old, loaded_at)) = self.unpublished(slot)? else { return Ok(()) };
        let actions = vec!["reindex"];
        let origins = vec![format!("version {}", old.number())];
        let changes = Changes::default();
        let provenance = Provenance::default();
        let reindexed = self.version_builder(slot, keep_going).reindex(&old);
        match reindexed.and_then(|version| {
            self.switch(
                vec![StagedVersion {
                    may_be_cut: false,
                    slot,
                    version,
                    loaded_at,
                    actions,
                    origins,
                    changes,
                    provenance,
                    undone: Undone::default(),
                }],
                keep_going,
            )
        }) {
            Err(LookupError::Storage(error)) => return Err(error),
            Ok(()) | Err(LookupError::Interrupted) => {}
            Err(why) => refuse(slot, format!("{why}; load it again")),
        }
        Ok(())
    }

    /// After [`LookupError::Storage`] the outcome is unknown. After any other error nothing has changed.
    pub(super) fn load(&self, load: &Load, keep_going: KeepGoing) -> Result<Vec<Loaded>, LookupError> {
        let Load { parts, force, dry_run } = load;
        // A dry run, or a request for a version that does not exist, does not count as a refused load.
        let record_refusal = |segment: &str, error: &LookupError| match (error, self.catalog.slot(segment)) {
            (LookupError::Interrupted | LookupError::NotFound(_), _) | (_, Err(_)) => {}
            _ if *dry_run => {}
            (error, Ok(slot)) => refuse(slot, error.to_string()),
        };
        parts.iter().try_for_each(|part| self.check_version(part))?;
        let mut staged: Vec<StagedVersion> = Vec::new();
        for part in parts {
            let earlier = staged.extract_if(.., |staged| staged.slot.plan.name() == part.segment).next();
            let next = self.stage(part, earlier, keep_going);
            let next = next.map_err(|error| match &part.change {
                SegmentChange::Rows(_, Rows { origin: Some(origin), .. }) => error.within(origin),
                SegmentChange::Rows(kind, _) if parts.len() > 1 => {
                    error.within(&format!("{} of `{}`", kind.name(), part.segment))
                }
                _ => error,
            });
            staged.push(next.inspect_err(|error| record_refusal(&part.segment, error))?);
        }
        for staged in staged.iter().filter(|_| !force) {
            let checked = staged.check_shrinkage().and_then(|()| self.check_reload(staged));
            checked.inspect_err(|error| record_refusal(staged.slot.plan.name(), error))?;
        }
        for staged in staged.iter_mut().filter(|staged| !dry_run && staged.is_whole()) {
            self.count_changes(staged, keep_going)?;
        }
        let answers =
            staged.iter().map(|staged| self.answer(staged, *dry_run, keep_going)).collect::<Result<_, _>>()?;
        staged.retain(|staged| !dry_run && !staged.is_idle());
        if staged.is_empty() { Ok(answers) } else { self.switch(staged, keep_going).map(|()| answers) }
    }

    fn answer(&self, staged: &StagedVersion, dry_run: bool, keep_going: KeepGoing) -> Result<Loaded, LookupError> {
        let StagedVersion { slot, version, .. } = staged;
        let mut changes = staged.changes;
        let compare = || self.version_builder(slot, keep_going).compare(slot.version().as_deref(), version);
        let preview = dry_run.then(compare).transpose()?;
        if let Some(preview) = preview.as_ref().filter(|_| staged.is_whole()) {
            changes = Changes { not_found: changes.not_found, ..preview.changes() };
        }
        Ok(Loaded {
            segment: slot.plan.name().to_owned(),
            version: version.number() - u64::from(dry_run || staged.is_idle()),
            rows: version.rows(),
            added: changes.added,
            replaced: changes.replaced,
            removed: changes.removed,
            not_found: changes.not_found,
            undone: UndoneRows::of(&staged.undone),
            dry_run,
            preview,
        })
    }

    /// Counts what a whole new set of rows changes. Damaged rows must not keep the load that replaces them from being
    /// made, so they all count as removed.
    fn count_changes(&self, staged: &mut StagedVersion, keep_going: KeepGoing) -> Result<(), LookupError> {
        let current = staged.slot.version();
        let counted = match self.version_builder(staged.slot, keep_going).compare(current.as_deref(), &staged.version) {
            Err(LookupError::Storage(_)) => {
                let removed = current.map_or(0, |version| version.rows());
                Changes { added: staged.version.rows(), removed, ..Changes::default() }
            }
            compared => compared?.changes(),
        };
        staged.changes = Changes { not_found: staged.changes.not_found, ..counted };
        Ok(())
    }

    /// New content says what the rows should be. An edit of the app does not, so it must not undo later changes.
    fn check_reload(&self, staged: &StagedVersion) -> Result<(), LookupError> {
        let name = staged.slot.plan.name();
        let is_unfit = staged.slot.version().is_none();
        let is_only_edited = (self.catalog.storage.provenance(name).source.zip(staged.provenance.source))
            .is_some_and(|(last, next)| last.content == next.content && (last.recipe != next.recipe || is_unfit));
        match is_only_edited && staged.undone.rows > 0 {
            true => Err(LookupError::Conflict(undone::describe_refusal(name, &staged.undone))),
            false => Ok(()),
        }
    }

    fn check_version(&self, LoadPart { segment, if_version, .. }: &LoadPart) -> Result<(), LookupError> {
        match self.catalog.slot(segment).map(|_| self.catalog.storage.current(segment))? {
            current if if_version.is_empty() || if_version.contains(&current) => Ok(()),
            current => Err(LookupError::WrongVersion(format!("the segment `{segment}` is at version {current}"))),
        }
    }

    /// Builds one part's version. `earlier` is the result of the load's earlier parts for the same segment.
    fn stage<'a>(
        &'a self,
        part: &LoadPart,
        earlier: Option<StagedVersion>,
        keep_going: KeepGoing,
    ) -> Result<StagedVersion<'a>, LookupError> {
        let slot = self.catalog.slot(&part.segment)?;
        let current = slot.version();
        let version_builder = self.version_builder(slot, keep_going);
        let before = earlier.as_ref().map(|earlier| &earlier.version).or(current.as_deref());
        let ((version, changes), action, origin, provenance) = match &part.change {
            SegmentChange::Rollback(to) => {
                let to = to.unwrap_or(version_builder.number.saturating_sub(2));
                (
                    (version_builder.reindex(&self.catalog.kept_version(slot, to)?)?, Changes::default()),
                    "rollback",
                    format!("version {to}"),
                    Provenance::default(),
                )
            }
            SegmentChange::Rows(kind, rows) => {
                let unloaded = || {
                    LookupError::Conflict(format!("the segment `{}` has not been loaded as a whole yet", part.segment))
                };
                let built = match kind {
                    // Old versions are deleted first, so that loads in quick succession need the disk space of only
                    // one.
                    LoadKind::Replace => {
                        self.catalog.storage.collect()?;
                        version_builder.load(Action::Replace, rows)?
                    }
                    LoadKind::Update => version_builder.load(Action::Update(before.ok_or_else(unloaded)?), rows)?,
                    LoadKind::Delete => version_builder.load(Action::Delete(before.ok_or_else(unloaded)?), rows)?,
                };
                let sourced = |content| SourceLoad { content, recipe: slot.plan.recipe, at: clock::now() };
                let source = rows.source.filter(|_| *kind == LoadKind::Replace).map(sourced);
                (
                    built,
                    kind.name(),
                    rows.origin.clone().unwrap_or("api".into()),
                    Provenance { source, command: rows.command },
                )
            }
        };
        let undone = if provenance.source.is_some() { version_builder.undone_by(&version)? } else { Undone::default() };
        let may_be_cut = match &part.change {
            SegmentChange::Rows(LoadKind::Replace, rows) => {
                let format = slot.plan.decoding.format();
                rows.compression == Compression::None
                    && (rows.form != RowsForm::Declared || format.can_grow() && !format.has_footer_text())
                    && lacks_line_end(&rows.file)
            }
            _ => false,
        };
        let mut staged = StagedVersion {
            may_be_cut,
            slot,
            version,
            loaded_at: clock::now(),
            actions: vec![action],
            origins: vec![origin],
            changes,
            provenance,
            undone,
        };
        if let Some(StagedVersion { actions, origins, changes, provenance, undone, .. }) = earlier {
            if staged.provenance.source.is_none() {
                staged.undone = undone;
            }
            staged.actions.splice(..0, actions);
            staged.origins.splice(..0, origins);
            staged.origins.dedup();
            staged.changes.added += changes.added;
            staged.changes.replaced += changes.replaced;
            staged.changes.removed += changes.removed;
            staged.changes.not_found += changes.not_found;
            staged.provenance = staged.provenance.after(provenance);
        }
        Ok(staged)
    }

    fn switch(&self, staged: Vec<StagedVersion>, keep_going: KeepGoing) -> Result<(), LookupError> {
        let mut switches = Vec::new();
        for StagedVersion { slot, version, loaded_at, actions, origins, changes, provenance, undone, .. } in &staged {
            slot.version().map_or(Ok(()), |current| version.warm_like(&current))?;
            let action = actions.join(", ");
            let origin = origins.join(", ");
            switches.push(Switch {
                version,
                loaded_at: *loaded_at,
                action,
                origin,
                changes: *changes,
                provenance: *provenance,
                undone: undone.clone(),
            });
        }
        keep_going().then_some(()).ok_or(LookupError::Interrupted)?;
        let Catalog { storage, shared, shipper, .. } = &*self.catalog;
        match (shared, shipper) {
            (Some(shared), _) => shared.switch(storage, &switches)?,
            (None, Some(shipper)) => shipper.switch(storage, &switches, &|| _ = keep_going())?,
            (None, None) => storage.switch(&switches, |_| Ok(()))?,
        }
        for StagedVersion { slot, version, origins, undone, .. } in &staged {
            if undone.rows > 0 {
                slot.alert_of_undone(&undone::describe(
                    slot.plan.name(),
                    version.number(),
                    &origins.join(", "),
                    undone,
                ));
            }
            tracing::info!(
                "the segment `{}` is at version {}, with {}",
                slot.plan.name(),
                version.number(),
                counted(version.rows(), "row")
            );
        }
        self.publish(staged.into_iter().map(|staged| (staged.slot, staged.version, staged.loaded_at)).collect());
        Ok(())
    }

    fn publish(&self, versions: Vec<(&SegmentSlot, Version, i64)>) {
        // Freeing a large index is slow, so the old versions are dropped after the locks are released.
        let mut replaced = Vec::new();
        let _together = self.catalog.switching.write();
        for (slot, version, loaded_at) in versions {
            let state = &mut *slot.state.lock();
            replaced.push(state.version.replace(Arc::new(version)));
            state.fresh_at = Some(loaded_at);
            state.last_error = None;
        }
        self.catalog.shared.iter().for_each(|shared| shared.published());
        self.catalog.changes.send_replace(());
    }

    pub(super) fn copy_to(&self, directory: &Path) -> Result<(), StoreError> {
        self.catalog.storage.copy_to(directory)
    }
}

pub(super) fn refuse(slot: &SegmentSlot, why: String) {
    tracing::warn!("a load of the segment `{}` was refused: {why}", slot.plan.name());
    let mut state = slot.state.lock();
    state.refused_loads += 1;
    state.last_error = Some(millrace_config::conceal(&why).into_owned());
}
