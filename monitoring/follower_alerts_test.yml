# For `promtool test rules`: each alert fires for a sick follower, and not for a well one or its standby.
rule_files: [follower_alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="sick", name="sick", job="cacheaside-follow"}', values: 0x20}
      - {series: 'cacheaside_follow_following{instance="sick", name="sick"}', values: 0x20}
      - {series: 'cacheaside_follow_lag_seconds{instance="sick", name="sick"}', values: 0+60x20}
      - {series: 'cacheaside_follow_faults{instance="sick", name="sick"}', values: 1x20}
      - {series: 'cacheaside_follow_gaps_total{instance="sick", name="sick"}', values: 0+1x20}
      - {series: 'cacheaside_follow_doubts_total{instance="sick", name="sick"}', values: 0+5x20}
      - {series: 'cacheaside_follow_errors_total{instance="sick", name="sick"}', values: 0+5x20}
      - {series: 'cacheaside_follow_following{instance="scanning", name="scanning"}', values: 1x20}
      - {series: 'cacheaside_follow_filters{instance="scanning", name="scanning"}', values: 2x20}
      - {series: 'cacheaside_follow_filters_answering{instance="scanning", name="scanning"}', values: 1x20}
      - {series: 'cacheaside_follow_filters{instance="standby", name="well"}', values: 2x20}
      - {series: 'cacheaside_follow_filters_answering{instance="standby", name="well"}', values: 0x20}
      - {series: 'up{instance="well", name="well", job="cacheaside-follow"}', values: 1x20}
      - {series: 'cacheaside_follow_following{instance="well", name="well"}', values: 1x20}
      - {series: 'cacheaside_follow_lag_seconds{instance="well", name="well"}', values: 0.1x20}
      - {series: 'cacheaside_follow_faults{instance="well", name="well"}', values: 0x20}
      - {series: 'cacheaside_follow_gaps_total{instance="well", name="well"}', values: 0x15 1x4}
      - {series: 'cacheaside_follow_doubts_total{instance="well", name="well"}', values: 0x18 1x1}
      - {series: 'cacheaside_follow_errors_total{instance="well", name="well"}', values: 0x18 3x1}
      - {series: 'cacheaside_follow_following{instance="standby", name="well"}', values: 0x20}
    promql_expr_test:
      - expr: count by (name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{name="sick"}', value: 7}, {labels: '{name="scanning"}', value: 1}]

  - name: every follower has gone
    interval: 1m
    input_series:
      - {series: 'cacheaside_follow_following{instance="gone", name="default"}', values: 1x5 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="CacheasideNobodyFollows"}', value: 1}]
