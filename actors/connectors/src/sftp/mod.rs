//! Files on SFTP servers.

mod host_keys;
mod login;
mod session;

use crate::api::Connector;

pub(crate) const CONNECTOR: Connector = Connector {
    silenced_crates: &["russh", "russh_sftp"],
    ..crate::remote::connector::<login::SftpServer>("Files on an SFTP server.")
};
