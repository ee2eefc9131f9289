//! Sends rows in batches, one request at a time. A repeated request has the same `Idempotency-Key`.

use std::io::BufRead;
use std::time::{Duration, Instant};

use millrace_checkpoint::fail_point;

use super::options::Receiver;
use super::progress::{Progress, Request, file_of};
use crate::api::{Committer, PublishError, ShutdownTime, SinkContext, SinkSpec, Staged};
use crate::bisection::Bisection;
use crate::fault::DynError;
use crate::net::http::{Answer, Client};
use crate::net::{is_unreachable, outage};
use crate::queue::next_row;

/// Bad Request, Content Too Large and Unprocessable Content blame the body.
const REFUSING_STATUSES: [u16; 3] = [400, 413, 422];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A service that asks to wait longer than this for one request counts as down.
const PATIENCE: Duration = Duration::from_secs(10);
const WAIT_SLICE: Duration = Duration::from_millis(100);

pub(super) struct Poster {
    receiver: Receiver,
    shutdown: ShutdownTime,
    client: Option<Client>,
    /// The end of the wait that the service has asked for, and its answer.
    not_before: Option<(Instant, String)>,
}

/// It has the form of a UUID, which many services require.
fn idempotency_key(context: SinkContext, Request { file: (unit, part), first, rows }: Request) -> String {
    let hash = blake3::hash(format!("{} {} {unit} {part} {first} {rows}", context.state, context.sink.name).as_bytes())
        .to_hex();
    format!("{}-{}-4{}-8{}-{}", &hash[..8], &hash[8..12], &hash[12..15], &hash[15..18], &hash[18..30])
}

/// The header has seconds or a date.
fn retry_after(answer: &Answer) -> Option<Duration> {
    let text = answer.retry_after.as_deref()?.trim();
    let until_date = || {
        let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        Some(jiff::Timestamp::now().duration_until(date).try_into().unwrap_or_default())
    };
    Some(text.parse().ok().map(Duration::from_secs).or_else(until_date)?.clamp(WAIT_SLICE, MAX_RETRY_AFTER))
}

impl Receiver {
    /// The content's type, and the content.
    fn body(&self, sink: &SinkSpec, rows: &[Vec<u8>]) -> (&'static str, Vec<u8>) {
        if self.is_array {
            return ("application/json", [b"[", &rows.join(&b',')[..], b"]"].concat());
        }
        let content_type = match &*sink.format.extension() {
            "jsonl" if self.rows == 1 => "application/json",
            "jsonl" => "application/x-ndjson",
            "csv" => "text/csv",
            _ => "text/plain",
        };
        (content_type, [&sink.format.preamble(&sink.schema), &rows.join(&b'\n')[..], b"\n"].concat())
    }

    /// The rows for the next request. `repeated` is the size of a request that may have arrived already.
    fn next_batch(
        &self,
        file: &mut impl BufRead,
        sink: &SinkSpec,
        repeated: Option<usize>,
    ) -> std::io::Result<Vec<Vec<u8>>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while repeated.map_or(rows.len() < self.rows && bytes < self.bytes, |size| rows.len() < size)
            && let Some(row) = next_row(file, sink)?
        {
            bytes += row.len() + 1;
            rows.push(row);
        }
        Ok(rows)
    }
}

impl Poster {
    pub(super) fn new(receiver: Receiver, shutdown: ShutdownTime) -> Self {
        Self { receiver, shutdown, client: None, not_before: None }
    }

    fn wait(&mut self, began: Instant, staged: &Staged) -> Result<(), DynError> {
        while let Some((time, answer)) = self.not_before.as_ref().filter(|(time, _)| *time > Instant::now()) {
            if *time > began + PATIENCE || self.shutdown.get().is_some() {
                return Err(outage(answer.clone()).into());
            }
            staged.beat();
            std::thread::sleep(WAIT_SLICE.min(time.saturating_duration_since(Instant::now())));
        }
        Ok(())
    }

    /// Returns the service's reason, if it refuses these rows.
    fn post(
        &mut self,
        key: &str,
        (content_type, body): (&str, Vec<u8>),
        staged: &Staged,
    ) -> Result<Option<String>, DynError> {
        let began = Instant::now();
        loop {
            self.wait(began, staged)?;
            staged.beat();
            // After a failure a new client reads the certificates again.
            let client = self.client.take().map_or_else(|| self.receiver.service.client(), Ok)?;
            fail_point("http.before", "");
            let headers = [("idempotency-key", key), ("content-type", content_type)];
            let answer = client.request(self.receiver.method.clone(), "", &headers, &body)?;
            fail_point("http.after", "");
            self.client = Some(client);
            match (answer.status.as_u16(), retry_after(&answer)) {
                // Multi-Status says that some rows have failed, in a form of the service's own.
                (200..300, _) if answer.status != 207 => return Ok(None),
                (status, Some(wait)) if answer.is_transient() || status == 413 => {
                    self.not_before =
                        Some((Instant::now() + wait, format!("{answer}, and asks to wait for {wait:.0?}")));
                }
                (status, _) if REFUSING_STATUSES.contains(&status) => return Ok(Some(answer.to_string())),
                _ => return Err(answer.into_error()),
            }
        }
    }

    fn send(&mut self, context: SinkContext, progress: &mut Progress, staged: &mut Staged) -> Result<(), DynError> {
        let (sink, place) = (context.sink, file_of(staged));
        let resumed = Some(progress.last).filter(|last| last.file == place);
        if place < progress.last.file || resumed.is_some_and(|last| last.first == u64::MAX) {
            return Ok(());
        }
        let mut file = staged.open()?;
        let mut first = resumed.map_or(0, |last| last.first);
        for at in 0..first {
            let row = next_row(&mut file, sink)?.unwrap_or_default();
            progress.refusal(at)?.map_or(Ok(()), |why| staged.refuse(&row, &why))?;
        }
        let mut repeated = resumed.map(|last| last.rows);
        while let rows @ [_, ..] = &self.receiver.next_batch(&mut file, sink, repeated.take())?[..] {
            let mut bisection = Bisection::new(rows.len(), rows.len());
            while let Some(batch) = bisection.batch() {
                let request = Request { file: place, first: first + batch.start as u64, rows: batch.len() };
                progress.begin(request)?;
                match self.post(&idempotency_key(context, request), self.receiver.body(sink, &rows[batch]), staged)? {
                    None => bisection.accepted(),
                    Some(why) => {
                        let Some(row) = bisection.refused() else { continue };
                        progress.refuse(request.first, &why);
                        staged.refuse(&rows[row], &why)?;
                    }
                }
            }
            first += rows.len() as u64;
        }
        staged.sync_refusals(context.store)?;
        Ok(progress.finish(place)?)
    }
}

impl Committer for Poster {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        let mut send_all = || {
            let mut progress = Progress::load(context)?;
            files.iter_mut().try_for_each(|staged| self.send(context, &mut progress, staged))
        };
        send_all().map_err(|error| PublishError::new(is_unreachable(&*error), error))
    }
}
