//! Checks a server's certificate by the rules of clients that are built on OpenSSL.
//!
//! Those are wider than the web's, which rustls follows. The manuals of databases and file servers make certificates of
//! X.509 version 1, with the host in the common name alone, and self-signed ones that are marked as an authority.

use std::net::IpAddr;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, TbsCertificate};

/// The most intermediate certificates that are considered.
const MAX_INTERMEDIATES: usize = 16;

#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) roots: Vec<CertificateDer<'static>>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

fn parse(certificate: &CertificateDer) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

fn extension<'a, T: Decode<'a> + AssociatedOid>(of: &'a TbsCertificate) -> Result<Option<T>, CertificateError> {
    Ok(of.get().map_err(|_| CertificateError::BadEncoding)?.map(|(_, extension)| extension))
}

/// rustls has an identifier without its outer sequence.
fn is_algorithm(identifier: &AlgorithmIdentifierOwned, known: &[u8]) -> bool {
    identifier.to_der().is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|sequence| sequence.value() == known))
}

fn has_signed(signer: &Certificate, by: &dyn SignatureVerificationAlgorithm, message: &[u8], signature: &[u8]) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    is_algorithm(&key.algorithm, &by.public_key_alg_id())
        && by.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
}

/// What must hold for each certificate of a chain.
fn check_use(certificate: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    let understood = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    // Only rustls can apply name constraints, so here they are refused even where they are not critical.
    let mut binding =
        certificate.extensions.iter().flatten().filter(|e| e.critical || e.extn_id == NameConstraints::OID);
    let purposes = extension::<ExtendedKeyUsage>(certificate)?;
    if now.as_secs() < certificate.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > certificate.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else if binding.any(|extension| !understood.contains(&extension.extn_id)) {
        Err(CertificateError::UnhandledCriticalExtension)
    } else if purposes.is_some_and(|purposes| !purposes.0.contains(&rfc5280::ID_KP_SERVER_AUTH)) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

/// Whether the certificate may sign others. `below` counts the authorities between it and the server's certificate.
fn is_authority(certificate: &TbsCertificate, is_root: bool, below: usize) -> Result<bool, CertificateError> {
    let may_sign = extension::<KeyUsage>(certificate)?.is_none_or(|usage| usage.key_cert_sign());
    Ok(may_sign
        && match extension::<BasicConstraints>(certificate)? {
            Some(limits) => limits.ca && limits.path_len_constraint.is_none_or(|most| below <= most.into()),
            None => is_root && certificate.subject == certificate.issuer,
        })
}

/// A leading `*` stands for one label.
fn is_host(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, its_domain))) => domain.eq_ignore_ascii_case(its_domain.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

/// The common name counts only where no alternative name is of the host's kind.
fn check_name(certificate: &TbsCertificate, host: &str) -> Result<(), CertificateError> {
    let address = host.parse().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let names = extension::<SubjectAltName>(certificate)?.map(|names| names.0).unwrap_or_default();
    let is_named = names.iter().any(|name| match name {
        GeneralName::DnsName(name) => is_host(name.as_bytes(), host),
        GeneralName::IpAddress(octets) => address.as_deref() == Some(octets.as_bytes()),
        _ => false,
    });
    let has_its_kind = names
        .iter()
        .any(|name| matches!((name, &address), (GeneralName::DnsName(_), None) | (GeneralName::IpAddress(_), Some(_))));
    let common_name = certificate.subject.0.iter().flat_map(|part| part.0.iter()).find(|part| part.oid == rfc4519::CN);
    match is_named || !has_its_kind && common_name.is_some_and(|name| is_host(name.value.value(), host)) {
        true => Ok(()),
        false => Err(CertificateError::NotValidForName),
    }
}

impl Verifier {
    fn has_issued(&self, issuer: &Certificate, subject: &Certificate) -> bool {
        let is_signed = |body: Vec<u8>| {
            let all = self.algorithms.all.iter();
            all.filter(|by| is_algorithm(&subject.signature_algorithm, &by.signature_alg_id()))
                .any(|by| has_signed(issuer, *by, &body, subject.signature.raw_bytes()))
        };
        issuer.tbs_certificate.subject == subject.tbs_certificate.issuer
            && subject.tbs_certificate.to_der().is_ok_and(is_signed)
    }

    fn is_valid_on_the_web(
        &self,
        server: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        now: UnixTime,
    ) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.iter().cloned());
        ParsedCertificate::try_from(server).is_ok_and(|server| {
            verify_server_cert_signed_by_trust_anchor(&server, &roots, intermediates, now, self.algorithms.all).is_ok()
                && (!self.checks_name || verify_server_name(&server, host).is_ok())
        })
    }

    /// Follows the issuers up to a trusted certificate, which may be the server's own.
    fn check_chain(
        &self,
        server: &Certificate,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let roots = Vec::from_iter(self.roots.iter().flat_map(parse));
        let sent = Vec::from_iter(intermediates.iter().take(MAX_INTERMEDIATES).flat_map(parse));
        let mut subject = server;
        for below in 0..=MAX_INTERMEDIATES {
            check_use(&subject.tbs_certificate, now)?;
            if roots.contains(subject) {
                return Ok(());
            }
            let issuers = roots.iter().chain(&sent).filter(|issuer| {
                is_authority(&issuer.tbs_certificate, roots.contains(issuer), below) == Ok(true)
                    && self.has_issued(issuer, subject)
            });
            // An authority that was renewed may be there twice.
            let issuer = issuers.min_by_key(|issuer| check_use(&issuer.tbs_certificate, now).is_err());
            subject = issuer.ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.is_valid_on_the_web(server, intermediates, host, now) {
            let server = parse(server)?;
            self.check_chain(&server, intermediates, now)?;
            if self.checks_name {
                check_name(&server.tbs_certificate, &host.to_str())?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = parse(server)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        match schemes.flat_map(|(_, all)| *all).any(|by| has_signed(&server, *by, message, signed.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(server)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
