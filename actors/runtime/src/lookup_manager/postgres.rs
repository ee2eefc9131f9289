//! A segment's PostgreSQL query, and a run of it into a file.

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use millrace_config::{Node, Piece};
use millrace_formats::Compression;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::sync::oneshot;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{LookupError, Pulse, Rows};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const WAIT_STEP: Duration = Duration::from_millis(20);
/// The classes of SQLSTATE that are the query's own fault: its feature, its data, a write, its syntax or names.
const LASTING_FAULTS: [&str; 4] = ["0A", "22", "25", "42"];
/// So that values come out as a plain file has them, whatever the database's own settings are.
const SETTINGS: &str = "BEGIN READ ONLY; SET LOCAL DateStyle TO ISO; SET LOCAL extra_float_digits TO 3";

/// Not `Debug`: it holds a password.
#[derive(Clone, PartialEq)]
pub(crate) struct PostgresQuery {
    config: Config,
    pub(crate) sql: String,
    pub(super) every: Option<Duration>,
    timeout: Duration,
}

/// COPY takes no bound values, so a parameter may hold only what cannot end a string or start a comment.
fn read_sql(node: &Node) -> Option<String> {
    let is_inert = |value: &str| {
        value.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c))
            && !value.contains("--")
            && !value.starts_with('-')
    };
    if node.pieces()?.iter().any(|piece| matches!(piece, Piece::Parameter(value) if !is_inert(value))) {
        return node.refuse("a parameter in a query may hold only letters, digits, `_`, `.`, `:` and an inner `-`", "");
    }
    Some(node.text()?.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned())
}

/// The library's messages may quote the URL, and so are not passed on.
fn read_url(node: &Node) -> Option<Config> {
    // Wherever TLS is used, the certificate and the name are checked.
    let config = node.text()?.replace("sslmode=verify-full", "sslmode=require").parse::<Config>().ok();
    config.filter(|config| !config.get_hosts().is_empty()).or_else(|| {
        let help = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE; `sslmode` may be disable, prefer, require or verify-full";
        node.refuse("this is no PostgreSQL URL with a host", help)
    })
}

impl PostgresQuery {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&["url", "password", "query", "every", "timeout"])?;
        let (config, sql) = (options.required("url").and_then(read_url), options.required("query").and_then(read_sql));
        let (password, every) =
            (options.optional("password", Node::text), options.optional("every", Node::positive_duration));
        let (timeout, mut config) = (options.or("timeout", DEFAULT_TIMEOUT, Node::positive_duration), config?);
        if let Some(password) = password? {
            config.password(password);
        }
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.application_name(config.get_application_name().unwrap_or("millrace").to_owned());
        Some(Self { config, sql: sql?, every: every?, timeout: timeout? })
    }

    /// Runs on a thread of its own, so that a slow database holds up no other load.
    pub(super) fn start(&self, scratch: &Path) -> Fetch {
        let ((mut answer, answered), query, scratch) = (oneshot::channel(), self.clone(), scratch.to_owned());
        let work = move || {
            let run = async |answer: &mut oneshot::Sender<_>| {
                let rows = tokio::time::timeout(query.timeout, query.copy(tempfile::tempfile_in(scratch)?));
                tokio::select! {
                    rows = rows => rows.unwrap_or_else(|_| Err("it has taken longer than its `timeout`".into())),
                    () = answer.closed() => Err("it is no longer wanted".into()),
                }
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let rows = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(&mut answer)));
            drop(answer.send(rows.map_err(|error| describe(&*error))));
        };
        // Without a thread the sender is dropped, which the receiver reports.
        let _ = std::thread::Builder::new().name("postgres".into()).spawn(work);
        Fetch(answered)
    }

    async fn copy(&self, file: File) -> Result<Rows, Box<dyn Error>> {
        // A machine without certificates can still reach a database that needs none.
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let tls = tls.with_safe_default_protocol_versions()?;
        let tls = match tls.clone().with_platform_verifier() {
            Err(_) if self.config.get_ssl_mode() != SslMode::Require => {
                tls.with_root_certificates(rustls::RootCertStore::empty())
            }
            verifying => verifying?,
        };
        let (client, connection) = self.config.connect(MakeRustlsConnect::new(tls.with_no_client_auth())).await?;
        tokio::spawn(connection);
        // The database gives up too, since it may not notice that we have.
        let limit = self.timeout.as_millis().min(i32::MAX as u128);
        client.batch_execute(&format!("{SETTINGS}; SET LOCAL statement_timeout TO {limit}")).await?;
        let chunks = client.copy_out(&format!("COPY (\n{}\n) TO STDOUT (FORMAT csv, HEADER)", self.sql)).await?;
        let (mut chunks, mut out, mut hasher) = (std::pin::pin!(chunks), BufWriter::new(file), blake3::Hasher::new());
        while let Some(chunk) = chunks.try_next().await? {
            out.write_all(&chunk)?;
            hasher.update(&chunk);
        }
        let (file, source) = (out.into_inner()?, Some(hasher.finalize().into()));
        Ok(Rows { origin: Some("postgres".into()), source, ..Rows::uploaded(file, Compression::None, true) })
    }
}

fn describe(error: &(dyn Error + 'static)) -> LookupError {
    let causes = std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string);
    let mut text = format!("the query has failed: {}", Vec::from_iter(causes).join(": ").replace('\n', "; "));
    if text.contains("certificate") {
        text += "; name the certificate to trust in SSL_CERT_FILE, or put `sslmode=disable` in the URL";
    }
    let state = error.downcast_ref::<tokio_postgres::Error>().and_then(tokio_postgres::Error::code);
    match state.is_some_and(|state| LASTING_FAULTS.iter().any(|class| state.code().starts_with(class))) {
        true => LookupError::bad_file(text),
        false => LookupError::Unavailable(text),
    }
}

/// A run that is under way. Dropping it ends the run.
pub(super) struct Fetch(oneshot::Receiver<Result<Rows, LookupError>>);

fn outcome(answer: Option<Result<Rows, LookupError>>) -> Result<Rows, LookupError> {
    answer.unwrap_or_else(|| Err(LookupError::Unavailable("the query's thread has ended".into())))
}

impl Fetch {
    pub(super) fn poll(&mut self) -> Option<Result<Rows, LookupError>> {
        match self.0.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => None,
            answer => Some(outcome(answer.ok())),
        }
    }

    pub(super) fn wait(mut self, pulse: Pulse) -> Result<Rows, LookupError> {
        while pulse() {
            if let Some(outcome) = self.poll() {
                return outcome;
            }
            std::thread::sleep(WAIT_STEP);
        }
        Err(LookupError::Interrupted)
    }

    pub(super) async fn finished(self) -> Result<Rows, LookupError> {
        outcome(self.0.await.ok())
    }
}
