//! Connects to an SSH server, and logs in.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use millrace_config::{Kind, Node, Opt};
use russh::client::{self, Handle, KeyboardInteractiveAuthResponse};
use russh::keys::{PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{MethodKind, Preferred, cipher, kex, mac};

use super::host_keys::HostKeys;
use super::session::SftpSession;
use crate::net::{self, Address, Secret, TIMEOUT, io_within, outage};
use crate::remote::{HostOptions, Hosted, Server};

const PORT: u16 = 22;
/// How many rounds of questions a server may have in a login.
const MAX_ROUNDS: usize = 4;
const WINDOW_BYTES: u32 = 8 << 20;
/// The key exchanges that OpenSSH offers besides the library's.
const FURTHER_EXCHANGES: [kex::Name; 5] =
    [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521, kex::DH_G16_SHA512, kex::DH_G18_SHA512];

const USER: Opt = Opt::new("user", Kind::Text, "The user's name.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password. Write ${NAME}, or name a file.");
const KEY: Opt = Opt::new("key", Kind::Text, "A file with the user's private key.");
const PASSPHRASE: Opt = Opt::new("passphrase", Secret::KIND, "The passphrase of that key.");
const KNOWN_HOSTS: Opt =
    Opt::new("known_hosts", Kind::Text, "A file with the servers' keys. By default OpenSSH's own files count.");
const LEGACY: Opt =
    Opt::new("legacy_algorithms", Kind::Flag, "Also allow SHA-1 and CBC, for old equipment.").default("false");

#[derive(Clone, PartialEq)]
pub(super) struct SftpServer {
    address: Address,
    user: String,
    password: Option<Secret>,
    key: Option<PathBuf>,
    passphrase: Option<Secret>,
    known_hosts: Option<PathBuf>,
    allows_legacy: bool,
    timeout: Duration,
}

impl Hosted for SftpServer {
    const OPTIONS: &[Opt] = &[USER, PASSWORD, KEY, PASSPHRASE, KNOWN_HOSTS, LEGACY, TIMEOUT];

    fn read(options: HostOptions, base: &Path) -> Option<Self> {
        let address = Address::read(options.address, PORT);
        let user = options.with(USER).required(USER).and_then(Node::string);
        let [password, passphrase] =
            [PASSWORD, PASSPHRASE].map(|option| options.with(option).optional(option, |it| Secret::read(it, base)));
        let [key, known_hosts] = [KEY, KNOWN_HOSTS].map(|option| {
            options.with(option).optional(option, |path| match path.text()? {
                text if text.contains("PRIVATE KEY") => {
                    path.refuse("expected the name of a file, and not the key itself", "")
                }
                text => Some(base.join(text)),
            })
        });
        let allows_legacy = options.with(LEGACY).value(LEGACY, Node::boolean);
        let timeout = options.with(TIMEOUT).value(TIMEOUT, Node::positive_duration);
        if password.as_ref()?.is_none() && key.as_ref()?.is_none() {
            return options.with(KEY).missing("`key` or `password`");
        }
        Some(Self {
            address: address?,
            user: user?,
            password: password?,
            key: key?,
            passphrase: passphrase?,
            known_hosts: known_hosts?,
            allows_legacy: allows_legacy?,
            timeout: timeout?,
        })
    }
}

impl fmt::Display for SftpServer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sftp://{}", self.address)
    }
}

pub(super) struct Verifier(HostKeys);

/// The library needs an error type that takes its own.
#[derive(Debug)]
pub(super) struct SshError(io::Error);

impl From<russh::Error> for SshError {
    fn from(error: russh::Error) -> Self {
        Self(match error {
            russh::Error::IO(error) => error,
            russh::Error::NoCommonAlgo { kind, theirs, .. } => io::Error::other(format!(
                "it offers no safe algorithm for {kind:?}, but only {}; try `legacy_algorithms: true`",
                theirs.join(", ")
            )),
            other => outage(other),
        })
    }
}

impl From<io::Error> for SshError {
    fn from(error: io::Error) -> Self {
        Self(error)
    }
}

impl client::Handler for Verifier {
    type Error = SshError;

    async fn check_server_key(&mut self, presented: &PublicKeyOrCertificate) -> Result<bool, SshError> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = presented else { return Ok(false) };
        Ok(self.0.verify(key).map(|()| true).map_err(io::Error::other)?)
    }
}

fn reveal(secret: &Secret) -> io::Result<String> {
    secret.reveal().map_err(io::Error::other)
}

