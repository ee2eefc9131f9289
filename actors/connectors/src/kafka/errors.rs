//! Keeps what the client reports on the side, and says what its errors mean.

use std::error::Error;

use parking_lot::Mutex;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::runs::Runs;
use crate::fault::DynError;
use crate::net::{is_unreachable, outage};

/// A request that fails only says that it has timed out. The cause comes through this.
#[derive(Default)]
pub(super) struct Reports {
    connection: Mutex<Option<(Code, String)>>,
    is_down: Mutex<bool>,
    delivery: Mutex<Option<KafkaError>>,
    /// Where the acknowledged messages are.
    pub(super) delivered: Mutex<Runs>,
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => *self.is_down.lock() = true,
            Some(Code::PartitionEOF) | None => {}
            Some(code) => *self.connection.lock() = Some((code, reason.to_owned())),
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let error = match result {
            Ok(message) if message.offset() >= 0 => {
                return self.delivered.lock().add(message.partition(), message.offset());
            }
            // The answer to a repeated request may lack the offset.
            Ok(_) => KafkaError::MessageProduction(Code::DuplicateSequenceNumber),
            Err((error, _)) => error.clone(),
        };
        self.delivery.lock().get_or_insert(error);
    }
}

impl Reports {
    pub(super) fn clear(&self) {
        *self.connection.lock() = None;
        *self.is_down.lock() = false;
    }

    /// Whether each broker has been tried in vain since `clear`.
    pub(super) fn is_down(&self) -> bool {
        *self.is_down.lock()
    }

    pub(super) fn check_deliveries(&self) -> Result<(), KafkaError> {
        self.delivery.lock().take().map_or(Ok(()), Err)
    }

    /// The error with its cause, if one has been reported.
    pub(super) fn explain(&self, error: DynError) -> DynError {
        match self.connection.lock().take().filter(|_| is_outage(&*error)) {
            Some((code, reason)) if needs_a_change(code) => reason.into(),
            Some((_, reason)) => outage(reason).into(),
            None => error,
        }
    }
}

/// Whether somebody has to change something. Kafka has many more codes that a retry cures.
fn needs_a_change(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Authentication
            | ClusterAuthorizationFailed
            | GroupAuthorizationFailed
            | InvalidRecord
            | InvalidReplicationFactor
            | InvalidTimestamp
            | InvalidTopic
            | InvalidTransactionTimeout
            | MessageBatchTooLarge
            | MessageSizeTooLarge
            | PolicyViolation
            | SSL
            | SaslAuthenticationFailed
            | TopicAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | UnknownTopicOrPartition
            | UnsupportedCompressionType
            | UnsupportedFeature
    )
}

pub(super) fn is_outage(error: &(dyn Error + 'static)) -> bool {
    let code = error.downcast_ref().and_then(KafkaError::rdkafka_error_code);
    code.map_or_else(|| is_unreachable(error), |code| !needs_a_change(code))
}
