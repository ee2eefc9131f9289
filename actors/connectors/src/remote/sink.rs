//! Uploads each file under a hidden name, and renames it.
//!
//! The state notes each rename before it is made. After a crash, a hidden file that is gone has therefore been renamed,
//! even if the receiver has already taken it away.

use std::io;
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::fail_point;
use millrace_config::{Fields, Kind, Node, Opt};

use super::session::{create_folders, doing, join, split};
use super::{Place, Server, Session, Version, probes};
use crate::api::{
    AppView, Attempt, Committer, Probe, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkSpec, Staged,
};
use crate::connector_state;
use crate::fault::DynError;
use crate::net::{block_on, is_unreachable};

pub(crate) const STAGING: Opt = Opt::new(
    "staging",
    Kind::Text,
    "A directory on the server for unfinished uploads, if the receiver would take a hidden file from `directory`.",
);

#[derive(Clone, PartialEq)]
pub(super) struct RemoteSink<S> {
    pub(super) place: Place<S>,
    staging: Option<String>,
}

/// `place` is `None` after a mistake.
pub(crate) fn read<S: Server>(options: Fields, place: Option<Place<S>>) -> Option<Arc<dyn SinkConfig>> {
    let staging = options.optional(STAGING, Node::string)?;
    Some(Arc::new(RemoteSink { place: place?, staging }))
}

impl<S: Server> RemoteSink<S> {
    /// The path for an unfinished upload.
    pub(super) fn hidden(&self, tag: &str) -> String {
        let directory = join(&self.place.directory, self.staging.as_deref().unwrap_or_default());
        join(&directory, &format!(".millrace-{}.part", &blake3::hash(tag.as_bytes()).to_hex()[..24]))
    }

    pub(super) async fn open(&self) -> io::Result<S::Session> {
        let mut session = self.place.server.connect().await?;
        match session.is_directory(&self.place.directory).await? {
            true => Ok(session),
            false => Err(io::Error::other("the directory does not exist, or the user may not enter it")),
        }
    }
}

impl<S: Server> SinkConfig for RemoteSink<S> {
    fn destination(&self) -> Option<String> {
        Some(self.place.to_string())
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Uploader { sink: self.clone(), session: None })
    }

    fn probe(&self, _: &dyn AppView, _: &SinkSpec) -> Option<Probe> {
        Some(probes::of_sink(self))
    }
}

/// The file that was to be renamed last. All earlier files have been.
#[derive(Encode, Decode)]
struct LastRename {
    state: String,
    destination: String,
    /// The unit and the part.
    file: (u64, u32),
    /// The file's hidden path. `None` if the rename is known to have failed.
    hidden: Option<String>,
}

struct Uploader<S: Server> {
    sink: RemoteSink<S>,
    session: Option<S::Session>,
}

struct Upload<'a, S: Server> {
    sink: &'a RemoteSink<S>,
    session: &'a mut S::Session,
    context: SinkContext<'a>,
    staged: &'a mut Staged,
}

fn position(staged: &Staged) -> (u64, u32) {
    (staged.unit, staged.output.part)
}

fn key(context: SinkContext) -> Vec<u8> {
    connector_state::key(connector_state::SENDING, &[context.sink.name.as_bytes(), b"rename"])
}