impl SftpServer {
    fn algorithms(&self, known: &HostKeys) -> Preferred {
        let mut preferred = Preferred::default();
        preferred.key.to_mut().sort_by_key(|algorithm| !known.has(algorithm));
        preferred.kex.to_mut().extend(FURTHER_EXCHANGES);
        // Processors have instructions for AES, which makes it the fastest.
        preferred.cipher.to_mut().retain(|name| *name != cipher::AES_256_GCM);
        preferred.cipher.to_mut().splice(..0, [cipher::AES_128_GCM, cipher::AES_256_GCM]);
        if self.allows_legacy {
            preferred.kex.to_mut().extend([kex::DH_G14_SHA1, kex::DH_GEX_SHA1, kex::DH_G1_SHA1]);
            preferred.cipher.to_mut().extend([cipher::AES_256_CBC, cipher::AES_192_CBC, cipher::AES_128_CBC]);
            preferred.mac.to_mut().extend([mac::HMAC_SHA1_ETM, mac::HMAC_SHA1]);
        }
        preferred
    }

    async fn log_in_with_key(&self, handle: &mut Handle<Verifier>, path: &Path) -> Result<bool, SshError> {
        let unreadable =
            |error: &dyn fmt::Display| io::Error::other(format!("cannot read {}: {error}", path.display()));
        let text = fs::read_to_string(path).map_err(|error| unreadable(&error))?;
        let passphrase = self.passphrase.as_ref().map(reveal).transpose()?;
        let key = russh::keys::decode_secret_key(&text, passphrase.as_deref()).map_err(|error| match passphrase {
            _ if PublicKey::from_openssh(&text).is_ok() => {
                unreadable(&"it has no private key; name the file without `.pub`")
            }
            Some(_) => unreadable(&format!("{error}; the `passphrase` may be wrong")),
            None if matches!(error, russh::keys::Error::KeyIsEncrypted) => unreadable(&"it needs a `passphrase`"),
            None => unreadable(&error),
        })?;
        let hash = if key.algorithm().is_rsa() { handle.best_supported_rsa_hash().await?.flatten() } else { None };
        Ok(handle.authenticate_publickey(&self.user, PrivateKeyWithHashAlg::new(key.into(), hash)).await?.success())
    }

    /// Some servers ask for the password as the answer to a question.
    async fn log_in_with_password(&self, handle: &mut Handle<Verifier>, password: String) -> Result<bool, SshError> {
        let client::AuthResult::Failure { remaining_methods, .. } = handle.authenticate_none(&self.user).await? else {
            return Ok(true);
        };
        if remaining_methods.contains(&MethodKind::Password) {
            return Ok(handle.authenticate_password(&self.user, password).await?.success());
        }
        let mut response = handle.authenticate_keyboard_interactive_start(&self.user, None).await?;
        for _ in 0..MAX_ROUNDS {
            let KeyboardInteractiveAuthResponse::InfoRequest { prompts, .. } = response else { break };
            response = handle.authenticate_keyboard_interactive_respond(vec![password.clone(); prompts.len()]).await?;
        }
        Ok(matches!(response, KeyboardInteractiveAuthResponse::Success))
    }

    async fn open(&self) -> Result<SftpSession, SshError> {
        let known = HostKeys::read(self.known_hosts.as_deref(), &self.address)?;
        let mut config = client::Config::default();
        (config.preferred, config.window_size) = (self.algorithms(&known), WINDOW_BYTES);
        let stream = net::connect(self.address.to_string()).await?;
        let mut handle = client::connect_stream(Arc::new(config), stream, Verifier(known)).await?;
        let mut is_in = false;
        if let Some(path) = &self.key {
            is_in = self.log_in_with_key(&mut handle, path).await?;
        }
        if let Some(password) = self.password.as_ref().filter(|_| !is_in) {
            is_in = self.log_in_with_password(&mut handle, reveal(password)?).await?;
        }
        if !is_in {
            let tried = self.key.iter().map(|_| "key").chain(self.password.iter().map(|_| "password"));
            let refusal =
                format!("it refuses the login of the user `{}` by {}", self.user, Vec::from_iter(tried).join(" or "));
            return Err(if handle.is_closed() { outage(refusal) } else { io::Error::other(refusal) }.into());
        }
        let channel = handle.channel_open_session().await?;
        channel.request_subsystem(true, "sftp").await?;
        Ok(SftpSession::start(handle, channel.into_stream(), self.timeout).await?)
    }
}

impl Server for SftpServer {
    const SCHEME: &str = "sftp";
    type Session = SftpSession;

    async fn connect(&self) -> io::Result<SftpSession> {
        io_within(self.timeout, async { self.open().await.map_err(|error| error.0) }).await
    }
}
