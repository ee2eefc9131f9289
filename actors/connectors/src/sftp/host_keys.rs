//! Verifies a server's key by files in OpenSSH's `known_hosts` format.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use aws_lc_rs::hmac;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::{Algorithm, HashAlg, PublicKey};
use wildmatch::WildMatch;

use crate::disk::identity::if_present;
use crate::net::Address;

const OF_USER: &str = ".ssh/known_hosts";
const OF_SYSTEM: &str = "/etc/ssh/ssh_known_hosts";

/// What the files say about one host.
pub(super) struct HostKeys {
    /// The host, as the files spell it.
    name: String,
    /// The file to which a user should add a key.
    file: PathBuf,
    trusted: Vec<PublicKey>,
    revoked: Vec<PublicKey>,
}

fn is_about(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), name.as_bytes(), hash).is_ok()
        }
        HostPatterns::Patterns(patterns) => {
            let matches = |pattern: &str| WildMatch::new(&pattern.to_lowercase()).matches(name);
            patterns.iter().any(|pattern| matches(pattern))
                && !patterns.iter().any(|pattern| pattern.strip_prefix('!').is_some_and(matches))
        }
    }
}

impl HostKeys {
    /// Without a file of the app's own, OpenSSH's files count.
    pub(super) fn read(own_file: Option<&Path>, address: &Address) -> io::Result<Self> {
        let host = address.bare_host().to_lowercase();
        let name = if address.port == 22 { host } else { format!("[{host}]:{}", address.port) };
        let files = match own_file {
            Some(file) => vec![file.to_owned()],
            None => env::home_dir().map(|home| home.join(OF_USER)).into_iter().chain([OF_SYSTEM.into()]).collect(),
        };
        let mut keys = Self { name, file: files[0].clone(), trusted: Vec::new(), revoked: Vec::new() };
        for file in files {
            let unreadable = |error| io::Error::other(format!("cannot read {}: {error}", file.display()));
            let bytes = if_present(fs::read(&file)).map_err(unreadable)?.unwrap_or_default();
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().for_each(|line| keys.add(line));
        }
        Ok(keys)
    }

    /// A line that cannot be read is skipped, as OpenSSH does.
    fn add(&mut self, line: &str) {
        let line = Vec::from_iter(line.split_whitespace()).join(" ");
        let Ok(entry) = line.parse::<Entry>() else { return };
        match entry.marker() {
            _ if line.starts_with('#') || !is_about(entry.host_patterns(), &self.name) => {}
            None => self.trusted.push(entry.public_key().clone()),
            Some(Marker::Revoked) => self.revoked.push(entry.public_key().clone()),
            Some(_) => {}
        }
    }

    /// Whether a key of this kind is known. The server must be asked for such a key first, because it has several.
    pub(super) fn has(&self, algorithm: &Algorithm) -> bool {
        let is_of_kind = |known: Algorithm| known == *algorithm || known.is_rsa() && algorithm.clone().is_rsa();
        self.trusted.iter().any(|key| is_of_kind(key.algorithm()))
    }

    pub(super) fn verify(&self, key: &PublicKey) -> Result<(), String> {
        let is_among = |keys: &[PublicKey]| keys.iter().any(|known| known.key_data() == key.key_data());
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        let line = format!("{} {}", self.name, key.to_openssh().map_err(|error| error.to_string())?);
        let file = self.file.display();
        if is_among(&self.revoked) {
            Err(format!("its host key {fingerprint} is marked as revoked"))
        } else if is_among(&self.trusted) {
            Ok(())
        } else if self.trusted.is_empty() {
            Err(format!("its host key is unknown. If {fingerprint} is the right one, add this line to {file}: {line}"))
        } else {
            Err(format!(
                "its host key has changed, so this may be another machine. Only if its operator confirms {fingerprint}, \
                 replace the host's line in {file} with: {line}"
            ))
        }
    }
}
