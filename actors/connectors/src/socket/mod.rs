//! TCP, UDP, standard input and standard output. None of them has acknowledgements.

mod incoming;
mod outgoing;
mod sending;
mod stdin_source;
mod stdout_sink;
mod tcp_address;
mod tcp_sink;
mod tcp_source;
mod udp_sink;
mod udp_source;

use std::io;
use std::net::SocketAddr;

use millrace_config::{Fields, Kind, Opt};
use millrace_formats::MAX_RECORD_BYTES;

use crate::api::Connector;

pub(crate) const TCP: Connector =
    Connector { source: Some(tcp_source::SOURCE), sink: Some(tcp_sink::SINK), ..Connector::NONE };
pub(crate) const UDP: Connector =
    Connector { source: Some(udp_source::SOURCE), sink: Some(udp_sink::SINK), ..Connector::NONE };
pub(crate) const STDIN: Connector = Connector { source: Some(stdin_source::SOURCE), ..Connector::NONE };
pub(crate) const STDOUT: Connector = Connector { sink: Some(stdout_sink::SINK), ..Connector::NONE };

const MAX_RECORD: Opt = Opt::new("max_record", Kind::Size, "The longest record that is accepted.").default("1MiB");

fn read_max_record(options: Fields) -> Option<usize> {
    options.value(MAX_RECORD, |size| size.size(1..=MAX_RECORD_BYTES))
}

/// Adds the address to an error of `bind`.
fn bind_error(address: SocketAddr, error: &io::Error) -> io::Error {
    io::Error::other(format!("{address}: {error}"))
}
