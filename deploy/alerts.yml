# Prometheus rules for reelcap workers. Give each consumer group a `job` label of its own.
groups:
  - name: reelcap
    rules:
      - alert: ReelcapBacklogNearsRetention
        expr: max by (job) (reelcap_backlog_age_seconds / reelcap_input_retention_seconds) > 0.7
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The oldest waiting clip has used {{ $value | humanizePercentage }} of its retention
          description: >-
            Kafka will delete it with no result. Raise the input topic's retention.ms now, then add
            workers or end the pause.

      - alert: ReelcapInputExpired
        expr: max by (job) (reelcap_expired_records_total) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Events expired before a worker read them, and have no result
          description: The worker's log has their offsets. Raise the retention, and send them again.

      # With no worker in the group nobody measures the backlog, so the rule above cannot fire.
      - alert: ReelcapNoWorkerReady
        expr: max by (job) (reelcap_ready) == 0 or absent(reelcap_ready)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: No worker is ready
          description: A worker's /readyz says why, and `reelcap doctor` says how to mend it.

      - alert: ReelcapPaused
        expr: max by (job, cause) (reelcap_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Work is paused, with the cause {{ $labels.cause }}
          description: Nothing is lost while it waits. The worker's /readyz has the reason.

      - alert: ReelcapClipTakesLong
        expr: max by (job) (reelcap_oldest_in_flight_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A clip has been in flight for {{ $value | humanizeDuration }}
          description: Later clips of its key wait for it. reelcap_waiting_records has the cause.

      - alert: ReelcapManyDeadLetters
        expr: >-
          sum by (job) (rate(reelcap_clips_total{outcome!~"captioned|deleted"}[15m]))
          / sum by (job) (rate(reelcap_clips_total[15m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of clips become dead letters"
          description: See `reelcap tail --dead --new`. Once the cause is mended, run `reelcap replay`.

      - alert: ReelcapWithoutRedis
        expr: sum by (job) (rate(reelcap_cache_lookups_total{result="error"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Workers cannot reach Redis
          description: Captions go on, without the cache or outside tags.
