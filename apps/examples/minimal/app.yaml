# The smallest app: it checks each record against a schema and writes it out again.
# It has no `context` section, so it finds duplicate files but not duplicate records.
name: minimal

sources:
  drop:
    files:
      directory: in
      pattern: '\.csv(\.gz)?$'
      settle: 0s # safe only if files arrive by rename; by default, a file must stay unchanged for 5s
    format: csv
    schema:
      - id: int not null
      - number: text
      - amount: decimal(12,2)
      - at: timestamp

sinks:
  events: {}
