# Prometheus alerts on the metrics of cacheaside.lua. The thresholds are starting points.
groups:
  - name: cacheaside
    rules:
      - alert: CacheasideNotLoaded
        expr: redis_script_values{key="cacheaside_loaded"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs without the module. Check loadmodule in its redis.conf."

      - alert: CacheasideSourceUnavailable
        expr: rate(redis_script_values{key="cacheaside_reads_unavailable"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Reads on {{ $labels.instance }} fail: loads fail or are at max-loads. CACHEASIDE.STATS names the prefix."

      - alert: CacheasideOutOfMemory
        expr: rate(redis_script_values{key="cacheaside_oom_refusals"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no memory for new entries. Raise maxmemory or set an eviction policy."

      - alert: CacheasideLoadsOverrun
        expr: >
          rate(redis_script_values{key="cacheaside_leases_ran_out"}[5m])
          / ignoring(key) rate(redis_script_values{key="cacheaside_leases_granted"}[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of loads on {{ $labels.instance }} outlast their lease. CACHEASIDE.LEASES lists them."

      - alert: CacheasideLeaseTableFull
        expr: rate(redis_script_values{key="cacheaside_leases_evicted"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} forgets leases. Look for callers that never end their tokens."

      - alert: CacheasidePurgesDropped
        expr: increase(redis_script_values{key="cacheaside_purges_dropped"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Purges on {{ $labels.instance }} outran the sweep, and unrelated entries were lost."

      - alert: CacheasideEvictedNotesFull
        expr: increase(redis_script_values{key="cacheaside_evicted_notes_merged"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} evicts more holds and versions than it can note, so unrelated writes are fenced."

      - alert: CacheasideFilterStopped
        expr: redis_script_values{key="cacheaside_filters_stopped"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An existence filter on {{ $labels.instance }} needs rebuilding. CACHEASIDE.FILTER LIST says why."

      - alert: CacheasideFollowerBehind
        expr: redis_script_values{key="cacheaside_follower_lag_ms"} > 30000
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A follower of {{ $labels.instance }} is over 30 s behind, or has stopped. CACHEASIDE.FOLLOW LIST names it."

      - alert: CacheasideMaxLagExceeded
        expr: redis_script_values{key="cacheaside_policies_lagging"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No follower keeps {{ $labels.instance }} within max-lag-ms, so its reads go to the database."

      - alert: CacheasideWritersWaitForNearCache
        expr: rate(redis_script_values{key="cacheaside_near_waits_expired"}[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writers to {{ $labels.instance }} keep waiting out a near cache's lease. The server's log says whose."

      - alert: CacheasideWritesUnsaved
        expr: redis_script_values{key="cacheaside_buffered_oldest_ms"} > 60000
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A buffer on {{ $labels.instance }} has writes that nobody has saved for over a minute."

      - alert: CacheasideInternalError
        expr: increase(redis_script_values{key="cacheaside_internal_errors"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The module on {{ $labels.instance }} caught a bug of its own. The server's log has the details."
