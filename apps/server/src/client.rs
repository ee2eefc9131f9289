//! Calls a server's admin API.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::tls::{RootCerts, TlsConfig};

use crate::api::TOKEN_VARIABLE;
use crate::failure::Failure;
use crate::table::{items, shown};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Client {
    agent: ureq::Agent,
    url: String,
}

pub(crate) fn agent() -> ureq::Agent {
    let roots = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    config.tls_config(roots).timeout_connect(Some(CONNECT_TIMEOUT)).build().into()
}

impl Client {
    pub(crate) fn new(url: &str) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self { agent: agent(), url: format!("{scheme}{}", url.trim_end_matches('/')) }
    }

    pub(crate) fn get(&self, path: &str) -> Result<Value, Failure> {
        json(self.send("GET", path, Vec::new())?)
    }

    pub(crate) fn send(&self, method: &str, path: &str, body: Vec<u8>) -> Result<ureq::Body, Failure> {
        self.request(method, path, &[], body)
    }

    /// Returns the body of a successful reply. Any other status is a failure.
    pub(crate) fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, String)],
        body: impl ureq::AsSendBody,
    ) -> Result<ureq::Body, Failure> {
        let token = std::env::var(TOKEN_VARIABLE).ok().map(|token| format!("Bearer {}", token.trim_ascii()));
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = token.into_iter().fold(request, |request, token| request.header("authorization", token));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let reply = request
            .header("connection", "close")
            .body(body)
            .map_err(ureq::Error::from)
            .and_then(|request| self.agent.run(request));
        let unanswered = |error| match &error {
            ureq::Error::Io(cause) if method != "GET" && cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                Failure::Failed(format!(
                    "{} closed the connection without an answer, so this may or may not have been done",
                    self.url
                ))
            }
            ureq::Error::Io(cause) if cause.kind() == std::io::ErrorKind::ConnectionRefused => Failure::Failed(
                format!("cannot reach {}: no server listens there; start one, or give its --url", self.url),
            ),
            _ => Failure::cannot(format!("reach {}", self.url))(error),
        };
        let (head, mut body) = reply.map_err(unanswered)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let problem: Value = body.read_to_string().unwrap_or_default().parse().unwrap_or_default();
        let mut message = format!("the server answers {}: {}", head.status, problem["detail"].as_str().unwrap_or(""));
        for bad in items(&problem["errors"]).iter().skip(1) {
            message += &format!("\n  line {}: {}", bad["line"], shown(&bad["detail"]));
        }
        Err(if head.status == 400 { Failure::Usage(message) } else { Failure::Failed(message) })
    }
}

pub(crate) fn json(reply: ureq::Body) -> Result<Value, Failure> {
    serde_json::from_reader(std::io::BufReader::new(reply.into_reader()))
        .map_err(Failure::cannot("read the server's answer"))
}

/// Reads an answer as the type that the server has written it from.
pub(crate) fn typed<T: DeserializeOwned>(answer: &Value) -> Result<T, Failure> {
    T::deserialize(answer).map_err(Failure::cannot("read the server's answer"))
}
