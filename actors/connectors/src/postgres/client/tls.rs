//! The TLS parameters of a PostgreSQL URL that the client library does not know.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::certificate::Verifier;
use crate::fault::DynError;

/// Where libpq looks for the certificates to trust, from the home directory.
const USUAL_ROOTS: &str = ".postgresql/root.crt";

/// The files are read for each connection, so that they can be replaced while the server runs.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Tls {
    roots: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    accepts_any_name: bool,
}

fn unreadable(path: &Path) -> impl FnOnce(pem::Error) -> DynError {
    move |error| format!("cannot read {}: {error}", path.display()).into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, DynError> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unreadable(path))
}

impl Tls {
    /// Records one `name=value` parameter of the URL. Returns what to pass to the library instead, if anything.
    pub(super) fn take<'a>(&mut self, parameter: &'a str, base: &Path) -> Option<&'a str> {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let path = Some(base.join(OsStr::from_bytes(&Vec::from_iter(percent_decode_str(value)))));
        match (name, value) {
            ("sslmode", "verify-full" | "verify-ca") | ("sslrootcert", "system") => {
                self.accepts_any_name = value == "verify-ca";
                return Some("sslmode=require");
            }
            ("sslrootcert", _) => self.roots = path,
            ("sslcert", _) => self.certificate = path,
            ("sslkey", _) => self.key = path,
            _ => return Some(parameter),
        }
        None
    }

    pub(super) fn is_complete(&self) -> bool {
        self.certificate.is_some() == self.key.is_some()
    }

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, DynError> {
        if let Some(path) = &self.roots {
            return certificates(path);
        }
        let usual =
            env::var_os("PGSSLROOTCERT").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(USUAL_ROOTS)));
        let mut roots = usual.filter(|path| path.exists()).map_or(Ok(Vec::new()), |path| certificates(&path))?;
        // Anybody can get a certificate from a public authority, so those are trusted only if the host name is checked
        // too.
        if !self.accepts_any_name {
            roots.extend(rustls_native_certs::load_native_certs().certs);
        }
        Ok(roots)
    }

    pub(super) fn client(&self) -> Result<ClientConfig, DynError> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = Verifier {
            roots: self.trusted()?,
            checks_name: !self.accepts_any_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let client = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let client = client.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let (Some(certificate), Some(key)) = (&self.certificate, &self.key) else {
            return Ok(client.with_no_client_auth());
        };
        let key =
            provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(key).map_err(unreadable(key))?)?;
        // `with_client_auth_cert` would refuse a certificate of version 1.
        let identity = SingleCertAndKey::from(CertifiedKey::new(certificates(certificate)?, key));
        Ok(client.with_client_cert_resolver(Arc::new(identity)))
    }
}
