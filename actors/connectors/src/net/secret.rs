//! A password, a key or a token.

use std::path::{Path, PathBuf};

use millrace_config::{Kind, Node, Opt};

use crate::fault::DynError;

/// It implements neither `Debug` nor `Display`, so that it cannot be logged by accident.
#[derive(Clone, PartialEq)]
pub enum Secret {
    Given(String),
    /// Read for each connection, so that it can be replaced while the server runs.
    File(PathBuf),
}

const FILE: Opt = Opt::new("file", Kind::Text, "A file that holds the secret. It is read for each new connection.");

impl Secret {
    pub const KIND: Kind = Kind::Either(&Kind::Text, &Kind::Map(&[FILE]));

    pub fn read(node: &Node, base: &Path) -> Option<Self> {
        match node.is_map() {
            true => Some(Self::File(base.join(node.fields(&[FILE])?.required(FILE)?.text()?))),
            false => node.string().map(Self::Given),
        }
    }

    pub fn reveal(&self) -> Result<String, DynError> {
        match self {
            Self::Given(text) => Ok(text.clone()),
            Self::File(path) => match std::fs::read_to_string(path) {
                Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
                Err(error) => Err(format!("cannot read {}: {error}", path.display()).into()),
            },
        }
    }
}
