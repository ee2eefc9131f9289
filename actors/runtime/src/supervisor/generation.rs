//! A generation is one run of a set of actors, from their start until they all end. Each actor has a thread of its own,
//! unless it is placed with others, and is polled under `catch_unwind`.
//!
//! actix's own `Supervisor` is not used, because it does not survive a panic, keeps the actor's old value, and has no
//! limit on restarts.

use std::any::Any;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::dev::channel::{self, AddressReceiver};
use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context};
use futures_util::FutureExt;
use millrace_connectors::disk::identity::FileVersion;
use millrace_connectors::fault::Fault;
use tokio::sync::{mpsc, watch};

use super::actor_table::{ActorEntry, ActorTable};
use super::{SupervisorLink, scheduling};

/// An actor that has ended, and why.
#[derive(Debug)]
pub(crate) struct Exit {
    pub(crate) actor: String,
    pub(crate) reason: ExitReason,
}

impl Exit {
    pub(super) fn new(actor: String, reason: ExitReason) -> Self {
        match reason {
            ExitReason::Fault(Fault::OnBehalf { actor, fault }) => Self { actor, reason: ExitReason::Fault(*fault) },
            reason => Self { actor, reason },
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum ExitReason {
    /// The supervisor told it to end.
    Cancelled,
    Fault(Fault),
    Panic {
        message: String,
        file: Option<Arc<FileVersion>>,
        /// Whether the app must stop, however many restarts are left.
        is_fatal: bool,
    },
    Drill,
}

impl ExitReason {
    /// The message of the failure, if the exit counts as the actor's own failure.
    pub(super) fn failure(&self) -> Option<&str> {
        match self {
            Self::Panic { message, .. } => Some(message),
            Self::Drill => Some("panicked in a drill"),
            Self::Cancelled | Self::Fault(_) => None,
        }
    }

    pub(super) fn of_panic(payload: &dyn Any, file: Option<Arc<FileVersion>>) -> Self {
        let text =
            payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
        Self::Panic { message: format!("panicked: {}", text.unwrap_or("without a message")), file, is_fatal: false }
    }
}

/// The payload of a drill's panic.
struct Drill;

/// The payload of a panic that belongs to another actor than the one on whose thread it has happened.
struct PanicOf {
    actor: String,
    payload: Box<dyn Any + Send>,
}

/// Does work in another actor's place. A fault or a panic counts against that actor.
pub(crate) fn on_behalf_of<T>(actor: &str, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    match std::panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|fault| fault.on_behalf_of(actor.to_owned())),
        Err(payload) => std::panic::resume_unwind(Box::new(PanicOf { actor: actor.to_owned(), payload })),
    }
}

/// An actor that has an address and has not started yet, so that actors can be wired in any order.
pub(crate) struct Unstarted<A: Actor> {
    name: String,
    mailbox: AddressReceiver<A>,
}

/// Mailboxes are unbounded. The permits that travel with the messages limit their size.
pub(crate) fn address<A: Actor>(name: String) -> (Addr<A>, Unstarted<A>) {
    let (sender, mailbox) = channel::channel(0);
    (Addr::new(sender), Unstarted { name, mailbox })
}

pub struct Generation {
    actor_table: Arc<ActorTable>,
    /// The thread of each actor that shares one.
    threads: BTreeMap<String, String>,
    arbiters: BTreeMap<String, Arbiter>,
    /// A thread that belongs to someone else, and that the generation neither starts nor ends.
    borrowed: Option<(String, ArbiterHandle)>,
    has_sockets: bool,
    prefers_throughput: bool,
    cancellation: watch::Sender<bool>,
    report: mpsc::UnboundedSender<Exit>,
    exits: mpsc::UnboundedReceiver<Exit>,
}

impl Generation {
    pub(super) fn new(actor_table: Arc<ActorTable>) -> Self {
        let (report, exits) = mpsc::unbounded_channel();

        Self {
            actor_table,
            threads: BTreeMap::new(),
            arbiters: BTreeMap::new(),
            borrowed: None,
            has_sockets: false,
            prefers_throughput: false,
            cancellation: watch::Sender::new(false),
            report,
            exits,
        }
    }

    /// Sets the threads of the actors that are started after this call. The `borrowed` thread is already running.
    pub(crate) fn place(&mut self, threads: BTreeMap<String, String>, borrowed: Option<(String, ArbiterHandle)>) {
        self.threads = threads;
        self.borrowed = borrowed;
    }

    /// Sets whether the actors that are started after this call may use sockets.
    pub(crate) fn allow_sockets(&mut self, has_sockets: bool) {
        self.has_sockets = has_sockets;
    }

    /// Sets whether the actors that are started after this call may wait longer for a core, so that all get more done.
    pub(crate) fn prefer_throughput(&mut self, prefers_throughput: bool) {
        self.prefers_throughput = prefers_throughput;
    }

