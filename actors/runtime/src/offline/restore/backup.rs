//! Restores a backup, and takes the apps' input and output back to its time.
//!
//! First everything is checked, and nothing is changed. A refusal lists all causes at once.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Access, AppStore};
use millrace_connectors::api::{AppView, Resources, Rewind};
use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::relocation::Relocation;
use millrace_connectors::fault::Fault;
use millrace_connectors::logbook::{self, LaterUnits, LoggedInput};
use millrace_connectors::paths;
use millrace_connectors::publishing::staging::{self, Stamp};
use millrace_history::History;
use millrace_lookup::LookupStorage;

use super::surroundings::{KnownFiles, check_stopped};
use super::{later_lookups, later_output};
use crate::engine::finish_committed;
use crate::errors::{StartError, counted};
use crate::plan::AppPlan;
use crate::state::{self, BackupManifest};
use crate::{numbering, spool, state_paths};

const BY_HAND: &str = "Restore the backup without the app files, and take the remaining steps by hand";

/// What the operator has said.
#[derive(Clone, Copy)]
pub struct BackupChoices {
    /// No consumer or destination has the output since the backup any more, so it may be written again.
    pub write_again: bool,
    /// No lookups have been loaded by hand since the backup.
    pub lookups_unchanged: bool,
    /// Leave the apps paused, so that the operator can repeat loads and set sequences.
    pub pause: bool,
}

/// What a restore has done with an app's files.
pub struct Rewound {
    pub app: String,
    pub inputs: usize,
    /// How many output files were moved away, and where to.
    pub withdrawn: Option<(usize, PathBuf)>,
}

/// What is to be done for one app.
struct Steps<'a> {
    app: &'a AppPlan,
    store: AppStore,
    /// Whether the app may have gone on after the backup.
    has_gone_on: bool,
    /// Whether every unit since the backup is known, and its input has been found.
    is_known: bool,
    inputs: Vec<Relocation>,
    spools: Vec<Relocation>,
    /// Each later output file, with its sink and its path within the sink's directory.
    outputs: Vec<(PathBuf, PathBuf)>,
    refusals: Vec<String>,
}

impl<'a> Steps<'a> {
    /// Adds the files that the app is known to have read to `known`.
    fn find(
        app: &'a AppPlan,
        unpacked: &Path,
        taken_at: i64,
        choices: BackupChoices,
        known: &mut KnownFiles,
    ) -> Result<Self, Fault> {
        let store = AppStore::open(&state_paths::app_database(unpacked, &app.name), Access::Existing)?;
        let is_stamped = Stamp::new(&app.name, store.id()?).is_on(&app.workplace)?;
        let marked = staging::marked_unit(&app.workplace)?.filter(|_| is_stamped);
        let has_gone_on = marked != Some(store.next_unit()? - 1);
        let mut steps = Self {
            app,
            store,
            has_gone_on,
            is_known: true,
            inputs: Vec::new(),
            spools: Vec::new(),
            outputs: Vec::new(),
            refusals: Vec::new(),
        };
        steps.check_history(unpacked)?;
        let later = logbook::since(&steps.store, &app.workplace, marked)?.unwrap_or_else(|why| {
            steps.is_known = false;
            steps.refusals.push(format!(
                "{} {why}, so it is not certain that all later input is still there. {BY_HAND}",
                app.workplace.display()
            ));
            LaterUnits::default()
        });
        known.add(&steps.store)?;
        known.digests.extend(later.inputs.iter().map(LoggedInput::digest));
        if !choices.pause {
            steps.check_lookups(unpacked, &later, choices)?;
        }
        if has_gone_on {
            steps.find_inputs(&later.inputs)?;
            steps.find_spools(unpacked)?;
            steps.find_outputs(taken_at)?;
            if !choices.pause {
                steps.check_sequences()?;
            }
            if let Some(marked) = marked.filter(|_| steps.is_known && !choices.write_again) {
                steps.ask_to_write_again(marked)?;
            }
        }
        Ok(steps)
    }

    fn check_history(&mut self, scratch: &Path) -> Result<(), Fault> {
        let Some(config) = &self.app.history else { return Ok(()) };
        let history = History::of_app(config, &self.app.name, scratch);
        if let Some(directory) = config.directory().filter(|directory| !directory.is_dir()) {
            self.refusals.push(format!(
                "the history's directory {} is missing. Mount it, and restore the history, which loses nothing. Only \
                 if it is lost for good, name a new place in `history.store`",
                directory.display()
            ));
        } else if history.abandonment()?.is_some() {
            self.refusals.push(format!("{history} has an abandoned history. Name a new place in `history.store`"));
        } else if history.exists()? {
            self.refusals.push(format!(
                "{history} has the app's history, which loses nothing. Leave the backup out of the command to restore \
                 that; or, to use the backup, name a new place in `history.store`"
            ));
        }
        Ok(())
    }

