# A parallel region: 500,000 made-up records, dealt out one by one and stamped with the chain that each went through.
# Choose the number of chains at start: millrace run app.yaml --once --flush --set width=8
name: beacon
params: { width: 4, records: 500000 }

sources:
  ticks:
    beacon: { count: "${records}", one_by_one: true }

chain:
  width: ${width}
  steps:
    - name: stamped
      set: { channel: channel() }

context:
  steps:
    - name: shares
      aggregate:
        by: [channel]
        window: { tumbling: 1000000 records }
        values: { records: count(*), lowest: min(number), highest: max(number) }

sinks:
  stamped: { from: stamped, columns: [number, channel] }
  shares: { from: shares, columns: [channel, records, lowest, highest] }

# The actors that have little to do share a thread, and no two chains ever do.
placement:
  colocate:
    - { name: light, members: [beacon.ingestion.*, beacon.sink.shares, beacon.sink.rejected] }
  exlocate:
    - { name: chains, members: [beacon.chain.*] }
