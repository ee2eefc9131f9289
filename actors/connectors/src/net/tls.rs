//! The option `tls`, and the settings of rustls that follow from it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_config::{Fields, Kind, Node, Opt};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::certificate::Verifier;
use crate::fault::DynError;

const CA: Opt = Opt::new("ca", Kind::Text, "A PEM file with the certificates to trust in place of the system's.");
const CERTIFICATE: Opt = Opt::new("certificate", Kind::Text, "A PEM file with our own certificate and its chain.");
const KEY: Opt = Opt::new("key", Kind::Text, "A PEM file with that certificate's private key, without a passphrase.");
const FILES: &[Opt] = &[CA, CERTIFICATE, KEY];
pub(crate) const TLS: Opt =
    Opt::new("tls", Kind::Either(&Kind::Flag, &Kind::Map(FILES)), "Use TLS: true, or a map with the files for it.");

/// The files are read for each connection, so that they can be replaced while the server runs.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Tls {
    pub(crate) roots: Option<PathBuf>,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
}

fn unreadable(path: &Path) -> impl FnOnce(pem::Error) -> DynError {
    move |error| format!("cannot read {}: {error}", path.display()).into()
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, DynError> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unreadable(path))?;
    if found.is_empty() { Err(format!("{} has no certificate in PEM form", path.display()).into()) } else { Ok(found) }
}

/// `host` may be an IPv6 address in brackets.
pub(crate) fn server_name(host: &str) -> Result<ServerName<'static>, DynError> {
    Ok(host.trim_matches(['[', ']']).to_owned().try_into()?)
}

impl Tls {
    /// The inner `None` means that TLS is off.
    pub(crate) fn read(options: Fields, base: &Path) -> Option<Option<Self>> {
        options.or(TLS, None, |node| {
            if !node.is_map() {
                return Some(node.boolean()?.then(Self::default));
            }
            let files = node.fields(FILES)?;
            let [roots, certificate, key] =
                [CA, CERTIFICATE, KEY].map(|file| files.optional(file, |path: &Node| Some(base.join(path.text()?))));
            let tls = Self { roots: roots?, certificate: certificate?, key: key? };
            if tls.is_complete() { Some(Some(tls)) } else { node.refuse("`certificate` and `key` go together", "") }
        })
    }

    /// For a connector whose URL says whether TLS is used.
    pub(crate) fn read_for_scheme(options: Fields, base: &Path, is_secure: bool) -> Option<Option<Self>> {
        match (Self::read(options, base)?, options.get(TLS)) {
            (tls, Some(node)) if tls.is_some() != is_secure => node.refuse("`tls` contradicts the scheme of `url`", ""),
            (tls, _) => Some(is_secure.then(|| tls.unwrap_or_default())),
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.certificate.is_some() == self.key.is_some()
    }

    fn identity(&self) -> Result<Option<Arc<SingleCertAndKey>>, DynError> {
        let (Some(certificate), Some(key)) = (&self.certificate, &self.key) else { return Ok(None) };
        let key = PrivateKeyDer::from_pem_file(key).map_err(unreadable(key))?;
        let key = default_provider().key_provider.load_private_key(key)?;
        // `with_client_auth_cert` would refuse a certificate of version 1.
        Ok(Some(Arc::new(CertifiedKey::new(certificates(certificate)?, key).into())))
    }

    pub(crate) fn client(&self) -> Result<Arc<ClientConfig>, DynError> {
        let of_system = || Ok(rustls_native_certs::load_native_certs().certs);
        self.client_trusting(self.roots.as_deref().map_or_else(of_system, certificates)?, true).map(Arc::new)
    }

    pub(crate) fn client_trusting(
        &self,
        roots: Vec<CertificateDer<'static>>,
        checks_name: bool,
    ) -> Result<ClientConfig, DynError> {
        let provider = default_provider();
        let verifier = Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
        let client = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let client = client.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match self.identity()? {
            Some(identity) => client.with_client_cert_resolver(identity),
            None => client.with_no_client_auth(),
        })
    }

    /// With `ca`, each client must show a certificate that it has signed.
    pub(crate) fn server(&self) -> Result<Arc<ServerConfig>, DynError> {
        let provider = Arc::new(default_provider());
        let verifier = match &self.roots {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                certificates(path)?.into_iter().try_for_each(|root| roots.add(root))?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
            }
        };
        let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let identity = self.identity()?.ok_or("`tls` needs a `certificate`")?;
        let mut server = server.with_client_cert_verifier(verifier).with_cert_resolver(identity);
        // A sender that closes without having read a ticket would reset the connection, and lose its last records.
        server.send_tls13_tickets = 0;
        Ok(server.into())
    }
}
