//! A link that receives, with the messages that it has not accepted yet.
//!
//! It outlives a restart of the app. Closing it would count as a failed delivery of each of those messages, and a broker
//! drops a message after a few of them: RabbitMQ after 20.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::types::messaging::Source;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::broker::{Broker, Channel, explain};
use super::message::Received;
use crate::fault::DynError;
use crate::net::{runtime, within};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Link {
    broker: Broker,
    prefetch: usize,
    /// `None` once the link is lost or closed.
    open: tokio::sync::Mutex<Option<(Receiver, Channel)>>,
    disposer: fe2o3_amqp::link::receiver::ReceiverDisposer,
    /// In the order of their arrival.
    unaccepted: Mutex<VecDeque<(DeliveryInfo, Arc<Received>)>>,
}

/// An app's links, by their addresses.
#[derive(Default)]
pub(super) struct Links(Mutex<HashMap<String, Arc<Link>>>);

impl Links {
    pub(super) async fn open(&self, broker: &Broker, name: String, prefetch: usize) -> Result<Arc<Link>, DynError> {
        let kept = self.0.lock().get(&broker.address).cloned();
        if let Some(link) = kept {
            if link.broker == *broker && link.prefetch == prefetch && link.open.lock().await.is_some() {
                return Ok(link);
            }
            link.close().await;
        }
        let link = Arc::new(runtime()?.spawn(Link::attach(broker.clone(), name, prefetch)).await??);
        self.0.lock().insert(broker.address.clone(), link.clone());
        Ok(link)
    }
}

impl Link {
    /// With a `prefetch` of 0 it gets no message.
    pub(super) async fn attach(broker: Broker, name: String, prefetch: usize) -> Result<Self, DynError> {
        let mut channel = broker.connect().await?;
        let mut source = Source::builder().address(&broker.address).build();
        source.capabilities = broker.capabilities().map(Into::into);
        let credit = if prefetch == 0 { CreditMode::Manual } else { CreditMode::Auto(prefetch as u32) };
        let link = Receiver::builder().name(name).source(source).credit_mode(credit).auto_accept(false);
        let attach = link.verify_incoming_source(false).attach(&mut channel.session).map(|it| it.map_err(explain));
        let receiver = within(broker.timeout, attach).await?;
        let disposer = receiver.disposer();
        Ok(Self { broker, prefetch, open: Some((receiver, channel)).into(), disposer, unaccepted: Mutex::default() })
    }

    pub(super) fn unaccepted(&self) -> VecDeque<Arc<Received>> {
        self.unaccepted.lock().iter().map(|(_, message)| message.clone()).collect()
    }

    /// It is cancel-safe.
    pub(super) async fn receive(&self) -> Result<Arc<Received>, DynError> {
        let mut open = self.open.lock().await;
        let received = open.as_mut().ok_or("the link is closed")?.0.recv().await;
        let (delivery, message) = received.inspect_err(|_| *open = None).map_err(explain)?.into_parts();
        let message = Arc::new(message);
        self.unaccepted.lock().push_back((delivery, message.clone()));
        Ok(message)
    }

    pub(super) async fn accept_oldest(&self) {
        let Some((delivery, _)) = self.unaccepted.lock().front().cloned() else { return };
        let _ = self.disposer.accept(delivery).await;
        self.unaccepted.lock().pop_front();
    }

    pub(super) async fn close(&self) {
        let Some((receiver, channel)) = self.open.lock().await.take() else { return };
        self.unaccepted.lock().clear();
        let _ = within(CLOSE_TIMEOUT, receiver.close()).await;
        channel.close().await;
    }
}
