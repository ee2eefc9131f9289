//! `restore`: from a history, or from a backup.

use std::path::{Path, PathBuf};

use clap::Args;
use millrace_runtime::{AppPlan, BackupChoices, RestoredApp, Rewound};
use tracing::Level;

use crate::backup::list;
use crate::cli::{Apps, setting};
use crate::failure::{Failure, say};
use crate::logging::{self, LogFormat};
use crate::run;
use crate::summary::count;

#[derive(Args)]
pub(crate) struct RestoreOptions {
    /// App files (.yaml, .yml), to restore their history; or a backup, and then its app files
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The state directory to create; it must not hold a state yet [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Give ${NAME} a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// With a backup: I have removed the output since the backup from every consumer and database, so write it again
    #[arg(long)]
    write_again: bool,
    /// With a backup: nobody has sent a lookup load since the backup
    #[arg(long)]
    lookups_unchanged: bool,
    /// With a backup: leave the apps paused, to send lookup loads again or to set sequences
    #[arg(long)]
    pause: bool,
}

fn is_app_file(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending == "yaml" || ending == "yml")
}

pub(crate) fn restore(options: &RestoreOptions) -> Result<(), Failure> {
    logging::start(LogFormat::Text, Level::WARN);
    let &RestoreOptions { write_again, lookups_unchanged, pause, .. } = options;
    let backup = options.files.first().filter(|file| !is_app_file(file));
    let files = options.files[usize::from(backup.is_some())..].to_vec();
    if (write_again || lookups_unchanged || pause) && (backup.is_none() || files.is_empty()) {
        let why = "--write-again, --lookups-unchanged and --pause need a backup, and then its app files";
        return Err(Failure::Usage(why.into()));
    }
    if let Some(backup) = backup.filter(|_| files.is_empty()) {
        let state = options.state.as_ref().ok_or_else(|| Failure::Usage("give the app files, or --state".into()))?;
        return state_alone(backup, state);
    }
    let apps = run::load(&Apps { files, settings: options.settings.clone(), overlays: Vec::new() })?;
    let state = run::state_of(&apps, options.state.as_ref())?;
    match backup {
        Some(backup) => from_backup(backup, &apps, &state, BackupChoices { write_again, lookups_unchanged, pause }),
        None => from_history(apps, &state),
    }
}

fn from_history(apps: Vec<AppPlan>, state: &Path) -> Result<(), Failure> {
    let restored = millrace_runtime::restore_history(apps, state)?;
    say(format_args!("Restored the history into {}", state.display()));
    for RestoredApp { name, shipped_at, last_unit, published } in restored {
        let Some(shipped_at) = shipped_at.and_then(|time| jiff::Timestamp::from_microsecond(time).ok()) else {
            say(format_args!("  {name}: it has never shipped a commit, and starts empty"));
            continue;
        };
        say(format_args!("  {name}: up to unit {last_unit}, as of {shipped_at:.0}"));
        if let Some((files, list)) = published {
            say(format_args!(
                "    The output directory gets {} again, each with its old name and bytes. {} lists them",
                count(files as u64, "file"),
                list.display(),
            ));
        }
    }
    say("Start the server.");
    Ok(())
}

fn from_backup(backup: &Path, apps: &[AppPlan], state: &Path, choices: BackupChoices) -> Result<(), Failure> {
    let (contents, rewound) = millrace_runtime::restore_backup(backup, apps, state, choices)?;
    say(format_args!("Restored {} into {}", backup.display(), state.display()));
    list(&contents);
    for Rewound { app, inputs, withdrawn } in rewound {
        if inputs > 0 {
            say(format_args!(
                "  {app}: returned {}, to be read again before any other input",
                count(inputs as u64, "input file")
            ));
        }
        if let Some((files, directory)) = withdrawn {
            say(format_args!("  {app}: moved {} to {}", count(files as u64, "output file"), directory.display()));
        }
    }
    say(if choices.pause {
        "Start the server. The apps are paused until you resume them."
    } else {
        "Start the server."
    });
    Ok(())
}

/// Without the app files, the places of the input and the output are unknown.
fn state_alone(backup: &Path, state: &Path) -> Result<(), Failure> {
    let contents = millrace_runtime::restore(backup, state)?;
    say(format_args!("Restored {} into {}", backup.display(), state.display()));
    list(&contents);
    say("\nThe restored state has no unit after the backup, so each app is paused. Before you resume it:\n\
         1. Send the lookup loads since the backup again.\n\
         2. Move the input that was archived since the backup back into the input directory.\n\
         3. Delete all output that was written after the backup, database rows too. It is written again under\n   \
         new numbers.\n\
         With the app files after the backup's name, `restore` takes these steps itself.");
    Ok(())
}
