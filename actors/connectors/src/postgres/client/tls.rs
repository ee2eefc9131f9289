//! The TLS parameters of a PostgreSQL URL that the client library does not know.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;

use crate::fault::DynError;
use crate::net::tls::{self, certificates};

/// Where libpq looks for the certificates to trust, from the home directory.
const USUAL_ROOTS: &str = ".postgresql/root.crt";

#[derive(Clone, Default, PartialEq)]
pub(super) struct Tls {
    pub(super) files: tls::Tls,
    accepts_any_name: bool,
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
            ("sslrootcert", _) => self.files.roots = path,
            ("sslcert", _) => self.files.certificate = path,
            ("sslkey", _) => self.files.key = path,
            _ => return Some(parameter),
        }
        None
    }

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, DynError> {
        if let Some(path) = &self.files.roots {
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
        self.files.client_trusting(self.trusted()?, !self.accepts_any_name)
    }
}
