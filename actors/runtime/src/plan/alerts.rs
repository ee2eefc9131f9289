//! The `alerts` section.

use std::time::Duration;

use millrace_config::{Kind, Node, Opt};
use ureq::http::{HeaderValue, Uri};

const WEBHOOK: Opt = Opt::new("webhook", Kind::Text, "The URL that each alert is posted to.");
const AUTHORIZATION: Opt =
    Opt::new("authorization", Kind::Text, "The value of the Authorization header of those requests.");
const BACKLOG_AGE: Opt =
    Opt::new("backlog_age", Kind::Duration, "Alert when a file has waited for longer.").default("15m");
const REJECT_PERCENT: Opt =
    Opt::new("reject_percent", Kind::Number, "Alert when a larger share of the last 15 minutes' records was rejected.")
        .default("5");
const INCOMPLETE_PERCENT: Opt = Opt::new(
    "incomplete_percent",
    Kind::Number,
    "Alert when a larger share of the last 15 minutes' stitches was incomplete.",
)
.default("5");
const LOOKUP_AGE: Opt =
    Opt::new("lookup_age", Kind::Duration, "Alert when a segment has not been loaded for longer.").default("7d");
const HISTORY_LAG: Opt =
    Opt::new("history_lag", Kind::Duration, "Alert when the history has been behind for longer.").default("1m");
const OPTIONS: &[Opt] =
    &[WEBHOOK, AUTHORIZATION, BACKLOG_AGE, REJECT_PERCENT, INCOMPLETE_PERCENT, LOOKUP_AGE, HISTORY_LAG];
pub(super) const ALERTS: Opt =
    Opt::new("alerts", Kind::Map(OPTIONS), "A webhook that is told when something needs attention.");

/// It has no `Debug`, and no message quotes it, because the URL is often a secret.
#[derive(Clone)]
pub(crate) struct Alerts {
    pub(crate) url: Uri,
    pub(crate) authorization: Option<HeaderValue>,
    pub(crate) backlog_age: Duration,
    pub(crate) reject_percent: u64,
    pub(crate) incomplete_percent: u64,
    pub(crate) lookup_age: Duration,
    pub(crate) history_lag: Duration,
}

impl Alerts {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let url = options.required(WEBHOOK).and_then(|node| {
            let url = node.text()?.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
            url.or_else(|| node.refuse("this is not a URL", "write one that starts with https:// or http://"))
        });
        let authorization = options.optional(AUTHORIZATION, |node| {
            node.text()?.trim().parse().ok().or_else(|| node.refuse("a header cannot hold this text", ""))
        });
        let backlog_age = options.value(BACKLOG_AGE, Node::duration);
        let reject_percent = options.value(REJECT_PERCENT, |node| node.count(0..=100));
        let incomplete_percent = options.value(INCOMPLETE_PERCENT, |node| node.count(0..=100));
        let lookup_age = options.value(LOOKUP_AGE, Node::duration);
        let history_lag = options.value(HISTORY_LAG, Node::duration);
        Some(Self {
            url: url?,
            authorization: authorization?,
            backlog_age: backlog_age?,
            reject_percent: reject_percent? as u64,
            incomplete_percent: incomplete_percent? as u64,
            lookup_age: lookup_age?,
            history_lag: history_lag?,
        })
    }
}

impl Alerts {
    /// Posts nothing, because people would get that as an alert.
    pub(super) fn probe(&self) -> millrace_connectors::api::Probe {
        millrace_connectors::http::probe_url(&self.url)
    }
}
