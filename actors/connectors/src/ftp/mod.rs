//! Files on FTP servers, with or without TLS.

mod login;
mod session;

use crate::api::Connector;

pub(crate) const CONNECTOR: Connector = Connector {
    silenced_crates: &["suppaftp"],
    ..crate::remote::connector::<login::FtpServer>("Files on an FTP or FTPS server.")
};
