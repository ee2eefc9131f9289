//! Who may use the API.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use actix_web::HttpRequest;
use actix_web::http::uri::Authority;
use actix_web::http::{Method, StatusCode, header};
use actix_web::web::{Data, Json, ReqData};
use millrace_cluster::Node;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Problem, connections};
use crate::failure::Failure;
use crate::serving::Serving;
use crate::studio::Studio;

pub(crate) const TOKEN_VARIABLE: &str = "MILLRACE_TOKEN";
const READ_TOKEN_VARIABLE: &str = "MILLRACE_READ_TOKEN";
const SEND_TOKEN_VARIABLE: &str = "MILLRACE_SEND_TOKEN";

/// Routes that probes and scrapers use without a token. All others are closed, so an odd spelling of a path opens
/// nothing.
pub(super) const OPEN_ROUTES: [&str; 4] = ["/healthz", "/readyz", "/metrics", "/openapi.json"];

/// What an admitted request may see.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clearance {
    /// What anyone may see: probes, the server's own metrics, and the console's files.
    Public,
    /// Everything that the route returns, except app files.
    Limited,
    Full,
}

impl Clearance {
    pub(super) fn sees_data(self) -> bool {
        self != Self::Public
    }
}

/// What the caller can do with this server.
#[derive(Serialize, JsonSchema)]
pub(super) struct Abilities {
    /// False for the read token.
    may_change: bool,
    /// Whether the server was started with `--allow-editing`. Editing also needs `may_change`.
    allows_editing: bool,
    is_cluster: bool,
    /// Whether the server waits for its first app.
    is_blank: bool,
}

pub(super) async fn abilities(
    clearance: ReqData<Clearance>,
    serving: Data<Serving>,
    studio: Option<Data<Studio>>,
    node: Option<Data<Node>>,
) -> Json<Abilities> {
    Json(Abilities {
        may_change: *clearance == Clearance::Full,
        allows_editing: studio.is_some(),
        is_cluster: node.is_some(),
        is_blank: serving.is_blank(),
    })
}

#[derive(Clone, Copy)]
pub(super) enum Access {
    /// The hashes of the bearer tokens. Comparing two of them takes constant time.
    Tokens { full: blake3::Hash, read_only: Option<blake3::Hash>, send_only: Option<blake3::Hash> },
    /// No token is set. The server's own user and root are admitted, but not a foreign web page that is open in their
    /// browser.
    Loopback,
}

fn token(variable: &str) -> Result<Option<blake3::Hash>, Failure> {
    match std::env::var_os(variable) {
        Some(token) if token.as_encoded_bytes().trim_ascii().is_empty() => {
            Err(Failure::Usage(format!("{variable} is set, but empty")))
        }
        // A token that was read from a file ends in a newline, which a header cannot carry.
        token => Ok(token.map(|token| blake3::hash(token.as_encoded_bytes().trim_ascii()))),
    }
}

impl Access {
    pub(super) fn from_environment(address: SocketAddr) -> Result<Self, Failure> {
        let refuse = |message: String| Err(Failure::Usage(message));
        let full = token(TOKEN_VARIABLE)?;
        let read_only = token(READ_TOKEN_VARIABLE)?;
        let send_only = token(SEND_TOKEN_VARIABLE)?;
        for (variable, lesser) in [(READ_TOKEN_VARIABLE, read_only), (SEND_TOKEN_VARIABLE, send_only)] {
            match (full, lesser) {
                (Some(_), _) if lesser == full => {
                    return refuse(format!("{variable} must differ from {TOKEN_VARIABLE}"));
                }
                (None, Some(_)) => {
                    return refuse(format!("{variable} restricts nothing unless {TOKEN_VARIABLE} is set too"));
                }
                _ => {}
            }
        }
        match full {
            _ if send_only.is_some() && send_only == read_only => {
                refuse(format!("{SEND_TOKEN_VARIABLE} must differ from {READ_TOKEN_VARIABLE}"))
            }
            Some(full) => Ok(Self::Tokens { full, read_only, send_only }),
            None if address.ip().is_loopback() => Ok(Self::Loopback),
            None => refuse(format!("to listen on {address}, which is not loopback, set {TOKEN_VARIABLE}")),
        }
    }

    pub(super) fn check(self, request: &HttpRequest) -> Result<Clearance, Problem> {
        if matches!(self, Self::Loopback) {
            refuse_web_pages(request)?;
        }
        match self.authorize(request) {
            Ok(clearance) => Ok(clearance),
            Err(_) if OPEN_ROUTES.contains(&request.path()) || super::console::has(request.path()) => {
                Ok(Clearance::Public)
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn authorize(self, request: &HttpRequest) -> Result<Clearance, Problem> {
        match self {
            Self::Tokens { full, read_only, send_only } => {
                let credentials = header_text(request, header::AUTHORIZATION).unwrap_or_default();
                let given = credentials.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
                match given.map(|(_, given)| blake3::hash(given.trim_ascii().as_bytes())) {
                    Some(given) if given == full => Ok(Clearance::Full),
                    Some(given) if Some(given) == read_only && request.method() == Method::GET => {
                        Ok(Clearance::Limited)
                    }
                    Some(given) if Some(given) == read_only => {
                        Err(Problem::new(StatusCode::FORBIDDEN, "this token may only read"))
                    }
                    Some(given) if Some(given) == send_only && super::posts::is_post(request) => Ok(Clearance::Limited),
                    Some(given) if Some(given) == send_only => {
                        Err(Problem::new(StatusCode::FORBIDDEN, "this token may only send records"))
                    }
                    _ => {
                        let detail = format!("send the server's {TOKEN_VARIABLE} as `Authorization: Bearer ...`");
                        Err(Problem::new(StatusCode::UNAUTHORIZED, detail).with_header("www-authenticate", "Bearer"))
                    }
                }
            }
            Self::Loopback => {
                let detail = match connections::user(request) {
                    Ok(user) if user == 0 || user == rustix::process::geteuid().as_raw() => return Ok(Clearance::Full),
                    Ok(_) => format!("without {TOKEN_VARIABLE} the server admits only its own user and root"),
                    Err(error) => format!(
                        "the server cannot tell which user has sent the request ({error}); give it {TOKEN_VARIABLE}"
                    ),
                };
                Err(Problem::new(StatusCode::FORBIDDEN, detail))
            }
        }
    }
}

fn header_text(request: &HttpRequest, name: header::HeaderName) -> Option<Cow<'_, str>> {
    request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()))
}

fn refuse_web_pages(request: &HttpRequest) -> Result<(), Problem> {
    // HTTP/2 has the host in the address.
    let host =
        header_text(request, header::HOST).or_else(|| request.uri().authority().map(|host| host.as_str().into()));
    let scheme = if request.app_config().secure() { "https" } else { "http" };
    let is_own = |origin: &str| host.as_ref().is_some_and(|host| origin == format!("{scheme}://{host}"));
    if host.as_deref().is_none_or(is_loopback) && header_text(request, header::ORIGIN).as_deref().is_none_or(is_own) {
        return Ok(());
    }
    let detail = format!("a foreign Host or Origin is refused unless {TOKEN_VARIABLE} is set");
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
