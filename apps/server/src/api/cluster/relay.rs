//! Asks the parts of a cluster through their nodes' admin APIs, this node's too.

use millrace_cluster::{ClusterStatus, Node};
use std::fs::File;
use std::future::{Ready, ready};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use actix_web::dev::{Extensions, Payload, ServiceRequest};
use actix_web::http::StatusCode;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use futures_util::StreamExt;
use millrace_config::suggestion;
use millrace_runtime::Query;
use serde_json::Value;

use crate::api::Problem;

/// Names the part that a request is for: `APP/SHARD`, or [`NODE`]. The usual routes then answer for it alone.
pub(in crate::api) const PART: &str = "millrace-part";
const NODE: &str = "node";
const PASSED_HEADERS: [&str; 4] = ["authorization", "content-type", "content-encoding", "idempotency-key"];
const PARTS_AT_ONCE: usize = 16;
/// For an answer that is of use without this part.
const GLANCE: Duration = Duration::from_secs(5);
/// For any other. It ends sooner where the part's node is lost.
const PATIENCE: Duration = Duration::from_secs(3600);

/// Gives a request that is for one shard that shard's server.
pub(in crate::api) fn direct(node: &Node, request: &mut ServiceRequest) -> Result<(), Problem> {
    let Some(part) = request.headers().get(PART).filter(|part| *part != NODE) else { return Ok(()) };
    let server = part.to_str().ok().and_then(|seat| node.shard(seat));
    let mut data = Extensions::new();
    data.insert(Data::from(server.ok_or_else(|| unavailable("it is not running on that node"))?));
    request.add_data_container(Rc::new(data));
    Ok(())
}

fn unavailable(cause: impl Into<String>) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, cause)
}

/// A shard, or what a node has beside its shards.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) name: String,
    pub(super) header: String,
    /// The name and the address of its node, or why it is not running.
    holder: Result<(String, String), String>,
}

impl Part {
    pub(super) fn has_keys(&self) -> bool {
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
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.query.iter().position(|(its, _)| its == name).map(|at| self.query.remove(at).1)
    }

    fn holder(&self, name: &str) -> Option<(String, String)> {
        Some((name.to_owned(), self.status.nodes.iter().find(|node| node.name == name)?.url.clone()?))
    }

    /// Those that are not lost.
    pub(super) fn nodes(&self) -> Vec<Part> {
        let holders = self.status.nodes.iter().filter_map(|node| self.holder(&node.name));
        holders.map(|holder| Part { name: holder.0.clone(), header: NODE.into(), holder: Ok(holder) }).collect()
    }

    pub(super) fn shards_of(&self, app: &str) -> Result<Vec<Part>, Problem> {
        self.node.blank_status(app)?;
        let shards = self.status.shards.iter().filter(|shard| shard.app == app).map(|shard| {
            let holder = shard.node.as_deref().filter(|_| shard.cause.is_none()).and_then(|node| self.holder(node));
            let holder =
                holder.ok_or_else(|| format!("no node runs it: {}", shard.cause.as_deref().unwrap_or_default()));
            Part { name: shard.shard.clone(), header: format!("{app}/{}", shard.shard), holder }
        });
        Ok(shards.collect())
    }

    /// All of the app's shards, or the one that the query names.
    pub(super) fn selected(&mut self) -> Result<Vec<Part>, Problem> {
        let wanted = self.take("shard");
        let shards = self.shards_of(self.app())?;
        let Some(wanted) = wanted else {
            let has_number =
                |(name, value): &(String, String)| name == "unit" || name == "before" && !value.contains(':');
            return match shards.len() > 1 && self.query.iter().any(has_number) {
                true => Err(Problem::bad_request("each shard numbers its own units, so name the `shard` too")),
                false => Ok(shards),
            };
        };
        let help = suggestion(&wanted, shards.iter().map(|shard| shard.name.as_str()));
        let shard = shards.into_iter().find(|shard| shard.name == wanted);
        Ok(vec![shard.ok_or_else(|| Problem::bad_request(format!("the app has no such shard; {help}")))?])
    }

