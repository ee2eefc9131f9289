//! Alerts: what the Prometheus rules in ops/ would say, posted to a webhook.

mod event;
mod in_hand;
mod incident;
mod journal;
mod shares;
mod watcher;
mod webhook;

pub use event::Speaker;
pub(crate) use in_hand::Noted;
pub use incident::{Incident, Incidents};
pub use watcher::{Conditions, Observation, Watcher};
pub(crate) use webhook::Deliveries;
