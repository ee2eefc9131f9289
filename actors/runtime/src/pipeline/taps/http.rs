//! Makes a unit of each body that is posted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use millrace_checkpoint::{KnownBy, LedgerEntry};
use millrace_formats::Compression;
use tempfile::TempPath;
use tokio::sync::{mpsc, oneshot, watch};

use super::Tapping;
use crate::fault::{Doing, Fault};
use crate::files::identity::{Sighted, Stat};
use crate::files::inbox::InputFile;
use crate::pipeline::unit::{Content, Parcel, Receipt};

/// How long a body waits for a pipeline that is starting.
const RESTART_PATIENCE: Duration = Duration::from_secs(10);
/// Enough for a body that makes an actor panic to be tried alone, and then to fail.
const MAX_ATTEMPTS: usize = 4;

#[derive(Clone)]
pub(crate) struct Post {
    pub(crate) key: Option<String>,
    pub(crate) body: Arc<TempPath>,
    pub(crate) compression: Compression,
}

/// The way to each HTTP source of the generation that runs, by its name.
#[derive(Default)]
pub(crate) struct Posts(watch::Sender<BTreeMap<String, mpsc::Sender<(Post, Receipt)>>>);

impl Posts {
    /// Ends with the entry that has committed for it. After an error it may have committed all the same.
    pub(crate) async fn deliver(&self, source: &str, post: Post) -> Result<LedgerEntry, Fault> {
        // A generation that is ending still takes bodies for a while, and drops each. So none is tried twice.
        let mut tried = None;
        for _ in 0..MAX_ATTEMPTS {
            let is_new = |way: &&mpsc::Sender<_>| tried.as_ref().is_none_or(|tried| !way.same_channel(tried));
            let open = |all: &BTreeMap<String, mpsc::Sender<_>>| {
                all.get(source).filter(|way| !way.is_closed()).filter(is_new).cloned()
            };
            let mut ways = self.0.subscribe();
            let way = tokio::time::timeout(RESTART_PATIENCE, ways.wait_for(|all| open(all).is_some())).await;
            let way = way.ok().and_then(|all| open(&*all.ok()?)).ok_or(Fault::PeerGone)?;

            let (answer, answered) = oneshot::channel();
            let is_prepared = Arc::new(AtomicBool::new(false));
            let flag = is_prepared.clone();
            let receipt = Receipt::noting(move |_| {
                flag.store(true, Ordering::SeqCst);
                Ok(Vec::new())
            });
            drop(way.send((post.clone(), receipt.then(|entry| drop(answer.send(entry.clone()))))).await);
            match answered.await {
                Ok(entry) => return Ok(entry),
                Err(_) if is_prepared.load(Ordering::SeqCst) => break,
                Err(_) => tried = Some(way),
            }
        }
        Err(Fault::PeerGone)
    }
}

pub(super) async fn run(tapping: Tapping<'_>) -> Result<(), Fault> {
    let Tapping { dispatcher, source, is_endless } = tapping;
    let name = &tapping.plan().name;
    let (way, mut posts) = mpsc::channel(1);
    let mut wind_down = dispatcher.wind_down.clone();
    dispatcher.shared.standing.posts.0.send_modify(|all| drop(all.insert(name.clone(), way)));
    while is_endless
        && let Some((Post { key, body, compression }, receipt)) = tokio::select! {
            biased;
            _ = wind_down.wait_for(|is_time| *is_time) => None,
            post = posts.recv() => post,
        }
    {
        let stat = Stat::of(&body.metadata().doing("look at", &body)?);
        let known_by = if key.is_some() { KnownBy::Key } else { KnownBy::Nothing };
        let mut file = InputFile::stand_in(source, String::new(), key.unwrap_or_else(|| name.clone()).into(), stat);
        // Many bodies have one name, and only this one may be blamed.
        file.sighted = Arc::new(Sighted { path: body.to_path_buf(), stat });
        let parcel = Parcel::new(file, Content::Held { path: body, compression, known_by }, receipt);
        dispatcher.dispatch(parcel, dispatcher.turn(source).await).await;
    }
    Ok(())
}
