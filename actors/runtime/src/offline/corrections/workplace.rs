//! The directory in which corrections are worked out.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use millrace_connectors::disk::ensure_path;
use millrace_connectors::fault::Doing;

use super::rows::RowFile;
use super::{CorrectionGoal, checks};
use crate::correction::CorrectionDirectory;
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::snapshots::remove_tree;
use crate::{state, state_paths};

/// Its directory is deleted when this is dropped, unless it has been sealed.
pub(super) struct Workplace {
    pub(super) directory: CorrectionDirectory,
    output: Option<PathBuf>,
    /// While corrections are prepared for the app, this keeps a second command from preparing others.
    lock: Option<File>,
}

impl Workplace {
    /// Corrections that are applied hand their snapshots over to the app, so they are prepared on the state's disk.
    pub(super) fn new(app: &AppPlan, state: &Path, goal: &CorrectionGoal) -> Result<Self, StartError> {
        let mut output = None;
        let mut lock = None;
        let directory = match goal {
            CorrectionGoal::DryRun => {
                let made = tempfile::Builder::new().prefix("millrace-").tempdir();
                made.doing("create a directory in", &std::env::temp_dir())?.keep()
            }
            CorrectionGoal::Files(directory) => {
                let scratch = state_paths::rerun_state(directory);
                if fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()) && !scratch.exists() {
                    return Err(StartError::Unfit(format!(
                        "{} is not empty; name a new directory",
                        directory.display()
                    )));
                }
                output = Some(directory.clone());
                scratch
            }
            CorrectionGoal::Apply(_) => {
                checks::check_owner(app, state)?;
                let corrections = state_paths::corrections(state, &app.name);
                ensure_path(&corrections)?;
                let file = lock.insert(File::open(&corrections).doing("open", &corrections)?);
                match file.try_lock() {
                    Err(TryLockError::WouldBlock) => {
                        return Err(StartError::Failed(
                            "another command is working out corrections for this app".into(),
                        ));
                    }
                    locked => locked.map_err(std::io::Error::from).doing("lock", &corrections)?,
                }
                corrections.join("preparing")
            }
        };
        if !matches!(goal, CorrectionGoal::DryRun) {
            remove_tree(&directory)?;
        }
        state::ensure_private(&directory)?;
        Ok(Self { directory: CorrectionDirectory(directory), output, lock })
    }

    pub(super) fn sorted(&self, sink: &str) -> PathBuf {
        self.directory.work().join(format!("{sink}.sorted"))
    }

    pub(super) fn rebuilt(&self) -> PathBuf {
        self.directory.work().join("rebuilt")
    }

    pub(super) fn row_file(&self, sink: &str) -> RowFile {
        match (&self.output, &self.lock) {
            (Some(output), _) => RowFile::Csv(output.join(format!("{sink}.csv"))),
            (None, Some(_)) => RowFile::Spool(self.directory.rows(sink)),
            (None, None) => RowFile::None,
        }
    }
}

impl Drop for Workplace {
    fn drop(&mut self) {
        // The next command deletes what is left.
        drop(remove_tree(&self.directory.0));
    }
}
