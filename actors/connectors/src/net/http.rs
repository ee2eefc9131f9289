//! A client of an HTTP service, with its login.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_config::{Fields, Kind, Node, Opt, all};
use ureq::http::{HeaderName, HeaderValue, Method, Request, StatusCode, Uri};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::tls::{TLS, Tls, certificates};
use super::{CONNECT_TIMEOUT, Secret, TIMEOUT, outage, read_http_url};
use crate::fault::DynError;

const MAX_ANSWER_BYTES: u64 = 8 << 20;
/// How much of an answer a message shows.
const SHOWN_CHARACTERS: usize = 300;

const URL: Opt = Opt::new("url", Kind::Text, "The address: http://HOST:PORT/PATH or https://HOST/PATH.");
const USER: Opt = Opt::new("user", Kind::Text, "The user's name for basic authentication. It needs a password.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password. Write ${NAME}, or name a file.");
const TOKEN: Opt = Opt::new("token", Secret::KIND, "A bearer token, in place of a user and a password.");
const HEADERS: Opt = Opt::new("headers", Kind::Named(&Secret::KIND), "Further headers for each request, by name.");

type Header = (HeaderName, String);

#[derive(Clone, PartialEq)]
enum Login {
    None,
    Basic(String, Secret),
    Bearer(Secret),
}

#[derive(Clone, PartialEq)]
pub(crate) struct Service {
    /// Its query may hold a secret.
    pub(crate) url: String,
    login: Login,
    headers: Vec<(HeaderName, Secret)>,
    tls: Tls,
    pub(crate) timeout: Duration,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) retry_after: Option<String>,
    pub(crate) body: Vec<u8>,
    /// What the request has sent, and the answer may repeat.
    secrets: Vec<String>,
}

pub(crate) struct Client {
    service: Service,
    agent: ureq::Agent,
}

impl Service {
    pub(crate) const OPTIONS: &[Opt] = &[URL, USER, PASSWORD, TOKEN, HEADERS, TLS, TIMEOUT];

    pub(crate) fn read(options: Fields, base: &Path) -> Option<Self> {
        let url = options.required(URL).and_then(read_http_url);
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        let header = |(name, value): &(Node, Node)| {
            let parsed = name.text()?.parse().ok().or_else(|| name.refuse("this is no name of a header", ""));
            parsed.zip(Secret::read(value, base))
        };
        let headers = options.or(HEADERS, Vec::new(), |headers| all(headers.entries()?.iter().map(header)));
        let login = match (options.get(USER).or(options.get(PASSWORD)), options.get(TOKEN)) {
            (None, None) => Login::None,
            (Some(_), None) => {
                Login::Basic(options.required(USER)?.string()?, Secret::read(options.required(PASSWORD)?, base)?)
            }
            (None, Some(token)) => Login::Bearer(Secret::read(token, base)?),
            (Some(_), Some(token)) => return token.refuse("give `user` and `password`, or `token`, and not both", ""),
        };
        let url = url?;
        let tls = Tls::read_for_scheme(options, base, url.starts_with("https"))?.unwrap_or_default();
        Some(Self { url, login, headers: headers?, tls, timeout: timeout? })
    }

