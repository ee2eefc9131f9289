//! The files of an exported stream.

use std::path::{Path, PathBuf};

use crate::paths::numbered;

const EXPORT_ENDING: &str = ".arrow";

/// The directory of an exported stream. `output` is the app's output directory, as written in the app file.
pub(crate) fn export(output: &str, stream: &str) -> String {
    Path::new(output).join(".streams").join(stream).to_string_lossy().into_owned()
}

pub(crate) fn exported(export: &Path, unit: u64) -> PathBuf {
    export.join(numbered(unit) + EXPORT_ENDING)
}

pub(crate) fn exported_unit(name: &str) -> Option<u64> {
    name.strip_suffix(EXPORT_ENDING)?.parse().ok()
}

/// This directory has a file for each app that imports the stream.
pub(crate) fn importers(export: &Path) -> PathBuf {
    export.join("importers")
}