    /// The request's own path, with its query and these parameters.
    pub(super) fn target(&self, more: &[(&str, String)]) -> String {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).extend_pairs(more).finish();
        format!("{}?{query}", self.request.path())
    }

    async fn send(
        &self,
        part: &Part,
        (method, target): (&str, &str),
        body: Option<File>,
        patience: Duration,
    ) -> Result<Value, Problem> {
        static AGENT: LazyLock<ureq::Agent> = LazyLock::new(crate::client::agent);
        let (node, url) = part.holder.as_ref().map_err(unavailable)?;
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{url}{target}"));
        for (name, value) in
            PASSED_HEADERS.into_iter().filter_map(|name| Some((name, self.request.headers().get(name)?)))
        {
            request = request.header(name, value.as_bytes());
        }
        let request = request.header(PART, &part.header).header("connection", "close");
        let (answer, answered) = tokio::sync::oneshot::channel();
        let call = move || -> Result<_, ureq::Error> {
            let reply = match body {
                Some(file) => {
                    AGENT.run(AGENT.configure_request(request.body(file)?).timeout_global(Some(patience)).build())
                }
                None => AGENT.run(AGENT.configure_request(request.body("")?).timeout_global(Some(patience)).build()),
            };
            let (head, body) = reply?.into_parts();
            let bytes = body.into_with_config().read_to_vec()?;
            Ok((head.status.as_u16(), serde_json::from_slice::<Value>(&bytes).unwrap_or_default()))
        };
        // A thread of its own, since the end of the server would wait for one of the pool.
        std::thread::Builder::new()
            .spawn(move || answer.send(call()))
            .map_err(|error| unavailable(error.to_string()))?;
        let answer = tokio::select! {
            answer = answered => answer.map_err(|error| error.to_string()).and_then(|answer| answer.map_err(|error| error.to_string())),
            () = self.node.loses(node) => Err("its lease has run out".into()),
        };
        let doubt = if method == "GET" { "" } else { ", so this may or may not have been done" };
        match answer.map_err(|why| unavailable(format!("the node `{node}` at {url} does not answer{doubt}: {why}")))? {
            (200..300, answer) => Ok(answer),
            (401, _) => Err(Problem::new(StatusCode::BAD_GATEWAY, format!("the node `{node}` has other tokens"))),
            (status, problem) => {
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
                Err(Problem::new(status, problem["detail"].as_str().unwrap_or("there is no admin API at its address")))
            }
        }
    }

    /// With the request's own method. A refusal that is not the request's fault names the part.
    pub(super) async fn ask(&self, part: &Part, target: &str, body: Option<File>) -> Result<Value, Problem> {
        let answer = self.send(part, (self.request.method().as_str(), target), body, PATIENCE).await;
        answer.map_err(
            |problem| if matches!(problem.status().as_u16(), 400 | 404) { problem } else { problem.of(&part.name) },
        )
    }

    /// Each is asked, whatever the others say.
    pub(super) async fn ask_each(
        &self,
        parts: &[Part],
        target: impl Fn(&Part) -> String,
    ) -> Vec<Result<Value, Problem>> {
        let asking = futures_util::stream::iter(parts).map(async |part| self.ask(part, &target(part), None).await);
        asking.buffered(PARTS_AT_ONCE).collect().await
    }

    pub(super) async fn ask_all(&self, parts: &[Part]) -> Result<Vec<Value>, Problem> {
        self.ask_each(parts, |_| self.target(&[])).await.into_iter().collect()
    }

    /// Reads this path from each part, and does not wait long.
    pub(super) async fn glance(&self, parts: &[Part], path: &str) -> Vec<Result<Value, Problem>> {
        let asking = futures_util::stream::iter(parts).map(|part| self.send(part, ("GET", path), None, GLANCE));
        asking.buffered(PARTS_AT_ONCE).collect().await
    }
}
