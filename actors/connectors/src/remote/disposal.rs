//! The option `after`: what happens to a file on its host, once its unit has committed.

use std::io;
use std::path::Path;

use millrace_config::{Kind, Node, Opt};

use super::Session;
use super::session::{create_folders, doing, join, split};
use crate::file_store::readiness::Marker;

const MOVE: Opt = Opt::new("move", Kind::Text, "Move it into this directory, which may be relative to `directory`.");
const RENAME: Opt = Opt::new("rename", Kind::Text, "Give it this name, such as '{name}.done'.");
const WORDS: [&str; 2] = ["leave", "delete"];
pub(super) const AFTER: Opt = Opt::new(
    "after",
    Kind::Either(&Kind::Choice(&WORDS), &Kind::Map(&[MOVE, RENAME])),
    "What happens to a file on its host, once it has committed.",
)
.default("leave");

pub(super) enum Disposal {
    Leave,
    Delete,
    Move(String),
    Rename(Marker),
}

impl Disposal {
    pub(super) fn read(node: &Node) -> Option<Self> {
        if !node.is_map() {
            return node.choice("choice", [(WORDS[0], Self::Leave), (WORDS[1], Self::Delete)]);
        }
        match node.variant("choice", &[MOVE, RENAME])? {
            ("move", folder) => match folder.text()?.trim_start_matches("./").trim_end_matches('/') {
                "" | "." => folder.refuse("the files would stay where they are", "name another directory"),
                path => Some(Self::Move(path.to_owned())),
            },
            (_, name) => Marker::read(&name).map(Self::Rename),
        }
    }

    pub(super) fn leaves(&self) -> bool {
        matches!(self, Self::Leave)
    }

    pub(super) fn folder(&self) -> Option<&str> {
        if let Self::Move(folder) = self { Some(folder) } else { None }
    }

    /// Whether a file with this name is one that has been renamed.
    pub(super) fn has_named(&self, name: &str) -> bool {
        matches!(self, Self::Rename(template) if template.matches(name))
    }

    /// Where the file goes. Both paths are relative to the host's directory, unless the result is absolute. `prefix` goes
    /// in front of the file's own name.
    pub(super) fn target(&self, path: &str, prefix: &str) -> Option<String> {
        let (folder, name) = split(path);
        let path = join(folder, &[prefix, name].concat());
        match self {
            Self::Leave | Self::Delete => None,
            Self::Move(target) => Some(join(target, &path)),
            Self::Rename(template) => Some(template.of(Path::new(&path)).to_string_lossy().into_owned()),
        }
    }

    /// If the new name is taken, the number of the file's unit goes in front of it.
    pub(super) async fn apply(
        &self,
        session: &mut impl Session,
        directory: &str,
        path: &str,
        unit: u64,
    ) -> io::Result<()> {
        let from = join(directory, path);
        for prefix in [String::new(), format!("{unit}_")] {
            let Some(target) = self.target(path, &prefix) else {
                return session.delete(&from).await.map_err(doing("delete", &from));
            };
            let to = join(directory, &target);
            if session.version(&to).await.map_err(doing("look at", &to))?.is_some() {
                continue;
            }
            if session.rename(&from, &to).await.is_ok() {
                return Ok(());
            }
            create_folders(session, directory, split(&target).0).await?;
            return session.rename(&from, &to).await.map_err(doing("move", &from));
        }
        Err(doing("move", &from)(io::ErrorKind::AlreadyExists.into()))
    }
}
