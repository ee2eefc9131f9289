# The smallest app: it checks each record against a schema and writes it out again.
# It has no context, so it remembers files but not records.
name: minimal

sources:
  drop:
    files:
      directory: in
      pattern: '\.csv(\.gz)?$'
      settle: 0s # right only where files arrive by rename; the default waits for 5 quiet seconds
    format: csv
    schema:
      - id: int not null
      - number: text
      - amount: decimal(12,2)
      - at: timestamp

sinks:
  events: {}
