# For `promtool test rules`. Each alert must fire for the instance "ill" and no sooner, and never for "well".
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'elasticbuf_autosize_state{state="short of memory",instance="ill"}', values: 1x120 }
      - { series: 'elasticbuf_autosize_state{state="short of memory",instance="well"}', values: 0x120 }
    promql_expr_test:
      - expr: &ShortOfMemory count by (instance) (ALERTS{alertname="ElasticbufShortOfMemory",alertstate="firing"})
        eval_time: 1m
      - expr: *ShortOfMemory
        eval_time: 2m
        exp_samples: &ill [{ labels: '{instance="ill"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'elasticbuf_autosize_hit_ratio_gain{instance="ill"}', values: 0.2x120 }
      - { series: 'elasticbuf_autosize_hit_ratio_gain{instance="well"}', values: 0.04x120 }
    promql_expr_test:
      - expr: &WantsMoreMemory count by (instance) (ALERTS{alertname="ElasticbufWantsMoreMemory",alertstate="firing"})
        eval_time: 29m
      - expr: *WantsMoreMemory
        eval_time: 30m
        exp_samples: *ill
  - interval: 1m
    input_series:
      - { series: 'elasticbuf_autosize_state{state="paused",instance="ill"}', values: 1x120 }
      - { series: 'elasticbuf_autosize_state{state="paused",instance="well"}', values: 0x120 }
    promql_expr_test:
      - expr: &AutosizePaused count by (instance) (ALERTS{alertname="ElasticbufAutosizePaused",alertstate="firing"})
        eval_time: 59m
      - expr: *AutosizePaused
        eval_time: 60m
        exp_samples: *ill
  - interval: 1m
    input_series:
      - { series: 'elasticbuf_autosize_group_members{state="silent",instance="ill"}', values: 1x120 }
      - { series: 'elasticbuf_autosize_group_members{state="active",instance="well"}', values: 2x120 }
    promql_expr_test:
      - expr: &GroupMemberSilent count by (instance) (ALERTS{alertname="ElasticbufGroupMemberSilent",alertstate="firing"})
        eval_time: 9m
      - expr: *GroupMemberSilent
        eval_time: 10m
        exp_samples: *ill
  - interval: 1m
    input_series:
      - { series: 'elasticbuf_resizes_total{outcome="timed out",instance="ill"}', values: 0x40 1 2 3x10 }
      - { series: 'elasticbuf_resizes_total{outcome="done",instance="well"}', values: 0+1x120 }
    promql_expr_test:
      - expr: &ResizesFailing count by (instance) (ALERTS{alertname="ElasticbufResizesFailing",alertstate="firing"})
        eval_time: 41m
      - expr: *ResizesFailing
        eval_time: 43m
        exp_samples: *ill
  - interval: 1m
    input_series:
      - { series: 'elasticbuf_checkpoints_total{outcome="failed",instance="ill"}', values: 0x20 1x10 }
      - { series: 'elasticbuf_checkpoints_total{outcome="done",instance="well"}', values: 0+1x120 }
    promql_expr_test:
      - expr: &CheckpointsFailing count by (instance) (ALERTS{alertname="ElasticbufCheckpointsFailing",alertstate="firing"})
        eval_time: 20m
      - expr: *CheckpointsFailing
        eval_time: 21m
        exp_samples: *ill
  - interval: 1m
    input_series:
      - { series: 'elasticbuf_wal_since_checkpoint_bytes{instance="ill"}', values: 400x120 }
      - { series: 'elasticbuf_wal_max_size_bytes{instance="ill"}', values: 100x120 }
      - { series: 'elasticbuf_wal_since_checkpoint_bytes{instance="well"}', values: 300x120 }
      - { series: 'elasticbuf_wal_max_size_bytes{instance="well"}', values: 100x120 }
    promql_expr_test:
      - expr: &CheckpointsBehind count by (instance) (ALERTS{alertname="ElasticbufCheckpointsBehind",alertstate="firing"})
        eval_time: 9m
      - expr: *CheckpointsBehind
        eval_time: 10m
        exp_samples: *ill
  - interval: 1m
    input_series:
      - { series: 'elasticbuf_archiver_pending_segments{instance="ill"}', values: 5x120 }
      - { series: 'elasticbuf_archiver_pending_segments{instance="well"}', values: 4x120 }
    promql_expr_test:
      - expr: &ArchiverBehind count by (instance) (ALERTS{alertname="ElasticbufArchiverBehind",alertstate="firing"})
        eval_time: 9m
      - expr: *ArchiverBehind
        eval_time: 10m
        exp_samples: *ill
