# Prometheus alert rules for heapledger's metrics. docs/reports.md describes them.
groups:
  - name: heapledger
    rules:
      - alert: HeapledgerMemoryShort
        expr: heapledger_memory_usage_bytes / heapledger_memory_limit_bytes > 0.9
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its real memory"

      - alert: HeapledgerTrackerNearLimit
        expr: heapledger_used_bytes / heapledger_limit_bytes > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tracker }} holds {{ $value | humanizePercentage }} of its limit"

      # The lowest value is compared, so a cache that fills and empties is no leak.
      - alert: HeapledgerLeak
        expr: >
          min_over_time(heapledger_retained_bytes{tracker!="root"}[30m])
          - min_over_time(heapledger_retained_bytes{tracker!="root"}[30m] offset 30m)
          > 8 * 1024 * 1024
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Finished work of {{ $labels.tracker }} retains {{ $value | humanize1024 }}B more each half hour"

      # A request that is too large for its own limit is the client's fault, so those are left out.
      - alert: HeapledgerRejectingRequests
        expr: rate(heapledger_rejected_requests_total{limit!="request"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns requests away at a {{ $labels.limit }} limit"
