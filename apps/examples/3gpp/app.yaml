# Reads the data sessions of a packet gateway. The records follow 3GPP TS 32.298, and the files TS 32.297.
# To look at a file:
#   millrace inspect FILE --framing ts32297 --grammar gateway.asn --type GPRSRecord
name: 3gpp

sources:
  gateways:
    files:
      directory: in
      pattern: '^(?<node>.+)_-_\d+\.'
      settle: 1s
    # Millrace always checks the record count and the file length that the file header states.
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
      - imsi: { type: text, path: servedIMSI, as: tbcd } # an emergency session may have no IMSI
      - msisdn: { type: text, path: servedMSISDN, as: address }
      # The address is IPv4 or IPv6, in binary or as text. The names of these four forms differ between 3GPP
      # releases, so the paths use tags.
      - gateway: { type: text, path: 79.4.0 | 79.4.1 | 79.4.4.U4, as: ip }
      - gateway_text: { type: text, path: 79.4.2 | 79.4.3, as: text }
      - charging_id: int not null # without `path`, the field's name is the path
      - part: { type: int, path: recordSequenceNumber }
      - apn: { type: text, path: accessPointNameNI }
      - network: { type: text, path: servingNodePLMNIdentifier, as: plmn }
      - opened_at: { type: timestamp not null, path: recordOpeningTime, as: time_3gpp }
      - duration: int not null
      - cause: { type: text, path: causeForRecClosing }
      - bytes_up: { type: int, path: listOfServiceData.datavolumeFBCUplink, repeated: sum }
      - bytes_down: { type: int, path: listOfServiceData.datavolumeFBCDownlink, repeated: sum }
      # The bearer's volumes cover the same traffic as the volumes by service. So they are used only if the record
      # has no volumes by service.
      - bearer_up: { type: int, path: listOfTrafficVolumes.dataVolumeGPRSUplink, repeated: sum }
      - bearer_down: { type: int, path: listOfTrafficVolumes.dataVolumeGPRSDownlink, repeated: sum }

chain:
  steps:
    - set:
        gateway: coalesce(gateway, gateway_text)
        bytes_up: coalesce(bytes_up, bearer_up)
        bytes_down: coalesce(bytes_down, bearer_down)
    # A serving gateway writes its own record of the same session, which must not be counted a second time.
    # That record has no packet gateway address.
    - reject: { when: gateway IS NULL, reason: not_of_a_packet_gateway }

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
    columns: [imsi, msisdn, gateway, charging_id, part, apn, network, opened_at, duration, cause, bytes_up, bytes_down]
  daily:
    from: daily
    format: parquet
