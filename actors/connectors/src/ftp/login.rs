//! Connects to an FTP server, and logs in.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use millrace_config::{Kind, Node, Opt};
use suppaftp::tokio::{AsyncRustlsConnector, AsyncRustlsFtpStream};
use suppaftp::types::FileType;
use suppaftp::{FtpError, Mode, Status};
use tokio::net::TcpStream;

use super::session::{FtpSession, failure};
use crate::net::tls::{TLS, Tls};
use crate::net::{self, Address, Secret, TIMEOUT, io_within};
use crate::remote::{HostOptions, Hosted, Server};

const PORT: u16 = 21;
const IMPLICIT_PORT: u16 = 990;

const USER: Opt = Opt::new("user", Kind::Text, "The user's name.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password. Write ${NAME}, or name a file.");
const IMPLICIT: Opt =
    Opt::new("implicit_tls", Kind::Flag, "Begin with TLS at once, as servers on port 990 expect.").default("false");
const ACTIVE: Opt = Opt::new("active", Kind::Flag, "Let the server open the data connections.").default("false");

#[derive(Clone, PartialEq)]
pub(super) struct FtpServer {
    address: Address,
    user: String,
    password: Secret,
    tls: Option<Tls>,
    is_implicit: bool,
    is_active: bool,
    timeout: Duration,
}

impl Hosted for FtpServer {
    const OPTIONS: &[Opt] = &[USER, PASSWORD, TLS.default("true"), IMPLICIT, ACTIVE, TIMEOUT];

    fn read(options: HostOptions, base: &Path) -> Option<Self> {
        let [is_implicit, is_active] = [IMPLICIT, ACTIVE].map(|flag| options.with(flag).value(flag, Node::boolean));
        let address = Address::read(options.address, if is_implicit == Some(true) { IMPLICIT_PORT } else { PORT });
        let user = options.with(USER).required(USER).and_then(Node::string);
        let password = options.with(PASSWORD).required(PASSWORD).and_then(|node| Secret::read(node, base));
        let timeout = options.with(TIMEOUT).value(TIMEOUT, Node::positive_duration);
        let tls = match options.with(TLS).get(TLS) {
            None => Some(Tls::default()),
            Some(node) => match Tls::read(options.with(TLS), base)? {
                None if is_implicit? => return node.refuse("`implicit_tls` needs TLS", ""),
                tls => tls,
            },
        };
        Some(Self {
            address: address?,
            user: user?,
            password: password?,
            tls,
            is_implicit: is_implicit?,
            is_active: is_active?,
            timeout: timeout?,
        })
    }
}

impl fmt::Display for FtpServer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ftp://{}", self.address)
    }
}

impl FtpServer {
    async fn secure(&self, socket: TcpStream, tls: &Tls) -> io::Result<AsyncRustlsFtpStream> {
        // All connections of a session share one client, because servers demand that they resume the first.
        let connector =
            AsyncRustlsConnector::from(tokio_rustls::TlsConnector::from(tls.client().map_err(io::Error::other)?));
        let host = self.address.bare_host();
        if self.is_implicit {
            let opened = AsyncRustlsFtpStream::connect_secure_implicit_with_stream(socket, connector, host).await;
            let mut stream = opened.map_err(failure)?;
            for command in ["PBSZ 0", "PROT P"] {
                stream.custom_command(command, &[Status::CommandOk]).await.map_err(failure)?;
            }
            return Ok(stream);
        }
        let plain = AsyncRustlsFtpStream::connect_with_stream(socket).await.map_err(failure)?;
        plain.into_secure(connector, host).await.map_err(|error| match error {
            FtpError::UnexpectedResponse(answer) if answer.status.code() >= 500 => {
                io::Error::other("it offers no TLS; to send the password and the files unencrypted, say `tls: false`")
            }
            other => failure(other),
        })
    }

    async fn open(&self) -> io::Result<FtpSession> {
        let socket = net::connect(self.address.to_string()).await?;
        let server = socket.peer_addr()?.ip();
        let stream = match &self.tls {
            Some(tls) => self.secure(socket, tls).await?,
            None => AsyncRustlsFtpStream::connect_with_stream(socket).await.map_err(failure)?,
        };
        // The address that a server names is wrong behind NAT, and must not send us to another machine.
        let mut stream = stream.passive_stream_builder(move |named| {
            let address = SocketAddr::new(server, named.port());
            Box::pin(async move {
                let socket = TcpStream::connect(address).await.and_then(|it| it.set_nodelay(true).map(|()| it));
                socket.map_err(FtpError::ConnectionError)
            })
        });
        if self.is_active {
            stream = stream.active_mode(self.timeout);
        } else if server.is_ipv6() {
            stream.set_mode(Mode::ExtendedPassive);
        }
        let password = self.password.reveal().map_err(io::Error::other)?;
        stream.login(&self.user, &password).await.map_err(|error| {
            let error = failure(error);
            // A server's answer may repeat the command that it has refused.
            let text = if password.len() > 3 { error.to_string().replace(&password, "***") } else { error.to_string() };
            io::Error::new(error.kind(), format!("cannot log in as `{}`: {text}", self.user))
        })?;
        stream.transfer_type(FileType::Binary).await.map_err(failure)?;
        let home = stream.pwd().await.map_err(failure)?;
        Ok(FtpSession::new(stream, home, self.timeout))
    }
}

impl Server for FtpServer {
    const SCHEME: &str = "ftp";
    type Session = FtpSession;

    async fn connect(&self) -> io::Result<FtpSession> {
        io_within(self.timeout, self.open()).await
    }
}
