//! The packets of RADIUS accounting, by RFC 2866.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use md5::{Digest, Md5};
use xxhash_rust::xxh3::Xxh3Default;

pub(super) const MAX_BYTES: usize = 4096;
const HEADER_BYTES: usize = 20;
const ACCOUNTING_REQUEST: u8 = 4;
const ACCOUNTING_RESPONSE: u8 = 5;
const PROXY_STATE: u8 = 33;
/// Proxy-State, Acct-Delay-Time and Message-Authenticator change when a record is sent again.
const OF_ONE_ATTEMPT: [u8; 3] = [PROXY_STATE, 41, 80];
/// NAS-IP-Address, NAS-Identifier and NAS-IPv6-Address.
const NAMES_OF_SENDER: [u8; 3] = [4, 32, 95];

/// An Accounting-Request, without padding.
#[derive(Clone, Copy)]
pub(super) struct Request<'a>(pub(super) &'a [u8]);

/// Splits attributes that have a type and a length of so many bytes. `None` if they do not fill the bytes exactly.
pub(super) fn attributes(mut bytes: &[u8], type_bytes: usize, length_bytes: usize) -> Option<Vec<(u32, &[u8])>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let head = type_bytes + length_bytes;
        let (kind, length) = bytes.get(..head)?.split_at(type_bytes);
        let length = if length.is_empty() { bytes.len() } else { number(length) as usize };
        all.push((number(kind) as u32, bytes.get(head..length)?));
        bytes = &bytes[length..];
    }
    Some(all)
}

pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn authenticator(head: &[u8], seed: &[u8], attributes: &[u8], secret: &[u8]) -> [u8; 16] {
    [head, seed, attributes, secret].into_iter().fold(Md5::new(), Digest::chain_update).finalize().into()
}

impl<'a> Request<'a> {
    pub(super) fn parse(datagram: &'a [u8]) -> Option<Self> {
        let packet = datagram.get(..number(datagram.get(2..4)?) as usize)?;
        ((HEADER_BYTES..=MAX_BYTES).contains(&packet.len()) && packet[0] == ACCOUNTING_REQUEST).then_some(Self(packet))
    }

    pub(super) fn is_signed_with(self, secret: &[u8]) -> bool {
        let expected = authenticator(&self.0[..4], &[0; 16], &self.0[HEADER_BYTES..], secret);
        verify_slices_are_equal(&expected, &self.0[4..HEADER_BYTES]).is_ok()
    }

    pub(super) fn attributes(self) -> Option<Vec<(u32, &'a [u8])>> {
        attributes(&self.0[HEADER_BYTES..], 1, 1)
    }

    /// It is the same for each attempt to send a record, also through another proxy.
    pub(super) fn fingerprint(self, client: &[u8]) -> u128 {
        let mut hash = Xxh3Default::new();
        let attributes = self.attributes().unwrap_or_else(|| vec![(0, &self.0[HEADER_BYTES..])]);
        if !attributes.iter().any(|(kind, _)| NAMES_OF_SENDER.contains(&(*kind as u8))) {
            hash.update(client);
        }
        for (kind, value) in attributes.iter().filter(|(kind, _)| !OF_ONE_ATTEMPT.contains(&(*kind as u8))) {
            [&[*kind as u8, value.len() as u8], *value].into_iter().for_each(|part| hash.update(part));
        }
        hash.digest128()
    }

    pub(super) fn response(self, secret: &[u8]) -> Vec<u8> {
        let states = self.attributes().into_iter().flatten().filter(|(kind, _)| *kind == u32::from(PROXY_STATE));
        let states =
            Vec::from_iter(states.flat_map(|(_, state)| [&[PROXY_STATE, state.len() as u8 + 2], state].concat()));
        let [high, low] = ((HEADER_BYTES + states.len()) as u16).to_be_bytes();
        let head = [ACCOUNTING_RESPONSE, self.0[1], high, low];
        [&head[..], &authenticator(&head, &self.0[4..HEADER_BYTES], &states, secret), &states].concat()
    }
}
