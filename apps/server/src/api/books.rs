//! Routes for an app's ledger, rejects and senders.

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, web};
use millrace_runtime::{AmendRequest, Query, Question, Server};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Problem, upload};

type Reply = Result<HttpResponse, Problem>;

#[derive(Serialize, JsonSchema)]
pub(super) struct Forgotten {
    source: String,
    sender: String,
}

pub(super) fn app_and_query(request: &HttpRequest) -> (String, Query) {
    let query = form_urlencoded::parse(request.query_string().as_bytes()).into_owned().collect();
    (request.match_info().query("app").to_owned(), query)
}

pub(super) async fn ask(question: Question, server: web::Data<Server>, request: HttpRequest) -> Reply {
    let (app, query) = app_and_query(&request);
    Ok(HttpResponse::Ok().json(web::block(move || server.ask(&app, question, &query)).await??))
}

pub(super) async fn failed_files(server: web::Data<Server>, request: HttpRequest) -> Reply {
    let (app, query) = app_and_query(&request);
    Ok(HttpResponse::Ok().json(web::block(move || server.failed_files(&app, &query)).await??))
}

pub(super) async fn waiting_files(server: web::Data<Server>, request: HttpRequest) -> Reply {
    let (app, query) = app_and_query(&request);
    Ok(HttpResponse::Ok().json(web::block(move || server.waiting_list(&app, &query)).await??))
}

pub(super) async fn replay(server: web::Data<Server>, request: HttpRequest) -> Reply {
    let (app, query) = app_and_query(&request);
    Ok(HttpResponse::Ok().json(server.replay(&app, &query).await?))
}

pub(super) async fn correct(server: web::Data<Server>, request: HttpRequest) -> Reply {
    let (app, query) = app_and_query(&request);
    let unit = if let [(name, unit)] = &query[..] { unit.parse().ok().filter(|_| name == "unit") } else { None };
    let unit = unit.ok_or_else(|| Problem::bad_request("this route takes one `unit`, which is a number"))?;
    server.correct(&app, unit).await?;
    Ok(HttpResponse::Ok().json(server.app(&app)?))
}

/// `kind` makes the request of the body's JSON.
pub(super) async fn amend<T: DeserializeOwned>(
    kind: fn(T) -> AmendRequest,
    server: web::Data<Server>,
    request: HttpRequest,
    body: web::Payload,
) -> Reply {
    let (app, query) = app_and_query(&request);
    let body = upload::json(upload::guarded(&request, body, AmendRequest::MAX_BYTES as u64)?).await?;
    Ok(HttpResponse::Ok().json(server.amend(&app, &query, &kind(body)).await?))
}

pub(super) async fn retry(server: web::Data<Server>, request: HttpRequest) -> Reply {
    let (app, query) = app_and_query(&request);
    Ok(HttpResponse::Ok().json(server.retry(&app, &query).await?))
}

pub(super) async fn forget_sender(server: web::Data<Server>, request: HttpRequest) -> Reply {
    let (app, mut query) = app_and_query(&request);
    let mut take = |wanted: &str| query.iter().position(|(name, _)| name == wanted).map(|at| query.remove(at).1);
    let source = take("source");
    let sender = take("sender").unwrap_or_default();
    let Some(source) = source.filter(|_| query.is_empty()) else {
        return Err(Problem::bad_request("this route takes one `source`, and one `sender` if the source names them"));
    };
    match server.forget_sender(&app, &source, &sender).await? {
        true => Ok(HttpResponse::Ok().json(Forgotten { source, sender })),
        false => Err(Problem::new(StatusCode::NOT_FOUND, "there is no such sender")),
    }
}