    pub(crate) fn at(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            login: Login::None,
            headers: Vec::new(),
            tls: Tls::default(),
            timeout: CONNECT_TIMEOUT,
        }
    }

    /// The scheme, the host and the port.
    pub(crate) fn origin(&self) -> String {
        let uri = self.url.parse::<Uri>().unwrap_or_default();
        format!("{}://{}", uri.scheme_str().unwrap_or_default(), uri.authority().map_or("", |it| it.as_str()))
    }

    pub(crate) fn client(&self) -> Result<Client, DynError> {
        let chain = |path| -> Result<Vec<_>, DynError> {
            Ok(certificates(path)?.iter().map(|der| Certificate::from_der(der).to_owned()).collect())
        };
        let roots = match &self.tls.roots {
            Some(path) => RootCerts::Specific(Arc::new(chain(path)?)),
            None => RootCerts::PlatformVerifier,
        };
        let mut identity = None;
        if let Some((certificate, key)) = self.tls.certificate.as_ref().zip(self.tls.key.as_ref()) {
            let pem = std::fs::read(key).map_err(|error| format!("cannot read {}: {error}", key.display()))?;
            identity = Some(ClientCert::new_with_certs(&chain(certificate)?, PrivateKey::from_pem(&pem)?));
        }
        // A redirect would turn a POST into a GET, and pass for a delivery.
        let config = ureq::Agent::config_builder().max_redirects(0).http_status_as_error(false);
        let config = config.tls_config(TlsConfig::builder().root_certs(roots).client_cert(identity).build());
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_global(Some(self.timeout));
        Ok(Client { service: self.clone(), agent: config.user_agent("millrace").build().into() })
    }

    /// The headers of each request, and the secrets in them. They are read each time, because tokens expire.
    fn reveal(&self) -> Result<(Vec<Header>, Vec<String>), DynError> {
        let mut headers = Vec::new();
        let mut secrets = Vec::from_iter(self.url.split_once('?').map(|(_, query)| query.to_owned()));
        for (name, value) in &self.headers {
            let value = value.reveal()?;
            secrets.extend(value.split(' ').next_back().map(str::to_owned));
            headers.push((name.clone(), value));
        }
        let (scheme, credentials) = match &self.login {
            Login::None => return Ok((headers, secrets)),
            Login::Basic(user, password) => {
                let password = password.reveal()?;
                let both = STANDARD.encode(format!("{user}:{password}"));
                secrets.push(password);
                ("Basic", both)
            }
            Login::Bearer(token) => ("Bearer", token.reveal()?),
        };
        headers.push((ureq::http::header::AUTHORIZATION, format!("{scheme} {credentials}")));
        secrets.push(credentials);
        Ok((headers, secrets))
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.url.split('?').next().unwrap_or_default())
    }
}

fn failure(error: ureq::Error) -> DynError {
    match error {
        ureq::Error::Io(error) => error.into(),
        ureq::Error::Timeout(_) | ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => outage(error).into(),
        other => other.into(),
    }
}

impl Client {
    /// `path` is appended to the service's URL. A header of the service replaces one of the same name.
    pub(crate) fn request(
        &self,
        method: Method,
        path: &str,
        headers: &[(&'static str, &str)],
        body: &[u8],
    ) -> Result<Answer, DynError> {
        let url = if path.is_empty() { &self.service.url } else { self.service.url.trim_end_matches('/') };
        let mut request = Request::builder().method(method).uri([url, path].concat()).body(())?;
        let (own, secrets) = self.service.reveal()?;
        let given = headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.to_string()));
        for (name, value) in given.chain(own) {
            let value =
                HeaderValue::try_from(value).map_err(|_| format!("the header {name} has a control character"))?;
            request.headers_mut().insert(name, value);
        }
        let answer = if body.is_empty() { self.agent.run(request) } else { self.agent.run(request.map(|()| body)) };
        let mut answer = answer.map_err(failure)?;
        let retry_after = answer.headers().get("retry-after").and_then(|value| value.to_str().ok()).map(str::to_owned);
        let mut body = Vec::new();
        std::io::Read::read_to_end(
            &mut std::io::Read::take(answer.body_mut().as_reader(), MAX_ANSWER_BYTES),
            &mut body,
        )?;
        Ok(Answer { status: answer.status(), retry_after, body, secrets })
    }
}

impl Answer {
    /// Whether the same request may succeed later without any change.
    pub(crate) fn is_transient(&self) -> bool {
        // 409 says that an earlier request with the same idempotency key is still at work.
        matches!(self.status.as_u16(), 408 | 409 | 425 | 429 | 500 | 502..=504)
    }

    pub(crate) fn into_error(self) -> DynError {
        if self.is_transient() { outage(self.to_string()).into() } else { self.to_string().into() }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let secrets = self.secrets.iter().filter(|secret| secret.len() > 3);
        let text = secrets.fold(String::from_utf8_lossy(&self.body).into_owned(), |text, it| text.replace(it, "***"));
        let shown =
            String::from_iter(text.chars().take(SHOWN_CHARACTERS).map(|c| if c.is_control() { ' ' } else { c }));
        let colon = if shown.trim().is_empty() { "" } else { ": " };
        write!(f, "it answers {}{colon}{}", self.status, shown.trim())
    }
}
