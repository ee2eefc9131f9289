//! etcd, through the JSON form of its API, which every member serves.

use millrace_config::{Kind, Opt};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

const ENDPOINTS: Opt = Opt::new("endpoints", Kind::TEXTS, "The URLs of etcd's members.");
const USER: Opt = Opt::new("user", Kind::Text, "The user's name. It needs a password.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password.");
const CA: Opt = Opt::new("ca", Kind::Text, "A file with the certificates to trust.");
const CERT: Opt = Opt::new("cert", Kind::Text, "A file with this node's client certificate.");
const KEY: Opt = Opt::new("key", Kind::Text, "A file with the key of that certificate.");
pub(crate) const OPTIONS: &[Opt] = &[ENDPOINTS, USER, PASSWORD, CA, CERT, KEY];

use base64::prelude::{BASE64_STANDARD, Engine};
use millrace_checkpoint::StoreError;
use millrace_config::{Node, all};
use millrace_connectors::fault::DynError;
use millrace_connectors::net::{Secret, describe, read_http_url};
use parking_lot::Mutex;
use serde_json::{Value, json};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

const MAX_ANSWER_BYTES: u64 = 64 << 20;
const NO_GATEWAY: &str = "it answers 404, so its JSON gateway is off, or this is not its client URL. \
                          An etcd that is started with --config-file needs `enable-grpc-gateway: true` in that file";

#[derive(Clone)]
pub(crate) struct EtcdPlace {
    endpoints: Vec<String>,
    login: Option<(String, Secret)>,
    ca: Option<PathBuf>,
    /// The files of a certificate and of its key.
    identity: Option<[PathBuf; 2]>,
}

fn pem_items(path: &Path) -> Result<Vec<PemItem<'static>>, DynError> {
    let pem = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    // The library's own message may quote a line of the file, which may be a key.
    Ok(ureq::tls::parse_pem(&pem).collect::<Result<_, _>>().map_err(|_| format!("{} is not PEM", path.display()))?)
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>, DynError> {
    let certificate = |item| if let PemItem::Certificate(certificate) = item { Some(certificate) } else { None };
    let found = Some(Vec::from_iter(pem_items(path)?.into_iter().filter_map(certificate)));
    Ok(found.filter(|found| !found.is_empty()).ok_or_else(|| format!("{} holds no certificate", path.display()))?)
}

fn private_key(path: &Path) -> Result<PrivateKey<'static>, DynError> {
    let key = |item| if let PemItem::PrivateKey(key) = item { Some(key) } else { None };
    let found = pem_items(path)?.into_iter().find_map(key);
    Ok(found.ok_or_else(|| format!("{} holds no unencrypted private key", path.display()))?)
}

impl EtcdPlace {
    pub(crate) fn read(node: &Node, base: &Path) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let file = |node: &Node| Some(base.join(node.text()?));
        let has_either = |names: [Opt; 2]| names.iter().any(|name| options.get(name).is_some());
        let endpoints = options.required(ENDPOINTS).and_then(|list| all(list.one_or_more()?.iter().map(read_http_url)));
        let login = has_either([USER, PASSWORD]).then(|| {
            let password = options.required(PASSWORD).and_then(|password| Secret::read(password, base));
            options.required(USER).and_then(Node::string).zip(password)
        });
        let identity = has_either([CERT, KEY]).then(|| {
            let [cert, key] = [CERT, KEY].map(|name| options.required(name).and_then(file));
            Some([cert?, key?])
        });
        Some(Self {
            ca: options.optional(CA, file)?,
            endpoints: endpoints?.iter().map(|url| url.trim_end_matches('/').to_owned()).collect(),
            login: login.map_or(Some(None), |login| login.map(Some))?,
            identity: identity.map_or(Some(None), |identity| identity.map(Some))?,
        })
    }

    fn agent(&self, timeout: Duration) -> Result<ureq::Agent, DynError> {
        let roots = match &self.ca {
            Some(ca) => RootCerts::new_with_certs(&certificates(ca)?),
            None => RootCerts::PlatformVerifier,
        };
        let identity = match &self.identity {
            Some([cert, key]) => Some(ClientCert::new_with_certs(&certificates(cert)?, private_key(key)?)),
            None => None,
        };
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let tls = TlsConfig::builder().root_certs(roots).client_cert(identity).build();
        Ok(config.tls_config(tls).timeout_global(Some(timeout)).build().into())
    }
}