    fn check_lookups(&mut self, unpacked: &Path, later: &LaterUnits, choices: BackupChoices) -> Result<(), Fault> {
        let backup = LookupStorage::open(&state_paths::lookup_database(unpacked), Access::ReadOnly)?;
        for plan in &self.app.segments {
            let met = later.versions.get(plan.name());
            self.refusals.extend(later_lookups::refusal(plan, met, &backup, unpacked, choices.lookups_unchanged));
        }
        Ok(())
    }

    fn check_archives(&mut self, known: &KnownFiles, taken_at: i64) -> Result<(), Fault> {
        if let Some(files) = known.others_since(self.app, taken_at.saturating_mul(1_000_000))? {
            self.refusals.push(format!(
                "the archive has {files}, of which {} knows nothing, so that directory may be an old copy. If the app \
                 has not read those files, move them out of the archive. Otherwise: {BY_HAND}",
                self.app.workplace.display()
            ));
        }
        Ok(())
    }

    fn check_sequences(&mut self) -> Result<(), Fault> {
        for sink in &self.app.sinks {
            if numbering::goes_on_counting(sink, &self.store)? {
                self.refusals.push(format!(
                    "the sink `{}` may have used further {{sequence}} numbers. Set its `first_sequence` to the number \
                     that its consumer expects next; or add --pause, and decide later",
                    sink.name
                ));
            }
        }
        Ok(())
    }

    fn find_inputs(&mut self, later: &[LoggedInput]) -> Result<(), Fault> {
        let app = self.app;
        let has_read = BTreeSet::from_iter(later.iter().filter(|input| input.has_records).map(|input| &input.source));
        for name in has_read.iter().filter(|name| !app.has_source(name)) {
            self.refusals.push(format!("the source `{name}` has read later records. Put it back into the app file"));
        }
        for source in &app.sources {
            let name = &source.name;
            let own = Vec::from_iter(later.iter().filter(|input| input.source == *name));
            match source.config.rewind(app, &own)? {
                Rewind::Possible { files, is_in_order } => {
                    // Only returned files keep their order among those of other sources.
                    let is_in_order = is_in_order && (!files.is_empty() || has_read.len() == 1);
                    if has_read.contains(name) && !is_in_order && !app.graph.stateful_steps().is_empty() {
                        self.refusals.push(format!(
                            "the source `{name}` would read its later records in another order, so stateful steps may \
                             give other results. {BY_HAND}"
                        ));
                    }
                    self.inputs.extend(files);
                }
                Rewind::Missing(what) => {
                    self.is_known = false;
                    self.refusals.push(format!(
                        "the source `{name}` cannot read again what came after the backup: {what}. Put that input \
                         back, with the bytes that it had. Only if it is lost for good: {BY_HAND}"
                    ));
                }
                Rewind::Impossible(why) => self.refusals.push(format!(
                    "the source `{name}` cannot read again what came after the backup: {why}. {BY_HAND}"
                )),
            }
        }
        if let Some((_, stream)) = self.app.exports().next() {
            self.refusals.push(format!("the importers of the stream `{stream}` have read later rows. {BY_HAND}"));
        }
        Ok(())
    }

    fn find_spools(&mut self, unpacked: &Path) -> Result<(), Fault> {
        for (path, length) in spool::committed_files(&self.app.workplace, &self.store)? {
            let copy =
                state_paths::backed_up_spools(unpacked, &self.app.name).join(path.file_name().unwrap_or_default());
            if path.metadata().is_ok_and(|found| found.len() >= length) {
                continue;
            } else if copy.exists() && !path.exists() {
                self.spools.push(Relocation { from: copy, to: path, marker: None });
            } else {
                self.refusals.push(format!(
                    "{} had gathered rows at the backup, and has been written out or lost since. This backup does not \
                     have those rows, so nothing would write them again. Use another backup. Or: {BY_HAND}",
                    path.display()
                ));
            }
        }
        Ok(())
    }

    fn find_outputs(&mut self, taken_at: i64) -> Result<(), Fault> {
        let app = self.app;
        for (sink, table) in app.tables() {
            let later = later_output::find(&sink, &table, &self.store, taken_at)?;
            if table == app.table(&sink, None) {
                self.outputs.extend(later.into_iter().map(|name| (table.join(&name), Path::new(&sink).join(name))));
            } else if let Some(first) = later.first() {
                // Other programs may write to a sink's own directory, so its files are not ours to move.
                self.refusals.push(format!(
                    "{} has {} from after the backup, such as {first:?}. Remove those of the sink `{sink}`. If \
                     some are another program's: {BY_HAND}",
                    table.display(),
                    counted(later.len() as u64, "file"),
                ));
            }
        }
        Ok(())
    }

