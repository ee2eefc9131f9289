//! Turns a request into a line of JSON, which the source's schema then reads.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use jiff::Timestamp;
use millrace_formats::{DecodingConfig, Type};
use serde_json::{Value, json};

use super::dictionary::{Attribute, Dictionary, Layout, ValueType};
use super::packet::{attributes, number};

const VENDOR_SPECIFIC: u32 = 26;
const MAX_TAG: u8 = 0x1f;
const MAX_GROUP_DEPTH: usize = 8;
const DELAY_TIME: u32 = 41;
const EVENT_TIMESTAMP: u32 = 55;
/// Each total with the attributes for its octets and its gigawords.
const TOTALS: [(&str, u32, u32); 2] = [("input_bytes", 42, 52), ("output_bytes", 43, 53)];

/// The fields that are no attributes.
pub(super) const DERIVED: [&str; 5] = ["client", "received_at", "event_time", "input_bytes", "output_bytes"];

pub(super) struct Recorder {
    dictionary: Dictionary,
    /// The type of the field that reads each attribute.
    types: HashMap<String, Type>,
}

type Members = BTreeMap<String, Vec<Value>>;

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn prefix(bytes: &[u8], address_bytes: usize) -> Option<Value> {
    let [_, length, start @ ..] = bytes else { return None };
    let mut padded = vec![0; address_bytes];
    padded.get_mut(..start.len())?.copy_from_slice(start);
    Some(format!("{}/{length}", address(&padded)?).into())
}

fn time(seconds: i64) -> Option<Value> {
    Some(Timestamp::from_second(seconds).ok()?.to_string().into())
}

impl Recorder {
    pub(super) fn new(dictionary: Dictionary, decoding: &DecodingConfig) -> Self {
        let fields = decoding.types().flat_map(|schema| &schema.fields);
        Self { dictionary, types: fields.map(|field| (field.path().to_lowercase(), field.ty)).collect() }
    }

    /// `None` if the bytes are not of the attribute's type.
    fn value(&self, attribute: &Attribute, bytes: &[u8]) -> Option<Value> {
        let wanted = self.types.get(&attribute.name).map(|ty| ty.innermost());
        let is_tagged = attribute.has_tag && bytes.first().is_some_and(|tag| *tag <= MAX_TAG);
        let bytes = if is_tagged { &bytes[1..] } else { bytes };
        match attribute.ty {
            _ if wanted == Some(Type::Bytes) => Some(hex::encode(bytes).into()),
            ValueType::Text => Some(str::from_utf8(bytes).ok()?.trim_end_matches('\0').into()),
            ValueType::Unsigned if (1..=8).contains(&bytes.len()) => {
                let name = self.dictionary.value_name(&attribute.name, number(bytes));
                Some(
                    name.filter(|_| wanted.is_none_or(|ty| ty == Type::Text)).map_or(number(bytes).into(), Value::from),
                )
            }
            ValueType::Signed => Some(i32::from_be_bytes(bytes.try_into().ok()?).into()),
            ValueType::Date if bytes.len() == 4 => time(number(bytes) as i64),
            ValueType::Address => Some(address(bytes)?.to_string().into()),
            ValueType::Ipv4Prefix => prefix(bytes, 4),
            ValueType::Ipv6Prefix => prefix(bytes, 16),
            ValueType::Octets => Some(hex::encode(bytes).into()),
            _ => None,
        }
    }

    /// `key` is the vendor's number, or 0, and then the attribute's number at each level.
    fn add(&self, key: &[u32], bytes: &[u8], members: &mut Members) {
        let known = self.dictionary.attribute(key);
        let inner = match known.map(|attribute| attribute.ty).filter(|_| key.len() <= MAX_GROUP_DEPTH) {
            Some(ValueType::Group) => attributes(bytes, 1, 1),
            Some(ValueType::Extended) => attributes(bytes, 1, 0),
            _ => None,
        };
        let (name, value) = match (known, inner) {
            (Some(attribute), _) if attribute.is_secret => return,
            (_, Some(inner)) => {
                return inner.into_iter().for_each(|(at, bytes)| self.add(&[key, &[at]].concat(), bytes, members));
            }
            // A leading 0x keeps it from passing for a number or a text.
            (Some(attribute), _) => (
                attribute.name.clone(),
                self.value(attribute, bytes).unwrap_or_else(|| format!("0x{}", hex::encode(bytes)).into()),
            ),
            (None, _) => {
                let numbers = Vec::from_iter(key.iter().skip(usize::from(key[0] == 0)).map(u32::to_string)).join("_");
                (format!("{}_{numbers}", if key[0] == 0 { "attribute" } else { "vendor" }), hex::encode(bytes).into())
            }
        };
        members.entry(name).or_default().push(value);
    }

    /// Returns `None`, and adds nothing, if the bytes do not have the vendor's layout.
    fn add_of_vendor(&self, bytes: &[u8], members: &mut Members) -> Option<()> {
        let (vendor, rest) = bytes.split_first_chunk()?;
        let vendor = Some(u32::from_be_bytes(*vendor)).filter(|vendor| *vendor != 0)?;
        let Layout { type_bytes, length_bytes, has_flag } = self.dictionary.layout(vendor);
        for (at, bytes) in attributes(rest, type_bytes, length_bytes)? {
            self.add(&[vendor, at], bytes.get(usize::from(has_flag)..).unwrap_or_default(), members);
        }
        Some(())
    }

    pub(super) fn line(&self, attributes: &[(u32, &[u8])], client: IpAddr, received: Timestamp) -> Vec<u8> {
        let mut members = Members::new();
        for (at, bytes) in attributes {
            if *at != VENDOR_SPECIFIC || self.add_of_vendor(bytes, &mut members).is_none() {
                self.add(&[0, *at], bytes, &mut members);
            }
        }
        let integer =
            |wanted| attributes.iter().find(|(at, bytes)| *at == wanted && bytes.len() == 4).map(|(_, it)| number(it));
        let happened = integer(EVENT_TIMESTAMP)
            .map_or(received.as_second() - integer(DELAY_TIME).unwrap_or(0) as i64, |it| it as i64);
        let mut record = json!({ "client": client.to_string(), "received_at": format!("{received:.6}"), "event_time": time(happened) });
        for (name, octets, gigawords) in TOTALS {
            record[name] = integer(octets).map(|octets| octets + (integer(gigawords).unwrap_or(0) << 32)).into();
        }
        for (name, mut values) in members {
            let is_list = matches!(self.types.get(&name), Some(Type::List(_)));
            if !is_list {
                values.dedup();
            }
            record[&name] = if is_list || values.len() > 1 { values.into() } else { values.remove(0) };
        }
        format!("{record}\n").into_bytes()
    }
}
