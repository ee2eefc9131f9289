//! The route of HTTP sources.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, web};
use millrace_runtime::Server;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Problem, upload};

/// Well below the API's limit on connections, so that senders never lock operators out.
const MAX_POSTS: usize = 256;
static POSTS: Semaphore = Semaphore::const_new(MAX_POSTS);

/// Whether this request posts records to a source.
pub(super) fn is_post(request: &HttpRequest) -> bool {
    let steps = Vec::from_iter(request.path().split('/'));
    request.method() == actix_web::http::Method::POST && matches!(steps[..], ["", "v1", "apps", _, "sources", _])
}

pub(super) fn admit() -> Result<SemaphorePermit<'static>, Problem> {
    let busy = || {
        Problem::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("nothing was taken, since the server is already receiving {MAX_POSTS} bodies"),
        )
    };
    POSTS.try_acquire().map_err(|_| busy().with_header("retry-after", "1"))
}

pub(super) async fn post(
    server: web::Data<Server>,
    request: HttpRequest,
    body: web::Payload,
) -> Result<HttpResponse, Problem> {
    let _permit = admit()?;
    if upload::header_of(&request, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("multipart/")) {
        return Err(Problem::bad_request(
            "the body is the file itself, not a form; with curl, send it by --data-binary",
        ));
    }
    let compression = upload::compression(upload::header_of(&request, header::CONTENT_ENCODING))?;
    let key =
        request.headers().get("idempotency-key").map(|key| key.to_str().map(|key| key.trim_matches('"'))).transpose();
    let key = key.map_err(|_| Problem::bad_request("an Idempotency-Key is written in ASCII"))?;
    let (posting, file) =
        server.begin_post(request.match_info().query("app"), request.match_info().query("source"), key)?;
    upload::spool(upload::guarded(&request, body, posting.max_bytes)?, file).await?;
    Ok(HttpResponse::Ok().json(posting.finish(compression).await?))
}
