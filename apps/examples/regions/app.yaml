# Each region numbers its own calls, so duplicates are searched for only within a region.
# The region in a file's name selects the group. Each group has its own chains and its own state.
name: regions
timezone: Europe/London

sources:
  exchanges:
    files:
      directory: in
      pattern: '^calls_.*\.csv$'
      settle: 0s # safe only if files arrive by rename; by default, a file must stay unchanged for 5s
    format: { csv: { header: false, delimiter: '|' } }
    schema:
      - exchange: text not null
      - call_id: int not null
      - start: text not null
      - seconds: int not null

chain:
  steps:
    - filter: seconds > 0
    - set:
        started_at: to_timestamp(start, '%Y%m%d%H%M%S')

context:
  groups:
    by_file_name: '^calls_([a-z]+)_'
    chains: { north: 2, default: 1 }
  steps:
    - name: calls
      dedup: { key: [call_id, started_at], time: started_at, keep: 7d }
    - name: hourly
      aggregate:
        by: [exchange]
        window: { tumbling: 1h, time: started_at, lateness: 2h }
        values:
          calls: count(*)
          longest: max(seconds)

sinks:
  calls:
    from: calls
    columns: [exchange, call_id, started_at, seconds]
  hourly:
    from: hourly
