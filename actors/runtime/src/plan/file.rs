//! Loads an app from its file and its overlays, and remembers what it was made of.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use millrace_config::{Document, Kind, MAX_FILE_BYTES, NamedFiles, Opt, Problems};
use serde::{Deserialize, Serialize};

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

/// All that is needed to build an app, also in another process.
#[derive(Clone, Serialize, Deserialize)]
pub struct AppSource {
    pub path: PathBuf,
    pub settings: BTreeMap<String, String>,
    pub overlays: Vec<PathBuf>,
    /// The files that are not read from the disk.
    pub texts: NamedFiles,
}

impl AppSource {
    pub fn of_file(path: PathBuf, settings: BTreeMap<String, String>) -> Self {
        Self { path, settings, overlays: Vec::new(), texts: NamedFiles::new() }
    }

    /// The app with this text in place of its file. The files that it names are read again.
    #[must_use]
    pub fn with_text(self, text: String) -> Self {
        Self { texts: NamedFiles::from([(self.path.clone(), text)]), ..self }
    }

    /// The state directory, unless the user names another.
    pub fn default_state(&self) -> PathBuf {
        default_state(&self.path)
    }

    pub fn load(&self) -> Result<AppPlan, AppError> {
        self.load_for(Machine::this())
    }

    fn load_for(&self, machine: Machine) -> Result<AppPlan, AppError> {
        let mut app = AppPlan::load_with(&self.path, &self.settings, self.texts.clone(), machine)?;
        let apps = std::slice::from_mut(&mut app);
        self.overlays.iter().try_for_each(|file| AppPlan::overlay(apps, file, &self.settings)).map(|()| app)
    }
}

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
        AppSource { texts, ..self.source() }.load_for(machine)
    }

    pub fn source(&self) -> AppSource {
        let AppFile { path, settings, overlays, texts, .. } = &self.file;
        AppSource { path: path.clone(), settings: settings.clone(), overlays: overlays.clone(), texts: texts.clone() }
    }

    /// The `--set` values that the app uses.
    pub fn used_settings(&self) -> impl Iterator<Item = (&String, &String)> {
        self.file.settings.iter().filter(|(name, _)| self.file.parameters.contains(*name))
    }

    /// The files from which its segments are loaded, by segment.
    pub fn segment_files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.segments.iter().filter_map(|plan| Some((plan.name(), plan.file.as_deref()?)))
    }

    /// Whether any file that the app was read from has another text now.
    pub(crate) fn is_edited_on_disk(&self) -> bool {
        self.file.texts.iter().any(|(file, text)| read_text(file).ok().as_ref() != Some(text))
    }
}

pub fn read_text(file: &Path) -> Result<String, AppError> {
    let unreadable = |cause: String| AppError::Unreadable { file: file.to_owned(), cause };
    let mut text = String::new();
    match std::fs::File::open(file).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
        Ok(bytes) if bytes as u64 <= MAX_FILE_BYTES => Ok(text),
        Ok(_) => Err(unreadable(format!("an app file may have {} MiB at most", MAX_FILE_BYTES >> 20))),
        Err(error) => Err(unreadable(error.to_string())),
    }
}

/// Parses the file's entry of `texts`, which is read first if it is not there.
pub fn read_document(
    file: &Path,
    settings: &BTreeMap<String, String>,
    texts: &mut NamedFiles,
) -> Result<Document, AppError> {
    if !texts.contains_key(file) {
        texts.insert(file.to_owned(), read_text(file)?);
    }
    Ok(Document::parse(&file.to_string_lossy(), &texts[file], settings, &millrace_config::from_environment))
}

pub(super) fn default_state(app_file: &Path) -> PathBuf {
    directory_of(app_file).join("state")
}

pub fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}
