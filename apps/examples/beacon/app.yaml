# Shows parallel chains. The source generates 500,000 records and gives them to the chains in turn.
# Each record gets the number of the chain that processed it.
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

# The actors with little work share one thread. Two chains never share a thread.
placement:
  colocate:
    - { name: light, members: [beacon.ingestion.*, beacon.sink.shares, beacon.sink.rejected] }
  exlocate:
    - { name: chains, members: [beacon.chain.*] }
