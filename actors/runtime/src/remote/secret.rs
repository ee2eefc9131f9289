//! A password, a key or a token.

use std::path::{Path, PathBuf};

use millrace_config::Node;

use super::Trouble;

/// Neither `Debug` nor `Display`.
#[derive(Clone, PartialEq)]
pub(super) enum Secret {
    Given(String),
    /// Read for each connection, so that it can be replaced while the server runs.
    File(PathBuf),
}

impl Secret {
    pub(super) fn read(node: &Node, base: &Path) -> Option<Self> {
        match node.is_map() {
            true => Some(Self::File(base.join(node.fields(&["file"])?.required("file")?.text()?))),
            false => node.string().map(Self::Given),
        }
    }

    pub(super) fn reveal(&self) -> Result<String, Trouble> {
        match self {
            Self::Given(text) => Ok(text.clone()),
            Self::File(path) => match std::fs::read_to_string(path) {
                Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
                Err(error) => Err(format!("cannot read {}: {error}", path.display()).into()),
            },
        }
    }
}
