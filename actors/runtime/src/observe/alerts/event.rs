//! What is posted to the webhook.

use serde::{Deserialize, Serialize};

/// A longer text is truncated, so that the waiting events take little space.
const MAX_TEXT_BYTES: usize = 4096;

/// The shard or node of a cluster that an event comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertOrigin {
    Shard(String),
    Node(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Event {
    pub(super) alert: String,
    pub(super) status: String,
    app: String,
    #[serde(flatten)]
    origin: Option<AlertOrigin>,
    /// The actor, source or segment, or else the app.
    subject: String,
    /// Chat servers show the field that has this name.
    pub(super) text: String,
    at: String,
}

impl Event {
    pub(super) fn new(
        alert: &str,
        status: &str,
        app: &str,
        origin: &Option<AlertOrigin>,
        subject: &str,
        text: String,
    ) -> Self {
        let mut text = millrace_config::conceal(&text).into_owned();
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        if let Some(AlertOrigin::Shard(shard)) = origin {
            text += &format!(" (shard {shard})");
        }
        Self {
            alert: alert.to_owned(),
            status: status.to_owned(),
            app: app.to_owned(),
            origin: origin.clone(),
            subject: subject.to_owned(),
            text,
            at: format!("{:.0}", jiff::Timestamp::now()),
        }
    }
}
