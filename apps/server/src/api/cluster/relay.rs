//! Passes a request on to shards and nodes through their admin APIs. A node asks itself in the same way.

use std::fs::File;
use std::future::{Ready, ready};
use std::sync::LazyLock;
use std::time::Duration;

use actix_web::dev::{Payload, ServiceRequest};
use actix_web::http::StatusCode;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use futures_util::StreamExt;
use millrace_cluster::{ClusterStatus, Node};
use millrace_config::suggestion;
use millrace_runtime::Query;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::Problem;

/// Names the recipient of a request that is passed on: `APP/SHARD`, or [`NODE`]. The usual routes then answer for that
/// recipient alone.
pub(in crate::api) const RECIPIENT_HEADER: &str = "millrace-part";
const NODE: &str = "node";
const PASSED_HEADERS: [&str; 4] = ["authorization", "content-type", "content-encoding", "idempotency-key"];
const REQUESTS_AT_ONCE: usize = 16;
/// For requests whose merged answer is useful even if one recipient is missing.
const SHORT_TIMEOUT: Duration = Duration::from_secs(5);
/// For all other requests. They end sooner if the recipient's node is lost.
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// If the request names a shard, makes that shard's server the one that the routes see.
pub(in crate::api) fn route_to_shard(node: &Node, request: &mut ServiceRequest) -> Result<(), Problem> {
    let Some(part) = request.headers().get(RECIPIENT_HEADER).filter(|part| *part != NODE) else { return Ok(()) };
    let server = part.to_str().ok().and_then(|id| node.shard(id));
    crate::api::use_server(request, server.ok_or_else(|| Problem::unavailable("it is not running on that node"))?);
    Ok(())
}

/// A shard, or a node apart from its shards.
#[derive(Clone)]
pub(super) struct Recipient {
    pub(super) name: String,
    pub(super) header: String,
    location: Location,
}

#[derive(Clone)]
enum Location {
    Node {
        node: String,
        url: String,
    },
    /// No node runs the shard.
    Nowhere {
        cause: String,
    },
}

/// Why a node gave no answer.
#[derive(Debug, thiserror::Error)]
enum NoAnswer {
    #[error(transparent)]
    Http(#[from] ureq::Error),
    #[error("the request was dropped")]
    Dropped,
    #[error("its lease has expired")]
    NodeLost,
}

/// What is needed of another node's problem document.
#[derive(Deserialize)]
struct Refusal {
    detail: String,
}

/// Runs on a thread of its own. Returns the status and the body.
fn call(
    request: ureq::http::request::Builder,
    body: Option<File>,
    timeout: Duration,
) -> Result<(u16, Vec<u8>), ureq::Error> {
    static AGENT: LazyLock<ureq::Agent> = LazyLock::new(crate::client::agent);
    let reply = match body {
        Some(file) => AGENT.run(AGENT.configure_request(request.body(file)?).timeout_global(Some(timeout)).build()),
        None => AGENT.run(AGENT.configure_request(request.body("")?).timeout_global(Some(timeout)).build()),
    };
    let (head, body) = reply?.into_parts();
    Ok((head.status.as_u16(), body.into_with_config().read_to_vec()?))
}

fn read_answer<T: DeserializeOwned>(node: &str, status: u16, body: &[u8]) -> Result<T, Problem> {
    let bad_gateway = |detail: String| Problem::new(StatusCode::BAD_GATEWAY, detail);
    match status {
        200..300 => serde_json::from_slice(if body.is_empty() { b"null" } else { body })
            .map_err(|error| bad_gateway(format!("the answer of the node `{node}` cannot be read: {error}"))),
        401 => Err(bad_gateway(format!("the node `{node}` has other tokens than this node"))),
        _ => {
            let detail = match serde_json::from_slice(body) {
                Ok(Refusal { detail }) => detail,
                Err(_) => "there is no admin API at its address".to_owned(),
            };
            Err(Problem::new(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), detail))
        }
    }
}

impl Recipient {
    pub(super) fn is_keys_shard(&self) -> bool {
        self.name.starts_with("keys-")
    }
}

/// A request that has come to a node, and is about the whole cluster.
pub(super) struct Relay {
    pub(super) node: Data<Node>,
    pub(super) request: HttpRequest,
    pub(super) query: Query,
    status: ClusterStatus,
}

impl FromRequest for Relay {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let node: &Data<Node> = request.app_data().expect("only a node has these routes");
        let query = form_urlencoded::parse(request.query_string().as_bytes()).into_owned().collect();
        ready(Ok(Self { node: node.clone(), request: request.clone(), query, status: node.status() }))
    }
}

impl Relay {
    pub(super) fn app(&self) -> &str {
        self.request.match_info().query("app")
    }

    /// Takes a parameter out of the query.
    pub(super) fn take_parameter(&mut self, name: &str) -> Option<String> {
        self.query.iter().position(|(its, _)| its == name).map(|at| self.query.remove(at).1)
    }

    fn locate(&self, node: &str) -> Option<Location> {
        let url = self.status.nodes.iter().find(|known| known.name == node)?.url.clone()?;
        Some(Location::Node { node: node.to_owned(), url })
    }

    /// The nodes that are not lost.
    pub(super) fn nodes(&self) -> Vec<Recipient> {
        let recipient =
            |name: &String| Some(Recipient { name: name.clone(), header: NODE.into(), location: self.locate(name)? });
        self.status.nodes.iter().filter_map(|node| recipient(&node.name)).collect()
    }