    pub(crate) fn start<A: Actor<Context = Context<A>>>(
        &mut self,
        Unstarted { name, mailbox }: Unstarted<A>,
        build: impl FnOnce(SupervisorLink) -> A + Send + 'static,
    ) -> Result<(), Fault>
    where
        AddressReceiver<A>: Send,
    {
        let entry = self.actor_table.find(&name).expect("a set starts only the actors that it lists");
        // Without an I/O driver a thread needs no file descriptors.
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let has_sockets = self.has_sockets;
        let runtime = move || if has_sockets { builder.enable_all() } else { builder.enable_time() }.build();
        let thread = self.threads.get(&name).unwrap_or(&name).clone();
        entry.status.lock().thread.clone_from(&thread);
        let short_name = short_thread_name(&thread).to_owned();
        let arbiter = match (self.borrowed.as_ref().filter(|(its, _)| *its == thread), self.arbiters.entry(thread)) {
            (Some((_, borrowed)), _) => borrowed.clone(),
            (None, Entry::Occupied(shared)) => shared.get().handle(),
            (None, Entry::Vacant(absent)) => {
                absent.insert(Arbiter::try_with_tokio_rt(runtime).map_err(Fault::no_thread)?).handle()
            }
        };
        let cancellation = self.cancellation.subscribe();
        let report = self.report.clone();
        let prefers_throughput = self.prefers_throughput;
        arbiter.spawn_fn(move || {
            if prefers_throughput {
                scheduling::prefer_throughput();
            }
            // actix offers no way to name its threads. Without /proc they keep actix's names, which does no harm.
            let _ = std::fs::write("/proc/thread-self/comm", short_name);
            entry.status.lock().thread_id = thread_id();
            actix::spawn(async move {
                let exit = run_actor(name, mailbox, build, entry, cancellation).await;
                // The generation holds the receiver until every sender is gone.
                let _ = report.send(exit);
            });
        });
        Ok(())
    }

    pub(super) async fn next_exit(&mut self) -> Exit {
        self.exits.recv().await.expect("the generation holds a sender")
    }

    /// Ends every actor, and returns only when all have been dropped.
    pub(super) async fn end(self) -> Vec<Exit> {
        let Self { arbiters, cancellation, report, mut exits, .. } = self;
        cancellation.send_replace(true);
        drop(report);
        let mut ended = Vec::new();
        while let Some(exit) = exits.recv().await {
            ended.push(exit);
        }
        for arbiter in arbiters.into_values() {
            arbiter.stop();
            // Its tasks have ended, and have reported any panic.
            let _ = arbiter.join();
        }
        ended
    }
}

/// Linux shows 15 bytes of a thread's name. A longer name first loses the app's name, and is then truncated.
fn short_thread_name(thread: &str) -> &str {
    const MAX_BYTES: usize = 15;
    if thread.len() <= MAX_BYTES {
        return thread;
    }
    let role = thread.split_once(['.', ':']).map_or(thread, |(_, role)| role);
    &role[..role.floor_char_boundary(MAX_BYTES)]
}

/// The ID that `top -H` and `perf` show.
fn thread_id() -> Option<u32> {
    std::fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.parse().ok()
}

async fn run_actor<A: Actor<Context = Context<A>>>(
    name: String,
    mailbox: AddressReceiver<A>,
    build: impl FnOnce(SupervisorLink) -> A,
    entry: Arc<ActorEntry>,
    mut cancellation: watch::Receiver<bool>,
) -> Exit {
    let link = SupervisorLink::new(entry.clone());
    let run = async {
        let context = Context::with_receiver(mailbox);
        // actix stops an actor when its last address is dropped, so one is kept here.
        let _address = actix::AsyncContext::address(&context);
        let actor = context.into_future(build(link.clone()));
        tokio::select! {
            biased;
            _ = cancellation.wait_for(|is_cancelled| *is_cancelled) => {}
            Ok(drill) = entry.drills.acquire() => {
                drill.forget();
                std::panic::resume_unwind(Box::new(Drill));
            }
            () = actor => {}
        }
    };
    let ended = AssertUnwindSafe(run).catch_unwind().await;
    let file = entry.work.lock().take().and_then(|work| work.file);
    match ended.map_err(|payload| payload.downcast::<PanicOf>()) {
        Ok(()) => Exit::new(name, link.fault.take().map_or(ExitReason::Cancelled, ExitReason::Fault)),
        Err(Ok(other)) => Exit::new(other.actor, ExitReason::of_panic(&*other.payload, file)),
        Err(Err(payload)) if payload.is::<Drill>() => Exit::new(name, ExitReason::Drill),
        Err(Err(payload)) => Exit::new(name, ExitReason::of_panic(&*payload, file)),
    }
}
