//! Routes that load and read segments.

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse, web};
use futures_util::TryStreamExt;
use millrace_runtime::{Compression, Load, LoadKind, LoadPart, Rows, SegmentChange, Server};

use super::upload::{self, header_of};
use super::{Problem, download};

const MAX_PARTS: usize = 64;
const LOAD_OPTIONS: [&str; 3] = ["force", "dry_run", "plain"];

type Reply = Result<HttpResponse, Problem>;

struct Query(Vec<(String, String)>);

impl Query {
    /// A misspelt `dry_run` must not make a real load.
    fn of(request: &HttpRequest, known: &[&str]) -> Result<Self, Problem> {
        let pairs = Vec::from_iter(form_urlencoded::parse(request.query_string().as_bytes()).into_owned());
        match pairs.iter().all(|(name, _)| known.contains(&name.as_str())) {
            true => Ok(Self(pairs)),
            false => Err(Problem::bad_request(format!("this route takes `{}`", known.join("`, `")))),
        }
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn flag(&self, name: &str) -> Result<bool, Problem> {
        match self.all(name).last() {
            None | Some("false" | "0") => Ok(false),
            Some("" | "true" | "1") => Ok(true),
            Some(_) => Err(Problem::bad_request(format!("`{name}` is true or false"))),
        }
    }

    fn empty_load(&self) -> Result<Load, Problem> {
        Ok(Load { parts: Vec::new(), force: self.flag("force")?, dry_run: self.flag("dry_run")? })
    }
}

fn version(text: &str) -> Result<u64, Problem> {
    text.trim().trim_matches('"').parse().map_err(|_| Problem::bad_request("a version is a whole number"))
}

fn if_match(value: Option<&str>) -> Result<Vec<u64>, Problem> {
    value.filter(|value| value.trim() != "*").into_iter().flat_map(|tags| tags.split(',')).map(version).collect()
}

fn tagged(version: u64) -> actix_web::HttpResponseBuilder {
    let mut reply = HttpResponse::Ok();
    reply.insert_header((header::ETAG, format!("\"{version}\"")));
    reply
}

/// A load of the segment that the route names.
async fn load_one(
    server: &Server,
    request: &HttpRequest,
    query: &Query,
    change: impl AsyncFnOnce(&str) -> Result<SegmentChange, Problem>,
) -> Reply {
    let mut load = query.empty_load()?;
    let if_version = if_match(header_of(request, header::IF_MATCH))?;
    let segment = request.match_info().query("segment").to_owned();
    load.parts.push(LoadPart { change: change(&segment).await?, segment, if_version });
    let loaded = server.load(load).await?.remove(0);
    Ok(tagged(loaded.version).json(loaded))
}

pub(super) async fn load(kind: LoadKind, server: web::Data<Server>, request: HttpRequest, body: web::Payload) -> Reply {
    let query = Query::of(&request, &LOAD_OPTIONS)?;
    let compression = upload::compression(header_of(&request, header::CONTENT_ENCODING))?;
    let is_plain = query.flag("plain")?;
    if header_of(&request, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("multipart/")) {
        return Err(Problem::bad_request("here the body is the file itself; a form goes to POST /v1/lookups"));
    }
    let rows = async |segment: &str| {
        let file =
            upload::spool(upload::guarded(&request, body, upload::MAX_LOAD_BYTES)?, server.upload(segment)?).await?;
        Ok(SegmentChange::Rows(kind, Rows::uploaded(file, compression, is_plain)))
    };
    load_one(&server, &request, &query, rows).await
}

pub(super) async fn refresh(server: web::Data<Server>, request: HttpRequest) -> Reply {
    let rows = async |segment: &str| Ok(SegmentChange::Rows(LoadKind::Replace, server.read_source(segment).await?));
    load_one(&server, &request, &Query::of(&request, &["force", "dry_run"])?, rows).await
}

pub(super) async fn rollback(server: web::Data<Server>, request: HttpRequest) -> Reply {
    let query = Query::of(&request, &["to", "dry_run"])?;
    let to = query.all("to").last().map(version).transpose()?;
    load_one(&server, &request, &query, async |_| Ok(SegmentChange::Rollback(to))).await
}

/// Each part of the form is named `SEGMENT`, or `SEGMENT.update` and so on.
pub(super) async fn load_together(server: web::Data<Server>, request: HttpRequest, body: web::Payload) -> Reply {
    let query = Query::of(&request, &LOAD_OPTIONS)?;
    if request.headers().contains_key(header::IF_MATCH) {
        return Err(Problem::bad_request("here `If-Match` goes on each part"));
    }
    let mut load = query.empty_load()?;
    let mut parts = upload::form(&request, body, upload::MAX_LOAD_BYTES)?;
    while let Some(part) = parts.try_next().await.map_err(upload::unreadable_form)? {
        if load.parts.len() == MAX_PARTS {
            return Err(Problem::bad_request(format!("a request may have {MAX_PARTS} parts at most")));
        }
        let name = part.name().unwrap_or_default();
        let (segment, kind) = name.split_once('.').unwrap_or((name, LoadKind::Replace.name()));
        let unknown =
            || Problem::bad_request("a part is named SEGMENT, SEGMENT.init, SEGMENT.update or SEGMENT.delete");
        let segment = segment.to_owned();
        let kind = LoadKind::named(kind).ok_or_else(unknown)?;
        let file_name = part.content_disposition().and_then(|disposition| disposition.get_filename());
        let compression = Compression::of_name(file_name.unwrap_or_default());
        let if_version = if_match(part.headers().get(header::IF_MATCH).map(|value| value.to_str().unwrap_or("?")))?;
        let file = upload::spool(part.map_err(upload::unreadable_form), server.upload(&segment)?).await?;
        let change = SegmentChange::Rows(kind, Rows::uploaded(file, compression, query.flag("plain")?));
        load.parts.push(LoadPart { segment, if_version, change });
    }
    match load.parts.is_empty() {
        true => Err(Problem::bad_request("the form has no part")),
        false => Ok(HttpResponse::Ok().json(server.load(load).await?)),
    }
}

pub(super) async fn list(server: web::Data<Server>) -> HttpResponse {
    HttpResponse::Ok().json(server.segments())
}

pub(super) async fn status(server: web::Data<Server>, segment: web::Path<String>) -> Reply {
    let status = server.segment(&segment)?;
    Ok(tagged(status.version).json(status))
}

pub(super) async fn get(server: web::Data<Server>, path: web::Path<(String, String)>, request: HttpRequest) -> Reply {
    let query = Query::of(&request, &["key", "at"])?;
    let key = Vec::from_iter(query.all("key").map(str::to_owned));
    let entry = web::block(move || server.look_up(&path.0, &path.1, &key, query.all("at").last())).await??;
    Ok(tagged(entry.version).json(entry))
}

pub(super) async fn export(server: web::Data<Server>, path: web::Path<(String, String)>) -> Reply {
    let number = Some(&*path.1).filter(|number| *number != "current").map(version).transpose()?;
    let export = web::block(move || server.export(&path.0, number)).await??;
    let mut reply = tagged(export.version());
    Ok(reply
        .content_type("text/csv; charset=utf-8")
        .streaming(download::body("an export", |out| export.write_to(out))?))
}
