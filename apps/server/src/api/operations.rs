//! Routes for apps, actors and probes.

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, web};
use metrics_exporter_prometheus::PrometheusHandle;
use millrace_runtime::{AppState, Server};

use super::Problem;

pub(super) async fn ready(server: web::Data<Server>) -> Result<&'static str, Problem> {
    let not_running = server.apps().into_iter().filter(|app| app.state != AppState::Running).map(|app| app.name);
    match not_running.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => Ok("ok\n"),
        // This route needs no token, so it leaves the causes to /v1/apps.
        names => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("not running: {names}"))),
    }
}

pub(super) async fn metrics(server: web::Data<Server>, recorder: web::Data<PrometheusHandle>) -> HttpResponse {
    server.record_metrics();
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(recorder.render())
}

pub(super) async fn apps(server: web::Data<Server>) -> HttpResponse {
    HttpResponse::Ok().json(server.apps())
}

pub(super) async fn app(server: web::Data<Server>, name: web::Path<String>) -> Result<HttpResponse, Problem> {
    let status = server.apps().into_iter().find(|app| app.name == *name);
    let unknown = || Problem::new(StatusCode::NOT_FOUND, "there is no such app; /v1/apps lists them");
    Ok(HttpResponse::Ok().json(status.ok_or_else(unknown)?))
}

pub(super) async fn actors(server: web::Data<Server>) -> HttpResponse {
    HttpResponse::Ok().json(server.actors())
}

pub(super) async fn restart(server: web::Data<Server>, name: web::Path<String>) -> Result<HttpResponse, Problem> {
    server.restart(&name)?;
    Ok(HttpResponse::Accepted().finish())
}

pub(super) async fn fail(server: web::Data<Server>, name: web::Path<String>) -> Result<HttpResponse, Problem> {
    server.drill(&name)?;
    Ok(HttpResponse::Accepted().finish())
}
