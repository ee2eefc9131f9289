//! Alerts: what the Prometheus rules in ops/ would say, posted to a webhook.

mod error_rates;
mod event;
mod incident;
mod journal;
mod run_marker;
mod watcher;
mod webhook;

pub use event::AlertOrigin;
pub use incident::{Incident, Incidents};
pub(crate) use run_marker::RunMarkerEntry;
pub use watcher::{Conditions, Observation, Watcher};
pub(crate) use webhook::Deliveries;
