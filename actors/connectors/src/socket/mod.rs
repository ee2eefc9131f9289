//! TCP, UDP, standard input and standard output. None of them says what the other side has really read.

mod sink;
mod stdin_source;
mod tcp_source;
mod udp_source;

use millrace_config::{Fields, Kind, Opt};
use millrace_formats::MAX_RECORD_BYTES;

use crate::api::Connector;

pub(crate) const TCP: Connector =
    Connector { source: Some(tcp_source::SOURCE), sink: Some(sink::TCP), ..Connector::NONE };
pub(crate) const UDP: Connector =
    Connector { source: Some(udp_source::SOURCE), sink: Some(sink::UDP), ..Connector::NONE };
pub(crate) const STDIN: Connector = Connector { source: Some(stdin_source::SOURCE), ..Connector::NONE };
pub(crate) const STDOUT: Connector = Connector { sink: Some(sink::STDOUT), ..Connector::NONE };

const MAX_RECORD: Opt = Opt::new("max_record", Kind::Size, "The longest record that is accepted.").default("1MiB");

fn read_max_record(options: Fields) -> Option<usize> {
    options.value(MAX_RECORD, |size| size.size(1..=MAX_RECORD_BYTES))
}
