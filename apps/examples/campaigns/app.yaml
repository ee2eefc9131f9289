# Runs two campaigns on one feed of calls: an offer after 15 minutes of calls, and an apology after 5 dropped calls.
# Each campaign reports a subscriber at most once a day, with the call that reaches the threshold.
name: campaigns
timezone: Europe/Lisbon
params: { minutes: 15, drops: 5 }

sources:
  switches:
    files: { directory: in, pattern: '\.csv$', settle: 0s } # 0s is safe only if files arrive by rename
    schema:
      - subscriber: text not null
      - started_at: timestamp not null
      - seconds: int not null
      - cause: int

chain:
  steps:
    - set:
        day: CAST(started_at AS date)
        is_dropped: coalesce(cause IN (34, 38, 41), false)
    - meter: { name: dropped_calls, value: count(*) FILTER (WHERE is_dropped) }

context:
  groups: { by: [subscriber], count: 2 }
  steps:
    - name: calls
      dedup: { key: [subscriber, started_at], time: started_at, keep: 7d }
    - name: today
      running:
        key: [subscriber, day]
        time: started_at
        keep: 3d # if a call arrives later than this, the totals of its day start again from 0
        values:
          - talked: { start: 0, update: before.talked + seconds }
          - dropped: { start: 0, update: before.dropped + CASE WHEN is_dropped THEN 1 ELSE 0 END }

sinks:
  bundle_offers:
    where: talked >= ${minutes} * 60 AND before.talked < ${minutes} * 60
    columns: [subscriber, day, started_at, talked]
  apologies:
    where: dropped >= ${drops} AND before.dropped < ${drops}
    columns: [subscriber, day, started_at, dropped]
