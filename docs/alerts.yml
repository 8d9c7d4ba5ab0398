# Example alert rules for Prometheus. The metrics are described in prometheus.md.
groups:
  - name: elasticbuf
    rules:
      - alert: ElasticbufShortOfMemory
        expr: elasticbuf_autosize_state{state="short of memory"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is short of memory, and shrinking the pool has not ended it"
          description: Raise the memory limit, lower autosize_min, or find what else is using the memory.
      - alert: ElasticbufWantsMoreMemory
        expr: elasticbuf_autosize_hit_ratio_gain > 0.05
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A larger pool would turn {{ $value | humanizePercentage }} of references into hits on {{ $labels.instance }}"
          description: elasticbuf status shows the size wanted. Raise the memory limit, autosize_max or the group's budget.
      - alert: ElasticbufAutosizePaused
        expr: elasticbuf_autosize_state{state="paused"} == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "A manual resize has left autosize paused on {{ $labels.instance }}"
          description: Resume it with SELECT pg_reload_conf(), or set autosize = off to keep the size.
      - alert: ElasticbufGroupMemberSilent
        expr: elasticbuf_autosize_group_members{state="silent"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A member of the group of {{ $labels.instance }} holds memory but takes no part"
          description: elasticbuf advise names it. It is stopped, in recovery, or stuck in a resize.
      - alert: ElasticbufResizesFailing
        expr: increase(elasticbuf_resizes_total{outcome=~"failed|timed out"}[30m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "Resizes keep failing on {{ $labels.instance }}"
          description: pg_resize_history has the messages.
      - alert: ElasticbufCheckpointsFailing
        expr: increase(elasticbuf_checkpoints_total{outcome="failed"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A checkpoint has failed on {{ $labels.instance }}"
          description: The log has the cause. Check for a full disk.
      - alert: ElasticbufCheckpointsBehind
        expr: elasticbuf_wal_since_checkpoint_bytes > 3 * elasticbuf_wal_max_size_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Checkpoints are not keeping up with the WAL on {{ $labels.instance }}"
          description: pg_wal is growing, and a recovery would take long.
      - alert: ElasticbufArchiverBehind
        expr: elasticbuf_archiver_pending_segments > 4
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} WAL segments are waiting for the archive on {{ $labels.instance }}"
          description: pg_wal grows until archive_command succeeds. pg_stat_archiver and the log say more.
