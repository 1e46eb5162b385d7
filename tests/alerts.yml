# For `promtool test rules`. Each rule has a series that must fire it, and one that must not.
rule_files: [../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'heapledger_memory_usage_bytes{instance="full"}', values: 95x200 }
      - { series: 'heapledger_memory_limit_bytes{instance="full"}', values: 100x200 }
      - { series: 'heapledger_memory_usage_bytes{instance="spike"}', values: 50x17 95x2 50x180 }
      - { series: 'heapledger_memory_limit_bytes{instance="spike"}', values: 100x200 }
      - { series: 'heapledger_used_bytes{tracker="root/full"}', values: 92x200 }
      - { series: 'heapledger_limit_bytes{tracker="root/full"}', values: 100x200 }
      - { series: 'heapledger_used_bytes{tracker="root/unlimited"}', values: 500x200 }
      - { series: 'heapledger_retained_bytes{tracker="root"}', values: 0+1048576x200 }
      - { series: 'heapledger_retained_bytes{tracker="root/leaks"}', values: 0+1048576x200 }
      - { series: 'heapledger_retained_bytes{tracker="root/warms"}', values: 0+10485760x20 209715200x180 }
      - { series: 'heapledger_rejected_requests_total{instance="full",limit="tenant"}', values: 0+3x200 }
      - { series: 'heapledger_rejected_requests_total{instance="full",limit="request"}', values: 0+3x200 }
      - { series: 'heapledger_rejected_requests_total{instance="full",limit="process"}', values: 7x200 }
    alert_rule_test:
      - eval_time: 20m
        alertname: HeapledgerMemoryShort
        exp_alerts:
          - exp_labels: { severity: critical, instance: full }
            exp_annotations: { summary: full uses 95% of its real memory }
      - eval_time: 20m
        alertname: HeapledgerTrackerNearLimit
        exp_alerts:
          - exp_labels: { severity: warning, tracker: root/full }
            exp_annotations: { summary: root/full holds 92% of its limit }
      - eval_time: 100m
        alertname: HeapledgerLeak
        exp_alerts: &leak
          - exp_labels: { severity: warning, tracker: root/leaks }
            exp_annotations: { summary: Finished work of root/leaks retains 30MiB more each half hour }
      - { eval_time: 180m, alertname: HeapledgerLeak, exp_alerts: *leak }
      - eval_time: 20m
        alertname: HeapledgerRejectingRequests
        exp_alerts:
          - exp_labels: { severity: warning, instance: full, limit: tenant }
            exp_annotations: { summary: full turns requests away at a tenant limit }
