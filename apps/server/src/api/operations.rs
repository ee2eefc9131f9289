//! Routes for apps, actors, probes and backups.

use actix_web::{HttpRequest, HttpResponse, web};
use millrace_runtime::{AggregateQuery, Server};

use super::{Problem, download};

pub(super) async fn ready(server: web::Data<Server>) -> Result<&'static str, Problem> {
    readiness(server.not_ready())
}

pub(super) fn readiness(not_ready: Vec<String>) -> Result<&'static str, Problem> {
    match not_ready.join(", ") {
        names if names.is_empty() => Ok("ok\n"),
        // This route needs no token, so it does not tell the causes. /v1/apps does.
        names => Err(Problem::unavailable(format!("not running, or stalled: {names}"))),
    }
}

pub(super) async fn apps(server: web::Data<Server>) -> HttpResponse {
    HttpResponse::Ok().json(server.apps())
}

pub(super) async fn app(server: web::Data<Server>, name: web::Path<String>) -> Result<HttpResponse, Problem> {
    Ok(HttpResponse::Ok().json(server.app(&name)?))
}

pub(super) async fn pause(server: web::Data<Server>, name: web::Path<String>) -> Result<HttpResponse, Problem> {
    server.set_paused(&name, true).await?;
    app(server, name).await
}

pub(super) async fn resume(server: web::Data<Server>, name: web::Path<String>) -> Result<HttpResponse, Problem> {
    server.set_paused(&name, false).await?;
    app(server, name).await
}

pub(super) async fn reload(server: web::Data<Server>, name: web::Path<String>) -> Result<HttpResponse, Problem> {
    server.reload(&name).await?;
    app(server, name).await
}

pub(super) async fn flush(
    server: web::Data<Server>,
    name: web::Path<String>,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let step = |(name, value): (String, String)| (name == "step").then_some(value);
    let steps: Option<Vec<_>> =
        form_urlencoded::parse(request.query_string().as_bytes()).into_owned().map(step).collect();
    // A misspelt or empty parameter must not flush everything.
    let steps = steps.filter(|steps| !steps.contains(&String::new()));
    server.flush(&name, &steps.ok_or_else(|| Problem::bad_request("this route takes `step`, with a name"))?).await?;
    app(server, name).await
}

pub(super) async fn aggregates(
    server: web::Data<Server>,
    path: web::Path<(String, String)>,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let mut query = AggregateQuery::default();
    for (name, value) in form_urlencoded::parse(request.query_string().as_bytes()).into_owned() {
        match name.as_str() {
            "key" => query.key.push(value),
            "where" => query.conditions.push(value),
            "after" => query.after = Some(value),
            "limit" => query.limit = Some(value),
            _ => return Err(Problem::bad_request("this route takes `key`, `where`, `after` and `limit`")),
        }
    }
    Ok(HttpResponse::Ok().json(web::block(move || server.aggregates(&path.0, &path.1, &query)).await??))
}

pub(super) async fn backup(server: web::Data<Server>) -> Result<HttpResponse, Problem> {
    let backup = server.backup().await?;
    Ok(HttpResponse::Ok()
        .content_type("application/x-tar")
        .streaming(download::body("a backup", |out| backup.write_to(out))?))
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
