//! A source that makes a unit of each body that is posted to the admin API.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::{KnownBy, LedgerEntry};
use millrace_config::{Kind, Opt};
use millrace_formats::Compression;
use tempfile::TempPath;
use tokio::sync::{mpsc, oneshot, watch};

use crate::api::{
    Ack, Capabilities, Content, Guarantee, InputFile, InputKind, Once, SourceConfig, SourceContext, SourceKind, Split,
};
use crate::disk::identity::{FileVersion, Stat};
use crate::fault::{Doing, Fault};

/// How long a body waits for an app that is starting.
const RESTART_TIMEOUT: Duration = Duration::from_secs(10);
/// Enough attempts for a body that makes an actor panic to be tried alone, and then to fail.
const MAX_ATTEMPTS: usize = 4;

const MAX_BODY_BYTES: usize = 64 << 30;

const MAX_BODY: Opt = Opt::new("max_body", Kind::Size, "The largest body that is accepted.").default("256MiB");

pub(super) const SOURCE: SourceKind = SourceKind {
    option: Opt::new(
        "http",
        Kind::Map(&[MAX_BODY]),
        "Bodies that are posted to the admin API. A sender that repeats a body must give an Idempotency-Key.",
    ),
    guarantee: Guarantee::ExactlyOnce,
    input: InputKind::Bodies,
    read: |options| {
        let max_body = options.own.value(MAX_BODY, |size| size.size(1..=MAX_BODY_BYTES))? as u64;
        Some(Arc::new(HttpSource { max_body }))
    },
};

pub struct HttpSource {
    pub max_body: u64,
}

impl SourceConfig for HttpSource {
    fn capabilities(&self) -> Capabilities {
        Capabilities { once: Once::StaysClosed, ..Capabilities::default() }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(run(context))
    }
}

#[derive(Clone)]
pub struct Post {
    pub key: Option<String>,
    pub body: Arc<TempPath>,
    pub compression: Compression,
}

/// The channel to each running HTTP source, by the source's name.
#[derive(Default)]
pub struct Posts(watch::Sender<BTreeMap<String, mpsc::Sender<(Post, Ack)>>>);

impl Posts {
    /// Returns the ledger entry of the body's unit, once that has committed. After an error, the unit may have
    /// committed too.
    pub async fn deliver(&self, source: &str, post: Post) -> Result<LedgerEntry, Fault> {
        // A source that is stopping still accepts bodies for a while, and drops them. So each channel is tried only
        // once.
        let mut tried = None;
        for _ in 0..MAX_ATTEMPTS {
            let is_new = |sender: &&mpsc::Sender<_>| tried.as_ref().is_none_or(|tried| !sender.same_channel(tried));
            let open = |all: &BTreeMap<String, mpsc::Sender<_>>| {
                all.get(source).filter(|sender| !sender.is_closed()).filter(is_new).cloned()
            };
            let mut senders = self.0.subscribe();
            let sender = tokio::time::timeout(RESTART_TIMEOUT, senders.wait_for(|all| open(all).is_some())).await;
            let sender = sender.ok().and_then(|all| open(&*all.ok()?)).ok_or(Fault::PeerGone)?;

            let (answer, answered) = oneshot::channel();
            let is_prepared = Arc::new(AtomicBool::new(false));
            let flag = is_prepared.clone();
            let ack = Ack::with_state(move |_| {
                flag.store(true, Ordering::SeqCst);
                Ok(Vec::new())
            });
            drop(sender.send((post.clone(), ack.on_commit(|entry| drop(answer.send(entry.clone()))))).await);
            match answered.await {
                Ok(entry) => return Ok(entry),
                Err(_) if is_prepared.load(Ordering::SeqCst) => break,
                Err(_) => tried = Some(sender),
            }
        }
        Err(Fault::PeerGone)
    }
}

async fn run(context: SourceContext<'_>) -> Result<(), Fault> {
    let SourceContext { resources, position: source, is_endless, engine, .. } = context;
    let name = &context.source.name;
    let (sender, mut posts) = mpsc::channel(1);

    resources.of_app::<Posts>().0.send_modify(|all| drop(all.insert(name.clone(), sender)));
    while is_endless
        && let Some((Post { key, body, compression }, ack)) = tokio::select! {
            biased;
            () = engine.wind_down() => None,
            post = posts.recv() => post,
        }
    {
        let stat = Stat::of(&body.metadata().doing("look at", &body)?);
        let known_by = if key.is_some() { KnownBy::Key } else { KnownBy::Nothing };
        let mut file = InputFile::synthetic(source, String::new(), key.unwrap_or_else(|| name.clone()).into(), stat);
        // Many bodies share one name. The unique path makes sure that only this body is blamed for a panic.
        file.version = Arc::new(FileVersion { path: body.to_path_buf(), stat });
        let split = Split::new(file, Content::InternalFile { path: body, compression, known_by }, ack);
        context.submit(split).await;
    }
    Ok(())
}
