# For `promtool test rules`: each alert fires for a sick server and not for a well one.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'redis_script_values{instance="sick", key="cacheaside_loaded"}', values: 0x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_reads_unavailable"}', values: 0+5x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_oom_refusals"}', values: 0+5x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_leases_granted"}', values: 0+100x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_leases_ran_out"}', values: 0+10x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_leases_evicted"}', values: 0+5x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_purges_dropped"}', values: 0x15 1x4}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_evicted_notes_merged"}', values: 0x15 1x4}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_filters_stopped"}', values: 1x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_follower_lag_ms"}', values: 0+60000x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_policies_lagging"}', values: 0x15 1x4}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_near_waits_expired"}', values: 0+5x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_buffered_oldest_ms"}', values: 0+60000x20}
      - {series: 'redis_script_values{instance="sick", key="cacheaside_internal_errors"}', values: 0x15 1x4}

      - {series: 'redis_script_values{instance="well", key="cacheaside_loaded"}', values: 1x20}
      - {series: 'redis_script_values{instance="well", key="cacheaside_reads_unavailable"}', values: 7x18 9 9}
      - {series: 'redis_script_values{instance="well", key="cacheaside_oom_refusals"}', values: 7x20}
      - {series: 'redis_script_values{instance="well", key="cacheaside_leases_granted"}', values: 0+100x20}
      - {series: 'redis_script_values{instance="well", key="cacheaside_leases_ran_out"}', values: 0+1x20}
      - {series: 'redis_script_values{instance="well", key="cacheaside_leases_evicted"}', values: 7x20}
      - {series: 'redis_script_values{instance="well", key="cacheaside_purges_dropped"}', values: 7x20}
      - {series: 'redis_script_values{instance="well", key="cacheaside_evicted_notes_merged"}', values: 7x20}
      - {series: 'redis_script_values{instance="well", key="cacheaside_filters_stopped"}', values: 0x15 1x4}
      - {series: 'redis_script_values{instance="well", key="cacheaside_follower_lag_ms"}', values: 100x19 45000}
      - {series: 'redis_script_values{instance="well", key="cacheaside_policies_lagging"}', values: 0x19 1}
      - {series: 'redis_script_values{instance="well", key="cacheaside_near_waits_expired"}', values: 7x18 90 90}
      - {series: 'redis_script_values{instance="well", key="cacheaside_buffered_oldest_ms"}', values: 900x19 70000}
      - {series: 'redis_script_values{instance="well", key="cacheaside_internal_errors"}', values: 0x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="sick"}', value: 13}