/// A key as etcd has it.
pub(crate) struct Stored {
    pub(crate) key: String,
    pub(crate) value: String,
    /// The revisions that have created it, and last changed it.
    pub(crate) created: i64,
    pub(crate) changed: i64,
    pub(crate) lease: i64,
}

/// Of a key. One that is absent has the revision 0.
#[derive(Clone)]
pub(crate) enum If {
    Created(String, i64),
    Changed(String, i64),
}

#[derive(Clone)]
pub(crate) enum Then {
    Put(String, String),
    /// For as long as this lease lasts.
    Lend(String, String, i64),
    Delete(String),
}

/// The revision that a transaction has made; or, where a condition has failed, the keys that it was to read then.
pub(crate) type Verdict = Result<i64, Vec<Stored>>;

/// The way to one member, which is kept for as long as it works.
#[derive(Clone)]
struct Session {
    agent: ureq::Agent,
    url: String,
    token: Option<String>,
}

pub(crate) struct Etcd {
    place: EtcdPlace,
    timeout: Duration,
    /// Whether a lease depends on quick answers.
    is_hurried: AtomicBool,
    /// With the position of the member to ask first.
    session: Mutex<(usize, Option<Session>)>,
    requests: AtomicU64,
}

/// JSON has 64 bits only as text, and leaves a zero out.
fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn is_timeout(error: &DynError) -> bool {
    matches!(error.downcast_ref(), Some(ureq::Error::Timeout(_)))
}

