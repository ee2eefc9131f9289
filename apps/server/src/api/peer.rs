//! Which user of this machine is at the other end of a TCP connection, as sock_diag(7) tells it.

use std::io;
use std::net::SocketAddr;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP, TCP_ESTABLISHED};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// Asks for whichever socket has the addresses.
const NO_COOKIE: [u8; 8] = [0xff; 8];
const MAX_ANSWER_BYTES: usize = 4096;

/// The owner of the socket that is connected from `peer` to `own`.
pub(super) fn user(peer: SocketAddr, own: SocketAddr) -> io::Result<u32> {
    let socket_id = SocketId {
        source_address: peer.ip(),
        source_port: peer.port(),
        destination_address: own.ip(),
        destination_port: own.port(),
        interface_id: 0,
        cookie: NO_COOKIE,
    };
    let mut question = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        family: if peer.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::ESTABLISHED,
        socket_id,
    }));
    question.header.flags = NLM_F_REQUEST;
    question.finalize();
    let mut bytes = vec![0; question.buffer_len()];
    question.serialize(&mut bytes);

    let protocol = Some(net::netlink::SOCK_DIAG);
    let kernel = net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    net::send(&kernel, &bytes, SendFlags::empty())?;
    let mut answer = [0; MAX_ANSWER_BYTES];
    let (length, _) = net::recv(&kernel, &mut answer, RecvFlags::empty())?;
    match NetlinkMessage::<SockDiagMessage>::deserialize(&answer[..length]).map_err(io::Error::other)?.payload {
        // The kernel names root as the owner of a socket that its process has closed.
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) if found.header.state == TCP_ESTABLISHED => {
            Ok(found.header.uid)
        }
        NetlinkPayload::Error(error) => Err(error.to_io()),
        _ => Err(io::ErrorKind::NotConnected.into()),
    }
}
