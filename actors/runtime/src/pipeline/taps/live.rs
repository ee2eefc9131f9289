//! Takes what a socket or standard input has brought. Each generation starts at the first part that has not committed.

use std::sync::Arc;

use millrace_formats::Framed;

use super::Tapping;
use super::flow::{self, Closure, Tap};
use crate::fault::Fault;
use crate::inlets::Basin;

/// Of one unit. Small parts take more memory than their bytes, and one unit must not fill the basin.
const MAX_PARTS: u64 = 100_000;

struct Parts<'a> {
    source: &'a str,
    basin: Arc<Basin>,
    /// Those of the open unit.
    taken: std::ops::Range<u64>,
}

impl Tap for Parts<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        let Some((number, part)) = self.basin.part(self.taken.end).await else { return Ok(None) };
        self.taken.end = number + 1;
        Ok(Some(vec![part]))
    }

    fn is_full(&self) -> bool {
        self.taken.end - self.taken.start >= MAX_PARTS
    }

    fn close(&mut self) -> Closure {
        let basin = self.basin.clone();
        let start = self.taken.start;
        let end = self.taken.end;
        self.taken.start = end;
        Closure { notes: basin.notes(self.source, start, end), committed: Box::new(move || basin.release(end)) }
    }
}

pub(super) async fn run(tapping: Tapping<'_>) -> Result<(), Fault> {
    let shared = tapping.shared();
    let source = &*tapping.plan().name;
    let basin = shared.standing.inlets.basin(source);
    let first = Basin::committed(source, &shared.store)?;
    basin.release(first);
    flow::cut(&mut Parts { source, basin: basin.clone(), taken: first..first }, tapping, true).await?;
    match basin.failure().filter(|_| !*tapping.dispatcher.wind_down.borrow()) {
        Some(cause) => {
            basin.emptied().await;
            Err(Fault::Fatal(cause))
        }
        None => Ok(()),
    }
}
