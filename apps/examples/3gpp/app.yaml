# Data sessions from a packet gateway: records of 3GPP TS 32.298, in files of TS 32.297.
#   millrace inspect FILE --framing ts32297 --grammar gateway.asn --type GPRSRecord
name: 3gpp

sources:
  gateways:
    files:
      directory: in
      pattern: '^(?<node>.+)_-_\d+\.'
      settle: 1s
    # The framing's own count and length are always checked.
    format:
      ber: { grammar: gateway.asn, type: GPRSRecord, framing: ts32297 }
    header:
      schema:
        - number: { type: int, offset: 22, length: 4, as: uint }
    sequence:
      sender: file.node
      number: header.number
      wraps: { after: 4294967295, to: 0 }
    max_rejects: 20%
    schema:
      - imsi: { type: text not null, path: servedIMSI, as: tbcd }
      - msisdn: { type: text, path: servedMSISDN, as: address }
      - gateway: { type: text not null, path: p-GWAddress.*, as: ip }
      - charging_id: int not null # a field's name is its path, unless it has another
      - part: { type: int, path: recordSequenceNumber }
      - apn: { type: text, path: accessPointNameNI }
      - network: { type: text, path: servingNodePLMNIdentifier, as: plmn }
      - opened_at: { type: timestamp not null, path: recordOpeningTime, as: time_3gpp }
      - duration: int not null
      - cause: { type: text, path: causeForRecClosing }
      - bytes_up: { type: int, path: listOfServiceData.datavolumeFBCUplink, repeated: sum }
      - bytes_down: { type: int, path: listOfServiceData.datavolumeFBCDownlink, repeated: sum }

context:
  steps:
    - name: sessions
      dedup: { key: [gateway, charging_id, part, opened_at], time: opened_at, keep: 7d }
    - name: daily
      aggregate:
        by: [imsi]
        window: { tumbling: 1d, time: opened_at, lateness: 6h }
        values:
          bytes_up: sum(bytes_up)
          bytes_down: sum(bytes_down)

sinks:
  sessions:
    from: sessions
  daily:
    from: daily
    format: parquet
