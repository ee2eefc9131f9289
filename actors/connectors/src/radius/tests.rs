use std::path::Path;

use millrace_formats::{DecodingConfig, Field, Schema, Type};
use serde_json::{Value, json};

use super::dictionary::Dictionary;
use super::packet::{Request, attributes};
use super::record::Recorder;

const VENDORS: &str = "\
VENDOR Wide 9000 format=2,2
VENDOR Plain 9001
BEGIN-VENDOR Wide
ATTRIBUTE Wide-Plan 0x0101 integer # a comment
END-VENDOR Wide
VALUE Wide-Plan Gold 2
BEGIN-VENDOR Plain
ATTRIBUTE Plain-Group 1 tlv
ATTRIBUTE Plain-Net 1.2 ipv6prefix
ATTRIBUTE Plain-Key 3 string encrypt=2
ATTRIBUTE Plain-Tunnel 4 integer has_tag
END-VENDOR Plain
ATTRIBUTE Renamed 44 octets
";

fn dictionary(text: &str) -> Result<Dictionary, String> {
    let mut dictionary = Dictionary::standard();
    dictionary.add_file(Path::new("own"), &|_| Ok(text.to_owned())).map(|()| dictionary)
}

fn recorder(fields: Vec<Field>) -> Recorder {
    Recorder::new(dictionary(VENDORS).unwrap(), &DecodingConfig::of_csv(Schema { fields }))
}

fn record(recorder: &Recorder, bytes: &str) -> Value {
    let bytes = hex::decode(bytes.replace(' ', "")).unwrap();
    let line = recorder.line(
        &attributes(&bytes, 1, 1).unwrap(),
        [10, 0, 0, 1].into(),
        "2026-03-01T10:00:10Z".parse().unwrap(),
    );
    serde_json::from_slice(&line).unwrap()
}

#[test]
fn attributes_get_their_names_and_types() {
    let wide = "1a0e 00002328 0101 0008 00000002";
    let plain = "1a1a 00002329 010a 0208 0020 20010db8 0304 6162 0406 01000007";
    let own = "2c03 41 2906 0000000a 2a06 00000005 3406 00000002 0204 7878 c803 ff";
    let expected = json!({
        "client": "10.0.0.1", "received_at": "2026-03-01T10:00:10.000000Z", "event_time": "2026-03-01T10:00:00Z",
        "input_bytes": 8_589_934_597_u64, "output_bytes": null, "acct_session_id": "A", "acct_delay_time": 10,
        "acct_input_octets": 5, "acct_input_gigawords": 2, "attribute_200": "ff", "wide_plan": "Gold",
        "plain_net": "2001:db8::/32", "plain_tunnel": 7,
    });
    assert_eq!(record(&recorder(vec![]), &[wide, plain, own].concat()), expected);
    assert_eq!(record(&recorder(vec![Field::new("wide_plan", Type::Int)]), wide)["wide_plan"], 2);
}

#[test]
fn a_wrong_dictionary_is_refused_with_its_line() {
    assert_eq!(dictionary("\nBEGIN-VENDOR Nobody").err().unwrap(), "own, line 2: no VENDOR line has `Nobody`");
    assert!(dictionary("$INCLUDE own").err().unwrap().contains("past the limit of 16 levels"));
}

#[test]
fn any_bytes_give_a_record_or_nothing() {
    let recorder = recorder(vec![]);
    let mut random = fastrand::Rng::with_seed(3);
    let mut records = 0;
    for _ in 0..20_000 {
        let vendor = [0, 0, 0x23, random.u8(0x27..0x2a)];
        let value = Vec::from_iter(vendor.into_iter().chain((0..random.usize(..12)).map(|_| random.u8(..9))));
        let kind = if random.bool() { 26 } else { random.u8(..) };
        let length = value.len() as u8 + 2;
        let packet = [&[4, 0, 0, 20 + length][..], &[0; 16], &[kind, length - random.u8(..2)], &value].concat();
        let request = Request::parse(&packet).unwrap();
        assert!(!request.is_signed_with(b"secret") && request.response(b"secret").len() >= 20);
        if let Some(attributes) = request.attributes() {
            let line = recorder.line(&attributes, [10, 0, 0, 1].into(), jiff::Timestamp::UNIX_EPOCH);
            records += usize::from(serde_json::from_slice::<Value>(&line).unwrap().is_object());
        }
    }
    assert!(records > 9000, "{records}");
}
