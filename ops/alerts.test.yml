# promtool test rules ops/alerts.test.yml
# Each case has a moment at which no alert fires, and a moment at which exactly one alert fires.
rule_files: [alerts.yml]
tests:
  - name: a server that stops answering
    interval: 1m
    input_series:
      - { series: 'up{job="millrace",instance="a"}', values: 1x4 0x10 }
    promql_expr_test:
      - { eval_time: 6m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 8m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceServerDown",severity="critical",job="millrace",instance="a"}', value: 1 }]

  - name: a failure, but not the reset of its counter
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_actor_failures_total{actor="x"}', values: 3x15 0x9 1x5 }
    promql_expr_test:
      - { eval_time: 22m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 27m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceActorFailed",severity="warning",actor="x"}', value: 1 }]

  - name: a failure before the first scrape
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_actor_failures_total{actor="x"}', values: 1x20 }
    promql_expr_test:
      - { eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 1m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceActorFailed",severity="warning",actor="x"}', value: 1 }]

  - name: a stopped actor
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_actor_stopped{actor="x"}', values: 0 0 1 }
    promql_expr_test:
      - { eval_time: 1m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 2m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceActorStopped",severity="critical",actor="x"}', value: 1 }]

  - name: a stalled actor
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_actor_stalled{actor="x"}', values: 0 0 1 }
    promql_expr_test:
      - { eval_time: 1m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 2m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceActorStalled",severity="critical",actor="x"}', value: 1 }]

  - name: a pause that lasts
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_app_state{app="a",state="paused"}', values: 0 1 0 1 1 }
      - { series: 'millrace_app_state{app="a",state="running"}', values: 1 0 1 0 0 }
    promql_expr_test:
      - { eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 4m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceAppPaused",severity="critical",app="a",state="paused"}', value: 1 }]

  - name: a destination that stays down
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_sink_down{app="a",sink="s"}', values: 0 1 0 1 1 }
    promql_expr_test:
      - { eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 4m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceSinkDown",severity="critical",app="a",sink="s"}', value: 1 }]

  - name: a history that stays behind
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_history_lag_seconds{app="a"}', values: 0 30 0 50 110 }
    promql_expr_test:
      - { eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 4m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceHistoryLagging",severity="critical",app="a"}', value: 1 }]

  - name: input that waits
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_backlog_age_seconds{app="a"}', values: 0+60x20 }
    promql_expr_test:
      - { eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 16m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceBacklogGrowing",severity="warning",app="a"}', value: 1 }]

  - name: a newly failed file, but not earlier failed files
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_files_total{app="a",outcome="failed"}', values: 7x5 8x5 }
      - { series: 'millrace_files_total{app="a",outcome="committed"}', values: 0+9x11 }
    promql_expr_test:
      - { eval_time: 5m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 7m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceFileFailed",severity="warning",app="a",outcome="failed"}', value: 1 }]

  - name: a high reject rate, but not with too few records
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_records_read_total{app="a"}', values: 0+1000x40 }
      - { series: 'millrace_records_total{app="a",outcome="rejected"}', values: 0+40x20 900+100x19 }
      - { series: 'millrace_records_read_total{app="b"}', values: 0+2x40 }
      - { series: 'millrace_records_total{app="b",outcome="rejected"}', values: 0+2x40 }
    promql_expr_test:
      - { eval_time: 20m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 30m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceRejectRate",severity="warning",app="a"}', value: 1 }]

  - name: a lookup that is a week old
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_lookup_age_seconds{segment="s"}', values: 604740+60x5 }
    promql_expr_test:
      - { eval_time: 1m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 2m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceStaleLookup",severity="warning",segment="s"}', value: 1 }]

  - name: a gap that stays open, but not a gap that closes
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_sequence_missing_files{app="a",source="s"}', values: 0 1x3 0 2x10 }
    promql_expr_test:
      - { eval_time: 9m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 12m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceSequenceGap",severity="warning",app="a",source="s"}', value: 1 }]

  - name: a silent source
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_source_silent{app="a",source="s"}', values: 0 0 1 }
    promql_expr_test:
      - { eval_time: 1m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 2m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceSourceSilent",severity="warning",app="a",source="s"}', value: 1 }]

  - name: a host that is down
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_source_hosts_down{app="a",source="s"}', values: 0 1 1 1 1 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 3m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceSourceDown",severity="warning",app="a",source="s"}', value: 1 }]

  - name: refused rows
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_sink_refused_rows_total{app="a",sink="s"}', values: 4 4 4 5 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 3m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceRowsRefused",severity="warning",app="a",sink="s"}', value: 1 }]

  - name: a refused load
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_lookup_load_failures_total{segment="deck"}', values: 0 0 0 1 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 3m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceLookupLoadFailed",severity="warning",segment="deck"}', value: 1 }]

  - name: dropped datagrams
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_source_dropped_datagrams_total{app="a",source="s"}', values: 4 4 4 5 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 3m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceInputTurnedAway",severity="critical",app="a",source="s"}', value: 1 }]

  - name: refused connections
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_source_refused_connections_total{app="a",source="s"}', values: 4 4 4 5 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 3m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceInputTurnedAway",severity="critical",app="a",source="s"}', value: 1 }]

  - name: a stream that drops units
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_export_dropped_units_total{app="a",stream="s"}', values: 4 4 4 5 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 3m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceExportDropped",severity="critical",app="a",stream="s"}', value: 1 }]

  - name: a node that two others report as lost
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_node_up{instance="a",node="c"}', values: 1 1 0x9 }
      - { series: 'millrace_node_up{instance="b",node="c"}', values: 1 1 0x9 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 4m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceNodeLost",severity="warning",node="c"}', value: 1 }]

  - name: a shard without a node, but not a shard that is moving
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_shard_owned{app="a",shard="keys-1"}', values: 1 0 1 1 0x9 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 6m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceShardUnowned",severity="critical",app="a",shard="keys-1"}', value: 1 }]

  - name: a node that cannot reach etcd
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_cluster_joined{instance="a"}', values: 1 1 0x9 }
    promql_expr_test:
      - { eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 4m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceNodeCutOff",severity="critical",instance="a"}', value: 1 }]

  - name: app files that differ for longer than a rolling restart takes
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x20 }
      - { series: 'millrace_app_mixed{instance="a",app="x"}', values: 0 1 1 1 0 1x10 }
      - { series: 'millrace_app_mixed{instance="b",app="x"}', values: 0 1 1 1 0 1x10 }
    promql_expr_test:
      - { eval_time: 8m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 11m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceAppMixed",severity="warning",app="x"}', value: 1 }]

  - name: a shard's failure, but not its move
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_actor_failures_total{instance="a",actor="x",shard="files-0"}', values: 1x15 stale }
      - { series: 'millrace_actor_failures_total{instance="b",actor="x",shard="files-0"}', values: _x16 1x4 2x5 }
    promql_expr_test:
      - { eval_time: 18m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 23m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceActorFailed",severity="warning",instance="b",actor="x",shard="files-0"}', value: 1 }]

  - name: the rejects of all shards together
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_records_total{app="a",shard="files-0",outcome="rejected"}', values: 0+10x15 160+200x15 }
      - { series: 'millrace_records_read_total{app="a",shard="files-0"}', values: 0+10x15 160+200x15 }
      - { series: 'millrace_records_read_total{app="a",shard="keys-0"}', values: 0+1000x30 }
    promql_expr_test:
      - { eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 28m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceRejectRate",severity="warning",app="a"}', value: 1 }]

  - name: lost input
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x200 }
      - { series: 'millrace_incidents_total{app="x",alert="input_lost"}', values: 0x4 1x5 }
    promql_expr_test:
      - { eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 6m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceInputLost",severity="critical",app="x",alert="input_lost"}', value: 1 }]

  - name: a file that has grown before the first scrape
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x200 }
      - { series: 'millrace_incidents_total{app="x",alert="file_grew"}', values: 1x90 }
    promql_expr_test:
      - { eval_time: 70m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 1m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceFileGrew",severity="warning",app="x",alert="file_grew"}', value: 1 }]

  - name: lookup changes that a load has overwritten
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x200 }
      - { series: 'millrace_incidents_total{app="x",alert="lookup_changes_undone"}', values: 0x4 2x90 }
    promql_expr_test:
      - { eval_time: 80m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 6m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceLookupChangesUndone",severity="warning",app="x",alert="lookup_changes_undone"}', value: 1 }]

  - name: an unclean end before a long outage, but not earlier unclean ends
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x200 }
      - { series: 'millrace_incidents_total{app="x",alert="unclean_end"}', values: 2x70 _x90 3x5 }
    promql_expr_test:
      - { eval_time: 68m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 162m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceUncleanEnd",severity="warning",app="x",alert="unclean_end"}', value: 1 }]

  - name: rejects that are about to expire
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x200 }
      - { series: 'millrace_incidents_total{app="x",alert="rejects_expiring"}', values: 0x4 1x5 }
    promql_expr_test:
      - { eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 6m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceRejectsExpiring",severity="warning",app="x",alert="rejects_expiring"}', value: 1 }]

  - name: a jump of the clock
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x200 }
      - { series: 'millrace_incidents_total{app="x",alert="clock_jumped"}', values: 0x4 1x5 }
    promql_expr_test:
      - { eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 6m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceClockJumped",severity="warning",app="x",alert="clock_jumped"}', value: 1 }]

  - name: alerts that wait for the webhook
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x200 }
      - { series: 'millrace_webhook_waiting_events{app="x"}', values: 0 1 1 0 2x20 }
    promql_expr_test:
      - { eval_time: 12m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 15m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceWebhookFailing",severity="warning",app="x"}', value: 1 }]

  - name: a failure, but not an old failure after an outage
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x200 }
      - { series: 'millrace_actor_failures_total{actor="x"}', values: 1x20 _x30 1x9 2x5 }
    promql_expr_test:
      - { eval_time: 53m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 63m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceActorFailed",severity="warning",actor="x"}', value: 1 }]

  - name: records that pass in part count as rejected
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_records_read_total{app="a"}', values: 0+100x30 }
      - { series: 'millrace_records_total{app="a",outcome="rejected"}', values: 0+3x30 }
      - { series: 'millrace_partial_records_total{app="a"}', values: 0x15 3+3x15 }
    promql_expr_test:
      - { eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 30m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceRejectRate",severity="warning",app="a"}', value: 1 }]

  - name: the rows of a step have their own reject rate
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_records_read_total{app="a"}', values: 0+10000x30 }
      - { series: 'millrace_records_total{app="a",outcome="rejected"}', values: 0x30 }
      - { series: 'millrace_step_rows_given_total{app="a",step="calls"}', values: 0+100x30 }
      - { series: 'millrace_step_rows_total{app="a",step="calls",outcome="rejected"}', values: 0+3x30 }
      - { series: 'millrace_step_partial_rows_total{app="a",step="calls"}', values: 0x15 3+3x15 }
    promql_expr_test:
      - { eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 30m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceRejectRate",severity="warning",app="a",step="calls"}', value: 1 }]

  - name: stitches that end incomplete
    interval: 1m
    input_series:
      - { series: 'up{job="millrace"}', values: 1x40 }
      - { series: 'millrace_stitches_total{app="a",step="calls",status="complete"}', values: 0+100x30 }
      - { series: 'millrace_stitches_total{app="a",step="calls",status="incomplete"}', values: 0+1x15 25+10x15 }
    promql_expr_test:
      - { eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 30m
        expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="MillraceIncompleteRate",severity="warning",app="a",step="calls"}', value: 1 }]
