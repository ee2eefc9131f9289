//! Loads an app from its file and its overlays, and remembers what it was made of.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use millrace_config::{Document, Kind, MAX_FILE_BYTES, NamedFiles, Opt, Problems};

use super::machine::Machine;
use super::{AppPlan, Shard, names, placement, sharding};

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    #[error("cannot read {}: {cause}\n", file.display())]
    Unreadable { file: PathBuf, cause: String },
    #[error(transparent)]
    Wrong(#[from] Problems),
}

impl AppError {
    /// The message in as few lines as possible, for a running server's log and API.
    pub fn brief(&self) -> String {
        match self {
            Self::Wrong(problems) => problems.brief(),
            Self::Unreadable { .. } => self.to_string().trim_end().to_owned(),
        }
    }
}

const OVERLAY_APP: Opt =
    Opt::new("app", Kind::Text, "The app that the overlay is for. It is needed if there are several.");

/// What an app was read from.
pub(super) struct AppFile {
    pub(super) path: PathBuf,
    pub(super) overlays: Vec<PathBuf>,
    /// The text of the app file, of its grammars and of its overlays.
    pub(super) texts: NamedFiles,
    pub(super) edition: OnceLock<String>,
    settings: BTreeMap<String, String>,
    pub(super) parameters: BTreeSet<String>,
    /// The values of the parameters that can change what becomes of a record.
    pub(super) rule_parameters: String,
    /// What the app's defaults go by.
    pub(super) machine: Machine,
}

impl AppFile {
    fn new(document: &Document, path: &Path, settings: &BTreeMap<String, String>, machine: Machine) -> Self {
        Self {
            machine,
            path: path.to_owned(),
            overlays: Vec::new(),
            texts: NamedFiles::new(),
            edition: OnceLock::new(),
            settings: settings.clone(),
            parameters: document.parameters().clone(),
            rule_parameters: sharding::rule_parameters(document.root()),
        }
    }
}

impl AppPlan {
    /// Reads and checks an app file, and the grammars that it names. It touches no other file.
    pub fn load(file: &Path, settings: &BTreeMap<String, String>) -> Result<Self, AppError> {
        Self::load_with(file, settings, NamedFiles::new(), Machine::this())
    }

    /// A file that is among the `texts` is not read again.
    fn load_with(
        file: &Path,
        settings: &BTreeMap<String, String>,
        mut texts: NamedFiles,
        machine: Machine,
    ) -> Result<Self, AppError> {
        let document = read_document(file, settings, &mut texts)?;
        let app = document.with_named_files(&mut texts, || {
            Self::read(document.root(), AppFile::new(&document, file, settings, machine))
        });
        let mut app = document.finish(app)?;
        app.file.texts = texts;
        Ok(app)
    }

    /// Changes the placement of the app that this overlay is for.
    pub fn overlay(apps: &mut [Self], file: &Path, settings: &BTreeMap<String, String>) -> Result<(), AppError> {
        let mut texts = NamedFiles::from_iter(
            apps.iter().filter_map(|app| Some((file.to_owned(), app.file.texts.get(file)?.clone()))),
        );
        let document = read_document(file, settings, &mut texts)?;
        let mut change = || {
            let options = document.root().fields(&[OVERLAY_APP, placement::PLACEMENT])?;
            let position = match options.get(OVERLAY_APP) {
                Some(name) => apps
                    .iter()
                    .position(|app| name.is(&app.name))
                    .or_else(|| name.unknown("app", apps.iter().map(Self::name))),
                None if apps.len() == 1 => Some(0),
                None => options.missing("`app`, the name of the one that this is for,"),
            };
            let section = options.required(placement::PLACEMENT)?;
            let app = &mut apps[position?];
            let actors = names::all(app);
            app.placement.change(section, &actors);
            app.file.overlays.push(file.to_owned());
            app.file.texts.append(&mut texts);
            app.file.parameters.extend(document.parameters().iter().cloned());
            Some(())
        };
        Ok(document.finish(change())?)
    }

    /// Reads the app's file and its overlays from the disk again.
    pub fn load_again(&self) -> Result<Self, AppError> {
        self.read_again(NamedFiles::new(), self.file.machine).map(|app| Self {
            shard: self.shard,
            workplace: self.shard.map_or(app.output.clone(), |_| self.workplace.clone()),
            ..app
        })
    }

    /// Builds the same app again from the remembered texts, even if its file has changed.
    pub fn duplicate(&self) -> Result<Self, AppError> {
        self.read_again(self.file.texts.clone(), self.file.machine)
    }

    /// The app as one of its shards runs it, with a directory of its own to stage files in. A node may hold all shards,
    /// so each goes by a share of the machine.
    pub fn for_shard(&self, shard: Shard, workplace: PathBuf) -> Result<Self, AppError> {
        let app = self.read_again(self.file.texts.clone(), self.file.machine.share(self.shard_count()))?;
        Ok(Self { shard: Some(shard), workplace, ..app })
    }

    fn read_again(&self, texts: NamedFiles, machine: Machine) -> Result<Self, AppError> {
        Self::load_with(&self.file.path, &self.file.settings, texts, machine).and_then(|mut app| {
            let apps = std::slice::from_mut(&mut app);
            self.file.overlays.iter().try_for_each(|file| Self::overlay(apps, file, &self.file.settings)).map(|()| app)
        })
    }
}

/// Parses the file's entry of `texts`, which is read first if it is not there.
pub fn read_document(
    file: &Path,
    settings: &BTreeMap<String, String>,
    texts: &mut NamedFiles,
) -> Result<Document, AppError> {
    let unreadable = |cause: String| AppError::Unreadable { file: file.to_owned(), cause };
    if !texts.contains_key(file) {
        let mut text = String::new();
        match std::fs::File::open(file).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
            Ok(bytes) if bytes as u64 <= MAX_FILE_BYTES => texts.insert(file.to_owned(), text),
            Ok(_) => return Err(unreadable(format!("an app file may have {} MiB at most", MAX_FILE_BYTES >> 20))),
            Err(error) => return Err(unreadable(error.to_string())),
        };
    }
    Ok(Document::parse(&file.to_string_lossy(), &texts[file], settings, &millrace_config::from_environment))
}

pub fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}