impl<S: Server> Upload<'_, S> {
    fn name(&self) -> &str {
        self.staged.output.file.as_deref().unwrap_or_default()
    }

    fn target(&self) -> String {
        join(&self.sink.place.directory, self.name())
    }

    async fn version(&mut self, path: &str) -> io::Result<Option<Version>> {
        self.session.version(path).await.map_err(doing("look at", path))
    }

    fn note_rename(&self, hidden: Option<String>) -> Result<(), DynError> {
        let state = self.context.state.to_owned();
        let last = LastRename { state, destination: self.sink.place.to_string(), file: position(self.staged), hidden };
        Ok(self.context.store.change_notes(&[connector_state::put(key(self.context), &last)])?)
    }

    /// Whether the rename from this path, which was begun earlier, has been made.
    async fn was_renamed(&mut self, hidden: &str) -> Result<bool, DynError> {
        if self.version(hidden).await?.is_none() {
            return Ok(true);
        }
        // A server may rename by linking and unlinking, and may have ended between the two.
        let target = self.target();
        if let Some(Version { size, .. }) = self.version(&target).await? {
            let mut found = blake3::Hasher::new();
            self.session.download(&target, size, &mut found).await.map_err(doing("fetch", &target))?;
            if found.finalize() == blake3::Hasher::new().update_reader(self.staged.open()?)?.finalize() {
                self.session.delete(hidden).await.map_err(doing("delete", hidden))?;
                return Ok(true);
            }
        }
        self.note_rename(None).map(|()| false)
    }

    async fn refuse_taken_name(&mut self) -> Result<(), DynError> {
        match self.version(&self.target()).await? {
            Some(_) => Err(format!("{:?} is there already, from another writer; move it away", self.name()).into()),
            None => Ok(()),
        }
    }

    async fn put(&mut self) -> Result<(), DynError> {
        let SinkContext { state, sink, .. } = self.context;
        let hidden = self.sink.hidden(&format!("{state} {} {:?}", sink.name, position(self.staged)));
        let target = self.target();
        if self.context.attempt == Attempt::Repeated {
            self.refuse_taken_name().await?;
        }
        self.session.upload(&hidden, &mut self.staged.open()?).await.map_err(doing("write", &hidden))?;
        if self.version(&hidden).await?.map(|version| version.size) != Some(self.staged.path.metadata()?.len()) {
            return Err(
                format!("{hidden:?} has changed or gone before it was complete; give the sink a `staging`").into()
            );
        }
        let folders = split(self.name()).0.to_owned();
        create_folders(self.session, &self.sink.place.directory, &folders).await?;
        self.note_rename(Some(hidden.clone()))?;
        fail_point(&format!("{}.before", S::SCHEME), "");
        let renamed = match self.refuse_taken_name().await {
            Ok(()) => self.session.rename(&hidden, &target).await.map_err(|it| doing("write", &target)(it).into()),
            Err(error) => return self.note_rename(None).and(Err(error)),
        };
        fail_point(&format!("{}.after", S::SCHEME), "");
        // After a lost connection the outcome is unknown, and the next attempt finds it out.
        if renamed.as_ref().is_err_and(|error: &DynError| !is_unreachable(&**error)) {
            self.note_rename(None)?;
        }
        renamed
    }
}

impl<S: Server> Uploader<S> {
    async fn send(&mut self, context: SinkContext<'_>, files: &mut [Staged]) -> Result<(), DynError> {
        // A server may have closed an idle connection.
        let mut kept = self.session.take();
        if let Some(session) = &mut kept
            && !session.is_directory(&self.sink.place.directory).await.is_ok_and(|is_there| is_there)
        {
            kept = None;
        }
        let mut session = if let Some(session) = kept { session } else { self.sink.open().await? };
        let last = context.store.note::<LastRename>(&key(context))?.filter(|last| last.state == context.state);
        files.sort_by_key(position);
        for staged in files {
            let file = position(staged);
            let mut upload = Upload { sink: &self.sink, session: &mut session, context, staged };
            let is_done = match &last {
                Some(LastRename { file: its, hidden: Some(hidden), destination, .. }) if *its == file => {
                    *destination == self.sink.place.to_string() && upload.was_renamed(hidden).await?
                }
                last => last.as_ref().is_some_and(|last| file < last.file),
            };
            if !is_done {
                upload.put().await?;
            }
        }
        self.session = Some(session);
        Ok(())
    }
}

impl<S: Server> Committer for Uploader<S> {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        block_on(self.send(context, files)).map_err(|error| PublishError::new(is_unreachable(&*error), error))
    }
}
