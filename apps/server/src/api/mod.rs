//! The admin API.

mod access;
mod books;
mod download;
mod lookups;
mod metrics;
mod operations;
mod posts;
mod problem;
mod tls;
mod upload;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;

use actix_web::dev::{ServerHandle, Service};
use actix_web::http::StatusCode;
use actix_web::{App, HttpResponse, HttpServer, Resource, Route, web};
use millrace_runtime::{LoadKind, Question, Server};

use crate::failure::Failure;
use access::Access;
use problem::Problem;

pub(crate) use access::TOKEN_VARIABLE;

const MAX_CONNECTIONS: usize = 384;
/// How long a request that is under way may take to finish when the server ends.
const SHUTDOWN_SECONDS: u64 = 2;

/// An address and access rules that go together.
pub(crate) struct Api {
    address: SocketAddr,
    access: Access,
    tls: Option<rustls::ServerConfig>,
}

pub(crate) struct Listening {
    pub(crate) address: SocketAddr,
    handle: ServerHandle,
}

impl Api {
    /// `tls` names the files of the certificate and of its key.
    pub(crate) fn new(address: &str, tls: Option<(&Path, &Path)>) -> Result<Self, Failure> {
        let resolved = address.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
        let address = resolved.ok_or_else(|| Failure::Usage(format!("--listen {address}: write it as HOST:PORT")))?;
        let tls = tls.map(|(chain, key)| tls::config(chain, key)).transpose()?;
        Ok(Self { address, access: Access::from_environment(address)?, tls })
    }

    pub(crate) fn listen(self, server: Arc<Server>) -> Result<Listening, Failure> {
        let metrics = metrics::install_histograms()?;
        let (server, metrics, access) = (web::Data::from(server), web::Data::new(metrics), self.access);
        let http = HttpServer::new(move || {
            App::new()
                .app_data(server.clone())
                .app_data(metrics.clone())
                .wrap_fn(move |request, service| {
                    let allowed = access.check(request.request()).map(|()| service.call(request));
                    async move { allowed?.await }
                })
                .configure(routes)
                .default_service(web::to(async || {
                    Problem::new(StatusCode::NOT_FOUND, "there is no such route").reply()
                }))
        });
        let http =
            http.workers(1).max_connections(MAX_CONNECTIONS).disable_signals().shutdown_timeout(SHUTDOWN_SECONDS);
        // So that a client which hangs up takes its load back.
        let http = http.h1_allow_half_closed(false);
        let (scheme, http) = match self.tls {
            Some(tls) => ("https", http.bind_rustls_0_23(self.address, tls)),
            None => ("http", http.bind(self.address)),
        };
        let http = http.map_err(Failure::cannot(format!("listen on {}", self.address)))?;
        let (address, running) = (http.addrs()[0], http.run());
        tracing::info!("the admin API is at {scheme}://{address}");
        if scheme == "http" && !address.ip().is_loopback() {
            tracing::warn!("without --tls-cert, tokens and data cross the network in the clear");
        }
        let handle = running.handle();
        actix::spawn(running);
        Ok(Listening { address, handle })
    }
}

impl Listening {
    pub(crate) async fn stop(self) {
        self.handle.stop(true).await;
    }
}

fn routes(config: &mut web::ServiceConfig) {
    use web::{delete, get, patch, post, put};
    let ask = |question| ("GET", get().to(move |server, request| books::ask(question, server, request)));
    let load = |kind| move |server, request, body| lookups::load(kind, server, request, body);
    // The guard lets a store have any of these names.
    let order = |name, route| {
        resource(&format!("/v1/lookups/{{segment}}/{name}"), [("POST", route)]).guard(actix_web::guard::Post())
    };
    config.service(vec![
        resource("/healthz", [("GET", get().to(async || HttpResponse::Ok().body("ok\n")))]),
        resource("/readyz", [("GET", get().to(operations::ready))]),
        resource("/metrics", [("GET", get().to(metrics::render))]),
        resource("/v1/apps", [("GET", get().to(operations::apps))]),
        resource("/v1/apps/{app}", [("GET", get().to(operations::app))]),
        resource("/v1/apps/{app}/pause", [("POST", post().to(operations::pause))]),
        resource("/v1/apps/{app}/resume", [("POST", post().to(operations::resume))]),
        resource("/v1/apps/{app}/reload", [("POST", post().to(operations::reload))]),
        resource("/v1/apps/{app}/aggregates/{step}", [("GET", get().to(operations::aggregates))]),
        resource("/v1/apps/{app}/files", [ask(Question::Files)]),
        resource("/v1/apps/{app}/files/retry", [("POST", post().to(books::retry))]),
        resource("/v1/apps/{app}/rejects", [ask(Question::Rejects)]),
        resource("/v1/apps/{app}/rejects/replay", [("POST", post().to(books::replay))]),
        resource("/v1/apps/{app}/senders", [ask(Question::Senders), ("DELETE", delete().to(books::forget_sender))]),
        resource("/v1/apps/{app}/sources/{source}", [("POST", post().to(posts::post))]),
        resource("/v1/backup", [("POST", post().to(operations::backup))]),
        resource("/v1/actors", [("GET", get().to(operations::actors))]),
        resource("/v1/actors/{name}/restart", [("POST", post().to(operations::restart))]),
        resource("/v1/actors/{name}/fail", [("POST", post().to(operations::fail))]),
        resource("/v1/lookups", [("GET", get().to(lookups::list)), ("POST", post().to(lookups::load_together))]),
        resource(
            "/v1/lookups/{segment}",
            [
                ("GET", get().to(lookups::status)),
                ("PUT", put().to(load(LoadKind::Replace))),
                ("PATCH", patch().to(load(LoadKind::Update))),
            ],
        ),
        order("delete", post().to(load(LoadKind::Delete))),
        order("refresh", post().to(lookups::refresh)),
        order("rollback", post().to(lookups::rollback)),
        resource("/v1/lookups/{segment}/versions/{version}", [("GET", get().to(lookups::export))]),
        resource("/v1/lookups/{segment}/{store}", [("GET", get().to(lookups::get))]),
    ]);
}

fn resource<const N: usize>(path: &str, routes: [(&'static str, Route); N]) -> Resource {
    let allowed = routes.each_ref().map(|(method, _)| *method).join(", ");
    let resource = routes.into_iter().fold(web::resource(path), |resource, (_, route)| resource.route(route));
    resource.default_service(web::to(move || {
        let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}"));
        std::future::ready(problem.with_header("allow", &allowed).reply())
    }))
}