fn packed(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn stored(range: &Value) -> impl Iterator<Item = Stored> {
    let text = |value: &Value| {
        let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    range["kvs"].as_array().into_iter().flatten().map(move |entry| Stored {
        key: text(&entry["key"]),
        value: text(&entry["value"]),
        created: number(&entry["create_revision"]),
        changed: number(&entry["mod_revision"]),
        lease: number(&entry["lease"]),
    })
}

impl Etcd {
    /// `timeout` is for one request to one member. Until [`Self::hurry`], a member that misses it gets a longer try.
    pub(crate) fn new(place: EtcdPlace, timeout: Duration) -> Self {
        Self { place, timeout, is_hurried: false.into(), session: Mutex::default(), requests: 0.into() }
    }

    /// From now on the caller has a lease to keep, and repeats what fails.
    pub(crate) fn hurry(&self) {
        self.is_hurried.store(true, Ordering::Relaxed);
    }

    pub(crate) fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    fn post(&self, Session { agent, url, token }: &Session, route: &str, body: &Value) -> Result<Value, DynError> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        let request = agent.post(format!("{url}/v3/{route}"));
        let request = token.iter().fold(request, |request, token| request.header("authorization", token));
        let (head, mut reply) = request.send(body.to_string())?.into_parts();
        let text = reply.with_config().limit(MAX_ANSWER_BYTES).read_to_string()?;
        match text.parse::<Value>() {
            Ok(answer) if head.status.is_success() && answer["error"].is_null() => Ok(answer),
            Err(_) if head.status == 404 => Err(NO_GATEWAY.into()),
            // A stream has its error one level down.
            Ok(answer) => {
                Err(answer["message"].as_str().or(answer["error"]["message"].as_str()).unwrap_or(&text).into())
            }
            Err(_) => {
                Err(format!("it answers {}: {}", head.status, millrace_formats::value::excerpt(text.trim())).into())
            }
        }
    }

    /// Files and the password are read anew, so that they can be replaced while the server runs.
    fn connect(&self, url: &str, timeout: Duration) -> Result<Session, DynError> {
        let mut session = Session { agent: self.place.agent(timeout)?, url: url.to_owned(), token: None };
        if let Some((name, password)) = &self.place.login {
            let login = json!({ "name": name, "password": password.reveal()? });
            session.token = self.post(&session, "auth/authenticate", &login)?["token"].as_str().map(str::to_owned);
        }
        Ok(session)
    }

    /// Tries the session that has last worked, and then a new one with each member. So a request may arrive twice.
    fn call(&self, route: &str, body: Value) -> Result<Value, StoreError> {
        let (first, kept) = self.session.lock().clone();
        let endpoints = &self.place.endpoints;
        if let Some(Ok(answer)) = kept.as_ref().map(|session| self.post(session, route, &body)) {
            return Ok(answer);
        }
        let ask = |url: &str, timeout| {
            self.connect(url, timeout).and_then(|session| Ok((self.post(&session, route, &body)?, session)))
        };
        let mut causes = Vec::new();
        let mut slow = Vec::new();
        for position in (0..endpoints.len()).map(|step| (first + step + usize::from(kept.is_some())) % endpoints.len())
        {
            let url = &endpoints[position];
            match ask(url, self.timeout) {
                Ok((answer, session)) => {
                    *self.session.lock() = (position, Some(session));
                    return Ok(answer);
                }
                Err(error) if is_timeout(&error) && !self.is_hurried.load(Ordering::Relaxed) => slow.push(url),
                Err(error) => causes.push(format!("{url}: {}", describe(&*error))),
            }
        }
        self.session.lock().1 = None;
        for url in slow {
            tracing::warn!("etcd at {url} has not answered within {:?}, and is given more time", self.timeout);
            // Its session is not kept, since that would keep the long timeout.
            match ask(url, REQUEST_TIMEOUT.max(self.timeout)) {
                Ok((answer, _)) => return Ok(answer),
                Err(error) => causes.push(format!("{url}: {}", describe(&*error))),
            }
        }
        causes.sort();
        Err(StoreError::Unavailable(format!("etcd cannot be used: {}", causes.join("; "))))
    }

    pub(crate) fn get(&self, key: &str) -> Result<Option<Stored>, StoreError> {
        Ok(stored(&self.call("kv/range", json!({ "key": packed(key) }))?).next())
    }

    /// The keys in a folder, which ends in `/`, that come after `after`. A limit of 0 is none.
    pub(crate) fn list(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<Stored>, StoreError> {
        let start = format!("{}\0", folder.max(after));
        let end = format!("{}0", folder.trim_end_matches('/'));
        let range = json!({ "key": packed(&start), "range_end": packed(&end), "limit": limit });
        Ok(stored(&self.call("kv/range", range)?).collect())
    }

    /// After an error it may have been made, or be made later. A refusal may be of its own repeat.
    pub(crate) fn transact(&self, ifs: &[If], thens: &[Then], or_read: &[&str]) -> Result<Verdict, StoreError> {
        let compare = |condition: &If| match condition {
            If::Created(key, revision) => {
                json!({ "key": packed(key), "target": "CREATE", "create_revision": revision.to_string() })
            }
            If::Changed(key, revision) => {
                json!({ "key": packed(key), "target": "MOD", "mod_revision": revision.to_string() })
            }
        };
        let put = |key, value, lease: i64| json!({ "request_put": { "key": packed(key), "value": packed(value), "lease": lease.to_string() } });
        let success = thens.iter().map(|change| match change {
            Then::Put(key, value) => put(key, value, 0),
            Then::Lend(key, value, lease) => put(key, value, *lease),
            Then::Delete(key) => json!({ "request_delete_range": { "key": packed(key) } }),
        });
        let failure = or_read.iter().map(|key| json!({ "request_range": { "key": packed(key) } }));
        let compare = Vec::from_iter(ifs.iter().map(compare));
        let success = Vec::from_iter(success);
        let failure = Vec::from_iter(failure);
        let answer = self.call("kv/txn", json!({ "compare": compare, "success": success, "failure": failure }))?;
        let found = answer["responses"].as_array().into_iter().flatten().flat_map(|one| stored(&one["response_range"]));
        Ok(if answer["succeeded"] == true { Ok(number(&answer["header"]["revision"])) } else { Err(found.collect()) })
    }

    /// Returns whether the conditions held.
    pub(crate) fn change(&self, ifs: &[If], thens: &[Then]) -> Result<bool, StoreError> {
        Ok(self.transact(ifs, thens, &[])?.is_ok())
    }

    pub(crate) fn grant(&self, period: Duration) -> Result<i64, StoreError> {
        Ok(number(&self.call("lease/grant", json!({ "TTL": period.as_secs() }))?["ID"]))
    }

    /// Returns whether the lease was still there.
    pub(crate) fn renew(&self, lease: i64) -> Result<bool, StoreError> {
        Ok(number(&self.call("lease/keepalive", json!({ "ID": lease.to_string() }))?["result"]["TTL"]) > 0)
    }

    pub(crate) fn revoke(&self, lease: i64) -> Result<(), StoreError> {
        self.call("lease/revoke", json!({ "ID": lease.to_string() })).map(drop)
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the key {} in etcd", self.key)
    }
}
