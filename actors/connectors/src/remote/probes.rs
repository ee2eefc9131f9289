//! Tries the login and the rights on file servers, with a hidden file that is deleted again.

use std::io;

use futures_util::future::join_all;

use super::session::{doing, join};
use super::sink::RemoteSink;
use super::source::{Collection, RemoteSource};
use super::{Place, Server, Session};
use crate::api::{FileRules, Probe};
use crate::net::block_on;

fn hidden_name() -> String {
    format!(".millrace-check-{:016x}", fastrand::u64(..))
}

/// Renames the file, and deletes it in any case.
async fn rename_and_delete(session: &mut impl Session, from: &str, to: Option<&str>) -> io::Result<()> {
    let renamed = match to {
        Some(to) => session.rename(from, to).await.map(|()| to).map_err(doing("rename", from)),
        None => Ok(from),
    };
    let path = renamed.as_deref().unwrap_or(from);
    let deleted = session.delete(path).await.map_err(doing("delete", path));
    renamed.and(deleted)
}

async fn try_host<S: Server>(place: &Place<S>, collection: &Collection, rules: &FileRules) -> io::Result<String> {
    let Place { server, directory } = place;
    let mut session = server.connect().await?;
    let listed = collection.list(&mut session, directory, rules).await?;
    let mut done = format!("files that match: {}", listed.len());
    if let Some(smallest) = listed.iter().min_by_key(|file| file.version.size) {
        let path = join(directory, &smallest.path);
        session.download(&path, smallest.version.size, &mut io::sink()).await.map_err(doing("fetch", &path))?;
        done += "; one was fetched";
    }
    if collection.disposal.leaves() {
        return Ok(done);
    }
    let name = hidden_name();
    let path = join(directory, &name);
    if let Err(error) = session.upload(&path, &mut io::empty()).await {
        let why = format!("`after` needs to change {directory:?}, but a trial file cannot be created there: {error}");
        return Err(io::Error::other(why));
    }
    let mut target = collection.disposal.target(&name, "").map(|target| join(directory, &target));
    done += "; `after` is allowed";
    if let Some(folder) = collection.disposal.folder().map(|folder| join(directory, folder))
        && !session.is_directory(&folder).await.unwrap_or(false)
    {
        done += &format!(", but {folder:?} does not exist yet, and the app will try to create it");
        target = None;
    }
    rename_and_delete(&mut session, &path, target.as_deref()).await?;
    Ok(done)
}

pub(super) fn of_source<S: Server>(source: &RemoteSource<S>, rules: &FileRules) -> Vec<Probe> {
    let attempts = Vec::from_iter(source.hosts.iter().map(|host| try_host(&host.place, &source.collection, rules)));
    match block_on(async { Ok(join_all(attempts).await) }) {
        Ok(outcomes) => (source.hosts.iter().zip(outcomes))
            .map(|(host, outcome)| Probe::new(&host.place, outcome.map_err(Into::into)))
            .collect(),
        Err(error) => vec![Probe::new(S::SCHEME, Err::<String, _>(error))],
    }
}

pub(super) fn of_sink<S: Server>(sink: &RemoteSink<S>) -> Probe {
    let attempt = async {
        let mut session = sink.open().await?;
        let name = hidden_name();
        let hidden = sink.hidden(&name);
        session.upload(&hidden, &mut io::empty()).await.map_err(doing("write", &hidden))?;
        rename_and_delete(&mut session, &hidden, Some(&join(&sink.place.directory, &name))).await?;
        Ok("a hidden file was written, renamed and deleted")
    };
    Probe::new(&sink.place, block_on(attempt))
}
