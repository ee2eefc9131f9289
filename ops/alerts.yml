# Prometheus alert rules. They expect the scrape job to be called `millrace`.
groups:
  - name: millrace
    rules:
      - alert: MillraceServerDown
        expr: up{job="millrace"} == 0 or absent(up{job="millrace"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Millrace {{ $labels.instance }} does not answer
          runbook: docs/runbook.md#millraceserverdown

      - alert: MillraceActorFailed
        # The second and third lines catch a failure from before the first scrape, which `increase` cannot see.
        # The third line ignores the instance, because a shard keeps its count when it moves to another node.
        expr: |
          increase(millrace_actor_failures_total[10m]) > 0
          or (millrace_actor_failures_total{shard=""} > 0 unless last_over_time(millrace_actor_failures_total[7d] offset 10m))
          or (millrace_actor_failures_total{shard!=""} > 0 unless on (job, actor, shard) millrace_actor_failures_total offset 10m)
        labels: { severity: warning }
        annotations:
          summary: The actor {{ $labels.actor }} has panicked
          runbook: docs/runbook.md#millraceactorfailed

      - alert: MillraceActorStopped
        expr: millrace_actor_stopped == 1
        labels: { severity: critical }
        annotations:
          summary: The actor {{ $labels.actor }} is stopped until an operator restarts it
          runbook: docs/runbook.md#millraceactorstopped

      - alert: MillraceActorStalled
        expr: millrace_actor_stalled == 1
        labels: { severity: critical }
        annotations:
          summary: The actor {{ $labels.actor }} has work and makes no progress
          runbook: docs/runbook.md#millraceactorstalled

      - alert: MillraceAppPaused
        expr: millrace_app_state{state="paused"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.app }} is paused'
          runbook: docs/runbook.md#millraceapppaused

      - alert: MillraceSinkDown
        expr: millrace_sink_down == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The sink {{ $labels.sink }} of {{ $labels.app }} cannot reach its destination
          runbook: docs/runbook.md#millracesinkdown

      - alert: MillraceHistoryLagging
        expr: millrace_history_lag_seconds > 60
        labels: { severity: critical }
        annotations:
          summary: The history of {{ $labels.app }} is behind
          runbook: docs/runbook.md#millracehistorylagging

      - alert: MillraceBacklogGrowing
        expr: millrace_backlog_age_seconds > 15 * 60
        labels: { severity: warning }
        annotations:
          summary: An input file of {{ $labels.app }} has waited for {{ $value | humanizeDuration }}
          runbook: docs/runbook.md#millracebackloggrowing

      - alert: MillraceFileFailed
        expr: increase(millrace_files_total{outcome="failed"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: An input file of {{ $labels.app }} has failed, and none of its records count
          runbook: docs/runbook.md#millracefilefailed

      - record: millrace:rejected:recent
        # A record or row that has passed only in part counts as rejected.
        expr: |
          sum without (outcome, part) (
            increase(millrace_records_total{outcome="rejected"}[15m])
            or increase(millrace_step_rows_total{outcome="rejected"}[15m])
            or label_replace(increase(millrace_partial_records_total[15m]), "part", "1", "", "")
            or label_replace(increase(millrace_step_partial_rows_total[15m]), "part", "1", "", "")
          )

      - record: millrace:read:recent
        expr: increase(millrace_records_read_total[15m]) or increase(millrace_step_rows_given_total[15m])

      - alert: MillraceRejectRate
        # In a cluster, a record counts only in the shard where it ends, so the rate is taken over all shards.
        expr: |
          millrace:rejected:recent{shard=""} / (millrace:read:recent >= 100) > 0.05
          or sum by (job, app, step) (millrace:rejected:recent{shard!=""})
            / (sum by (job, app, step) (millrace:read:recent{shard!=""}) >= 100) > 0.05
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.app }} rejects {{ $value | humanizePercentage }} of {{ with $labels.step }}the rows of {{ . }}{{ else }}its records{{ end }}'
          runbook: docs/runbook.md#millracerejectrate

      - alert: MillraceIncompleteRate
        expr: |
          sum without (status, shard) (increase(millrace_stitches_total{status="incomplete"}[15m]))
            / (sum without (status, shard) (increase(millrace_stitches_total[15m])) >= 100) > 0.05
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | humanizePercentage }} of the stitches of {{ $labels.step }} in {{ $labels.app }} end incomplete'
          runbook: docs/runbook.md#millraceincompleterate

      - alert: MillraceRowsRefused
        expr: increase(millrace_sink_refused_rows_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: The destination of the sink {{ $labels.sink }} in {{ $labels.app }} has refused rows
          runbook: docs/runbook.md#millracerowsrefused

      - alert: MillraceInputTurnedAway
        expr: |
          increase(millrace_source_dropped_datagrams_total[15m]) > 0
            or increase(millrace_source_refused_connections_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: The source {{ $labels.source }} of {{ $labels.app }} has lost UDP datagrams or refused TCP connections
          runbook: docs/runbook.md#millraceinputturnedaway

      - alert: MillraceExportDropped
        expr: increase(millrace_export_dropped_units_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: The exported stream {{ $labels.stream }} has dropped units that an importer had not read
          runbook: docs/runbook.md#millraceexportdropped

      - alert: MillraceSequenceGap
        expr: millrace_sequence_missing_files > 0
        # Files often arrive out of order, so a short gap is normal.
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The source {{ $labels.source }} of {{ $labels.app }} is missing {{ $value }} of its numbered files
          runbook: docs/runbook.md#millracesequencegap

      - alert: MillraceSourceSilent
        expr: millrace_source_silent > 0
        labels: { severity: warning }
        annotations:
          summary: A sender of the source {{ $labels.source }} in {{ $labels.app }} has stopped sending files
          runbook: docs/runbook.md#millracesourcesilent

      - alert: MillraceSourceDown
        expr: millrace_source_hosts_down > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The source {{ $labels.source }} in {{ $labels.app }} cannot read some of its hosts
          runbook: docs/runbook.md#millracesourcedown

      - alert: MillraceLookupLoadFailed
        expr: increase(millrace_lookup_load_failures_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A load of the lookup segment {{ $labels.segment }} was refused, so its earlier rows are still in use
          runbook: docs/runbook.md#millracelookuploadfailed

      - alert: MillraceStaleLookup
        expr: millrace_lookup_age_seconds > 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: The lookup segment {{ $labels.segment }} was last loaded {{ $value | humanizeDuration }} ago
          runbook: docs/runbook.md#millracestalelookup

      - record: millrace:incidents:recent
        # The counts survive restarts. The second line catches an incident across a long outage, and the third line
        # catches an incident from before the first scrape.
        expr: |
          increase(millrace_incidents_total[1h]) > 0
          or millrace_incidents_total > last_over_time(millrace_incidents_total[7d] offset 1h)
          or (millrace_incidents_total > 0 unless last_over_time(millrace_incidents_total[7d] offset 1h))

      - alert: MillraceInputLost
        expr: millrace:incidents:recent{alert="input_lost"}
        labels: { severity: critical }
        annotations:
          summary: A source of {{ $labels.app }} can no longer get records that it has not read
          runbook: docs/runbook.md#millraceinputlost

      - alert: MillraceFileGrew
        expr: millrace:incidents:recent{alert="file_grew"}
        labels: { severity: warning }
        annotations:
          summary: An input file of {{ $labels.app }} has grown after it was read
          runbook: docs/runbook.md#millracefilegrew

      - alert: MillraceLookupChangesUndone
        expr: millrace:incidents:recent{alert="lookup_changes_undone"}
        labels: { severity: warning }
        annotations:
          summary: A lookup load of {{ $labels.app }} has overwritten rows that were changed through the API
          runbook: docs/runbook.md#millracelookupchangesundone

      - alert: MillraceUncleanEnd
        expr: millrace:incidents:recent{alert="unclean_end"}
        labels: { severity: warning }
        annotations:
          summary: The last run of {{ $labels.app }} was killed or has crashed
          runbook: docs/runbook.md#millraceuncleanend

      - alert: MillraceRejectsExpiring
        expr: millrace:incidents:recent{alert="rejects_expiring"}
        labels: { severity: warning }
        annotations:
          summary: Held rejects of {{ $labels.app }} will soon be deleted unless they are replayed
          runbook: docs/runbook.md#millracerejectsexpiring

      - alert: MillraceClockJumped
        expr: millrace:incidents:recent{alert="clock_jumped"}
        labels: { severity: warning }
        annotations:
          summary: The clock of the machine that runs {{ $labels.app }} has jumped
          runbook: docs/runbook.md#millraceclockjumped

      - alert: MillraceWebhookFailing
        expr: millrace_webhook_waiting_events > 0 or increase(millrace_webhook_events_total{outcome="dropped"}[1h]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Alerts of {{ $labels.app }} do not reach its webhook
          runbook: docs/runbook.md#millracewebhookfailing

      - alert: MillraceNodeLost
        # Every node reports the state of every node, so `max` makes one alert of these reports.
        expr: max by (job, node) (millrace_node_up) == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The node {{ $labels.node }} has lost its lease
          runbook: docs/runbook.md#millracenodelost

      - alert: MillraceShardUnowned
        expr: max by (job, app, shard) (millrace_shard_owned) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No node runs the shard {{ $labels.shard }} of {{ $labels.app }}
          runbook: docs/runbook.md#millraceshardunowned

      - alert: MillraceAppMixed
        expr: max by (job, app) (millrace_app_mixed) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The nodes run different versions of the app {{ $labels.app }}
          runbook: docs/runbook.md#millraceappmixed

      - alert: MillraceNodeCutOff
        expr: millrace_cluster_joined == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Millrace {{ $labels.instance }} is cut off from its cluster and commits nothing
          runbook: docs/runbook.md#millracenodecutoff
