# Prices each call twice, by the supplier's deck and by your own, and gives the margin. Both decks are in US dollars.
name: wholesale
timezone: UTC # the zone in which the decks' dates start; your contract names it

lookups:
  # The supplier's deck, as it is sent. The header is found below the title rows.
  # A new `file` replaces all rows. If the supplier's next deck leaves out rates that late calls still need, load it
  # with `millrace lookup update buy FILE`, which keeps them. A code then ends only by the status `deleted`.
  buy:
    file: buy.xlsx
    format: { xlsx: { sheet: Rates, footer: End of rates } }
    schema:
      - destination: text
      - codes: { type: text, column: Dial codes }
      - buy_rate: { type: 'decimal(9,6)', column: Rate per minute, currency: '$' }
      - billing: text # `30/6` bills at least 30 seconds, and then in steps of 6
      - since: { type: date not null, column: Effective date, format: '%d-%b-%Y' } # the format of typed dates
      - status: text not null
    steps:
      - set: { status: lower(status) }
      - reject: # a word that the app does not know could mean that a code is closed
          when: status NOT IN ('new', 'no change', 'increase', 'decrease', 'deleted', 'blocked')
          reason: unknown_status
      - reject:
          when: status NOT IN ('deleted', 'blocked') AND (buy_rate IS NULL OR try(billed_seconds(1, billing)) IS NULL)
          reason: no_rate
      - reject: { when: buy_rate < 0, reason: negative_rate }
      - explode: { of: expand_prefixes(codes), as: prefix }
      - reject: { when: "starts_with(prefix, '0')", reason: not_international } # it would match no call
      - select: [prefix, since, destination, status, buy_rate, billing]
    key: [prefix, since]
    stores:
      by_number:
        prefix: prefix
        valid_from: since
        withdrawn: status = 'deleted' # from then on, a shorter code has these calls
        values: [destination, status, buy_rate, billing]
  sell:
    file: sell.xlsx
    format: xlsx
    schema:
      - customer: text
      - codes: text
      - sell_rate: { type: 'decimal(9,6) not null', column: Price }
      - since: { type: date not null, column: From }
    steps:
      - explode: { of: "expand_prefixes(codes, '')", as: prefix } # '' lets one cell list several countries
      - reject: { when: "starts_with(prefix, '0')", reason: not_international }
      - select: [customer, prefix, since, sell_rate]
    key: [customer, prefix, since]
    stores:
      by_number: { key: [customer], prefix: prefix, valid_from: since, values: [sell_rate] }

sources:
  switch:
    files: { directory: in, settle: 0s }
    schema:
      - id: int not null
      - customer: text not null
      - called: text not null # in international form, without + or 00
      - answered_at: timestamp not null
      - seconds: int not null

chain:
  steps:
    - reject: { when: seconds < 0, reason: negative_duration }
    - filter: seconds > 0
    - lookup: { store: buy.by_number, key: [called], at: answered_at, reject_as: no_buy_rate }
    - reject: { when: status = 'blocked', reason: blocked }
    - lookup: { store: sell.by_number, key: [customer, called], at: answered_at, reject_as: no_sell_rate }
    - set:
        bought_seconds: billed_seconds(seconds, billing)
    - set:
        cost: round(buy_rate * bought_seconds / 60, 6)
        revenue: round(sell_rate * seconds / 60, 6) # customers pay by the second
    - set: { margin: revenue - cost }

sinks:
  calls: { columns: [id, customer, called, answered_at, seconds, destination, bought_seconds, cost, revenue, margin] }
  losses: { where: margin < 0, columns: [id, customer, destination, margin] }
