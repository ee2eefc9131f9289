//! Makes units of the exchange files that other shards have written, in the order of each shard's numbers.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use millrace_checkpoint::durable;
use millrace_connectors::api::{Ack, Content, InputFile, Split};
use millrace_connectors::back_off::BackOff;
use millrace_connectors::clock;
use millrace_connectors::connector_state::{self, Position};
use millrace_connectors::disk::identity::{Stat, if_present};
use millrace_connectors::fault::{Doing, Fault};

use super::ExchangeReader;
use crate::engine::dispatcher::Dispatcher;
use crate::engine::shared::Shared;
use crate::engine::{exchange, read_progress};

/// This polls, because the files come from other machines.
const POLL: BackOff = BackOff::new(Duration::from_millis(10), Duration::from_millis(200));
/// How long a gap in the numbers is tolerated. A listing may miss a new file, and NFS may cache that for a minute.
const GAP_TIMEOUT: Duration = Duration::from_secs(90);

fn delete(path: &Path) -> Result<(), Fault> {
    if_present(durable("delete_handover", || std::fs::remove_file(path))).map(drop).doing("delete", path)
}

/// It keeps running while an operator has paused the app, so that all input which other shards have read is finished.
pub(in crate::engine) async fn receive(dispatcher: &Dispatcher) -> Result<(), Fault> {
    let Shared { app, store, resources, .. } = &*dispatcher.shared;
    let mut empty_polls = 1;
    // By sending shard: the last file that had committed at the start, and the last file that has been dispatched.
    let mut positions = BTreeMap::<String, (u64, u64)>::new();
    let mut stuck_since = None;
    loop {
        let can_take = resources.catalog.pin(app).is_ok();
        // This is read before the listing, so that the listing has every file written until then.
        let sent_until =
            (can_take && app.has_steps_that_wait_for_input()).then(|| read_progress::published(app).min(clock::now()));
        let mut waiting = if can_take { exchange::waiting(app)? } else { Vec::new() };
        // The shards take turns, so that no shard's watermark runs ahead of another's.
        waiting.sort_by_cached_key(|(from, number, _)| {
            (number.saturating_sub(positions.get(from).map_or(0, |its| its.1)), from.clone())
        });
        empty_polls += 1;
        let mut missing = None;
        for (from, number, path) in waiting {
            let key = connector_state::position(Position::Received, &from);
            let (committed, taken) = match positions.get_mut(&from) {
                Some(position) => position,
                None => positions.entry(from).or_insert(store.note(&key)?.map_or((0, 0), |last| (last, last))),
            };
            if number <= *committed {
                delete(&path)?;
            } else if number == *taken + 1 {
                take(dispatcher, path, connector_state::put(key, &number)).await?;
                *taken = number;
                empty_polls = 1;
            } else if number > *taken {
                missing = Some((path, *taken + 1));
            }
        }
        if let Some(until) = sent_until.filter(|_| missing.is_none()) {
            (0..app.sources.len()).for_each(|source| dispatcher.shared.read_progress.record_sent(source, until));
        }
        match missing {
            Some((later, number)) if stuck_since.get_or_insert_with(Instant::now).elapsed() > GAP_TIMEOUT => {
                return Err(Fault::Retryable(format!(
                    "{} is waiting, but the earlier file number {number} is missing. Its records have been read from \
                     the input, so put it back",
                    later.display()
                )));
            }
            Some(_) => {}
            None => stuck_since = None,
        }
        tokio::time::sleep(POLL.after(empty_polls)).await;
    }
}

async fn take(dispatcher: &Dispatcher, path: PathBuf, position: millrace_checkpoint::Change) -> Result<(), Fault> {
    let app = &dispatcher.shared.app;
    let permit = dispatcher.acquire_permit(0).await;
    let (_, exchange_header) = ExchangeReader::open(&path)?;
    let source = app.source_named(&exchange_header.from.source).ok_or_else(|| {
        let path = path.display();
        let source = &exchange_header.from.source;
        Fault::Retryable(format!(
            "{path} has records of the source `{source}`, which is gone. Put it back until they are taken"
        ))
    })?;
    let name = OsStr::from_bytes(&exchange_header.from.name).into();
    let place = path.to_string_lossy().into_owned();
    let file = InputFile::synthetic(source, place, name, Stat::default());
    let spent = path.clone();
    let ack = Ack::with_state(|_| Ok(vec![position])).on_commit(move |_| {
        delete(&spent).unwrap_or_else(|fault| tracing::warn!("an exchange file stays until the next start: {fault}"))
    });
    dispatcher.dispatch(Split::new(file, Content::Exchange(path), ack), permit, None).await;
    Ok(())
}
