//! Who may use the API.

use std::net::{IpAddr, SocketAddr};

use actix_web::HttpRequest;
use actix_web::http::uri::Authority;
use actix_web::http::{StatusCode, header};

use super::Problem;
use crate::failure::Failure;

pub(crate) const TOKEN_VARIABLE: &str = "MILLRACE_TOKEN";

/// Routes that probes and scrapers use. Listing these, rather than guarding `/v1`, leaves no spelling of a path open.
const OPEN_ROUTES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

#[derive(Clone, Copy)]
pub(super) enum Access {
    /// The hash of the bearer token. Comparing two of them takes constant time.
    Token(blake3::Hash),
    /// Anyone on this machine, but no web page that they happen to have open.
    Loopback,
}

impl Access {
    pub(super) fn from_environment(address: SocketAddr) -> Result<Self, Failure> {
        match std::env::var_os(TOKEN_VARIABLE) {
            Some(token) if token.is_empty() => Err(Failure::Usage(format!("{TOKEN_VARIABLE} is set, but empty"))),
            Some(token) => Ok(Self::Token(blake3::hash(token.as_encoded_bytes()))),
            None if address.ip().is_loopback() => Ok(Self::Loopback),
            None => Err(Failure::Usage(format!("to listen on {address}, which is not loopback, set {TOKEN_VARIABLE}"))),
        }
    }

    pub(super) fn check(self, request: &HttpRequest) -> Result<(), Problem> {
        let value = |name| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        match self {
            Self::Token(_) if OPEN_ROUTES.contains(&request.path()) => Ok(()),
            Self::Token(token) => {
                let credentials = value(header::AUTHORIZATION).unwrap_or_default();
                let given = credentials.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
                if given.is_some_and(|(_, given)| blake3::hash(given.trim_start().as_bytes()) == token) {
                    return Ok(());
                }
                let problem =
                    Problem::new(StatusCode::UNAUTHORIZED, "send the server's token as `Authorization: Bearer ...`");
                Err(problem.with_header("www-authenticate", "Bearer"))
            }
            Self::Loopback => {
                let host = value(header::HOST);
                let is_own_origin = |origin: &str| host.as_ref().is_some_and(|host| origin == format!("http://{host}"));
                if host.as_deref().is_none_or(is_loopback) && value(header::ORIGIN).as_deref().is_none_or(is_own_origin)
                {
                    return Ok(());
                }
                Err(Problem::new(
                    StatusCode::FORBIDDEN,
                    format!("a foreign Host or Origin is refused unless {TOKEN_VARIABLE} is set"),
                ))
            }
        }
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
