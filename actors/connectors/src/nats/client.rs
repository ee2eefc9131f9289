//! A NATS server, or a cluster of them.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{RawMessageError, RawMessageErrorKind, Stream};
use async_nats::{Client, ConnectOptions, ServerAddr};
use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, stream};
use millrace_config::{Fields, Kind, Node, Opt, all};

use super::errors::StreamError;
use crate::fault::DynError;
use crate::net::{CONNECT_TIMEOUT, Secret, within};

const TIMEOUT: Opt =
    Opt::new("timeout", Kind::Duration, "How long the server may take to answer one request.").default("10s");
/// How many stored messages are requested in parallel.
const READ_AHEAD: u64 = 64;

#[derive(Clone, PartialEq)]
pub(crate) struct Broker {
    servers: Vec<ServerAddr>,
    login: Login,
    pub(crate) timeout: Duration,
}

#[derive(Clone, PartialEq)]
enum Login {
    None,
    Password(String, Secret),
    Token(Secret),
    /// The text of a `.creds` file.
    Credentials(Secret),
}

/// The library's messages may quote the URL, and so are not passed on.
fn read_server(node: &Node) -> Option<ServerAddr> {
    let is_plain = |text: &&str| !text.contains('@') && (!text.contains("://") || !text.starts_with("ws"));
    Some(node.text()?).filter(is_plain).and_then(|text| text.parse().ok()).or_else(|| {
        node.refuse("expected nats://HOST:PORT or tls://HOST:PORT", "a login goes in `user` and `password`, or `token`")
    })
}

pub(crate) fn read_subject(node: &Node, may_have_wildcards: bool) -> Option<String> {
    let is_token = |token: &str| {
        let is_wildcard = token == "*" || token == ">";
        !token.is_empty()
            && !token.contains(|c: char| c.is_whitespace() || c.is_control())
            && (may_have_wildcards || !is_wildcard)
    };
    match node.text()?.split('.').all(is_token) {
        true => node.string(),
        false => node.refuse("this is not a valid subject here", "write words between points, such as calls.rated"),
    }
}

const URL: Opt =
    Opt::new("url", Kind::TEXTS, "The address of a server, nats://HOST:PORT or tls://HOST:PORT, or a list of them.");
const USER: Opt = Opt::new("user", Kind::Text, "The user's name. It needs a password.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password. Write ${NAME}, or name a file.");
const TOKEN: Opt = Opt::new("token", Secret::KIND, "A token, in place of a user and a password.");
const CREDENTIALS: Opt =
    Opt::new("credentials", Secret::KIND, "The content of a .creds file, in place of a user and a password.");

impl Broker {
    pub(super) const OPTIONS: &[Opt] = &[URL, USER, PASSWORD, TOKEN, CREDENTIALS, TIMEOUT];

    pub(crate) fn read(options: Fields, base: &Path) -> Option<Self> {
        let servers = options.required(URL).and_then(|urls| all(urls.one_or_more()?.iter().map(read_server)));
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        let secret = |node| Secret::read(node, base);
        let login = match [options.get(USER).or(options.get(PASSWORD)), options.get(TOKEN), options.get(CREDENTIALS)] {
            [None, None, None] => Login::None,
            [Some(_), None, None] => {
                Login::Password(options.required(USER)?.string()?, secret(options.required(PASSWORD)?)?)
            }
            [None, Some(token), None] => Login::Token(secret(token)?),
            [None, None, Some(credentials)] => Login::Credentials(secret(credentials)?),
            _ => return options.missing("a choice of one of `user`, `token` and `credentials`"),
        };
        Some(Self { servers: servers?, login, timeout: timeout? })
    }

    /// The connection is served by a task of the runtime that calls this.
    pub(crate) async fn connect(&self) -> Result<(Client, async_nats::jetstream::Context), DynError> {
        let options = match &self.login {
            Login::None => ConnectOptions::new(),
            Login::Password(user, password) => ConnectOptions::with_user_and_password(user.clone(), password.reveal()?),
            Login::Token(token) => ConnectOptions::with_token(token.reveal()?),
            Login::Credentials(text) => {
                ConnectOptions::with_credentials(&text.reveal()?).map_err(|_| "`credentials` has no JWT and seed")?
            }
        };
        let options = options.name("millrace").connection_timeout(CONNECT_TIMEOUT).request_timeout(Some(self.timeout));
        let client = within(CONNECT_TIMEOUT + self.timeout, options.connect(&self.servers[..])).await?;
        let mut jetstream = async_nats::jetstream::new(client.clone());
        jetstream.set_timeout(self.timeout);
        Ok((client, jetstream))
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "nats://{}:{}", self.servers[0].host(), self.servers[0].port())
    }
}

fn if_found(answer: Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>, DynError> {
    match answer {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        answer => Ok(Some(answer.map_err(StreamError::ReadBack)?)),
    }
}

pub(crate) async fn stored_message(stream: &Stream, sequence: u64) -> Result<Option<StreamMessage>, DynError> {
    if_found(stream.get_raw_message(sequence).await)
}

/// Reads stored messages in order, without a consumer, because a work queue would refuse a second one. It skips ahead
/// to messages on `subject`, but the result may include other subjects too.
pub(crate) fn stored_messages(
    stream: &Stream,
    subject: &str,
    sequences: RangeInclusive<u64>,
) -> impl futures_util::Stream<Item = Result<StreamMessage, DynError>> + Send + use<> {
    let last = *sequences.end();
    let start = (stream.clone(), subject.to_owned(), *sequences.start());
    let stretches = stream::try_unfold(start, move |(stream, subject, next)| async move {
        if next > last {
            return Ok::<_, DynError>(None);
        }
        let first = if_found(stream.get_first_raw_message_by_subject(&subject, next).await)?;
        let Some(first) = first.filter(|first| first.sequence <= last) else { return Ok(None) };
        let end = last.min(first.sequence + READ_AHEAD);
        let rest = try_join_all((first.sequence + 1..=end).map(|sequence| stored_message(&stream, sequence))).await?;
        let messages = Vec::from_iter([first].into_iter().chain(rest.into_iter().flatten()).map(Ok::<_, DynError>));
        Ok(Some((stream::iter(messages), (stream, subject, end + 1))))
    });
    stretches.try_flatten()
}
