//! The durable consumer of a source: how it is created and checked, and how much is pulled at once.

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::consumer::{self, AckPolicy, DeliverPolicy, PullConsumer};
use async_nats::jetstream::stream::{ConsumerErrorKind, Stream};
use async_nats::jetstream::{Context, ErrorCode};
use serde_json::{Value, json};

use super::options::Subscription;
use crate::fault::DynError;

/// The `max_ack_pending` of a consumer that Millrace creates.
pub(super) const MAX_UNACKNOWLEDGED: i64 = 100_000;
/// The limits of one pull request.
const PULLED_MESSAGES: usize = 2000;
const PULLED_BYTES: usize = 64 << 20;
/// The most bytes that the server counts for a message in addition to its headers and payload.
const ENVELOPE_BYTES: usize = 4 << 10;

pub(super) async fn open(options: &Subscription, stream: &Stream, name: &str) -> Result<PullConsumer, DynError> {
    let filter_subject = options.subject.clone().unwrap_or_default();
    let wanted = |max_ack_pending| pull::Config {
        durable_name: Some(name.to_owned()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: options.ack_wait,
        max_ack_pending,
        filter_subject: filter_subject.clone(),
        ..pull::Config::default()
    };
    let is_past_limit = |kind| match kind {
        ConsumerErrorKind::JetStream(error) => error.error_code() == ErrorCode::CONSUMER_MAX_PENDING_ACK_EXCESS,
        _ => false,
    };
    let consumer: PullConsumer = match stream.get_or_create_consumer(name, wanted(MAX_UNACKNOWLEDGED)).await {
        // With 0, the server chooses a value within its own limit, the account's and the stream's.
        Err(error) if is_past_limit(error.kind()) => stream.get_or_create_consumer(name, wanted(0)).await?,
        consumer => consumer?,
    };
    let found = &consumer.cached_info().config;
    let problem = if found.ack_policy != AckPolicy::Explicit || found.max_deliver > 0 {
        "could lose messages: it needs explicit acks, and no max deliver"
    } else if found.headers_only {
        "delivers only headers, so every record would be lost; use one without `headers_only`"
    } else if (options.subject.is_some() || options.consumer.is_none()) && found.filter_subject != filter_subject {
        "is there already, with another subject; edit it or delete it"
    } else {
        return Ok(consumer);
    };
    Err(format!("the consumer `{name}` {problem}").into())
}

/// The messages and the bytes of one request, within the consumer's limits. No bytes means no limit.
fn request_size(config: &consumer::Config, max_payload: usize) -> (usize, usize) {
    let limit = |limit: i64| usize::try_from(limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let messages = PULLED_MESSAGES.min(limit(config.max_batch));
    let bytes = PULLED_BYTES.min(limit(config.max_bytes));
    let largest = max_payload + ENVELOPE_BYTES;
    // A message that is larger than the request would never come.
    if bytes < largest { (messages.min(PULLED_BYTES / largest).max(1), 0) } else { (messages, bytes) }
}

pub(super) async fn pull(consumer: &PullConsumer, max_payload: usize) -> Result<pull::Stream, DynError> {
    let (messages, bytes) = request_size(&consumer.cached_info().config, max_payload);
    Ok(consumer.stream().max_messages_per_batch(messages).max_bytes_per_batch(bytes).messages().await?)
}

/// Whether every subject that `subject` stands for matches `filter`. Both may have wildcards.
fn covers(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match (wanted, tokens.next()) {
            (">", Some(_)) => return true,
            (_, Some(token)) if token != ">" && (wanted == "*" || wanted == token) => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

/// Which of a stream's messages a consumer gets.
pub(super) struct Selection {
    /// An empty list means all subjects.
    pub(super) filters: Vec<String>,
    /// Whether it gets every message on those subjects, from where it has started.
    pub(super) is_in_order: bool,
    /// Whether every message of the stream is for this consumer, so that a gap in the sequence numbers is a loss.
    pub(super) is_whole_stream: bool,
}

impl Selection {
    pub(super) async fn of(jetstream: &Context, stream: &Stream, consumer: &consumer::Info) -> Result<Self, DynError> {
        // The library's type lacks `filter_subjects`, unless it is built for newer servers alone.
        let request = format!("CONSUMER.INFO.{}.{}", consumer.stream_name, consumer.name);
        let answer: Value = jetstream.request(request, &json!({})).await?;
        let config = answer.get("config").ok_or("the server does not describe the consumer")?;
        let several = config["filter_subjects"].as_array().into_iter().flatten();
        let filters = several.chain([&config["filter_subject"]]).filter_map(Value::as_str);
        let filters = Vec::from_iter(filters.filter(|filter| !filter.is_empty()).map(str::to_owned));
        let is_in_order = consumer.config.deliver_policy != DeliverPolicy::LastPerSubject;
        let mut selection = Self { filters, is_in_order, is_whole_stream: false };
        let stream = &stream.cached_info().config;
        let takes_all = selection.filters.is_empty()
            || stream.sources.is_none() && stream.subjects.iter().all(|subject| selection.has(subject));
        // A mirror keeps the numbers of its origin, and so may have gaps.
        selection.is_whole_stream = is_in_order && takes_all && stream.mirror.is_none();
        Ok(selection)
    }

    pub(super) fn has(&self, subject: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| covers(filter, subject))
    }

    /// A single filter that matches all of the consumer's messages, and perhaps more.
    pub(super) fn widest(&self) -> &str {
        if let [only] = &self.filters[..] { only } else { ">" }
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_filter_covers_the_subjects_that_it_matches_whole() {
        for (filter, subject) in [("a.b", "a.b"), ("a.*", "a.b"), ("a.*", "a.*"), ("a.>", "a.b.c"), (">", "a.>")] {
            assert!(covers(filter, subject), "{filter} {subject}");
        }
        for (filter, subject) in [("a.b", "a.*"), ("a.*", "a.>"), ("a.*", "a.b.c"), ("a.>", "a"), ("a.b", "a")] {
            assert!(!covers(filter, subject), "{filter} {subject}");
        }
    }
}
