//! The actors that do the work on a batch for which no state is needed, on behalf of the chains and the sequencer.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use millrace_connectors::fault::Fault;
use tokio::sync::oneshot;

use crate::observe::Traffic;
use crate::supervisor::SupervisorLink;

#[derive(Message)]
#[rtype("()")]
struct Job(BoxFuture<'static, ()>);

pub(super) struct Worker {
    pub(super) supervisor: SupervisorLink,
}

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Handler<Job> for Worker {
    type Result = ();

    /// While one job waits for a group, the worker goes on with others.
    fn handle(&mut self, Job(mut job): Job, context: &mut Context<Self>) {
        let supervisor = self.supervisor.clone();
        let watched = std::future::poll_fn(move |context| supervisor.work(None, || job.poll_unpin(context)));
        context.spawn(watched.into_actor(self));
    }
}

/// Gives jobs to the workers in turn.
pub(super) struct Workers {
    workers: Vec<(Addr<Worker>, Arc<Traffic>)>,
    next: AtomicUsize,
}

impl Workers {
    pub(super) fn new(workers: Vec<(Addr<Worker>, Arc<Traffic>)>) -> Self {
        Self { workers, next: AtomicUsize::new(0) }
    }

    pub(super) fn count(&self) -> usize {
        self.workers.len()
    }

    /// Starts a job on so many records. If it panics, so does whoever awaits the result. So a panic counts against the
    /// same actor, wherever the work has run.
    pub(super) fn run<T: Send + 'static, F: Future<Output = Result<T, Fault>> + Send + 'static>(
        &self,
        records: usize,
        job: F,
    ) -> impl Future<Output = Result<T, Fault>> + use<T, F> {
        let (worker, traffic) = &self.workers[self.next.fetch_add(1, Ordering::Relaxed) % self.workers.len()];
        let queued = traffic.enqueue();
        let (answer, answered) = oneshot::channel();
        worker.do_send(Job(Box::pin(async move {
            let result = AssertUnwindSafe(job).catch_unwind().await;
            queued.done(records);
            drop(answer.send(result));
        })));
        async { answered.await.map_err(|_| Fault::PeerGone)?.unwrap_or_else(|panic| resume_unwind(panic)) }
    }
}
