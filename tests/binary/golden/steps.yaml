# Every kind of stateful step, window and grouping that can share one app.
name: app
timezone: Europe/Berlin
sources:
  drop:
    files: { directory: in, settle: 0s }
    schema: [who: text, at: timestamp, n: int, price: 'decimal(6,2)', f: float]
chain:
  steps:
    - { name: calls, punctuate: { when: n = 2 } }
    - { name: charges, select: [who, at, paid: price] }
context:
  - steps:
      - { name: exact, from: calls, dedup: { key: [who, at], time: at, keep: 9d } }
      - name: bloom
        from: calls
        dedup: { key: [who, at], time: at, keep: 9d, mode: bloom, expected_keys: 1000, false_positive_rate: 1e-6 }
      - name: running
        from: calls
        running:
          key: [who, CAST(at AS date)]
          time: at
          keep: 9d
          values: [total: { start: 0, update: before.total + n }, latest: { type: text, update: who }]
      - name: functions
        from: calls
        aggregate:
          by: [who]
          window: { tumbling: 1d, time: at, lateness: 1h }
          values:
            a: count(*)
            b: count(n)
            c: count(DISTINCT n)
            d: sum(price)
            e: avg(n)
            f: min(f)
            g: max(who)
            h: first(at)
            i: last(n)
            j: sum(f) FILTER (WHERE who <> 'x')
      - name: total
        from: calls
        aggregate: { window: { tumbling: 1w, time: at }, values: { n: sum(n) }, emit: total, keep: 9d }
      - { name: months, from: calls, aggregate: { window: { tumbling: 1mo, time: at }, values: { n: sum(n) } } }
      - { name: millis, from: calls, aggregate: { window: { tumbling: 1500ms, time: at }, values: { n: sum(n) } } }
      - { name: sliding, from: calls, aggregate: { window: { sliding: 2h, every: 30m, time: at }, values: { n: sum(n) } } }
      - { name: session, from: calls, aggregate: { by: [who], window: { session: 90s, time: at }, values: { n: sum(n) } } }
      - { name: arrival, from: calls, aggregate: { window: { tumbling: 1h, time: arrival() }, values: { n: sum(n) } } }
      - { name: records, from: calls, aggregate: { window: { sliding: 6 records, every: 3 records }, values: { n: sum(n) } } }
      - { name: changes, from: calls, aggregate: { window: { tumbling: 1 change, of: who }, values: { n: sum(n) } } }
      - { name: deltas, from: calls, aggregate: { window: { tumbling: 2 changes, of: n, delta: 5 }, values: { n: sum(n) } } }
      - { name: files, from: calls, aggregate: { window: { tumbling: 3 files }, values: { n: sum(n) } } }
      - { name: marks, from: calls, aggregate: { window: { tumbling: 9 punctuations }, values: { n: sum(n) } } }
      - { name: sorted, from: calls, sort: { by: [who], window: { tumbling: 1d, time: at }, order: [n DESC, at] } }
      - { name: inner, join: { left: calls, right: charges, on: [who], window: { tumbling: 1d, time: at } } }
      - { name: full, join: { left: calls, right: charges, on: [who], type: full, window: { session: 1h, time: at } } }
      - name: stitched
        from: calls
        stitch: { key: [who], time: at, values: { parts: count(*), began: min(at) }, complete: parts = 9, timeout: 6h }
      - name: stitched_total
        from: calls
        stitch: { key: [who], time: at, values: { n: sum(n) }, complete: false, timeout: 6h, interim: 1h, emit: total }
      - name: percentiles
        from: calls
        aggregate:
          window: { tumbling: 1d, time: at }
          values: { a: median(price), b: percentile_disc(0.9) WITHIN GROUP (ORDER BY n DESC) }
      - { name: interim, from: calls, aggregate: { window: { tumbling: 1mo, time: at }, values: { n: sum(n) }, interim: 1h } }
      - { name: top, from: calls, top: { count: 3, order: [n DESC], window: { tumbling: 1d, time: at } } }
      - { name: top_totals, from: months, top: { count: 3, order: [n DESC] } }
      - { name: within, join: { left: calls, right: charges, on: [who], within: 5s, time: at } }
      - { name: nearest, join: { left: calls, right: charges, on: [who], within: 5s, match: nearest, time: at, lateness: 1h } }
      - { name: delayed, from: calls, delay: 1h }
  - groups: { by: [who], count: 2 }
    steps: [{ name: by_key, from: calls, dedup: { key: [who, at], time: at, keep: 9d } }]
  - groups: { by_value: "CASE WHEN who = 'ann' THEN 'low' ELSE 'high' END", names: [low, high] }
    steps: [{ name: by_value, from: calls, dedup: { key: [who, at], time: at, keep: 9d } }]
sinks:
  exact: { from: exact }
  bloom: { from: bloom }
  running: { from: running }
  functions: { from: functions }
  total: { from: total }
  months: { from: months }
  millis: { from: millis }
  sliding: { from: sliding }
  session: { from: session }
  arrival: { from: arrival }
  records: { from: records }
  changes: { from: changes }
  deltas: { from: deltas }
  files: { from: files }
  marks: { from: marks }
  sorted: { from: sorted }
  inner: { from: inner }
  full: { from: full }
  stitched: { from: stitched }
  stitched_total: { from: stitched_total }
  percentiles: { from: percentiles }
  interim: { from: interim }
  top: { from: top }
  top_totals: { from: top_totals }
  within: { from: within }
  nearest: { from: nearest }
  delayed: { from: delayed }
  by_key: { from: by_key }
  by_value: { from: by_value }
