# Rates calls by plan, destination and date, and uses the standard price if the plan has no price.
name: tariffs
timezone: Europe/London # a price that starts on a date starts at midnight in this time zone

lookups:
  blocks: # each block of subscriber numbers has one plan
    file: blocks.csv
    key: [first]
    schema: [first: int, last: int, plan: text]
    stores:
      by_number: { range: [first, last], values: [plan] }
  prices:
    file: prices.csv
    key: [plan, prefix, since] # with the date in the key, next month's row does not replace this month's row
    max_shrink_percent: 50
    schema:
      - plan: text
      - prefix: text
      - since: date
      - per_minute: decimal(8,4) not null
    stores:
      by_plan: { key: [plan], prefix: prefix, valid_from: since, values: [per_minute] }

sources:
  switches:
    files: { directory: in, settle: 0s }
    schema: [calling: text, called: text, started_at: timestamp, minutes: int]

chain:
  steps:
    - lookup:
        store: blocks.by_number
        key: [CAST(calling AS int)]
        defaults: { plan: "'standard'" }
    - lookup: { store: prices.by_plan, key: [plan, called], at: started_at, found: in_plan }
    - lookup:
        when: NOT in_plan
        store: prices.by_plan
        key: ["'standard'", called]
        at: started_at
        reject_as: no_price
    - set: { charge: per_minute * minutes }

sinks:
  calls: { columns: [calling, called, started_at, plan, in_plan, charge] }
