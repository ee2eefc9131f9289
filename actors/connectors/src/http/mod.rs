//! HTTP: bodies that are posted to the admin API as a source, and requests to a service as a sink.

mod options;
mod progress;
mod sink;
mod source;

use ureq::http::{Method, StatusCode, Uri};

use crate::api::{Connector, Probe};
use crate::fault::DynError;
use crate::net::http::Service;

pub use source::{HttpSource, Post, Posts};

pub(crate) const CONNECTOR: Connector =
    Connector { source: Some(source::SOURCE), sink: Some(options::SINK), ..Connector::NONE };

/// It asks with OPTIONS, because any other request could count as a delivery.
fn probe_service(service: &Service) -> Result<String, DynError> {
    let answer = service.client()?.request(Method::OPTIONS, "", &[], &[])?;
    match answer.status {
        StatusCode::UNAUTHORIZED => Err(answer.into_error()),
        status if status.is_redirection() || answer.is_transient() => Err(answer.into_error()),
        status => Ok(format!("it can be reached (OPTIONS gives {}). The right to post was not tried", status.as_u16())),
    }
}

/// Tries only the host of a URL whose path may be a secret.
pub fn probe_url(url: &Uri) -> Probe {
    let origin = Service::at(&url.to_string()).origin();
    let answer = Service::at(&origin).client().and_then(|client| client.request(Method::OPTIONS, "", &[], &[]));
    Probe::new(origin, answer.map(|_| "the host answers"))
}
