//! Routes that load and read segments.

use std::fs::File;
use std::io::{Seek, Write};
use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, web};
use futures_util::StreamExt;
use millrace_runtime::{Compression, Load, LoadKind, Server};

use super::Problem;

const MAX_BODY_BYTES: u64 = 64 << 30;
/// How long a body may stall.
const BODY_PATIENCE: Duration = Duration::from_secs(60);
/// How much of a body is gathered in memory before it is written out.
const SPOOL_BYTES: usize = 1 << 20;

type Reply = Result<HttpResponse, Problem>;

pub(super) async fn replace(server: web::Data<Server>, request: HttpRequest, body: web::Payload) -> Reply {
    load(&server, LoadKind::Replace, &request, body).await
}

pub(super) async fn update(server: web::Data<Server>, request: HttpRequest, body: web::Payload) -> Reply {
    load(&server, LoadKind::Update, &request, body).await
}

pub(super) async fn delete(server: web::Data<Server>, request: HttpRequest, body: web::Payload) -> Reply {
    load(&server, LoadKind::Delete, &request, body).await
}

async fn load(server: &Server, kind: LoadKind, request: &HttpRequest, body: web::Payload) -> Reply {
    let segment = request.match_info().query("segment").to_owned();
    let value = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let compression = match value(header::CONTENT_ENCODING) {
        None | Some("identity") => Compression::None,
        Some("gzip") => Compression::Gzip,
        Some("zstd") => Compression::Zstd,
        Some(_) => {
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Encoding may only be gzip or zstd"));
        }
    };
    within_limit(value(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()).unwrap_or(0))?;
    // The whole body is taken first, so that a slow or broken client never holds up the lookup manager.
    let rows = spool(body, server.upload(&segment)?).await?;
    Ok(HttpResponse::Ok().json(server.load(Load { segment, kind, rows, compression }).await?))
}

fn within_limit(bytes: u64) -> Result<(), Problem> {
    if bytes > MAX_BODY_BYTES {
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body may have {} GiB at most", MAX_BODY_BYTES >> 30),
        ));
    }
    Ok(())
}

async fn spool(mut body: web::Payload, mut file: File) -> Result<File, Problem> {
    let unstored = |error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot store the body: {error}"));
    let (mut gathered, mut total) = (Vec::new(), 0);
    loop {
        let next = tokio::time::timeout(BODY_PATIENCE, body.next()).await;
        let next = next.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body has stalled"))?.transpose();
        let chunk =
            next.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the body is incomplete: {error}")))?;
        gathered.extend_from_slice(chunk.as_deref().unwrap_or_default());
        if chunk.is_none() || gathered.len() >= SPOOL_BYTES {
            total += gathered.len() as u64;
            within_limit(total)?;
            let bytes = std::mem::take(&mut gathered);
            file = web::block(move || file.write_all(&bytes).map(|()| file)).await?.map_err(unstored)?;
        }
        if chunk.is_none() {
            return file.rewind().map(|()| file).map_err(unstored);
        }
    }
}

pub(super) async fn get(server: web::Data<Server>, path: web::Path<(String, String)>, request: HttpRequest) -> Reply {
    let query = form_urlencoded::parse(request.query_string().as_bytes());
    let key: Vec<String> = query.filter(|(name, _)| name == "key").map(|(_, value)| value.into_owned()).collect();
    let entry = web::block(move || server.look_up(&path.0, &path.1, &key)).await??;
    Ok(HttpResponse::Ok().json(entry))
}