    fn ask_to_write_again(&mut self, marked: u64) -> Result<(), Fault> {
        let last = self.store.next_unit()? - 1;
        let output = self.app.workplace.display();
        let others = self.app.sinks.iter().filter(|sink| !sink.payload.is_local());
        let others = others.filter_map(|sink| Some(format!(", and from {}", sink.config.destination()?)));
        self.refusals.push(format!(
            "the backup ends at unit {last}, and {output} has seen unit {marked}. Restoring it reads {} again, \
             moves {} away, and writes their rows again under new names. First remove the rows of all units after \
             {last} from every consumer that has loaded them{}. Then add --write-again",
            counted(self.inputs.len() as u64, "input file"),
            counted(self.outputs.len() as u64, "output file"),
            String::from_iter(others),
        ));
        Ok(())
    }

    /// Gives the state new unit numbers, and lets each destination check that it has nothing from after the backup.
    fn check_destinations(&self, state: &Path) -> Result<(), Fault> {
        state::skip_used_numbers(&self.store)?;
        ensure_path(&self.app.workplace)?;
        self.spools.iter().try_for_each(Relocation::make)?;
        finish_committed(self.app, &self.store, &Resources::new(state, None, Default::default()))
    }

    fn move_files(&self) -> Result<Rewound, Fault> {
        let withdrawn = paths::withdrawn(&self.app.workplace, self.store.next_unit()?);
        for (path, name) in &self.outputs {
            Relocation { from: path.clone(), to: withdrawn.join(name), marker: None }.make()?;
        }
        self.inputs.iter().try_for_each(Relocation::make)?;
        let withdrawn = Some((self.outputs.len(), withdrawn)).filter(|(count, _)| *count > 0);
        Ok(Rewound { app: self.app.name.clone(), inputs: self.inputs.len(), withdrawn })
    }
}

/// `apps` must be the apps of the backup. An interrupted restore can be run again.
pub fn restore_backup(
    backup: &Path,
    apps: &[AppPlan],
    state: &Path,
    choices: BackupChoices,
) -> Result<(BackupManifest, Vec<Rewound>), StartError> {
    apps.iter().try_for_each(check_stopped)?;
    let (unpacked, mut contents) = state::unpack(backup, state)?;
    if BTreeSet::from_iter(apps.iter().map(|app| &app.name)) != BTreeSet::from_iter(contents.apps.keys()) {
        let names = Vec::from_iter(contents.apps.keys().map(|name| format!("`{name}`"))).join(", ");
        return Err(StartError::Unfit(format!("the backup has the apps {names}; give exactly their files")));
    }
    let mut all_steps = Vec::new();
    let mut known = KnownFiles::default();
    for app in apps {
        all_steps.push(Steps::find(app, unpacked.path(), contents.apps[&app.name].taken_at, choices, &mut known)?);
    }
    for steps in all_steps.iter_mut().filter(|steps| steps.is_known) {
        steps.check_archives(&known, contents.apps[&steps.app.name].taken_at)?;
    }
    let mut refusals = Vec::new();
    let mut claimed = BTreeSet::new();
    for Steps { app, inputs, refusals: its_refusals, .. } in &all_steps {
        refusals.extend(its_refusals.iter().map(|why| format!("\n  {}: {why}", app.name)));
        if let Some(shared) = inputs.iter().find(|file| !claimed.insert(file.from.canonicalize().ok())) {
            let file = shared.from.display();
            refusals.push(format!("\n  {}: {file} may have come from more than one source. {BY_HAND}", app.name));
        }
    }
    if !refusals.is_empty() {
        return Err(StartError::Failed(format!(
            "the backup is not restored, and nothing has changed:{}",
            refusals.concat()
        )));
    }
    for steps in all_steps.iter().filter(|steps| steps.has_gone_on) {
        steps.check_destinations(state).map_err(|fault| {
            StartError::Failed(format!("the backup is not restored. Remove this cause, and restore it again: {fault}"))
        })?;
    }
    let mut rewound = Vec::new();
    for steps in all_steps {
        rewound.push(steps.move_files()?);
        let next_unit = steps.store.next_unit()?;
        contents.apps.entry(steps.app.name.clone()).and_modify(|app| app.next_unit = Some(next_unit));
        state::set_paused(&steps.app.name, state, choices.pause)?;
    }
    unpacked.install()?;
    Ok((contents, rewound))
}
