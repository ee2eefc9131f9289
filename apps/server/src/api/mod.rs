//! The admin API.

mod access;
mod books;
mod cluster;
mod connections;
mod console;
mod download;
mod lookups;
mod metrics;
mod openapi;
mod operation;
mod operations;
mod peer;
mod posts;
mod problem;
mod reruns;
mod routes;
mod sample_form;
mod studio;
mod tls;
mod upload;
mod watching;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use actix_web::dev::{Extensions, ServerHandle, Service, ServiceRequest};
use actix_web::http::{ConnectionType, StatusCode};
use actix_web::{App, HttpMessage, HttpServer, web};
use millrace_cluster::Node;
use millrace_runtime::Server;

use crate::failure::Failure;
use crate::serving::Serving;
use crate::studio::Studio;
use access::Access;
use connections::MAX_CONNECTIONS;
use problem::Problem;

pub(crate) use access::TOKEN_VARIABLE;

/// How long a request that is under way may take to finish when the server ends.
const SHUTDOWN_SECONDS: u64 = 2;

/// The admin API before it listens: its address, its access rules and its certificate.
pub(crate) struct Api {
    address: SocketAddr,
    access: Access,
    tls: Option<rustls::ServerConfig>,
}

pub(crate) struct Listening {
    pub(crate) address: SocketAddr,
    pub(crate) url: String,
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

    pub(crate) fn has_one_address(&self) -> bool {
        !self.address.ip().is_unspecified()
    }

    /// An app file can read the server's files and secrets, so a proxy or a tunnel must not be enough to edit one.
    pub(crate) fn for_editing(self) -> Result<Self, Failure> {
        match self.access {
            Access::Tokens { .. } => Ok(self),
            Access::Loopback => Err(Failure::Usage(format!("--allow-editing needs {TOKEN_VARIABLE} to be set"))),
        }
    }

    /// On a node of a cluster, `serving` has the server that has the lookups.
    pub(crate) fn listen(
        self,
        serving: Serving,
        node: Option<Arc<Node>>,
        studio: Option<Arc<Studio>>,
    ) -> Result<Listening, Failure> {
        let metrics = metrics::install_histograms()?;
        let reruns = web::Data::new(reruns::Reruns::default());
        let metrics = web::Data::new(metrics);
        let access = self.access;
        let http = HttpServer::new(move || {
            let cluster_node = node.clone();
            let serving = serving.clone();
            let app = studio.iter().fold(App::new(), |app, studio| app.app_data(web::Data::from(studio.clone())));
            node.iter()
                .fold(app, |app, node| app.app_data(web::Data::from(node.clone())))
                .app_data(web::Data::new(serving.clone()))
                .app_data(reruns.clone())
                .app_data(metrics.clone())
                .wrap_fn(move |mut request, service| {
                    let clearance = access.check(request.request());
                    let keeps_alive =
                        clearance.as_ref().is_ok_and(|it| it.sees_data()) && connections::trust(request.request());
                    let allowed = clearance.and_then(|clearance| {
                        request.extensions_mut().insert(clearance);
                        attach_server(&serving, &mut request)?;
                        cluster_node.iter().try_for_each(|node| cluster::route_to_shard(node, &mut request))
                    });
                    let answer = match allowed {
                        Ok(()) => Ok(service.call(request)),
                        Err(refusal) => Err(request.into_response(refusal.reply())),
                    };
                    async move {
                        let mut reply = match answer {
                            Ok(answer) => answer.await?,
                            Err(refusal) => refusal,
                        };
                        if !keeps_alive {
                            reply.response_mut().head_mut().set_connection_type(ConnectionType::Close);
                        }
                        Ok(reply)
                    }
                })
                .configure(|config| operation::serve(routes::all(), node.is_some(), config))
                .configure(console::serve)
                .default_service(web::to(async || {
                    Problem::new(StatusCode::NOT_FOUND, "there is no such route").reply()
                }))
        });
        let http =
            http.workers(1).max_connections(MAX_CONNECTIONS).disable_signals().shutdown_timeout(SHUTDOWN_SECONDS);
        // A client that closes its connection thereby cancels its lookup load.
        let http = http.h1_allow_half_closed(false).on_connect(connections::accept);
        let (scheme, http) = match self.tls {
            Some(tls) => ("https", http.bind_rustls_0_23(self.address, tls)),
            None => ("http", http.bind(self.address)),
        };
        let http = http.map_err(Failure::cannot(format!("listen on {}", self.address)))?;
        let address = http.addrs()[0];
        let running = http.run();
        tracing::info!("the admin API is at {scheme}://{address}");
        tracing::info!("the console is at {scheme}://{address}/");
        if scheme == "http" && !address.ip().is_loopback() {
            tracing::warn!("without --tls-cert, tokens and data cross the network in the clear");
        }
        let handle = running.handle();
        actix::spawn(running);
        Ok(Listening { address, url: format!("{scheme}://{address}"), handle })
    }
}

/// Gives the request the server of this moment.
fn attach_server(serving: &Serving, request: &mut ServiceRequest) -> Result<(), Problem> {
    match serving.server() {
        Ok(server) => use_server(request, server),
        Err(_) if routes::works_without_apps(request.path()) || console::has(request.path()) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

fn use_server(request: &mut ServiceRequest, server: Arc<Server>) {
    let mut data = Extensions::new();
    data.insert(web::Data::from(server));
    request.add_data_container(Rc::new(data));
}

impl Listening {
    pub(crate) async fn stop(self) {
        self.handle.stop(true).await;
    }
}
