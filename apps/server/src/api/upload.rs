//! Writes a request's body to a file before any actor sees it, so that a slow client blocks no actor.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use actix_multipart::{Multipart, MultipartError};
use actix_web::error::PayloadError;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, web};
use futures_util::{Stream, StreamExt, TryStreamExt};
use indicatif::HumanBytes;
use millrace_runtime::Compression;
use serde::de::DeserializeOwned;

use super::Problem;

pub(super) const MAX_LOAD_BYTES: u64 = 64 << 30;
/// How long a body may stall before the request fails.
const BODY_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How much of a body is gathered in memory before it is written out.
const SPOOL_BYTES: usize = 1 << 20;

pub(super) fn header_of(request: &HttpRequest, name: header::HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

pub(super) fn compression(encoding: Option<&str>) -> Result<Compression, Problem> {
    match encoding {
        None | Some("identity") => Ok(Compression::None),
        Some("gzip") => Ok(Compression::Gzip),
        Some("zstd") => Ok(Compression::Zstd),
        Some(_) => Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Encoding may only be gzip or zstd")),
    }
}

fn within_limit(bytes: u64, max_bytes: u64) -> Result<(), Problem> {
    let refusal =
        || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {} at most", HumanBytes(max_bytes)));
    if bytes <= max_bytes { Ok(()) } else { Err(refusal()) }
}

/// The body as a stream that fails if it stalls or exceeds `max_bytes`.
pub(super) fn guarded(
    request: &HttpRequest,
    body: web::Payload,
    max_bytes: u64,
) -> Result<impl Stream<Item = Result<web::Bytes, Problem>> + use<>, Problem> {
    within_limit(
        header_of(request, header::CONTENT_LENGTH).and_then(|length| length.parse().ok()).unwrap_or(0),
        max_bytes,
    )?;
    Ok(futures_util::stream::try_unfold((body, 0), move |(mut body, before)| async move {
        let next = tokio::time::timeout(BODY_IDLE_TIMEOUT, body.next()).await;
        let next = next.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body has stalled"))?.transpose();
        let chunk = next.map_err(|error| Problem::bad_request(format!("the body is incomplete: {error}")))?;
        let total = before + chunk.as_ref().map_or(0, web::Bytes::len) as u64;
        within_limit(total, max_bytes).map(|()| chunk.map(|chunk| (chunk, (body, total))))
    }))
}

pub(super) async fn json<T: DeserializeOwned>(
    chunks: impl Stream<Item = Result<web::Bytes, Problem>>,
) -> Result<T, Problem> {
    let body: Vec<u8> = chunks.map_ok(Vec::from).try_concat().await?;
    serde_json::from_slice(&body)
        .map_err(|error| Problem::bad_request(format!("the body does not fit this route: {error}")))
}

/// The parts of a body that is a form.
pub(super) fn form(request: &HttpRequest, body: web::Payload, max_bytes: u64) -> Result<Multipart, Problem> {
    let body = guarded(request, body, max_bytes)?;
    Ok(Multipart::new(
        request.headers(),
        body.map_err(|problem| PayloadError::Io(std::io::Error::other(problem.to_string()))),
    ))
}

pub(super) fn unreadable_form(error: MultipartError) -> Problem {
    Problem::bad_request(format!("the body must be multipart/form-data: {error}"))
}

pub(super) async fn spool(
    chunks: impl Stream<Item = Result<web::Bytes, Problem>>,
    mut file: File,
) -> Result<File, Problem> {
    let unstored = |error| Problem::unavailable(format!("cannot store the body: {error}"));
    let mut chunks = std::pin::pin!(chunks);
    let mut gathered = Vec::new();
    loop {
        let chunk = chunks.next().await.transpose()?;
        gathered.extend_from_slice(chunk.as_deref().unwrap_or_default());
        if chunk.is_none() || gathered.len() >= SPOOL_BYTES {
            let bytes = std::mem::take(&mut gathered);
            file = web::block(move || file.write_all(&bytes).map(|()| file)).await?.map_err(unstored)?;
        }
        if chunk.is_none() {
            return Ok(file);
        }
    }
}
