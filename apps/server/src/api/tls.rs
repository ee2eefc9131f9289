//! The server's certificate.

use std::path::Path;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::failure::Failure;

pub(super) fn config(chain: &Path, key: &Path) -> Result<ServerConfig, Failure> {
    // The library's own messages may quote a line of the file, which may be the key.
    let unusable = |what: &str, path: &Path, error| match error {
        pem::Error::Io(error) => Failure::Usage(format!("cannot read {}: {error}", path.display())),
        _ => Failure::Usage(format!("{} holds no {what} in PEM form", path.display())),
    };
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates =
        certificates.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) });
    let certificates = certificates.map_err(|error| unusable("certificate", chain, error))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable("unencrypted private key", key, error))?;
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret));
    config.map_err(|error| Failure::Usage(format!("{} does not go with {}: {error}", key.display(), chain.display())))
}
