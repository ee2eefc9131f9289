//! A folder in a bucket, and how a client reaches it.

use std::fmt;
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt};
use object_store::path::Path;
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

use crate::net::{CONNECT_TIMEOUT, TIMEOUT, read_http_url};

/// The client retries only briefly, because operators see the app's own retries and not these.
pub(crate) const RETRIES: usize = 2;
pub(crate) const LONGEST_BACK_OFF: Duration = Duration::from_millis(300);

pub(crate) const ENDPOINT: Opt = Opt::new("endpoint", Kind::Text, "The store's address, if it is not the usual one.");
pub(crate) const INSTANCE_ROLE: Opt =
    Opt::new("instance_role", Kind::Flag, "Use the role of the machine, container or pod in place of keys.")
        .default("false");

#[derive(Clone, PartialEq)]
pub struct Location {
    scheme: &'static str,
    /// What the URL has between the scheme and the folder.
    pub(crate) bucket: String,
    prefix: Path,
    pub(crate) endpoint: Option<String>,
    pub timeout: Duration,
}

impl Location {
    /// `form` shows the URL without a folder, such as `gs://BUCKET`.
    pub(crate) fn read(options: Fields, url: Opt, form: &'static str) -> Option<Self> {
        let (scheme, names) = form.split_once("://")?;
        let endpoint = options.optional(ENDPOINT, read_http_url);
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        let node = options.required(url)?;
        let is_name =
            |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let parse = |text: &str| {
            let mut parts = text.strip_prefix(scheme)?.strip_prefix("://")?.splitn(names.split('/').count() + 1, '/');
            let bucket: Option<Vec<_>> = names.split('/').map(|_| parts.next().filter(is_name)).collect();
            Some((bucket?.join("/"), Path::parse(parts.next().unwrap_or_default()).ok()?))
        };
        let (bucket, prefix) = parse(node.text()?).or_else(|| {
            node.refuse(format!("expected {form} or {form}/FOLDER"), "the address of a server goes in `endpoint`")
        })?;
        Some(Self { scheme, bucket, prefix, endpoint: endpoint?, timeout: timeout? })
    }

    pub(crate) fn scheme(&self) -> &'static str {
        self.scheme
    }

    pub(crate) fn client_options(&self) -> ClientOptions {
        let client = ClientOptions::new().with_allow_http(true).with_connect_timeout(CONNECT_TIMEOUT);
        // A large object may take any time, so only the time without data is limited.
        client.with_timeout_disabled().with_read_timeout(self.timeout)
    }

    pub(crate) fn retries(&self) -> RetryConfig {
        let backoff = BackoffConfig { max_backoff: LONGEST_BACK_OFF, ..BackoffConfig::default() };
        RetryConfig { backoff, max_retries: RETRIES, retry_timeout: self.timeout }
    }

    /// The endpoint as written in the app file, or an empty string.
    pub fn endpoint(&self) -> &str {
        self.endpoint.as_deref().unwrap_or_default()
    }

    /// The prefix with a final `/`, or an empty string for the whole bucket.
    pub fn folder(&self) -> String {
        if self.prefix.as_ref().is_empty() { String::new() } else { format!("{}/", self.prefix) }
    }

    /// The key for a path relative to the prefix. Only characters that no key may have are escaped.
    pub fn key(&self, path: &str) -> Path {
        let key = format!("{}/{path}", self.prefix);
        Path::parse(&key).unwrap_or_else(|_| Path::from(key))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}/{}", self.scheme, self.bucket, self.prefix)
    }
}
