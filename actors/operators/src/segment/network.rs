//! IP addresses and networks, from text to bytes that sort as the addresses do.

use std::net::IpAddr;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryViewArray};
use arrow_buffer::BooleanBuffer;
use millrace_formats::value::excerpt;

use crate::expr::RowErrors;

/// What is wrong with a text. Each message follows that text.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum AddressError {
    #[error("is not an IP address")]
    NotAnAddress,
    #[error("is not a network, such as 192.0.2.0/24")]
    NotANetwork,
    #[error("has bits set past its length, so it is not the start of a network")]
    HostBitsSet,
}

/// IPv4 and IPv6 addresses never match each other. An IPv4-mapped IPv6 address counts as IPv4.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Address {
    bits: u32,
    number: u128,
}

impl Address {
    fn parse(text: &str) -> Result<Self, AddressError> {
        match text.trim_ascii().parse::<IpAddr>().map_err(|_| AddressError::NotAnAddress)?.to_canonical() {
            IpAddr::V4(address) => Ok(Self { bits: u32::BITS, number: address.to_bits().into() }),
            IpAddr::V6(address) => Ok(Self { bits: u128::BITS, number: address.to_bits() }),
        }
    }

    fn bytes(self) -> Vec<u8> {
        [&[self.bits as u8], &self.number.to_be_bytes()[(u128::BITS - self.bits) as usize / 8..]].concat()
    }
}

/// The first and the last address of a network. An address without a prefix length is a network of one.
fn parse_network(text: &str) -> Result<[Address; 2], AddressError> {
    let Some((address, length)) = text.split_once('/') else {
        return Address::parse(text).map(|only| [only; 2]).map_err(|_| AddressError::NotANetwork);
    };
    let first = Address::parse(address).map_err(|_| AddressError::NotANetwork)?;
    let spelled_bits = if address.contains(':') { 128u32 } else { 32 };
    let free_bits = length.trim_ascii().parse().ok().and_then(|length| spelled_bits.checked_sub(length));
    let free_bits = free_bits.filter(|free| *free <= first.bits).ok_or(AddressError::NotANetwork)?;
    let host = u128::MAX.checked_shr(u128::BITS - free_bits).unwrap_or(0);
    match first.number & host {
        0 => Ok([first, Address { number: first.number | host, ..first }]),
        _ => Err(AddressError::HostBitsSet),
    }
}

fn parse_each<T>(
    texts: &ArrayRef,
    active: &BooleanBuffer,
    errors: &mut RowErrors,
    parse: impl Fn(&str) -> Result<T, AddressError>,
) -> Vec<Option<T>> {
    let texts = texts.as_string_view();
    let read = |row: usize| {
        let text = (active.value(row) && texts.is_valid(row)).then(|| texts.value(row))?;
        parse(text).map_err(|why| errors.entry(row).or_insert_with(|| format!("`{}` {why}", excerpt(text)))).ok()
    };
    (0..texts.len()).map(read).collect()
}

fn column(addresses: impl Iterator<Item = Option<Address>>) -> ArrayRef {
    Arc::new(BinaryViewArray::from_iter(addresses.map(|address| address.map(Address::bytes))))
}

pub(super) fn addresses(texts: &ArrayRef, active: &BooleanBuffer, errors: &mut RowErrors) -> ArrayRef {
    column(parse_each(texts, active, errors, Address::parse).into_iter())
}

/// Columns of the first and of the last address.
pub(super) fn networks(texts: &ArrayRef, errors: &mut RowErrors) -> [ArrayRef; 2] {
    let networks = parse_each(texts, &BooleanBuffer::new_set(texts.len()), errors, parse_network);
    [0, 1].map(|end| column(networks.iter().map(|ends| Some((*ends)?[end]))))
}

pub(super) fn address_ranges(texts: [ArrayRef; 2], errors: &mut RowErrors) -> [ArrayRef; 2] {
    let all = BooleanBuffer::new_set(texts[0].len());
    let ends = texts.map(|texts| parse_each(&texts, &all, errors, Address::parse));
    for (row, (first, last)) in ends[0].iter().zip(&ends[1]).enumerate() {
        if first.map(|first| first.bits) != last.map(|last| last.bits) {
            errors.entry(row).or_insert_with(|| "a range needs two addresses, both IPv4 or both IPv6".to_owned());
        }
    }
    ends.map(|ends| column(ends.into_iter()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_is_its_first_and_last_address() {
        for (network, first, last) in [
            ("192.0.2.0/24", "192.0.2.0", "192.0.2.255"),
            ("0.0.0.0/0", "0.0.0.0", "255.255.255.255"),
            (" 192.0.2.7 ", "192.0.2.7", "::ffff:192.0.2.7"),
            ("192.0.2.7/32", "192.0.2.7", "192.0.2.7"),
            ("::ffff:192.0.2.0/120", "192.0.2.0", "192.0.2.255"),
            ("2001:DB8::/113", "2001:db8::", "2001:db8::7fff"),
            ("::/0", "::", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"),
        ] {
            assert_eq!(parse_network(network), Ok([first, last].map(|end| Address::parse(end).unwrap())), "{network}");
        }
        for wrong in ["192.0.2.1/24", "192.0.2.0/33", "192.0.2/24", "192.0.2.0/", "::/129", "::ffff:0.0.0.0/95", "/"] {
            assert!(parse_network(wrong).is_err(), "{wrong}");
        }
    }
}
