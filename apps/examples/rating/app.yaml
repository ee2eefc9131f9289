# Rates call records: checks them, finds the customer and the price, drops duplicates,
# and writes one table for each kind of traffic, plus daily totals.
name: rating

params: # override a parameter with, for example, `--set chains=4`
  chains: 2
  groups: 1

lookups:
  subscribers:
    file: subscribers.csv # loaded whenever its content has changed
    key: [imsi]
    schema:
      - imsi: text
      - customer_id: int not null
      - plan: text
    stores:
      by_imsi: { key: [imsi], values: [customer_id, plan] }
  tariff:
    file: tariff.csv
    key: [prefix]
    schema:
      - prefix: text
      - zone: text
      - per_minute: decimal(8,4) not null
    stores:
      by_number: { prefix: prefix, values: [zone, per_minute] } # the longest prefix wins

sources:
  switches:
    files:
      directory: in
      pattern: '\.csv(\.gz)?$'
      settle: 0s # safe only if files arrive by rename; by default, a file must stay unchanged for 5s
    format: csv
    schema:
      - switch_id: text not null
      - record_id: int not null
      - kind: text not null
      - imsi: text
      - called: text
      - started_at: timestamp not null
      - duration: int not null
      - bytes: int

chain:
  width: ${chains}
  steps:
    - reject: { when: duration < 0, reason: negative_duration }
    - reject:
        when: kind NOT IN ('VOICE', 'SMS', 'DATA')
        reason: unknown_kind
    - lookup: { store: subscribers.by_imsi, key: [imsi], reject_as: unknown_subscriber }
    - lookup: { store: tariff.by_number, key: [called] }
    - reject: { when: kind = 'VOICE' AND per_minute IS NULL, reason: no_tariff }
    - set:
        charge: >-
          CASE kind
            WHEN 'VOICE' THEN round(per_minute * duration / 60, 4)
            WHEN 'SMS' THEN 0.09
            ELSE round(bytes * 0.002 / 1000000, 4)
          END

context:
  groups:
    by: [imsi]
    count: ${groups}
  steps:
    - name: calls
      dedup:
        key: [imsi, switch_id, record_id, started_at]
        time: started_at
        keep: 15d
    - name: daily
      aggregate:
        by: [imsi, customer_id]
        window: { tumbling: 1d, time: started_at, lateness: 2h }
        values:
          events: count(*)
          seconds: sum(duration)
          charge: sum(charge)

sinks:
  voice:
    from: calls
    where: kind = 'VOICE'
    columns: [switch_id, record_id, customer_id, plan, called, zone, started_at, duration, charge]
  sms:
    from: calls
    where: kind = 'SMS'
    columns: [switch_id, record_id, customer_id, called, started_at, charge]
  data:
    from: calls
    where: kind = 'DATA'
    columns: [switch_id, record_id, customer_id, started_at, bytes, charge]
  usage:
    from: daily
    columns: [window_start, customer_id, events, seconds, charge, late]
