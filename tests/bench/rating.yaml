# The reference job: validate, enrich, rate, de-duplicate, aggregate, and split into tables.
name: rating

lookups:
  crm:
    format: csv
    key: [imsi] # a row's identity, for updates and deletes
    schema:
      - imsi: text
      - msisdn: text
      - customer_id: int
      - plan: text
      - region: text
    stores:
      by_imsi: { key: [imsi], values: [customer_id, plan] }
      by_msisdn: { key: [msisdn], values: [customer_id, region] }
  tariff:
    format: csv
    key: [prefix]
    schema:
      - prefix: text
      - zone: text
      - rate: decimal(10,6)
    stores:
      by_prefix: { prefix: prefix, values: [zone, rate] }

sources:
  switches:
    files:
      directory: in
      pattern: '\.csv(\.gz)?$'
      settle: 0s # files arrive by rename, so each is complete when it appears
    format: csv
    schema:
      - switch_id: text
      - record_id: int
      - kind: text
      - imsi: text
      - calling: text
      - called: text
      - started_at: timestamp not null
      - duration: int not null
      - bytes_up: int
      - bytes_down: int
      - cell_id: text
      - cause: int

chain:
  steps:
    - reject: { when: duration < 0, reason: negative_duration }
    - lookup: { store: crm.by_imsi, key: [imsi], reject_as: unknown_subscriber }
    - lookup: { store: tariff.by_prefix, key: [called] }
    - reject: { when: kind <> 'DATA' AND rate IS NULL, reason: no_tariff }
    - set:
        charge: CASE WHEN kind = 'VOICE' THEN rate * duration ELSE 0 END
        volume: bytes_up + bytes_down
        dropped: CASE WHEN kind = 'VOICE' AND cause = 41 THEN 1 ELSE 0 END

context:
  groups: { by: [imsi] }
  steps:
    - name: calls
      dedup:
        key: [imsi, switch_id, record_id, started_at]
        time: started_at
        keep: 15d
    - name: usage
      aggregate:
        by: [imsi]
        window: { tumbling: 1d, time: started_at, lateness: 6h }
        values:
          events: count(*)
          dropped: sum(dropped)
          seconds: sum(duration)
          volume: sum(volume)
          charge: sum(charge)

sinks:
  voice:
    from: calls
    where: kind = 'VOICE'
    columns: [switch_id, record_id, customer_id, plan, calling, called, zone, started_at, duration, charge]
  sms:
    from: calls
    where: kind = 'SMS'
    columns: [switch_id, record_id, customer_id, calling, called, zone, started_at]
  data:
    from: calls
    where: kind = 'DATA'
    columns: [switch_id, record_id, customer_id, cell_id, started_at, volume]
  usage:
    from: usage
    columns: [window_start, imsi, events, dropped, seconds, volume, charge]
