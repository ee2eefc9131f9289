//! Keeps a run of the debugger as a test case.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use millrace_formats::yaml_text;
use millrace_runtime::{AppPlan, AppSource};

use super::cases::{self, LOOKUPS, PARAMETERS};
use super::debugger::SampleFiles;
use crate::failure::Failure;
use crate::signals::Interruptions;

/// Returns the case's directory. It appears whole, with today's output as what is expected.
pub(crate) fn keep_case(source: &AppSource, name: &str, files: &SampleFiles) -> Result<PathBuf, Failure> {
    let mut interruptions = Interruptions::listen()?;
    let app = source.load()?;
    let directory = cases::directory_beside(&source.path);
    let case = directory.join(name);
    if case.exists() {
        return Err(Failure::Usage(format!("there is a case `{name}` already; choose another name")));
    }
    let has_rows = |segment: &String| lookup_files(&app, files).any(|(name, _)| name == segment);
    if let Some(segment) = app.outline().segments.iter().find(|segment| !has_rows(segment)) {
        return Err(Failure::Usage(format!(
            "a case needs its own rows of the segment `{segment}`; choose a file for it"
        )));
    }
    let unwritten = || Failure::cannot(format!("write {}", case.display()));
    fs::create_dir_all(&directory).map_err(unwritten())?;
    // `test` does not look at a name that starts with a dot.
    let partial =
        tempfile::Builder::new().prefix(".").permissions(Permissions::from_mode(0o777)).tempdir_in(&directory);
    let partial = partial.map_err(unwritten())?;
    copy_input(&app, files, partial.path()).map_err(unwritten())?;
    cases::run(source, partial.path(), &mut interruptions)
        .and_then(|result| cases::judge(&result, &partial.path().join(cases::EXPECTED), true))?;
    fs::rename(&partial, &case).map_err(unwritten())?;
    Ok(case)
}

/// A chosen file stands for the segment's own.
fn lookup_files<'a>(app: &'a AppPlan, files: &'a SampleFiles) -> impl Iterator<Item = (&'a str, &'a Path)> {
    let chosen = files.lookups.iter().map(|(segment, file)| (segment.as_str(), file.as_path()));
    let is_open = |(segment, _): &(&str, _)| files.lookups.iter().all(|(name, _)| name != segment);
    chosen.chain(app.segment_files().filter(is_open))
}

fn copy_input(app: &AppPlan, files: &SampleFiles, case: &Path) -> io::Result<()> {
    let inputs = case.join(cases::INPUT).join(files.source.as_deref().unwrap_or_default());
    fs::create_dir_all(&inputs)?;
    for file in &files.inputs {
        fs::copy(file, inputs.join(file.file_name().unwrap_or_default()))?;
    }
    for (segment, file) in lookup_files(app, files) {
        // The endings tell whether the file is compressed.
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let endings = name.find('.').map_or("", |at| &name[at..]);
        fs::create_dir_all(case.join(LOOKUPS))?;
        fs::copy(file, case.join(LOOKUPS).join(format!("{segment}{endings}")))?;
    }
    let line = |(name, value): (&String, &String)| {
        format!("{}: {}\n", yaml_text(name), yaml_text(&value.replace("${", "$${")))
    };
    match String::from_iter(app.used_settings().map(line)) {
        lines if lines.is_empty() => Ok(()),
        lines => fs::write(case.join(PARAMETERS), lines),
    }
}