    pub(super) fn shards_of(&self, app: &str) -> Result<Vec<Recipient>, Problem> {
        self.node.blank_status(app)?;
        let shards = self.status.shards.iter().filter(|shard| shard.app == app).map(|shard| {
            let location = shard.node.as_deref().filter(|_| shard.cause.is_none()).and_then(|node| self.locate(node));
            let location =
                location.unwrap_or_else(|| Location::Nowhere { cause: shard.cause.clone().unwrap_or_default() });
            Recipient { name: shard.shard.clone(), header: format!("{app}/{}", shard.shard), location }
        });
        Ok(shards.collect())
    }

    /// All of the app's shards, or the one that the query names.
    pub(super) fn selected_shards(&mut self) -> Result<Vec<Recipient>, Problem> {
        let wanted = self.take_parameter("shard");
        let shards = self.shards_of(self.app())?;
        let Some(wanted) = wanted else {
            let has_number = |(name, value): &(String, String)| {
                name == "unit" || name == "id" || name == "before" && !value.contains(':')
            };
            return match shards.len() > 1 && self.query.iter().any(has_number) {
                true => Err(Problem::bad_request("each shard numbers its own units, so name the `shard` too")),
                false => Ok(shards),
            };
        };
        let help = suggestion(&wanted, shards.iter().map(|shard| shard.name.as_str()));
        let shard = shards.into_iter().find(|shard| shard.name == wanted);
        Ok(vec![shard.ok_or_else(|| Problem::bad_request(format!("the app has no such shard; {help}")))?])
    }

    /// The request's own path and query, with these further parameters.
    pub(super) fn target(&self, more: &[(&str, String)]) -> String {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).extend_pairs(more).finish();
        format!("{}?{query}", self.request.path())
    }

    async fn send<T: DeserializeOwned + Send + 'static>(
        &self,
        recipient: &Recipient,
        method: &str,
        target: &str,
        body: Option<File>,
        timeout: Duration,
    ) -> Result<T, Problem> {
        let (node, url) = match &recipient.location {
            Location::Node { node, url } => (node, url),
            Location::Nowhere { cause } => return Err(Problem::unavailable(format!("no node runs it: {cause}"))),
        };
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{url}{target}"));
        for name in PASSED_HEADERS {
            if let Some(value) = self.request.headers().get(name) {
                request = request.header(name, value.as_bytes());
            }
        }
        let request = request.header(RECIPIENT_HEADER, &recipient.header).header("connection", "close");
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let asked_node = node.clone();
        let ask = move || {
            let answer =
                call(request, body, timeout).map(|(status, body)| read_answer::<T>(&asked_node, status, &body));
            let _ = sender.send(answer.map_err(NoAnswer::Http));
        };
        // Not a thread of the blocking pool, because the server's shutdown would wait for that.
        let thread = std::thread::Builder::new().name("api-relay".into());
        thread.spawn(ask).map_err(|error| Problem::unavailable(error.to_string()))?;
        let answer = tokio::select! {
            answer = receiver => answer.unwrap_or(Err(NoAnswer::Dropped)),
            () = self.node.wait_for_loss_of(node) => Err(NoAnswer::NodeLost),
        };
        let doubt = if method == "GET" { "" } else { ", so this may or may not have been done" };
        answer
            .map_err(|why| Problem::unavailable(format!("the node `{node}` at {url} does not answer{doubt}: {why}")))?
    }

    /// Uses the request's own method. An error that is not the client's mistake gets the recipient's name in front.
    pub(super) async fn ask<T: DeserializeOwned + Send + 'static>(
        &self,
        recipient: &Recipient,
        target: &str,
        body: Option<File>,
    ) -> Result<T, Problem> {
        let answer = self.send::<T>(recipient, self.request.method().as_str(), target, body, LONG_TIMEOUT).await;
        answer.map_err(|problem| match problem.status() {
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => problem,
            _ => problem.prefixed(&recipient.name),
        })
    }

    /// Asks every recipient, even if some of them fail.
    pub(super) async fn ask_each<T: DeserializeOwned + Send + 'static>(
        &self,
        recipients: &[Recipient],
        target: impl Fn(&Recipient) -> String,
    ) -> Vec<Result<T, Problem>> {
        let asking = futures_util::stream::iter(recipients)
            .map(async |recipient| self.ask::<T>(recipient, &target(recipient), None).await);
        asking.buffered(REQUESTS_AT_ONCE).collect().await
    }

    /// Passes the request on to every recipient, and fails if any of them fails.
    pub(super) async fn ask_all<T: DeserializeOwned + Send + 'static>(
        &self,
        recipients: &[Recipient],
    ) -> Result<Vec<T>, Problem> {
        self.ask_each::<T>(recipients, |_| self.target(&[])).await.into_iter().collect()
    }

    /// Gets this path from every recipient, with a short timeout.
    pub(super) async fn get_each<T: DeserializeOwned + Send + 'static>(
        &self,
        recipients: &[Recipient],
        path: &str,
    ) -> Vec<Result<T, Problem>> {
        let asking = futures_util::stream::iter(recipients)
            .map(|recipient| self.send::<T>(recipient, "GET", path, None, SHORT_TIMEOUT));
        asking.buffered(REQUESTS_AT_ONCE).collect().await
    }
}
