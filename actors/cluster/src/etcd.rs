//! A client for etcd's JSON gateway, which every member of etcd serves.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt, all};
use millrace_connectors::fault::DynError;
use millrace_connectors::net::{Secret, describe, read_http_url};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

const ENDPOINTS: Opt = Opt::new("endpoints", Kind::TEXTS, "The URLs of etcd's members.");
const USER: Opt = Opt::new("user", Kind::Text, "The user's name. It needs a password.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password.");
const CA: Opt = Opt::new("ca", Kind::Text, "A file with the certificates to trust.");
const CERT: Opt = Opt::new("cert", Kind::Text, "A file with this node's client certificate.");
const KEY: Opt = Opt::new("key", Kind::Text, "A file with the key of that certificate.");
pub(crate) const OPTIONS: &[Opt] = &[ENDPOINTS, USER, PASSWORD, CA, CERT, KEY];

const MAX_ANSWER_BYTES: u64 = 64 << 20;
const NO_GATEWAY: &str = "it answers 404, so its JSON gateway is off, or this is not its client URL. \
                          An etcd that is started with --config-file needs `enable-grpc-gateway: true` in that file";

#[derive(Clone)]
pub(crate) struct EtcdConfig {
    endpoints: Vec<String>,
    login: Option<(String, Secret)>,
    ca: Option<PathBuf>,
    /// The files of the client certificate and of its key.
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

impl EtcdConfig {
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

/// A key and its value, as read from etcd.
pub(crate) struct KeyValue {
    pub(crate) key: String,
    pub(crate) value: String,
    /// The revision that created the key, and the revision that last changed it.
    pub(crate) created: i64,
    pub(crate) changed: i64,
    pub(crate) lease: EtcdLeaseId,
}

impl KeyValue {
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        serde_json::from_str(&self.value)
            .map_err(|error| StoreError::Unavailable(format!("{self} cannot be read: {error}")))
    }
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data always encodes")
}

/// A lease in etcd. Each node has one, which it renews to show that it is alive. The default stands for no lease.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct EtcdLeaseId(i64);

/// A condition of a transaction: the revision of a key is this one. A key that is absent has the revision 0.
#[derive(Clone)]
pub(crate) enum Compare {
    Created(String, i64),
    Changed(String, i64),
}

#[derive(Clone)]
pub(crate) enum Op {
    Put(String, String),
    /// etcd deletes the key when the lease expires.
    PutWithLease(String, String, EtcdLeaseId),
    Delete(String),
}

/// The revision that a transaction has made. If a condition has failed, the keys of its `or_read`.
pub(crate) type TxnOutcome = Result<i64, Vec<KeyValue>>;

/// A connection to one member of etcd. It is kept until a request fails.
#[derive(Clone)]
struct Session {
    agent: ureq::Agent,
    url: String,
    token: Option<String>,
}

pub(crate) struct Etcd {
    config: EtcdConfig,
    timeout: Duration,
    /// See [`Self::fail_fast`].
    fails_fast: AtomicBool,
    /// The index of the endpoint to ask first, and the session with it.
    session: Mutex<(usize, Option<Session>)>,
    requests: AtomicU64,
}

/// The gateway writes a 64-bit number as a string, and omits a field that is 0.
fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn is_timeout(error: &DynError) -> bool {
    matches!(error.downcast_ref(), Some(ureq::Error::Timeout(_)))
}

fn to_base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn key_values(range: &Value) -> impl Iterator<Item = KeyValue> {
    let text = |value: &Value| {
        let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    range["kvs"].as_array().into_iter().flatten().map(move |entry| KeyValue {
        key: text(&entry["key"]),
        value: text(&entry["value"]),
        created: number(&entry["create_revision"]),
        changed: number(&entry["mod_revision"]),
        lease: EtcdLeaseId(number(&entry["lease"])),
    })
}

impl Etcd {
    /// `timeout` is for one request to one member. Until [`Self::fail_fast`], a member that times out is asked once
    /// more, with a longer timeout.
    pub(crate) fn new(config: EtcdConfig, timeout: Duration) -> Self {
        Self { config, timeout, fails_fast: false.into(), session: Mutex::default(), requests: 0.into() }
    }

    /// Ends the retries with a longer timeout. The caller now has a lease to renew in time, and retries by itself.
    pub(crate) fn fail_fast(&self) {
        self.fails_fast.store(true, Ordering::Relaxed);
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
            // A streaming route nests its error in `error`.
            Ok(answer) => {
                Err(answer["message"].as_str().or(answer["error"]["message"].as_str()).unwrap_or(&text).into())
            }
            Err(_) => {
                Err(format!("it answers {}: {}", head.status, millrace_formats::value::excerpt(text.trim())).into())
            }
        }
    }

    /// Reads the certificates and the password again, so that they can be replaced while the server runs.
    fn connect(&self, url: &str, timeout: Duration) -> Result<Session, DynError> {
        let mut session = Session { agent: self.config.agent(timeout)?, url: url.to_owned(), token: None };
        if let Some((name, password)) = &self.config.login {
            let login = json!({ "name": name, "password": password.reveal()? });
            session.token = self.post(&session, "auth/authenticate", &login)?["token"].as_str().map(str::to_owned);
        }
        Ok(session)
    }

    /// Tries the last session that worked, and then a new session with each member. So etcd may get a request twice.
    fn call(&self, route: &str, body: Value) -> Result<Value, StoreError> {
        let (first, kept) = self.session.lock().clone();
        let endpoints = &self.config.endpoints;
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
                Err(error) if is_timeout(&error) && !self.fails_fast.load(Ordering::Relaxed) => slow.push(url),
                Err(error) => causes.push(format!("{url}: {}", describe(&*error))),
            }
        }
        self.session.lock().1 = None;
        for url in slow {
            tracing::warn!("etcd at {url} has not answered within {:?}, and is given more time", self.timeout);
            // This session is not kept, because it has the long timeout.
            match ask(url, REQUEST_TIMEOUT.max(self.timeout)) {
                Ok((answer, _)) => return Ok(answer),
                Err(error) => causes.push(format!("{url}: {}", describe(&*error))),
            }
        }
        causes.sort();
        Err(StoreError::Unavailable(format!("etcd cannot be used: {}", causes.join("; "))))
    }

    pub(crate) fn get(&self, key: &str) -> Result<Option<KeyValue>, StoreError> {
        Ok(key_values(&self.call("kv/range", json!({ "key": to_base64(key) }))?).next())
    }

    /// The keys that start with `folder`, which ends in `/`, and come after `after`. A `limit` of 0 means no limit.
    pub(crate) fn list(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<KeyValue>, StoreError> {
        let start = format!("{}\0", folder.max(after));
        let end = format!("{}0", folder.trim_end_matches('/'));
        let range = json!({ "key": to_base64(&start), "range_end": to_base64(&end), "limit": limit });
        Ok(key_values(&self.call("kv/range", range)?).collect())
    }

    /// After an error, the transaction may have been applied, or may be applied later. A condition may also fail
    /// because an earlier attempt of this same call has succeeded.
    pub(crate) fn transact(
        &self,
        compares: &[Compare],
        ops: &[Op],
        or_read: &[&str],
    ) -> Result<TxnOutcome, StoreError> {
        let compare = |condition: &Compare| match condition {
            Compare::Created(key, revision) => {
                json!({ "key": to_base64(key), "target": "CREATE", "create_revision": revision.to_string() })
            }
            Compare::Changed(key, revision) => {
                json!({ "key": to_base64(key), "target": "MOD", "mod_revision": revision.to_string() })
            }
        };
        let put = |key, value, EtcdLeaseId(lease)| json!({ "request_put": { "key": to_base64(key), "value": to_base64(value), "lease": lease.to_string() } });
        let success = ops.iter().map(|change| match change {
            Op::Put(key, value) => put(key, value, EtcdLeaseId::default()),
            Op::PutWithLease(key, value, lease) => put(key, value, *lease),
            Op::Delete(key) => json!({ "request_delete_range": { "key": to_base64(key) } }),
        });
        let failure = or_read.iter().map(|key| json!({ "request_range": { "key": to_base64(key) } }));
        let compare = Vec::from_iter(compares.iter().map(compare));
        let success = Vec::from_iter(success);
        let failure = Vec::from_iter(failure);
        let answer = self.call("kv/txn", json!({ "compare": compare, "success": success, "failure": failure }))?;
        let found =
            answer["responses"].as_array().into_iter().flatten().flat_map(|one| key_values(&one["response_range"]));
        Ok(if answer["succeeded"] == true { Ok(number(&answer["header"]["revision"])) } else { Err(found.collect()) })
    }

    /// Returns whether the conditions held.
    pub(crate) fn change(&self, compares: &[Compare], ops: &[Op]) -> Result<bool, StoreError> {
        Ok(self.transact(compares, ops, &[])?.is_ok())
    }

    pub(crate) fn grant(&self, period: Duration) -> Result<EtcdLeaseId, StoreError> {
        Ok(EtcdLeaseId(number(&self.call("lease/grant", json!({ "TTL": period.as_secs() }))?["ID"])))
    }

    /// Returns false if the lease has already expired.
    pub(crate) fn renew(&self, EtcdLeaseId(lease): EtcdLeaseId) -> Result<bool, StoreError> {
        Ok(number(&self.call("lease/keepalive", json!({ "ID": lease.to_string() }))?["result"]["TTL"]) > 0)
    }

    pub(crate) fn revoke(&self, EtcdLeaseId(lease): EtcdLeaseId) -> Result<(), StoreError> {
        self.call("lease/revoke", json!({ "ID": lease.to_string() })).map(drop)
    }
}

impl fmt::Display for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the key {} in etcd", self.key)
    }
}
