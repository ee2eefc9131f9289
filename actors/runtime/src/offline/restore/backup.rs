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
use millrace_connectors::paths;
use millrace_connectors::publishing::staging::{self, Stamp};
use millrace_history::History;

use super::later_output;
use crate::engine::finish_committed;
use crate::errors::StartError;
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
    inputs: Vec<Relocation>,
    spools: Vec<Relocation>,
    /// Each later output file, with its sink and its path within the sink's directory.
    outputs: Vec<(PathBuf, PathBuf)>,
    refusals: Vec<String>,
}

impl<'a> Steps<'a> {
    fn find(app: &'a AppPlan, unpacked: &Path, taken_at: i64, choices: BackupChoices) -> Result<Self, Fault> {
        let store = AppStore::open(&state_paths::app_database(unpacked, &app.name), Access::Existing)?;
        let is_stamped = Stamp::new(&app.name, store.id()?).is_on(&app.workplace)?;
        let marked = staging::marked_unit(&app.workplace)?.filter(|_| is_stamped);
        let has_gone_on = marked != Some(store.next_unit()? - 1);
        let mut steps = Self {
            app,
            store,
            has_gone_on,
            inputs: Vec::new(),
            spools: Vec::new(),
            outputs: Vec::new(),
            refusals: Vec::new(),
        };
        steps.check_history(unpacked)?;
        if !choices.lookups_unchanged && !choices.pause {
            steps.check_lookups();
        }
        if has_gone_on {
            steps.find_inputs(taken_at)?;
            steps.find_spools(unpacked)?;
            steps.find_outputs(taken_at)?;
            if !choices.pause {
                steps.check_sequences()?;
            }
            if !choices.write_again {
                steps.ask_to_write_again(marked)?;
            }
        }
        Ok(steps)
    }

    fn check_history(&mut self, scratch: &Path) -> Result<(), Fault> {
        let Some(config) = &self.app.history else { return Ok(()) };
        let history = History::of_app(config, &self.app.name, scratch);
        if history.exists()? {
            self.refusals.push(format!(
                "{history} has the app's history, which loses nothing. Leave the backup out of the command to restore \
                 that; or, to use the backup, name a new place in `history.store`"
            ));
        }
        Ok(())
    }

    fn check_lookups(&mut self) {
        for plan in &self.app.segments {
            if plan.file.is_none() && plan.query.is_none() || plan.commands.is_some() {
                self.refusals.push(format!(
                    "the segment `{}` lacks the loads that were sent after the backup. If there were none, add \
                     --lookups-unchanged. Otherwise add --pause, send them again, and resume the app",
                    plan.name()
                ));
            }
        }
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

    fn find_inputs(&mut self, taken_at: i64) -> Result<(), Fault> {
        for source in &self.app.sources {
            match source.config.rewind(self.app, &self.store, taken_at)? {
                Rewind::Files(files) => self.inputs.extend(files),
                Rewind::Impossible(why) => self.refusals.push(format!(
                    "the source `{}` cannot read again what came after the backup: {why}. {BY_HAND}",
                    source.name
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
                    "{} has {} files from after the backup, such as {first:?}. Remove those of the sink `{sink}`. If \
                     some are another program's: {BY_HAND}",
                    table.display(),
                    later.len(),
                ));
            }
        }
        Ok(())
    }

    fn ask_to_write_again(&mut self, marked: Option<u64>) -> Result<(), Fault> {
        let last = self.store.next_unit()? - 1;
        let output = self.app.workplace.display();
        let seen = match marked {
            Some(marked) => format!("{output} has seen unit {marked}"),
            None => format!("{output} no longer says how far the app has come"),
        };
        let others = self.app.sinks.iter().filter(|sink| !sink.payload.is_local());
        let others = others.filter_map(|sink| Some(format!(", and from {}", sink.config.destination()?)));
        self.refusals.push(format!(
            "the backup ends at unit {last}, and {seen}. Restoring it reads {} input files again, moves {} output files \
             away, and writes their rows again under new names. First remove the rows of all units after {last} from \
             every consumer that has loaded them{}. Then add --write-again",
            self.inputs.len(),
            self.outputs.len(),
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
    let (unpacked, mut contents) = state::unpack(backup, state)?;
    if BTreeSet::from_iter(apps.iter().map(|app| &app.name)) != BTreeSet::from_iter(contents.apps.keys()) {
        let names = Vec::from_iter(contents.apps.keys().map(|name| format!("`{name}`"))).join(", ");
        return Err(StartError::Unfit(format!("the backup has the apps {names}; give exactly their files")));
    }
    let mut all_steps = Vec::new();
    for app in apps {
        all_steps.push(Steps::find(app, unpacked.path(), contents.apps[&app.name].taken_at, choices)?);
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
