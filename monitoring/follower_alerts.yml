# Prometheus alerts on the follower's own metrics, scraped by a job named cacheaside-follow. The thresholds are starting points.
groups:
  - name: cacheaside-follow
    rules:
      - alert: CacheasideFollowerDown
        expr: up{job="cacheaside-follow"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The follower at {{ $labels.instance }} does not answer. Unless a standby has taken over, nothing is invalidated."

      - alert: CacheasideNobodyFollows
        expr: max by (name) (cacheaside_follow_following) == 0 or absent(cacheaside_follow_following)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No follower {{ $labels.name }} reads the database's log. Its own log says why."

      - alert: CacheasideFollowerLags
        expr: cacheaside_follow_lag_seconds > 5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is behind the database. Past max-lag-ms, reads go to the source."

      - alert: CacheasideFollowerFault
        expr: cacheaside_follow_faults > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The database no longer suits the rules of {{ $labels.instance }}. cacheaside-follow check says what mends it."

      - alert: CacheasideFollowerGaps
        expr: increase(cacheaside_follow_gaps_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing its place, and purges every prefix each time. Its log says why."

      - alert: CacheasideFollowerPurges
        expr: rate(cacheaside_follow_doubts_total[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps purging for changes that name no rows. Its log names the table."

      - alert: CacheasideFollowerReconnects
        expr: rate(cacheaside_follow_errors_total[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing the database or Redis. Its log says which."

      - alert: CacheasideFollowerFilterMissing
        expr: cacheaside_follow_filters_answering < cacheaside_follow_filters and cacheaside_follow_following == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot keep an existence filter alive. Its log says why."
