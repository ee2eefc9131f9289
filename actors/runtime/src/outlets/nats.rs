//! Publishes each row to JetStream, under an id by which the stream knows a repeat.

use async_nats::header::{HeaderMap, NATS_MESSAGE_ID};
use async_nats::jetstream::Context;
use async_nats::jetstream::context::PublishAckFuture;
use async_nats::{Client, Subject};
use millrace_checkpoint::fail_point;

use super::staged::next_message;
use super::{Consignor, Staged};
use crate::remote::{Broker, Trouble, block_on, within};

/// So many are sent before their acknowledgements are waited for. No more can ever be sent twice.
const WINDOW: usize = 1000;
const WINDOW_BYTES: usize = 8 << 20;
/// What the id takes of a message, at most.
const HEADER_BYTES: usize = 192;

pub(super) struct Publisher {
    broker: Broker,
    subject: Subject,
    session: Option<Session>,
}

struct Session {
    client: Client,
    jetstream: Context,
    max_row_bytes: usize,
}

impl Publisher {
    pub(super) fn new(broker: Broker, subject: String) -> Self {
        Self { broker, subject: subject.into(), session: None }
    }

    async fn open(&self) -> Result<Session, Trouble> {
        let (client, jetstream) = self.broker.connect().await?;
        let stream = jetstream.stream_by_subject(self.subject.as_str()).await;
        let stream = stream.map_err(|error| format!("no JetStream stream takes this subject: {error}"))?;
        let own_limit = usize::try_from(jetstream.get_stream(stream).await?.cached_info().config.max_message_size);
        let limit = own_limit.ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX).min(client.max_payload());
        Ok(Session { client, jetstream, max_row_bytes: limit.saturating_sub(HEADER_BYTES) })
    }

    async fn publish(&self, session: &Session, from: Consignor<'_>, staged: &mut Staged) -> Result<(), Trouble> {
        let (mut file, delivered, mut row) = (staged.open()?, staged.delivered(), 0);
        loop {
            let (mut acks, mut bytes) = (Vec::<PublishAckFuture>::new(), 0);
            while acks.len() < WINDOW
                && bytes < WINDOW_BYTES
                && let Some(mut message) = next_message(&mut file)?
            {
                row += 1;
                message.pop_if(|last| *last == b'\n' && from.sink.format.has_lines());
                if message.len() > session.max_row_bytes {
                    staged.refuse(&message, &format!("a message may have {} bytes", session.max_row_bytes))?;
                } else if row > delivered {
                    let mut headers = HeaderMap::new();
                    headers.insert(NATS_MESSAGE_ID, format!("{}.{}.{}.{row}", from.state, from.sink.name, staged.unit));
                    bytes += message.len();
                    let sent = session.jetstream.publish_with_headers(self.subject.clone(), headers, message.into());
                    acks.push(within(self.broker.timeout, sent).await?);
                }
            }
            if acks.is_empty() {
                return Ok(staged.secure_refusals()?);
            }
            for ack in acks {
                ack.await?;
            }
            fail_point("nats.published", "");
            staged.note_delivered(row)?;
        }
    }

    pub(super) fn send(&mut self, from: Consignor, files: &mut [Staged]) -> Result<(), Trouble> {
        let is_up = |session: &Session| session.client.connection_state() == async_nats::connection::State::Connected;
        let kept = self.session.take().filter(is_up);
        self.session = Some(block_on(async {
            let session = match kept {
                Some(session) => session,
                None => self.open().await?,
            };
            for staged in files {
                self.publish(&session, from, staged).await?;
            }
            Ok(session)
        })?);
        Ok(())
    }
}
