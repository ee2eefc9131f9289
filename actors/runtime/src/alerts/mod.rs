//! The `alerts` section: what the Prometheus rules in ops/ would say, posted to a webhook.

mod event;
mod in_hand;
mod incident;
mod journal;
mod shares;
mod watcher;
mod webhook;

use std::time::Duration;

use millrace_config::Node;
use ureq::http::{HeaderValue, Uri};

pub(crate) use event::Speaker;
pub(crate) use in_hand::Noted;
pub(crate) use incident::{Incident, Incidents};
pub(crate) use watcher::{Conditions, Observation, Watcher};
pub(crate) use webhook::Deliveries;

const DEFAULT_BACKLOG_AGE: Duration = Duration::from_secs(15 * 60);
const DEFAULT_REJECT_PERCENT: usize = 5;
const DEFAULT_INCOMPLETE_PERCENT: usize = 5;
const DEFAULT_LOOKUP_AGE: Duration = Duration::from_secs(7 * 86_400);

/// It has no `Debug`, and no message quotes it: the URL is often the secret.
#[derive(Clone)]
pub(crate) struct Alerts {
    url: Uri,
    authorization: Option<HeaderValue>,
    backlog_age: Duration,
    reject_percent: u64,
    incomplete_percent: u64,
    lookup_age: Duration,
}

impl Alerts {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&[
            "webhook",
            "authorization",
            "backlog_age",
            "reject_percent",
            "incomplete_percent",
            "lookup_age",
        ])?;
        let url = options.required("webhook").and_then(|node| {
            let url = node.text()?.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
            url.or_else(|| node.refuse("this is not a URL", "write one that starts with https:// or http://"))
        });
        let authorization = options.optional("authorization", |node| {
            node.text()?.trim().parse().ok().or_else(|| node.refuse("a header cannot hold this text", ""))
        });
        let backlog_age = options.or("backlog_age", DEFAULT_BACKLOG_AGE, Node::duration);
        let reject_percent = options.or("reject_percent", DEFAULT_REJECT_PERCENT, |node| node.count(0..=100));
        let incomplete_percent =
            options.or("incomplete_percent", DEFAULT_INCOMPLETE_PERCENT, |node| node.count(0..=100));
        let lookup_age = options.or("lookup_age", DEFAULT_LOOKUP_AGE, Node::duration);
        Some(Self {
            url: url?,
            authorization: authorization?,
            backlog_age: backlog_age?,
            reject_percent: reject_percent? as u64,
            incomplete_percent: incomplete_percent? as u64,
            lookup_age: lookup_age?,
        })
    }
}
